//! What a request has been charged by a limiter with a `cost`, for logs and usage reports.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Context;

/// Limiters may count in different units, so one of them speaks for the request.
#[derive(Clone, Copy, PartialEq)]
pub struct Charger {
    /// Tells a limiter that runs again, under Retry, from another.
    pub id: usize,
    /// Its cost comes from the response.
    pub is_measured: bool,
    /// It holds the allowance that a bill is compared with.
    pub is_quota: bool,
}

impl Charger {
    fn rank(self) -> (bool, bool) {
        (self.is_measured, self.is_quota)
    }
}

/// The sum of a request's charges. The response's body holds it too, since it settles the last of them.
#[derive(Clone, Default)]
pub struct CostTotal(Arc<AtomicU64>);

impl CostTotal {
    pub fn add(&self, cost: u64) {
        self.0.fetch_add(cost, Ordering::Relaxed);
    }
}

impl Context {
    /// What the request has cost, or `None` if no limiter with a `cost` admitted it.
    ///
    /// It is final once the route's future and the response have been dropped, whether the client stayed or not.
    pub(crate) fn cost(&self) -> Option<u64> {
        let (_, total) = self.state.get::<(Charger, CostTotal)>()?;
        Some(total.0.load(Ordering::Relaxed))
    }

    /// The total, if `charger` speaks for the request: the first of the highest rank does.
    pub(crate) fn cost_total(&mut self, charger: Charger) -> Option<CostTotal> {
        if let Some((first, total)) = self.state.get::<(Charger, CostTotal)>()
            && first.rank() >= charger.rank()
        {
            return (*first == charger).then(|| total.clone());
        }
        let total = CostTotal::default();
        self.state.insert((charger, total.clone()));
        Some(total)
    }
}
