//! What a node can tell about the fleet's use of a key between two answers from Redis.

use crate::limit::Now;
use crate::limit::algorithm::{AlgorithmKind, Mark, Remaining};
use crate::limit::entry::Own;
use crate::limit::shared::question::Answer;

/// A node's own log stands for the fleet's while it has this part, at least, of an even share of the traffic.
const MIN_SHARE_OF_SAMPLE: f64 = 2.0 / 3.0;

/// The fleet's use of a key, as Redis last reported it.
#[derive(Default)]
pub struct RemoteSnapshot {
    pub in_use: f64,
    pub left: f64,
    /// The parts of `in_use` that this node had admitted, and that others had leased.
    pub own: f64,
    pub leased_to_others: f64,
    /// On this node's steady clock: when it asked and was answered, when one more is free, and when all is.
    pub asked_at: f64,
    pub answered_at: f64,
    pub next_at: f64,
    pub clear_at: f64,
    /// On Redis's clock: when that was, and when all is free.
    pub redis_time: f64,
    pub redis_clear_at: f64,
    /// Whether it is of the limit in force, so that requests can be refused by it.
    pub is_current: bool,
    /// Redis may have lost it.
    pub is_doubted: bool,
}

impl RemoteSnapshot {
    pub fn new(answer: &Answer, asked_at: f64, now: Now) -> Self {
        Self {
            in_use: answer.in_use,
            left: answer.left,
            own: 0.0,
            leased_to_others: answer.leased_to_others,
            asked_at,
            answered_at: now.steady,
            next_at: asked_at + answer.next,
            clear_at: asked_at + answer.clear,
            redis_time: answer.time,
            redis_clear_at: answer.time + answer.clear,
            is_current: true,
            is_doubted: false,
        }
    }

    /// How much of it is still in use. For a sliding window that is an upper bound, and [`Self::log`] is closer.
    pub fn still_in_use(&self, kind: AlgorithmKind, now: Now) -> f64 {
        match kind {
            AlgorithmKind::Quota if now.wall < self.redis_clear_at => self.in_use,
            AlgorithmKind::SlidingWindow if now.steady < self.clear_at => self.in_use,
            AlgorithmKind::TokenBucket | AlgorithmKind::LeakyBucket
                if now.steady < self.clear_at =>
            {
                self.in_use
                    * ((self.clear_at - now.steady) / (self.clear_at - self.asked_at)).min(1.0)
            }
            _ => 0.0,
        }
    }

    /// An estimate of the fleet's sliding window, oldest first. Redis does not send its log, but the node's own, of
    /// which `confirmed` is in Redis, is a sample of it. What the sample cannot stand for counts as newest.
    pub fn log(&self, own: &Own, confirmed: f64, nodes: f64, now: Now) -> Vec<Mark> {
        if self.still_in_use(AlgorithmKind::SlidingWindow, now) == 0.0 {
            return Vec::new();
        }
        let scale = (self.in_use / self.own.max(1.0)).min(nodes / MIN_SHARE_OF_SAMPLE);
        let sample = own.log_between(0.0, confirmed.min(self.own));
        let rest = Mark {
            stamp: self.clear_at - own.window(),
            amount: self.in_use - scale * self.own,
        };
        in_whole_numbers(
            sample
                .map(|mark| Mark {
                    amount: mark.amount * scale,
                    ..mark
                })
                .chain([rest]),
        )
    }

    /// What remains with `held` in hand. The wait is until there is `wanted`, or one more than now.
    pub fn remaining(&self, capacity: f64, now: f64, held: f64, wanted: f64) -> Remaining {
        let used = (capacity - self.left).max(0.0);
        // The time that each unit after the first takes to come back. It is exact for a bucket.
        let pace = (self.clear_at - self.next_at) / (used - 1.0).max(1.0);
        let freed = match now {
            _ if self.clear_at <= self.asked_at || now < self.next_at => 0.0,
            _ if now >= self.clear_at => used,
            _ => (1.0 + (now - self.next_at) / pace + 1e-6).floor().min(used),
        };
        let missing = (wanted - self.left - held).max(freed + 1.0);
        Remaining {
            left: self.left + held + freed,
            wait: (self.next_at + (missing - 1.0) * pace - now).max(0.0),
        }
    }
}

/// Rounds the amounts so that each running total is rounded up. Those that become 0 are left out.
pub fn in_whole_numbers(marks: impl IntoIterator<Item = Mark>) -> Vec<Mark> {
    let mut whole = Vec::new();
    let mut exact_total = 0.0;
    let mut whole_total = 0.0;
    for mark in marks {
        exact_total += mark.amount;
        let amount = (exact_total - 1e-6_f64).ceil() - whole_total;
        if amount > 0.0 {
            whole_total += amount;
            whole.push(Mark { amount, ..mark });
        }
    }
    whole
}
