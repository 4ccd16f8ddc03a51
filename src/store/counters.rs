//! Counters that only one caller can move past any value. All unique numbers rest on them.

use std::collections::BTreeMap;

use super::sql::{bound, sql};
use super::{Result, Session};

impl Session {
    /// `None` for one that has never moved.
    pub async fn counter(&mut self, name: &str) -> Result<Option<i64>> {
        self.number(sql!("SELECT next_id FROM id_counters WHERE name = ?", name))
            .await
    }

    /// Returns whether it still stood at `from`.
    pub async fn move_counter(&mut self, name: &str, from: Option<i64>, to: i64) -> Result<bool> {
        let Some(from) = from else {
            return self
                .try_insert("id_counters (name, next_id)", vec![bound![name, to]])
                .await;
        };
        let update = "UPDATE id_counters SET next_id = ? WHERE name = ? AND next_id = ?";
        let updated = self.execute(sql!(update, to, name, from)).await?;
        Ok(updated == 1)
    }

    /// Moves a counter to `next` of its value, and returns the value before. A new one stands at zero.
    pub async fn advance_counter(&mut self, name: &str, next: impl Fn(i64) -> i64) -> Result<i64> {
        loop {
            let stored = self.counter(name).await?;
            if self
                .move_counter(name, stored, next(stored.unwrap_or(0)))
                .await?
            {
                return Ok(stored.unwrap_or(0));
            }
        }
    }

    /// Moves a counter up to `floor`, if it stands below.
    pub async fn raise_counter(&mut self, name: &str, floor: i64) -> Result<()> {
        self.advance_counter(name, |value| value.max(floor)).await?;
        Ok(())
    }

    /// The counters whose names start with `prefix`, which has no wildcard in it.
    pub async fn counters(&mut self, prefix: &str) -> Result<BTreeMap<String, i64>> {
        let select = sql!(format!(
            "SELECT name, next_id FROM id_counters WHERE name LIKE '{prefix}%'"
        ));
        Ok(self
            .all(select, |row| Ok((row.get(0)?, row.get(1)?)))
            .await?
            .into_iter()
            .collect())
    }

    pub async fn count_counters(&mut self, prefix: &str) -> Result<i64> {
        let select = sql!(format!(
            "SELECT count(*) FROM id_counters WHERE name LIKE '{prefix}%'"
        ));
        Ok(self.number(select).await?.unwrap_or(0))
    }

    /// Adds `amount` to each of those counters, as far as it fits.
    pub async fn add_to_counters(&mut self, prefix: &str, amount: i64) -> Result<()> {
        let update = format!(
            "UPDATE id_counters SET next_id = CASE WHEN next_id > ? THEN ? ELSE next_id + ? END WHERE name LIKE '{prefix}%'"
        );
        self.execute(sql!(update, i64::MAX - amount, i64::MAX, amount))
            .await?;
        Ok(())
    }
}
