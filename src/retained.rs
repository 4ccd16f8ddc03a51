//! Collections that do not keep their values alive. They carry state across a reload.

use std::any::{Any, TypeId};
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
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // The spare room keeps sweeps rare.
            let live = values.len();
            values.reserve(live);
        }
        let value = Arc::new(make());
        values.insert(key, Arc::downgrade(&value));
        value
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().get(key)?.upgrade()
    }

    /// Forgets the key, and gives its value if that still has a holder.
    pub fn remove(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().remove(key)?.upgrade()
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

/// One [`Retained`] for each type of value, by route.
#[derive(Default)]
pub struct RetainedByType(Mutex<AHashMap<TypeId, Box<dyn Any + Send + Sync>>>);

impl RetainedByType {
    pub fn get_or_default<T: Default + Send + Sync + 'static>(&self, route: &str) -> Arc<T> {
        let mut types = self.0.lock();
        let values = types
            .entry(TypeId::of::<T>())
            .or_insert_with(|| Box::new(Retained::<String, T>::default()));
        let values: &Retained<String, T> = values
            .downcast_ref()
            .expect("it is stored under its own type");
        values.get_or_insert_with(route.to_owned(), T::default)
    }
}

/// A list whose values leave it when their last holder goes.
pub struct WeakList<T: ?Sized>(Vec<Weak<T>>);

impl<T: ?Sized> Default for WeakList<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: ?Sized> WeakList<T> {
    pub fn push(&mut self, value: &Arc<T>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|value| value.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(value));
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.iter().filter_map(Weak::upgrade).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_for_as_long_as_it_is_held() {
        let retained = Retained::default();
        let first = retained.get_or_insert_with("key", || 1);
        assert_eq!(*retained.get_or_insert_with("key", || 2), 1);
        drop(first);
        assert_eq!(*retained.get_or_insert_with("key", || 3), 3);
    }

    #[test]
    fn a_value_is_found_by_its_route_and_its_type() {
        let retained = RetainedByType::default();
        let held = retained.get_or_default::<Mutex<u8>>("orders");
        *held.lock() = 7;
        assert_eq!(*retained.get_or_default::<Mutex<u8>>("orders").lock(), 7);
        assert_eq!(*retained.get_or_default::<Mutex<u8>>("users").lock(), 0);
        assert_eq!(*retained.get_or_default::<Mutex<u16>>("orders").lock(), 0);
    }

    #[test]
    fn a_map_does_not_grow_with_values_that_have_gone() {
        let retained = Retained::default();
        for key in 0..10_000 {
            retained.get_or_insert_with(key, || ());
        }
        assert!(retained.0.lock().capacity() < 100);
    }

    #[test]
    fn a_list_does_not_grow_with_values_that_have_gone() {
        let mut list = WeakList::default();
        for value in 0..10_000 {
            list.push(&Arc::new(value));
        }
        assert!(list.0.capacity() < 100);
    }
}
