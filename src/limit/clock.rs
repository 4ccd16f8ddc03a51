//! The time, as the limiter is given it.
//!
//! There are three clocks. The node's steady clock times its own buckets and leases, the wall clock places a quota in
//! the calendar, and Redis's clock times the buckets that are kept there. Nodes need not agree on any of them.

use std::time::SystemTime;

use super::units::Micros;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never steps.
    pub steady: Micros,
    /// Since 1970, for the calendar.
    pub wall: Micros,
}

pub trait Clock: Send + Sync {
    fn now(&self) -> Now;

    /// Takes the place of Redis's clock, so that a trace can be played to both stores.
    fn redis_time(&self) -> Option<Micros> {
        None
    }
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Now {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Now {
            steady: Micros::from_duration(crate::clock::monotonic()),
            wall: Micros::from_duration(since_1970),
        }
    }
}
