//! Finds links without the database: a bounded cache of those in use, and a Bloom filter of every code.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use compact_str::CompactString;
use fastbloom::AtomicBloomFilter;
use quick_cache::Weighter;

use super::cached_link::CachedLink;
use crate::api_error::Result;
use crate::store::{ROWS_AT_ONCE, State, Store, code_in_name};
use crate::telemetry::metrics::LINK_FILTER_READY;

/// The share of unknown codes that reach the database when the filter is full.
const FALSE_POSITIVES: f64 = 0.003;
const MIN_FILTER_CAPACITY: usize = 1_000_000;
/// An entry's bytes besides its text.
const ENTRY_BYTES: usize = 320;
const MAX_WARMED: usize = 100_000;

/// `None` is a code that the filter let through and the database does not have.
pub type Entry = Option<Arc<CachedLink>>;

#[derive(Clone)]
struct Bytes;

impl Weighter<CompactString, Entry> for Bytes {
    fn weight(&self, name: &CompactString, live: &Entry) -> u64 {
        let text = |live: &CachedLink| {
            live.destinations
                .iter()
                .map(|to| to.location.len() + 96)
                .sum::<usize>()
                + live.interstitial.as_ref().map_or(0, |title| title.len())
        };
        (ENTRY_BYTES + name.len() + live.as_deref().map_or(0, text)) as u64
    }
}

struct Filter {
    codes: AtomicBloomFilter,
    /// How many more codes it can take and keep its promise.
    room: AtomicUsize,
}

pub struct Cache {
    links: quick_cache::sync::Cache<CompactString, Entry, Bytes>,
    filter: ArcSwapOption<Filter>,
    /// The next filter, while it is being filled.
    filling: ArcSwapOption<Filter>,
    /// Rises before anything is forgotten.
    changes: AtomicU64,
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        let links = quick_cache::sync::Cache::with_weighter(
            (bytes / (2 * ENTRY_BYTES)).max(1),
            bytes as u64,
            Bytes,
        );
        Self {
            links,
            filter: ArcSwapOption::empty(),
            filling: ArcSwapOption::empty(),
            changes: AtomicU64::new(0),
        }
    }

    pub fn get(&self, name: &CompactString) -> Option<Entry> {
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
        load: impl Future<Output = Result<Entry>>,
    ) -> Result<Entry> {
        self.links.get_or_insert_async(name, load).await
    }

    /// Call this once links have been created, edited or deleted in the database.
    pub fn changed(&self, names: &[CompactString]) {
        self.changes.fetch_add(1, Ordering::SeqCst);
        // In this order, so that a filter that moves from the one to the other is not missed.
        let filters = [self.filling.load_full(), self.filter.load_full()];
        for name in names {
            let code = code_in_name(name);
            filters.iter().flatten().for_each(|filter| filter.add(code));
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
            if self
                .filter
                .load()
                .as_ref()
                .is_none_or(|filter| filter.room.load(Ordering::Relaxed) == 0)
            {
                self.fill_filter(store).await.ok();
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    async fn warm(&self, store: &Store) -> Result<()> {
        let room = self.links.capacity() as usize / (2 * ENTRY_BYTES);
        let hottest = store.report().await?.hottest(room.min(MAX_WARMED)).await?;
        for codes in hottest.chunks(ROWS_AT_ONCE) {
            let before = self.changes.load(Ordering::SeqCst);
            let links = store
                .read()
                .await?
                .links_with_codes(codes.iter().map(String::as_str).collect())
                .await?;
            // Changes are told on this thread, so none can come between the look and the inserts.
            let is_current = self.changes.load(Ordering::SeqCst) == before;
            for link in links
                .into_iter()
                .filter(|link| is_current && link.state != State::Deleted)
            {
                self.links.insert(link.name(), Some(CachedLink::new(link)));
            }
        }
        Ok(())
    }

    async fn fill_filter(&self, store: &Store) -> Result<()> {
        let room =
            (store.read().await?.link_ids_used().await? as usize * 3 / 2).max(MIN_FILTER_CAPACITY);
        let codes = AtomicBloomFilter::with_false_pos(FALSE_POSITIVES).expected_items(room);
        let filter = Arc::new(Filter {
            codes,
            room: room.into(),
        });
        // From here on, a link is either stored already, and will be read, or will be told as changed.
        self.filling.store(Some(filter.clone()));
        let mut last = String::new();
        loop {
            let codes = store.report().await?.codes_after(&last).await?;
            let Some(highest) = codes
                .split_terminator(',')
                .inspect(|code| filter.add(code))
                .max()
            else {
                break;
            };
            last = highest.to_owned();
        }
        if self.filling.load().is_some() {
            self.filter.store(Some(filter));
            self.filling.store(None);
            LINK_FILTER_READY.set(1);
        }
        Ok(())
    }
}

impl Filter {
    fn add(&self, code: &str) {
        if !self.codes.insert(code) {
            self.room
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| {
                    room.checked_sub(1)
                })
                .ok();
        }
    }
}
