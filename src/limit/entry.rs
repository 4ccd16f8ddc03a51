//! One key's state on this node, and the decision for one request.
//!
//! The node's own traffic is always put through the algorithm first. If that alone is over the limit, so is the
//! fleet's, and Redis is not asked. It also makes one node with Redis decide exactly as it would in memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Now;
use super::algorithm::{AlgorithmKind, Limit, Mark, Remaining, Usage};
use super::shared::{SharedKey, Urgency};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitStore {
    Memory,
    Redis,
    /// Redis is down, and the node enforces its share.
    Local,
    /// Redis is down, and `on-failure` is `allow`.
    Allow,
    /// Redis is down, and `on-failure` is `deny`.
    Deny,
}

impl LimitStore {
    pub fn name(self) -> &'static str {
        ["memory", "redis", "local", "allow", "deny"][self as usize]
    }
}

/// Where a key's decisions are made at the moment.
#[derive(Clone, Copy)]
pub struct Mode {
    pub store: LimitStore,
    pub nodes: f64,
    /// Redis has just come back, and the node keeps to its share as well.
    pub is_rejoining: bool,
}

#[derive(Debug)]
pub struct Decision {
    /// `None` is a refusal.
    pub ticket: Option<Ticket>,
    pub remaining: Remaining,
    pub store: LimitStore,
}

/// What an admitted request took, so that it can be given back.
#[derive(Debug)]
pub struct Ticket {
    pub(super) own: Mark,
    /// The stamps in Redis and in the node's share.
    pub(super) stamp: f64,
    pub(super) share_stamp: Option<f64>,
    pub(super) store: LimitStore,
    /// Microseconds to wait in a leaky bucket.
    pub delay: f64,
}

/// A request that this node's own count has let through.
pub struct Claim {
    pub mark: Mark,
    pub remaining: Remaining,
    /// The node's share has let it through too.
    pub share_stamp: Option<f64>,
}

impl Claim {
    pub fn admit(
        &self,
        store: LimitStore,
        stamp: f64,
        delay: f64,
        remaining: Remaining,
    ) -> Decision {
        let ticket = Ticket {
            own: self.mark,
            stamp,
            share_stamp: self.share_stamp,
            store,
            delay,
        };
        Decision {
            ticket: Some(ticket),
            remaining: self.remaining.tighter(remaining),
            store,
        }
    }
}

impl Decision {
    /// The decision of `on-failure: allow` or `deny`, which count nothing.
    pub fn unmetered(store: LimitStore) -> Self {
        let own = Mark {
            stamp: 0.0,
            amount: 0.0,
        };
        let ticket = Ticket {
            own,
            stamp: 0.0,
            share_stamp: None,
            store,
            delay: 0.0,
        };
        Self {
            ticket: (store == LimitStore::Allow).then_some(ticket),
            remaining: Remaining {
                left: 0.0,
                wait: 0.0,
            },
            store,
        }
    }
}

pub enum Step {
    Decided(Decision),
    /// Redis must be asked. The number finds the request among those that wait.
    Waiting(u64, oneshot::Receiver<Decision>),
}

/// A key's use of a quota, as it is kept on disk. Times are microseconds since 1970.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    /// The end of the period.
    pub ends: f64,
    /// What the process has admitted that is counted nowhere else. Without Redis that is all of it.
    pub spent: f64,
    /// What Redis last reported for the fleet, and when.
    pub seen: f64,
    pub seen_at: f64,
    /// What is used of the node's share, in an outage and just after.
    pub in_share: f64,
}

/// The limit in force, and this node's own traffic.
pub struct Own {
    pub limit: Limit,
    pub usage: Usage,
}

impl Own {
    pub fn advance(&mut self, now: Now) -> f64 {
        let time = self.limit.time(now);
        self.limit.advance(&mut self.usage, time);
        time
    }

    pub fn remove(&mut self, mark: Mark, now: Now) {
        let time = self.advance(now);
        self.limit.remove(&mut self.usage, time, mark);
    }

    /// The wait until a departure, in a leaky bucket.
    pub fn delay(&self, stamp: f64, time: f64) -> f64 {
        if self.limit.kind() == AlgorithmKind::LeakyBucket {
            (stamp - time).max(0.0)
        } else {
            0.0
        }
    }

    /// Whether its count is of requests in flight.
    pub fn holds_slots(&self) -> bool {
        self.limit.kind() == AlgorithmKind::Concurrency
    }

    /// The length of a sliding window.
    pub fn window(&self) -> f64 {
        self.limit.parameters(0.0)[0]
    }

