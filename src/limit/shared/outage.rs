//! A request while Redis is down: the node's share decides it, or `on-failure` does.

use super::share::{Share, Unreported};
use super::{SharedKey, Waiter};
use crate::limit::algorithm::Remaining;
use crate::limit::decision::{DecidedBy, Decision, LocalAdmission, Mode};
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

impl SharedKey {
    pub fn take_in_outage(
        &mut self,
        own: &mut OwnUsage,
        claim: LocalAdmission,
        now: Now,
        mode: Mode,
    ) -> Decision {
        self.prepare_for_outage(own, claim.mark.amount, now, mode);
        self.decide_in_outage(own, claim, now, mode)
    }

    /// Stands in for a call that was wanted, and cannot be made.
    pub fn on_outage(&mut self, own: &mut OwnUsage, now: Now, mode: Mode) {
        self.call_wanted = None;
        self.decide_waiters_in_outage(own, now, mode, |waiter| waiter.call.is_none());
    }

    /// What remains of the node's share, if it enforces one. It changes no decision.
    pub fn remaining_in_share(
        &mut self,
        own: &mut OwnUsage,
        now: Now,
        mode: Mode,
    ) -> Option<Remaining> {
        if mode.store != DecidedBy::Local || own.counts_slots() {
            return None;
        }
        if let Some(share) = &mut self.share
            && !share.is_stale
        {
            return Some(share.remaining(now));
        }
        Some(self.new_share(own, Amount::ZERO, now, mode).remaining(now))
    }

    /// Returns the amount admitted.
    pub(super) fn decide_waiters_in_outage(
        &mut self,
        own: &mut OwnUsage,
        now: Now,
        mode: Mode,
        is_chosen: impl Fn(&Waiter) -> bool,
    ) -> Amount {
        if !self.waiters.iter().any(&is_chosen) {
            return Amount::ZERO;
        }
        self.prepare_for_outage(own, Amount::ZERO, now, mode);
        let chosen: Vec<_> = self
            .waiters
            .extract_if(.., |waiter| is_chosen(waiter))
            .collect();
        let mut admitted = Amount::ZERO;
        for waiter in chosen {
            let cost = waiter.claim.mark.amount;
            let decision = self.decide_in_outage(own, waiter.claim, now, mode);
            if decision.ticket.is_some() {
                admitted += cost;
            }
            waiter.reply.send(decision).ok();
        }
        admitted
    }

    /// `claimed`, here and below, is the cost of a request that is being decided and is not among the waiters.
    fn prepare_for_outage(&mut self, own: &mut OwnUsage, claimed: Amount, now: Now, mode: Mode) {
        if mode.store != DecidedBy::Local {
            return;
        }
        self.prepare_share(own, claimed, now, mode);
        if self.share.as_ref().is_some_and(|share| share.is_stale) {
            self.renew_share(own, claimed, now, mode);
        }
    }

    fn decide_in_outage(
        &mut self,
        own: &mut OwnUsage,
        mut claim: LocalAdmission,
        now: Now,
        mode: Mode,
    ) -> Decision {
        if mode.store != DecidedBy::Local {
            self.cancel(own, &claim, now);
            return Decision::unmetered(mode.store);
        }
        // One that came while the node was rejoining has passed the share already.
        if claim.share_stamp.is_none()
            && let Err(refusal) = self.take_from_share(own, &mut claim, now)
        {
            return refusal;
        }
        if !own.counts_slots() {
            self.add_debt(claim.mark.amount);
        }
        let delay = match claim.share_stamp {
            Some(departure) => own.delay(departure, now.steady),
            None => Micros::ZERO,
        };
        claim.admit(DecidedBy::Local, Micros::ZERO, delay, claim.remaining)
    }

    pub(super) fn add_debt(&mut self, amount: Amount) {
        if let Some(share) = &mut self.share {
            share.change_debt(amount);
            self.owed_total += amount;
        }
    }

    /// Makes sure that there is a share, for the fleet's present size.
    pub(super) fn prepare_share(
        &mut self,
        own: &mut OwnUsage,
        claimed: Amount,
        now: Now,
        mode: Mode,
    ) {
        self.drop_unused_share(now);
        let share = self.share.as_ref();
        if share.is_none_or(|share| share.nodes != mode.nodes) {
            self.renew_share(own, claimed, now, mode);
        }
    }

    fn renew_share(&mut self, own: &mut OwnUsage, claimed: Amount, now: Now, mode: Mode) {
        let fresh = self.new_share(own, claimed, now, mode);
        match &mut self.share {
            Some(share) => share.renew(fresh, now),
            None => self.share = Some(Box::new(fresh)),
        }
    }

    fn new_share(&mut self, own: &mut OwnUsage, claimed: Amount, now: Now, mode: Mode) -> Share {
        own.advance(now);
        let unreported = Unreported {
            unspent: self.lease.tokens + self.returning,
            owed: self.owed(now),
            waiting: self.waiting() + claimed,
        };
        Share::new(own, &self.snapshot, unreported, mode.nodes, now)
    }

    pub(super) fn drop_unused_share(&mut self, now: Now) {
        self.share.take_if(|share| share.is_unused(now));
    }

    /// The error is the request's refusal.
    pub(super) fn take_from_share(
        &mut self,
        own: &mut OwnUsage,
        claim: &mut LocalAdmission,
        now: Now,
    ) -> Result<(), Decision> {
        let Some(share) = &mut self.share else {
            return Ok(());
        };
        let attempt = share.take(own, &self.snapshot, claim.mark.amount, now);
        if attempt.stamp.is_none() {
            return Err(self.refuse(own, claim, now, DecidedBy::Local, attempt.remaining));
        }
        claim.share_stamp = attempt.stamp;
        claim.remaining = claim.remaining.tighter(attempt.remaining);
        Ok(())
    }
}
