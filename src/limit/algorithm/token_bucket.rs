//! `burst` at once, refilled continuously. `usage.time` is when the refill goes on.
//! What is charged beyond `burst`, after an outage, is a debt that puts that time in the future.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, AlgorithmKind, Limit, Mark, Usage};
use crate::config::Rate;

#[derive(Clone, Copy)]
pub struct TokenBucket {
    pub rate: Rate,
    pub burst: f64,
    interval: f64,
}

impl TokenBucket {
    pub fn new(rate: Rate, burst: f64) -> Self {
        Self {
            rate,
            burst,
            interval: rate.interval(),
        }
    }
}

impl Algorithm for TokenBucket {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::TokenBucket
    }

    fn capacity(&self) -> f64 {
        self.burst
    }

    fn parameters(&self, _: f64) -> [f64; 2] {
        [self.interval, self.leasable()]
    }

    fn policy(&self) -> String {
        super::policy(self.rate.count, self.rate.period.as_secs_f64(), self.burst)
    }

    fn share(&self, nodes: f64) -> Limit {
        Arc::new(Self::new(
            self.rate.scaled(1.0 / nodes),
            (self.burst / nodes).ceil(),
        ))
    }

    fn grace(&self, amount: f64) -> Limit {
        Arc::new(Self::new(
            Rate {
                count: amount,
                ..self.rate
            },
            amount,
        ))
    }

    fn slowed(&self, factor: f64) -> Option<Limit> {
        Some(Arc::new(Self::new(self.rate.scaled(factor), self.burst)))
    }

    fn with_burst(&self, burst: f64) -> Option<Limit> {
        Some(Arc::new(Self { burst, ..*self }))
    }

    fn advance(&self, usage: &mut Usage, now: f64) {
        usage.count =
            (usage.count.min(self.burst) - (now - usage.time).max(0.0) / self.interval).max(0.0);
        usage.time = usage.time.max(now);
    }

    fn add(&self, usage: &mut Usage, _: f64, amount: f64) -> f64 {
        usage.count += amount;
        if usage.count > self.burst + 1e-6 {
            usage.time += (usage.count - self.burst) * self.interval;
            usage.count = self.burst;
        }
        0.0
    }

    fn remove(&self, usage: &mut Usage, now: f64, mark: Mark) {
        let repaid = mark.amount.min((usage.time - now) / self.interval).max(0.0);
        usage.count = (usage.count - (mark.amount - repaid)).max(0.0);
        usage.time -= repaid * self.interval;
    }

    fn in_use(&self, usage: &Usage, now: f64) -> f64 {
        usage.count + (usage.time - now) / self.interval
    }

    fn time_until(&self, usage: &Usage, now: f64, level: f64) -> f64 {
        if usage.count > level {
            (usage.count - level) * self.interval + (usage.time - now)
        } else {
            0.0
        }
    }

    fn leasable(&self) -> f64 {
        (self.burst / 20.0).floor()
    }
}

impl fmt::Display for TokenBucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, burst {}", self.rate, self.burst)
    }
}
