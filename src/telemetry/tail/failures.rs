//! The latest requests in which something broke. They are kept whether or not anyone watches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::RequestFilter;
use crate::telemetry::{Line, PerWorker};

const MAX_WITH_UPSTREAM: usize = 100;
const MAX_WITHOUT_UPSTREAM: usize = 20;

/// Requests that called no upstream are kept apart, or those that an open breaker turns away would evict the ones
/// that opened it.
pub struct LatestFailures {
    with_upstream: Ring,
    without_upstream: Ring,
}

impl Default for LatestFailures {
    fn default() -> Self {
        Self {
            with_upstream: Ring::new(MAX_WITH_UPSTREAM),
            without_upstream: Ring::new(MAX_WITHOUT_UPSTREAM),
        }
    }
}

impl LatestFailures {
    pub fn keep(&self, line: &Line) {
        let ring = match line.upstream {
            Some(_) => &self.with_upstream,
            None => &self.without_upstream,
        };
        ring.push(line);
    }

    /// The latest first.
    pub fn matching(&self, filter: &RequestFilter) -> Vec<Line<'static>> {
        let mut all = self.with_upstream.matching(filter);
        all.extend(self.without_upstream.matching(filter));
        all.sort_by_key(|(ended, _)| std::cmp::Reverse(*ended));
        all.into_iter().map(|(_, line)| line).collect()
    }
}

struct Ring {
    capacity: usize,
    /// Each line as JSON, with the time when it was kept.
    parts: PerWorker<VecDeque<(Instant, Arc<Vec<u8>>)>>,
}

impl Ring {
    fn new(capacity: usize) -> Self {
        Self {
            capacity,
            parts: PerWorker::default(),
        }
    }

    fn push(&self, line: &Line) {
        let entry = (Instant::now(), Arc::new(line.to_json()));
        self.parts.update(|entries| {
            if entries.len() == self.capacity {
                entries.pop_front();
            }
            entries.push_back(entry);
        });
    }

    fn matching(&self, filter: &RequestFilter) -> Vec<(Instant, Line<'static>)> {
        let mut entries = Vec::new();
        self.parts
            .for_each(|part| entries.extend(part.iter().cloned()));
        entries.sort_by_key(|(ended, _)| std::cmp::Reverse(*ended));
        entries
            .iter()
            .filter_map(|(ended, json)| Some((*ended, serde_json::from_slice(json).ok()?)))
            .filter(|(_, line)| filter.matches(line))
            .take(self.capacity)
            .collect()
    }
}
