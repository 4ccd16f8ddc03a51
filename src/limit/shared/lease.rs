//! Tokens that a node has taken from Redis ahead of the requests that will use them.

use super::LEASE_TTL;
use crate::limit::algorithm::{Limit, Mark};
use crate::limit::{Amount, Micros, Now};

/// A lease is sized to cover this much of the node's demand.
const TARGET_DURATION: Micros = Micros::from_secs(3.0);
/// A lease is at most this many times the demand behind it, so that two requests close together lease little.
const MAX_GROWTH: f64 = 4.0;
/// A lease is renewed when less than this fraction of it would be left after one more request.
const LOW_WATER: f64 = 1.0 / 16.0;

#[derive(Default)]
pub struct Lease {
    /// Those that are still unspent.
    pub tokens: Amount,
    /// For a quota, the end of the period that the tokens belong to. Otherwise zero.
    pub stamp: Micros,
    /// One call at a time renews it.
    pub is_renewing: bool,
    /// The cost of the requests since `asked_at`.
    pub demand: Amount,
    /// When the last renewal began.
    asked_at: Option<Micros>,
    /// The tokens that it had when that renewal ended.
    size: Amount,
    expires_at: Micros,
}

/// What a call says about the lease.
pub struct Renewal {
    /// How many tokens the node would like to hold, those that it has included.
    pub wanted: Amount,
    /// What goes back to Redis first.
    pub unused: Option<Mark>,
}

impl Lease {
    fn is_live(&self, now: Now) -> bool {
        let is_in_period = self.stamp.is_zero() || now.wall < self.stamp;
        now.steady < self.expires_at && is_in_period
    }

    pub fn has_expired_tokens(&self, now: Now) -> bool {
        self.tokens.is_positive() && !self.is_live(now)
    }

    /// Returns whether `cost` was there to spend.
    pub fn spend(&mut self, cost: Amount, now: Now) -> bool {
        let is_covered = self.tokens >= cost && self.is_live(now);
        if is_covered {
            self.tokens -= cost;
        }
        is_covered
    }

    pub fn is_running_low(&self, cost: Amount) -> bool {
        !self.is_renewing && self.tokens < cost + (self.size * LOW_WATER).floor()
    }

    pub fn begin_renewal(&mut self, limit: &Limit, has_waiters: bool, now: Now) -> Renewal {
        let wanted = if self.has_expired_tokens(now) && !has_waiters {
            Amount::ZERO
        } else {
            self.expected_demand(now).min(limit.leasable()).floor()
        };
        self.is_renewing = true;
        self.demand = Amount::ZERO;
        self.asked_at = Some(now.steady);

        // Tokens that did not serve a waiter go back, so that Redis can serve it from all that there is.
        let is_useless = has_waiters || wanted.is_zero() || !self.is_live(now);
        let mut unused = None;
        if is_useless && self.tokens.is_positive() {
            unused = Some(Mark::new(self.stamp, self.tokens));
            self.tokens = Amount::ZERO;
        }
        Renewal { wanted, unused }
    }

    /// The demand in [`TARGET_DURATION`], at its rate since the last renewal.
    fn expected_demand(&self, now: Now) -> Amount {
        let Some(asked_at) = self.asked_at else {
            return Amount::ZERO;
        };
        let elapsed = (now.steady - asked_at).max(Micros::ONE);
        self.demand * (TARGET_DURATION / elapsed).min(MAX_GROWTH)
    }

    /// Adds what Redis has leased. The lease's time runs from `sent_at`, so it ends before Redis's entry for it does.
    pub fn end_renewal(&mut self, leased: Option<Mark>, sent_at: Micros) {
        if let Some(leased) = leased {
            // Tokens of a quota's earlier period are worth nothing.
            if leased.stamp != self.stamp {
                self.tokens = Amount::ZERO;
            }
            self.tokens += leased.amount;
            self.stamp = leased.stamp;
        }
        self.size = self.tokens;
        self.expires_at = sent_at + LEASE_TTL;
        self.is_renewing = false;
    }

    /// The tokens go back with the next call.
    pub fn expire(&mut self) {
        self.expires_at = Micros::ZERO;
    }

    /// A key is remembered a little after its last call, since its demand sizes the next lease.
    pub fn is_idle(&self, now: Now) -> bool {
        self.asked_at
            .is_none_or(|asked_at| now.steady > asked_at + LEASE_TTL + Micros::SECOND)
    }
}
