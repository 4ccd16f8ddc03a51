//! The process's monotonic clock, for code that keeps a moment as a plain number, such as in an atomic.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The time since the clock was first read. It never steps, whatever the wall clock does.
pub fn monotonic() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}
