//! One node's share of a limit while Redis is down, and its debt for what it admits meanwhile.

use super::snapshot::{RemoteSnapshot, in_whole_numbers};
use crate::limit::algorithm::{AlgorithmKind, Attempt, Limit, Mark, Remaining, SUM_SLACK, Usage};
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

/// How long slots that other nodes held stay theirs, as those of a dead node do.
const SLOT_TTL: Micros = Micros::from_secs(8.0);
/// A share that is paid for is kept this long, in case Redis fails again at once.
const SHARE_TTL: Micros = Micros::from_secs(3.0);

/// What the snapshot does not tell of a node's own traffic.
pub struct Unreported {
    /// Tokens that it holds, or is giving back.
    pub unspent: Amount,
    /// The newest of its own count is what is still waiting, and before that comes what is owed.
    pub owed: Amount,
    pub waiting: Amount,
}

pub struct Share {
    /// The whole limit, divided by `nodes`.
    limit: Limit,
    usage: Usage,
    pub nodes: f64,
    /// The highest cost for which a bucket has been widened.
    max_cost: Amount,
    /// What it let through that Redis has not heard of.
    owed: Amount,
    /// The part of `owed` that was in a call whose reply was lost, so that Redis may have it after all.
    pub maybe_charged: Amount,
    /// One call at a time pays.
    pub is_paying: bool,
    /// A payment had no reply, so Redis's count no longer shows what else it has.
    pub may_have_paid: bool,
    /// Redis has replied since the share was worked out.
    pub is_stale: bool,
    used_at: Micros,
}

impl Share {
    /// The share starts as drained as the whole was, and with the node's debt on top.
    pub fn new(
        own: &OwnUsage,
        snapshot: &RemoteSnapshot,
        unreported: Unreported,
        nodes: f64,
        now: Now,
    ) -> Self {
        let Unreported {
            unspent,
            owed,
            waiting,
        } = unreported;
        let limit = own.limit.share(nodes);
        let mut usage = Usage::default();
        let time = limit.time(now);
        limit.advance(&mut usage, time);
        let fraction = own.limit.fraction_of(limit.capacity());
        // The others may have gone on taking while the reply was on its way.
        let round_trip = snapshot.answered_at - snapshot.asked_at;
        let earlier = Now {
            steady: now.steady - round_trip,
            ..now
        };
        let in_use = (snapshot.still_in_use(limit.kind(), earlier) - unspent).at_least_zero();
        match limit.kind() {
            AlgorithmKind::SlidingWindow => {
                let confirmed = (own.usage.count - owed - waiting).at_least_zero();
                let fleet_log = snapshot.log(own, confirmed, nodes, now);
                // What the fleet took leaves the share's longer window when it leaves the real one.
                let stretch = limit.window() - own.limit.window();
                for mark in in_whole_numbers(fleet_log.iter().map(|mark| mark.scaled(fraction))) {
                    limit.add(&mut usage, mark.stamp - stretch, mark.amount);
                }
                for mark in own.log_between(confirmed, confirmed + owed) {
                    limit.add(&mut usage, mark.stamp, mark.amount);
                }
            }
            // The queue takes as long to drain as the fleet's would.
            AlgorithmKind::LeakyBucket => {
                limit.add(&mut usage, time, in_use / nodes + owed);
            }
            _ => {
                limit.add(&mut usage, time, in_use * fraction + owed);
            }
        }
        Self {
            limit,
            usage,
            nodes,
            max_cost: Amount::ZERO,
            owed: Amount::ZERO,
            maybe_charged: Amount::ZERO,
            is_paying: false,
            may_have_paid: false,
            is_stale: false,
            used_at: now.steady,
        }
    }

    /// Goes on from whichever has more in use, so that a Redis that comes and goes does not refill it.
    pub fn renew(&mut self, mut fresh: Self, now: Now) {
        fresh.make_room_for(self.max_cost, now);
        if fresh.nodes != self.nodes || fresh.in_use(now) > self.in_use(now) {
            self.usage = fresh.usage;
        }
        self.limit = fresh.limit;
        self.nodes = fresh.nodes;
        self.is_stale = false;
    }

    pub fn is_unused(&self, now: Now) -> bool {
        self.is_stale && self.owed.is_zero() && now.steady > self.used_at + SHARE_TTL
    }

    /// Brings the count up to `now`, and returns that time on the limit's clock.
    fn advance(&mut self, now: Now) -> Micros {
        let time = self.limit.time(now);
        self.limit.advance(&mut self.usage, time);
        time
    }

