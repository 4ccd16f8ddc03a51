//! Counts visits off the request path. A thread appends to its own list, and all are written every few seconds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use thread_local::ThreadLocal;
use tokio::sync::Notify;

use super::batch::{Batch, Event};
use super::unwritten;

use crate::links::error::Result;
use crate::store::Store;
use crate::telemetry::OutageLog;
use crate::telemetry::metrics::LINK_COUNTS_DROPPED;

/// With the time that a write takes, this is all that a crash can lose.
const WRITE_INTERVAL: Duration = Duration::from_secs(3);
/// For visits that wait to be written. Past it they are dropped, and counted as such.
const MAX_BYTES: usize = 64 << 20;
/// A report waits for this much to be written, and no more.
const MAX_QUICK_BYTES: usize = 2000 * size_of::<Event>();

#[derive(Default)]
pub struct Counter {
    fresh: ThreadLocal<Mutex<Vec<Event>>>,
    bytes: AtomicUsize,
    half_full: Notify,
    /// Held while writing.
    unwritten: tokio::sync::Mutex<Batch>,
}

impl Counter {
    pub fn record(&self, event: Event) {
        let size = event.size();
        let before = self.bytes.fetch_add(size, Ordering::Relaxed);
        if before >= MAX_BYTES {
            self.bytes.fetch_sub(size, Ordering::Relaxed);
            LINK_COUNTS_DROPPED.inc();
            return;
        }
        self.fresh.get_or_default().lock().push(event);
        if (before..before + size).contains(&(MAX_BYTES / 2)) {
            self.half_full.notify_one();
        }
    }

    /// Brings the database up to date for a reader, when that is quick. Under load, counts are a few seconds old.
    pub async fn flush_if_quick(&self, store: &Store) {
        if (1..MAX_QUICK_BYTES).contains(&self.bytes.load(Ordering::Relaxed)) {
            self.write(store).await.ok();
        }
    }

    pub async fn keep_written(&self, store: &Store) {
        let outage = OutageLog::default();
        let mut has_written_saved = false;
        let mut ticks = tokio::time::interval(WRITE_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.half_full.notified() => {}
            }
            if !has_written_saved {
                has_written_saved = unwritten::write_saved(store).await.is_ok();
            }
            match self.write(store).await {
                Ok(()) => outage.succeeded("counts of short links are written again"),
                Err(error) => outage.failed(format_args!(
                    "counts of short links are waiting in memory: {error}"
                )),
            }
        }
    }

    async fn write(&self, store: &Store) -> Result<()> {
        let mut batch = self.unwritten.lock().await;
        // First what is left of a write that failed.
        self.flush(&mut batch, store).await?;
        self.start_next(&mut batch);
        self.flush(&mut batch, store).await
    }

    /// Fills a batch that is empty with all that has been recorded.
    fn start_next(&self, batch: &mut Batch) {
        for list in &self.fresh {
            let mut fresh = std::mem::take(&mut *list.lock());
            if batch.events.is_empty() {
                batch.events = fresh
            } else {
                batch.events.append(&mut fresh)
            }
        }
        batch.number += 1;
        batch
            .events
            .sort_unstable_by_key(|event| (event.day, event.link.id));
    }

    /// Writes the last counts to the database, or else to the gateway's disk.
    pub async fn close(&self, store: &Store) {
        let Err(error) = self.write(store).await else {
            return;
        };
        let mut batch = self.unwritten.lock().await;
        let failed = batch.take();
        self.start_next(&mut batch);
        if unwritten::save(store, batch.writer, vec![failed, batch.take()]).await {
            log::warn!(
                "the last counts of short links wait on the disk for the next start: {error}"
            );
        } else {
            log::error!("the last counts of short links are lost: {error}");
        }
    }

    async fn flush(&self, batch: &mut Batch, store: &Store) -> Result<()> {
        if !batch.events.is_empty() {
            batch.write(&mut store.write().await?).await?;
            let written = std::mem::take(&mut batch.events);
            let bytes = written.iter().map(Event::size).sum();
            self.bytes.fetch_sub(bytes, Ordering::Relaxed);
        }
        Ok(())
    }
}
