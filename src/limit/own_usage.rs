//! A node's count of its own traffic in one bucket, under the whole limit.

use super::algorithm::{AlgorithmKind, Limit, Mark, Usage};
use super::clock::Now;
use super::units::{Amount, Micros};

pub struct OwnUsage {
    pub limit: Limit,
    pub usage: Usage,
}

impl OwnUsage {
    /// Brings the count up to `now`, and returns that time on the limit's clock.
    pub fn advance(&mut self, now: Now) -> Micros {
        let time = self.limit.time(now);
        self.limit.advance(&mut self.usage, time);
        time
    }

    /// Adds `amount` whatever is left.
    pub fn add(&mut self, amount: Amount, now: Now) -> Mark {
        let time = self.advance(now);
        Mark::new(self.limit.add(&mut self.usage, time, amount), amount)
    }

    pub fn remove(&mut self, mark: Mark, now: Now) {
        let time = self.advance(now);
        self.limit.remove(&mut self.usage, time, mark);
    }

    /// How long a request with this stamp waits. Only a leaky bucket's stamps are departures.
    pub fn delay(&self, stamp: Micros, time: Micros) -> Micros {
        if self.limit.kind() == AlgorithmKind::LeakyBucket {
            (stamp - time).at_least_zero()
        } else {
            Micros::ZERO
        }
    }

    /// Whether it is a concurrency limit, whose count is of requests in flight.
    pub fn counts_slots(&self) -> bool {
        self.limit.kind() == AlgorithmKind::Concurrency
    }

    pub fn has_slots_in_use(&self) -> bool {
        self.counts_slots() && self.usage.count.is_positive()
    }

    /// A part of a sliding window's log, by the amounts counted from its oldest mark.
    /// From 2 to 5 of a log with the amounts 3, 1 and 4 is 1, 1 and 1.
    pub fn log_between(&self, from: Amount, to: Amount) -> impl Iterator<Item = Mark> {
        let mut total = Amount::ZERO;
        self.usage.marks.iter().filter_map(move |mark| {
            let start = total.max(from);
            total += mark.amount;
            let amount = total.min(to) - start;
            amount.is_positive().then_some(Mark { amount, ..*mark })
        })
    }
}
