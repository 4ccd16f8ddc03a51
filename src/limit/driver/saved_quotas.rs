//! Spent quotas on their way to disk and back.
//!
//! A file holds only what its own process has spent. So the two processes of a takeover add up each other's files,
//! and the one that is left adopts the other's spending.

use std::sync::Arc;

use ahash::AHashMap;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Limits;
use crate::limit::algorithm::{AlgorithmKind, Limit, Quota, QuotaTerms};
use crate::limit::spending::Spending;
use crate::limit::{Amount, BucketId, DecidedBy, Micros};
use crate::message::Key;

/// The keys of one limiter under one limit.
#[derive(Serialize, Deserialize)]
pub struct SavedQuota {
    limiter: CompactString,
    terms: QuotaTerms,
    pub keys: Vec<(Key, Spending)>,
}

/// What has been counted so far of the other process's spending.
#[derive(Default)]
pub struct ImportedQuotas(AHashMap<BucketId, Spending>);

impl ImportedQuotas {
    /// What has been counted of a key, in the period that ends at `ends`.
    fn spent(&self, id: &BucketId, ends: Micros) -> Amount {
        match self.0.get(id) {
            Some(imported) if imported.ends == ends => imported.spent,
            _ => Amount::ZERO,
        }
    }

    /// What this process has spent and seen.
    pub fn export(&self, limits: &Limits) -> Vec<SavedQuota> {
        let now = limits.now();
        let is_in_memory = limits.outage_mode().store == DecidedBy::Memory;
        // By the limiter and the address of its limit, which is kept alive meanwhile.
        let mut groups: AHashMap<(CompactString, usize), (Limit, SavedQuota)> = AHashMap::new();
        limits.memory.for_each(|id, entry| {
            if id.kind != AlgorithmKind::Quota {
                return;
            }
            let mut spending = entry.spending(now);
            if is_in_memory {
                spending.spent -= self.spent(id, spending.ends);
            }
            if spending.spent.is_zero() && !spending.seen.is_positive() {
                return;
            }
            let limit = &entry.own.limit;
            let Some(quota) = limit.as_quota() else {
                return;
            };
            let group = (id.limiter.clone(), Arc::as_ptr(limit).addr());
            let (_, saved) = groups.entry(group).or_insert_with(|| {
                let saved = SavedQuota {
                    limiter: id.limiter.clone(),
                    terms: quota.terms(),
                    keys: Vec::new(),
                };
                (limit.clone(), saved)
            });
            saved.keys.push((id.key.clone(), spending));
        });
        groups.into_values().map(|(_, saved)| saved).collect()
    }

    /// Counts what has changed in the other process's file.
    pub fn import(&mut self, limits: &Limits, file: Vec<SavedQuota>) {
        let now = limits.now();
        let mode = limits.outage_mode();
        let mut before = std::mem::take(self);
        for saved in file {
            if saved.limiter.contains('~') {
                limits.expect_former_counts();
            }
            let terms = saved.terms;
            let limit: Limit = Arc::new(Quota::new(terms.limit, terms.period, terms.timezone));
            for (key, spending) in saved.keys {
                if spending.ends <= now.wall {
                    continue;
                }
                let id = BucketId {
                    kind: AlgorithmKind::Quota,
                    limiter: saved.limiter.clone(),
                    key,
                };
                let change = Spending {
                    spent: spending.spent - before.spent(&id, spending.ends),
                    ..spending
                };
                limits
                    .memory
                    .with_any_limit(&id, &limit, now, |entry| entry.import(change, now, mode));
                before.0.remove(&id);
                self.0.insert(id, spending);
            }
        }
        // A key that is no longer listed was given back.
        for (id, gone) in before.0 {
            if gone.ends > now.wall {
                let change = Spending {
                    spent: -gone.spent,
                    ..Spending::default()
                };
                limits
                    .memory
                    .with_existing(&id, |entry| entry.import(change, now, mode));
            }
        }
    }

    /// The other process has ended, so its spending is this one's.
    pub fn adopt(&mut self, limits: &Limits) {
        let now = limits.now();
        let mode = limits.outage_mode();
        for (id, spending) in std::mem::take(&mut self.0) {
            if spending.ends > now.wall {
                limits
                    .memory
                    .with_existing(&id, |entry| entry.adopt(spending.spent, now, mode));
            }
        }
    }
}
