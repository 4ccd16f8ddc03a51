//! The gateway's database: opened when something first needs it, with a thread for the work that no request owns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::{DatabaseUrl, Dialect, Store, marker, words_of};
use crate::api_error::{ApiError, Result};
use crate::config::Section;
use crate::redis::Redis;

/// How long a gateway that has died, such as this one before a restart, still counts as one of the fleet.
const GHOST_LIFE: Duration = Duration::from_secs(4);

#[derive(Clone, Default, PartialEq)]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
    replicas: Vec<DatabaseUrl>,
}

impl DatabaseSettings {
    pub fn read(root: &Section) -> Self {
        let url = root.or("database", DatabaseUrl::default());
        let replicas = root.or("database-replicas", Vec::new());
        if replicas
            .iter()
            .map(DatabaseUrl::dialect)
            .any(|dialect| dialect != url.dialect() || dialect == Dialect::Sqlite)
        {
            root.error(
                "database-replicas",
                "`database-replicas` must be servers of the same kind as `database`",
            );
        }
        Self { url, replicas }
    }
}

pub struct Database {
    pub settings: DatabaseSettings,
    pub redis: Option<Arc<Redis>>,
    runtime: OnceCell<Handle>,
    store: OnceCell<Arc<Store>>,
    /// Held by the one caller that is opening it.
    opening: tokio::sync::Mutex<()>,
    failure: Mutex<Option<Unopened>>,
    /// The old and the new gateway of a takeover are both running.
    is_overlapping: AtomicBool,
    /// Since when no other gateway has had this one's place.
    alone_since: Mutex<Instant>,
}

#[derive(Clone)]
struct Unopened {
    error: ApiError,
    is_out_of_reach: bool,
}

impl Database {
    /// Touches no file and no socket.
    pub fn new(settings: DatabaseSettings, redis: Option<Arc<Redis>>) -> Self {
        let (runtime, store, opening, failure, is_overlapping) = Default::default();
        Self {
            settings,
            redis,
            runtime,
            store,
            opening,
            failure,
            is_overlapping,
            alone_since: Instant::now().into(),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.settings.url.file().is_none()
    }

    /// A file is made only when something needs it, so one that was never there is not opened at a start.
    pub fn is_expected(&self) -> bool {
        self.settings
            .url
            .file()
            .is_none_or(|path| path.exists() || marker::file(&self.settings.url).path().exists())
    }

    /// Whether another process may be changing this gateway's own file, so that no cache of it can be believed.
    pub fn is_overlapping(&self) -> bool {
        self.is_overlapping.load(Ordering::Acquire) && !self.is_shared()
    }

    pub fn begin_overlap(&self) {
        self.is_overlapping.store(true, Ordering::Release);
    }

    pub fn end_overlap(&self) {
        *self.alone_since.lock() = Instant::now();
        self.store
            .get()
            .and_then(|store| store.file.as_ref())
            .inspect(|file| _ = file.lock.try_lock());
        self.is_overlapping.store(false, Ordering::Release);
    }

    pub fn if_open(&self) -> Option<&Arc<Store>> {
        self.store.get()
    }

    pub async fn open(&self) -> Result<&Arc<Store>> {
        match self.store.get() {
            Some(store) => Ok(store),
            None => Box::pin(self.open_once()).await,
        }
    }

    async fn open_once(&self) -> Result<&Arc<Store>> {
        // After a failure, callers do not queue up behind the next try.
        let failure = self.failure.lock().clone();
        let _turn = match (self.opening.try_lock(), failure) {
            (Ok(turn), _) => turn,
            (Err(_), Some(failure)) => return Err(failure.error),
            (Err(_), None) => self.opening.lock().await,
        };
        let open = async || {
            let opening = open_and_remember(self.settings.clone(), self.is_overlapping());
            let opened = self.runtime().await?.spawn(opening).await?;
            opened.map(Arc::new).map_err(|cause| {
                let error = ApiError::unavailable(format!(
                    "cannot open the database: {}: {}",
                    self.settings.url,
                    words_of(&cause)
                ));
                let is_out_of_reach = self.is_shared() && super::errors::is_out_of_reach(&cause);
                self.failure
                    .lock()
                    .insert(Unopened {
                        error,
                        is_out_of_reach,
                    })
                    .error
                    .clone()
            })
        };
        self.store.get_or_try_init(open).await
    }

    /// Why it is not answering, while it is not.
    pub fn outage(&self) -> Option<String> {
        self.store.get().map_or_else(
            || Some(self.failure.lock().clone()?.error.message),
            |store| store.outage(),
        )
    }

    /// Whether it has not opened only because its server does not answer, which time may mend.
    pub fn is_out_of_reach(&self) -> bool {
        self.failure
            .lock()
            .as_ref()
            .is_some_and(|failure| failure.is_out_of_reach)
    }

    pub async fn runtime(&self) -> Result<&Handle> {
        let start = async || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let handle = runtime.handle().clone();
            std::thread::Builder::new()
                .name("database".to_owned())
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            Ok(handle)
        };
        self.runtime.get_or_try_init(start).await
    }

    /// Runs a change to its end even if the caller leaves, so that no cache misses what was stored.
    pub async fn to_the_end<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime().await?.spawn(change).await?
    }

    /// Gateways that share a Redis are one fleet, and would drift apart if each wrote to a file of its own.
    pub async fn check_writable(&self) -> Result<()> {
        let Some(redis) = self.redis.as_ref().filter(|_| !self.is_shared()) else {
            return Ok(());
        };
        while redis.nodes() > 1 + u32::from(self.is_overlapping()) {
            if self.alone_since.lock().elapsed() > GHOST_LIFE {
                return Err(ApiError::conflict(
                    "several gateways share this Redis, and this one has a SQLite file of its own, so their links, IDs and routes \
                     would drift apart; give them one PostgreSQL or MySQL `database`, or each its own `redis.key-prefix`",
                ));
            }
            Box::pin(tokio::time::sleep(Duration::from_millis(100))).await;
        }
        Ok(())
    }

    pub async fn close(&self) {
        if let Some(store) = self.store.get() {
            store.close(self.is_overlapping()).await;
        }
    }
}

async fn open_and_remember(
    settings: DatabaseSettings,
    is_overlapping: bool,
) -> super::Result<Store> {
    let marker = marker::file(&settings.url);
    let if_empty = marker.path().exists().then(|| marker::refusal(&marker));
    let store = Store::open(
        &settings.url,
        &settings.replicas,
        is_overlapping,
        if_empty.as_deref(),
    )
    .await?;
    let known = marker.read::<String>().ok().flatten();
    if known != Some(store.file_tag()) {
        if known.is_some() {
            log::warn!(
                "{} is not the database that this gateway last used there, so its IDs may repeat those",
                settings.url
            );
        }
        // It fails on a standby, whose promotion shows anyway.
        store.doubt_restart().await.ok();
        marker.write(store.file_tag()).await;
    }
    Ok(store)
}
