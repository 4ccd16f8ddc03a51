//! Adds a key's counts under single overrides, the *former* buckets, to the count that all plans share.
//!
//! Release 0.1.0 keeps a bucket for each override, and so does `count-apart`. In Redis those buckets are only read, since
//! other gateways may still count in them. A node reads them before its first decision on a key, and again now and
//! then. A quota remembers the total that it has been given, so however many nodes report it, it is added once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Limits;
use super::batcher::{self, MAX_BATCH};
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::decision::Mode;
use crate::limit::shared::query::{Action, KeyQuery, KeyReply, Recovery};
use crate::limit::spending::Spending;
use crate::limit::{Amount, BucketId, DecidedBy, Micros};
use crate::redis::Server;

const MIN_PAUSE: Micros = Micros::from_secs(2.0);
/// For a key that has a former count.
const MAX_PAUSE: Micros = Micros::from_secs(10.0);

impl Limits {
    /// From now on memory may hold former buckets: a file on disk had some, or a reload may join overrides that are apart.
    pub fn expect_former_counts(&self) {
        self.may_have_former.store(true, Ordering::Relaxed);
    }

    /// Whether the caller must run [`Self::carry_over`] before it takes from the bucket.
    pub fn is_carry_due(&self, id: &BucketId) -> bool {
        let store = self.mode(id).store;
        if store == DecidedBy::Memory {
            return id.kind == AlgorithmKind::Quota && self.may_have_former.load(Ordering::Relaxed);
        }
        let now = self.now().steady;
        let is_due = self.with_shared(id, |shared, _| {
            let carry = shared.carry();
            match &mut carry.due {
                None => store == DecidedBy::Redis || !carry.is_in_share,
                Some(due) if *due <= now && store == DecidedBy::Redis => {
                    // One request reads them again, and the others go on.
                    *due = now + MIN_PAUSE;
                    true
                }
                Some(_) => false,
            }
        });
        is_due.unwrap_or(true)
    }

    pub async fn carry_over(&self, id: &BucketId, limit: &Limit, former: &[BucketId]) {
        let mode = self.mode(id);
        if mode.store == DecidedBy::Memory {
            self.move_in_memory(id, limit, former, mode);
        } else if self.carry_in_redis(id, limit, former).await.is_none() {
            self.count_in_share(id, limit, former);
        }
    }

    fn move_in_memory(&self, id: &BucketId, limit: &Limit, former: &[BucketId], mode: Mode) {
        let now = self.now();
        let empty = |former| {
            self.memory.with_existing(former, |entry| {
                let spent = entry.spending(now).spent;
                entry.reset();
                spent
            })
        };
        let spent: Amount = former.iter().filter_map(empty).sum();
        if spent.is_positive() {
            let spending = Spending {
                spent,
                ..Spending::default()
            };
            self.memory
                .with_any_limit(id, limit, now, |entry| entry.import(spending, now, mode));
            self.note_change(id.kind);
        }
    }

    /// While Redis cannot be asked, this node's part of what it knows of those buckets comes off its share.
    fn count_in_share(&self, id: &BucketId, limit: &Limit, former: &[BucketId]) {
        let now = self.now();
        let mode = self.outage_mode();
        let known = |former| {
            self.memory
                .with_existing(former, |entry| entry.spending(now))
        };
        let own_part =
            |known: Spending| (known.seen / mode.nodes + known.spent).max(known.in_share);
        let spending = Spending {
            spent: former.iter().filter_map(known).map(own_part).sum(),
            ..Spending::default()
        };
        self.memory.with_any_limit(id, limit, now, |entry| {
            let carry = entry.shared.get_or_insert_default().carry();
            let is_counted = std::mem::replace(&mut carry.is_in_share, true) || carry.due.is_some();
            if !is_counted && id.kind == AlgorithmKind::Quota {
                entry.import(spending, now, mode);
            }
        });
    }

    /// `None` if Redis did not answer.
    async fn carry_in_redis(
        &self,
        id: &BucketId,
        limit: &Limit,
        former: &[BucketId],
    ) -> Option<()> {
        let now = self.now();
        let look = KeyQuery::new(Action::Look, limit, limit.time(now));
        let counts = self.ask_about(former, &look).await?;
        let (total, query) = carrying(id.kind, &counts, look);
        let known = self.with_shared(id, |shared, _| shared.carry().total);
        if total.is_positive() && known != Some(total) {
            self.ask_about(std::slice::from_ref(id), &query).await?;
        }
        // Gateways of two releases run side by side mostly just after a start, so the pause grows with the uptime.
        let mut pause = (now.steady - self.started).max(MIN_PAUSE);
        if counts.iter().any(|count| count.in_use.is_positive()) {
            pause = pause.min(MAX_PAUSE);
        }
        self.memory.with_any_limit(id, limit, now, |entry| {
            let carry = entry.shared.get_or_insert_default().carry();
            carry.due = Some(now.steady + pause);
            carry.total = total;
        });
        Some(())
    }

    /// Puts one query to several buckets of a kind. The replies are in no order.
    async fn ask_about(&self, ids: &[BucketId], query: &KeyQuery) -> Option<Vec<KeyReply>> {
        let redis = self.redis.as_ref()?;
        let mut by_master: Vec<(Arc<Server>, Vec<_>)> = Vec::new();
        for id in ids {
            let server = self.master_of(redis, id);
            let batch = by_master
                .iter_mut()
                .find(|(known, batch)| Arc::ptr_eq(known, &server) && batch.len() < MAX_BATCH);
            match batch {
                Some((_, batch)) => batch.push((id, query)),
                None if server.is_up() => by_master.push((server, vec![(id, query)])),
                None => return None,
            }
        }
        let mut replies = Vec::new();
        for (server, batch) in &by_master {
            replies.extend(batcher::ask(self, redis, server, ids.first()?.kind, batch).await);
        }
        replies.into_iter().collect()
    }
}

/// What the former buckets come to, and the query that tells it to the shared one.
fn carrying(kind: AlgorithmKind, counts: &[KeyReply], look: KeyQuery) -> (Amount, KeyQuery) {
    let mut query = KeyQuery {
        lease_wanted: None,
        ..look
    };
    if kind == AlgorithmKind::Quota {
        // A lease may yet go back. If it is spent, a later reading has it.
        let spent = |count: &KeyReply| (count.in_use - count.leased_to_others).at_least_zero();
        let total = counts.iter().map(spent).sum();
        query.action = Action::Carry;
        query.seen = total;
        return (total, query);
    }
    // A sliding window has no place for a total, so it is raised to the fullest of them.
    let fullest = counts
        .iter()
        .max_by(|a, b| a.in_use.0.total_cmp(&b.in_use.0));
    if let Some(fullest) = fullest {
        query.action = Action::Take;
        query.seen = fullest.in_use;
        query.seen_at = fullest.time;
        query.seen_until = fullest.time + fullest.all_free_in;
        query.recovery = Some(Box::new(Recovery {
            is_doubted: true,
            ..Recovery::default()
        }));
    }
    (query.seen, query)
}
