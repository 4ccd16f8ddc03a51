//! The tables. A migration can be run twice, so one that was cut short, or applied by hand, does no harm.

use super::pool::Pool;
use super::settings::SCHEMA;
use super::{Dialect, Error, Purpose, Result};

fn migrations(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Sqlite => &[include_str!("../../migrations/sqlite/0001.sql")],
        Dialect::Postgres => &[include_str!("../../migrations/postgres/0001.sql")],
        Dialect::MySql => &[include_str!("../../migrations/mysql/0001.sql")],
    }
}

pub fn ddl(dialect: Dialect) -> String {
    migrations(dialect).join("\n")
}

/// The tables of a Spider head over these servers. The small ones lie whole on the first.
pub fn spider_ddl(servers: &[String]) -> String {
    let partitions: Vec<_> =
        (1..).zip(servers).map(|(number, server)| format!("PARTITION p{number} COMMENT='srv \"{server}\"'")).collect();
    let first = servers.first().map_or("", String::as_str);
    let on_head = |table: &str| {
        let name = table.split_once("IF NOT EXISTS ")?.1.split(' ').next()?;
        let engine = format!("{table}ENGINE=SPIDER COMMENT='wrapper \"mysql\", table \"{name}\"");
        Some(match ["claim", "code"].into_iter().find(|key| table.contains(&format!("\n  {key} "))) {
            Some(key) => format!("{engine}'\n  PARTITION BY KEY ({key}) ({});", partitions.join(", ")),
            None => format!("{engine}, srv \"{first}\"';"),
        })
    };
    ddl(Dialect::MySql).split("ENGINE=InnoDB;").filter_map(on_head).collect()
}

pub(super) async fn migrate(pool: &Pool) -> Result<()> {
    let mut session = pool.session(Purpose::Report).await?;
    let steps = migrations(session.dialect);
    let applied = match session.setting_version(SCHEMA).await {
        Err(Error::Database(_)) => 0,
        version => version? as usize,
    };
    let Some(due) = steps.get(applied..) else {
        return Err(Error::InvalidArgument("it was written by a later release of Tidegate".to_owned()));
    };
    for (version, step) in (applied as i64..).zip(due) {
        session.begin().await?;
        // There, two sessions can both find that a table does not exist. The number spells "tide".
        if session.dialect == Dialect::Postgres {
            session.script("SET LOCAL client_min_messages = warning; SELECT pg_advisory_xact_lock(1953064037)").await?;
        }
        session.script(step).await?;
        session.commit().await?;
        session.replace_setting(SCHEMA, version, &[]).await?;
    }
    Ok(())
}