    /// A part of a sliding window's log, by the amounts counted from its oldest mark.
    pub fn log_between(&self, from: f64, to: f64) -> impl Iterator<Item = Mark> {
        let mut total = 0.0_f64;
        self.usage.marks.iter().filter_map(move |mark| {
            let start = total.max(from);
            total += mark.amount;
            Some(Mark {
                amount: total.min(to) - start,
                ..*mark
            })
            .filter(|part| part.amount > 0.0)
        })
    }
}

pub struct Entry {
    pub own: Own,
    pub shared: Option<Box<SharedKey>>,
}

impl Entry {
    pub fn new(limit: &Limit) -> Self {
        Self {
            own: Own {
                limit: limit.clone(),
                usage: Usage::default(),
            },
            shared: None,
        }
    }

    pub fn use_limit(&mut self, limit: &Limit, now: Now) {
        if Arc::ptr_eq(&self.own.limit, limit) {
            return;
        }
        // The time until now passed under the old limit.
        let time = self.own.advance(now);
        let before = std::mem::replace(&mut self.own.limit, limit.clone());
        // A reload, and each route that shares the limiter's name, makes the same limit anew.
        if let Some(shared) = &mut self.shared
            && (before.capacity() != limit.capacity()
                || before.parameters(time) != limit.parameters(time))
        {
            shared.limit_changed(&self.own, now);
        }
    }

    /// Also returns how soon Redis should be called for this key, if it newly should be.
    pub fn take(&mut self, cost: f64, now: Now, mode: Mode) -> (Step, Option<Urgency>) {
        let own = &mut self.own;
        let time = own.limit.time(now);
        let (stamp, remaining) = own.limit.take(&mut own.usage, time, cost);
        let Some(stamp) = stamp else {
            return (
                Step::Decided(Decision {
                    ticket: None,
                    remaining,
                    store: mode.store,
                }),
                None,
            );
        };
        let claim = Claim {
            mark: Mark {
                stamp,
                amount: cost,
            },
            remaining,
            share_stamp: None,
        };
        match mode.store {
            LimitStore::Memory => (
                Step::Decided(claim.admit(mode.store, stamp, own.delay(stamp, time), remaining)),
                None,
            ),
            LimitStore::Redis => self
                .shared
                .get_or_insert_default()
                .take(own, claim, now, mode),
            _ => (
                Step::Decided(
                    self.shared
                        .get_or_insert_default()
                        .take_alone(own, claim, now, mode),
                ),
                None,
            ),
        }
    }

    /// Whether a request would be refused without a word to Redis.
    pub fn is_drained(&mut self, cost: f64, now: Now) -> bool {
        self.own.advance(now);
        self.own.limit.left(&self.own.usage) < cost
            || self
                .shared
                .as_ref()
                .is_some_and(|shared| shared.known_refusal(&self.own, cost, now).is_some())
    }

    pub fn give_back(&mut self, ticket: &Ticket, now: Now) -> Option<Urgency> {
        self.own.remove(ticket.own, now);
        self.shared.as_mut()?.give_back(&self.own, ticket, now)
    }

    /// Requests in flight are a fact, so a reset leaves them.
    pub fn reset(&mut self) {
        if self.own.holds_slots() {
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
        if mode.store == LimitStore::Memory {
            self.own.usage.count = (self.own.usage.count + other.spent).max(0.0);
        } else {
            self.shared
                .get_or_insert_default()
                .import(&mut self.own, other, now, mode);
        }
    }

    /// The process whose `spent` was imported has ended, so this one owes it to Redis.
    pub fn adopt(&mut self, spent: f64, now: Now, mode: Mode) {
        if let Some(shared) = self.shared.as_mut().filter(|_| spent > 0.0) {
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

    /// From 0, when forgetting the key changes nothing, to 1 when it is drained. `None` when it must be kept.
    pub fn share_used(&mut self, now: Now) -> Option<f64> {
        self.own.advance(now);
        let has_slots = self.own.holds_slots() && self.own.usage.count > 0.0;
        let is_busy = has_slots || self.shared.as_ref().is_some_and(|shared| shared.is_busy());
        let fleets = self
            .shared
            .as_mut()
            .map_or(0.0, |shared| shared.part_used(&self.own, now));
        (!is_busy).then(|| (self.own.usage.count / self.own.limit.capacity().max(1.0)).max(fleets))
    }

    pub fn is_idle(&mut self, now: Now) -> bool {
        self.share_used(now) == Some(0.0)
            && self
                .shared
                .as_ref()
                .is_none_or(|shared| shared.is_idle(now))
    }

    pub fn heap_size(&self) -> usize {
        self.own.usage.marks.capacity() * size_of::<Mark>()
            + self.shared.as_ref().map_or(0, |shared| shared.size())
    }
}
