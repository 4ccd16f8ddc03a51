//! The link service: the caches and the counter over the database, started when something first needs them.

use std::net::SocketAddr;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwapOption;
use siphasher::sip::SipHasher13;
use tokio::sync::OnceCell;

use super::cache::follower::Follower;
use super::cache::local::LocalCache;
use super::codes::CodeMaker;
use super::error::Result;
use super::{Links, Policy};
use crate::config::{Section, Size};
use crate::ids::Ids;
use crate::retained::Retained;
use crate::store::{Counter, Database, Store};
use crate::telemetry::Counters;

#[derive(Clone, Copy, PartialEq)]
pub struct CacheSize(usize);

impl CacheSize {
    pub fn read(shortlinks: &Section) -> Self {
        Self(shortlinks.or("cache-size", Size(64 << 20)).0)
    }
}

pub struct LinkService {
    database: Arc<Database>,
    ids: Arc<Ids>,
    cache_size: usize,
    open: OnceCell<Arc<Links>>,
    pub(super) visits: Retained<String, Counters>,
    /// Where the gateway listens, once it does.
    pub local_address: Arc<OnceLock<SocketAddr>>,
    /// The one in force, for the work in the background.
    pub policy: Arc<ArcSwapOption<Policy>>,
}

impl LinkService {
    /// Touches no file.
    pub fn new(CacheSize(cache_size): CacheSize, database: Arc<Database>, ids: Arc<Ids>) -> Self {
        Self {
            database,
            ids,
            cache_size,
            open: OnceCell::new(),
            visits: Retained::default(),
            local_address: Arc::default(),
            policy: Arc::default(),
        }
    }

    pub async fn open(&self) -> Result<&Arc<Links>> {
        if let Some(links) = self.open.get() {
            return Ok(links);
        }
        // Boxed, so that the future of every redirect does not carry its size.
        Box::pin(async {
            let store = self.database.open().await?;
            self.open
                .get_or_try_init(|| self.start(store.clone()))
                .await
        })
        .await
    }

    async fn start(&self, store: Arc<Store>) -> Result<Arc<Links>> {
        let key = |purpose| {
            let derived = blake3::derive_key(purpose, &store.secret);
            SipHasher13::new_with_key(&std::array::from_fn(|at| derived[at]))
        };
        let codes = CodeMaker::new(key("tidegate codes"));
        let visitor_key = key("tidegate visitors");
        let cache = LocalCache::new(self.cache_size);
        let runtime = self.database.runtime().await?;
        let started = if store.is_shared() {
            Some(Follower::start(&store, &cache).await?)
        } else {
            None
        };
        let (follower, cursor) = started.unzip();
        let database = self.database.clone();
        let ids = self.ids.clone();
        let counter = Counter::new(database.clone(), format!("counts-{}-", store.file_tag()));
        let links = Arc::new(Links {
            database,
            store,
            ids,
            cache,
            loader: Arc::default(),
            follower,
            counter,
            sums_of_days: Default::default(),
            codes,
            last_id: AtomicI64::new(0),
            visitor_key,
        });
        let shared = links.clone();
        let policy = self.policy.clone();
        runtime.spawn(async move {
            super::visits::visitor::prepare();
            let store = &shared.store;
            let cache = &shared.cache;
            let follow = async {
                if let Some((follower, cursor)) = shared.follower.as_ref().zip(cursor) {
                    follower.run(cursor, store, cache).await;
                }
            };
            tokio::join!(
                follow,
                cache.keep_filled(store),
                super::manage::indexer::run(store),
                shared.counter.keep_written(),
                super::visits::cleanup::run(store, &policy)
            )
        });
        Ok(links)
    }

    /// Once the other process of a takeover has gone, whose changes the cache has missed.
    pub async fn end_overlap(&self) -> Result<()> {
        if let Some(links) = self.open.get()
            && !links.store.is_shared()
        {
            let links = links.clone();
            let runtime = self.database.runtime().await?;
            runtime.spawn(async move { links.cache.clear() }).await?;
        }
        self.database.end_overlap();
        Ok(())
    }

    /// Writes the last counts.
    pub async fn close(&self) {
        if let Some(links) = self.open.get() {
            links.counter.close().await;
        }
    }
}
