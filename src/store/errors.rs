//! Why the database could not be used, and what the drivers' errors mean on each engine.

use std::io::ErrorKind;

use sqlx::mysql::MySqlDatabaseError;

use super::Error;
use crate::telemetry::metrics::DATABASE_ERRORS;

/// Causes are kept as text, because one failure is handed to every caller that waited for it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("cannot open the database: {url}: {cause}")]
    CannotOpen { url: String, cause: String },
    #[error("the database failed: {0}")]
    Failed(String),
    #[error("the database cannot be written: its disk is full")]
    DiskFull,
    #[error(
        "several gateways share this Redis, and this one has a SQLite file of its own, so their links, IDs, consumers, usage and routes \
         would drift apart; give them one PostgreSQL or MySQL `database`, or each its own `redis.key-prefix`"
    )]
    NotSharedWithFleet,
    /// The database's thread could not start, or a task on it was lost.
    #[error("reading or writing failed: {0}")]
    Task(String),
}

impl From<Error> for DatabaseError {
    fn from(error: Error) -> Self {
        DATABASE_ERRORS.inc();
        if is_disk_full(&error) {
            Self::DiskFull
        } else {
            Self::Failed(describe(&error))
        }
    }
}

impl From<tokio::task::JoinError> for DatabaseError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Task(std::io::Error::from(error).to_string())
    }
}

/// PgBouncer gives every error the code 08P01, so these are told apart by their words.
const POOLER_OUTAGES: [&str; 8] = [
    "no more connections allowed",
    "cannot connect to server",
    "server login has been failing",
    "server conn crashed",
    "query_wait_timeout",
    "client_login_timeout",
    "shutting down",
    "database does not allow connections",
];

/// MySQL's SQLSTATEs are too coarse, so its errors go by their numbers.
fn has_code(error: &Error, postgres: &[&str], mysql: &[u16]) -> bool {
    let Some(error) = error.as_database_error() else {
        return false;
    };
    match error.try_downcast_ref::<MySqlDatabaseError>() {
        Some(error) => mysql.contains(&error.number()),
        None => error.code().is_some_and(|code| postgres.contains(&&*code)),
    }
}

/// A duplicate key, or a deadlock between two inserts.
pub fn is_lost_race(error: &Error) -> bool {
    has_code(error, &["40P01"], &[1022, 1062, 1213])
}

/// The server is a standby, or was told to take no writes.
pub fn is_read_only(error: &Error) -> bool {
    has_code(error, &["25006"], &[1290, 1792, 1836])
}

/// SQLITE_FULL, a failed write such as one past a quota, and PostgreSQL's disk_full.
pub fn is_disk_full(error: &Error) -> bool {
    has_code(error, &["13", "778", "53100"], &[])
}

pub fn is_denied(error: &Error) -> bool {
    has_code(error, &["42501"], &[1044, 1142])
}

pub fn is_missing_table(error: &Error) -> bool {
    // SQLite has one code for all mistakes in a statement.
    let is_missing_in_sqlite = error
        .as_database_error()
        .is_some_and(|error| error.message().starts_with("no such table"));
    is_missing_in_sqlite || has_code(error, &["42P01"], &[1146])
}

/// The server does not answer, is starting or stopping, or has no connection to spare. Time may mend that.
pub fn is_out_of_reach(error: &Error) -> bool {
    match error {
        // A refused certificate, and every other failure of TLS, comes as invalid data.
        Error::Io(cause) => !matches!(
            cause.kind(),
            ErrorKind::InvalidData | ErrorKind::InvalidInput
        ),
        Error::PoolTimedOut => true,
        Error::Database(cause) if has_code(error, &["08P01"], &[]) => POOLER_OUTAGES
            .iter()
            .any(|words| cause.message().contains(words)),
        _ => has_code(
            error,
            &["57P01", "57P02", "57P03", "53300"],
            &[1040, 1053, 1203, 1226],
        ),
    }
}

/// The cause, without the driver's preamble.
pub fn describe(error: &Error) -> String {
    match error {
        Error::Io(cause) if cause.to_string().contains("invalid peer certificate") => format!(
            "{cause}; the server's certificate must be X.509 version 3, and to be verified it must come from the CA, \
             not be a CA itself, and list the host among its alternative names"
        ),
        Error::Io(cause) => cause.to_string(),
        Error::Database(cause) => cause.message().to_owned(),
        Error::Configuration(cause) => cause.to_string(),
        Error::PoolTimedOut => "it cannot be reached, or has no connection free".to_owned(),
        other => other.to_string(),
    }
}
