//! Named values that every gateway on a database shares, and the list of those gateways.

use super::sql::{bound, sql};
use super::{Dialect, Result, Session};

pub(super) const SCHEMA: &str = "schema";
pub(super) const SECRET: &str = "secret";
pub(super) const IDENTITY: &str = "identity";
pub(super) const HISTORY: &str = "history";
/// A gateway that has been silent for longer has left.
const NODE_TIMEOUT_MS: i64 = 10_000;

impl Session {
    /// Zero for one that was never set.
    pub async fn setting_version(&mut self, name: &str) -> Result<i64> {
        Ok(self
            .number(sql!(
                "SELECT version FROM gateway_settings WHERE name = ?",
                name
            ))
            .await?
            .unwrap_or(0))
    }

    /// The name and version of each setting whose name begins with `prefix`, which holds no `%` or `_`.
    pub async fn setting_versions(&mut self, prefix: &str) -> Result<Vec<(String, i64)>> {
        let pattern = format!("{prefix}%");
        let select = sql!(
            "SELECT name, version FROM gateway_settings WHERE name LIKE ?",
            &pattern
        );
        self.all(select, |row| Ok((row.get(0)?, row.get(1)?))).await
    }

    pub(super) async fn setting(&mut self, name: &str) -> Result<(i64, Vec<u8>)> {
        let select = sql!(
            "SELECT version, content FROM gateway_settings WHERE name = ?",
            name
        );
        Ok(self
            .all(select, |row| Ok((row.get(0)?, row.get(1)?)))
            .await?
            .pop()
            .unwrap_or_default())
    }

    /// Stores the version after `version`. Returns `false` if someone else has done so first.
    pub async fn replace_setting(
        &mut self,
        name: &str,
        version: i64,
        content: &[u8],
    ) -> Result<bool> {
        if version == 0 {
            return self
                .try_insert(
                    "gateway_settings (name, version, content)",
                    vec![bound![name, 1, content]],
                )
                .await;
        }
        let update =
            "UPDATE gateway_settings SET version = ?, content = ? WHERE name = ? AND version = ?";
        let updated = self
            .execute(sql!(update, version + 1, content, name, version))
            .await?;
        Ok(updated == 1)
    }

    /// The first gateway to ask draws it.
    pub(super) async fn random_setting(&mut self, name: &str) -> Result<Vec<u8>> {
        loop {
            match self.setting(name).await? {
                (0, _) => {
                    self.replace_setting(name, 0, &rand::random::<[u8; 32]>())
                        .await?
                }
                (_, content) => return Ok(content),
            };
        }
    }

    /// A server's own time, so that the gateways' clocks need not agree.
    pub(super) fn now(&self) -> &'static str {
        match self.dialect {
            Dialect::Postgres => "CAST(extract(epoch FROM now()) * 1000 AS BIGINT)",
            Dialect::MySql => "UNIX_TIMESTAMP() * 1000",
            Dialect::Sqlite => "unixepoch() * 1000",
        }
    }

    pub async fn report_node(&mut self, node: i64, description: &str) -> Result<()> {
        let now = self.now();
        let update = sql!(
            format!("UPDATE gateway_nodes SET seen_at = {now}, description = ? WHERE node = ?"),
            description,
            node
        );
        if self.execute(update).await? == 0 {
            self.execute(sql!(
                format!("DELETE FROM gateway_nodes WHERE seen_at < {now} - ?"),
                NODE_TIMEOUT_MS
            ))
            .await?;
            self.execute(sql!(
                format!("INSERT INTO gateway_nodes VALUES (?, {now}, ?)"),
                node,
                description
            ))
            .await?;
        }
        Ok(())
    }

    pub async fn remove_node(&mut self, node: i64) -> Result<()> {
        self.execute(sql!("DELETE FROM gateway_nodes WHERE node = ?", node))
            .await?;
        Ok(())
    }

    /// The descriptions of the gateways on a server.
    pub async fn nodes(&mut self) -> Result<Vec<String>> {
        let select = sql!(
            format!(
                "SELECT description FROM gateway_nodes WHERE seen_at >= {} - ?",
                self.now()
            ),
            NODE_TIMEOUT_MS
        );
        self.all(select, |row| row.get(0)).await
    }
}
