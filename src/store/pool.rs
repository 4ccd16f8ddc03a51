//! The connections to one database. While it is out of reach, callers fail at once, and one probe waits for it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, MySql, Postgres, Sqlite};
use tokio::runtime::Handle;

use super::session::{Connection, Session};
use super::{DatabaseUrl, Dialect, Error, Result, words_of};

const SQLITE_READERS: u32 = 4;
/// SQLite's one writer may be busy with an import's batch.
const WRITER_PATIENCE: Duration = Duration::from_mins(2);

/// On a server each has connections of its own, so that a locked row or a slow report holds up no redirect.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A quick statement that a request may be waiting for.
    Lookup,
    Write,
    /// Lists, counts, copies and migrations.
    Report,
}

impl Purpose {
    const ALL: [Self; 3] = [Self::Lookup, Self::Write, Self::Report];

    /// How long a server may take over one statement.
    pub fn patience(self) -> Duration {
        Duration::from_secs([3, 15, 120][self as usize])
    }

    /// Makes the server give up before the gateway does, or it would go on to apply what was reported as failed.
    fn server_limits(self, dialect: Dialect) -> String {
        let statement = self.patience().as_millis() - 250;
        match (self, dialect) {
            (Self::Report, _) => "SELECT 1".to_owned(),
            (_, Dialect::Postgres) => format!(
                "SET lock_timeout = '2s'; SET statement_timeout = {statement}; SET idle_in_transaction_session_timeout = '20s'"
            ),
            _ => "SET innodb_lock_wait_timeout = 2, lock_wait_timeout = 2".to_owned(),
        }
    }
}

#[derive(Clone)]
enum Engine {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
    MySql(sqlx::Pool<MySql>),
}

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    /// One for each purpose, with the number of its connections that are in use.
    lanes: [(Engine, Arc<AtomicU32>); 3],
    place: String,
    outage: Mutex<Option<String>>,
    /// Sockets are opened on it, since a worker's own runtime stops before the last counts are written.
    runtime: Handle,
}

fn sqlite(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(path).statement_cache_capacity(32).disable_statement_logging()
}

fn server<D: sqlx::Database>(url: &url::Url, dialect: Dialect, purpose: Purpose) -> Result<sqlx::Pool<D>>
where
    for<'c> &'c mut D::Connection: Executor<'c>,
{
    // MySQL limits the prepared statements of all its clients together.
    let (mut url, (connections, statements)) = (url.clone(), [(4, "16"), (6, "32"), (3, "16")][purpose as usize]);
    url.query_pairs_mut().append_pair("statement-cache-capacity", statements);
    let options = <D::Connection as sqlx::Connection>::Options::from_url(&url)?.disable_statement_logging();
    Ok(PoolOptions::<D>::new()
        .max_connections(connections)
        .acquire_timeout(Purpose::Lookup.patience())
        .after_connect(move |connection, _| {
            Box::pin(async move { connection.execute(AssertSqlSafe(purpose.server_limits(dialect))).await.map(drop) })
        })
        .connect_lazy_with(options))
}

/// Counts a connection as in use.
pub struct Loan(Arc<AtomicU32>);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Pool {
    /// A file is opened only for reading.
    pub fn new(url: &DatabaseUrl) -> Result<Self> {
        let engine = |purpose| match url {
            DatabaseUrl::File(path) => {
                let pool = PoolOptions::new().max_connections(SQLITE_READERS).test_before_acquire(false);
                let pool = pool.acquire_timeout(Duration::from_secs(5));
                Ok(Engine::Sqlite(pool.connect_lazy_with(sqlite(path).read_only(true))))
            }
            DatabaseUrl::Server(Dialect::Postgres, url) => {
                server(url, Dialect::Postgres, purpose).map(Engine::Postgres)
            }
            DatabaseUrl::Server(dialect, url) => server(url, *dialect, purpose).map(Engine::MySql),
        };
        let [lookups, writes, reports] = Purpose::ALL.map(engine);
        Ok(Self::over([lookups?, writes?, reports?], url.to_string()))
    }

    pub fn sqlite_writer(path: &Path) -> Self {
        // Imports write all over the indexes, so the cache and the log each hold 64 MiB.
        let options = sqlite(path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("cache_size", "-65536")
            .pragma("journal_size_limit", "67108864")
            .pragma("wal_autocheckpoint", "16384");
        let pool =
            PoolOptions::new().max_connections(1).test_before_acquire(false).max_lifetime(None).idle_timeout(None);
        let pool = pool.acquire_timeout(WRITER_PATIENCE).acquire_slow_threshold(WRITER_PATIENCE);
        let engine = Engine::Sqlite(pool.connect_lazy_with(options));
        Self::over(Purpose::ALL.map(|_| engine.clone()), path.display().to_string())
    }

    fn over(engines: [Engine; 3], place: String) -> Self {
        let lanes = engines.map(|engine| (engine, Arc::default()));
        Self(Arc::new(Shared { lanes, place, outage: Mutex::default(), runtime: Handle::current() }))
    }

    pub fn outage(&self) -> Option<String> {
        self.0.outage.lock().clone()
    }

    pub async fn session(&self, purpose: Purpose) -> Result<Session> {
        let ((engine, in_use), began) = (&self.0.lanes[purpose as usize], Instant::now());
        let connection = loop {
            if let Some(outage) = self.outage() {
                return Err(std::io::Error::new(std::io::ErrorKind::NotConnected, outage).into());
            } else if let Engine::Sqlite(_) = engine {
                break engine.clone().acquire().await?;
            }
            match self.0.runtime.spawn(engine.clone().acquire()).await.map_err(std::io::Error::from)? {
                // Busy is not down. If it is down, those who hold the connections will find out.
                Err(Error::PoolTimedOut) if in_use.load(Ordering::Relaxed) > 0 => {
                    if began.elapsed() >= purpose.patience() {
                        return Err(Error::PoolTimedOut);
                    }
                }
                acquired => break acquired.inspect_err(|error| self.fail(error))?,
            }
        };
        in_use.fetch_add(1, Ordering::Relaxed);
        Ok(Session::new(connection, self.clone(), Loan(in_use.clone()), purpose.patience()))
    }

    pub(super) fn fail(&self, error: &Error) {
        if matches!(error, Error::PoolClosed) || self.0.outage.lock().replace(words_of(error)).is_some() {
            return;
        }
        log::warn!("the database {} is unavailable: {}", self.0.place, words_of(error));
        let pool = Arc::downgrade(&self.0);
        self.0.runtime.spawn(async move {
            while let Some(pool) = pool.upgrade() {
                if pool.lanes[Purpose::Lookup as usize].0.clone().acquire().await.is_ok() {
                    log::info!("the database {} is back", pool.place);
                    return *pool.outage.lock() = None;
                }
                drop(pool);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
    }

    pub async fn close(&self) {
        for (engine, _) in &self.0.lanes {
            match engine {
                Engine::Sqlite(pool) => pool.close().await,
                Engine::Postgres(pool) => pool.close().await,
                Engine::MySql(pool) => pool.close().await,
            }
        }
    }
}

impl Engine {
    async fn acquire(self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
            Self::MySql(pool) => Connection::MySql(pool.acquire().await?),
        })
    }
}
