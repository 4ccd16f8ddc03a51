//! Follows the log of changes on a shared database, so that every gateway's caches agree with it.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use ahash::AHashMap;
use compact_str::CompactString;
use tokio::sync::{Notify, watch};

use super::local::Cache;
use crate::api_error::Result;
use crate::store::{Change, Store};
use crate::telemetry::metrics::LINK_LOG_READS;

const READ_EVERY: Duration = Duration::from_millis(250);
/// Unknown codes cause at most one read in this time, however many there are.
const PAUSE: Duration = Duration::from_millis(4);
const ENTRIES_A_READ: usize = 200;
/// How far back a gateway starts. Entries in Redis from before that are not believed.
const ENTRIES_AT_START: i64 = 1000;
/// After this many regular reads, a change that is still unsettled is taken to have lost its gateway.
const READS_TO_ANNOUNCE: u8 = 20;
/// By then its last statement has either been applied or been given up by the server.
const READS_TO_SETTLE: u8 = 80;
const BUCKETS: usize = 1 << 15;

/// A position in the log, and the stamp of the entry there.
pub type Mark = (i64, i64);

pub struct Follower {
    /// The last entry that has been applied.
    position: AtomicI64,
    /// For each group of links, a number no lower than that of its last change.
    last_changes: Box<[AtomicI64]>,
    hasher: ahash::RandomState,
    /// Of the latest entries, by number. After a restore the same numbers mean other changes, and have other stamps.
    stamps: Box<[AtomicI64]>,
    reads_begun: AtomicU64,
    last_read: watch::Sender<(u64, Result<()>)>,
    is_wanted: Notify,
}

/// What only the reading task knows.
#[derive(Default)]
pub struct Cursor {
    /// Of the entry at the position, once it has been read.
    stamp: Option<i64>,
    unsettled: AHashMap<i64, (u8, Vec<CompactString>)>,
    /// Of the table of links, at the last look.
    generation: Option<String>,
}

impl Follower {
    pub async fn start(store: &Store, cache: &Cache) -> Result<(Self, Cursor)> {
        let follower = Self {
            position: AtomicI64::new(0),
            last_changes: (0..BUCKETS).map(|_| AtomicI64::new(0)).collect(),
            hasher: ahash::RandomState::new(),
            stamps: (0..BUCKETS).map(|_| AtomicI64::new(0)).collect(),
            reads_begun: AtomicU64::new(0),
            last_read: watch::Sender::new((0, Ok(()))),
            is_wanted: Notify::new(),
        };
        let mut cursor = Cursor::default();
        let last = store.read().await?.last_change().await?;
        let first = store
            .read()
            .await?
            .changes(last - ENTRIES_AT_START, 1)
            .await?
            .pop();
        follower.jump_to(first.map_or(0, |entry| entry.number - 1));
        cursor.generation = store.links_generation(&mut store.read().await?).await?;
        follower.read(&mut cursor, store, cache, false).await?;
        Ok((follower, cursor))
    }

    pub fn position(&self) -> i64 {
        self.position.load(Ordering::SeqCst)
    }

    /// A copy of the link is current if it was read at this position or later.
    pub fn last_change_of(&self, name: &str) -> i64 {
        self.bucket(name).load(Ordering::SeqCst)
    }

    /// Names a position for other gateways, if its stamp is known. Zero, the empty log, needs none.
    pub fn mark(&self, position: i64) -> Option<Mark> {
        let stamp = self.stamp_at(position).load(Ordering::SeqCst);
        (stamp != 0 || position == 0).then_some((position, stamp))
    }

    /// Whether a copy that some gateway read at `mark` is current.
    pub fn vouches_for(&self, name: &str, mark: Mark) -> bool {
        (self.last_change_of(name)..=self.position()).contains(&mark.0)
            && self.mark(mark.0) == Some(mark)
    }

    fn stamp_at(&self, position: i64) -> &AtomicI64 {
        &self.stamps[position as usize % BUCKETS]
    }

    fn bucket(&self, name: &str) -> &AtomicI64 {
        &self.last_changes[self.hasher.hash_one(name) as usize % BUCKETS]
    }

    /// Comes before the cache is told, so that what it loads next is held to the new number.
    pub fn changed(&self, names: &[CompactString], number: i64) {
        names
            .iter()
            .for_each(|name| _ = self.bucket(name).fetch_max(number, Ordering::SeqCst));
    }

