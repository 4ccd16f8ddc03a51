//! The buckets that may be a caller's, gathered from what is known of it, and then read.

use compact_str::CompactString;
use futures_util::future::join_all;
use indexmap::{IndexMap, IndexSet};

use super::rule::Absent;
use super::{LimitState, PlacedLimiter};
use crate::message::{CallerFacts, Derived, Key};
use crate::protection::Protection;

/// How many buckets are read from Redis at once.
const READS_AT_ONCE: usize = 64;

/// Why a bucket is taken to be the caller's.
pub enum Evidence {
    /// The caller's next request there would be counted in it.
    Certain,
    /// It has refused the caller, under the limit with this label.
    Refused(CompactString),
    /// It might be. Unused, it is left out, since any text at all has a full bucket.
    IfUsed,
}

/// By the limiter's id and the key. Limiters with one id share their buckets.
#[derive(Default)]
pub struct Selection<'a>(IndexMap<(String, Key), Candidate<'a>>);

pub(super) struct Candidate<'a> {
    pub limiter: &'a PlacedLimiter,
    pub key: Key,
    routes: IndexSet<&'a str>,
    /// Any of them may tell the plan.
    pub facts: Vec<CallerFacts>,
    pub refused_under: Option<CompactString>,
    is_certain: bool,
}

impl<'a> Selection<'a> {
    /// Adds the bucket that follows from the facts. Returns whether they settle which it is, or that there is none.
    pub fn add_caller(&mut self, limiter: &'a PlacedLimiter, facts: &CallerFacts) -> bool {
        let mut facts = facts.clone();
        let mut is_sure = limiter.condition.is_none();
        // A route with lists of its own gives a name its own plan, or does not let it in at all.
        let callers = &limiter.callers;
        if let Some(principal) = &facts.principal
            && limiter.follows_authentication
            && (callers.has_consumers || !callers.lists.is_empty())
        {
            let mut lists = callers.lists.iter();
            match lists.find_map(|list| list.named(&principal.name)) {
                Some(listed) => facts.principal = Some(listed),
                None => is_sure &= callers.has_consumers && !facts.is_listed,
            }
        }
        let is_authenticated = limiter.follows_authentication;
        let derived = match limiter.absent {
            Absent::UseAddress => facts.key_or_address(&limiter.key, is_authenticated),
            Absent::Pass | Absent::Refuse(_) => facts.key(&limiter.key, is_authenticated),
        };
        match derived {
            Derived::Is(key) if is_sure => self.add(limiter, key, &facts, Evidence::Certain),
            Derived::Is(key) => self.add(limiter, key, &facts, Evidence::IfUsed),
            Derived::Absent => {}
            Derived::Unknown => return false,
        }
        true
    }

    pub fn add(
        &mut self,
        limiter: &'a PlacedLimiter,
        key: Key,
        facts: &CallerFacts,
        evidence: Evidence,
    ) {
        let place = self.0.entry((limiter.id(), key.clone()));
        let candidate = place.or_insert_with(|| Candidate {
            limiter,
            key,
            routes: IndexSet::new(),
            facts: Vec::new(),
            refused_under: None,
            is_certain: false,
        });
        candidate.routes.insert(&limiter.route);
        if std::ptr::eq(candidate.limiter, limiter) {
            candidate.facts.push(facts.clone());
        }
        candidate.is_certain |= !matches!(evidence, Evidence::IfUsed);
        if let Evidence::Refused(label) = evidence {
            candidate.refused_under.get_or_insert(label);
        }
    }

    /// Changes nothing.
    pub async fn read(self, protection: &Protection) -> Vec<LimitState> {
        let candidates: Vec<_> = self.0.into_values().collect();
        let mut found = Vec::new();
        for some in candidates.chunks(READS_AT_ONCE) {
            let reads: Vec<_> = some.iter().map(|each| each.read(protection)).collect();
            for (candidate, mut state) in some.iter().zip(join_all(reads).await) {
                if candidate.is_certain || state.is_in_use() {
                    state.routes = candidate.routes.iter().map(|&id| id.to_owned()).collect();
                    found.push(state);
                }
            }
        }
        found
    }
}
