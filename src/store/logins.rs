//! The records of `Login` on a gateway with no Redis: encrypted sessions, and the lists that lead to them.

use ahash::AHashMap;

use super::sql::{bound, padded, sql};
use super::{ROWS_AT_ONCE, Result, Session};

#[derive(Clone)]
pub struct LoginRecord {
    pub version: i64,
    pub content: Vec<u8>,
}

impl Session {
    /// Those of these names that have not expired.
    pub async fn login_records(
        &mut self,
        names: &[&[u8]],
        now: i64,
    ) -> Result<AHashMap<Vec<u8>, LoginRecord>> {
        let select = sql!(
            "SELECT name, version, content FROM login_records WHERE expires_at > ? AND name IN ",
            now
        );
        let rows = self
            .all(select.list(padded(names).copied()), |row| {
                let record = LoginRecord {
                    version: row.get(1)?,
                    content: row.get(2)?,
                };
                Ok((row.get(0)?, record))
            })
            .await?;
        Ok(rows.into_iter().collect())
    }

    /// Returns `false` if there is one of that name that has not expired.
    pub async fn insert_login_record(
        &mut self,
        name: &[u8],
        record: &LoginRecord,
        now: i64,
        expires_at: i64,
    ) -> Result<bool> {
        let delete = "DELETE FROM login_records WHERE name = ? AND expires_at <= ?";
        self.execute(sql!(delete, name, now)).await?;
        let row = bound![name, record.version, expires_at, &record.content[..]];
        self.try_insert(
            "login_records (name, version, expires_at, content)",
            vec![row],
        )
        .await
    }

    /// Returns whether it had the version `expected`, or had the new one already.
    pub async fn replace_login_record(
        &mut self,
        name: &[u8],
        expected: i64,
        record: &LoginRecord,
        expires_at: i64,
    ) -> Result<bool> {
        let update = sql!(
            "UPDATE login_records SET version = ?, expires_at = ?, content = ? WHERE name = ? AND version IN ",
            record.version,
            expires_at,
            &record.content[..],
            name
        );
        Ok(self
            .execute(update.list([expected, record.version]))
            .await?
            == 1)
    }

    /// One that has expired stays so.
    pub async fn extend_login_records(
        &mut self,
        names: &[&[u8]],
        now: i64,
        expires_at: i64,
    ) -> Result<()> {
        let update = sql!(
            "UPDATE login_records SET expires_at = ? WHERE expires_at > ? AND name IN ",
            expires_at,
            now
        );
        self.execute(update.list(padded(names).copied())).await?;
        Ok(())
    }

    /// Returns whether there was one, even one that had expired.
    pub async fn remove_login_record(&mut self, name: &[u8]) -> Result<bool> {
        let delete = sql!("DELETE FROM login_records WHERE name = ?", name);
        Ok(self.execute(delete).await? > 0)
    }

    /// Removes some that have expired. Returns whether there may be more.
    pub async fn purge_login_records(&mut self, now: i64) -> Result<bool> {
        let select = "SELECT name FROM login_records WHERE expires_at <= ? LIMIT ?";
        let names: Vec<Vec<u8>> = self
            .all(sql!(select, now, ROWS_AT_ONCE), |row| row.get(0))
            .await?;
        if !names.is_empty() {
            let delete = sql!(
                "DELETE FROM login_records WHERE expires_at <= ? AND name IN ",
                now
            );
            self.execute(delete.list(padded(&names).map(Vec::as_slice)))
                .await?;
        }
        Ok(names.len() == ROWS_AT_ONCE)
    }
}
