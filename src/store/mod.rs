//! SQL. One connection writes, and a few read beside it.

mod counts;
mod links;
mod rows;
mod search;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Sqlite, SqliteConnection, SqlitePool};
use tokio::sync::{Mutex, MutexGuard};

pub use self::counts::{Click, DayRow, day_number, day_of};
pub use self::rows::{Link, Options, State, Variant};
pub use self::search::Search;
use crate::config::FromText;

const READERS: u32 = 4;
/// Rows in one statement. Many rows a statement cost a sixth of one each.
pub const ROWS_AT_ONCE: usize = 500;

pub type Error = sqlx::Error;
pub type Result<T> = sqlx::Result<T>;

#[derive(Clone, Debug, PartialEq)]
pub struct DatabaseUrl(PathBuf);

impl Default for DatabaseUrl {
    fn default() -> Self {
        Self("data/tidegate.db".into())
    }
}

impl FromText for DatabaseUrl {
    const EXPECTED: &str = "a file such as sqlite://data/tidegate.db";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> std::result::Result<Self, Option<String>> {
        let path = text.trim().strip_prefix("sqlite:").ok_or(None)?;
        let path = path.strip_prefix("//").unwrap_or(path);
        if path.is_empty() || path.contains(['?', ':']) { Err(None) } else { Ok(Self(path.into())) }
    }
}

impl std::fmt::Display for DatabaseUrl {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.display().fmt(out)
    }
}

pub struct Store {
    readers: SqlitePool,
    writer: Mutex<SqliteConnection>,
    writer_options: SqliteConnectOptions,
    /// Keys the codes and the visitor hashes.
    pub secret: [u8; 32],
    _lock: File,
}

/// The one connection that writes. Holding it keeps every other change out.
pub struct Writer<'a>(MutexGuard<'a, SqliteConnection>, &'a SqliteConnectOptions);

/// Changes that are rolled back unless they are committed.
pub struct Change<'a>(sqlx::Transaction<'a, Sqlite>);

impl Store {
    pub async fn open(DatabaseUrl(path): &DatabaseUrl) -> Result<Self> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        // Each gateway caches links, so a second one would miss this one's changes.
        let lock = File::create(path.with_added_extension("lock"))?;
        lock.try_lock().map_err(|_| std::io::Error::other("another gateway is using it"))?;
        // Made by hand, so that the secret in it is never readable by others.
        std::os::unix::fs::OpenOptionsExt::mode(File::options().create(true).append(true), 0o600).open(path)?;
        let options =
            SqliteConnectOptions::new().filename(path).statement_cache_capacity(32).disable_statement_logging();
        let durable = options.clone().journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
        // Imports write all over the indexes, so the cache and the log each hold 64 MiB.
        let writer_options = durable
            .pragma("cache_size", "-65536")
            .pragma("journal_size_limit", "67108864")
            .pragma("wal_autocheckpoint", "16384");
        let mut writer = writer_options.connect().await?;
        sqlx::migrate!("migrations/sqlite").run_direct(None, &mut writer, false).await?;
        let first_state = "INSERT INTO link_state SELECT 1, ? WHERE NOT EXISTS (SELECT 1 FROM link_state)";
        sqlx::query(first_state).bind(&rand::random::<[u8; 32]>()[..]).execute(&mut writer).await?;
        let secret: Vec<u8> = sqlx::query_scalar("SELECT secret FROM link_state").fetch_one(&mut writer).await?;
        let readers = SqlitePoolOptions::new()
            .max_connections(READERS)
            .test_before_acquire(false)
            .acquire_timeout(Duration::from_secs(5));
        let readers = readers.connect_lazy_with(options.read_only(true));
        Ok(Self {
            readers,
            writer: Mutex::new(writer),
            writer_options,
            secret: *blake3::hash(&secret).as_bytes(),
            _lock: lock,
        })
    }

    pub async fn writer(&self) -> Writer<'_> {
        Writer(self.writer.lock().await, &self.writer_options)
    }
}

impl Writer<'_> {
    pub async fn begin(&mut self) -> Result<Change<'_>> {
        // SQLite ends a transaction by itself when the disk is full, and sqlx would then take the next for a nested one.
        self.0.ping().await?;
        if self.0.is_in_transaction() {
            *self.0 = self.1.connect().await?;
        }
        self.0.begin_with("BEGIN IMMEDIATE").await.map(Change)
    }
}

impl Change<'_> {
    pub async fn commit(self) -> Result<()> {
        self.0.commit().await
    }
}

/// Whether the database could not grow: SQLITE_FULL, or a failed write such as one past a quota.
pub fn is_full(error: &Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| ["13", "778"].contains(&&*code))
}
