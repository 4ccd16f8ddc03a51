//! The limiter algorithms. Each has a twin in `lua/` that does the same sums in the same order.
//! Times are microseconds.

mod concurrency;
mod leaky_bucket;
mod quota;
mod sliding_window;
mod token_bucket;

use std::collections::VecDeque;
use std::sync::Arc;

pub use concurrency::Concurrency;
pub use leaky_bucket::LeakyBucket;
pub use quota::{Period, Quota, QuotaTerms};
pub use sliding_window::SlidingWindow;
pub use token_bucket::TokenBucket;

use super::Now;

pub type Limit = Arc<dyn Algorithm>;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, utoipa::ToSchema,
)]
#[schema(as = Algorithm)]
pub enum AlgorithmKind {
    TokenBucket,
    LeakyBucket,
    SlidingWindow,
    Quota,
    Concurrency,
}

impl AlgorithmKind {
    /// Its part of a Redis key.
    pub fn tag(self) -> &'static str {
        ["tb", "lb", "sw", "qu", "cc"][self as usize]
    }
}

/// One key's state. What is used is kept, not what is left, so a changed limit applies at once and refills nothing.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub count: f64,
    pub time: f64,
    pub marks: VecDeque<Mark>,
}

/// An amount that was added, and the stamp that finds it again.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub stamp: f64,
    pub amount: f64,
}

/// What is left, and the time until there is more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remaining {
    pub left: f64,
    pub wait: f64,
}

impl Remaining {
    pub fn tighter(self, other: Self) -> Self {
        if other.left < self.left { other } else { self }
    }
}

/// A limit. It displays as words, such as `100/s, burst 200`.
pub trait Algorithm: std::fmt::Display + Send + Sync {
    fn kind(&self) -> AlgorithmKind;
    fn capacity(&self) -> f64;
    /// The two numbers that its script takes.
    fn parameters(&self, now: f64) -> [f64; 2];
    /// The parameters of its `RateLimit-Policy` header.
    fn policy(&self) -> String;
    /// One node's part of the limit.
    fn share(&self, nodes: f64) -> Limit;
    /// A limit of `amount` in the same period.
    fn grace(&self, amount: f64) -> Limit;

    /// Brings `usage` up to `now`. The methods below expect that to have been done.
    fn advance(&self, usage: &mut Usage, now: f64);
    /// How long until the count has fallen to `level`.
    fn time_until(&self, usage: &Usage, now: f64, level: f64) -> f64;

    /// Returns the stamp.
    fn add(&self, usage: &mut Usage, _now: f64, amount: f64) -> f64 {
        usage.count += amount;
        usage.time
    }

    fn remove(&self, usage: &mut Usage, _now: f64, mark: Mark) {
        usage.count = (usage.count - mark.amount).max(0.0);
    }

    /// The same limit at a part of its rate, if it has one.
    fn slowed(&self, _factor: f64) -> Option<Limit> {
        None
    }

    /// The same rate with another burst, if it has one.
    fn with_burst(&self, _burst: f64) -> Option<Limit> {
        None
    }

    /// The clock that it runs on.
    fn time(&self, now: Now) -> f64 {
        now.steady
    }

    /// All that is in use, with fractions and debts that the count leaves out.
    fn in_use(&self, usage: &Usage, _now: f64) -> f64 {
        usage.count
    }

    /// The most that all nodes together may lease.
    fn leasable(&self) -> f64 {
        0.0
    }

    fn as_quota(&self) -> Option<&Quota> {
        None
    }

    /// The slack absorbs rounding in sums of fractions.
    fn left(&self, usage: &Usage) -> f64 {
        (self.capacity() - usage.count + 1e-9).floor().max(0.0)
    }

    /// What remains in `usage`. The wait is until there is `wanted`, or one more than now.
    fn remaining(&self, usage: &Usage, now: f64, wanted: f64) -> Remaining {
        let left = self.left(usage);
        Remaining {
            left,
            wait: self.time_until(
                usage,
                now,
                (self.capacity() - wanted.max(left + 1.0)).max(0.0),
            ),
        }
    }

    /// Takes `cost` if it is there. Returns the stamp if it was.
    fn take(&self, usage: &mut Usage, now: f64, cost: f64) -> (Option<f64>, Remaining) {
        self.advance(usage, now);
        let stamp = (self.left(usage) >= cost).then(|| self.add(usage, now, cost));
        (
            stamp,
            self.remaining(usage, now, if stamp.is_some() { 0.0 } else { cost }),
        )
    }
}

/// A quota and a window in whole numbers, as the header needs: `0.1/s` is `q=1;w=10`.
/// What is left must not exceed the quota, so the window grows to hold `capacity`: `100/s, 200` is `q=200;w=2`.
fn policy(count: f64, seconds: f64, capacity: f64) -> String {
    let is_whole = |factor: &f64| {
        [count, seconds]
            .iter()
            .all(|number| (number * factor - (number * factor).round()).abs() < 1e-6)
    };
    let whole = (1..=1000)
        .map(f64::from)
        .find(is_whole)
        .unwrap_or(1.0 / count.min(seconds));
    let factor = whole * (capacity / (count * whole) - 1e-9).ceil().max(1.0);
    format!("q={:.0};w={:.0}", count * factor, seconds * factor)
}

#[cfg(test)]
mod tests;
