//! The records of `Login` on a gateway with no Redis: encrypted sessions, and the lists that lead to them.

use super::sql::{bound, padded, sql};
use super::{ROWS_AT_ONCE, Result, Session};

pub struct LoginRecord {
    pub version: i64,
    pub content: Vec<u8>,
}

impl Session {
    pub async fn login_record(&mut self, name: &[u8], now: i64) -> Result<Option<LoginRecord>> {
        let select = "SELECT version, content FROM login_records WHERE name = ? AND expires_at > ?";
        let mut rows = self
            .all(sql!(select, name, now), |row| {
                Ok(LoginRecord {
                    version: row.get(0)?,
                    content: row.get(1)?,
                })
            })
            .await?;
        Ok(rows.pop())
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

    pub async fn extend_login_records(&mut self, names: &[&[u8]], expires_at: i64) -> Result<()> {
        for names in names.chunks(ROWS_AT_ONCE) {
            let update = sql!(
                "UPDATE login_records SET expires_at = ? WHERE name IN ",
                expires_at
            );
            self.execute(update.list(padded(names).copied())).await?;
        }
        Ok(())
    }

    pub async fn remove_login_record(&mut self, name: &[u8]) -> Result<()> {
        self.execute(sql!("DELETE FROM login_records WHERE name = ?", name))
            .await?;
        Ok(())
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
