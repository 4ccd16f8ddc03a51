//! What a node can tell about the fleet's use of a key between two replies from Redis.

use super::query::{KeyReply, Version};
use crate::limit::algorithm::{AlgorithmKind, Mark, Remaining};
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

/// A node's own log stands for the fleet's while it has at least this fraction of an even share of the traffic.
const MIN_SHARE_OF_SAMPLE: f64 = 2.0 / 3.0;
/// Keeps a sum that is nearly whole from being rounded the wrong way.
const ROUNDING_SLACK: Amount = Amount(1e-6);

/// The fleet's use of a key, as Redis last reported it.
#[derive(Default)]
pub struct RemoteSnapshot {
    pub in_use: Amount,
    pub left: Amount,
    /// The parts of `in_use` that this node had admitted, and that others had leased.
    pub own: Amount,
    pub leased_to_others: Amount,
    /// On this node's steady clock: when it asked and was answered, when one more is free, and when all is.
    pub asked_at: Micros,
    pub answered_at: Micros,
    pub next_free_at: Micros,
    pub all_free_at: Micros,
    /// On Redis's clock: when it replied, and when all is free.
    pub redis_time: Micros,
    pub redis_all_free_at: Micros,
    pub version: Version,
    /// Whether it is of the limit in force, so that requests can be refused by it.
    pub is_current: bool,
    /// Redis may have lost it.
    pub is_doubted: bool,
}

impl RemoteSnapshot {
    pub fn new(reply: &KeyReply, asked_at: Micros, now: Now) -> Self {
        Self {
            in_use: reply.in_use,
            left: reply.left,
            own: Amount::ZERO,
            leased_to_others: reply.leased_to_others,
            asked_at,
            answered_at: now.steady,
            next_free_at: asked_at + reply.next_free_in,
            all_free_at: asked_at + reply.all_free_in,
            redis_time: reply.time,
            redis_all_free_at: reply.time + reply.all_free_in,
            version: reply.version,
            is_current: true,
            is_doubted: false,
        }
    }

    /// How much of it is still in use. For a sliding window that is an upper bound, and [`Self::log`] is closer.
    pub fn still_in_use(&self, kind: AlgorithmKind, now: Now) -> Amount {
        use AlgorithmKind::{LeakyBucket, Quota, SlidingWindow, TokenBucket};
        match kind {
            Quota if now.wall < self.redis_all_free_at => self.in_use,
            SlidingWindow if now.steady < self.all_free_at => self.in_use,
            TokenBucket | LeakyBucket if now.steady < self.all_free_at => {
                let time_left = self.all_free_at - now.steady;
                let whole_time = self.all_free_at - self.asked_at;
                self.in_use * (time_left / whole_time).min(1.0)
            }
            _ => Amount::ZERO,
        }
    }

    /// An estimate of the fleet's sliding window, oldest first. Redis does not send its log, but the node's own, of
    /// which `confirmed` is in Redis, is a sample of it. What the sample cannot stand for counts as newest.
    pub fn log(&self, own: &OwnUsage, confirmed: Amount, nodes: f64, now: Now) -> Vec<Mark> {
        if self
            .still_in_use(AlgorithmKind::SlidingWindow, now)
            .is_zero()
        {
            return Vec::new();
        }
        let scale = (self.in_use / self.own.max(Amount::ONE)).min(nodes / MIN_SHARE_OF_SAMPLE);
        let sample = own.log_between(Amount::ZERO, confirmed.min(self.own));
        let scaled = sample.map(|mark| mark.scaled(scale));
        let newest = self.all_free_at - own.limit.window();
        let rest = Mark::new(newest, self.in_use - self.own * scale);
        in_whole_numbers(scaled.chain([rest]))
    }

    /// What remains with `held` in hand. The wait is until there is `wanted`, or one more than now.
    pub fn remaining(
        &self,
        capacity: Amount,
        now: Micros,
        held: Amount,
        wanted: Amount,
    ) -> Remaining {
        let used = (capacity - self.left).at_least_zero();
        // The time that each unit after the first takes to come back. It is exact for a bucket.
        let interval =
            (self.all_free_at - self.next_free_at) / (used - Amount::ONE).max(Amount::ONE);
        let freed = if self.all_free_at <= self.asked_at || now < self.next_free_at {
            Amount::ZERO
        } else if now >= self.all_free_at {
            used
        } else {
            let after_the_first = (now - self.next_free_at) / interval;
            (Amount::ONE + after_the_first + ROUNDING_SLACK)
                .floor()
                .min(used)
        };
        let missing = (wanted - self.left - held).max(freed + Amount::ONE);
        let enough_at = self.next_free_at + (missing - Amount::ONE) * interval;
        Remaining {
            left: self.left + held + freed,
            wait: (enough_at - now).at_least_zero(),
        }
    }
}

impl KeyReply {
    /// What remains. The wait is until there is `wanted`, or one more than now.
    pub fn remaining(&self, capacity: Amount, wanted: Amount, now: Now) -> Remaining {
        let snapshot = RemoteSnapshot::new(self, now.steady, now);
        let later = snapshot.remaining(capacity, now.steady, Amount::ZERO, wanted);
        Remaining {
            left: self.left,
            wait: later.wait,
        }
    }
}

/// Rounds the amounts so that each running total is rounded up. Those that become 0 are left out.
pub fn in_whole_numbers(marks: impl IntoIterator<Item = Mark>) -> Vec<Mark> {
    let mut whole = Vec::new();
    let mut exact_total = Amount::ZERO;
    let mut whole_total = Amount::ZERO;
    for mark in marks {
        exact_total += mark.amount;
        let amount = (exact_total - ROUNDING_SLACK).ceil() - whole_total;
        if amount.is_positive() {
            whole_total += amount;
            whole.push(Mark { amount, ..mark });
        }
    }
    whole
}
