//! Finds links without the database: a bounded cache of those in use, and a Bloom filter of every code.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use compact_str::{CompactString, format_compact};
use fastbloom::AtomicBloomFilter;
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use quick_cache::Weighter;

use super::error::Result;
use super::target::host_of;
use crate::message::headers;
use crate::store::{Link, ROWS_AT_ONCE, State, Store};
use crate::telemetry::metrics::{LINK_CACHE_HITS, LINK_CODES_RULED_OUT, LINK_FILTER_READY, LINK_QUERIES};

/// The share of unknown codes that reach the database when the filter is full.
const FALSE_POSITIVES: f64 = 0.003;
const SMALLEST_FILTER: usize = 1_000_000;
/// An entry's bytes besides its text.
const ENTRY_BYTES: usize = 320;
const MOST_WARMED: usize = 100_000;

/// A link as a redirect needs it.
pub struct Live {
    pub id: i64,
    pub is_enabled: bool,
    pub expires_at: Option<Timestamp>,
    pub max_visits: Option<u32>,
    pub is_used_up: AtomicBool,
    pub status: StatusCode,
    pub forwards_query: bool,
    /// The title for the page, if the link shows one first.
    pub interstitial: Option<Box<str>>,
    /// One, or its variants.
    pub destinations: smallvec::SmallVec<[Destination; 1]>,
}

pub struct Destination {
    pub location: HeaderValue,
    pub host: CompactString,
    pub variant: Option<CompactString>,
    pub weight: u32,
}

impl Live {
    fn new(Link { id, url, state, expires_at, visits_used, options, .. }: Link) -> Arc<Self> {
        let destination = |url: &str, variant, weight| Destination {
            location: headers::text_value(url),
            host: host_of(url),
            variant,
            weight,
        };
        let variants = options
            .variants
            .iter()
            .map(|variant| destination(&variant.url, Some(variant.name.clone()), variant.weight));
        Arc::new(Self {
            id,
            is_enabled: state == State::Enabled,
            expires_at,
            max_visits: options.max_visits,
            is_used_up: options.max_visits.is_some_and(|most| visits_used >= most).into(),
            status: options
                .redirect_status
                .and_then(|status| StatusCode::from_u16(status).ok())
                .unwrap_or(StatusCode::FOUND),
            forwards_query: options.forward_query,
            destinations: variants.chain(options.variants.is_empty().then(|| destination(&url, None, 1))).collect(),
            interstitial: options.interstitial.then(|| options.title.into()),
        })
    }
}

#[derive(Clone)]
struct Bytes;

impl Weighter<CompactString, Option<Arc<Live>>> for Bytes {
    fn weight(&self, key: &CompactString, live: &Option<Arc<Live>>) -> u64 {
        let text = |live: &Live| {
            live.destinations.iter().map(|to| to.location.len() + 96).sum::<usize>()
                + live.interstitial.as_ref().map_or(0, |title| title.len())
        };
        (ENTRY_BYTES + key.len() + live.as_deref().map_or(0, text)) as u64
    }
}

struct Filter {
    codes: AtomicBloomFilter,
    /// How many more codes it can take and keep its promise.
    room: AtomicUsize,
}

pub struct Cache {
    /// `None` is a code that the filter let through and the database does not have.
    links: quick_cache::sync::Cache<CompactString, Option<Arc<Live>>, Bytes>,
    filter: ArcSwapOption<Filter>,
    /// The next filter, while it is being filled.
    filling: ArcSwapOption<Filter>,
}

fn key(domain: &str, code: &str) -> CompactString {
    if domain.is_empty() { code.into() } else { format_compact!("{domain}/{code}") }
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        let links = quick_cache::sync::Cache::with_weighter((bytes / (2 * ENTRY_BYTES)).max(1), bytes as u64, Bytes);
        Self { links, filter: ArcSwapOption::empty(), filling: ArcSwapOption::empty() }
    }

    pub async fn find(&self, store: &Store, domain: &str, code: &str) -> Result<Option<Arc<Live>>> {
        let key = key(domain, code);
        if let Some(cached) = self.links.get(&key) {
            LINK_CACHE_HITS.inc();
            return Ok(cached);
        }
        if self.filter.load().as_ref().is_some_and(|filter| !filter.codes.contains(code)) {
            LINK_CODES_RULED_OUT.inc();
            return Ok(None);
        }
        // Concurrent misses share this query, and `forget` keeps its result out if the link changes meanwhile.
        let query = async {
            LINK_QUERIES.inc();
            Ok(store.link(domain, code).await?.map(Live::new))
        };
        Box::pin(self.links.get_or_insert_async(&key, query)).await
    }

    /// Call this before new links are committed, while holding the writer.
    pub fn expect<'a>(&self, links: impl Iterator<Item = &'a Link>) {
        let filters = [self.filter.load_full(), self.filling.load_full()];
        links.for_each(|link| filters.iter().flatten().for_each(|filter| filter.add(&link.code)));
    }

    /// Call this after a change to a link is committed.
    pub fn forget(&self, link: &Link) {
        self.links.remove(&key(&link.domain, &link.code));
    }

    /// Warms the cache, then fills the filter, and does so again whenever the filter is outgrown.
    pub async fn keep_filled(&self, store: &Store) {
        self.warm(store).await.ok();
        loop {
            if self.filter.load().as_ref().is_none_or(|filter| filter.room.load(Ordering::Relaxed) == 0) {
                self.fill_filter(store).await.ok();
            }
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    }

    async fn warm(&self, store: &Store) -> Result<()> {
        let room = self.links.capacity() as usize / (2 * ENTRY_BYTES);
        for ids in store.hottest(room.min(MOST_WARMED)).await?.chunks(ROWS_AT_ONCE) {
            let _no_edits = store.writer().await;
            for link in store.links_by_id(ids).await?.into_iter().filter(|link| link.state != State::Deleted) {
                self.links.insert(key(&link.domain, &link.code), Some(Live::new(link)));
            }
        }
        Ok(())
    }

    async fn fill_filter(&self, store: &Store) -> Result<()> {
        let room = (store.ids_used().await? as usize * 3 / 2).max(SMALLEST_FILTER);
        let filter = Arc::new(Filter {
            codes: AtomicBloomFilter::with_false_pos(FALSE_POSITIVES).expected_items(room),
            room: room.into(),
        });
        // With the writer held, every link is either committed, and so will be read, or will be expected.
        let publish = async |slot: &ArcSwapOption<Filter>| {
            let _no_creates = store.writer().await;
            slot.store(Some(filter.clone()));
        };
        publish(&self.filling).await;
        let mut last = String::new();
        while let Some((codes, highest)) = store.codes_after(&last).await? {
            codes.split(',').for_each(|code| filter.add(code));
            last = highest;
        }
        publish(&self.filter).await;
        self.filling.store(None);
        LINK_FILTER_READY.set(1);
        Ok(())
    }
}

impl Filter {
    fn add(&self, code: &str) {
        self.codes.insert(code);
        self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| room.checked_sub(1)).ok();
    }
}
