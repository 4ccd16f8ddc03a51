//! A value that each thread has its own copy of, so that counting shares no cache line between workers.

use parking_lot::Mutex;
use thread_local::ThreadLocal;

/// Only a reader ever meets a worker at its lock.
pub struct PerWorker<T: Send>(ThreadLocal<Box<Part<T>>>);

#[derive(Default)]
#[repr(align(64))]
struct Part<T>(Mutex<T>);

impl<T: Send> Default for PerWorker<T> {
    fn default() -> Self {
        Self(ThreadLocal::new())
    }
}

impl<T: Send + Default> PerWorker<T> {
    /// Changes this thread's part, which is made on first use.
    pub fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.0.get_or_default().0.lock());
    }

    /// A worker waits while its part is read, so keep `read` short.
    pub fn for_each(&self, mut read: impl FnMut(&T)) {
        for part in &self.0 {
            read(&part.0.lock());
        }
    }
}
