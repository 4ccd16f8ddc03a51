//! The gateway's database: opened when something first needs it, with a thread for the work that no request owns.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::{DatabaseError, DatabaseUrl, Dialect, Store, describe, marker};

use crate::config::Section;
use crate::redis::Redis;

type Result<T, E = DatabaseError> = std::result::Result<T, E>;

/// How long a gateway that has died, such as this one before a restart, still counts as one of the fleet.
const DEAD_NODE_TIMEOUT: Duration = Duration::from_secs(4);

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
    failure: Mutex<Option<OpenFailure>>,
    /// The old and the new gateway of a takeover are both running.
    is_overlapping: AtomicBool,
    /// Since when no other gateway has had this one's place.
    alone_since: Mutex<Instant>,
    /// This process has been asked to store something besides usage.
    is_written_to: AtomicBool,
}

#[derive(Clone)]
struct OpenFailure {
    error: DatabaseError,
    is_out_of_reach: bool,
}

impl Database {
    /// Touches no file and no socket.
    pub fn new(settings: DatabaseSettings, redis: Option<Arc<Redis>>) -> Self {
        Self {
            settings,
            redis,
            runtime: OnceCell::new(),
            store: OnceCell::new(),
            opening: Default::default(),
            failure: Mutex::default(),
            is_overlapping: AtomicBool::new(false),
            alone_since: Instant::now().into(),
            is_written_to: AtomicBool::new(false),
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

    /// Whether a start must open it. Counting usage alone never keeps a gateway from starting, such as a second one in
    /// the same folder.
    pub async fn is_needed_at_start(&self) -> bool {
        if self.usage_only_note().is_some_and(|note| note.exists()) {
            return self.open_for_usage().await.is_ok();
        }
        self.is_expected()
    }

    /// An empty file that lies beside a SQLite file for as long as that holds nothing but usage.
    fn usage_only_note(&self) -> Option<PathBuf> {
        Some(self.settings.url.file()?.with_added_extension("usage-only"))
    }

    /// Opens or makes the gateway's own file. The gateway can do without, so a failure is no outage.
    pub async fn open_for_usage(&self) -> Result<()> {
        if self.store.initialized() {
            return Ok(());
        }
        if let Some(note) = self.usage_only_note()
            && !self.is_expected()
            && !self.is_written_to.load(Ordering::SeqCst)
        {
            std::fs::create_dir_all(note.parent().unwrap_or(&note)).ok();
            std::fs::write(note, "").ok();
        }
        let earlier = self.failure.lock().clone();
        let opened = self.open().await;
        if opened.is_err() {
            *self.failure.lock() = earlier;
        }
        opened.map(drop)
    }

    /// For the names of a gateway's own files about this database, if they may be written before it has answered.
    pub fn place_tag(&self) -> String {
        marker::place_tag(&self.settings.url)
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
        if let Some(store) = self.store.get()
            && let Some(file) = &store.file
        {
            file.lock.try_lock().ok();
        }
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
                let error = DatabaseError::CannotOpen {
                    url: self.settings.url.to_string(),
                    cause: describe(&cause),
                };
                let is_out_of_reach = self.is_shared() && super::errors::is_out_of_reach(&cause);
                *self.failure.lock() = Some(OpenFailure {
                    error: error.clone(),
                    is_out_of_reach,
                });
                error
            })
        };
        self.store.get_or_try_init(open).await
    }

    /// Why it is not answering, while it is not.
    pub fn outage(&self) -> Option<String> {
        match self.store.get() {
            Some(store) => store.outage(),
            None => Some(self.failure.lock().as_ref()?.error.to_string()),
        }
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
            Ok::<_, std::io::Error>(handle)
        };
        self.runtime
            .get_or_try_init(start)
            .await
            .map_err(|error| DatabaseError::Task(error.to_string()))
    }

    /// Runs a change to its end even if the caller leaves, so that no cache misses what was stored.
    pub async fn run_to_completion<T, E>(
        &self,
        change: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<DatabaseError> + Send + 'static,
    {
        let task = self.runtime().await?.spawn(change);
        task.await.map_err(DatabaseError::from)?
    }

    /// Call it before storing anything but usage.
    pub async fn check_writable(&self) -> Result<()> {
        self.check_shared_with_fleet().await?;
        if !self.is_written_to.load(Ordering::SeqCst) {
            self.is_written_to.store(true, Ordering::SeqCst);
            if let Some(note) = self.usage_only_note() {
                std::fs::remove_file(note).ok();
            }
        }
        Ok(())
    }

    /// Gateways that share a Redis are one fleet, and would drift apart if each wrote to a file of its own.
    pub async fn check_shared_with_fleet(&self) -> Result<()> {
        let Some(redis) = self.redis.as_ref().filter(|_| !self.is_shared()) else {
            return Ok(());
        };
        while redis.nodes() > 1 + u32::from(self.is_overlapping()) {
            if self.alone_since.lock().elapsed() > DEAD_NODE_TIMEOUT {
                return Err(DatabaseError::NotSharedWithFleet);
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
