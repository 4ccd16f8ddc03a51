//! The time, in microseconds. They are kept in doubles, as Lua keeps them, so that both stores round alike.

use std::time::{Duration, SystemTime};

pub const SECOND: f64 = 1e6;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never steps.
    pub steady: f64,
    /// Since 1970, for the calendar.
    pub wall: f64,
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;

    /// Takes the place of Redis's clock, so that a trace can be played to both stores.
    fn redis_time(&self) -> Option<f64> {
        None
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        let micros =
            |time: Duration| (time.as_secs() * 1_000_000 + u64::from(time.subsec_micros())) as f64;
        Now {
            steady: micros(crate::clock::monotonic()),
            wall: micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
        }
    }
}
