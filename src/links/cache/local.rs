//! Finds links without the database: a bounded cache of those in use, and a Bloom filter of every code.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use compact_str::CompactString;
use fastbloom::AtomicBloomFilter;
use quick_cache::Weighter;

use super::cached_link::CachedLink;
use crate::links::error::Result;
use crate::store::{LinkState, ROWS_AT_ONCE, Store, code_in_name};
use crate::telemetry::metrics::LINK_FILTER_READY;

/// The share of unknown codes that reach the database when the filter is full.
const FALSE_POSITIVES: f64 = 0.003;
const MIN_FILTER_CAPACITY: usize = 1_000_000;
/// An entry's bytes besides its text.
const ENTRY_BYTES: usize = 320;
const DESTINATION_BYTES: usize = 96;
const FILTER_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const MAX_WARMED: usize = 100_000;

/// `None` is a code that the filter let through and the database does not have.
pub type CacheEntry = Option<Arc<CachedLink>>;

#[derive(Clone)]
struct ByteWeighter;

impl Weighter<CompactString, CacheEntry> for ByteWeighter {
    fn weight(&self, name: &CompactString, entry: &CacheEntry) -> u64 {
        let mut bytes = ENTRY_BYTES + name.len();
        if let Some(link) = entry {
            for destination in &link.destinations {
                bytes += DESTINATION_BYTES + destination.location.len();
            }
            bytes += link.interstitial.as_ref().map_or(0, |title| title.len());
        }
        bytes as u64
    }
}

struct CodeFilter {
    codes: AtomicBloomFilter,
    /// How many more codes it can take and keep its promise.
    remaining: AtomicUsize,
}

pub struct LocalCache {
    links: quick_cache::sync::Cache<CompactString, CacheEntry, ByteWeighter>,
    filter: ArcSwapOption<CodeFilter>,
    /// The next filter, while it is being filled.
    filling: ArcSwapOption<CodeFilter>,
    /// Rises before anything is evicted.
    changes: AtomicU64,
}

impl LocalCache {
    pub fn new(bytes: usize) -> Self {
        let links = quick_cache::sync::Cache::with_weighter(
            (bytes / (2 * ENTRY_BYTES)).max(1),
            bytes as u64,
            ByteWeighter,
        );
        Self {
            links,
            filter: ArcSwapOption::empty(),
            filling: ArcSwapOption::empty(),
            changes: AtomicU64::new(0),
        }
    }

    pub fn get(&self, name: &CompactString) -> Option<CacheEntry> {
        self.links.get(name)
    }

    pub fn rules_out(&self, code: &str) -> bool {
        self.filter
            .load()
            .as_ref()
            .is_some_and(|filter| !filter.codes.contains(code))
    }

    /// Concurrent misses share one `load`, and its result is kept out if the link changes meanwhile.
    pub async fn get_or_load(
        &self,
        name: &CompactString,
        load: impl Future<Output = Result<CacheEntry>>,
    ) -> Result<CacheEntry> {
        self.links.get_or_insert_async(name, load).await
    }

    /// Call this once links have been created, edited or deleted in the database.
    pub fn invalidate(&self, names: &[CompactString]) {
        self.changes.fetch_add(1, Ordering::SeqCst);
        // In this order, so that a filter that moves from the one to the other is not missed.
        let filters = [self.filling.load_full(), self.filter.load_full()];
        for name in names {
            let code = code_in_name(name);
            for filter in filters.iter().flatten() {
                filter.add(code);
            }
            self.links.remove(name);
        }
    }

    /// For when it is not known what has changed. Call it on the thread that fills the cache.
    pub fn clear(&self) {
        self.changes.fetch_add(1, Ordering::SeqCst);
        self.filling.store(None);
        self.filter.store(None);
        LINK_FILTER_READY.set(0);
        self.links.clear();
    }

    /// Warms the cache, then fills the filter, and does so again whenever the filter is outgrown.
    pub async fn keep_filled(&self, store: &Store) {
        self.warm(store).await.ok();
        loop {
            let is_full = |filter: &Arc<CodeFilter>| filter.remaining.load(Ordering::Relaxed) == 0;
            if self.filter.load().as_ref().is_none_or(is_full) {
                self.fill_filter(store).await.ok();
            }
            tokio::time::sleep(FILTER_CHECK_INTERVAL).await;
        }
    }

    async fn warm(&self, store: &Store) -> Result<()> {
        let capacity = self.links.capacity() as usize / (2 * ENTRY_BYTES);
        let hottest = store
            .report()
            .await?
            .hottest(capacity.min(MAX_WARMED))
            .await?;
        for codes in hottest.chunks(ROWS_AT_ONCE) {
            let before = self.changes.load(Ordering::SeqCst);
            let links = store
                .read()
                .await?
                .links_with_codes(codes.iter().map(String::as_str).collect())
                .await?;
            // Invalidation runs on this thread, so none can come between the check and the inserts.
            if self.changes.load(Ordering::SeqCst) != before {
                continue;
            }
            for link in links {
                if link.state != LinkState::Deleted {
                    self.links.insert(link.name(), Some(CachedLink::new(link)));
                }
            }
        }
        Ok(())
    }

    async fn fill_filter(&self, store: &Store) -> Result<()> {
        let links = store.read().await?.link_ids_used().await? as usize;
        let capacity = (links * 3 / 2).max(MIN_FILTER_CAPACITY);
        let codes = AtomicBloomFilter::with_false_pos(FALSE_POSITIVES).expected_items(capacity);
        let filter = Arc::new(CodeFilter {
            codes,
            remaining: capacity.into(),
        });
        // From here on, a link is either stored already, and will be read, or will be invalidated.
        self.filling.store(Some(filter.clone()));
        store.for_each_code(|code| filter.add(code)).await?;
        if self.filling.load().is_some() {
            self.filter.store(Some(filter));
            self.filling.store(None);
            LINK_FILTER_READY.set(1);
        }
        Ok(())
    }
}

impl CodeFilter {
    fn add(&self, code: &str) {
        if !self.codes.insert(code) {
            self.remaining
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |capacity| {
                    capacity.checked_sub(1)
                })
                .ok();
        }
    }
}
