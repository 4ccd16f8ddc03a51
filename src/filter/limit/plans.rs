//! Plans: overrides that one caller moves between, and that therefore share its count.
//!
//! Take `Quota=1000, day` with `by: claim:plan` and the overrides `pro: 5000`, `team: {limit: 90000, period: month}` and
//! `staff: unlimited`. It has two counts for each caller, the day's and the month's. The plan in force decides a request
//! by the count of its own period, and the request is added to the other. One from `staff` is added to both.
//!
//! Only quotas and sliding windows hold an allowance. The other limiters set a pace, and keep a bucket for each plan,
//! since a token bucket forgets what was used beyond its burst.

use std::cell::RefCell;
use std::sync::Arc;

use ahash::AHashSet;
use compact_str::{CompactString, format_compact};

use super::overrides::Overrides;
use super::tier::own_bucket_name;
use crate::auth::Accounts;
use crate::config::{Report, suggest};
use crate::filter::{FileSections, LoadState};
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::{Amount, BucketId, Limits, Ticket};
use crate::message::{Key, KeySpec};

/// Empty for a limiter whose requests are counted only where they are decided.
#[derive(Default)]
pub struct Counts(Vec<Count>);

/// The buckets of one period or window.
struct Count {
    name: CompactString,
    /// It has the period, and no end to its capacity.
    unlimited: Limit,
    /// The names of the buckets that its plans have when they are counted apart.
    former: Vec<CompactString>,
}

impl Count {
    fn bucket_id(&self, name: &CompactString, key: &Key) -> BucketId {
        BucketId {
            kind: self.unlimited.kind(),
            limiter: name.clone(),
            key: key.clone(),
        }
    }

    fn former_ids(&self, key: &Key) -> impl Iterator<Item = BucketId> {
        self.former.iter().map(|name| self.bucket_id(name, key))
    }
}

impl Counts {
    pub fn new(name: &str, limit: &Limit, overrides: &Overrides<Limit>) -> Self {
        let mut counts = Self::default();
        if !matches!(
            limit.kind(),
            AlgorithmKind::Quota | AlgorithmKind::SlidingWindow
        ) {
            return counts;
        }
        if overrides.are_plans {
            counts.for_period(name, limit);
            for (own, suffix) in overrides.with_suffixes() {
                let count = counts.for_period(name, own.unwrap_or(limit));
                count.former.push(own_bucket_name(name, suffix));
            }
        } else if overrides.by().is_none() && overrides.has_unlimited() {
            counts.for_period(name, limit);
        }
        counts
    }

    /// The first count goes by the limiter's name.
    fn for_period(&mut self, limiter: &str, limit: &Limit) -> &mut Count {
        let position = self.position(limit).unwrap_or_else(|| {
            let unlimited = limit.grace(Amount::UNLIMITED);
            let name = if self.0.is_empty() {
                limiter.into()
            } else {
                name_for_period(limiter, &unlimited)
            };
            self.0.push(Count {
                name,
                unlimited,
                former: Vec::new(),
            });
            self.0.len() - 1
        });
        &mut self.0[position]
    }

    fn position(&self, limit: &Limit) -> Option<usize> {
        let period = limit.grace(Amount::UNLIMITED).to_string();
        self.0
            .iter()
            .position(|count| count.unlimited.to_string() == period)
    }

