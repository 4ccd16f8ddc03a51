//! One key's dealings with Redis: leases while it answers, and a share of the limit while it does not.
//!
//! This is a state machine that is given the time and the replies, and does no I/O. A request meets one of four states:
//!
//! | State | The request |
//! |---|---|
//! | leasing | spends a leased token, or is refused as Redis refused a moment ago |
//! | asking | waits for the key's next call. Calls overlap, so it never waits for an earlier one |
//! | alone | takes from the node's [`Share`], and adds to its debt. A call has failed |
//! | rejoining | must pass both the share and Redis, since the other nodes may not have paid their debts yet |
//!
//! Three nodes share `30/s, burst 150`. Redis last told this one that 60 tokens were in use, and then fails for 6 s.
//! The share is `10/s, burst 50` and starts with 20 in use, so under a flood the node admits 30 + 60 = 90.
//! When Redis is back its bucket has refilled, but the share is drained. Of the 90, 50 have yet to come back, so
//! that is the debt. The three debts drain Redis's bucket, and the fleet goes on at 30/s.
//!
//! Each call also says what the node last saw in use. If Redis has lost the key, it starts again from that.

mod lease;
pub mod question;
mod recovery;
mod share;
mod snapshot;

use tokio::sync::oneshot;

pub use self::lease::LEASE_LIFE;
use self::lease::Lease;
use self::question::{Action, Answer, LEASE_UNCHANGED, LOG_NEEDED, Question};
pub use self::recovery::WriteBack;
use self::share::Share;
use self::snapshot::RemoteSnapshot;
use super::Now;
use super::algorithm::{AlgorithmKind, Mark, Remaining};
use super::clock::SECOND;
use super::entry::{Claim, Decision, LimitStore, Mode, Own, Step, Ticket};

/// How often held slots are stated again.
pub const SLOT_RENEWAL: f64 = 1.5 * SECOND;
/// How long a refusal is repeated without asking, since other nodes may give tokens back.
const MAX_REFUSAL_AGE: f64 = SECOND;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Urgency {
    /// Nobody waits, so the call can go with others.
    Soon,
    Now,
}

#[derive(Default)]
pub struct SharedKey {
    snapshot: RemoteSnapshot,
    lease: Lease,
    share: Option<Box<Share>>,
    /// All that the node has ever admitted alone.
    owed_total: f64,
    waiters: Vec<Waiter>,
    /// What goes back with the next call.
    returns: Vec<Mark>,
    /// The sum of that and of what is on its way back.
    returning: f64,
    wanted: Option<Urgency>,
    calls_in_flight: u32,
    last_waiter: u64,
    last_call: u64,
    last_answered: u64,
    last_call_before_reset: u64,
}

struct Waiter {
    serial: u64,
    /// The number of the call that asks for it, once that has begun.
    call: Option<u64>,
    claim: Claim,
    reply: oneshot::Sender<Decision>,
}

/// A call in flight. It must end in [`SharedKey::on_reply`] or [`SharedKey::on_failure`].
pub struct Call {
    pub question: Question,
    number: u64,
    sent_at: f64,
}

/// What a call that has ended asks for.
#[derive(Default)]
pub struct FollowUp {
    pub next_call: Option<Urgency>,
    /// For [`SharedKey::renew`], once the lease has lapsed or the slots must be stated again.
    pub renewal: Option<u64>,
}

impl Call {
    fn is_for(&self, waiter: &Waiter) -> bool {
        waiter.call == Some(self.number)
    }

    fn renews_lease(&self) -> bool {
        self.question.want != LEASE_UNCHANGED
    }
}

impl SharedKey {
    /// Decides a request while Redis answers. Also returns how soon it should be called, if it newly should be.
    pub fn take(
        &mut self,
        own: &mut Own,
        mut claim: Claim,
        now: Now,
        mode: Mode,
    ) -> (Step, Option<Urgency>) {
        let cost = claim.mark.amount;
        if let Some(remaining) = self.known_refusal(own, cost, now) {
            return (
                Step::Decided(self.refuse(own, &claim, now, LimitStore::Redis, remaining)),
                None,
            );
        }
        if mode.is_rejoining && mode.nodes > 1.0 {
            self.prepare_share(own, cost, now, mode);
            if let Err(refusal) = self.take_from_share(own, &mut claim, now) {
                return (Step::Decided(refusal), None);
            }
        } else {
            self.drop_unused_share(now);
        }
        self.lease.demand += cost;
        if let Some(decision) = self.spend_lease(own, &claim, now) {
            let urgency = if self.lease.is_running_out(cost) {
                self.want(Urgency::Soon)
            } else {
                None
            };
            return (Step::Decided(decision), urgency);
        }
        let (reply, decision) = oneshot::channel();
        self.last_waiter += 1;
        self.waiters.push(Waiter {
            serial: self.last_waiter,
            call: None,
            claim,
            reply,
        });
        (
            Step::Waiting(self.last_waiter, decision),
            self.want(Urgency::Now),
        )
    }

