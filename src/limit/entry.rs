//! One key's state on this node, and the decision for one request.
//!
//! The node's own traffic is always put through the algorithm first. If that alone is over the limit, so is the
//! fleet's, and Redis is not asked. It also makes one node with Redis decide exactly as it would in memory.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::Now;
use super::algorithm::{Kind, Limit, Mark, Room, Usage};
use super::shared::{Haste, Shared};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Memory,
    Redis,
    /// Redis is down, and the node enforces its share.
    Local,
    /// Redis is down, and `on-failure` is `allow`.
    Allow,
    /// Redis is down, and `on-failure` is `deny`.
    Deny,
}

impl Store {
    pub fn name(self) -> &'static str {
        ["memory", "redis", "local", "allow", "deny"][self as usize]
    }
}

/// Where decisions are made at the moment.
#[derive(Clone, Copy)]
pub struct Mode {
    pub store: Store,
    pub nodes: f64,
}

#[derive(Debug)]
pub struct Decision {
    /// `None` is a refusal.
    pub ticket: Option<Ticket>,
    pub room: Room,
    pub store: Store,
}

/// What an admitted request took, so that it can be given back.
#[derive(Debug)]
pub struct Ticket {
    pub(super) own: Mark,
    /// The stamp in Redis, or in the node's share.
    pub(super) stamp: f64,
    pub(super) store: Store,
    /// Microseconds to wait in a leaky bucket.
    pub delay: f64,
}

/// A request that this node's own count has let through.
pub struct Claim {
    pub mark: Mark,
    pub room: Room,
}

impl Claim {
    /// Admits the request, reporting the tighter of its own room and `room`.
    pub fn admit(&self, store: Store, stamp: f64, delay: f64, room: Room) -> Decision {
        let room = if room.left < self.room.left { room } else { self.room };
        Decision { ticket: Some(Ticket { own: self.mark, stamp, store, delay }), room, store }
    }
}

impl Decision {
    /// The decision of `on-failure: allow` or `deny`, which count nothing.
    pub fn unmetered(store: Store) -> Self {
        let ticket = Ticket { own: Mark { stamp: 0.0, amount: 0.0 }, stamp: 0.0, store, delay: 0.0 };
        Self { ticket: (store == Store::Allow).then_some(ticket), room: Room { left: 0.0, wait: 0.0 }, store }
    }
}

pub enum Step {
    Decided(Decision),
    /// Redis must be asked. The number finds the request among those that wait.
    Waiting(u64, oneshot::Receiver<Decision>),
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

    pub fn refuse(&mut self, claim: &Claim, now: Now, store: Store, room: Room) -> Decision {
        self.remove(claim.mark, now);
        Decision { ticket: None, room, store }
    }

    pub fn remove(&mut self, mark: Mark, now: Now) {
        let time = self.advance(now);
        self.limit.remove(&mut self.usage, time, mark);
    }

    /// The wait until a departure, in a leaky bucket.
    pub fn delay(&self, stamp: f64, time: f64) -> f64 {
        if self.limit.kind() == Kind::LeakyBucket { (stamp - time).max(0.0) } else { 0.0 }
    }

    /// Whether its count is of requests in flight.
    pub fn holds_slots(&self) -> bool {
        self.limit.kind() == Kind::Concurrency
    }
}

pub struct Entry {
    pub own: Own,
    pub shared: Option<Box<Shared>>,
}

impl Entry {
    pub fn new(limit: &Limit) -> Self {
        Self { own: Own { limit: limit.clone(), usage: Usage::default() }, shared: None }
    }

    pub fn use_limit(&mut self, limit: &Limit, now: Now) {
        if !Arc::ptr_eq(&self.own.limit, limit) {
            // The time until now passed under the old limit.
            self.own.advance(now);
            self.own.limit = limit.clone();
            self.shared.iter_mut().for_each(|shared| shared.limit_changed(&self.own));
        }
    }

    /// Also returns how soon Redis should be called for this key, if it newly should be.
    pub fn take(&mut self, cost: f64, now: Now, mode: Mode) -> (Step, Option<Haste>) {
        let own = &mut self.own;
        let time = own.limit.time(now);
        let (stamp, room) = own.limit.take(&mut own.usage, time, cost);
        let Some(stamp) = stamp else {
            return (Step::Decided(Decision { ticket: None, room, store: mode.store }), None);
        };
        let claim = Claim { mark: Mark { stamp, amount: cost }, room };
        match mode.store {
            Store::Memory => (Step::Decided(claim.admit(mode.store, stamp, own.delay(stamp, time), room)), None),
            Store::Redis => self.shared.get_or_insert_default().take(own, claim, now),
            _ => (Step::Decided(self.shared.get_or_insert_default().decide_offline(own, &claim, now, mode)), None),
        }
    }

    /// Whether a request would be refused without a word to Redis.
    pub fn is_drained(&mut self, cost: f64, now: Now) -> bool {
        self.own.advance(now);
        self.own.limit.left(&self.own.usage) < cost
            || self.shared.as_ref().is_some_and(|shared| shared.known_refusal(cost, now).is_some())
    }

    pub fn give_back(&mut self, ticket: &Ticket, now: Now) -> Option<Haste> {
        self.own.remove(ticket.own, now);
        self.shared.as_mut()?.give_back(&self.own, ticket, now)
    }

    /// Requests in flight are a fact, so a reset leaves them.
    pub fn reset(&mut self) {
        if !self.own.holds_slots() {
            self.own.usage = Usage::default();
            self.shared.iter_mut().for_each(|shared| shared.reset());
        }
    }

    /// From 0, when forgetting the key changes nothing, to 1 when it is drained. `None` when it must be kept.
    pub fn share_used(&mut self, now: Now) -> Option<f64> {
        self.own.advance(now);
        let has_slots = self.own.holds_slots() && self.own.usage.count > 0.0;
        let is_busy = has_slots || self.shared.as_ref().is_some_and(|shared| shared.is_busy());
        let fleets = self.shared.as_mut().map_or(0.0, |shared| shared.share_used(&self.own, now));
        (!is_busy).then(|| (self.own.usage.count / self.own.limit.capacity().max(1.0)).max(fleets))
    }

    pub fn is_idle(&mut self, now: Now) -> bool {
        self.share_used(now) == Some(0.0) && self.shared.as_ref().is_none_or(|shared| shared.is_idle(now))
    }

    pub fn heap_size(&self) -> usize {
        self.own.usage.marks.capacity() * size_of::<Mark>() + self.shared.as_ref().map_or(0, |shared| shared.size())
    }
}
