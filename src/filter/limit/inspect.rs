//! Reads what a limiter would do with a caller's next request, and changes nothing.

use std::time::Duration;

use futures_util::future::join_all;

use super::Rule;
use super::selection::Candidate;
use super::state::{LimitState, Standing, after};
use super::tier::{LabelledLimit, Tier};
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::{Amount, BucketId, DecidedBy, Limits, Reading};
use crate::message::{CallerFacts, Derived, Key, KeySpec, headers, parse_network};
use crate::protection::Protection;

/// The limit that a caller is under.
struct Plan<'a> {
    /// `None` is no limit.
    tier: Option<&'a Tier>,
    /// The value of `by`, as a key.
    chooser: Option<Key>,
}

/// How a caller's plan is known.
#[derive(PartialEq)]
enum Basis {
    Known,
    LastSeen,
    Guess,
}

/// A bucket, and what a request would meet in it.
pub(super) struct Outlook {
    pub reading: Reading,
    pub standing: Standing,
    /// Until a request that is refused now would pass.
    pub wait: Duration,
}

impl Rule {
    /// Limiters of different kinds may have one name.
    pub fn id(&self) -> String {
        format!("{}:{}", self.name, self.kind().filter_name())
    }

    /// A key's bucket and limit where no override applies.
    pub fn usual_bucket(&self, key: Key) -> (BucketId, &Limit) {
        (self.base.bucket_id(key), &self.base.full.limit)
    }

    pub(super) fn kind(&self) -> AlgorithmKind {
        self.base.full.limit.kind()
    }

    /// All that it reads of a request.
    pub fn key_specs(&self) -> impl Iterator<Item = &KeySpec> {
        std::iter::once(&self.key).chain(self.overrides.by())
    }

    /// Whether a refusal with this name and this limit in words is one of its own.
    pub fn has_label(&self, name: &str, limit: &str) -> bool {
        self.name == name && self.tiers().any(|tier| tier.has_label(limit))
    }

    pub fn keeps(&self, bucket: &BucketId) -> bool {
        let is_in = |tier: &Tier| tier.bucket_id(bucket.key.clone()) == *bucket;
        bucket.limiter.starts_with(&*self.name) && self.tiers().any(is_in)
    }

    fn tiers(&self) -> impl Iterator<Item = &Tier> {
        std::iter::once(&self.base).chain(self.overrides.all())
    }

    fn limit_now<'a>(&self, tier: &'a Tier) -> &'a LabelledLimit {
        match &self.adaptive {
            Some(adaptive) => tier.at_health(adaptive.health()),
            None => &tier.full,
        }
    }

    /// `None` if the facts do not tell.
    fn plan(&self, key: &Key, facts: &CallerFacts, is_authenticated: bool) -> Option<Plan<'_>> {
        let chooser = match self
            .overrides
            .by()
            .map(|by| facts.key(by, is_authenticated))
        {
            None => None,
            Some(Derived::Is(chooser)) => Some(chooser),
            Some(Derived::Unknown) => return None,
            Some(Derived::Absent) => {
                return Some(Plan {
                    tier: Some(&self.base),
                    chooser: None,
                });
            }
        };
        let name = chooser.as_ref().unwrap_or(key);
        let own_address = facts.address.filter(|&ip| KeySpec::of_address(ip) == *name);
        let address = own_address.or_else(|| Some(parse_network(name)?.addr()));
        let tier = match self.overrides.find(name, address) {
            Some(overriding) => overriding.as_ref(),
            None => Some(&self.base),
        };
        Some(Plan { tier, chooser })
    }

    /// Counts that were kept for single overrides are carried over by the caller's next request, which is a write. Until
    /// then, no less than their total has been used.
    async fn look(&self, id: &BucketId, limit: &Limit, limits: &Limits) -> Reading {
        let mut reading = limits.look(id, limit, self.cost).await;
        let mut earlier = Amount::ZERO;
        let former = self.counts.former_of(id);
        let looks: Vec<_> = former
            .iter()
            .map(|id| limits.look(id, limit, self.cost))
            .collect();
        for Reading { used, .. } in join_all(looks).await {
            earlier = match id.kind {
                AlgorithmKind::Quota => earlier + used,
                _ => earlier.max(used),
            };
        }
        if earlier > reading.used && reading.store.is_metered() {
            let left = (limit.capacity() - earlier).floor().at_least_zero();
            reading.used = earlier;
            reading.remaining.left = left.min(reading.remaining.left);
            reading.admits &= left >= self.cost;
        }
        reading
    }

    /// The plans under which this node last counted the key, where plans share their counts.
    fn plans_last_counted(&self, key: &Key, limits: &Limits) -> Vec<Option<&Tier>> {
        let Some((id, unlimited)) = self.counts.of_unlimited(key) else {
            return Vec::new();
        };
        let is_last =
            |id: &BucketId, limit: &Limit| limits.last_limit(id) == Some(limit.to_string());
        let was_in_force = |tier: &&Tier| is_last(&tier.bucket_id(key.clone()), &tier.full.limit);
        let mut plans: Vec<_> = self.tiers().filter(was_in_force).map(Some).collect();
        if plans.is_empty() && is_last(&id, unlimited) {
            plans.push(None);
        }
        plans
    }

    /// Bans aside.
    pub(super) async fn outlook(&self, tier: &Tier, key: &Key, limits: &Limits) -> Outlook {
        let id = tier.bucket_id(key.clone());
        let limit = &self.limit_now(tier).limit;
        let reading = self.look(&id, limit, limits).await;
        let wait = reading.remaining.wait.to_duration();
        let mut outlook = Outlook {
            standing: match (reading.admits, reading.store) {
                (true, DecidedBy::Memory | DecidedBy::Redis) => Standing::Open,
                (true, _) => Standing::Unknown,
                (false, _) if self.dry_run => Standing::WouldRefuse,
                (false, _) => Standing::Refusing,
            },
            reading,
            wait,
        };
        if outlook.standing == Standing::Refusing
            && let Some(grace) = &tier.grace
        {
            let on_grace = limits
                .look(&tier.grace_id(grace, key), grace, self.cost)
                .await;
            if on_grace.admits {
                outlook.standing = Standing::Grace;
            }
            outlook.wait = wait.min(on_grace.remaining.wait.to_duration());
        }
        outlook
    }
}

