//! The connections to one database. While it is out of reach, callers fail at once, and one probe waits for it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::pool::PoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, MySql, Postgres, Sqlite};
use tokio::runtime::Handle;

use super::session::{Connection, Session};
use super::{DatabaseUrl, Dialect, Error, LOOKUP_PATIENCE, Result, words_of};

const SQLITE_READERS: u32 = 4;
const SERVER_CONNECTIONS: u32 = 10;
/// SQLite's one writer may be busy with an import's batch.
const WRITER_PATIENCE: Duration = Duration::from_mins(2);

#[derive(Clone)]
enum Engine {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
    MySql(sqlx::Pool<MySql>),
}

#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    engine: Engine,
    place: String,
    outage: Mutex<Option<String>>,
    /// Sockets are opened on it, since a worker's own runtime stops before the last counts are written.
    runtime: Handle,
}

fn sqlite(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(path).statement_cache_capacity(32).disable_statement_logging()
}

fn server<D: sqlx::Database>(url: &url::Url) -> Result<sqlx::Pool<D>> {
    let options = <D::Connection as sqlx::Connection>::Options::from_url(url)?.disable_statement_logging();
    Ok(PoolOptions::new()
        .max_connections(SERVER_CONNECTIONS)
        .acquire_timeout(LOOKUP_PATIENCE)
        .connect_lazy_with(options))
}

impl Pool {
    /// A file is opened only for reading.
    pub fn new(url: &DatabaseUrl) -> Result<Self> {
        let engine = match url {
            DatabaseUrl::File(path) => {
                let pool = PoolOptions::new().max_connections(SQLITE_READERS).test_before_acquire(false);
                Engine::Sqlite(
                    pool.acquire_timeout(Duration::from_secs(5)).connect_lazy_with(sqlite(path).read_only(true)),
                )
            }
            DatabaseUrl::Server(Dialect::Postgres, url) => Engine::Postgres(server(url)?),
            DatabaseUrl::Server(_, url) => Engine::MySql(server(url)?),
        };
        Ok(Self::over(engine, url.to_string()))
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
        Self::over(Engine::Sqlite(pool.connect_lazy_with(options)), path.display().to_string())
    }

    fn over(engine: Engine, place: String) -> Self {
        Self(Arc::new(Shared { engine, place, outage: Mutex::default(), runtime: Handle::current() }))
    }

    pub fn outage(&self) -> Option<String> {
        self.0.outage.lock().clone()
    }

    /// `patience` is for each statement on a server.
    pub async fn session(&self, patience: Duration) -> Result<Session> {
        if let Some(outage) = self.outage() {
            return Err(std::io::Error::new(std::io::ErrorKind::NotConnected, outage).into());
        }
        let engine = self.0.engine.clone();
        let connection = match engine {
            Engine::Sqlite(_) => engine.acquire().await?,
            _ => {
                let acquired = self.0.runtime.spawn(engine.acquire()).await.map_err(std::io::Error::from)?;
                acquired.inspect_err(|error| self.fail(error))?
            }
        };
        Ok(Session::new(connection, self.clone()).waiting(patience))
    }

    pub(super) fn fail(&self, error: &Error) {
        if matches!(error, Error::PoolClosed) || self.0.outage.lock().replace(words_of(error)).is_some() {
            return;
        }
        log::warn!("the database {} is unavailable: {}", self.0.place, words_of(error));
        let pool = Arc::downgrade(&self.0);
        self.0.runtime.spawn(async move {
            while let Some(pool) = pool.upgrade() {
                if pool.engine.clone().acquire().await.is_ok() {
                    log::info!("the database {} is back", pool.place);
                    return *pool.outage.lock() = None;
                }
                drop(pool);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
    }

    pub async fn close(&self) {
        match &self.0.engine {
            Engine::Sqlite(pool) => pool.close().await,
            Engine::Postgres(pool) => pool.close().await,
            Engine::MySql(pool) => pool.close().await,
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