    /// Waits for a read of the log that began after this call. Callers share it.
    pub async fn catch_up(&self) -> Result<()> {
        let begun = self.reads_begun.load(Ordering::SeqCst);
        let mut reads = self.last_read.subscribe();
        self.is_wanted.notify_one();
        reads
            .wait_for(|(number, _)| *number > begun)
            .await
            .map_err(std::io::Error::other)?
            .1
            .clone()
    }

    pub async fn keep_up(&self, mut cursor: Cursor, store: &Store, cache: &Cache) {
        let mut ticks = tokio::time::interval(READ_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_regular = tokio::select! {
                _ = ticks.tick() => true,
                () = self.is_wanted.notified() => false,
            };
            let number = self.reads_begun.fetch_add(1, Ordering::SeqCst) + 1;
            let has_failed = self.last_read.borrow().1.is_err();
            let result = self
                .read(&mut cursor, store, cache, is_regular || has_failed)
                .await;
            let is_read = result.is_ok();
            self.last_read.send_modify(|last| *last = (number, result));
            if is_regular && is_read {
                settle_abandoned(&mut cursor, store).await.ok();
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// It fails in the middle of a restore, so a code that is still to be loaded gets a 503 and not a 404.
    async fn read(
        &self,
        cursor: &mut Cursor,
        store: &Store,
        cache: &Cache,
        checks_table: bool,
    ) -> Result<()> {
        let mut session = store.read().await?;
        store.check_intact(&mut session).await?;
        if checks_table {
            let generation = store.links_generation(&mut session).await?;
            if generation != cursor.generation {
                log::warn!(
                    "the table of links has been made anew, as by a restore, so the cache is emptied"
                );
                let position = session.last_change().await?;
                self.jump_to(position);
                // A copy that was read at this position may still be from the old table.
                for last in &self.last_changes {
                    last.store(position + 1, Ordering::SeqCst);
                }
                *cursor = Cursor {
                    generation,
                    ..Cursor::default()
                };
                cache.clear();
            }
        }
        loop {
            LINK_LOG_READS.inc();
            let position = self.position();
            let entries = session.changes(position, ENTRIES_A_READ).await?;
            let is_last_page = entries.len() < ENTRIES_A_READ;
            let mut entries = entries.into_iter().peekable();
            let known = entries
                .next_if(|entry| entry.number == position)
                .map(|entry| entry.stamp);
            let goes_on = entries
                .peek()
                .is_none_or(|entry| entry.number == position + 1);
            if !goes_on || (cursor.stamp.is_some() && known != cursor.stamp) {
                log::warn!(
                    "the log of changes to links has lost entries that this gateway needs, so its cache is emptied"
                );
                self.jump_to(session.last_change().await?);
                *cursor = Cursor {
                    generation: cursor.generation.take(),
                    ..Cursor::default()
                };
                cache.clear();
                continue;
            }
            cursor.stamp = known;
            self.stamp_at(position)
                .store(known.unwrap_or(0), Ordering::SeqCst);
            entries.for_each(|entry| self.apply(entry, cursor, cache));
            if is_last_page {
                return Ok(());
            }
        }
    }

    fn apply(
        &self,
        Change {
            number,
            stamp,
            settles,
            names,
        }: Change,
        cursor: &mut Cursor,
        cache: &Cache,
    ) {
        match settles {
            None => _ = cursor.unsettled.insert(number, (0, names)),
            Some(begun) => {
                cursor.unsettled.remove(&begun);
                self.changed(&names, number);
                cache.changed(&names);
            }
        }
        cursor.stamp = Some(stamp);
        self.stamp_at(number).store(stamp, Ordering::SeqCst);
        self.position.store(number, Ordering::SeqCst);
    }

    /// Anything may have changed before `position`.
    fn jump_to(&self, position: i64) {
        self.stamps
            .iter()
            .for_each(|stamp| stamp.store(0, Ordering::SeqCst));
        self.last_changes
            .iter()
            .for_each(|last| last.store(position, Ordering::SeqCst));
        self.position.store(position, Ordering::SeqCst);
    }
}

/// Reads are counted, and not time, since a database that was frozen may apply the change only when it thaws.
async fn settle_abandoned(cursor: &mut Cursor, store: &Store) -> Result<()> {
    for (begun, (reads, names)) in &mut cursor.unsettled {
        *reads = reads.saturating_add(1);
        if *reads == READS_TO_ANNOUNCE || *reads > READS_TO_SETTLE {
            let mut session = store.write_urgently().await?;
            session.finish_creates(names).await.ok();
            session
                .log_change(
                    names,
                    Some(if *reads > READS_TO_SETTLE { *begun } else { 0 }),
                )
                .await?;
        }
    }
    Ok(())
}
