//! What a request is told, and the steps on the way there.

use tokio::sync::oneshot;

use super::algorithm::{Mark, Remaining};
use super::units::{Amount, Micros};

/// Where a decision is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecidedBy {
    /// The gateway has no Redis.
    Memory,
    /// By Redis, or by a lease or a refusal that came from it.
    Redis,
    /// Redis is down, and the node enforces its share.
    Local,
    /// Redis is down, and `on-failure` is `allow`.
    Allow,
    /// Redis is down, and `on-failure` is `deny`.
    Deny,
}

impl DecidedBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Deny => "deny",
        }
    }

    /// Whether requests are counted.
    pub fn is_metered(self) -> bool {
        !matches!(self, Self::Allow | Self::Deny)
    }
}

/// Where a key's decisions are made at the moment.
#[derive(Clone, Copy)]
pub struct Mode {
    pub store: DecidedBy,
    /// The size of the fleet.
    pub nodes: f64,
    /// Redis has just come back, and the node keeps to its share as well.
    pub is_rejoining: bool,
}

#[derive(Debug)]
pub struct Decision {
    /// `None` is a refusal.
    pub ticket: Option<Ticket>,
    pub remaining: Remaining,
    pub store: DecidedBy,
}

/// What an admitted request took, so that it can be given back.
#[derive(Debug)]
pub struct Ticket {
    /// What it added to the node's own count.
    pub(super) own: Mark,
    /// Its stamp in Redis, if `store` is that.
    pub(super) redis_stamp: Micros,
    /// Its stamp in the node's share, if it had to pass that.
    pub(super) share_stamp: Option<Micros>,
    pub(super) store: DecidedBy,
    /// How long it must wait in a leaky bucket.
    pub delay: Micros,
}

impl Ticket {
    /// For what was counted with no decision.
    pub(super) fn counted(own: Mark, store: DecidedBy) -> Self {
        Self {
            own,
            redis_stamp: Micros::ZERO,
            share_stamp: None,
            store,
            delay: Micros::ZERO,
        }
    }

    /// The same ticket for a smaller amount.
    pub(super) fn part(&self, amount: Amount) -> Self {
        Self {
            own: Mark::new(self.own.stamp, amount),
            ..*self
        }
    }
}

/// A request that the node's own count has let through, and that the fleet's limit may still refuse.
pub struct LocalAdmission {
    /// What it has added to the node's own count. The amount is its cost.
    pub mark: Mark,
    pub remaining: Remaining,
    /// Set once the node's share has let it through too.
    pub share_stamp: Option<Micros>,
}

pub enum TakeResult {
    Decided(Decision),
    /// Redis must be asked.
    Waiting {
        /// Finds the request among those that wait.
        waiter: u64,
        decision: oneshot::Receiver<Decision>,
    },
}

impl LocalAdmission {
    pub fn admit(
        &self,
        store: DecidedBy,
        redis_stamp: Micros,
        delay: Micros,
        remaining: Remaining,
    ) -> Decision {
        let ticket = Ticket {
            own: self.mark,
            redis_stamp,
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
    pub fn refusal(store: DecidedBy, remaining: Remaining) -> Self {
        Self {
            ticket: None,
            remaining,
            store,
        }
    }

    /// The decision of `on-failure: allow` or `deny`, which count nothing.
    pub fn unmetered(store: DecidedBy) -> Self {
        let ticket = Ticket::counted(Mark::default(), store);
        Self {
            ticket: (store == DecidedBy::Allow).then_some(ticket),
            remaining: Remaining::default(),
            store,
        }
    }
}
