//! The part of [`SharedKey`] for bad weather: deciding alone, paying Redis afterwards, and starting again from disk.

use super::share::{Share, Unreported};
use super::snapshot::RemoteSnapshot;
use super::{Call, SharedKey, Urgency, Waiter};
use crate::limit::Now;
use crate::limit::algorithm::{AlgorithmKind, Mark, Remaining};
use crate::limit::clock::SECOND;
use crate::limit::entry::{Claim, Decision, LimitStore, Mode, Own, Spending};
use crate::limit::shared::question::{Question, Recovery};

/// A count that clears sooner is not worth writing back after an eviction.
const LONG_LIVED: f64 = 10.0 * SECOND;
/// A log goes to Redis in about this many parts, since each is a search there.
const MAX_MARKS_SENT: usize = 50;

/// Which keys call Redis although no request asks them to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteBack {
    /// Those that know something that Redis does not, or may not.
    News,
    /// Also those that stay in use for long, since Redis may have evicted them.
    LongLived,
}

impl SharedKey {
    /// Decides a request while Redis is away.
    pub fn take_alone(&mut self, own: &mut Own, claim: Claim, now: Now, mode: Mode) -> Decision {
        self.begin_alone(own, claim.mark.amount, now, mode);
        self.decide_alone(own, claim, now, mode)
    }

    /// What remains of the node's share, if it enforces one. It changes no decision.
    pub fn remaining_alone(&mut self, own: &mut Own, now: Now, mode: Mode) -> Option<Remaining> {
        if mode.store != LimitStore::Local || own.holds_slots() {
            return None;
        }
        if let Some(share) = self.share.as_mut().filter(|share| !share.is_stale) {
            return Some(share.remaining(now));
        }
        Some(self.new_share(own, 0.0, now, mode).remaining(now))
    }

    /// Returns the amount admitted.
    pub(super) fn decide_waiters_alone(
        &mut self,
        own: &mut Own,
        now: Now,
        mode: Mode,
        is_chosen: impl Fn(&Waiter) -> bool,
    ) -> f64 {
        if !self.waiters.iter().any(&is_chosen) {
            return 0.0;
        }
        self.begin_alone(own, 0.0, now, mode);
        let chosen: Vec<_> = self
            .waiters
            .extract_if(.., |waiter| is_chosen(waiter))
            .collect();
        let mut admitted = 0.0;
        for waiter in chosen {
            let cost = waiter.claim.mark.amount;
            let decision = self.decide_alone(own, waiter.claim, now, mode);
            if decision.ticket.is_some() {
                admitted += cost;
            }
            waiter.reply.send(decision).ok();
        }
        admitted
    }

    /// `claimed` is the cost of a request that is being decided, and is not among the waiters.
    fn begin_alone(&mut self, own: &mut Own, claimed: f64, now: Now, mode: Mode) {
        if mode.store != LimitStore::Local {
            return;
        }
        self.prepare_share(own, claimed, now, mode);
        if self.share.as_ref().is_some_and(|share| share.is_stale) {
            self.renew_share(own, claimed, now, mode);
        }
    }

    fn decide_alone(&mut self, own: &mut Own, mut claim: Claim, now: Now, mode: Mode) -> Decision {
        if mode.store != LimitStore::Local {
            self.cancel(own, &claim, now);
            return Decision::unmetered(mode.store);
        }
        if claim.share_stamp.is_none()
            && let Err(refusal) = self.take_from_share(own, &mut claim, now)
        {
            return refusal;
        }
        if !own.holds_slots() {
            self.add_debt(claim.mark.amount);
        }
        let delay = claim
            .share_stamp
            .map_or(0.0, |departure| own.delay(departure, now.steady));
        claim.admit(LimitStore::Local, 0.0, delay, claim.remaining)
    }

    fn add_debt(&mut self, amount: f64) {
        if let Some(share) = &mut self.share {
            share.change_debt(amount);
            self.owed_total += amount;
        }
    }

    pub(super) fn prepare_share(&mut self, own: &mut Own, claimed: f64, now: Now, mode: Mode) {
        self.drop_unused_share(now);
        if self
            .share
            .as_ref()
            .is_none_or(|share| share.nodes != mode.nodes)
        {
            self.renew_share(own, claimed, now, mode);
        }
    }

