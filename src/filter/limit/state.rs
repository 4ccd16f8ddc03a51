//! One caller's bucket in one limiter, as an operator or the caller is told of it.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::Rule;
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::{BucketId, DecidedBy};
use crate::message::Key;

/// What the caller's next request would meet.
#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LimitStanding)]
pub enum Standing {
    Open,
    Unlimited,
    /// The limit is used up, and its `grace` is not.
    Grace,
    /// The limit is used up, and is a dry run.
    WouldRefuse,
    Refusing,
    Banned,
    /// Redis is down, and this gateway would let it pass. Or its count is over the default limit, and its plan is not known.
    Unknown,
}

#[derive(Clone, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LimitState {
    /// The limiter's name and kind, such as `api:Quota`.
    pub id: String,
    #[schema(value_type = String)]
    pub limiter: CompactString,
    pub kind: AlgorithmKind,
    pub routes: Vec<String>,
    #[schema(value_type = String)]
    pub key: Key,
    /// All callers are counted in this one bucket.
    pub shared: bool,
    /// In words. With `none`, the caller is exempt.
    pub limit: String,
    /// The value of the limiter's `by`.
    pub plan: Option<String>,
    /// False if that is not known, and `limit` is the one that the caller was last seen under, or the default.
    pub plan_known: bool,
    pub state: Standing,
    pub capacity: Option<u64>,
    /// It is over `capacity` after a debt or a move to a smaller plan. Null if it is not counted, or Redis is down.
    pub used: Option<u64>,
    /// With the store `local`, what is left of this gateway's share. Null where nothing is counted.
    pub remaining: Option<u64>,
    /// Until there is more.
    pub reset_seconds: Option<u64>,
    /// Who knows the count: `memory` or `redis`, and in an outage `local`, `allow` or `deny`.
    pub store: &'static str,
    pub banned_seconds: Option<u64>,
    /// When it began to refuse the caller's requests, to the minute. Null if it has refused none yet.
    pub since: Option<Timestamp>,
    /// When it stops refusing. Null if time alone does not end that.
    pub until: Option<Timestamp>,
    #[serde(skip)]
    pub rule: Arc<Rule>,
    /// All that a reset empties.
    #[serde(skip)]
    pub buckets: Vec<BucketId>,
    #[serde(skip)]
    pub(super) is_used: bool,
}

impl LimitState {
    pub fn refuses(&self) -> bool {
        matches!(self.state, Standing::Refusing | Standing::Banned)
    }

    pub fn is_in_use(&self) -> bool {
        self.is_used || self.banned_seconds.is_some()
    }

    /// False if Redis, which has the count, could not be asked.
    pub fn is_known(&self) -> bool {
        [DecidedBy::Memory.name(), DecidedBy::Redis.name()].contains(&self.store)
    }
}

pub(super) fn after(wait: Duration) -> Option<Timestamp> {
    Timestamp::now().checked_add(wait).ok()
}
