//! After an outage or a loss of data: paying Redis the node's debt, and restoring the counts that it may have lost.
//!
//! Both travel as the [`Recovery`] of an ordinary call. The heartbeat asks for those calls, through
//! [`SharedKey::write_back`], so that keys with no more requests make them too.

use super::query::{KeyQuery, Recovery};
use super::{SharedKey, Urgency, WriteBack};
use crate::limit::algorithm::{AlgorithmKind, Mark};
use crate::limit::decision::Mode;
use crate::limit::own_usage::OwnUsage;
use crate::limit::{Amount, Micros, Now};

/// A count that clears sooner is not worth writing back after an eviction.
const LONG_LIVED: Micros = Micros::from_secs(10.0);
/// A log goes to Redis in about this many parts, since each is a search there.
const MAX_MARKS_SENT: usize = 50;

impl SharedKey {
    /// Marks what Redis has reported since `redis_time` as something that it may have lost.
    pub fn doubt_since(&mut self, redis_time: Micros) {
        if self.snapshot.redis_time >= redis_time {
            self.snapshot.is_doubted = true;
        }
    }

    /// Whether the node knows something of the key that Redis does not, or may not.
    pub(super) fn has_unreported(&mut self, own: &OwnUsage, now: Now) -> bool {
        let snapshot = &self.snapshot;
        let may_be_lost =
            snapshot.is_doubted && snapshot.still_in_use(own.limit.kind(), now).is_positive();
        may_be_lost
            || self.owed(now).is_positive()
            || !self.returns.is_empty()
            || self.lease.has_expired_tokens(now)
    }

    /// Wants a call, if the key is one of `which`.
    pub fn write_back(&mut self, own: &OwnUsage, which: WriteBack, now: Now) -> Option<Urgency> {
        let holds_anything = if own.counts_slots() {
            own.usage.count.is_positive() || self.snapshot.own.is_positive()
        } else {
            self.lease.tokens.is_positive()
        };
        let is_long_lived =
            which == WriteBack::LongLived && self.snapshot.all_free_at > now.steady + LONG_LIVED;
        // The others have paid their debts since this node last asked, and its next share must allow for that.
        let share = self.share.as_ref();
        let is_behind = share.is_some_and(|share| !share.is_unused(now));
        if holds_anything || is_long_lived || is_behind || self.has_unreported(own, now) {
            self.want_call(Urgency::Soon)
        } else {
            None
        }
    }

    /// Adds to a query what Redis has missed, or may have lost.
    pub(super) fn add_recovery(
        &mut self,
        query: &mut KeyQuery,
        own: &OwnUsage,
        now: Now,
        redis_now: Micros,
        mode: Mode,
    ) {
        let is_paying = self.share.as_ref().is_some_and(|share| share.is_paying);
        let mut owed = if is_paying {
            Amount::ZERO
        } else {
            self.owed(now)
        };
        if owed.is_zero() && !self.snapshot.is_doubted {
            return;
        }
        let mut recovery = Recovery {
            is_doubted: self.snapshot.is_doubted,
            leased_to_others: self.snapshot.leased_to_others,
            ..Recovery::default()
        };

        let count_shows_lost_calls = self.count_shows_lost_calls(own, query, mode);
        if let Some(share) = &mut self.share
            && owed.is_positive()
        {
            share.is_paying = true;
            recovery.paid_total = self.owed_total;
            if count_shows_lost_calls {
                // Sent as seen and not as owed, it is charged only if Redis's count lacks it.
                let maybe_charged = share.maybe_charged.min(owed);
                recovery.is_doubted |= maybe_charged.is_positive();
                query.seen += maybe_charged;
                owed -= maybe_charged;
            }
        }

        if own.limit.kind() == AlgorithmKind::SlidingWindow {
            let confirmed = self.confirmed(own, now);
            // The share's window may be the longer one.
            let owed = owed.min(own.usage.count - self.waiting());
            let seen_log = self.snapshot.log(own, confirmed, mode.nodes, now);
            let owed_log: Vec<_> = own.log_between(confirmed, confirmed + owed).collect();
            let shift = redis_now - now.steady + own.limit.window();
            recovery.seen = log_for_redis(&seen_log, shift);
            recovery.owed = log_for_redis(&owed_log, shift);
            query.seen = Mark::total(&recovery.seen);
        } else if owed.is_positive() {
            // Only a quota's stamp matters, and that is the end of its period.
            recovery.owed.push(Mark::new(own.usage.time, owed));
        }
        query.recovery = Some(Box::new(recovery));
    }

    /// With nothing else to change Redis's count, that count shows whether a call that failed was applied.
    fn count_shows_lost_calls(&self, own: &OwnUsage, query: &KeyQuery, mode: Mode) -> bool {
        let is_only_caller = mode.nodes == 1.0
            && self.snapshot.leased_to_others.is_zero()
            && self.calls_in_flight == 0;
        let is_plain_count = matches!(
            own.limit.kind(),
            AlgorithmKind::TokenBucket | AlgorithmKind::Quota
        );
        is_only_caller && is_plain_count && query.seen.is_positive()
    }

    /// For every call that has a reply, whether it paid or not.
    pub(super) fn on_payment_answered(&mut self, query: &KeyQuery) {
        let Some(share) = &mut self.share else { return };
        share.is_stale = true;
        if let Some(paid_total) = query.paid_total() {
            share.settle(self.owed_total - paid_total);
        }
    }

    pub(super) fn on_payment_failed(&mut self, query: &KeyQuery) {
        if let Some(share) = &mut self.share
            && query.paid_total().is_some()
        {
            share.is_paying = false;
            share.may_have_paid = true;
        }
    }
}

/// A log, newest first and in fewer parts. Each part counts as long as its newest mark does, and `shift` turns that
/// mark's stamp into the time on Redis's clock when it leaves the window.
fn log_for_redis(log: &[Mark], shift: Micros) -> Vec<Mark> {
    let merge = |part: &[Mark]| {
        let stamps = part.iter().map(|mark| mark.stamp);
        let newest = stamps.fold(Micros(f64::MIN), Micros::max);
        Mark::new(newest + shift, Mark::total(part))
    };
    let marks_per_part = log.len().div_ceil(MAX_MARKS_SENT).max(1);
    log.rchunks(marks_per_part).map(merge).collect()
}