    fn spend_lease(&mut self, own: &Own, claim: &Claim, now: Now) -> Option<Decision> {
        if !self.lease.spend(claim.mark.amount, now) {
            return None;
        }
        Some(claim.admit(
            LimitStore::Redis,
            self.lease.stamp,
            0.0,
            self.remaining(own, now.steady, 0.0, 0.0),
        ))
    }

    /// What remains of the fleet's limit, with `granted` still to be handed out.
    fn remaining(&self, own: &Own, now: f64, granted: f64, wanted: f64) -> Remaining {
        let held = granted + self.lease.tokens + self.returning;
        let mut remaining = self
            .snapshot
            .remaining(own.limit.capacity(), now, held, wanted);
        if wanted > 0.0 && self.snapshot.leased_to_others > 0.0 {
            remaining.wait = remaining.wait.min(LEASE_LIFE);
        }
        remaining
    }

    pub fn known_refusal(&self, own: &Own, cost: f64, now: Now) -> Option<Remaining> {
        let snapshot = &self.snapshot;
        let is_fresh = snapshot.is_current
            && now.steady < (snapshot.asked_at + MAX_REFUSAL_AGE).min(snapshot.clear_at);
        if !is_fresh || snapshot.left + self.lease.tokens + self.returning >= cost {
            return None;
        }
        Some(self.remaining(own, now.steady, 0.0, cost)).filter(|remaining| remaining.left < cost)
    }

    fn refuse(
        &mut self,
        own: &mut Own,
        claim: &Claim,
        now: Now,
        store: LimitStore,
        remaining: Remaining,
    ) -> Decision {
        self.cancel(own, claim, now);
        Decision {
            ticket: None,
            remaining,
            store,
        }
    }

    fn cancel(&mut self, own: &mut Own, claim: &Claim, now: Now) {
        own.remove(claim.mark, now);
        if let (Some(share), Some(stamp)) = (&mut self.share, claim.share_stamp) {
            share.give_back(
                Mark {
                    stamp,
                    amount: claim.mark.amount,
                },
                now,
            );
        }
    }

    /// Notes that a call is wanted. Returns the urgency if the key must now be queued for one.
    fn want(&mut self, urgency: Urgency) -> Option<Urgency> {
        if self.wanted >= Some(urgency) {
            return None;
        }
        self.wanted = Some(urgency);
        self.wanted
    }

    /// Wants a call if none has been made since `call`, to return the lease or state the slots again.
    pub fn renew(&mut self, call: u64) -> Option<Urgency> {
        if call == self.last_call {
            self.want(Urgency::Soon)
        } else {
            None
        }
    }

    /// Wants a call that hands everything back, before the node stops.
    pub fn release(&mut self, now: Now) -> Option<Urgency> {
        self.lease.end();
        self.lease.demand = 0.0;
        let was_wanted = self.wanted.take().is_some();
        if was_wanted || self.lease.tokens > 0.0 || self.owed(now) > 0.0 {
            self.want(Urgency::Now)
        } else {
            None
        }
    }

    pub fn give_back(&mut self, own: &Own, ticket: &Ticket, now: Now) -> Option<Urgency> {
        if own.holds_slots() {
            return self.want(Urgency::Now);
        }
        let amount = ticket.own.amount;
        if let (Some(share), Some(stamp)) = (&mut self.share, ticket.share_stamp) {
            if ticket.store == LimitStore::Local {
                share.change_debt(-amount);
            }
            share.give_back(Mark { stamp, amount }, now);
        }
        if ticket.store != LimitStore::Redis {
            return None;
        }
        self.send_back(Mark {
            stamp: ticket.stamp,
            amount,
        });
        self.want(Urgency::Now)
    }

    fn send_back(&mut self, mark: Mark) {
        self.returns.push(mark);
        self.returning += mark.amount;
    }

    /// Takes out a request whose client has left, if it has not been served.
    pub fn withdraw(&mut self, own: &mut Own, serial: u64, now: Now) {
        if let Ok(at) = self
            .waiters
            .binary_search_by_key(&serial, |waiter| waiter.serial)
        {
            let waiter = self.waiters.remove(at);
            self.cancel(own, &waiter.claim, now);
        }
    }

