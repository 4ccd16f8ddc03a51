//! One call to Redis for one key: what it asks, and what becomes of the reply or the failure.

use super::query::{Action, KeyQuery, KeyReply};
use super::snapshot::RemoteSnapshot;
use super::{SharedKey, Urgency, Waiter, WriteBack};
use crate::limit::algorithm::{AlgorithmKind, Mark};
use crate::limit::decision::{DecidedBy, Mode};
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

/// A call in flight. It must end in [`SharedKey::on_reply`] or [`SharedKey::on_failure`].
pub struct KeyCall {
    pub query: KeyQuery,
    number: u64,
    /// On the node's steady clock.
    sent_at: Micros,
}

/// What the caller must do after a call has ended.
#[derive(Default)]
pub struct FollowUp {
    /// Queue the key for another call.
    pub next_call: Option<Urgency>,
    /// Give this number to [`SharedKey::on_timer`], once the lease has expired or the slots must be stated again.
    pub timer: Option<u64>,
}

impl KeyCall {
    fn is_for(&self, waiter: &Waiter) -> bool {
        waiter.call == Some(self.number)
    }

    fn renews_lease(&self) -> bool {
        self.query.lease_wanted.is_some()
    }
}

impl SharedKey {
    /// Wants a call that returns the lease or states the slots again, unless one has been made since `call`.
    pub fn on_timer(&mut self, call: u64) -> Option<Urgency> {
        if call == self.last_call {
            self.want_call(Urgency::Soon)
        } else {
            None
        }
    }

    /// Wants a call that returns the lease and pays the debt, before the node stops.
    pub fn release(&mut self, now: Now) -> Option<Urgency> {
        self.lease.expire();
        self.lease.demand = Amount::ZERO;
        let was_wanted = self.call_wanted.take().is_some();
        if was_wanted || self.lease.tokens.is_positive() || self.owed(now).is_positive() {
            self.want_call(Urgency::Now)
        } else {
            None
        }
    }

    /// Begins a call, if one is wanted. `redis_now` is the time on Redis's clock, as far as the node can tell.
    pub fn begin_call(
        &mut self,
        own: &mut OwnUsage,
        now: Now,
        redis_now: Micros,
        mode: Mode,
    ) -> Option<KeyCall> {
        self.call_wanted.take()?;
        self.last_call += 1;
        let time = own.advance(now);
        let mut query = KeyQuery::new(Action::Take, &own.limit, time);
        for waiter in &mut self.waiters {
            if waiter.call.is_none() {
                waiter.call = Some(self.last_call);
                query.requested += waiter.claim.mark.amount;
            }
        }
        query.seen = self.snapshot.still_in_use(own.limit.kind(), now);
        query.seen_at = self.snapshot.redis_time;
        query.seen_until = self.snapshot.redis_all_free_at;
        query.seen_version = self.snapshot.version;
        query.lease_wanted = self.begin_lease_renewal(own, &query, now);
        if own.counts_slots() {
            query.still_held = own.usage.count - query.requested;
            // By this number the script tells which of two calls is the later.
            query.parameters[0] = self.last_call as f64;
        } else {
            query.still_held = self.lease.tokens;
        }
        query.returns = std::mem::take(&mut self.returns);
        if std::mem::take(&mut self.has_refund) {
            query.action = Action::Refund;
        }
        self.add_recovery(&mut query, own, now, redis_now, mode);
        self.calls_in_flight += 1;
        Some(KeyCall {
            query,
            number: self.last_call,
            sent_at: now.steady,
        })
    }

    /// Returns the size of the lease to ask for, or `None` if another call is renewing it.
    fn begin_lease_renewal(
        &mut self,
        own: &OwnUsage,
        query: &KeyQuery,
        now: Now,
    ) -> Option<Amount> {
        if self.lease.is_renewing {
            return None;
        }
        let has_waiters = query.requested.is_positive();
        let renewal = self.lease.begin_renewal(&own.limit, has_waiters, now);
        if let Some(mut unused) = renewal.unused {
            // Tokens that came back by themselves in an outage must not come off the debts.
            if self.share.is_some() {
                unused.amount = unused.amount.min(query.seen.floor());
            }
            self.return_to_redis(unused);
        }
        // A lease that cannot cover one such request would only keep tokens from the others.
        let cost = self.waiters.last().map(|waiter| waiter.claim.mark.amount);
        let is_useless = cost.is_some_and(|cost| cost > Amount::ONE && cost > own.limit.leasable());
        Some(if is_useless {
            Amount::ZERO
        } else {
            renewal.wanted
        })
    }

    fn end_call(&mut self, call: &KeyCall) {
        self.calls_in_flight = self.calls_in_flight.saturating_sub(1);
        let returned = Mark::total(&call.query.returns);
        self.returning = (self.returning - returned).at_least_zero();
    }

