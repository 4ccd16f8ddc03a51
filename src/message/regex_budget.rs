//! How much backtracking all the regular expressions of one request may do together.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MAX_STEPS: u32 = 250_000;

/// Only its own request uses it. It is atomic so that a request can be shared across an `await`.
#[derive(Default)]
pub struct RegexBudget {
    spent: AtomicU32,
}

impl RegexBudget {
    /// Whether that many steps were left.
    pub fn spend(&self, steps: u32) -> bool {
        let spent = self.spent.load(Relaxed).saturating_add(steps);
        self.spent.store(spent, Relaxed);
        spent <= MAX_STEPS
    }
}
