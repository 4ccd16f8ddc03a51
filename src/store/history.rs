//! What a database records about itself, so that a gateway can tell when it has been restored or moved.

use serde::{Deserialize, Serialize};

use super::settings::{HISTORY, SECRET};
use super::sql::sql;
use super::{Dialect, Error, Result, Session, Store};

/// Times are milliseconds since 1970, by the database's clock. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// The fingerprints that it has had. There are several where one name leads to several primaries.
    pub fingerprints: Vec<String>,
    /// When a gateway last looked at it.
    pub seen_at: i64,
    /// What was written after this time may be lost, and no IDs have been skipped for that yet.
    pub lost_since: Option<i64>,
    /// Until then, nothing new is granted.
    pub wait_until: i64,
    /// How many IDs every key has skipped in all.
    pub skipped: i64,
}

/// One look at a database.
pub struct Observation {
    /// Differs between a database and a copy of it.
    pub fingerprint: String,
    pub now: i64,
    /// Of the stored history, or zero if there is none.
    pub version: i64,
    pub history: History,
}

fn fingerprint_and_time(dialect: Dialect) -> &'static str {
    match dialect {
        // `tidegate db backup` gives each copy a number, which shows even if it is written over the original.
        Dialect::Sqlite => {
            "(SELECT CAST(user_version AS TEXT) FROM pragma_user_version), CAST(unixepoch('subsec') * 1000 AS INTEGER)"
        }
        // A dump's rows are written by a new transaction. Statistics are the server's own, and start afresh on a
        // standby, in a base backup or a snapshot, and after a crash.
        Dialect::Postgres => {
            "concat_ws(' ', tableoid, xmin, \
             (SELECT extract(epoch FROM stats_reset) FROM pg_stat_archiver)), \
             CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)"
        }
        // A dump makes the table anew. Only MySQL has a UUID, and MariaDB passes over that comment.
        Dialect::MySql => {
            "CONCAT_WS(' ', @@server_id /*!50708 , @@server_uuid */, \
             (SELECT create_time FROM information_schema.tables \
             WHERE table_schema = DATABASE() AND table_name = 'gateway_settings')), \
             CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS SIGNED)"
        }
    }
}

impl Store {
    pub async fn observe(&self) -> Result<Observation> {
        let mut session = self.read().await?;
        self.check_intact(&mut session).await?;
        let columns = fingerprint_and_time(session.dialect);
        let select = sql!(
            format!("SELECT {columns} FROM gateway_settings WHERE name = ?"),
            SECRET
        );
        let found = session
            .all(select, |row| {
                Ok((row.get::<String>(0)?, row.get::<i64>(1)?))
            })
            .await?
            .pop();
        let (fingerprint, now) = found.ok_or(Error::RowNotFound)?;
        let fingerprint = format!(
            "{}{fingerprint}",
            self.file.as_ref().map_or("", |file| &file.fingerprint)
        );
        let fingerprint = blake3::hash(fingerprint.as_bytes()).to_hex()[..16].to_owned();
        let (version, json) = session.setting(HISTORY).await?;
        let history = if version == 0 {
            History {
                fingerprints: vec![fingerprint.clone()],
                seen_at: now,
                ..History::default()
            }
        } else {
            serde_json::from_slice(&json).map_err(|error| Error::Decode(error.into()))?
        };
        Ok(Observation {
            fingerprint,
            now,
            version,
            history,
        })
    }

    /// So that even the first backup says where it came from.
    pub(super) async fn start_history(&self) -> Result<()> {
        let Observation {
            version: 0,
            history,
            ..
        } = self.observe().await?
        else {
            return Ok(());
        };
        let mut session = self.write().await?;
        session.replace_history(0, &history).await?;
        session.commit().await
    }

    /// For a gateway that remembers nothing of this database. If the server has restarted since any gateway looked,
    /// its files may have been replaced by older ones, which no fingerprint shows. So it is taken for a copy.
    pub(super) async fn doubt_restart(&self) -> Result<()> {
        let Observation {
            now,
            version,
            mut history,
            ..
        } = self.observe().await?;
        let mut session = self.write().await?;
        if session
            .uptime_ms()
            .await?
            .is_some_and(|uptime| now - uptime > history.seen_at)
        {
            history.fingerprints.clear();
            session.replace_history(version, &history).await?;
        }
        session.commit().await
    }

    /// For a copy that has been compared with its source. It has lost nothing, unless the source has.
    pub(super) async fn take_history_of(&self, source: &Self) -> Result<()> {
        let Observation {
            fingerprint,
            mut history,
            ..
        } = source.observe().await?;
        let own = self.observe().await?;
        if history.fingerprints.contains(&fingerprint) {
            history.fingerprints = vec![own.fingerprint];
            history.seen_at = own.now;
        }
        let mut session = self.write().await?;
        session.replace_history(own.version, &history).await?;
        session.commit().await
    }
}

impl Session {
    /// How long the server has been running, at most.
    async fn uptime_ms(&mut self) -> Result<Option<i64>> {
        match self.dialect {
            Dialect::Sqlite => Ok(None),
            Dialect::Postgres => {
                let uptime = "extract(epoch FROM clock_timestamp() - pg_postmaster_start_time())";
                self.number(sql!(format!("SELECT CAST({uptime} * 1000 AS BIGINT)")))
                    .await
            }
            Dialect::MySql => {
                let seconds = self
                    .all(sql!("SHOW GLOBAL STATUS LIKE 'Uptime'"), |row| {
                        row.get::<String>(1)
                    })
                    .await?
                    .pop();
                Ok(seconds
                    .and_then(|seconds| seconds.parse::<i64>().ok())
                    .map(|seconds| (seconds + 1) * 1000))
            }
        }
    }

    /// Returns `false` if someone else has stored the version after `version` first.
    pub async fn replace_history(&mut self, version: i64, history: &History) -> Result<bool> {
        let json = serde_json::to_vec(history).map_err(|error| Error::Encode(error.into()))?;
        self.replace_setting(HISTORY, version, &json).await
    }
}
