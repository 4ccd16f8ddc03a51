//! This gateway's copies of sessions, and how a logout reaches them.
//!
//! Whoever ends a session removes its record, and then adds its name to one short list in the store. Every gateway
//! with copies reads that list four times a second. One that finds that it has missed some names drops all its copies.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use tokio::sync::Notify;

use super::records::{Records, Result};
use super::session::{Name, Session};

/// In bytes.
const MAX_SIZE: u64 = 64 << 20;
const EXPECTED_SESSIONS: usize = 16_384;

const ENDED: &Name = b"ended sessions..";
const MAX_ENDED: usize = 256;
/// Well past the age at which a copy is stale anyway.
const ENDED_TTL: Duration = Duration::from_mins(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<Name, Arc<Session>> for BySize {
    fn weight(&self, _: &Name, session: &Arc<Session>) -> u64 {
        session.size as u64
    }
}

/// How many times copies have been evicted. Take it before the store is read.
#[derive(Clone, Copy, PartialEq)]
pub struct Generation(u64);

#[derive(Default)]
pub struct SessionCache {
    copies: OnceLock<Cache<Name, Arc<Session>, BySize>>,
    generation: AtomicU64,
    first_use: Notify,
}

impl SessionCache {
    pub fn get(&self, name: &Name, now: Instant) -> Option<Arc<Session>> {
        self.copies
            .get()?
            .get(name)
            .filter(|copy| now < copy.stale_at)
    }

    pub fn generation(&self) -> Generation {
        Generation(self.generation.load(Ordering::SeqCst))
    }

    pub fn insert(&self, name: Name, session: Session, read_in: Generation) -> Arc<Session> {
        let copies = self.copies.get_or_init(|| {
            self.first_use.notify_one();
            Cache::with_weighter(EXPECTED_SESSIONS, MAX_SIZE, BySize)
        });
        let session = Arc::new(session);
        copies.insert(name, session.clone());
        // Its logout may have passed between the read and now.
        if self.generation() != read_in {
            copies.remove(&name);
        }
        session
    }

    fn evict(&self, ended: Ended) {
        self.generation.fetch_add(1, Ordering::SeqCst);
        match (self.copies.get(), ended) {
            (None, _) => {}
            (Some(copies), Ended::Unknown) => copies.clear(),
            (Some(copies), Ended::These(names)) => {
                for name in names {
                    copies.remove(name);
                }
            }
        }
    }

    /// Evicts the copies of these sessions here, and within a moment on every gateway.
    pub async fn evict_everywhere(&self, names: &[Name], records: &Records) -> Result<()> {
        self.evict(Ended::These(names));
        let append = |ended: &mut Vec<Name>| {
            ended.extend_from_slice(names);
            ended.drain(..ended.len().saturating_sub(MAX_ENDED));
            ENDED_TTL
        };
        records.update_list(ENDED, append).await
    }

    pub fn evict_stale(&self, now: Instant) {
        if let Some(copies) = self.copies.get() {
            copies.retain(|_, copy| now < copy.stale_at);
        }
    }

    /// For the one task that has nothing to do until there is a session.
    pub async fn first_use(&self) {
        self.first_use.notified().await;
    }

    /// It never ends.
    pub async fn follow_logouts(&self, records: &Records) {
        let mut known: Vec<Name> = Vec::new();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.copies.get().is_none_or(Cache::is_empty) {
                continue;
            }
            if let Ok(ended) = records.list(ENDED).await
                && ended != known
            {
                let follows_on = known.last().is_some_and(|last| ended.contains(last));
                let is_whole = follows_on || ended.len() < MAX_ENDED;
                self.evict(if is_whole {
                    Ended::These(&ended)
                } else {
                    Ended::Unknown
                });
                known = ended;
            }
        }
    }
}

enum Ended<'a> {
    These(&'a [Name]),
    Unknown,
}
