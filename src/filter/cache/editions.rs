//! Lets a write to a path outdate every answer for it, whatever their keys, at the cost of one load to a hit.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ahash::AHashMap;
use parking_lot::Mutex;

use super::key::Key;

/// A path between two writes. Its answers and the fetches under way keep it alive.
#[derive(Default)]
pub struct Edition(AtomicBool);

impl Edition {
    pub fn is_outdated(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// All routes share them, since reads and writes of one path may take different routes.
#[derive(Default)]
pub struct Editions(Mutex<AHashMap<Key, Weak<Edition>>>);

impl Editions {
    pub(super) fn current(&self, url: Key) -> Arc<Edition> {
        let mut all = self.0.lock();
        if let Some(edition) = all.get(&url).and_then(Weak::upgrade) {
            return edition;
        }
        if all.len() == all.capacity() {
            all.retain(|_, edition| edition.strong_count() > 0);
            // The room keeps sweeps rare.
            let alive = all.len();
            all.reserve(alive);
        }
        let edition = Arc::default();
        all.insert(url, Arc::downgrade(&edition));
        edition
    }

    pub(super) fn outdate(&self, url: Key) {
        if let Some(edition) = self.0.lock().remove(&url).as_ref().and_then(Weak::upgrade) {
            edition.0.store(true, Ordering::Release);
        }
    }
}
