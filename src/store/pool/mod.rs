//! The connections to one database.
//!
//! While it is out of reach, callers fail at once, and one probe waits for it. When it refuses a write as read-only,
//! its name may have moved to a new primary, so every connection is made again.

mod session;
mod setup;
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::pool::PoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, MySql, Postgres, Sqlite};
use tokio::runtime::Handle;

use self::session::Connection;
pub use self::session::Session;
pub use self::workload::Workload;
use super::errors::{is_disk_full, is_out_of_reach, is_read_only};
use super::{DatabaseUrl, Dialect, Error, Result, connect, describe};

const SQLITE_READERS: u32 = 4;
/// SQLite's one writer may be busy with an import's batch.
const WRITER_TIMEOUT: Duration = Duration::from_mins(2);
const PROBE_EVERY: Duration = Duration::from_millis(100);
/// A server that stays read-only is not connected to anew more often than this.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
enum Engine {
    Sqlite(sqlx::Pool<Sqlite>),
    Postgres(sqlx::Pool<Postgres>),
    MySql(sqlx::Pool<MySql>),
}

#[derive(Clone)]
pub struct Pool(Arc<PoolState>);

struct PoolState {
    by_purpose: [Connections; 3],
    /// The URL or the path, for the log.
    name: String,
    server: Arc<ServerState>,
    outage: Mutex<Option<String>>,
    /// Why the last write was refused, if the database was read-only or its disk full.
    write_refusal: Mutex<Option<String>>,
    /// Sockets are opened on it, since a worker's own runtime stops before the last counts are written.
    runtime: Handle,
}

struct Connections {
    engine: Engine,
    in_use: Arc<AtomicU32>,
}

/// What the driver's hooks share with the pool.
#[derive(Default)]
struct ServerState {
    is_behind_pooler: AtomicBool,
    /// Connections that were made before this are closed.
    retired_at: Mutex<Option<Instant>>,
    /// The driver keeps trying after a failed setup, and then reports only a timeout.
    setup_error: Mutex<Option<Error>>,
}

impl ServerState {
    fn note_setup<T>(&self, result: Result<T>) -> Result<T> {
        match result {
            Err(error) if !is_out_of_reach(&error) => {
                *self.setup_error.lock() = Some(error);
                Err(Error::PoolTimedOut)
            }
            other => {
                *self.setup_error.lock() = None;
                other
            }
        }
    }
}

pub(super) fn sqlite(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        .statement_cache_capacity(32)
        .disable_statement_logging()
}

fn server_pool<D: sqlx::Database>(workload: Workload, server: Arc<ServerState>) -> PoolOptions<D> {
    PoolOptions::new()
        .max_connections(workload.max_connections())
        .acquire_timeout(Workload::Lookup.timeout())
        .before_acquire(move |_, connection| {
            let is_retired = server
                .retired_at
                .lock()
                .is_some_and(|retired| connection.age > retired.elapsed());
            Box::pin(async move { Ok(!is_retired) })
        })
}

/// Counts a connection as in use.
pub struct InUseGuard(Arc<AtomicU32>);

impl Drop for InUseGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Pool {
    /// A file is opened only for reading.
    pub fn new(url: &DatabaseUrl) -> Result<Self> {
        let server = Arc::<ServerState>::default();
        let [lookups, writes, reports] =
            Workload::ALL.map(|workload| Engine::new(url, workload, server.clone()));
        Ok(Self::over(
            [lookups?, writes?, reports?],
            url.to_string(),
            server,
        ))
    }

    pub fn sqlite_writer(path: &Path) -> Self {
        // Imports write all over the indexes, so the cache and the log each hold 64 MiB.
        let options = sqlite(path)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("cache_size", "-65536")
            .pragma("journal_size_limit", "67108864")
            .pragma("wal_autocheckpoint", "16384");
        let pool = PoolOptions::new()
            .max_connections(1)
            .test_before_acquire(false)
            .max_lifetime(None)
            .idle_timeout(None);
        let pool = pool
            .acquire_timeout(WRITER_TIMEOUT)
            .acquire_slow_threshold(WRITER_TIMEOUT);
        let engine = Engine::Sqlite(pool.connect_lazy_with(options));
        Self::over(
            Workload::ALL.map(|_| engine.clone()),
            path.display().to_string(),
            Arc::default(),
        )
    }

    fn over(engines: [Engine; 3], name: String, server: Arc<ServerState>) -> Self {
        Self(Arc::new(PoolState {
            by_purpose: engines.map(|engine| Connections {
                engine,
                in_use: Arc::default(),
            }),
            name,
            server,
            outage: Mutex::default(),
            write_refusal: Mutex::default(),
            runtime: Handle::current(),
        }))
    }

    fn outage(&self) -> Option<String> {
        self.0.outage.lock().clone()
    }

    /// Why it cannot be read, or cannot be written.
    pub fn problem(&self) -> Option<String> {
        self.outage()
            .or_else(|| self.0.write_refusal.lock().clone())
    }

