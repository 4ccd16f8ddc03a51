//! A shared quota on its way to disk and back, across a restart or a takeover.

use super::SharedKey;
use super::snapshot::RemoteSnapshot;
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::decision::Mode;
use crate::limit::own_usage::OwnUsage;
use crate::limit::spending::Spending;
use crate::limit::{Amount, Micros, Now};

impl SharedKey {
    /// What to keep on disk of a quota whose period ends at `ends`.
    pub fn spending(&mut self, ends: Micros, now: Now) -> Spending {
        let in_share = match &mut self.share {
            Some(share) if !share.is_unused(now) => share.in_use(now),
            _ => Amount::ZERO,
        };
        let in_use = self.snapshot.still_in_use(AlgorithmKind::Quota, now);
        Spending {
            ends,
            // The others may have given their leases back by the time that this is read.
            seen: (in_use - self.snapshot.leased_to_others).at_least_zero(),
            seen_at: self.snapshot.redis_time,
            seen_version: self.snapshot.version,
            spent: self.owed(now),
            in_share,
        }
    }

    /// Takes on what another process has seen of a quota. What it has spent comes off the share, but is its own debt.
    pub fn import(&mut self, own: &mut OwnUsage, other: Spending, now: Now, mode: Mode) {
        if other.seen.is_positive() && other.seen_at > self.snapshot.redis_time {
            self.snapshot = RemoteSnapshot {
                in_use: other.seen,
                all_free_at: now.steady + (other.ends - now.wall),
                redis_time: other.seen_at,
                redis_all_free_at: other.ends,
                version: other.seen_version,
                is_doubted: true,
                ..RemoteSnapshot::default()
            };
            if let Some(share) = &mut self.share {
                share.is_stale = true;
            }
        }
        if !other.spent.is_zero() || other.in_share.is_positive() {
            self.prepare_share(own, Amount::ZERO, now, mode);
        }
        if let Some(share) = &mut self.share {
            share.count_other_process(other.spent, other.in_share, now);
        }
    }

    /// Takes over the debt of a process that has ended.
    pub fn adopt(&mut self, own: &mut OwnUsage, spent: Amount, now: Now, mode: Mode) {
        if self.share.is_none() {
            let spending = Spending {
                spent,
                ..Spending::default()
            };
            self.import(own, spending, now, mode);
        }
        self.add_debt(spent);
    }

    pub fn is_overdrawn(&mut self, now: Now) -> bool {
        let share = self.share.as_mut();
        share.is_some_and(|share| share.is_overdrawn(now))
    }
}
