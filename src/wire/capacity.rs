//! Bounds on how many connections, streams and descriptors are open at once.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// For the connections of clients and to upstreams. Its limit leaves some over, so the admin port can always answer.
pub static DESCRIPTORS: Capacity = Capacity::new(usize::MAX);

pub struct Capacity {
    limit: AtomicUsize,
    used: AtomicUsize,
}

/// Counts until it is dropped.
pub struct Slot<'a>(&'a Capacity);

impl Capacity {
    pub const fn new(limit: usize) -> Self {
        Self {
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
        }
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn take(&self) -> Option<Slot<'_>> {
        let before = self.used.fetch_add(1, Relaxed);
        let slot = Slot(self);
        (before < self.limit.load(Relaxed)).then_some(slot)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
    }
}