    /// The name of the buckets that decide a plan with this limit.
    pub fn name_for(&self, limit: &Limit) -> Option<CompactString> {
        Some(self.0[self.position(limit)?].name.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All that are kept for a key, the former ones first, so that a reset is not undone from them.
    pub fn bucket_ids(&self, key: &Key) -> impl Iterator<Item = BucketId> {
        let former = self.0.iter().flat_map(|count| count.former_ids(key));
        former.chain(self.0.iter().map(|count| count.bucket_id(&count.name, key)))
    }

    /// Where a caller who is `unlimited` is counted, in the limiter's own period.
    pub fn of_unlimited(&self, key: &Key) -> Option<(BucketId, &Limit)> {
        let count = self.0.first()?;
        Some((count.bucket_id(&count.name, key), &count.unlimited))
    }

    /// The buckets that are carried over to this one.
    pub fn former_of(&self, id: &BucketId) -> Vec<BucketId> {
        let own = self.0.iter().filter(|count| count.name == id.limiter);
        own.flat_map(|count| count.former_ids(&id.key)).collect()
    }

    /// Adds a request to each count but the one that has decided it.
    pub fn add(
        &self,
        key: &Key,
        decided_in: Option<&str>,
        amount: Amount,
        limits: &Arc<Limits>,
        keep: &mut impl FnMut(BucketId, &Limit, Ticket),
    ) {
        for count in &self.0 {
            if decided_in != Some(&count.name) {
                let id = count.bucket_id(&count.name, key);
                let ticket = limits.count(&id, &count.unlimited, amount);
                keep(id, &count.unlimited, ticket);
            }
        }
    }

    /// The buckets whose counts must be added to this one before it decides, if any must.
    pub fn due_to_carry(&self, id: &BucketId, limits: &Limits) -> Option<Vec<BucketId>> {
        let count = self.0.iter().find(|count| count.name == id.limiter)?;
        let is_due = !count.former.is_empty() && limits.is_carry_due(id);
        is_due.then(|| count.former_ids(&id.key).collect())
    }
}

fn name_for_period(limiter: &str, unlimited: &Limit) -> CompactString {
    let stem = limiter.trim_end_matches(BucketId::PER_NODE_SUFFIX);
    let period = blake3::hash(unlimited.to_string().as_bytes()).to_hex();
    format_compact!("{stem}~per-{}{}", &period[..6], &limiter[stem.len()..])
}

/// The plans that a file gives its callers, and those that its overrides name.
#[derive(Default)]
pub struct PlanNames {
    /// Each with the line of the first filter that lists a caller on it.
    given: RefCell<Vec<(String, u32)>>,
    named: RefCell<AHashSet<String>>,
}

impl LoadState for PlanNames {
    fn read(_: &FileSections) -> Self {
        Self::default()
    }
}

impl PlanNames {
    pub fn note_accounts(&self, accounts: &Accounts, line: u32) {
        let plans = accounts.plans().into_iter().map(|plan| (plan, line));
        self.given.borrow_mut().extend(plans);
    }

    pub(super) fn note_override(&self, by: &KeySpec, name: &str) {
        if by.is_claim("plan") {
            self.named.borrow_mut().insert(name.to_owned());
        }
    }

    pub fn known(&self) -> KnownPlans {
        KnownPlans(self.named.borrow().iter().cloned().collect())
    }

    pub fn check(&self, report: &Report) {
        let known = self.known();
        let mut given = self.given.take();
        given.sort();
        given.dedup_by(|a, b| a.0 == b.0);
        for (plan, line) in &given {
            if let Some((message, hint)) = known.problem(plan) {
                report.warning(*line, message).hint(hint);
            }
        }
    }
}

/// The plans that overrides name. A misspelt one would get the default limit without a word.
pub struct KnownPlans(Vec<String>);

impl KnownPlans {
    pub fn warning(&self, plan: &str) -> Option<String> {
        let (message, hint) = self.problem(plan)?;
        Some(format!("{message}; {hint}"))
    }

    /// A message and a hint. Where no limiter goes by plan, any plan is fine.
    fn problem(&self, plan: &str) -> Option<(String, String)> {
        if self.0.is_empty() || self.0.iter().any(|known| known == plan) {
            return None;
        }
        let spelling = suggest(plan, self.0.iter().map(String::as_str));
        Some((
            format!("no override names the plan `{plan}`, so its callers get the default limit"),
            format!("{spelling} (if the default is meant, add the override `{plan}: {{}}`)"),
        ))
    }
}
