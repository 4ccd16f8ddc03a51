//! State that outlives a reload.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use ahash::AHashMap;
use parking_lot::Mutex;

/// Hands a new route table the values that the old one still holds. A value goes when its last holder does.
pub struct Retained<K, V>(Mutex<AHashMap<K, Weak<V>>>);

impl<K, V> Default for Retained<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Retained<K, V> {
    pub fn get_or_insert_with(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let live = values.len();
            values.reserve(live);
        }
        let slot = values.entry(key).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let value = Arc::new(make());
            *slot = Arc::downgrade(&value);
            value
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0
            .lock()
            .values()
            .all(|value| value.strong_count() == 0)
    }

    pub fn all(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
