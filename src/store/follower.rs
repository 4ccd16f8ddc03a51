//! Reads a change log, and tells a [`Subscriber`] which of its copies are out of date.
//!
//! Each read starts at the last entry that was applied, and finds one of these:
//!
//! | The database | The follower |
//! |---|---|
//! | has that entry, and perhaps more after it | applies the new ones |
//! | lacks it, has another with its number, or has a gap after it | resets the subscriber, and goes on from the log's end |
//! | has new tables, as after a restore | does the same |
//! | is out of reach, or in the middle of a restore | leaves the copies, and fails those who wait in [`LogFollower::catch_up`] |

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use ahash::AHashMap;
use compact_str::CompactString;
use tokio::sync::{Notify, watch};

use super::changes::Change;
use super::{ChangeLog, DatabaseError, Phase, Result, Session, Store};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Callers of [`LogFollower::catch_up`] cause at most one read in this time, however many they are.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(4);
const PAGE_SIZE: usize = 200;
/// After this many polls, a change that is still unsettled is taken to have lost its gateway.
const POLLS_UNTIL_OVERDUE: u8 = 20;
/// By then its last statement has either been applied or been given up by the server.
const POLLS_UNTIL_ABANDONED: u8 = 80;

/// Holds copies of the rows that a log tells of.
pub trait Subscriber: Sync {
    /// How far back in the log a gateway starts. It finds the changes there that are still unsettled.
    const ENTRIES_AT_START: i64;

    /// These rows may have changed, as the entry with this number says.
    fn invalidate(&self, names: &[CompactString], number: i64);

    /// Any row may have changed. Only a copy that is read at `position` or later is current.
    fn reset(&self, position: i64);

    /// The entry with this number has this stamp, and has been applied.
    fn note_stamp(&self, _number: i64, _stamp: i64) {}

    /// Ends each read of the log, before those who wait for the read go on.
    fn finish_read(&self, _: &mut Session) -> impl Future<Output = Result<()>> + Send;