    /// Ends a call by taking its lease, and deciding its waiters in order.
    pub fn on_reply(
        &mut self,
        own: &mut OwnUsage,
        call: &KeyCall,
        reply: &KeyReply,
        now: Now,
    ) -> FollowUp {
        self.end_call(call);
        if reply.needs_log() {
            return self.ask_again_with_log(call);
        }
        self.on_payment_answered(&call.query);
        let was_overtaken = call.number < self.last_answered_call;
        self.last_answered_call = self.last_answered_call.max(call.number);

        let is_latest = self.is_latest(call, reply);
        if is_latest {
            self.snapshot = RemoteSnapshot::new(reply, call.sent_at, now);
        }
        if call.renews_lease() {
            self.lease.end_renewal(reply.lease(), call.sent_at);
        }
        self.serve_waiters(own, call, reply, now);
        if is_latest {
            self.snapshot.own = self.confirmed(own, now);
        }

        // A later call has counted this one's waiters as holding slots, or Redis has had the two in the wrong order.
        let has_misstated_slots = own.counts_slots()
            && call.number < self.last_call
            && (reply.granted < call.query.requested || was_overtaken);
        let next_call = if has_misstated_slots || !self.returns.is_empty() {
            self.want_call(Urgency::Now)
        } else if call.query.paid_total().is_some() && self.owed(now).is_positive() {
            // More was charged while the payment was on its way.
            self.want_call(Urgency::Soon)
        } else {
            self.cancel_needless_call(own, now);
            None
        };
        let holds_anything = self.lease.tokens.is_positive() || own.has_slots_in_use();
        FollowUp {
            next_call,
            timer: holds_anything.then_some(self.last_call),
        }
    }

    /// Whether a reply is newer than the snapshot. Of calls that overlapped, Redis's clock says which it had last.
    fn is_latest(&self, call: &KeyCall, reply: &KeyReply) -> bool {
        if call.number <= self.last_call_before_reset {
            return false;
        }
        call.sent_at >= self.snapshot.answered_at || reply.time >= self.snapshot.redis_time
    }

    /// Requests that came during a call have wanted another, and may since have been served from its lease.
    fn cancel_needless_call(&mut self, own: &OwnUsage, now: Now) {
        let is_needed = own.counts_slots()
            || self.waiters.iter().any(|waiter| waiter.call.is_none())
            || self.has_unreported(own, now);
        if !is_needed && self.call_wanted == Some(Urgency::Now) {
            self.call_wanted = None;
        }
    }

    fn ask_again_with_log(&mut self, call: &KeyCall) -> FollowUp {
        if call.renews_lease() {
            self.lease.is_renewing = false;
        }
        self.snapshot.is_doubted = true;
        for waiter in &mut self.waiters {
            if call.is_for(waiter) {
                waiter.call = None;
            }
        }
        FollowUp {
            next_call: self.want_call(Urgency::Now),
            timer: None,
        }
    }

    /// Hands out what was granted, and then the lease, which also serves requests that came during the call.
    fn serve_waiters(&mut self, own: &mut OwnUsage, call: &KeyCall, reply: &KeyReply, now: Now) {
        let mut granted = reply.granted;
        // A leaky bucket gives each request a stamp of its own, and the other algorithms one for all.
        let mut stamps = reply.grant_stamps().iter().copied().cycle();

        for waiter in std::mem::take(&mut self.waiters) {
            let claim = &waiter.claim;
            let cost = claim.mark.amount;
            let decision = if call.is_for(&waiter) && granted >= cost {
                granted -= cost;
                let stamp = stamps.next().unwrap_or_default();
                let mut delay = own.delay(stamp, reply.time);
                // A request keeps to the pace of the share too.
                if let Some(departure) = claim.share_stamp {
                    delay = delay.max(own.delay(departure, now.steady));
                }
                let remaining = self.remaining(own, call.sent_at, granted, Amount::ZERO);
                claim.admit(DecidedBy::Redis, stamp, delay, remaining)
            } else if let Some(admission) = self.spend_lease(own, claim, now) {
                admission
            } else if call.is_for(&waiter) {
                let remaining = self.remaining(own, call.sent_at, granted, cost);
                self.refuse(own, claim, now, DecidedBy::Redis, remaining)
            } else if waiter.call.is_none()
                && granted.is_zero()
                && let Some(remaining) = self.cached_refusal(own, cost, now)
            {
                self.refuse(own, claim, now, DecidedBy::Redis, remaining)
            } else {
                // Another call will decide it.
                self.waiters.push(waiter);
                continue;
            };
            waiter.reply.send(decision).ok();
        }

        // What nobody took goes back: a waiter left, or what was there did not cover its cost.
        while granted.is_positive() {
            let amount = match own.limit.kind() {
                AlgorithmKind::LeakyBucket => Amount::ONE,
                _ => granted,
            };
            let stamp = stamps.next().unwrap_or_default();
            self.return_to_redis(Mark::new(stamp, amount));
            granted -= amount;
        }
    }

    /// Ends a call that failed, and may have been applied or not. What it gave back is not sent again.
    pub fn on_call_failed(
        &mut self,
        own: &mut OwnUsage,
        call: &KeyCall,
        now: Now,
        mode: Mode,
    ) -> FollowUp {
        self.end_call(call);
        self.on_payment_failed(&call.query);
        if call.renews_lease() {
            self.lease.is_renewing = false;
        }
        let admitted = self.decide_waiters_in_outage(own, now, mode, |waiter| call.is_for(waiter));
        if let Some(share) = &mut self.share
            && !share.may_have_paid
            && !share.is_paying
        {
            share.maybe_charged += admitted;
        }
        // Redis may be back already.
        FollowUp {
            next_call: self.write_back(own, WriteBack::Unreported, now),
            timer: None,
        }
    }
}
