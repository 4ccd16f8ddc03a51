//! Tells the task that saves to disk what has changed, and lets callers wait for it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, watch};

/// How long an operator's change, or a request in a takeover, waits for the disk.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// How the rest of the process talks to the task that saves.
#[derive(Default)]
pub struct SaveSignals {
    pub quotas_changed: AtomicBool,
    pub fleet_changed: AtomicBool,
    pub is_overlapping: AtomicBool,
    /// The other process of a takeover has ended, and its files are still to be adopted.
    pub must_adopt: AtomicBool,
    pub wake: Notify,
    pub rounds_begun: AtomicU64,
    pub rounds_ended: watch::Sender<u64>,
}

impl SaveSignals {
    pub fn mark_quotas(&self) {
        // Reading first keeps the workers from fighting over the cache line.
        if !self.quotas_changed.load(Ordering::SeqCst) {
            self.quotas_changed.store(true, Ordering::SeqCst);
        }
    }

    pub fn mark_fleet(&self) {
        self.fleet_changed.store(true, Ordering::SeqCst);
    }

    /// Whether another process may be spending the same quotas unseen.
    pub fn is_overlapping(&self) -> bool {
        self.is_overlapping.load(Ordering::SeqCst)
    }

    pub async fn begin_overlap(&self) {
        self.is_overlapping.store(true, Ordering::SeqCst);
        self.flush().await;
    }

    pub async fn end_overlap(&self) {
        self.must_adopt.store(true, Ordering::SeqCst);
        self.await_round().await;
    }

    /// Waits a moment for what has changed so far to be saved.
    pub async fn flush(&self) {
        tokio::time::timeout(FLUSH_TIMEOUT, self.await_round())
            .await
            .ok();
    }

    pub async fn await_round(&self) {
        let next = self.rounds_begun.load(Ordering::SeqCst) + 1;
        self.wake.notify_one();
        self.rounds_ended
            .subscribe()
            .wait_for(|&ended| ended >= next)
            .await
            .ok();
    }
}