    /// Mends what a gateway that died in the middle of a change has left of these rows.
    fn repair(
        &self,
        _: &mut Session,
        _: &[CompactString],
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

pub struct LogFollower {
    log: &'static ChangeLog,
    /// The number of the last entry that has been applied.
    position: AtomicI64,
    reads_begun: AtomicU64,
    last_read: watch::Sender<FinishedRead>,
    read_requested: Notify,
}

struct FinishedRead {
    /// Counts the reads from the start.
    number: u64,
    result: std::result::Result<(), DatabaseError>,
}

/// What only the reading task knows.
#[derive(Default)]
pub struct Cursor {
    /// Of the entry at the position, once it has been read.
    stamp: Option<i64>,
    /// By the number of the entry that began them.
    unsettled: AHashMap<i64, Unsettled>,
    /// Of the tables that the log covers, at the last check.
    generation: Vec<Option<String>>,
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

impl LogFollower {
    /// Applies the log's latest entries. [`LogFollower::run`] goes on from the cursor.
    pub async fn start<S: Subscriber>(
        log: &'static ChangeLog,
        store: &Store,
        subscriber: &S,
    ) -> Result<(Self, Cursor)> {
        let mut session = store.read().await?;
        let last = log.last(&mut session).await?;
        let first = log
            .read(&mut session, last - S::ENTRIES_AT_START, 1)
            .await?
            .pop();
        let position = first.map_or(0, |entry| entry.number - 1);
        subscriber.reset(position);
        let follower = Self {
            log,
            position: AtomicI64::new(position),
            reads_begun: AtomicU64::new(0),
            last_read: watch::Sender::new(FinishedRead {
                number: 0,
                result: Ok(()),
            }),
            read_requested: Notify::new(),
        };
        let mut cursor = Cursor {
            generation: store.generation(&mut session, log.covered_tables).await?,
            ..Cursor::default()
        };
        store.check_intact(&mut session).await?;
        follower
            .read_entries(&mut session, &mut cursor, subscriber)
            .await?;
        Ok((follower, cursor))
    }

    pub fn position(&self) -> i64 {
        self.position.load(Ordering::SeqCst)
    }

    /// Waits for a read of the log that began after this call. Callers share it.
    pub async fn catch_up(&self) -> std::result::Result<(), DatabaseError> {
        let begun = self.reads_begun.load(Ordering::SeqCst);
        let mut reads = self.last_read.subscribe();
        self.read_requested.notify_one();
        let read = reads
            .wait_for(|read| read.number > begun)
            .await
            .map_err(|error| DatabaseError::Task(error.to_string()))?;
        read.result.clone()
    }

    /// Polls the log, and reads it in between when [`Self::catch_up`] asks. It never ends.
    pub async fn run(&self, mut cursor: Cursor, store: &Store, subscriber: &impl Subscriber) {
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
                // It fails in the middle of a restore, so a row that is still to be loaded is not taken for missing.
                store.check_intact(&mut session).await?;
                if is_poll || last_failed {
                    self.check_generation(store, &mut session, &mut cursor, subscriber)
                        .await?;
                }
                self.read_entries(&mut session, &mut cursor, subscriber)
                    .await?;
                subscriber.finish_read(&mut session).await
            };
            let result = read.await.map_err(DatabaseError::from);
            let succeeded = result.is_ok();
            self.last_read.send_replace(FinishedRead { number, result });
            if is_poll && succeeded {
                self.finish_unsettled(&mut cursor, store, subscriber)
                    .await
                    .ok();
            }
            tokio::time::sleep(MIN_READ_INTERVAL).await;
        }
    }

    /// Starts afresh if a table has been replaced, which the log does not show.
    async fn check_generation(
        &self,
        store: &Store,
        session: &mut Session,
        cursor: &mut Cursor,
        subscriber: &impl Subscriber,
    ) -> Result<()> {
        let generation = store.generation(session, self.log.covered_tables).await?;
        if generation == cursor.generation {
            return Ok(());
        }
        log::warn!(
            "the table of {} has been made anew, as by a restore, so the cache is emptied",
            self.log.subject
        );
        let position = self.log.last(session).await?;
        // A copy that was read at this position may still be from the old table.
        subscriber.reset(position + 1);
        self.position.store(position, Ordering::SeqCst);
        *cursor = Cursor {
            generation,
            ..Cursor::default()
        };
        Ok(())
    }

    /// Applies the entries up to the log's end.
    async fn read_entries(
        &self,
        session: &mut Session,
        cursor: &mut Cursor,
        subscriber: &impl Subscriber,
    ) -> Result<()> {
        loop {
            let position = self.position();
            let entries = self.log.read(session, position, PAGE_SIZE).await?;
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
                    "the log of changes to {} has lost entries that this gateway needs, so its cache is emptied",
                    self.log.subject
                );
                let end = self.log.last(session).await?;
                subscriber.reset(end);
                self.position.store(end, Ordering::SeqCst);
                cursor.stamp = None;
                cursor.unsettled.clear();
                continue;
            }
            cursor.stamp = stamp;
            subscriber.note_stamp(position, stamp.unwrap_or(0));
            for entry in entries {
                self.apply(entry, cursor, subscriber);
            }
            if is_last_page {
                return Ok(());
            }
        }
    }

    fn apply(&self, entry: Change, cursor: &mut Cursor, subscriber: &impl Subscriber) {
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
            subscriber.invalidate(&names, number);
        }
        cursor.stamp = Some(stamp);
        subscriber.note_stamp(number, stamp);
        self.position.store(number, Ordering::SeqCst);
    }

    /// Does what the gateway that began a change has failed to do: first evicts its copies, and later settles it.
    ///
    /// Polls are counted, and not time, since a database that was frozen may apply the change only when it thaws.
    async fn finish_unsettled(
        &self,
        cursor: &mut Cursor,
        store: &Store,
        subscriber: &impl Subscriber,
    ) -> Result<()> {
        for (&begun, change) in &mut cursor.unsettled {
            let Some(phase) = change.after_poll(begun) else {
                continue;
            };
            let mut session = store.write_urgently().await?;
            subscriber.repair(&mut session, &change.names).await.ok();
            self.log.append(&mut session, &change.names, phase).await?;
            session.commit().await?;
            change.is_invalidated = true;
        }
        Ok(())
    }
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
