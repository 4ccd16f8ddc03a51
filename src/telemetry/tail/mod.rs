//! Live requests for those who watch them, and the latest failures.
//!
//! A watcher polls. Between two polls the workers put the lines that pass its filter in its queue, and count those for
//! which it has no room. No worker ever waits for a watcher or wakes one, and with no watcher a request reads one flag.

mod failures;
mod filter;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use uuid::Uuid;

use self::failures::LatestFailures;
pub use self::filter::{ClientFilter, RequestFilter, host_and_port, parse_statuses};
use super::{Line, PerWorker};

pub const MAX_WATCHERS: usize = 16;
const MAX_QUEUED_LINES: usize = 1000;
/// A watcher that has not polled for this long has gone.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Tail {
    is_watched: AtomicBool,
    watchers: ArcSwap<Vec<Arc<Watcher>>>,
    /// Held while the two above change.
    changing: Mutex<()>,
    pub failures: LatestFailures,
}

pub struct Watcher {
    pub id: String,
    pub filter: RequestFilter,
    pub wants_only_failures: bool,
    sender: mpsc::Sender<Vec<u8>>,
    receiver: Mutex<mpsc::Receiver<Vec<u8>>>,
    dropped: PerWorker<u64>,
    /// How many of those it has been told of.
    dropped_before: AtomicU64,
    polled_at: Mutex<Instant>,
}

impl Tail {
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    pub fn publish(&self, mut line: Line, is_failure: bool) {
        line.shorten();
        if is_failure {
            self.failures.keep(&line);
        }
        for watcher in self.watchers.load().iter() {
            if (is_failure || !watcher.wants_only_failures) && watcher.filter.matches(&line) {
                watcher.offer(&line);
            }
        }
    }

    pub fn watcher(&self, id: &str) -> Option<Arc<Watcher>> {
        let watchers = self.watchers.load();
        watchers.iter().find(|watcher| watcher.id == id).cloned()
    }

    /// `None` if there are too many. It must be called within a runtime, which removes the watcher once it is idle.
    pub fn watch(
        self: &Arc<Self>,
        filter: RequestFilter,
        wants_only_failures: bool,
    ) -> Option<Arc<Watcher>> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_LINES);
        let watcher = Arc::new(Watcher {
            id: Uuid::new_v4().simple().to_string(),
            filter,
            wants_only_failures,
            sender,
            receiver: Mutex::new(receiver),
            dropped: PerWorker::default(),
            dropped_before: AtomicU64::new(0),
            polled_at: Mutex::new(Instant::now()),
        });
        let has_room = self.change_watchers(|all| {
            let has_room = all.len() < MAX_WATCHERS;
            if has_room {
                all.push(watcher.clone());
            }
            has_room
        });
        if !has_room {
            return None;
        }
        tokio::spawn(self.clone().remove_when_idle(watcher.id.clone()));
        Some(watcher)
    }

    pub fn remove(&self, id: &str) {
        self.change_watchers(|all| all.retain(|watcher| watcher.id != id));
    }

    pub fn watcher_count(&self) -> usize {
        self.watchers.load().len()
    }

    async fn remove_when_idle(self: Arc<Self>, id: String) {
        let deadline = || Some(*self.watcher(&id)?.polled_at.lock() + IDLE_TIMEOUT);
        while let Some(deadline) = deadline().filter(|deadline| *deadline > Instant::now()) {
            tokio::time::sleep_until(deadline.into()).await;
        }
        self.remove(&id);
    }

    fn change_watchers<T>(&self, change: impl FnOnce(&mut Vec<Arc<Watcher>>) -> T) -> T {
        let _turn = self.changing.lock();
        let mut all = Vec::clone(&self.watchers.load());
        let result = change(&mut all);
        self.is_watched.store(!all.is_empty(), Relaxed);
        self.watchers.store(Arc::new(all));
        result
    }
}

impl Watcher {
    fn offer(&self, line: &Line) {
        match self.sender.try_reserve() {
            Ok(place) => place.send(line.to_json()),
            Err(_) => self.dropped.update(|count| *count += 1),
        }
    }

    /// The lines since the last poll as JSON, oldest first, and how many more there was no room for.
    pub fn poll(&self) -> (Vec<Vec<u8>>, u64) {
        *self.polled_at.lock() = Instant::now();
        let mut receiver = self.receiver.lock();
        let lines = std::iter::from_fn(|| receiver.try_recv().ok());
        let lines = lines.take(MAX_QUEUED_LINES).collect();
        let mut dropped = 0;
        self.dropped.for_each(|count| dropped += count);
        (lines, dropped - self.dropped_before.swap(dropped, Relaxed))
    }
}