    fn renew_share(&mut self, own: &mut Own, claimed: f64, now: Now, mode: Mode) {
        let fresh = self.new_share(own, claimed, now, mode);
        match &mut self.share {
            Some(share) => share.renew(fresh, now),
            None => self.share = Some(Box::new(fresh)),
        }
    }

    fn new_share(&mut self, own: &mut Own, claimed: f64, now: Now, mode: Mode) -> Share {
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

    pub(super) fn take_from_share(
        &mut self,
        own: &mut Own,
        claim: &mut Claim,
        now: Now,
    ) -> Result<(), Decision> {
        let Some(share) = &mut self.share else {
            return Ok(());
        };
        let (stamp, remaining) = share.take(own, &self.snapshot, claim.mark.amount, now);
        if stamp.is_none() {
            return Err(self.refuse(own, claim, now, LimitStore::Local, remaining));
        }
        claim.share_stamp = stamp;
        claim.remaining = claim.remaining.tighter(remaining);
        Ok(())
    }

    pub(super) fn owed(&mut self, now: Now) -> f64 {
        self.share.as_mut().map_or(0.0, |share| share.owed(now))
    }

    /// How much of the node's own count is not known to be in Redis. It is the newest.
    pub(super) fn unconfirmed(&mut self, now: Now) -> f64 {
        self.owed(now) + self.waiting()
    }

    fn waiting(&self) -> f64 {
        self.waiters
            .iter()
            .map(|waiter| waiter.claim.mark.amount)
            .sum()
    }

    /// Marks what Redis has reported since `redis_time` as something that it may have lost.
    pub fn doubt_since(&mut self, redis_time: f64) {
        self.snapshot.is_doubted |= self.snapshot.redis_time >= redis_time;
    }

    pub(super) fn knows_more(&mut self, own: &Own, now: Now) -> bool {
        let is_in_doubt =
            self.snapshot.is_doubted && self.snapshot.still_in_use(own.limit.kind(), now) > 0.0;
        is_in_doubt
            || self.owed(now) > 0.0
            || !self.returns.is_empty()
            || self.lease.has_lapsed(now)
    }

    pub fn write_back(&mut self, own: &Own, which: WriteBack, now: Now) -> Option<Urgency> {
        let holds_anything = match own.holds_slots() {
            true => own.usage.count > 0.0 || self.snapshot.own > 0.0,
            false => self.lease.tokens > 0.0,
        };
        let is_long_lived =
            which == WriteBack::LongLived && self.snapshot.clear_at > now.steady + LONG_LIVED;
        // The others have paid their debts since this node last asked, and its next share must allow for that.
        let is_behind = self
            .share
            .as_ref()
            .is_some_and(|share| !share.is_unused(now));
        if holds_anything || is_long_lived || is_behind || self.knows_more(own, now) {
            self.want(Urgency::Soon)
        } else {
            None
        }
    }

    /// Tells Redis what it has missed, or may have lost.
    pub(super) fn add_recovery(
        &mut self,
        question: &mut Question,
        own: &Own,
        now: Now,
        redis_now: f64,
        mode: Mode,
    ) {
        let is_paying = self.share.as_ref().is_some_and(|share| share.is_paying);
        let mut owed = if is_paying { 0.0 } else { self.owed(now) };
        if owed == 0.0 && !self.snapshot.is_doubted {
            return;
        }
        let mut recovery = Recovery {
            is_doubted: self.snapshot.is_doubted,
            leased_to_others: self.snapshot.leased_to_others,
            ..Recovery::default()
        };
        let kind = own.limit.kind();
        if let Some(share) = self.share.as_mut().filter(|_| owed > 0.0) {
            share.is_paying = true;
            recovery.paid_total = self.owed_total;
            // With nothing else to change the count, it shows whether the call that failed was applied.
            let is_alone =
                mode.nodes == 1.0 && recovery.leased_to_others == 0.0 && self.calls_in_flight == 0;
            if is_alone
                && question.seen > 0.0
                && matches!(kind, AlgorithmKind::TokenBucket | AlgorithmKind::Quota)
            {
                let unsure = share.unsure.min(owed);
                recovery.is_doubted |= unsure > 0.0;
                question.seen += unsure;
                owed -= unsure;
            }
        }
        if kind == AlgorithmKind::SlidingWindow {
            let confirmed = (own.usage.count - self.unconfirmed(now)).max(0.0);
            // The share's window may be the longer one.
            let owed = owed.min(own.usage.count - self.waiting());
            let shift = redis_now - now.steady + own.window();
            recovery.seen = for_redis(&self.snapshot.log(own, confirmed, mode.nodes, now), shift);
            recovery.owed = for_redis(
                &own.log_between(confirmed, confirmed + owed)
                    .collect::<Vec<_>>(),
                shift,
            );
            question.seen = recovery.seen.iter().map(|mark| mark.amount).sum();
        } else if owed > 0.0 {
            // Only a quota's stamp matters, and that is the end of its period.
            recovery.owed.push(Mark {
                stamp: own.usage.time,
                amount: owed,
            });
        }
        question.recovery = Some(Box::new(recovery));
    }

    pub(super) fn note_payment(&mut self, call: &Call, was_answered: bool) {
        let Some(share) = &mut self.share else { return };
        share.is_stale |= was_answered;
        let Some(payment) = call
            .question
            .recovery
            .as_ref()
            .filter(|recovery| recovery.paid_total > 0.0)
        else {
            return;
        };
        share.is_paying = false;
        share.may_have_paid = true;
        if was_answered {
            share.settle(self.owed_total - payment.paid_total);
        }
    }

    /// What to keep on disk of a quota whose period ends at `ends`.
    pub fn spending(&mut self, ends: f64, now: Now) -> Spending {
        let in_share = self
            .share
            .as_mut()
            .filter(|share| !share.is_unused(now))
            .map_or(0.0, |share| share.in_use(now));
        let snapshot = &self.snapshot;
        let seen =
            (snapshot.still_in_use(AlgorithmKind::Quota, now) - snapshot.leased_to_others).max(0.0);
        Spending {
            ends,
            seen,
            seen_at: snapshot.redis_time,
            spent: self.owed(now),
            in_share,
        }
    }

    /// Takes on what another process has seen of a quota. What it has spent comes off the share, but is its own debt.
    pub fn import(&mut self, own: &mut Own, other: Spending, now: Now, mode: Mode) {
        if other.seen > 0.0 && other.seen_at > self.snapshot.redis_time {
            self.snapshot = RemoteSnapshot {
                in_use: other.seen,
                clear_at: now.steady + (other.ends - now.wall),
                redis_time: other.seen_at,
                redis_clear_at: other.ends,
                is_doubted: true,
                ..RemoteSnapshot::default()
            };
            if let Some(share) = &mut self.share {
                share.is_stale = true;
            }
        }
        if other.spent != 0.0 || other.in_share > 0.0 {
            self.prepare_share(own, 0.0, now, mode);
        }
        if let Some(share) = &mut self.share {
            share.count_foreign(other.spent, other.in_share, now);
        }
    }

    /// Takes over the debt of a process that has ended.
    pub fn adopt(&mut self, own: &mut Own, spent: f64, now: Now, mode: Mode) {
        if self.share.is_none() {
            self.import(
                own,
                Spending {
                    spent,
                    ..Spending::default()
                },
                now,
                mode,
            );
        }
        self.add_debt(spent);
    }

    pub fn is_overdrawn(&mut self, now: Now) -> bool {
        self.share
            .as_mut()
            .is_some_and(|share| share.is_overdrawn(now))
    }
}

/// A log, newest first and in fewer parts. Each part counts as long as its newest mark, which `shift` puts on Redis's clock.
fn for_redis(log: &[Mark], shift: f64) -> Vec<Mark> {
    let merge = |part: &[Mark]| Mark {
        stamp: part.iter().map(|mark| mark.stamp).fold(f64::MIN, f64::max) + shift,
        amount: part.iter().map(|mark| mark.amount).sum(),
    };
    log.rchunks(log.len().div_ceil(MAX_MARKS_SENT).max(1))
        .map(merge)
        .collect()
}
