//! `burst` at once, refilled continuously. `usage.time` is when the refill goes on.
//! What is charged beyond `burst`, after an outage or a response, is a debt that puts that time in the future.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, AlgorithmKind, Limit, Mark, Usage};
use crate::config::Rate;
use crate::limit::units::{Amount, Interval, Micros};

/// All nodes together may lease the burst divided by this.
const LEASE_DIVISOR: f64 = 20.0;
/// An excess under this is rounding, and no debt.
const MIN_DEBT: Amount = Amount(1e-6);

#[derive(Clone, Copy)]
pub struct TokenBucket {
    pub rate: Rate,
    pub burst: Amount,
    interval: Interval,
}

impl TokenBucket {
    pub fn new(rate: Rate, burst: Amount) -> Self {
        Self {
            rate,
            burst,
            interval: Interval(rate.interval()),
        }
    }
}

impl Algorithm for TokenBucket {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::TokenBucket
    }

    fn capacity(&self) -> Amount {
        self.burst
    }

    fn parameters(&self, _: Micros) -> [f64; 2] {
        [self.interval.0, self.leasable().0]
    }

    fn policy(&self) -> String {
        super::policy(self.rate.count, self.rate.period.as_secs_f64(), self.burst)
    }

    fn share(&self, nodes: f64) -> Limit {
        let rate = self.rate.scaled(1.0 / nodes);
        Arc::new(Self::new(rate, (self.burst / nodes).ceil()))
    }

    fn grace(&self, amount: Amount) -> Limit {
        let rate = Rate {
            count: amount.0,
            ..self.rate
        };
        Arc::new(Self::new(rate, amount))
    }

    fn slowed(&self, factor: f64) -> Option<Limit> {
        Some(Arc::new(Self::new(self.rate.scaled(factor), self.burst)))
    }

    fn with_burst(&self, burst: Amount) -> Option<Limit> {
        Some(Arc::new(Self { burst, ..*self }))
    }

    fn advance(&self, usage: &mut Usage, now: Micros) {
        let refilled = (now - usage.time).at_least_zero() / self.interval;
        usage.count = (usage.count.min(self.burst) - refilled).at_least_zero();
        usage.time = usage.time.max(now);
    }

    fn add(&self, usage: &mut Usage, _: Micros, amount: Amount) -> Micros {
        usage.count += amount;
        if usage.count > self.burst + MIN_DEBT {
            usage.time += (usage.count - self.burst) * self.interval;
            usage.count = self.burst;
        }
        Micros::ZERO
    }

    fn remove(&self, usage: &mut Usage, now: Micros, mark: Mark) {
        // A debt is paid off first.
        let debt = (usage.time - now) / self.interval;
        let repaid = mark.amount.min(debt).at_least_zero();
        usage.count = (usage.count - (mark.amount - repaid)).at_least_zero();
        usage.time -= repaid * self.interval;
    }

    fn in_use(&self, usage: &Usage, now: Micros) -> Amount {
        usage.count + (usage.time - now) / self.interval
    }

    fn time_until(&self, usage: &Usage, now: Micros, level: Amount) -> Micros {
        if usage.count > level {
            (usage.count - level) * self.interval + (usage.time - now)
        } else {
            Micros::ZERO
        }
    }

    fn leasable(&self) -> Amount {
        (self.burst / LEASE_DIVISOR).floor()
    }
}

impl fmt::Display for TokenBucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, burst {}", self.rate, self.burst)
    }
}
