//! Reads and resets one bucket for an operator. These calls go to Redis by themselves, and not in a batch.

use super::{Limits, script};
use crate::limit::algorithm::{AlgorithmKind, Limit, Remaining, Usage};
use crate::limit::shared::query::{Action, KeyQuery, KeyReply};
use crate::limit::{Amount, BucketId, DecidedBy};

/// One bucket, as an operator sees it.
pub struct Reading {
    pub limit: Limit,
    pub remaining: Remaining,
    pub store: DecidedBy,
}

impl Limits {
    /// Reads a bucket and changes nothing. `limit` stands in unless this node has seen the key under another.
    pub async fn look(&self, id: &BucketId, limit: &Limit) -> Reading {
        let now = self.now();
        let known = self.memory.with_existing(id, |entry| {
            (entry.own.limit.clone(), entry.own.usage.clone())
        });
        let (limit, mut usage) = known.unwrap_or_else(|| (limit.clone(), Usage::default()));
        let time = limit.time(now);
        limit.advance(&mut usage, time);

        let mut remaining = limit.remaining(&usage, time, Amount::ZERO);
        if id.is_per_node() {
            return Reading {
                limit,
                remaining,
                store: DecidedBy::Memory,
            };
        }

        let mut query = KeyQuery::new(Action::Look, &limit, time);
        if id.kind == AlgorithmKind::Concurrency {
            query.still_held = usage.count;
        }
        if let Some(reply) = self.ask_redis(id, query).await {
            let remaining = Remaining {
                left: reply.left,
                wait: reply.next_free_in,
            };
            return Reading {
                limit,
                remaining,
                store: DecidedBy::Redis,
            };
        }

        let mode = self.outage_mode();
        let in_share =
            self.with_shared(id, |shared, own| shared.remaining_in_share(own, now, mode));
        if let Some(in_share) = in_share.flatten() {
            remaining = remaining.tighter(in_share);
        }
        Reading {
            limit,
            remaining,
            store: mode.store,
        }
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
