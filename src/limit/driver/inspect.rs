//! Reads and resets one bucket for an operator. These calls go to Redis by themselves, and not in a batch.

use super::{Limits, script};
use crate::limit::algorithm::{AlgorithmKind, Limit, Remaining};
use crate::limit::shared::query::{Action, KeyQuery, KeyReply};
use crate::limit::{Amount, BucketId, DecidedBy};

/// So many buckets are found by a search of the memory.
const MAX_FOUND: usize = 500;

/// One bucket, as an operator sees it.
#[derive(Clone, Copy)]
pub struct Reading {
    /// Tokens that other nodes have leased count as used.
    pub remaining: Remaining,
    pub used: Amount,
    /// Whether this node would admit the cost that was asked about.
    pub admits: bool,
    pub store: DecidedBy,
}

impl Limits {
    /// Reads a bucket as a request of this `cost` would find it under `limit`, and changes nothing.
    pub async fn look(&self, id: &BucketId, limit: &Limit, cost: Amount) -> Reading {
        let now = self.now();
        let time = limit.time(now);
        let known = self.memory.with_existing(id, |entry| {
            let mut usage = entry.own.usage.clone();
            // The time until now passed under the limit that the bucket had.
            entry.own.limit.advance(&mut usage, time);
            usage
        });
        let mut usage = known.unwrap_or_default();
        limit.advance(&mut usage, time);
        let remaining = limit.remaining(&usage, time, cost);
        let own = Reading {
            remaining,
            used: usage.count,
            admits: remaining.left >= cost,
            store: DecidedBy::Memory,
        };
        if id.is_per_node() || self.redis.is_none() {
            return own;
        }

        let mut query = KeyQuery::new(Action::Look, limit, time);
        if id.kind == AlgorithmKind::Concurrency {
            query.still_held = usage.count;
        }
        let Some(reply) = self.ask_redis(id, query).await else {
            return self.look_in_outage(id, limit, cost, own);
        };
        let leased = self.with_shared(id, |shared, _| shared.leased());
        let mut remaining = reply.remaining(limit.capacity(), cost, now);
        remaining.left = (remaining.left + leased.unwrap_or_default()).min(limit.capacity());
        let remaining = remaining.tighter(own.remaining);
        Reading {
            remaining,
            used: (reply.in_use - leased.unwrap_or_default()).max(own.used),
            admits: remaining.left >= cost,
            store: DecidedBy::Redis,
        }
    }

    fn look_in_outage(&self, id: &BucketId, limit: &Limit, cost: Amount, own: Reading) -> Reading {
        let now = self.now();
        let mode = self.outage_mode();
        let in_share =
            self.with_shared(id, |shared, own| shared.remaining_in_share(own, now, mode));
        let unused_share = || {
            let share = limit.share(mode.nodes);
            Remaining {
                left: (share.capacity() - own.used).floor().at_least_zero(),
                ..own.remaining
            }
        };
        let in_share = in_share.flatten().unwrap_or_else(unused_share);
        let remaining = own.remaining.tighter(in_share);
        Reading {
            remaining,
            used: own.used,
            admits: match mode.store {
                DecidedBy::Allow => true,
                DecidedBy::Deny => false,
                _ => remaining.left >= cost,
            },
            store: mode.store,
        }
    }

    /// In words, the limit under which this node last counted a request in the bucket.
    pub fn last_limit(&self, id: &BucketId) -> Option<String> {
        self.memory
            .with_existing(id, |entry| entry.own.limit.to_string())
    }

    /// Some of the buckets that this node holds, by their key. It visits them all.
    pub fn buckets_where(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<BucketId> {
        let mut found = Vec::new();
        self.memory.for_each(|id, _| {
            if found.len() < MAX_FOUND && is_wanted(&id.key) {
                found.push(id.clone());
            }
        });
        found
    }

    pub(crate) fn reset_in_memory(&self, id: &BucketId) {
        self.memory.with_existing(id, |entry| entry.reset());
        self.note_change(id.kind);
    }

    /// Returns whether it was done.
    pub(crate) async fn reset_in_redis(&self, id: &BucketId) -> bool {
        self.ask_redis(id, KeyQuery::reset()).await.is_some()
    }

    async fn ask_redis(&self, id: &BucketId, query: KeyQuery) -> Option<KeyReply> {
        let redis = self.redis.as_ref()?;
        let server = self.master_of(redis, id);
        if !server.is_up() {
            return None;
        }
        let caller = self.caller(redis, &server);
        let replies = script::run(redis, &server, caller, id.kind, &[(id, &query)]).await;
        replies.ok()?.pop()
    }
}
