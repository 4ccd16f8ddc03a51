//! Requests wait, and leave at an even pace.
//!
//! `usage.time` is the next free departure, and the marks are the earlier ones that clients gave up, in order.
//! A stamp is a departure. The count includes the request that left last, until the next one may.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, AlgorithmKind, Limit, Mark, TokenBucket, Usage};
use crate::config::Rate;
use crate::limit::units::{Amount, Interval, Micros};

/// The part of an interval by which a place is free early. It absorbs the rounding of departures to the clock's precision.
const SLACK: Amount = Amount(1e-3);

pub struct LeakyBucket {
    pub rate: Rate,
    /// How many may wait.
    pub places: Amount,
}

impl LeakyBucket {
    fn interval(&self) -> Interval {
        Interval(self.rate.interval())
    }

    /// The departures that are booked from `now` on, those that were given up included.
    fn booked(&self, usage: &Usage, now: Micros) -> Amount {
        (usage.time - now) / self.interval()
    }

    fn recount(&self, usage: &mut Usage, now: Micros) {
        let booked = (self.booked(usage, now) - SLACK).ceil();
        usage.count = (booked - given_up(usage)).at_least_zero();
    }
}

fn given_up(usage: &Usage) -> Amount {
    Amount(usage.marks.len() as f64)
}

impl Algorithm for LeakyBucket {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::LeakyBucket
    }

    fn capacity(&self) -> Amount {
        self.places + Amount::ONE
    }

    fn parameters(&self, _: Micros) -> [f64; 2] {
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

    fn grace(&self, amount: Amount) -> Limit {
        TokenBucket::new(self.rate, Amount::ZERO).grace(amount)
    }

    fn advance(&self, usage: &mut Usage, now: Micros) {
        usage.time = usage.time.max(now);
        while usage.marks.pop_front_if(|free| free.stamp < now).is_some() {}
        self.recount(usage, now);
    }

    fn add(&self, usage: &mut Usage, now: Micros, amount: Amount) -> Micros {
        let departure = if amount == Amount::ONE
            && let Some(free) = usage.marks.pop_front()
        {
            free.stamp
        } else {
            let next_free = usage.time;
            usage.time += amount * self.interval();
            next_free
        };
        self.recount(usage, now);
        departure
    }

    fn remove(&self, usage: &mut Usage, now: Micros, mark: Mark) {
        if (now..usage.time).contains(&mark.stamp) {
            let index = usage.marks.partition_point(|free| free.stamp < mark.stamp);
            usage.marks.insert(index, mark);
            self.recount(usage, now);
        }
    }

    fn in_use(&self, usage: &Usage, now: Micros) -> Amount {
        (self.booked(usage, now) - given_up(usage)).at_least_zero()
    }

    fn time_until(&self, usage: &Usage, now: Micros, level: Amount) -> Micros {
        if usage.count <= level {
            return Micros::ZERO;
        }
        let still_booked = if level.is_zero() {
            Amount::ZERO
        } else {
            level + given_up(usage) + SLACK
        };
        (usage.time - now - still_booked * self.interval()).at_least_zero()
    }
}

impl fmt::Display for LeakyBucket {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}, {} waiting", self.rate, self.places)
    }
}
