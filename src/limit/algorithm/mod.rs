//! The limiter algorithms. Each has a twin in `lua/` that does the same sums in the same order.
//!
//! An algorithm holds the limit, and a [`Usage`] holds one bucket's state. All are given the time.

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

use super::clock::Now;
use super::units::{Amount, Micros};

/// Absorbs rounding in sums of fractions.
pub const SUM_SLACK: Amount = Amount(1e-9);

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
    /// The filter that has this algorithm.
    pub fn filter_name(self) -> &'static str {
        match self {
            Self::TokenBucket => "TokenBucket",
            Self::LeakyBucket => "LeakyBucket",
            Self::SlidingWindow => "SlidingWindow",
            Self::Quota => "Quota",
            Self::Concurrency => "ConcurrencyLimit",
        }
    }

    /// Its part of a Redis key.
    pub fn tag(self) -> &'static str {
        match self {
            Self::TokenBucket => "tb",
            Self::LeakyBucket => "lb",
            Self::SlidingWindow => "sw",
            Self::Quota => "qu",
            Self::Concurrency => "cc",
        }
    }
}

/// One key's state. What is used is kept, not what is left, so a changed limit applies at once and refills nothing.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub count: Amount,
    /// Each algorithm says what it keeps in these two.
    pub time: Micros,
    pub marks: VecDeque<Mark>,
}

impl Usage {
    pub fn heap_size(&self) -> usize {
        self.marks.capacity() * size_of::<Mark>()
    }
}

/// An amount that was added, and the stamp that finds it again when it is given back: its time in a sliding window,
/// its departure from a leaky bucket, or the end of its quota's period. The other algorithms need no stamp.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub stamp: Micros,
    pub amount: Amount,
}

impl Mark {
    pub fn new(stamp: Micros, amount: Amount) -> Self {
        Self { stamp, amount }
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self::new(self.stamp, self.amount * factor)
    }

    pub fn total(marks: &[Self]) -> Amount {
        marks.iter().map(|mark| mark.amount).sum()
    }
}

/// The result of trying to take from a bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    /// `None` if there was not enough.
    pub stamp: Option<Micros>,
    pub remaining: Remaining,
}

/// What is left, and the time until there is more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Remaining {
    pub left: Amount,
    pub wait: Micros,
}

impl Remaining {
    pub fn tighter(self, other: Self) -> Self {
        if other.left < self.left { other } else { self }
    }
}

/// A limit. It displays as words, such as `100/s, burst 200`.
pub trait Algorithm: std::fmt::Display + Send + Sync {
    fn kind(&self) -> AlgorithmKind;
    fn capacity(&self) -> Amount;
    /// The two numbers that its script takes.
    fn parameters(&self, now: Micros) -> [f64; 2];
    /// The parameters of its `RateLimit-Policy` header.
    fn policy(&self) -> String;
    /// One node's part of the limit.
    fn share(&self, nodes: f64) -> Limit;
    /// A limit of `amount` in the same period.
    fn grace(&self, amount: Amount) -> Limit;

    /// Brings `usage` up to `now`. The methods below expect that to have been done.
    fn advance(&self, usage: &mut Usage, now: Micros);
    /// How long until the count has fallen to `level`.
    fn time_until(&self, usage: &Usage, now: Micros, level: Amount) -> Micros;

    /// Returns the stamp.
    fn add(&self, usage: &mut Usage, _now: Micros, amount: Amount) -> Micros {
        usage.count += amount;
        usage.time
    }

    fn remove(&self, usage: &mut Usage, _now: Micros, mark: Mark) {
        usage.count = (usage.count - mark.amount).at_least_zero();
    }

    /// The same limit at a part of its rate, if it has one.
    fn slowed(&self, _factor: f64) -> Option<Limit> {
        None
    }

    /// The same rate with another burst, if it has one.
    fn with_burst(&self, _burst: Amount) -> Option<Limit> {
        None
    }

    /// The clock that it runs on.
    fn time(&self, now: Now) -> Micros {
        now.steady
    }

    /// All that is in use, with fractions and debts that the count leaves out.
    fn in_use(&self, usage: &Usage, _now: Micros) -> Amount {
        usage.count
    }

    /// The most that all nodes together may lease.
    fn leasable(&self) -> Amount {
        Amount::ZERO
    }

    /// The length of a sliding window.
    fn window(&self) -> Micros {
        Micros::ZERO
    }

    fn as_quota(&self) -> Option<&Quota> {
        None
    }

    /// Whether it only counts, for a caller who has no limit.
    fn is_unlimited(&self) -> bool {
        self.capacity() >= Amount::UNLIMITED
    }

    fn fraction_of(&self, amount: Amount) -> f64 {
        amount / self.capacity().max(Amount::ONE)
    }

    /// A whole number.
    fn left(&self, usage: &Usage) -> Amount {
        let exact = self.capacity() - usage.count;
        (exact + SUM_SLACK).floor().at_least_zero()
    }

    /// What remains in `usage`. The wait is until there is `wanted`, or one more than now.
    fn remaining(&self, usage: &Usage, now: Micros, wanted: Amount) -> Remaining {
        let left = self.left(usage);
        let needed = wanted.max(left + Amount::ONE);
        let level = (self.capacity() - needed).at_least_zero();
        Remaining {
            left,
            wait: self.time_until(usage, now, level),
        }
    }

    /// Takes `cost` if it is there.
    fn take(&self, usage: &mut Usage, now: Micros, cost: Amount) -> Attempt {
        self.advance(usage, now);
        if self.left(usage) >= cost {
            let stamp = self.add(usage, now, cost);
            Attempt {
                stamp: Some(stamp),
                remaining: self.remaining(usage, now, Amount::ZERO),
            }
        } else {
            Attempt {
                stamp: None,
                remaining: self.remaining(usage, now, cost),
            }
        }
    }
}

/// A quota and a window in whole numbers, as the header needs: `0.1/s` is `q=1;w=10`.
/// What is left must not exceed the quota, so the window grows to hold `capacity`: `100/s, 200` is `q=200;w=2`.
fn policy(count: f64, seconds: f64, capacity: Amount) -> String {
    let is_whole = |number: f64| (number - number.round()).abs() < 1e-6;
    let makes_both_whole = |factor: &f64| is_whole(count * factor) && is_whole(seconds * factor);
    let whole = (1..=1000)
        .map(f64::from)
        .find(makes_both_whole)
        .unwrap_or(1.0 / count.min(seconds));
    let windows = (capacity.0 / (count * whole) - 1e-9).ceil().max(1.0);
    let factor = whole * windows;
    format!("q={:.0};w={:.0}", count * factor, seconds * factor)
}

#[cfg(test)]
mod tests;
