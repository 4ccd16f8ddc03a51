//! The link service: the database, the cache and the counter, opened when something first needs them.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use siphasher::sip::SipHasher13;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::Policy;
use super::cache::Cache;
use super::counter::Counter;
use super::error::{LinkError, Result};
use crate::config::{Section, Size};
use crate::retained::Retained;
use crate::store::{DatabaseUrl, Store};
use crate::telemetry::Counters;

#[derive(Clone, PartialEq)]
pub struct StoreSettings {
    database: DatabaseUrl,
    cache_size: usize,
}

impl StoreSettings {
    pub fn read(root: &Section, shortlinks: &Section) -> Self {
        Self {
            database: root.or("database", DatabaseUrl::default()),
            cache_size: shortlinks.or("cache-size", Size(64 << 20)).0,
        }
    }
}

pub struct LinkService {
    settings: StoreSettings,
    open: OnceCell<Arc<Links>>,
    pub(super) visits: Retained<String, Counters>,
    /// Where the gateway listens, once it does.
    pub local_address: Arc<OnceLock<SocketAddr>>,
    /// The one in force, for the work in the background.
    pub policy: Arc<ArcSwapOption<Policy>>,
}

pub struct Links {
    pub(super) store: Store,
    pub(super) cache: Cache,
    pub(super) counter: Counter,
    pub(super) code_key: SipHasher13,
    pub(super) visitor_key: SipHasher13,
    /// A thread of its own, where changes are made and counts are written.
    runtime: Handle,
}

impl LinkService {
    /// Touches no file.
    pub fn new(settings: StoreSettings) -> Self {
        Self {
            settings,
            open: OnceCell::new(),
            visits: Retained::default(),
            local_address: Arc::default(),
            policy: Arc::default(),
        }
    }

    pub async fn open(&self) -> Result<&Arc<Links>> {
        match self.open.get() {
            Some(links) => Ok(links),
            None => Box::pin(self.open.get_or_try_init(|| self.start())).await,
        }
    }

    async fn start(&self) -> Result<Arc<Links>> {
        let database = &self.settings.database;
        let failed = |error| LinkError::unavailable(format!("cannot open the database {database}: {error}"));
        let store = Store::open(database).await.map_err(failed)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let key = |purpose| {
            SipHasher13::new_with_key(&std::array::from_fn(|at| blake3::derive_key(purpose, &store.secret)[at]))
        };
        let (code_key, visitor_key) = (key("tidegate codes"), key("tidegate visitors"));
        let (cache, counter) = (Cache::new(self.settings.cache_size), Counter::default());
        let links = Arc::new(Links { store, cache, counter, code_key, visitor_key, runtime: runtime.handle().clone() });
        let (own, policy) = (links.clone(), self.policy.clone());
        std::thread::Builder::new().name("links".to_owned()).spawn(move || {
            super::visitor::prepare();
            runtime.block_on(async {
                tokio::join!(own.cache.keep_filled(&own.store), own.counter.keep_written(&own.store, &policy))
            })
        })?;
        Ok(links)
    }

    /// Writes the last counts.
    pub async fn close(&self) {
        if let Some(links) = self.open.get()
            && let Err(error) = links.counter.write(&links.store).await
        {
            log::error!("the last counts of short links are lost: {}", error.message);
        }
    }
}

impl Links {
    /// Runs a change to its end even if the caller leaves, so that the cache never misses a commit.
    pub(super) async fn to_the_end<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(change).await.map_err(|error| LinkError::unavailable(error.to_string()))?
    }

    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn_blocking(work).await.map_err(|error| LinkError::unavailable(error.to_string()))?
    }
}
