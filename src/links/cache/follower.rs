//! Follows the change log of a shared database: evicts the links that it names, and knows which copies elsewhere are
//! still current. [`super`] follows an edit through it.

use std::sync::atomic::{AtomicI64, Ordering};

use compact_str::CompactString;

use super::local::LocalCache;
use crate::links::error::Result;
use crate::store::{self, ChangeLog, Cursor, LogFollower, Session, Store, Subscriber};
use crate::telemetry::metrics::LINK_LOG_READS;

const BUCKETS: usize = 1 << 15;

/// Says when a copy was read: a position in the log, and the stamp of the entry there. It is stored in Redis.
pub type ReadAt = (i64, i64);

pub struct Follower {
    log: LogFollower,
    recent: RecentChanges,
}

struct RecentChanges {
    /// The number of the last change to any link whose name hashes to the bucket. So memory is bounded, and a collision
    /// costs only one needless read.
    last_changes: Box<[AtomicI64]>,
    hasher: ahash::RandomState,
    /// Of the latest entries, by number. After a restore the same numbers mean other changes, and have other stamps.
    stamps: Box<[AtomicI64]>,
}

impl RecentChanges {
    fn stamp_at(&self, position: i64) -> &AtomicI64 {
        &self.stamps[position as usize % BUCKETS]
    }

    fn bucket(&self, name: &str) -> &AtomicI64 {
        &self.last_changes[self.hasher.hash_one(name) as usize % BUCKETS]
    }

    fn record(&self, names: &[CompactString], number: i64) {
        for name in names {
            self.bucket(name).fetch_max(number, Ordering::SeqCst);
        }
    }
}

impl Follower {
    pub async fn start(store: &Store, cache: &LocalCache) -> Result<(Self, Cursor)> {
        let recent = RecentChanges {
            last_changes: (0..BUCKETS).map(|_| AtomicI64::new(0)).collect(),
            hasher: ahash::RandomState::new(),
            stamps: (0..BUCKETS).map(|_| AtomicI64::new(0)).collect(),
        };
        let copies = Copies {
            recent: &recent,
            cache,
        };
        let (log, cursor) = LogFollower::start(&ChangeLog::LINKS, store, &copies).await?;
        Ok((Self { log, recent }, cursor))
    }

    pub fn position(&self) -> i64 {
        self.log.position()
    }

    /// A copy of the link is current if it was read at this position or later.
    pub fn last_change_of(&self, name: &str) -> i64 {
        self.recent.bucket(name).load(Ordering::SeqCst)
    }

    /// Names a position for other gateways, if its stamp is known. Zero, the empty log, needs none.
    pub fn mark(&self, position: i64) -> Option<ReadAt> {
        let stamp = self.recent.stamp_at(position).load(Ordering::SeqCst);
        (stamp != 0 || position == 0).then_some((position, stamp))
    }

    /// Whether a copy that some gateway read at `mark` is current. One from further on than this gateway has read is
    /// not trusted, since its stamp cannot be checked yet.
    pub fn is_current(&self, name: &str, mark: ReadAt) -> bool {
        let (read_at, _) = mark;
        let unchanged = self.last_change_of(name)..=self.position();
        unchanged.contains(&read_at) && self.mark(read_at) == Some(mark)
    }

    /// Call this before evicting, or the next lookup could take the old copy back from Redis.
    pub fn record_change(&self, names: &[CompactString], number: i64) {
        self.recent.record(names, number);
    }

    /// Waits for a read of the log that began after this call. Callers share it.
    pub async fn catch_up(&self) -> Result<()> {
        Ok(self.log.catch_up().await?)
    }

    /// It never ends.
    pub async fn run(&self, cursor: Cursor, store: &Store, cache: &LocalCache) {
        let copies = Copies {
            recent: &self.recent,
            cache,
        };
        self.log.run(cursor, store, &copies).await;
    }
}

/// This gateway's copies of links, and what it knows of those in Redis.
struct Copies<'a> {
    recent: &'a RecentChanges,
    cache: &'a LocalCache,
}

impl Subscriber for Copies<'_> {
    /// Copies in Redis from before that are not trusted.
    const ENTRIES_AT_START: i64 = 1000;

    fn invalidate(&self, names: &[CompactString], number: i64) {
        self.recent.record(names, number);
        self.cache.invalidate(names);
    }

    fn reset(&self, position: i64) {
        for stamp in &self.recent.stamps {
            stamp.store(0, Ordering::SeqCst);
        }
        for last in &self.recent.last_changes {
            last.store(position, Ordering::SeqCst);
        }
        self.cache.clear();
    }

    fn note_stamp(&self, number: i64, stamp: i64) {
        self.recent.stamp_at(number).store(stamp, Ordering::SeqCst);
    }

    async fn finish_read(&self, _: &mut Session) -> store::Result<()> {
        LINK_LOG_READS.inc();
        Ok(())
    }

    async fn repair(&self, session: &mut Session, names: &[CompactString]) -> store::Result<()> {
        session.finish_creates(names).await
    }
}
