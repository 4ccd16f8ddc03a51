//! One node's share of a limit while Redis is away, and its debt for what it admits meanwhile.

use super::snapshot::{RemoteSnapshot, in_whole_numbers};
use crate::limit::Now;
use crate::limit::algorithm::{AlgorithmKind, Limit, Mark, Remaining, Usage};
use crate::limit::clock::SECOND;
use crate::limit::entry::Own;

/// How long slots that other nodes held stay theirs, as those of a dead node do.
const SLOT_LIFE: f64 = 8.0 * SECOND;
/// A share that is paid for is kept this long, in case Redis fails again at once.
const SHARE_LIFE: f64 = 3.0 * SECOND;

/// What the snapshot does not tell of a node's own traffic.
pub struct Unreported {
    /// Tokens that it holds, or is giving back.
    pub unspent: f64,
    /// The newest of its own count is what is still waiting, and before that comes what is owed.
    pub owed: f64,
    pub waiting: f64,
}

pub struct Share {
    limit: Limit,
    usage: Usage,
    pub nodes: f64,
    /// The cost of the dearest request for which a bucket has been widened.
    max_cost: f64,
    /// What it let through that Redis has not heard of.
    owed: f64,
    /// The part of `owed` that was in a call whose reply was lost, so that Redis may have it after all.
    pub unsure: f64,
    /// One call at a time pays.
    pub is_paying: bool,
    /// A payment had no answer, so Redis's count no longer shows what else it has.
    pub may_have_paid: bool,
    /// Redis has answered since the share was worked out.
    pub is_stale: bool,
    used_at: f64,
}

impl Share {
    /// The share starts as drained as the whole was, and with the node's debt on top.
    pub fn new(
        own: &Own,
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
        let part = limit.capacity() / own.limit.capacity().max(1.0);
        // The others may have gone on taking while the answer was on its way.
        let delayed = Now {
            steady: now.steady - (snapshot.answered_at - snapshot.asked_at),
            ..now
        };
        let in_use = (snapshot.still_in_use(limit.kind(), delayed) - unspent).max(0.0);
        match limit.kind() {
            AlgorithmKind::SlidingWindow => {
                let confirmed = (own.usage.count - owed - waiting).max(0.0);
                let log = snapshot.log(own, confirmed, nodes, now);
                let seen = in_whole_numbers(log.into_iter().map(|mark| Mark {
                    amount: mark.amount * part,
                    ..mark
                }));
                // What the fleet took leaves the share's longer window when it leaves the real one.
                let stretch = limit.parameters(time)[0] - own.window();
                let seen = seen.into_iter().map(|mark| Mark {
                    stamp: mark.stamp - stretch,
                    ..mark
                });
                for mark in seen.chain(own.log_between(confirmed, confirmed + owed)) {
                    limit.add(&mut usage, mark.stamp, mark.amount);
                }
            }
            // The queue takes as long to drain as the fleet's would.
            AlgorithmKind::LeakyBucket => _ = limit.add(&mut usage, time, in_use / nodes + owed),
            _ => _ = limit.add(&mut usage, time, in_use * part + owed),
        }
        Self {
            limit,
            usage,
            nodes,
            max_cost: 0.0,
            owed: 0.0,
            unsure: 0.0,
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
        self.is_stale && self.owed == 0.0 && now.steady > self.used_at + SHARE_LIFE
    }

    pub fn in_use(&mut self, now: Now) -> f64 {
        let time = self.limit.time(now);
        self.limit.advance(&mut self.usage, time);
        self.limit.in_use(&self.usage, time)
    }

    pub fn remaining(&mut self, now: Now) -> Remaining {
        self.in_use(now);
        self.limit.remaining(&self.usage, self.limit.time(now), 0.0)
    }

    /// Returns the stamp, if `cost` is there.
    pub fn take(
        &mut self,
        own: &Own,
        snapshot: &RemoteSnapshot,
        cost: f64,
        now: Now,
    ) -> (Option<f64>, Remaining) {
        self.owed(now);
        self.used_at = now.steady;
        if own.holds_slots() {
            self.usage.count = own.usage.count - cost + self.slots_lent(snapshot, now);
        }
        self.make_room_for(cost, now);
        self.limit.take(&mut self.usage, self.limit.time(now), cost)
    }

    /// A share of a small bucket may hold less than a request, or so little more that it overflows between two
    /// requests and falls short of its rate. It is widened to hold two, of which a full one has one to begin with.
    fn make_room_for(&mut self, cost: f64, now: Now) {
        let capacity = self.limit.capacity();
        if self.nodes == 1.0 || capacity == 0.0 || capacity >= 2.0 * cost {
            return;
        }
        let Some(wider) = self.limit.with_burst(2.0 * cost) else {
            return;
        };
        let left = (1.0 - self.in_use(now) / capacity) * capacity.max(cost);
        self.usage = Usage {
            time: now.steady,
            ..Usage::default()
        };
        wider.add(&mut self.usage, now.steady, 2.0 * cost - left);
        self.limit = wider;
        self.max_cost = cost;
    }

    /// The slots of this share that other nodes held, beyond their own shares.
    fn slots_lent(&self, snapshot: &RemoteSnapshot, now: Now) -> f64 {
        if !snapshot.is_current || now.steady > snapshot.asked_at + SLOT_LIFE {
            return 0.0;
        }
        (self.limit.capacity() - snapshot.own - (snapshot.left / self.nodes).ceil()).max(0.0)
    }

    pub fn give_back(&mut self, mark: Mark, now: Now) {
        self.in_use(now);
        self.limit
            .remove(&mut self.usage, self.limit.time(now), mark);
    }

    /// What Redis must be charged. Tokens that have come back since, and an earlier period's, are owed no more.
    pub fn owed(&mut self, now: Now) -> f64 {
        self.owed = self.owed.min(self.in_use(now));
        self.owed
    }

    pub fn change_debt(&mut self, change: f64) {
        self.owed = (self.owed + change).max(0.0);
    }

    /// Redis has been paid all but `rest`.
    pub fn settle(&mut self, rest: f64) {
        self.owed = self.owed.min(rest);
        self.unsure = 0.0;
        self.may_have_paid = false;
    }

    /// Counts what another process has taken from the same share of a quota, and knows to be `used` of it.
    pub fn count_foreign(&mut self, change: f64, used: f64, now: Now) {
        self.usage.count = (self.in_use(now) + change).max(used);
    }

    pub fn is_overdrawn(&mut self, now: Now) -> bool {
        self.in_use(now) > self.limit.capacity() + 1e-9
    }

    pub fn limit_changed(&mut self, own: &Own, now: Now) {
        self.owed(now);
        let limit = own.limit.share(self.nodes);
        self.limit = limit
            .with_burst(limit.capacity().max(2.0 * self.max_cost))
            .unwrap_or(limit);
    }

    pub fn part_used(&mut self, now: Now) -> f64 {
        self.in_use(now) / self.limit.capacity().max(1.0)
    }

    /// With room for its limit, which is on the heap too.
    pub fn size(&self) -> usize {
        2 * size_of::<Self>() + self.usage.marks.capacity() * size_of::<Mark>()
    }
}
