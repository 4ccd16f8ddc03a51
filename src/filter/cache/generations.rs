//! Lets a write to a path outdate every answer for it, whatever their keys, at the cost of one load to a hit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::key::CacheKey;
use crate::retained::Retained;

/// A path between two writes. Its responses and the fetches under way keep it alive.
#[derive(Default)]
pub struct Generation(AtomicBool);

impl Generation {
    pub fn is_outdated(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// All routes share them, since reads and writes of one path may take different routes.
#[derive(Default)]
pub struct Generations(Retained<CacheKey, Generation>);

impl Generations {
    pub(super) fn current(&self, url: CacheKey) -> Arc<Generation> {
        self.0.get_or_insert_with(url, Generation::default)
    }

    pub(super) fn outdate(&self, url: CacheKey) {
        if let Some(generation) = self.0.remove(&url) {
            generation.0.store(true, Ordering::Release);
        }
    }
}
