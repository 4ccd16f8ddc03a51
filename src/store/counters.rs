//! Counters that only one caller can move past any value. All unique numbers rest on them.

use super::sql::{bound, sql};
use super::{Result, Session};

impl Session {
    /// `None` for one that has never moved.
    pub async fn counter(&mut self, name: &str) -> Result<Option<i64>> {
        self.number(sql!("SELECT next_id FROM id_counters WHERE name = ?", name)).await
    }

    /// Returns whether it still stood at `from`.
    pub async fn move_counter(&mut self, name: &str, from: Option<i64>, to: i64) -> Result<bool> {
        let Some(from) = from else {
            return self.try_insert("id_counters (name, next_id)", vec![bound![name, to]]).await;
        };
        Ok(self
            .execute(sql!("UPDATE id_counters SET next_id = ? WHERE name = ? AND next_id = ?", to, name, from))
            .await?
            == 1)
    }

    /// Moves a counter to `next` of its value, and returns the value before. A new one stands at zero.
    pub async fn advance_counter(&mut self, name: &str, next: impl Fn(i64) -> i64) -> Result<i64> {
        loop {
            let stored = self.counter(name).await?;
            if self.move_counter(name, stored, next(stored.unwrap_or(0))).await? {
                return Ok(stored.unwrap_or(0));
            }
        }
    }

    pub async fn count_counters(&mut self) -> Result<i64> {
        Ok(self.number(sql!("SELECT count(*) FROM id_counters")).await?.unwrap_or(0))
    }
}
