//! A request while Redis answers: it is refused from the snapshot, spends a leased token, or waits.

use tokio::sync::oneshot;

use super::{LEASE_TTL, SharedKey, Urgency, Waiter};
use crate::limit::algorithm::{Mark, Remaining};
use crate::limit::decision::{DecidedBy, Decision, LocalAdmission, Mode, TakeResult, Ticket};
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

/// How long a refusal is repeated without asking, since other nodes may give tokens back.
const MAX_REFUSAL_AGE: Micros = Micros::SECOND;

impl SharedKey {
    /// Decides a request, or lets it wait. With an urgency, the caller must queue the key for a call.
    pub fn take(
        &mut self,
        own: &mut OwnUsage,
        mut claim: LocalAdmission,
        now: Now,
        mode: Mode,
    ) -> (TakeResult, Option<Urgency>) {
        let cost = claim.mark.amount;
        if let Some(remaining) = self.cached_refusal(own, cost, now) {
            let refusal = self.refuse(own, &claim, now, DecidedBy::Redis, remaining);
            return (TakeResult::Decided(refusal), None);
        }

        if mode.is_rejoining && mode.nodes > 1.0 {
            self.prepare_share(own, cost, now, mode);
            if let Err(refusal) = self.take_from_share(own, &mut claim, now) {
                return (TakeResult::Decided(refusal), None);
            }
        } else {
            self.drop_unused_share(now);
        }

        self.lease.demand += cost;
        if let Some(admission) = self.spend_lease(own, &claim, now) {
            // Renewing early keeps the next requests from waiting.
            let urgency = if self.lease.is_running_low(cost) {
                self.want_call(Urgency::Soon)
            } else {
                None
            };
            return (TakeResult::Decided(admission), urgency);
        }

        let waiting = self.add_waiter(claim);
        (waiting, self.want_call(Urgency::Now))
    }

    /// The tokens that this node can spend without asking.
    pub fn leased(&self) -> Amount {
        self.lease.tokens + self.returning
    }

    fn add_waiter(&mut self, claim: LocalAdmission) -> TakeResult {
        let (reply, decision) = oneshot::channel();
        self.last_waiter += 1;
        self.waiters.push(Waiter {
            number: self.last_waiter,
            call: None,
            claim,
            reply,
        });
        TakeResult::Waiting {
            waiter: self.last_waiter,
            decision,
        }
    }

    /// Takes out a request whose client has left, if it has not been served.
    pub fn withdraw(&mut self, own: &mut OwnUsage, number: u64, now: Now) {
        let found = self
            .waiters
            .binary_search_by_key(&number, |waiter| waiter.number);
        if let Ok(index) = found {
            let waiter = self.waiters.remove(index);
            self.cancel(own, &waiter.claim, now);
        }
    }

    /// `None` if the lease has expired, or does not cover the request.
    pub(super) fn spend_lease(
        &mut self,
        own: &OwnUsage,
        claim: &LocalAdmission,
        now: Now,
    ) -> Option<Decision> {
        if !self.lease.spend(claim.mark.amount, now) {
            return None;
        }
        let remaining = self.remaining(own, now.steady, Amount::ZERO, Amount::ZERO);
        Some(claim.admit(DecidedBy::Redis, self.lease.stamp, Micros::ZERO, remaining))
    }

    /// What remains of the fleet's limit, with `granted` still to be handed out to waiters.
    /// The wait is until there is `wanted`, or one more than now.
    pub(super) fn remaining(
        &self,
        own: &OwnUsage,
        now: Micros,
        granted: Amount,
        wanted: Amount,
    ) -> Remaining {
        let held = granted + self.lease.tokens + self.returning;
        let capacity = own.limit.capacity();
        let mut remaining = self.snapshot.remaining(capacity, now, held, wanted);
        // What the others do not spend of their leases comes back by then.
        if wanted.is_positive() && self.snapshot.leased_to_others.is_positive() {
            remaining.wait = remaining.wait.min(LEASE_TTL);
        }
        remaining
    }

    /// What remains, if Redis's last reply is recent and shows that it would refuse `cost`.
    pub fn cached_refusal(&self, own: &OwnUsage, cost: Amount, now: Now) -> Option<Remaining> {
        let snapshot = &self.snapshot;
        let fresh_until = (snapshot.asked_at + MAX_REFUSAL_AGE).min(snapshot.all_free_at);
        let is_fresh = snapshot.is_current && now.steady < fresh_until;
        if !is_fresh || snapshot.left + self.lease.tokens + self.returning >= cost {
            return None;
        }
        // Enough may have come back since.
        let remaining = self.remaining(own, now.steady, Amount::ZERO, cost);
        (remaining.left < cost).then_some(remaining)
    }

    pub(super) fn refuse(
        &mut self,
        own: &mut OwnUsage,
        claim: &LocalAdmission,
        now: Now,
        store: DecidedBy,
        remaining: Remaining,
    ) -> Decision {
        self.cancel(own, claim, now);
        Decision::refusal(store, remaining)
    }

    /// Takes a request that is not admitted out of the node's own count, and out of its share.
    pub(super) fn cancel(&mut self, own: &mut OwnUsage, claim: &LocalAdmission, now: Now) {
        own.remove(claim.mark, now);
        if let Some(share) = &mut self.share
            && let Some(stamp) = claim.share_stamp
        {
            share.give_back(Mark::new(stamp, claim.mark.amount), now);
        }
    }

    /// Undoes an admission, wherever it was counted besides the node's own count.
    pub fn give_back(&mut self, own: &OwnUsage, ticket: &Ticket, now: Now) -> Option<Urgency> {
        // Each call says how many slots the node holds, so there is nothing to return.
        if own.counts_slots() {
            return self.want_call(Urgency::Now);
        }
        let amount = ticket.own.amount;
        // The node's log is a sample of the fleet's, and must not seem to have lost this to the passing of time.
        self.snapshot.own = (self.snapshot.own - amount).at_least_zero();
        if let Some(share) = &mut self.share
            && let Some(stamp) = ticket.share_stamp
        {
            if ticket.store == DecidedBy::Local {
                share.change_debt(-amount);
            }
            share.give_back(Mark::new(stamp, amount), now);
        }
        if ticket.store != DecidedBy::Redis {
            return None;
        }
        self.return_to_redis(Mark::new(ticket.redis_stamp, amount));
        self.want_call(Urgency::Now)
    }
}
