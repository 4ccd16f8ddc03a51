//! `burst` at once, refilled continuously. `usage.time` is when the count was right.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, Kind, Limit, Usage};
use crate::config::Rate;

#[derive(Clone, Copy)]
pub struct TokenBucket {
    pub rate: Rate,
    pub burst: f64,
    interval: f64,
}

impl TokenBucket {
    pub fn new(rate: Rate, burst: f64) -> Self {
        Self { rate, burst, interval: rate.interval() }
    }

    /// The most that all nodes together may lease from a bucket of this size.
    pub fn leasable(burst: f64) -> f64 {
        (burst / 20.0).floor()
    }
}

impl Algorithm for TokenBucket {
    fn kind(&self) -> Kind {
        Kind::TokenBucket
    }

    fn capacity(&self) -> f64 {
        self.burst
    }

    fn parameters(&self, _: f64) -> [f64; 2] {
        [self.interval, Self::leasable(self.burst)]
    }

    fn policy(&self) -> String {
        super::policy(self.rate.count, self.rate.period.as_secs_f64())
    }

    fn share(&self, nodes: f64) -> Limit {
        Arc::new(Self::new(self.rate.scaled(1.0 / nodes), (self.burst / nodes).ceil()))
    }

    fn grace(&self, amount: f64) -> Limit {
        Arc::new(Self::new(Rate { count: amount, ..self.rate }, amount))
    }

    fn slowed(&self, factor: f64) -> Option<Limit> {
        Some(Arc::new(Self::new(self.rate.scaled(factor), self.burst)))
    }

    fn advance(&self, usage: &mut Usage, now: f64) {
        usage.count = (usage.count.min(self.burst) - (now - usage.time).max(0.0) / self.interval).max(0.0);
        usage.time = usage.time.max(now);
    }

    fn time_until(&self, usage: &Usage, _: f64, level: f64) -> f64 {
        (usage.count - level).max(0.0) * self.interval
    }
}

impl fmt::Display for TokenBucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, burst {}", self.rate, self.burst)
    }
}
