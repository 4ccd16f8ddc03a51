//! Consumers. On a sharded server their tables lie whole on the first shard.

use ahash::AHashMap;
use jiff::Timestamp;

use super::rows::time;
use super::sql::{Row, Sql, bound, padded, sql};
use super::{Result, Session};

const COLUMNS: &str = "name, id, plan, claims, enabled, created_at";

#[derive(Clone)]
pub struct Consumer {
    pub name: String,
    /// Positive and random. Keys go by it, so that a new consumer of an old name has none of them.
    pub id: i64,
    pub plan: Option<String>,
    /// A JSON object.
    pub claims: String,
    pub is_enabled: bool,
    pub created_at: Timestamp,
}

/// What is `None` stays as it is.
pub struct ConsumerUpdate {
    pub plan: Option<Option<String>>,
    pub claims: Option<String>,
    pub is_enabled: Option<bool>,
}

impl Consumer {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            name: row.get(0)?,
            id: row.get(1)?,
            plan: row.get(2)?,
            claims: row.get(3)?,
            is_enabled: row.get::<i64>(4)? != 0,
            created_at: time(row.get(5)?)?,
        })
    }
}

/// The engines disagree on letter case, and MySQL knows none in a binary column.
fn search_text(name: &str, plan: Option<&str>) -> String {
    format!("{name}\n{}", plan.unwrap_or_default()).to_lowercase()
}

fn select() -> Sql<'static> {
    sql!(format!("SELECT {COLUMNS} FROM consumers"))
}

impl Session {
    pub async fn consumers_named(&mut self, names: &[&str]) -> Result<Vec<Consumer>> {
        let select = select()
            .and(" WHERE name IN ", [])
            .list(padded(names).copied());
        self.all(select, Consumer::from_row).await
    }

    pub async fn consumers_with_ids(&mut self, ids: &[i64]) -> Result<Vec<Consumer>> {
        let select = select().and(" WHERE id IN ", []).list(padded(ids).copied());
        self.all(select, Consumer::from_row).await
    }

    /// In the order of their ids.
    pub async fn consumers_after(&mut self, id: i64, limit: usize) -> Result<Vec<Consumer>> {
        let select = select().and(" WHERE id > ? ORDER BY id LIMIT ?", bound![id, limit]);
        self.all(select, Consumer::from_row).await
    }

    /// A page of those whose name or plan holds `text`, by name, and how many there are in all.
    pub async fn search_consumers(
        &mut self,
        text: &str,
        offset: u32,
        limit: u32,
    ) -> Result<(Vec<Consumer>, i64)> {
        let text = text.to_lowercase();
        // Spider gets `instr` wrong, and `LIKE` with an escape character too.
        let holds_text = " WHERE replace(search_text, ?, '') <> search_text";
        let matching = |select: Sql<'static>| match text.as_str() {
            "" => select,
            text => select.and(holds_text, bound![text]),
        };
        let total = self
            .number(matching(sql!("SELECT count(*) FROM consumers")))
            .await?;
        let page = matching(select()).and(" ORDER BY name LIMIT ? OFFSET ?", bound![limit, offset]);
        Ok((
            self.all(page, Consumer::from_row).await?,
            total.unwrap_or(0),
        ))
    }

    /// Returns whether each went in. If a name was taken, any of the others may have.
    pub async fn insert_consumers(&mut self, consumers: &[Consumer]) -> Result<bool> {
        let texts: Vec<_> = consumers
            .iter()
            .map(|consumer| search_text(&consumer.name, consumer.plan.as_deref()))
            .collect();
        let mut rows = Vec::new();
        for (consumer, text) in consumers.iter().zip(&texts) {
            rows.push(bound![
                &consumer.name,
                consumer.id,
                consumer.plan.as_deref(),
                &consumer.claims,
                i64::from(consumer.is_enabled),
                consumer.created_at.as_millisecond(),
                text
            ]);
        }
        self.try_insert(&format!("consumers ({COLUMNS}, search_text)"), rows)
            .await
    }

    /// Writes only what changes, so that two edits of different fields both hold.
    pub async fn update_consumer(
        &mut self,
        consumer: &Consumer,
        update: &ConsumerUpdate,
    ) -> Result<()> {
        let plan = update.plan.as_ref().map(Option::as_deref);
        let text = plan.map(|plan| search_text(&consumer.name, plan));
        let mut statement = sql!(
            "UPDATE consumers SET claims = coalesce(?, claims), enabled = coalesce(?, enabled)",
            update.claims.as_deref(),
            update.is_enabled.map(i64::from)
        );
        if let Some(plan) = plan {
            statement = statement.and(", plan = ?, search_text = ?", bound![plan, text.as_deref()]);
        }
        self.execute(statement.and(" WHERE id = ?", bound![consumer.id]))
            .await?;
        Ok(())
    }

    /// Its keys go first, so that a deletion that was cut short can be repeated.
    /// Its revoked keys stay, so that no import brings them back.
    pub async fn delete_consumer(&mut self, id: i64) -> Result<()> {
        let keys = "DELETE FROM consumer_keys WHERE consumer_id = ? AND revoked_at IS NULL";
        self.execute(sql!(keys, id)).await?;
        self.execute(sql!("DELETE FROM consumers WHERE id = ?", id))
            .await?;
        Ok(())
    }

    /// By the id of each of these consumers that has any. Revoked keys do not count.
    pub async fn key_counts(&mut self, ids: &[i64]) -> Result<AHashMap<i64, i64>> {
        let select = sql!("SELECT consumer_id, count(*) FROM consumer_keys WHERE revoked_at IS NULL AND consumer_id IN ")
            .list(padded(ids).copied())
            .and(" GROUP BY consumer_id", []);
        let counts = self
            .all(select, |row| Ok((row.get(0)?, row.get(1)?)))
            .await?;
        Ok(counts.into_iter().collect())
    }
}