impl Candidate<'_> {
    pub(super) async fn read(&self, protection: &Protection) -> LimitState {
        let rule = &self.limiter.rule;
        let limits = &protection.limits;
        let (plan, basis) = self.plan(limits).await;
        let mut state = LimitState {
            id: rule.id(),
            limiter: rule.name.clone(),
            kind: rule.kind(),
            routes: Vec::new(),
            key: self.key.clone(),
            shared: KeySpec::is_everyones(&self.key),
            limit: "none".to_owned(),
            plan: plan.chooser.as_deref().map(plan_name),
            plan_known: basis == Basis::Known,
            used: None,
            state: Standing::Unlimited,
            capacity: None,
            remaining: None,
            reset_seconds: None,
            store: DecidedBy::Memory.name(),
            banned_seconds: None,
            since: None,
            until: None,
            rule: rule.clone(),
            buckets: rule.all_bucket_ids(&self.key),
            is_used: false,
        };
        let Some(tier) = plan.tier else {
            if let Some((id, unlimited)) = rule.counts.of_unlimited(&self.key) {
                state.note_use(&rule.look(&id, unlimited, limits).await);
            }
            return state;
        };
        let outlook = rule.outlook(tier, &self.key, limits).await;
        state.fill(rule.limit_now(tier), &outlook);
        // The count may well have been run up under a larger plan.
        if basis == Basis::Guess && !rule.counts.is_empty() && state.refuses() && state.is_known() {
            state.state = Standing::Unknown;
            state.until = None;
        }
        let ban = protection.bans.of_key(&self.key, &rule.name);
        if let Some(time_left) = ban.filter(|_| !rule.dry_run) {
            state.state = Standing::Banned;
            state.banned_seconds = Some(headers::whole_seconds(time_left));
            state.until = state.until.max(after(time_left));
        }
        state
    }

    async fn plan(&self, limits: &Limits) -> (Plan<'_>, Basis) {
        let rule = &self.limiter.rule;
        let last_counted = rule.plans_last_counted(&self.key, limits);
        for facts in &self.facts {
            let Some(plan) = rule.plan(&self.key, facts, self.limiter.follows_authentication)
            else {
                continue;
            };
            // A token's plan is that of a refused request, and later tokens may have had another.
            let is_same = |tier: &Option<&Tier>| {
                tier.map(|tier| &tier.full.label.limit)
                    == plan.tier.map(|tier| &tier.full.label.limit)
            };
            let is_current = facts.principal.is_some() || plan.chooser.is_none();
            if is_current || last_counted.is_empty() || last_counted.iter().any(is_same) {
                return (plan, Basis::Known);
            }
        }
        let has_refused = |tier: &&Tier| {
            let label = self.refused_under.as_ref();
            label.is_some_and(|label| tier.has_label(label))
        };
        let refused_by = || rule.tiers().find(has_refused).map(Some);
        let (tier, basis) = match last_counted.first().copied().or_else(refused_by) {
            Some(tier) => (tier, Basis::LastSeen),
            // Plans that share a count have all used the same.
            None if !rule.counts.is_empty() => (Some(&rule.base), Basis::Guess),
            None => (Some(self.most_used_tier(limits).await), Basis::Guess),
        };
        let chooser = None;
        (Plan { tier, chooser }, basis)
    }

    async fn most_used_tier(&self, limits: &Limits) -> &Tier {
        let rule = &self.limiter.rule;
        let mut best = (&rule.base, 0.0);
        for tier in rule.tiers() {
            let used = rule.outlook(tier, &self.key, limits).await.reading.used.0;
            if used > best.1 {
                best = (tier, used);
            }
        }
        best.0
    }
}

fn plan_name(chooser: &str) -> String {
    chooser.strip_prefix("claim:").unwrap_or(chooser).to_owned()
}

impl LimitState {
    fn note_use(&mut self, reading: &Reading) {
        self.store = reading.store.name();
        self.is_used = reading.used.is_positive();
        self.used = self.is_known().then(|| reading.used.ceil().whole());
    }

    fn fill(&mut self, in_force: &LabelledLimit, outlook: &Outlook) {
        let Reading {
            remaining, store, ..
        } = outlook.reading;
        self.note_use(&outlook.reading);
        self.limit = in_force.limit.to_string();
        self.state = outlook.standing;
        self.capacity = Some(in_force.limit.capacity().whole());
        if store.is_metered() {
            self.remaining = Some(remaining.left.whole());
            self.reset_seconds = Some(headers::whole_seconds(remaining.wait.to_duration()));
        }
        if outlook.standing == Standing::Refusing && !outlook.wait.is_zero() {
            self.until = after(outlook.wait);
        }
    }
}
