//! Reads the change log of a shared database, and evicts the links that it names. [`super`] follows an edit through it.
//!
//! Each read starts at the last entry that was applied, and finds one of these:
//!
//! | The database | The follower |
//! |---|---|
//! | has that entry, and perhaps more after it | applies the new ones |
//! | lacks it, has another with its number, or has a gap after it | empties the cache, and goes on from the log's end |
//! | has a new table of links, as after a restore | does the same |
//! | is out of reach, or in the middle of a restore | keeps the cache, and fails those who wait in [`Follower::catch_up`] |

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use ahash::AHashMap;
use compact_str::CompactString;
use tokio::sync::{Notify, watch};

use super::local::LocalCache;
use crate::links::error::Result;
use crate::store::{Change, Phase, Session, Store};
use crate::telemetry::metrics::LINK_LOG_READS;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Unknown codes cause at most one read in this time, however many there are.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(4);
const PAGE_SIZE: usize = 200;
/// How far back a gateway starts. Copies in Redis from before that are not trusted.
const ENTRIES_AT_START: i64 = 1000;
/// After this many polls, a change that is still unsettled is taken to have lost its gateway.
const POLLS_UNTIL_OVERDUE: u8 = 20;
/// By then its last statement has either been applied or been given up by the server.
const POLLS_UNTIL_ABANDONED: u8 = 80;
const BUCKETS: usize = 1 << 15;

/// Says when a copy was read: a position in the log, and the stamp of the entry there. It is stored in Redis.
pub type ReadAt = (i64, i64);

pub struct Follower {
    /// The number of the last entry that has been applied.
    position: AtomicI64,
    /// The number of the last change to any link whose name hashes to the bucket. So memory is bounded, and a collision
    /// costs only one needless read.
    last_changes: Box<[AtomicI64]>,
    hasher: ahash::RandomState,
    /// Of the latest entries, by number. After a restore the same numbers mean other changes, and have other stamps.
    stamps: Box<[AtomicI64]>,
    reads_begun: AtomicU64,
    last_read: watch::Sender<FinishedRead>,
    read_requested: Notify,
}

struct FinishedRead {
    /// Counts the reads from the start.
    number: u64,
    result: Result<()>,
}

/// What only the reading task knows.
#[derive(Default)]
pub struct Cursor {
    /// Of the entry at the position, once it has been read.
    stamp: Option<i64>,
    /// By the number of the entry that began them.
    unsettled: AHashMap<i64, Unsettled>,
    /// Of the table of links, at the last check.
    generation: Option<String>,
}

struct Unsettled {
    polls: u8,
    /// This gateway has logged that its copies must go.
    is_invalidated: bool,
    names: Vec<CompactString>,
}

impl Unsettled {
    fn new(names: Vec<CompactString>) -> Self {
        Self {
            polls: 0,
            is_invalidated: false,
            names,
        }
    }

    /// Counts a poll, and says what to log now. It says so again until that has been logged.
    fn after_poll(&mut self, begun: i64) -> Option<Phase> {
        self.polls = self.polls.saturating_add(1);
        if self.polls > POLLS_UNTIL_ABANDONED {
            return Some(Phase::Settles(begun));
        }
        let is_overdue = self.polls >= POLLS_UNTIL_OVERDUE;
        (is_overdue && !self.is_invalidated).then_some(Phase::Invalidates)
    }
}

