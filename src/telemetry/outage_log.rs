//! Logs the start and the end of a run of failures, in place of each one.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};

/// Keep one for each thing that is tried over and over, and tell it of every outcome.
#[derive(Debug, Default)]
pub struct OutageLog {
    is_failing: AtomicBool,
}

impl OutageLog {
    /// Logs `warning` if this is the first failure of a run.
    pub fn failed(&self, warning: impl Display) {
        if !self.is_failing.swap(true, Ordering::Relaxed) {
            log::warn!("{warning}");
        }
    }

    /// Logs `recovery` if this ends a run of failures.
    pub fn succeeded(&self, recovery: impl Display) {
        // Reading first keeps threads that all succeed from contending.
        if self.is_failing() && self.is_failing.swap(false, Ordering::Relaxed) {
            log::info!("{recovery}");
        }
    }

    /// Whether the last outcome was a failure.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }
}
