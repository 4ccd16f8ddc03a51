//! At most `max` in flight.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, AlgorithmKind, Limit, Usage};
use crate::limit::units::{Amount, Micros};

pub struct Concurrency {
    pub max: Amount,
}

impl Algorithm for Concurrency {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::Concurrency
    }

    fn capacity(&self) -> Amount {
        self.max
    }

    fn parameters(&self, _: Micros) -> [f64; 2] {
        [0.0; 2]
    }

    fn policy(&self) -> String {
        format!("q={};qu=\"concurrent-requests\"", self.max)
    }

    fn share(&self, nodes: f64) -> Limit {
        self.grace((self.max / nodes).ceil())
    }

    fn grace(&self, amount: Amount) -> Limit {
        Arc::new(Self { max: amount })
    }

    fn advance(&self, _: &mut Usage, _: Micros) {}

    /// Time frees no slot.
    fn time_until(&self, _: &Usage, _: Micros, _: Amount) -> Micros {
        Micros::ZERO
    }
}

impl fmt::Display for Concurrency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} in flight", self.max)
    }
}
