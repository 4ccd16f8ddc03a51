//! One node's share of a limit, while Redis is away.

use super::Now;
use super::algorithm::{Limit, Mark, Usage};
use super::entry::{Claim, Decision, Own, Store};

pub struct Offline {
    limit: Limit,
    usage: Usage,
    nodes: f64,
    /// What it let through that Redis has not heard of.
    pub owed: f64,
}

impl Offline {
    /// The share starts as drained as the whole was: the fleet had `used` so much, all free again in `clear`.
    pub fn new(own: &Own, nodes: f64, used: f64, clear: f64, now: Now) -> Self {
        let (limit, mut usage) = (own.limit.share(nodes), Usage::default());
        let time = limit.time(now);
        limit.advance(&mut usage, time);
        if used > 0.0 {
            limit.seed(&mut usage, time, used / own.limit.capacity().max(1.0) * limit.capacity(), clear);
        }
        Self { limit, usage, nodes, owed: 0.0 }
    }

    pub fn take(&mut self, own: &mut Own, claim: &Claim, now: Now) -> Decision {
        let (time, cost) = (self.limit.time(now), claim.mark.amount);
        if own.holds_slots() {
            self.usage.count = own.usage.count - cost;
        }
        // A request may cost more than a whole share holds.
        match self.limit.take(&mut self.usage, time, cost.min(self.limit.capacity())) {
            (Some(stamp), room) => {
                self.owed += cost;
                claim.admit(Store::Local, stamp, own.delay(stamp, time), room)
            }
            (None, room) => own.refuse(claim, now, Store::Local, room),
        }
    }

    pub fn give_back(&mut self, mark: Mark, now: Now) {
        self.limit.remove(&mut self.usage, self.limit.time(now), mark);
        self.owed = (self.owed - mark.amount).max(0.0);
    }

    pub fn limit_changed(&mut self, own: &Own) {
        self.limit = own.limit.share(self.nodes);
    }

    pub fn share_used(&mut self, now: Now) -> f64 {
        self.limit.advance(&mut self.usage, self.limit.time(now));
        self.usage.count / self.limit.capacity().max(1.0)
    }

    /// With room for its limit, which is on the heap too.
    pub fn size(&self) -> usize {
        2 * size_of::<Self>() + self.usage.marks.capacity() * size_of::<Mark>()
    }
}
