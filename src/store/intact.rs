//! Whether the database is still the one that was opened, and is not halfway through a restore.
//!
//! A restore of PostgreSQL makes empty tables, fills them, and adds their primary keys last. Until then a missing row
//! means nothing, and a write could take a key that is still to be loaded.

use std::io;

use super::errors::{describe, is_missing_table};
use super::settings::SECRET;
use super::sql::sql;
use super::{Dialect, Error, Result, Session, Store, schema};

const NO_KEYS: &str = "some of its tables lack their primary keys, as in the middle of a restore; \
                       if that has ended, add them as `tidegate db schema` shows";

/// An I/O error, so that it counts as one that waiting may mend.
fn damage(message: &str) -> Error {
    io::Error::other(message).into()
}

/// An expression for how many of PostgreSQL's tables exist without their primary key.
fn tables_without_key() -> String {
    let tables: Vec<_> = schema::all_tables(Dialect::Postgres)
        .map(|table| format!("(to_regclass('{table}'))"))
        .collect();
    format!(
        "(SELECT count(id) FROM (VALUES {}) ours (id) \
         WHERE NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conrelid = id AND contype = 'p'))",
        tables.join(",")
    )
}

impl Session {
    /// Before anything is written at a start. `if_empty` is the error for a database that must not be a new one.
    pub(super) async fn check_before_opening(&mut self, if_empty: Option<&str>) -> Result<()> {
        if self.dialect == Dialect::Postgres
            && self
                .number(sql!(format!("SELECT {}", tables_without_key())))
                .await?
                > Some(0)
        {
            return Err(damage(NO_KEYS));
        }
        let Some(message) = if_empty else {
            return Ok(());
        };
        match self.setting_version(SECRET).await {
            Ok(0) => Err(damage(message)),
            Err(error) if is_missing_table(&error) => Err(damage(message)),
            Ok(_) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Spider would ask every shard when its table was made.
    pub(super) async fn is_spider(&mut self) -> Result<bool> {
        let select = "SELECT count(*) FROM information_schema.tables \
                      WHERE table_schema = DATABASE() AND table_name = 'links' AND engine = 'SPIDER'";
        Ok(self.dialect == Dialect::MySql && self.number(sql!(select)).await? > Some(0))
    }
}

impl Store {
    /// An error while it is not.
    pub async fn check_intact(&self, session: &mut Session) -> Result<()> {
        let found = self.find_damage(session).await?;
        let message = found.as_ref().map(describe);
        let previous = std::mem::replace(&mut *self.damage.lock(), message.clone());
        match (previous, message) {
            (None, Some(message)) => log::warn!("the database cannot be used: {message}"),
            (Some(_), None) => log::info!("the database is whole again"),
            _ => {}
        }
        found.map_or(Ok(()), Err)
    }

    async fn find_damage(&self, session: &mut Session) -> Result<Option<Error>> {
        if let Some(file) = &self.file {
            return Ok(file
                .is_replaced()
                .then(|| damage("its file has been removed or replaced; restart the gateway")));
        }
        let without_key = if session.dialect == Dialect::Postgres {
            tables_without_key()
        } else {
            "0".to_owned()
        };
        let select = sql!(
            format!("SELECT content, {without_key} > 0 FROM gateway_settings WHERE name = ?"),
            SECRET
        );
        let found = match session
            .all(select, |row| {
                Ok((row.get::<Vec<u8>>(0)?, row.get::<bool>(1)?))
            })
            .await
        {
            Err(error) if is_missing_table(&error) => None,
            found => found?.pop(),
        };
        Ok(match found {
            Some((_, true)) => Some(damage(NO_KEYS)),
            found => self
                .check_secret(found.as_ref().map(|(secret, _)| &secret[..]))
                .err(),
        })
    }

    fn check_secret(&self, stored: Option<&[u8]>) -> Result<()> {
        match stored {
            None => Err(damage(
                "its settings are gone, as they are in the middle of a restore",
            )),
            Some(secret) if *blake3::hash(secret).as_bytes() == self.secret => Ok(()),
            Some(_) => Err(damage(
                "another database has taken its place; restore it, or restart the gateway",
            )),
        }
    }

    /// A setting's version and content. The secret is read with it, to tell one that was never set from an empty table.
    pub async fn setting(&self, name: &str) -> Result<(i64, Vec<u8>)> {
        let select = sql!(
            "SELECT name, version, content FROM gateway_settings WHERE name IN (?, ?)",
            name,
            SECRET
        );
        let mut rows: Vec<(String, i64, Vec<u8>)> = self
            .read()
            .await?
            .all(select, |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))
            .await?;
        self.check_secret(
            rows.iter()
                .find(|(found, ..)| found == SECRET)
                .map(|(.., secret)| &secret[..]),
        )?;
        rows.retain(|(found, ..)| found == name);
        Ok(rows
            .pop()
            .map(|(_, version, content)| (version, content))
            .unwrap_or_default())
    }

    /// Changes when a server makes one of these tables anew, which a log of changes does not show.
    pub(super) async fn generation(
        &self,
        session: &mut Session,
        tables: &[&str],
    ) -> Result<Vec<Option<String>>> {
        let mut generation = Vec::new();
        for table in tables {
            let select = match session.dialect {
                Dialect::Postgres => {
                    format!("SELECT CAST(pg_relation_filenode('{table}') AS TEXT)")
                }
                Dialect::MySql if !self.is_spider => format!(
                    "SELECT CAST(create_time AS CHAR) FROM information_schema.tables \
                     WHERE table_schema = DATABASE() AND table_name = '{table}'"
                ),
                _ => break,
            };
            let mut found = session
                .all(sql!(select), |row| row.get::<Option<String>>(0))
                .await?;
            generation.push(found.pop().flatten());
        }
        Ok(generation)
    }
}