    pub async fn session(&self, workload: Workload) -> Result<Session> {
        let Connections { engine, in_use } = &self.0.by_purpose[workload as usize];
        let began = Instant::now();
        let connection = loop {
            if let Some(outage) = self.outage() {
                return Err(std::io::Error::new(std::io::ErrorKind::NotConnected, outage).into());
            } else if let Engine::Sqlite(_) = engine {
                break engine.clone().acquire().await?;
            }
            let acquiring = self.0.runtime.spawn(engine.clone().acquire());
            match acquiring.await.map_err(std::io::Error::from)? {
                Ok(connection) => break connection,
                // Busy is not down. If it is down, those who hold the connections will find out.
                Err(Error::PoolTimedOut) if in_use.load(Ordering::Relaxed) > 0 => {
                    if began.elapsed() >= workload.timeout() {
                        return Err(Error::PoolTimedOut);
                    }
                }
                Err(error) => {
                    let error = self.0.server.setup_error.lock().take().unwrap_or(error);
                    self.fail(&error);
                    return Err(error);
                }
            }
        };
        in_use.fetch_add(1, Ordering::Relaxed);
        let is_behind_pooler = self.0.server.is_behind_pooler.load(Ordering::Acquire);
        Ok(Session::new(
            connection,
            self.clone(),
            InUseGuard(in_use.clone()),
            workload,
            is_behind_pooler,
        ))
    }

    pub(super) fn has_idle_connection(&self, workload: Workload) -> bool {
        match &self.0.by_purpose[workload as usize].engine {
            Engine::Sqlite(pool) => pool.num_idle() > 0,
            Engine::Postgres(pool) => pool.num_idle() > 0,
            Engine::MySql(pool) => pool.num_idle() > 0,
        }
    }

    pub(super) fn fail(&self, error: &Error) {
        if matches!(error, Error::PoolClosed)
            || self.0.outage.lock().replace(describe(error)).is_some()
        {
            return;
        }
        log::warn!(
            "the database {} is unavailable: {}",
            self.0.name,
            describe(error)
        );
        let pool = Arc::downgrade(&self.0);
        self.0.runtime.spawn(async move {
            while let Some(pool) = pool.upgrade() {
                let engine = pool.by_purpose[Workload::Lookup as usize].engine.clone();
                if engine.acquire().await.is_ok() {
                    log::info!("the database {} is back", pool.name);
                    *pool.outage.lock() = None;
                    return;
                }
                drop(pool);
                tokio::time::sleep(PROBE_EVERY).await;
            }
        });
    }

    /// Takes the error of any statement.
    pub(super) fn note_error(&self, error: &Error) {
        if is_read_only(error) {
            let mut retired_at = self.0.server.retired_at.lock();
            if retired_at.is_none_or(|retired| retired.elapsed() >= MIN_RECONNECT_INTERVAL) {
                *retired_at = Some(Instant::now());
            }
        } else if !is_disk_full(error) {
            return;
        }
        let earlier = self.0.write_refusal.lock().replace(describe(error));
        if earlier.is_none() {
            log::warn!(
                "the database {} takes no writes: {}",
                self.0.name,
                describe(error)
            );
        }
    }

    pub(super) fn note_write(&self) {
        if self.0.write_refusal.lock().take().is_some() {
            log::info!("the database {} takes writes again", self.0.name);
        }
    }

    pub async fn close(&self) {
        for Connections { engine, .. } in &self.0.by_purpose {
            match engine {
                Engine::Sqlite(pool) => pool.close().await,
                Engine::Postgres(pool) => pool.close().await,
                Engine::MySql(pool) => pool.close().await,
            }
        }
    }
}

impl Engine {
    fn new(url: &DatabaseUrl, workload: Workload, server: Arc<ServerState>) -> Result<Self> {
        Ok(match url {
            DatabaseUrl::File(path) => {
                let pool = PoolOptions::new()
                    .max_connections(SQLITE_READERS)
                    .test_before_acquire(false);
                let pool = pool.acquire_timeout(Duration::from_secs(5));
                Self::Sqlite(pool.connect_lazy_with(sqlite(path).read_only(true)))
            }
            DatabaseUrl::Server(Dialect::Postgres, url) => {
                let pool = server_pool::<Postgres>(workload, server.clone()).after_connect(
                    move |connection, _| {
                        let server = server.clone();
                        Box::pin(async move {
                            let is_direct =
                                server.note_setup(setup::postgres(connection, workload).await)?;
                            server
                                .is_behind_pooler
                                .fetch_or(!is_direct, Ordering::Release);
                            Ok(())
                        })
                    },
                );
                Self::Postgres(
                    pool.connect_lazy_with(connect::postgres(url, workload.max_statements())?),
                )
            }
            DatabaseUrl::Server(_, url) => {
                let pool = server_pool::<MySql>(workload, server.clone()).after_connect(
                    move |connection, _| {
                        let server = server.clone();
                        Box::pin(async move {
                            server.note_setup(setup::mysql(connection, workload).await)
                        })
                    },
                );
                Self::MySql(pool.connect_lazy_with(connect::mysql(url, workload.max_statements())?))
            }
        })
    }

    async fn acquire(self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
            Self::MySql(pool) => Connection::MySql(pool.acquire().await?),
        })
    }
}
