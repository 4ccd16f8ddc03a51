//! What a node asks Redis about one key, and the reply. `lua/batch.lua` has the same names.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::limit::algorithm::{Limit, Mark};
use crate::limit::{Amount, Micros};

/// In place of `left`: see [`KeyReply::needs_log`].
pub const LOG_NEEDED: Amount = Amount(-1.0);

/// Says which life of a key a count is from, and when. Only the script reads it, and 0 is unknown.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Version(pub f64);

/// The numbers are the script's.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    Take = 0,
    #[default]
    Look = 1,
    Reset = 2,
    /// As `Take`, where the returns hold the rest of a quota's reservation.
    Refund = 3,
    /// Gives a quota `seen` as the total of its former buckets: see `driver/carry.rs`.
    Carry = 4,
}

#[derive(Clone, Debug, Default)]
pub struct KeyQuery {
    pub action: Action,
    /// The limit travels with each query, since Redis keeps only what is used.
    pub capacity: Amount,
    pub parameters: [f64; 2],
    /// The cost of the requests that wait.
    pub requested: Amount,
    /// The size of the lease that the node would like to hold. `None` leaves the lease as it is.
    pub lease_wanted: Option<Amount>,
    /// The leased tokens, or the slots, that it holds.
    pub still_held: Amount,
    /// What the node knows to be in use. If Redis has lost the key, it starts again from this.
    pub seen: Amount,
    /// On Redis's clock: when it said so, and when all of that is free again.
    pub seen_at: Micros,
    pub seen_until: Micros,
    pub seen_version: Version,
    /// What the node gives back: unused tokens, and those of requests that were refused later.
    pub returns: Vec<Mark>,
    pub recovery: Option<Box<Recovery>>,
}

/// What Redis has missed, or may have lost. The stamps are the times on its clock until which the amounts count.
#[derive(Clone, Debug, Default)]
pub struct Recovery {
    /// Redis may have gone back to an earlier state, so its count is raised to `seen` if it is lower.
    pub is_doubted: bool,
    /// The part of `seen` that other nodes had leased, and may have given back since.
    pub leased_to_others: Amount,
    /// For a sliding window: the parts of `seen`, newest first.
    pub seen: Vec<Mark>,
    /// What the node admitted by itself.
    pub owed: Vec<Mark>,
    /// All that it has ever owed on this key. Redis keeps it as a receipt, so that a payment can be sent again.
    pub paid_total: Amount,
}

impl KeyQuery {
    pub fn new(action: Action, limit: &Limit, now: Micros) -> Self {
        Self {
            action,
            capacity: limit.capacity(),
            parameters: limit.parameters(now),
            lease_wanted: Some(Amount::ZERO),
            ..Self::default()
        }
    }

    /// A reset needs no real limit, so these are numbers that every algorithm accepts.
    pub fn reset() -> Self {
        Self {
            action: Action::Reset,
            capacity: Amount::ONE,
            parameters: [1.0, 2.0],
            lease_wanted: Some(Amount::ZERO),
            ..Self::default()
        }
    }

    /// `None` unless the query pays a debt.
    pub fn paid_total(&self) -> Option<Amount> {
        let total = self.recovery.as_ref()?.paid_total;
        total.is_positive().then_some(total)
    }
}

#[derive(Clone, Debug)]
pub struct KeyReply {
    /// Redis's clock.
    pub time: Micros,
    /// Of what was requested.
    pub granted: Amount,
    /// What is added to the node's lease.
    pub leased: Amount,
    /// The bucket after the call. Leased tokens count as in use.
    pub left: Amount,
    pub in_use: Amount,
    pub leased_to_others: Amount,
    /// The time until one more is left, and until all is.
    pub next_free_in: Micros,
    pub all_free_in: Micros,
    pub version: Version,
    /// Those of what was granted, and then that of the lease.
    pub stamps: SmallVec<[Micros; 2]>,
}

impl KeyReply {
    /// Redis has lost a sliding window and has done nothing, since it needs the log that a [`Recovery`] has.
    pub fn needs_log(&self) -> bool {
        self.left == LOG_NEEDED
    }

    pub fn lease(&self) -> Option<Mark> {
        let stamp = *self.stamps.last()?;
        let is_leased = self.leased.is_positive();
        is_leased.then_some(Mark::new(stamp, self.leased))
    }

    pub fn grant_stamps(&self) -> &[Micros] {
        match self.stamps.split_last() {
            Some((_, of_grants)) if self.leased.is_positive() => of_grants,
            _ => &self.stamps,
        }
    }
}
