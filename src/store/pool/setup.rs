//! What a connection sets, so that no default of the server changes what our statements do.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor, MySqlConnection, PgConnection};

use super::workload::Workload;
use crate::store::Result;

/// The server gives up this much before the gateway does, or it would go on to apply what was reported as failed.
const HEAD_START: Duration = Duration::from_millis(250);

/// A pooler logs in to the server itself, so the server has not had these from us at its start.
const IS_DIRECT: &str = "SET LOCAL statement_timeout = 0; SELECT count(*) = 3 FROM pg_settings \
                         WHERE source = 'client' AND name IN ('application_name', 'DateStyle', 'TimeZone')";

/// `is_local` makes the settings end with the transaction.
fn postgres_settings(workload: Workload, is_local: bool) -> String {
    let statement_timeout = (workload.timeout() - HEAD_START).as_millis().to_string();
    let settings: &[(&str, &str)] = match workload {
        Workload::Report => &[
            ("lock_timeout", "0"),
            ("statement_timeout", "0"),
            ("idle_in_transaction_session_timeout", "0"),
        ],
        Workload::Lookup | Workload::Write => &[
            ("lock_timeout", "2s"),
            ("statement_timeout", &statement_timeout),
            ("idle_in_transaction_session_timeout", "20s"),
            // These statements go by keys. A plan made while a table was small would go on to scan all of it.
            ("enable_seqscan", "off"),
            // The few that must scan then look costly, and would be compiled.
            ("jit", "off"),
        ],
    };
    let scope = if is_local { "LOCAL" } else { "SESSION" };
    let mut script: String = settings
        .iter()
        .map(|(name, value)| format!("SET {scope} {name} = '{value}'; "))
        .collect();
    // Every other value waits for the disk already, and some for a standby too.
    script.push_str(&format!(
        "SELECT set_config('synchronous_commit', 'on', {is_local}) WHERE current_setting('synchronous_commit') = 'off'"
    ));
    script
}

/// Returns `false`, and sets nothing, behind a pooler: there the session may be another client's a moment later.
pub async fn postgres(connection: &mut PgConnection, workload: Workload) -> Result<bool> {
    let is_direct: bool = sqlx::Row::try_get(&connection.fetch_one(IS_DIRECT).await?, 0)?;
    if is_direct {
        let settings = postgres_settings(workload, false);
        let script = format!("SET default_transaction_isolation = 'read committed'; {settings}");
        connection.execute(AssertSqlSafe(script)).await?;
    }
    Ok(is_direct)
}

/// Starts a transaction that carries the settings itself.
pub fn begin_behind_pooler(workload: Workload) -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; {}",
        postgres_settings(workload, true)
    )
}

pub async fn mysql(connection: &mut MySqlConnection, workload: Workload) -> Result<()> {
    let lock_timeouts = match workload {
        Workload::Report => "",
        Workload::Lookup | Workload::Write => {
            ", innodb_lock_wait_timeout = 2, lock_wait_timeout = 2"
        }
    };
    // Repeatable read is MySQL's own default, and works with every format of the binary log.
    let script = format!(
        "SET autocommit = 1, completion_type = 'NO_CHAIN', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
         sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = {}{lock_timeouts}; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        u64::MAX
    );
    connection.execute(AssertSqlSafe(script)).await?;
    Ok(())
}
