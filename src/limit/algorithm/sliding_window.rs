//! Never more than `limit` in any `window`. The marks are a log of what passed, oldest first.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{Algorithm, AlgorithmKind, Limit, Mark, Usage};
use crate::limit::units::{Amount, Micros};

const MAX_EXACT_LIMIT: Amount = Amount(1000.0);
/// A larger limit is logged in this many slices, each counted until its end has left the window.
const SLICES: f64 = 100.0;

pub struct SlidingWindow {
    pub limit: Amount,
    pub window: Duration,
}

impl SlidingWindow {
    /// Stamps are rounded up to a multiple of this.
    fn slice(&self) -> Micros {
        if self.limit > MAX_EXACT_LIMIT {
            (self.window() / SLICES).floor().max(Micros::ONE)
        } else {
            Micros::ONE
        }
    }
}

impl Algorithm for SlidingWindow {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::SlidingWindow
    }

    fn capacity(&self) -> Amount {
        self.limit
    }

    fn parameters(&self, _: Micros) -> [f64; 2] {
        [self.window().0, self.slice().0]
    }

    fn window(&self) -> Micros {
        Micros::from_secs(self.window.as_secs_f64())
    }

    fn policy(&self) -> String {
        super::policy(self.limit.0, self.window.as_secs_f64(), self.limit)
    }

    /// The window grows by as much as the limit is rounded up, so the shares add up in the long run.
    fn share(&self, nodes: f64) -> Limit {
        let limit = (self.limit / nodes).ceil();
        let stretch = self.fraction_of(limit * nodes).max(1.0);
        let stretched = Duration::try_from_secs_f64(self.window.as_secs_f64() * stretch);
        Arc::new(Self {
            limit,
            window: stretched.unwrap_or(self.window),
        })
    }

    fn grace(&self, amount: Amount) -> Limit {
        Arc::new(Self {
            limit: amount,
            ..*self
        })
    }

    fn advance(&self, usage: &mut Usage, now: Micros) {
        while let Some(gone) = usage
            .marks
            .pop_front_if(|mark| mark.stamp + self.window() <= now)
        {
            usage.count -= gone.amount;
        }
    }

    fn add(&self, usage: &mut Usage, now: Micros, amount: Amount) -> Micros {
        let slice = self.slice();
        let stamp = slice * (now / slice).ceil();
        usage.count += amount;
        if let Some(last) = usage.marks.back_mut()
            && last.stamp >= stamp
        {
            last.amount += amount;
            return last.stamp;
        }
        usage.marks.push_back(Mark::new(stamp, amount));
        stamp
    }

    fn remove(&self, usage: &mut Usage, _: Micros, mark: Mark) {
        let Ok(index) = usage
            .marks
            .binary_search_by(|logged| logged.stamp.0.total_cmp(&mark.stamp.0))
        else {
            return;
        };
        let amount = mark.amount.min(usage.marks[index].amount);
        usage.count -= amount;
        usage.marks[index].amount -= amount;
        if usage.marks[index].amount.is_zero() {
            usage.marks.remove(index);
        }
    }

    fn time_until(&self, usage: &Usage, now: Micros, level: Amount) -> Micros {
        if usage.count <= level {
            return Micros::ZERO;
        }
        let last_to_leave = if level.is_zero() {
            usage.marks.back()
        } else {
            let mut staying = usage.count;
            usage.marks.iter().find(|mark| {
                staying -= mark.amount;
                staying <= level
            })
        };
        last_to_leave.map_or(Micros::ZERO, |mark| mark.stamp + self.window() - now)
    }
}

impl fmt::Display for SlidingWindow {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} in any {:?}", self.limit, self.window)
    }
}