impl Follower {
    pub async fn start(store: &Store, cache: &LocalCache) -> Result<(Self, Cursor)> {
        let follower = Self {
            position: AtomicI64::new(0),
            last_changes: (0..BUCKETS).map(|_| AtomicI64::new(0)).collect(),
            hasher: ahash::RandomState::new(),
            stamps: (0..BUCKETS).map(|_| AtomicI64::new(0)).collect(),
            reads_begun: AtomicU64::new(0),
            last_read: watch::Sender::new(FinishedRead {
                number: 0,
                result: Ok(()),
            }),
            read_requested: Notify::new(),
        };
        let mut session = store.read().await?;
        let last = session.last_change().await?;
        let first = session.changes(last - ENTRIES_AT_START, 1).await?.pop();
        follower.jump_to(first.map_or(0, |entry| entry.number - 1));
        let mut cursor = Cursor {
            generation: store.links_generation(&mut session).await?,
            ..Cursor::default()
        };
        store.check_intact(&mut session).await?;
        follower
            .read_entries(&mut session, &mut cursor, cache)
            .await?;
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
    pub fn mark(&self, position: i64) -> Option<ReadAt> {
        let stamp = self.stamp_at(position).load(Ordering::SeqCst);
        (stamp != 0 || position == 0).then_some((position, stamp))
    }

    /// Whether a copy that some gateway read at `mark` is current. One from further on than this gateway has read is
    /// not trusted, since its stamp cannot be checked yet.
    pub fn is_current(&self, name: &str, mark: ReadAt) -> bool {
        let (read_at, _) = mark;
        let unchanged = self.last_change_of(name)..=self.position();
        unchanged.contains(&read_at) && self.mark(read_at) == Some(mark)
    }

    fn stamp_at(&self, position: i64) -> &AtomicI64 {
        &self.stamps[position as usize % BUCKETS]
    }

    fn bucket(&self, name: &str) -> &AtomicI64 {
        &self.last_changes[self.hasher.hash_one(name) as usize % BUCKETS]
    }

    /// Call this before evicting, or the next lookup could take the old copy back from Redis.
    pub fn record_change(&self, names: &[CompactString], number: i64) {
        for name in names {
            self.bucket(name).fetch_max(number, Ordering::SeqCst);
        }
    }

    /// Waits for a read of the log that began after this call. Callers share it.
    pub async fn catch_up(&self) -> Result<()> {
        let begun = self.reads_begun.load(Ordering::SeqCst);
        let mut reads = self.last_read.subscribe();
        self.read_requested.notify_one();
        let read = reads
            .wait_for(|read| read.number > begun)
            .await
            .map_err(std::io::Error::other)?;
        read.result.clone()
    }

    /// Polls the log, and reads it in between when [`Self::catch_up`] asks. It never ends.
    pub async fn run(&self, mut cursor: Cursor, store: &Store, cache: &LocalCache) {
        let mut ticks = tokio::time::interval(POLL_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_poll = tokio::select! {
                _ = ticks.tick() => true,
                () = self.read_requested.notified() => false,
            };
            let number = self.reads_begun.fetch_add(1, Ordering::SeqCst) + 1;
            let last_failed = self.last_read.borrow().result.is_err();
            let read = async {
                let mut session = store.read().await?;
                // It fails in the middle of a restore, so a code that is still to be loaded gets a 503 and not a 404.
                store.check_intact(&mut session).await?;
                if is_poll || last_failed {
                    self.check_generation(store, &mut session, &mut cursor, cache)
                        .await?;
                }
                self.read_entries(&mut session, &mut cursor, cache).await
            };
            let result = read.await;
            let succeeded = result.is_ok();
            self.last_read.send_replace(FinishedRead { number, result });
            if is_poll && succeeded {
                finish_unsettled(&mut cursor, store).await.ok();
            }
            tokio::time::sleep(MIN_READ_INTERVAL).await;
        }
    }

    /// Starts afresh if the table of links has been replaced, which the log does not show.
    async fn check_generation(
        &self,
        store: &Store,
        session: &mut Session,
        cursor: &mut Cursor,
        cache: &LocalCache,
    ) -> Result<()> {
        let generation = store.links_generation(session).await?;
        if generation == cursor.generation {
            return Ok(());
        }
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
        Ok(())
    }

    /// Applies the entries up to the log's end.
    async fn read_entries(
        &self,
        session: &mut Session,
        cursor: &mut Cursor,
        cache: &LocalCache,
    ) -> Result<()> {
        loop {
            LINK_LOG_READS.inc();
            let position = self.position();
            let entries = session.changes(position, PAGE_SIZE).await?;
            let is_last_page = entries.len() < PAGE_SIZE;
            let mut entries = entries.into_iter().peekable();
            let last_applied = entries.next_if(|entry| entry.number == position);
            let stamp = last_applied.map(|entry| entry.stamp);
            let is_other_log = cursor.stamp.is_some() && stamp != cursor.stamp;
            let has_gap = entries
                .peek()
                .is_some_and(|entry| entry.number != position + 1);
            if has_gap || is_other_log {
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
            cursor.stamp = stamp;
            self.stamp_at(position)
                .store(stamp.unwrap_or(0), Ordering::SeqCst);
            for entry in entries {
                self.apply(entry, cursor, cache);
            }
            if is_last_page {
                return Ok(());
            }
        }
    }

    fn apply(&self, entry: Change, cursor: &mut Cursor, cache: &LocalCache) {
        let Change {
            number,
            stamp,
            phase,
            names,
        } = entry;
        if let Phase::Settles(begun) = phase {
            cursor.unsettled.remove(&begun);
        }
        if phase == Phase::Begins {
            cursor.unsettled.insert(number, Unsettled::new(names));
        } else {
            self.record_change(&names, number);
            cache.invalidate(&names);
        }
        cursor.stamp = Some(stamp);
        self.stamp_at(number).store(stamp, Ordering::SeqCst);
        self.position.store(number, Ordering::SeqCst);
    }

    /// Anything may have changed before `position`.
    fn jump_to(&self, position: i64) {
        for stamp in &self.stamps {
            stamp.store(0, Ordering::SeqCst);
        }
        for last in &self.last_changes {
            last.store(position, Ordering::SeqCst);
        }
        self.position.store(position, Ordering::SeqCst);
    }
}

/// Does what the gateway that began a change has failed to do: first evicts its copies, and later settles it.
///
/// Polls are counted, and not time, since a database that was frozen may apply the change only when it thaws.
async fn finish_unsettled(cursor: &mut Cursor, store: &Store) -> Result<()> {
    for (&begun, change) in &mut cursor.unsettled {
        let Some(phase) = change.after_poll(begun) else {
            continue;
        };
        let mut session = store.write_urgently().await?;
        session.finish_creates(&change.names).await.ok();
        session.log_change(&change.names, phase).await?;
        change.is_invalidated = true;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overdue_change_is_invalidated_until_that_has_been_logged() {
        let mut change = Unsettled::new(Vec::new());
        for _ in 1..POLLS_UNTIL_OVERDUE {
            assert!(change.after_poll(7).is_none());
        }
        assert!(change.after_poll(7) == Some(Phase::Invalidates));
        assert!(change.after_poll(7) == Some(Phase::Invalidates));
        change.is_invalidated = true;
        assert!(change.after_poll(7).is_none());
    }
}