    /// Begins a call, if one is wanted. `redis_now` is the time on Redis's clock, as far as the node can tell.
    pub fn ask(&mut self, own: &mut Own, now: Now, redis_now: f64, mode: Mode) -> Option<Call> {
        self.wanted.take()?;
        let time = own.advance(now);
        let mut question = Question::about(&own.limit, time);
        question.action = Action::Take;
        self.last_call += 1;
        for waiter in self
            .waiters
            .iter_mut()
            .filter(|waiter| waiter.call.is_none())
        {
            waiter.call = Some(self.last_call);
            question.need += waiter.claim.mark.amount;
        }
        question.seen = self.snapshot.still_in_use(own.limit.kind(), now);
        question.seen_at = self.snapshot.redis_time;
        question.seen_until = self.snapshot.redis_clear_at;
        question.want = LEASE_UNCHANGED;
        if !self.lease.is_renewing {
            let (want, unused) = self
                .lease
                .begin_renewal(&own.limit, question.need > 0.0, now);
            question.want = want;
            if let Some(mut unused) = unused {
                // Tokens that came back by themselves in an outage must not come off the debts.
                if self.share.is_some() {
                    unused.amount = unused.amount.min(question.seen.floor());
                }
                self.send_back(unused);
            }
        }
        question.keep = self.lease.tokens;
        if own.holds_slots() {
            question.keep = own.usage.count - question.need;
            question.parameters[0] = self.last_call as f64;
        }
        question.returns = std::mem::take(&mut self.returns);
        self.add_recovery(&mut question, own, now, redis_now, mode);
        self.calls_in_flight += 1;
        Some(Call {
            question,
            number: self.last_call,
            sent_at: now.steady,
        })
    }

    fn end_call(&mut self, call: &Call) {
        self.calls_in_flight = self.calls_in_flight.saturating_sub(1);
        let returned: f64 = call.question.returns.iter().map(|mark| mark.amount).sum();
        self.returning = (self.returning - returned).max(0.0);
    }

    /// Ends a call by serving its waiters, in order.
    pub fn on_reply(&mut self, own: &mut Own, call: &Call, answer: &Answer, now: Now) -> FollowUp {
        self.end_call(call);
        if answer.left == LOG_NEEDED {
            return self.ask_again_with_log(call);
        }
        self.note_payment(call, true);
        let was_overtaken = call.number < self.last_answered;
        self.last_answered = self.last_answered.max(call.number);
        // Of calls that overlapped, Redis's clock says which it had last.
        let is_latest = call.number > self.last_call_before_reset
            && (call.sent_at >= self.snapshot.answered_at
                || answer.time >= self.snapshot.redis_time);
        if is_latest {
            self.snapshot = RemoteSnapshot::new(answer, call.sent_at, now);
        }
        let mut stamps = answer.stamps.as_slice();
        if call.renews_lease() {
            let stamp = if answer.leased > 0.0 {
                stamps.split_off_last()
            } else {
                None
            };
            self.lease.renew(
                stamp.map(|&stamp| Mark {
                    stamp,
                    amount: answer.leased,
                }),
                call.sent_at,
            );
        }
        self.serve_waiters(own, call, answer, stamps, now);
        if is_latest {
            self.snapshot.own = (own.usage.count - self.unconfirmed(now)).max(0.0);
        }
        // A later call has counted this one's waiters as holding slots, or Redis has had the two in the wrong order.
        let misstated_slots =
            call.number < self.last_call && (answer.granted < call.question.need || was_overtaken);
        let has_news = !self.returns.is_empty() || (own.holds_slots() && misstated_slots);
        let next_call = if has_news {
            self.want(Urgency::Now)
        } else {
            None
        };
        if !has_news
            && !own.holds_slots()
            && self.waiters.iter().all(|waiter| waiter.call.is_some())
            && !self.knows_more(own, now)
        {
            // Those who wanted the next call have been served from the lease.
            self.wanted.take_if(|urgency| *urgency == Urgency::Now);
        }
        let holds_anything =
            self.lease.tokens > 0.0 || (own.holds_slots() && own.usage.count > 0.0);
        FollowUp {
            next_call,
            renewal: holds_anything.then_some(self.last_call),
        }
    }

    fn ask_again_with_log(&mut self, call: &Call) -> FollowUp {
        self.lease.is_renewing &= !call.renews_lease();
        self.snapshot.is_doubted = true;
        for waiter in self.waiters.iter_mut().filter(|waiter| call.is_for(waiter)) {
            waiter.call = None;
        }
        FollowUp {
            next_call: self.want(Urgency::Now),
            renewal: None,
        }
    }

