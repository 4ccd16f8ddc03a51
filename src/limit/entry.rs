//! All that a node has of one bucket, and the first step of each decision.
//!
//! The node's own traffic is always put through the algorithm first. If that alone is over the limit, so is the
//! fleet's, and Redis is not asked. It also makes one node with Redis decide exactly as it would in memory.

use std::sync::Arc;

use super::algorithm::{Attempt, Limit, Mark, Usage};
use super::clock::Now;
use super::decision::{DecidedBy, Decision, LocalAdmission, Mode, TakeResult, Ticket};
use super::own_usage::OwnUsage;
use super::shared::{SharedKey, Urgency};
use super::spending::Spending;
use super::units::Amount;

pub struct Entry {
    pub own: OwnUsage,
    /// Made when it is first needed, so a gateway with no Redis never has one.
    pub shared: Option<Box<SharedKey>>,
}

impl Entry {
    pub fn new(limit: &Limit) -> Self {
        let own = OwnUsage {
            limit: limit.clone(),
            usage: Usage::default(),
        };
        Self { own, shared: None }
    }

    pub fn use_limit(&mut self, limit: &Limit, now: Now) {
        if Arc::ptr_eq(&self.own.limit, limit) {
            return;
        }
        // The time until now passed under the old limit.
        let time = self.own.advance(now);
        let before = std::mem::replace(&mut self.own.limit, limit.clone());
        let Some(shared) = &mut self.shared else {
            return;
        };
        // A reload, and each route that shares the limiter's name, makes the same limit anew.
        let has_changed = before.capacity() != limit.capacity()
            || before.parameters(time) != limit.parameters(time);
        if has_changed {
            shared.limit_changed(&self.own, now);
        }
    }

    /// Decides a request, or lets it wait. With an urgency, the caller must queue the key for a call to Redis.
    pub fn take(&mut self, cost: Amount, now: Now, mode: Mode) -> (TakeResult, Option<Urgency>) {
        let own = &mut self.own;
        let time = own.limit.time(now);
        let Attempt { stamp, remaining } = own.limit.take(&mut own.usage, time, cost);
        let Some(stamp) = stamp else {
            let refusal = Decision::refusal(mode.store, remaining);
            return (TakeResult::Decided(refusal), None);
        };
        let claim = LocalAdmission {
            mark: Mark::new(stamp, cost),
            remaining,
            share_stamp: None,
        };
        if mode.store == DecidedBy::Memory {
            let admission = claim.admit(mode.store, stamp, own.delay(stamp, time), remaining);
            return (TakeResult::Decided(admission), None);
        }
        let shared = self.shared.get_or_insert_default();
        if mode.store == DecidedBy::Redis {
            return shared.take(own, claim, now, mode);
        }
        let decision = shared.take_in_outage(own, claim, now, mode);
        (TakeResult::Decided(decision), None)
    }

    /// Whether a request would be refused without a call to Redis.
    pub fn is_drained(&mut self, cost: Amount, now: Now) -> bool {
        self.own.advance(now);
        if self.own.limit.left(&self.own.usage) < cost {
            return true;
        }
        self.shared
            .as_ref()
            .is_some_and(|shared| shared.cached_refusal(&self.own, cost, now).is_some())
    }

    pub fn give_back(&mut self, ticket: &Ticket, now: Now) -> Option<Urgency> {
        self.own.remove(ticket.own, now);
        self.shared.as_mut()?.give_back(&self.own, ticket, now)
    }

    /// Counts `amount` whatever is left.
    pub fn charge(
        &mut self,
        amount: Amount,
        now: Now,
        mode: Mode,
        urgency: Urgency,
    ) -> (Ticket, Option<Urgency>) {
        if mode.store == DecidedBy::Memory {
            return (Ticket::counted(self.own.add(amount, now), mode.store), None);
        }
        let shared = self.shared.get_or_insert_default();
        shared.charge(&mut self.own, amount, now, mode, urgency)
    }

    /// Gives back the unused part of a reservation.
    pub fn refund(&mut self, unused: &Ticket, now: Now) -> Option<Urgency> {
        self.own.remove(unused.own, now);
        self.shared.as_mut()?.refund(&self.own, unused, now)
    }

    /// Requests in flight are a fact, so a reset leaves them.
    pub fn reset(&mut self) {
        if self.own.counts_slots() {
            return;
        }
        self.own.usage = Usage::default();
        if let Some(shared) = &mut self.shared {
            shared.reset();
        }
    }

    /// What to keep on disk of a quota.
    pub fn spending(&mut self, now: Now) -> Spending {
        self.own.advance(now);
        let ends = self.own.usage.time;
        match &mut self.shared {
            Some(shared) => shared.spending(ends, now),
            None => Spending {
                ends,
                spent: self.own.usage.count,
                ..Spending::default()
            },
        }
    }

    /// Counts what another process has spent of a quota since the last import, and takes on what it has seen.
    pub fn import(&mut self, other: Spending, now: Now, mode: Mode) {
        self.own.advance(now);
        if mode.store == DecidedBy::Memory {
            self.own.usage.count = (self.own.usage.count + other.spent).at_least_zero();
        } else {
            let shared = self.shared.get_or_insert_default();
            shared.import(&mut self.own, other, now, mode);
        }
    }

    /// The process whose `spent` was imported has ended, so this one owes it to Redis.
    pub fn adopt(&mut self, spent: Amount, now: Now, mode: Mode) {
        if let Some(shared) = &mut self.shared
            && spent.is_positive()
        {
            shared.adopt(&mut self.own, spent, now, mode);
        }
    }

    /// Whether an import has taken a quota past its limit.
    pub fn is_overdrawn(&mut self, now: Now) -> bool {
        match &mut self.shared {
            Some(shared) => shared.is_overdrawn(now),
            None => self.own.usage.count > self.own.limit.capacity(),
        }
    }

    /// From 0, when evicting the key changes nothing, to 1 when it is drained. `None` when it must be kept.
    pub fn fraction_used(&mut self, now: Now) -> Option<f64> {
        self.own.advance(now);
        let mut is_busy = self.own.has_slots_in_use();
        let mut by_fleet = 0.0;
        if let Some(shared) = &mut self.shared {
            is_busy |= shared.is_busy();
            by_fleet = shared.fraction_used(&self.own, now);
        }
        if is_busy {
            return None;
        }
        let by_node = self.own.limit.fraction_of(self.own.usage.count);
        Some(by_node.max(by_fleet))
    }

    pub fn is_idle(&mut self, now: Now) -> bool {
        let is_unused = self.fraction_used(now) == Some(0.0);
        let shared = self.shared.as_ref();
        is_unused && shared.is_none_or(|shared| shared.is_idle(now))
    }

    pub fn heap_size(&self) -> usize {
        let shared = self.shared.as_ref().map_or(0, |shared| shared.size());
        self.own.usage.heap_size() + shared
    }
}
