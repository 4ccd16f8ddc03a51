//! Spent quotas on their way to disk and back.
//!
//! A file holds only what its own process has spent. So the two processes of a takeover add up each other's files,
//! and the one that is left adopts the other's spending.

use std::sync::Arc;

use ahash::AHashMap;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::Limits;
use crate::limit::BucketId;
use crate::limit::algorithm::{AlgorithmKind, Limit, Quota, QuotaTerms};
use crate::limit::entry::{LimitStore, Spending};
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
pub struct Imported(AHashMap<BucketId, Spending>);

impl Imported {
    fn spent(&self, slot: &BucketId, ends: f64) -> f64 {
        self.0
            .get(slot)
            .filter(|imported| imported.ends == ends)
            .map_or(0.0, |imported| imported.spent)
    }

    /// What this process has spent and seen.
    pub fn export(&self, limits: &Limits) -> Vec<SavedQuota> {
        let now = limits.now();
        let is_in_memory = limits.outage_mode().store == LimitStore::Memory;
        // By the limiter and the address of its limit, which is kept alive meanwhile.
        let mut saved: AHashMap<(CompactString, usize), (Limit, SavedQuota)> = AHashMap::new();
        limits.memory.for_each(|slot, entry| {
            if slot.kind != AlgorithmKind::Quota {
                return;
            }
            let mut spending = entry.spending(now);
            if is_in_memory {
                spending.spent -= self.spent(slot, spending.ends);
            }
            let limit = &entry.own.limit;
            if let Some(quota) = limit
                .as_quota()
                .filter(|_| spending.spent != 0.0 || spending.seen > 0.0)
            {
                let new = || SavedQuota {
                    limiter: slot.limiter.clone(),
                    terms: quota.terms(),
                    keys: Vec::new(),
                };
                let group = saved.entry((slot.limiter.clone(), Arc::as_ptr(limit).addr()));
                group
                    .or_insert_with(|| (limit.clone(), new()))
                    .1
                    .keys
                    .push((slot.key.clone(), spending));
            }
        });
        saved.into_values().map(|(_, quota)| quota).collect()
    }

    /// Counts what has changed in the other process's file.
    pub fn import(&mut self, limits: &Limits, saved: Vec<SavedQuota>) {
        let now = limits.now();
        let mode = limits.outage_mode();
        let mut before = std::mem::take(self);
        for SavedQuota {
            limiter,
            terms,
            keys,
        } in saved
        {
            let limit: Limit = Arc::new(Quota::new(terms.limit, terms.period, terms.timezone));
            for (key, spending) in keys
                .into_iter()
                .filter(|(_, spending)| spending.ends > now.wall)
            {
                let slot = BucketId {
                    kind: AlgorithmKind::Quota,
                    limiter: limiter.clone(),
                    key,
                };
                let change = Spending {
                    spent: spending.spent - before.spent(&slot, spending.ends),
                    ..spending
                };
                limits
                    .memory
                    .with_any_limit(&slot, &limit, now, |entry| entry.import(change, now, mode));
                before.0.remove(&slot);
                self.0.insert(slot, spending);
            }
        }
        // A key that is no longer listed was given back.
        for (slot, gone) in before
            .0
            .into_iter()
            .filter(|(_, gone)| gone.ends > now.wall)
        {
            let change = Spending {
                spent: -gone.spent,
                ..Spending::default()
            };
            limits
                .memory
                .with_existing(&slot, |entry| entry.import(change, now, mode));
        }
    }

    /// The other process has ended, so its spending is this one's.
    pub fn adopt(&mut self, limits: &Limits) {
        let now = limits.now();
        let mode = limits.outage_mode();
        for (slot, spending) in std::mem::take(&mut self.0)
            .into_iter()
            .filter(|(_, each)| each.ends > now.wall)
        {
            limits
                .memory
                .with_existing(&slot, |entry| entry.adopt(spending.spent, now, mode));
        }
    }
}
