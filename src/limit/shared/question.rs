//! What a node asks Redis about one key, and the answer.

use smallvec::SmallVec;

use crate::limit::algorithm::{Limit, Mark};

/// As `want`: another call is renewing the lease, and this one leaves it alone.
pub const LEASE_UNCHANGED: f64 = -1.0;
/// As `left`: Redis has lost a sliding window and has done nothing, since it needs the log that a [`Recovery`] has.
pub const LOG_NEEDED: f64 = -1.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    Take,
    #[default]
    Look,
    Reset,
}

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub action: Action,
    pub capacity: f64,
    pub parameters: [f64; 2],
    /// For the requests that wait.
    pub need: f64,
    /// The lease that the node would like to hold.
    pub want: f64,
    /// The lease or the slots that it still holds.
    pub keep: f64,
    /// What the node knows to be in use. If Redis has lost the key, it starts again from this.
    pub seen: f64,
    /// On Redis's clock: when it said so, and when all of that is free again.
    pub seen_at: f64,
    pub seen_until: f64,
    pub returns: Vec<Mark>,
    pub recovery: Option<Box<Recovery>>,
}

/// What Redis has missed, or may have lost. The stamps are the times on its clock until which the amounts count.
#[derive(Clone, Debug, Default)]
pub struct Recovery {
    /// Redis may have gone back to an earlier state, so its count is raised to `seen` if it is lower.
    pub is_doubted: bool,
    /// The part of `seen` that other nodes had leased, and may have given back since.
    pub leased_to_others: f64,
    /// For a sliding window: the parts of `seen`, newest first.
    pub seen: Vec<Mark>,
    /// What the node admitted by itself.
    pub owed: Vec<Mark>,
    /// All that it has ever owed on this key. Redis keeps it as a receipt, so that a payment can be sent again.
    pub paid_total: f64,
}

impl Question {
    pub fn about(limit: &Limit, now: f64) -> Self {
        Self {
            capacity: limit.capacity(),
            parameters: limit.parameters(now),
            ..Self::default()
        }
    }

    /// It holds for any limit.
    pub fn reset() -> Self {
        Self {
            action: Action::Reset,
            capacity: 1.0,
            parameters: [1.0, 2.0],
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    /// Redis's clock.
    pub time: f64,
    pub granted: f64,
    pub leased: f64,
    pub left: f64,
    pub in_use: f64,
    pub leased_to_others: f64,
    /// The time until one more is left, and until all is.
    pub next: f64,
    pub clear: f64,
    /// Those of what was granted, and then that of the lease.
    pub stamps: SmallVec<[f64; 2]>,
}