    pub fn in_use(&mut self, now: Now) -> Amount {
        let time = self.advance(now);
        self.limit.in_use(&self.usage, time)
    }

    pub fn remaining(&mut self, now: Now) -> Remaining {
        let time = self.advance(now);
        self.limit.remaining(&self.usage, time, Amount::ZERO)
    }

    pub fn take(
        &mut self,
        own: &OwnUsage,
        snapshot: &RemoteSnapshot,
        cost: Amount,
        now: Now,
    ) -> Attempt {
        self.age_debt(now);
        self.used_at = now.steady;
        if own.counts_slots() {
            self.usage.count = own.usage.count - cost + self.slots_lent(snapshot, now);
        }
        self.make_room_for(cost, now);
        self.limit.take(&mut self.usage, self.limit.time(now), cost)
    }

    /// A share of a small bucket may hold less than a request, or so little more that it overflows between two
    /// requests and falls short of its rate. It is widened to hold two, of which a full one has one to begin with.
    fn make_room_for(&mut self, cost: Amount, now: Now) {
        let capacity = self.limit.capacity();
        let two_requests = cost * 2.0;
        if self.nodes == 1.0 || capacity.is_zero() || capacity >= two_requests {
            return;
        }
        let Some(wider) = self.limit.with_burst(two_requests) else {
            return;
        };
        let fraction_left = 1.0 - self.in_use(now) / capacity;
        let left = capacity.max(cost) * fraction_left;
        self.usage = Usage {
            time: now.steady,
            ..Usage::default()
        };
        wider.add(&mut self.usage, now.steady, two_requests - left);
        self.limit = wider;
        self.max_cost = cost;
    }

    /// The slots of this share that other nodes held, beyond their own shares.
    fn slots_lent(&self, snapshot: &RemoteSnapshot, now: Now) -> Amount {
        if !snapshot.is_current || now.steady > snapshot.asked_at + SLOT_TTL {
            return Amount::ZERO;
        }
        let free = (snapshot.left / self.nodes).ceil();
        (self.limit.capacity() - snapshot.own - free).at_least_zero()
    }

    /// Adds `amount` whatever is left, and returns the stamp.
    pub fn add(&mut self, amount: Amount, now: Now) -> Micros {
        self.age_debt(now);
        let time = self.advance(now);
        self.limit.add(&mut self.usage, time, amount)
    }

    pub fn give_back(&mut self, mark: Mark, now: Now) {
        let time = self.advance(now);
        self.limit.remove(&mut self.usage, time, mark);
    }

    /// Tokens that have come back since, and an earlier period's, are owed no more.
    fn age_debt(&mut self, now: Now) {
        self.owed = self.owed.min(self.in_use(now));
    }

    /// What Redis must be charged.
    pub fn owed(&mut self, now: Now) -> Amount {
        self.age_debt(now);
        self.owed
    }

    pub fn change_debt(&mut self, change: Amount) {
        self.owed = (self.owed + change).at_least_zero();
    }

    /// Takes up to `amount` off a debt that Redis cannot have heard of. Returns how much that was.
    pub fn cancel_debt(&mut self, amount: Amount, now: Now) -> Amount {
        if self.is_paying || self.may_have_paid {
            return Amount::ZERO;
        }
        let cancelled = amount.min(self.owed(now));
        self.owed -= cancelled;
        cancelled
    }

    /// Redis has been paid all but `rest`.
    pub fn settle(&mut self, rest: Amount) {
        self.owed = self.owed.min(rest);
        self.maybe_charged = Amount::ZERO;
        self.is_paying = false;
        self.may_have_paid = false;
    }

    /// Counts what another process has taken from the same share of a quota, and knows to be `used` of it.
    pub fn count_other_process(&mut self, change: Amount, used: Amount, now: Now) {
        self.usage.count = (self.in_use(now) + change).max(used);
    }

    pub fn is_overdrawn(&mut self, now: Now) -> bool {
        self.in_use(now) > self.limit.capacity() + SUM_SLACK
    }

    pub fn limit_changed(&mut self, own: &OwnUsage, now: Now) {
        self.age_debt(now);
        let limit = own.limit.share(self.nodes);
        let burst = limit.capacity().max(self.max_cost * 2.0);
        self.limit = limit.with_burst(burst).unwrap_or(limit);
    }

    pub fn fraction_used(&mut self, now: Now) -> f64 {
        let in_use = self.in_use(now);
        self.limit.fraction_of(in_use)
    }

    /// In bytes, with room for its limit, which is on the heap too.
    pub fn size(&self) -> usize {
        2 * size_of::<Self>() + self.usage.heap_size()
    }
}
