//! Tells the task that saves to disk what has changed, and lets callers wait for it. That task works in rounds.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// How long an operator's change, or a request in a takeover, waits for the disk.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SaveSignals {
    pub quotas: DirtyFlag,
    /// Bans, forced breakers and the fleet's size.
    pub fleet: DirtyFlag,
    is_overlapping: AtomicBool,
    /// The other process of a takeover has ended, and its files are still to be adopted.
    must_adopt: AtomicBool,
    wake: Notify,
    rounds_begun: AtomicU64,
    rounds_ended: watch::Sender<u64>,
}

/// Set while a file lacks a change.
#[derive(Default)]
pub struct DirtyFlag(AtomicBool);

impl DirtyFlag {
    pub fn set(&self) {
        // Reading first keeps the workers from fighting over the cache line.
        if !self.is_set() {
            self.0.store(true, SeqCst);
        }
    }

    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Returns whether it was set.
    pub fn clear(&self) -> bool {
        self.0.swap(false, SeqCst)
    }
}

impl SaveSignals {
    /// Whether another process may be spending the same quotas unseen.
    pub fn is_overlapping(&self) -> bool {
        self.is_overlapping.load(SeqCst)
    }

    pub fn set_overlapping(&self, is_overlapping: bool) {
        self.is_overlapping.store(is_overlapping, SeqCst);
    }

    pub async fn begin_overlap(&self) {
        self.set_overlapping(true);
        self.flush().await;
    }

    pub async fn end_overlap(&self) {
        self.must_adopt.store(true, SeqCst);
        self.await_round().await;
    }

    /// Waits a moment for what has changed so far to be saved.
    pub async fn flush(&self) {
        timeout(FLUSH_TIMEOUT, self.await_round()).await.ok();
    }

    /// Waits for a round that begins after this call.
    pub async fn await_round(&self) {
        let next = self.rounds_begun.load(SeqCst) + 1;
        self.wake.notify_one();
        let mut ended = self.rounds_ended.subscribe();
        ended.wait_for(|&round| round >= next).await.ok();
    }

    /// For the task that saves: waits for `pause`, or until somebody waits for a round. Returns the round's number.
    pub async fn begin_round(&self, pause: Duration) -> u64 {
        timeout(pause, self.wake.notified()).await.ok();
        self.rounds_begun.fetch_add(1, SeqCst) + 1
    }

    /// For the task that saves: whether [`Self::end_overlap`] has been called since it last asked.
    pub fn take_must_adopt(&self) -> bool {
        self.must_adopt.swap(false, SeqCst)
    }

    pub fn end_round(&self, round: u64) {
        self.rounds_ended.send_replace(round);
    }
}
