//! Requests wait, and leave at an even pace.
//!
//! `usage.time` is the next free departure, and the marks are the earlier ones that clients gave up, in order.
//! A stamp is a departure. The count includes the request that left last, until the next one may.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, AlgorithmKind, Limit, Mark, TokenBucket, Usage};
use crate::config::Rate;

/// The part of an interval by which a place is free early. It absorbs the rounding of departures to the clock's precision.
const SLACK: f64 = 1e-3;

pub struct LeakyBucket {
    pub rate: Rate,
    /// How many may wait.
    pub places: f64,
}

impl LeakyBucket {
    fn recount(&self, usage: &mut Usage, now: f64) {
        usage.count = (((usage.time - now) / self.rate.interval() - SLACK).ceil()
            - usage.marks.len() as f64)
            .max(0.0);
    }
}

impl Algorithm for LeakyBucket {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::LeakyBucket
    }

    fn capacity(&self) -> f64 {
        self.places + 1.0
    }

    fn parameters(&self, _: f64) -> [f64; 2] {
        [self.rate.interval(), 0.0]
    }

    fn policy(&self) -> String {
        super::policy(self.rate.count, self.rate.period.as_secs_f64(), self.places)
    }

    fn share(&self, nodes: f64) -> Limit {
        Arc::new(Self {
            rate: self.rate.scaled(1.0 / nodes),
            places: (self.places / nodes).ceil(),
        })
    }

    fn grace(&self, amount: f64) -> Limit {
        TokenBucket::new(self.rate, 0.0).grace(amount)
    }

    fn advance(&self, usage: &mut Usage, now: f64) {
        usage.time = usage.time.max(now);
        while usage.marks.pop_front_if(|free| free.stamp < now).is_some() {}
        self.recount(usage, now);
    }

    fn add(&self, usage: &mut Usage, now: f64, amount: f64) -> f64 {
        let departure = match usage.marks.pop_front_if(|_| amount == 1.0) {
            Some(free) => free.stamp,
            None => {
                let next = usage.time + amount * self.rate.interval();
                std::mem::replace(&mut usage.time, next)
            }
        };
        self.recount(usage, now);
        departure
    }

    fn remove(&self, usage: &mut Usage, now: f64, mark: Mark) {
        if (now..usage.time).contains(&mark.stamp) {
            usage.marks.insert(
                usage.marks.partition_point(|free| free.stamp < mark.stamp),
                mark,
            );
            self.recount(usage, now);
        }
    }

    fn in_use(&self, usage: &Usage, now: f64) -> f64 {
        ((usage.time - now) / self.rate.interval() - usage.marks.len() as f64).max(0.0)
    }

    fn time_until(&self, usage: &Usage, now: f64, level: f64) -> f64 {
        let staying = if level == 0.0 {
            0.0
        } else {
            level + usage.marks.len() as f64 + SLACK
        };
        if usage.count <= level {
            0.0
        } else {
            (usage.time - now - staying * self.rate.interval()).max(0.0)
        }
    }
}

impl fmt::Display for LeakyBucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, {} waiting", self.rate, self.places)
    }
}
