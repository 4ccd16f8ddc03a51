//! Clients that repeat their work in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

/// Dropping it stops every client, so a panic ends the run.
#[derive(Clone)]
pub struct Load<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    is_over: Arc<AtomicBool>,
}

impl<'scope, 'env> Load<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        let is_over = Arc::default();
        Self { scope, is_over }
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Calls `work` with its own state and the number of the round, and pauses after each. The thread returns the state.
    pub fn repeat<State: Default + Send + 'scope>(
        &self,
        pause_millis: u64,
        mut work: impl FnMut(&mut State, usize) + Send + 'scope,
    ) -> ScopedJoinHandle<'scope, State> {
        let load = self.clone();
        self.scope.spawn(move || {
            let mut state = State::default();
            for round in (0..).take_while(|_| !load.is_over()) {
                work(&mut state, round);
                std::thread::sleep(Duration::from_millis(pause_millis));
            }
            state
        })
    }
}

impl Drop for Load<'_, '_> {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
