//! Aliases and placeholders can make a small file huge, so one load may add only so much text to that of its files.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_MIB: usize = 64;

/// The bytes that are left. Clones share them.
#[derive(Clone)]
pub struct Budget(Arc<AtomicUsize>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new((MAX_MIB << 20).into()))
    }
}

impl Budget {
    pub const HINT: &str = "repeat long values less often";

    pub fn error_message() -> String {
        format!("aliases and placeholders add more than {MAX_MIB} MiB of text")
    }

    pub fn left(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn grant(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    /// Whether there was enough. If not, nothing is left.
    pub fn spend(&self, bytes: usize) -> bool {
        self.0.store(self.left().saturating_sub(bytes), Relaxed);
        self.left() > 0
    }
}
