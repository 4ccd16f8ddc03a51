//! What a request must pay. It pays when its bill is dropped, so also when its client leaves.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Cost;
use crate::filter::limit::Rule;
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::{Amount, BucketId, Limits, Ticket};
use crate::message::Context;
use crate::message::cost::{Charger, CostTotal};

/// Puts one limiter's charge into the metric, and into the request's total.
struct Record {
    rule: Arc<Rule>,
    total: Option<CostTotal>,
}

impl Record {
    fn new(rule: &Arc<Rule>, ctx: &mut Context) -> Self {
        let charger = Charger {
            id: Arc::as_ptr(rule).addr(),
            is_measured: rule.is_measured(),
            is_quota: rule.kind() == AlgorithmKind::Quota,
        };
        Self {
            rule: rule.clone(),
            total: ctx.cost_total(charger),
        }
    }

    fn add(&self, cost: u64) {
        let kind = self.rule.kind().filter_name();
        let unit = self.rule.pricing.unit();
        self.rule.charged.with(&[kind, unit]).inc_by(cost);
        if let Some(total) = &self.total {
            total.add(cost);
        }
    }
}

/// For a cost that the response tells.
pub struct Bill {
    record: Record,
    limits: Arc<Limits>,
    reservations: Reservations,
    /// What it pays if it ends now.
    pub due: u64,
}

pub type Reservations = SmallVec<[(BucketId, Limit, Ticket); 1]>;

impl Bill {
    pub fn new(
        rule: &Arc<Rule>,
        limits: &Arc<Limits>,
        reservations: Reservations,
        ctx: &mut Context,
    ) -> Self {
        Self {
            record: Record::new(rule, ctx),
            limits: limits.clone(),
            reservations,
            due: 0,
        }
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        let cost = Amount(self.due as f64).min(Amount::MAX);
        for (id, limit, ticket) in &self.reservations {
            self.limits.settle(id, limit, ticket, cost);
        }
        self.record.add(cost.whole());
    }
}

/// For the costs that are numbers, which were taken in full.
pub struct StatedCosts(Vec<Record>);

impl StatedCosts {
    pub fn new(rules: &[Arc<Rule>], ctx: &mut Context) -> Self {
        let stated = rules
            .iter()
            .filter(|rule| matches!(rule.pricing, Cost::Stated(_)));
        Self(stated.map(|rule| Record::new(rule, ctx)).collect())
    }

    pub fn cancel(&mut self) {
        self.0.clear();
    }
}

impl Drop for StatedCosts {
    fn drop(&mut self) {
        for record in &self.0 {
            record.add(record.rule.cost.whole());
        }
    }
}