    /// There is a stamp for each that was granted in a leaky bucket, and else one for all.
    fn serve_waiters(
        &mut self,
        own: &mut Own,
        call: &Call,
        answer: &Answer,
        stamps: &[f64],
        now: Now,
    ) {
        let mut granted = answer.granted;
        let is_one_by_one = own.limit.kind() == AlgorithmKind::LeakyBucket;
        let mut stamps = stamps.iter().copied().cycle();

        for waiter in std::mem::take(&mut self.waiters) {
            let claim = &waiter.claim;
            let cost = claim.mark.amount;
            let decision = if call.is_for(&waiter) && granted >= cost {
                granted -= cost;
                let stamp = stamps.next().unwrap_or_default();
                // A request keeps to the pace of the share too.
                let in_share = claim
                    .share_stamp
                    .map_or(0.0, |departure| own.delay(departure, now.steady));
                let delay = own.delay(stamp, answer.time).max(in_share);
                claim.admit(
                    LimitStore::Redis,
                    stamp,
                    delay,
                    self.remaining(own, call.sent_at, granted, 0.0),
                )
            } else if let Some(decision) = self.spend_lease(own, claim, now) {
                decision
            } else if call.is_for(&waiter) {
                let remaining = self.remaining(own, call.sent_at, granted, cost);
                self.refuse(own, claim, now, LimitStore::Redis, remaining)
            } else if waiter.call.is_none()
                && granted == 0.0
                && let Some(remaining) = self.known_refusal(own, cost, now)
            {
                self.refuse(own, claim, now, LimitStore::Redis, remaining)
            } else {
                self.waiters.push(waiter);
                continue;
            };
            waiter.reply.send(decision).ok();
        }
        // What nobody took goes back: a waiter left, or what was there did not cover its cost.
        while granted > 0.0 {
            let amount = if is_one_by_one { 1.0 } else { granted };
            self.send_back(Mark {
                stamp: stamps.next().unwrap_or_default(),
                amount,
            });
            granted -= amount;
        }
    }

    /// Ends a call that failed, and may have been applied or not. What it gave back is not sent again.
    pub fn on_failure(&mut self, own: &mut Own, call: &Call, now: Now, mode: Mode) -> FollowUp {
        self.end_call(call);
        self.note_payment(call, false);
        if call.renews_lease() {
            self.lease.is_renewing = false;
        }
        let admitted = self.decide_waiters_alone(own, now, mode, |waiter| call.is_for(waiter));
        if let Some(share) = self
            .share
            .as_mut()
            .filter(|share| !share.may_have_paid && !share.is_paying)
        {
            share.unsure += admitted;
        }
        // Redis may be back already.
        FollowUp {
            next_call: self.write_back(own, WriteBack::News, now),
            renewal: None,
        }
    }

    /// Stands in for a call that cannot be made.
    pub fn on_outage(&mut self, own: &mut Own, now: Now, mode: Mode) {
        self.wanted = None;
        self.decide_waiters_alone(own, now, mode, |waiter| waiter.call.is_none());
    }

    pub fn limit_changed(&mut self, own: &Own, now: Now) {
        self.snapshot.is_current = false;
        self.lease.end();
        if let Some(share) = &mut self.share {
            share.limit_changed(own, now);
        }
    }

    pub fn reset(&mut self) {
        self.snapshot = RemoteSnapshot::default();
        self.last_call_before_reset = self.last_call;
        self.lease.tokens = 0.0;
        self.share = None;
        self.returns.clear();
        self.returning = 0.0;
    }

    pub fn is_busy(&self) -> bool {
        self.calls_in_flight > 0 || !self.waiters.is_empty()
    }

    /// From 0 to 1, or above in debt.
    pub fn part_used(&mut self, own: &Own, now: Now) -> f64 {
        let of_share = self
            .share
            .as_mut()
            .filter(|_| !own.holds_slots())
            .map_or(0.0, |share| share.part_used(now));
        of_share
            .max(self.snapshot.still_in_use(own.limit.kind(), now) / own.limit.capacity().max(1.0))
    }

    pub fn is_idle(&self, now: Now) -> bool {
        self.wanted.is_none() && self.lease.is_idle(now)
    }

    pub fn size(&self) -> usize {
        size_of::<Self>().next_multiple_of(32) + self.share.as_deref().map_or(0, Share::size)
    }
}
