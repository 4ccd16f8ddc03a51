//! The tables. A migration can be run twice, so one that was cut short, or applied by hand, does no harm.

use super::errors::{is_denied, is_missing_table};
use super::pool::Pool;
use super::settings::SCHEMA;
use super::sql::sql;
use super::{Dialect, Error, Result, Session, Workload, describe};

fn migrations(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Sqlite => &[
            include_str!("../../migrations/sqlite/0001.sql"),
            include_str!("../../migrations/sqlite/0002.sql"),
            include_str!("../../migrations/sqlite/0003.sql"),
            include_str!("../../migrations/sqlite/0004.sql"),
            include_str!("../../migrations/sqlite/0005.sql"),
        ],
        Dialect::Postgres => &[
            include_str!("../../migrations/postgres/0001.sql"),
            include_str!("../../migrations/postgres/0002.sql"),
            include_str!("../../migrations/postgres/0003.sql"),
            include_str!("../../migrations/postgres/0004.sql"),
            include_str!("../../migrations/postgres/0005.sql"),
        ],
        Dialect::MySql => &[
            include_str!("../../migrations/mysql/0001.sql"),
            include_str!("../../migrations/mysql/0002.sql"),
            include_str!("../../migrations/mysql/0003.sql"),
            include_str!("../../migrations/mysql/0004.sql"),
            include_str!("../../migrations/mysql/0005.sql"),
        ],
    }
}

pub fn ddl(dialect: Dialect) -> String {
    migrations(dialect).join("\n")
}

/// The tables of a Spider head over these servers. The small ones lie whole on the first.
pub fn spider_ddl(servers: &[String]) -> String {
    let partitions: Vec<_> = (1..)
        .zip(servers)
        .map(|(number, server)| format!("PARTITION p{number} COMMENT='srv \"{server}\"'"))
        .collect();
    let first = servers.first().map_or("", String::as_str);
    let on_head = |table: &str| {
        let name = tables(table).next()?;
        let engine = format!("{table}ENGINE=SPIDER COMMENT='wrapper \"mysql\", table \"{name}\"");
        Some(
            match ["claim", "code"]
                .into_iter()
                .find(|key| table.contains(&format!("\n  {key} ")))
            {
                Some(key) => format!(
                    "{engine}'\n  PARTITION BY KEY ({key}) ({});",
                    partitions.join(", ")
                ),
                None => format!("{engine}, srv \"{first}\"';"),
            },
        )
    };
    ddl(Dialect::MySql)
        .split("ENGINE=InnoDB;")
        .filter_map(on_head)
        .collect()
}

/// The names of the tables that a migration makes.
fn tables(migration: &str) -> impl Iterator<Item = &str> {
    migration
        .split("TABLE IF NOT EXISTS ")
        .skip(1)
        .filter_map(|rest| rest.split(' ').next())
}

pub(super) fn all_tables(dialect: Dialect) -> impl Iterator<Item = &'static str> {
    migrations(dialect)
        .iter()
        .flat_map(|migration| tables(migration))
}

pub(super) async fn migrate(pool: &Pool) -> Result<()> {
    let mut session = pool.session(Workload::Report).await?;
    let steps = migrations(session.dialect);
    let applied = match session.setting_version(SCHEMA).await {
        Err(error) if is_missing_table(&error) => 0,
        version => version? as usize,
    };
    let Some(due) = steps.get(applied..) else {
        return Err(Error::InvalidArgument(
            "it was written by a later release of Tidegate".to_owned(),
        ));
    };
    for (version, step) in (applied as i64..).zip(due) {
        match apply(&mut session, step).await {
            Err(denial) if is_denied(&denial) => {
                // The failed transaction ends with its connection.
                drop(session);
                session = pool.session(Workload::Report).await?;
                check_applied_by_hand(&mut session, step, &denial).await?;
            }
            result => result?,
        }
        session.replace_setting(SCHEMA, version, &[]).await?;
    }
    Ok(())
}

async fn apply(session: &mut Session, migration: &str) -> Result<()> {
    session.begin().await?;
    // There, two sessions can both find that a table does not exist. The number spells "tide".
    if session.dialect == Dialect::Postgres {
        session
            .script(
                "SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock(1953064037)",
            )
            .await?;
    }
    session.script(migration).await?;
    session.commit().await
}

/// For a role that may not run a migration. It is known by its tables, so one that makes none is never taken as applied.
async fn check_applied_by_hand(
    session: &mut Session,
    migration: &str,
    denial: &Error,
) -> Result<()> {
    let refusal = |cause: &Error| {
        let advice = "run the output of `tidegate db schema` as a role that may, and let this one read and write the tables";
        Error::InvalidArgument(format!(
            "this role may not make the tables ({}); {advice}",
            describe(cause)
        ))
    };
    if tables(migration).next().is_none() {
        return Err(refusal(denial));
    }
    for table in tables(migration) {
        match session
            .rows(sql!(format!("SELECT 1 FROM {table} LIMIT 1")))
            .await
        {
            Ok(_) => {}
            Err(error) if is_missing_table(&error) || is_denied(&error) => {
                return Err(refusal(&error));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
