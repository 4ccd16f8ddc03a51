//! Never more than `limit` in any `window`. The marks are a log of what passed, oldest first.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Algorithm, AlgorithmKind, Limit, Mark, Usage};

const MAX_EXACT_LIMIT: f64 = 1000.0;
/// A larger limit is logged in this many slices, each counted until its end has left the window.
const SLICES: f64 = 100.0;

pub struct SlidingWindow {
    pub limit: f64,
    pub window: Duration,
}

impl SlidingWindow {
    fn span(&self) -> f64 {
        self.window.as_secs_f64() * 1e6
    }

    fn slice(&self) -> f64 {
        if self.limit > MAX_EXACT_LIMIT {
            (self.span() / SLICES).floor().max(1.0)
        } else {
            1.0
        }
    }
}

impl Algorithm for SlidingWindow {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::SlidingWindow
    }

    fn capacity(&self) -> f64 {
        self.limit
    }

    fn parameters(&self, _: f64) -> [f64; 2] {
        [self.span(), self.slice()]
    }

    fn policy(&self) -> String {
        super::policy(self.limit, self.window.as_secs_f64(), self.limit)
    }

    /// The window grows by as much as the limit is rounded up, so the shares add up in the long run.
    fn share(&self, nodes: f64) -> Limit {
        let limit = (self.limit / nodes).ceil();
        let stretch = (limit * nodes / self.limit.max(1.0)).max(1.0);
        Arc::new(Self {
            limit,
            window: Duration::try_from_secs_f64(self.window.as_secs_f64() * stretch)
                .unwrap_or(self.window),
        })
    }

    fn grace(&self, amount: f64) -> Limit {
        Arc::new(Self {
            limit: amount,
            ..*self
        })
    }

    fn advance(&self, usage: &mut Usage, now: f64) {
        while let Some(gone) = usage
            .marks
            .pop_front_if(|mark| mark.stamp + self.span() <= now)
        {
            usage.count -= gone.amount;
        }
    }

    fn add(&self, usage: &mut Usage, now: f64, amount: f64) -> f64 {
        let stamp = (now / self.slice()).ceil() * self.slice();
        usage.count += amount;
        let last = usage
            .marks
            .pop_back_if(|last| last.stamp >= stamp)
            .unwrap_or(Mark { stamp, amount: 0.0 });
        usage.marks.push_back(Mark {
            amount: last.amount + amount,
            ..last
        });
        last.stamp
    }

    fn remove(&self, usage: &mut Usage, _: f64, mark: Mark) {
        let Ok(at) = usage
            .marks
            .binary_search_by(|logged| logged.stamp.total_cmp(&mark.stamp))
        else {
            return;
        };
        let amount = mark.amount.min(usage.marks[at].amount);
        usage.count -= amount;
        usage.marks[at].amount -= amount;
        if usage.marks[at].amount == 0.0 {
            usage.marks.remove(at);
        }
    }

    fn time_until(&self, usage: &Usage, now: f64, level: f64) -> f64 {
        let mut remaining = usage.count;
        let frees_enough = |mark: &&Mark| {
            remaining -= mark.amount;
            remaining <= level
        };
        let mark = if level == 0.0 {
            usage.marks.back()
        } else {
            usage.marks.iter().find(frees_enough)
        };
        mark.filter(|_| usage.count > level)
            .map_or(0.0, |mark| mark.stamp + self.span() - now)
    }
}

impl fmt::Display for SlidingWindow {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} in any {:?}", self.limit, self.window)
    }
}
