//! How long a call has waited for its client's body. That time is not the upstream's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Body;

#[derive(Clone, Default)]
pub struct UploadTimer(Arc<Mutex<Waits>>);

#[derive(Default)]
struct Waits {
    since: Option<Instant>,
    earlier: Duration,
}

impl UploadTimer {
    /// `None` if the whole body is at hand.
    pub fn attach(body: &mut Body) -> Option<Self> {
        if !body.is_streaming() {
            return None;
        }
        let timer = Self::default();
        let watcher = timer.clone();
        body.on_wait(move |is_waiting| watcher.set_waiting(is_waiting, Instant::now()));
        Some(timer)
    }

    pub fn set_waiting(&self, is_waiting: bool, now: Instant) {
        let mut waits = self.0.lock();
        if let Some(since) = waits.since.take() {
            waits.earlier += now.saturating_duration_since(since);
        }
        waits.since = is_waiting.then_some(now);
    }

    pub fn is_waiting(&self) -> bool {
        self.0.lock().since.is_some()
    }

    /// Leaves out a wait that is still going on, since a response that comes during one did not depend on it.
    pub fn finished_waits(&self) -> Duration {
        self.0.lock().earlier
    }

    pub fn waited(&self, now: Instant) -> Duration {
        let waits = self.0.lock();
        waits.earlier
            + waits
                .since
                .map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }
}
