//! At most `max` in flight.

use std::fmt;
use std::sync::Arc;

use super::{Algorithm, AlgorithmKind, Limit, Usage};

pub struct Concurrency {
    pub max: f64,
}

impl Algorithm for Concurrency {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::Concurrency
    }

    fn capacity(&self) -> f64 {
        self.max
    }

    fn parameters(&self, _: f64) -> [f64; 2] {
        [0.0; 2]
    }

    fn policy(&self) -> String {
        format!("q={};qu=\"concurrent-requests\"", self.max)
    }

    fn share(&self, nodes: f64) -> Limit {
        self.grace((self.max / nodes).ceil())
    }

    fn grace(&self, amount: f64) -> Limit {
        Arc::new(Self { max: amount })
    }

    fn advance(&self, _: &mut Usage, _: f64) {}

    /// Time frees no slot.
    fn time_until(&self, _: &Usage, _: f64, _: f64) -> f64 {
        0.0
    }
}

impl fmt::Display for Concurrency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} in flight", self.max)
    }
}
