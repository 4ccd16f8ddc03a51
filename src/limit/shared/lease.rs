//! Tokens that a node has taken from Redis ahead of the requests that will use them.

use crate::limit::Now;
use crate::limit::algorithm::{Limit, Mark};
use crate::limit::clock::SECOND;

/// How long a lease may be spent. Redis counts it for 5 s.
pub const LEASE_LIFE: f64 = 4.5 * SECOND;
/// A lease is meant to last this long.
const LEASE_SPAN: f64 = 3.0 * SECOND;
/// A lease is at most this many times the demand behind it, so that two requests close together lease little.
const MAX_GROWTH: f64 = 4.0;

#[derive(Default)]
pub struct Lease {
    pub tokens: f64,
    /// For a quota, the end of the period that the tokens are of. Else 0.
    pub stamp: f64,
    /// One call at a time renews it.
    pub is_renewing: bool,
    /// The cost of the requests since `asked_at`.
    pub demand: f64,
    asked_at: Option<f64>,
    size: f64,
    expires_at: f64,
}

impl Lease {
    pub fn is_live(&self, now: Now) -> bool {
        now.steady < self.expires_at && (self.stamp == 0.0 || now.wall < self.stamp)
    }

    pub fn has_lapsed(&self, now: Now) -> bool {
        self.tokens > 0.0 && !self.is_live(now)
    }

    pub fn spend(&mut self, cost: f64, now: Now) -> bool {
        let is_covered = self.tokens >= cost && self.is_live(now);
        if is_covered {
            self.tokens -= cost;
        }
        is_covered
    }

    pub fn is_running_out(&self, cost: f64) -> bool {
        !self.is_renewing && self.tokens < cost + (self.size / 16.0).floor()
    }

    /// Begins a renewal. Returns the lease to ask for, and what goes back first.
    pub fn begin_renewal(
        &mut self,
        limit: &Limit,
        has_waiters: bool,
        now: Now,
    ) -> (f64, Option<Mark>) {
        self.is_renewing = true;
        let demand = std::mem::take(&mut self.demand);
        let elapsed = self
            .asked_at
            .replace(now.steady)
            .map(|asked_at| (now.steady - asked_at).max(1.0));
        let growth = elapsed.map_or(0.0, |elapsed| (LEASE_SPAN / elapsed).min(MAX_GROWTH));
        let is_unused = self.has_lapsed(now) && !has_waiters;
        let want = if is_unused {
            0.0
        } else {
            (demand * growth).min(limit.leasable()).floor()
        };
        // Tokens that did not serve a waiter go back, so that Redis can serve it from all that there is.
        let goes_back = self.tokens > 0.0 && (has_waiters || want == 0.0 || !self.is_live(now));
        (
            want,
            goes_back.then(|| Mark {
                stamp: self.stamp,
                amount: std::mem::take(&mut self.tokens),
            }),
        )
    }

    /// Ends a renewal that was sent at `sent_at`.
    pub fn renew(&mut self, leased: Option<Mark>, sent_at: f64) {
        if let Some(leased) = leased {
            let kept = if leased.stamp == self.stamp {
                self.tokens
            } else {
                0.0
            };
            self.tokens = kept + leased.amount;
            self.stamp = leased.stamp;
        }
        self.size = self.tokens;
        self.expires_at = sent_at + LEASE_LIFE;
        self.is_renewing = false;
    }

    /// The tokens go back with the next call.
    pub fn end(&mut self) {
        self.expires_at = 0.0;
    }

    /// A key is remembered a little after its last call, since its demand sizes the next lease.
    pub fn is_idle(&self, now: Now) -> bool {
        self.asked_at
            .is_none_or(|asked_at| now.steady > asked_at + LEASE_LIFE + SECOND)
    }
}
