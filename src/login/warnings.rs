//! Says in the log why a login failed. Anyone can make one fail, and must neither flood the log with that nor easily
//! hide another cause.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_PER_INTERVAL: usize = 20;

/// Those of the last interval, with their times.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<(Instant, String)>>);

impl Warnings {
    /// A repeat, or one too many, is logged at `debug`.
    pub fn log(&self, message: String) {
        let mut recent = self.0.lock();
        recent.retain(|(time, _)| time.elapsed() < INTERVAL);
        let is_repeat = recent.iter().any(|(_, earlier)| *earlier == message);
        if is_repeat || recent.len() >= MAX_PER_INTERVAL {
            log::debug!("{message}");
        } else {
            log::warn!("{message}");
            recent.push((Instant::now(), message));
        }
    }
}
