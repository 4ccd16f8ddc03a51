//! Counts off the request path. Each thread adds to a buffer of its own, and all are written every few seconds.
//!
//! A process is a *writer* with a random id, and has rows of its own. It numbers its batches, and a row keeps the number
//! of the last batch that is in it. So a batch whose write failed, perhaps in part, is simply sent again. What the
//! database cannot take before a stop waits on the gateway's disk for the next start.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use thread_local::ThreadLocal;
use tokio::sync::Notify;

use super::{Database, DatabaseError, Session};
use crate::state_file::{FOLDER, StateFile};
use crate::telemetry::OutageLog;

/// With the time that a write takes, this is all that a crash can lose.
const WRITE_INTERVAL: Duration = Duration::from_secs(3);
/// A process that was taken over may save its last counts after this one has started.
const WRITES_BETWEEN_LOOKS_AT_DISK: u64 = 10;
/// A report waits for this many counts to be written, and no more.
const MAX_QUICK_COUNTS: usize = 2000;

/// One thing that is counted. Its JSON is a stored format.
pub trait Count: Serialize + DeserializeOwned + Send + Sync + Sized + 'static {
    /// Where a thread gathers them.
    type Buffer: Default + IntoIterator<Item = Self> + Send;
    type Error: From<DatabaseError> + Display + Send;

    /// In the plural, for messages.
    const NAME: &'static str;
    /// For those that wait to be written.
    const MAX_BYTES: usize;

    /// Puts what the threads have gathered in the order and the form that [`Self::write`] needs.
    fn arrange(counts: &mut Vec<Self>);

    /// Writes and commits. Doing so again must change nothing.
    fn write(
        batch: &Batch<Self>,
        session: &mut Session,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

#[derive(Serialize, Deserialize)]
pub struct Batch<C> {
    pub writer: i64,
    pub number: i64,
    pub events: Vec<C>,
    #[serde(skip)]
    bytes: usize,
}

impl<C> Batch<C> {
    fn take(&mut self) -> Self {
        Self {
            events: std::mem::take(&mut self.events),
            bytes: std::mem::take(&mut self.bytes),
            ..*self
        }
    }
}

/// What one thread has counted since the last batch.
#[derive(Default)]
struct Fresh<B> {
    buffer: B,
    bytes: usize,
}

pub struct Counter<C: Count> {
    database: Arc<Database>,
    /// Starts the names of the files on disk, and differs for each database.
    file_prefix: String,
    fresh: ThreadLocal<Mutex<Fresh<C::Buffer>>>,
    bytes: AtomicUsize,
    half_full: Notify,
    /// What was waiting has left memory without reaching the database.
    has_given_up: AtomicBool,
    /// Held while writing.
    unwritten: tokio::sync::Mutex<Batch<C>>,
}

impl<C: Count> Counter<C> {
    /// Touches no file, and opens the database only when there is something to write.
    pub fn new(database: Arc<Database>, file_prefix: String) -> Self {
        let batch = Batch {
            writer: rand::random_range(1..1 << 47),
            number: 0,
            events: Vec::new(),
            bytes: 0,
        };
        Self {
            database,
            file_prefix,
            fresh: ThreadLocal::new(),
            bytes: AtomicUsize::new(0),
            half_full: Notify::new(),
            has_given_up: AtomicBool::new(false),
            unwritten: batch.into(),
        }
    }

    /// `add` gets this thread's buffer and whether it may grow, and returns the bytes by which it did.
    pub fn add(&self, add: impl FnOnce(&mut C::Buffer, bool) -> usize) {
        let has_room = self.bytes.load(Ordering::Relaxed) < C::MAX_BYTES;
        let mut fresh = self.fresh.get_or_default().lock();
        let size = add(&mut fresh.buffer, has_room);
        if size == 0 {
            return;
        }
        fresh.bytes += size;
        let before = self.bytes.fetch_add(size, Ordering::Relaxed);
        if (before..before + size).contains(&(C::MAX_BYTES / 2)) {
            self.half_full.notify_one();
        }
    }

    /// Brings the database up to date for a reader, when that is quick. Under load, counts are a few seconds old.
    pub async fn flush_if_quick(&self) {
        let quick = 1..MAX_QUICK_COUNTS * size_of::<C>();
        if quick.contains(&self.bytes.load(Ordering::Relaxed)) {
            self.write().await.ok();
        }
    }

    /// It never ends.
    pub async fn keep_written(&self) {
        let outage = OutageLog::default();
        let mut has_written_saved = false;
        let mut ticks = tokio::time::interval(WRITE_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        for turn in 0_u64.. {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.half_full.notified() => {}
            }
            if !has_written_saved || turn.is_multiple_of(WRITES_BETWEEN_LOOKS_AT_DISK) {
                has_written_saved = self.write_saved().await.is_ok();
            }
            match self.write().await {
                Ok(()) if self.has_given_up.load(Ordering::Relaxed) => {}
                Ok(()) => outage.succeeded(format_args!("{} are written again", C::NAME)),
                Err(error) => {
                    outage.failed(format_args!("{} are waiting in memory: {error}", C::NAME))
                }
            }
        }
    }

    async fn write(&self) -> Result<(), C::Error> {
        let mut batch = self.unwritten.lock().await;
        // First what is left of a write that failed.
        self.flush(&mut batch).await?;
        self.start_next(&mut batch);
        self.flush(&mut batch).await
    }

    /// Fills a batch that is empty with all that has been counted.
    fn start_next(&self, batch: &mut Batch<C>) {
        for fresh in &self.fresh {
            let Fresh { buffer, bytes } = std::mem::take(&mut *fresh.lock());
            batch.bytes += bytes;
            if batch.events.is_empty() {
                batch.events = buffer.into_iter().collect();
            } else {
                batch.events.extend(buffer);
            }
        }
        batch.number += 1;
        C::arrange(&mut batch.events);
    }

    async fn flush(&self, batch: &mut Batch<C>) -> Result<(), C::Error> {
        if !batch.events.is_empty() {
            self.write_batch(batch).await?;
            self.bytes.fetch_sub(batch.take().bytes, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn write_batch(&self, batch: &Batch<C>) -> Result<(), C::Error> {
        let store = self.database.open().await?;
        let mut session = store.write().await.map_err(DatabaseError::from)?;
        C::write(batch, &mut session).await
    }

    /// Writes the last counts to the database, or else to the gateway's disk.
    pub async fn close(&self) {
        let Err(error) = self.write().await else {
            return;
        };
        let mut batch = self.unwritten.lock().await;
        self.has_given_up.store(true, Ordering::Relaxed);
        let failed = batch.take();
        self.start_next(&mut batch);
        let file = StateFile::new(
            &format!("{}{}.json", self.file_prefix, batch.writer),
            C::NAME,
        );
        if file.write(vec![failed, batch.take()]).await {
            log::warn!(
                "the last {} wait on the disk for the next start: {error}",
                C::NAME
            );
        } else {
            log::error!("the last {} are lost: {error}", C::NAME);
        }
    }

    /// Writes what other processes saved. A batch counts once, even if two gateways in one folder both write it.
    async fn write_saved(&self) -> Result<(), C::Error> {
        let prefix = self.file_prefix.clone();
        let names = tokio::task::spawn_blocking(move || files_starting_with(&prefix));
        for name in names.await.map_err(DatabaseError::from)? {
            let file = StateFile::new(&name, C::NAME);
            let path = file.path().to_owned();
            let read = tokio::task::spawn_blocking(move || file.read::<Vec<Batch<C>>>());
            match read.await.map_err(DatabaseError::from)? {
                Ok(batches) => {
                    for batch in batches.unwrap_or_default() {
                        self.write_batch(&batch).await?;
                    }
                    tokio::fs::remove_file(&path).await.ok();
                }
                Err(error) => {
                    log::error!("cannot read the counts in {}: {error}", path.display());
                    tokio::fs::rename(&path, path.with_extension("unreadable"))
                        .await
                        .ok();
                }
            }
        }
        Ok(())
    }
}

fn files_starting_with(prefix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(FOLDER)
        .into_iter()
        .flatten()
        .filter_map(io::Result::ok);
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(prefix) && name.ends_with(".json"))
        .collect()
}
