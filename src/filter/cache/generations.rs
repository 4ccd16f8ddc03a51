//! Lets a write to a path outdate every answer for it, whatever their keys, at the cost of one load to a hit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ahash::AHashMap;
use parking_lot::Mutex;

use super::key::Key;

/// A path between two writes. Its answers and the fetches under way keep it alive.
#[derive(Default)]
pub struct Generation(AtomicBool);

impl Generation {
    pub fn is_outdated(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// All routes share them, since reads and writes of one path may take different routes.
#[derive(Default)]
pub struct Generations(Mutex<AHashMap<Key, Weak<Generation>>>);

impl Generations {
    pub(super) fn current(&self, url: Key) -> Arc<Generation> {
        let mut all = self.0.lock();
        if let Some(generation) = all.get(&url).and_then(Weak::upgrade) {
            return generation;
        }
        if all.len() == all.capacity() {
            all.retain(|_, generation| generation.strong_count() > 0);
            // The room keeps sweeps rare.
            let alive = all.len();
            all.reserve(alive);
        }
        let generation = Arc::default();
        all.insert(url, Arc::downgrade(&generation));
        generation
    }

    pub(super) fn outdate(&self, url: Key) {
        if let Some(generation) = self.0.lock().remove(&url).as_ref().and_then(Weak::upgrade) {
            generation.0.store(true, Ordering::Release);
        }
    }
}
