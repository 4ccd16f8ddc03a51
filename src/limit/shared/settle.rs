//! Costs that are known only after the decision: the rest of a reservation goes back, and an excess is charged.
//!
//! A charge cannot be refused. It is a debt, like what a node admits in an outage, and takes the same way to Redis: it
//! waits while Redis is down, and a quota's is saved to disk meanwhile.

use super::{SharedKey, Urgency};
use crate::limit::algorithm::{AlgorithmKind, Mark};
use crate::limit::decision::{DecidedBy, Mode, Ticket};
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

impl SharedKey {
    /// Counts `amount` whatever is left. With an urgency, the caller must queue the key for a call.
    pub fn charge(
        &mut self,
        own: &mut OwnUsage,
        amount: Amount,
        now: Now,
        mode: Mode,
        urgency: Urgency,
    ) -> (Ticket, Option<Urgency>) {
        let is_up = mode.store == DecidedBy::Redis;
        if is_up && self.lease.spend(amount, now) {
            self.lease.demand += amount;
            let ticket = Ticket {
                redis_stamp: self.lease.stamp,
                ..Ticket::counted(own.add(amount, now), DecidedBy::Redis)
            };
            return (ticket, None);
        }
        // The bucket may be in debt now, so what is left of the lease must not admit anything.
        self.lease.expire();
        self.prepare_share(own, Amount::ZERO, now, mode);
        let ticket = Ticket {
            share_stamp: self.share.as_mut().map(|share| share.add(amount, now)),
            ..Ticket::counted(own.add(amount, now), DecidedBy::Local)
        };
        // Redis may still have a receipt from before the key was last dropped from memory, and the total must pass it.
        if self.owed_total.is_zero() {
            self.owed_total = Amount(now.steady.floor().0);
        }
        self.add_debt(amount);
        let urgency = if is_up { self.want_call(urgency) } else { None };
        (ticket, urgency)
    }

    /// Gives back the unused part of a reservation, which may be minutes old.
    pub fn refund(&mut self, own: &OwnUsage, unused: &Ticket, now: Now) -> Option<Urgency> {
        if own.limit.kind() != AlgorithmKind::Quota {
            return self.give_back(own, unused, now);
        }
        if unused.own.stamp != own.usage.time {
            return None;
        }
        self.has_refund = true;
        if unused.store != DecidedBy::Local {
            return self.give_back(own, unused, now);
        }
        // It was reserved in an outage, and Redis may have been charged since.
        let mut charged = unused.own.amount;
        if let Some(share) = &mut self.share {
            charged -= share.cancel_debt(unused.own.amount, now);
            let stamp = unused.share_stamp.unwrap_or(Micros::ZERO);
            share.give_back(Mark::new(stamp, unused.own.amount), now);
        }
        if !charged.is_positive() {
            return None;
        }
        self.return_to_redis(Mark::new(unused.own.stamp, charged));
        self.want_call(Urgency::Now)
    }
}
