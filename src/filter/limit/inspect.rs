//! Reads what a limiter would do with a caller's next request, and changes nothing.

use std::time::Duration;

use super::Rule;
use super::selection::Candidate;
use super::state::{LimitState, Standing, after};
use super::tier::{LabelledLimit, Tier};
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::{BucketId, DecidedBy, Limits, Reading};
use crate::message::{CallerFacts, Derived, Key, KeySpec, headers, parse_network};
use crate::protection::Protection;

/// The limit that a caller is under.
struct Plan<'a> {
    /// `None` is no limit.
    tier: Option<&'a Tier>,
    /// The value of `by`, as a key.
    chooser: Option<Key>,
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

    fn kind(&self) -> AlgorithmKind {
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

    /// Bans aside.
    pub(super) async fn outlook(&self, tier: &Tier, key: &Key, limits: &Limits) -> Outlook {
        let id = tier.bucket_id(key.clone());
        let limit = &self.limit_now(tier).limit;
        let reading = limits.look(&id, limit, self.cost).await;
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
        let is_authenticated = self.limiter.follows_authentication;
        let known =
            (self.facts.iter()).find_map(|facts| rule.plan(&self.key, facts, is_authenticated));
        let plan_known = known.is_some();
        let plan = match known {
            Some(plan) => plan,
            None => self.last_seen_plan(&protection.limits).await,
        };
        let mut state = LimitState {
            id: rule.id(),
            limiter: rule.name.clone(),
            kind: rule.kind(),
            routes: Vec::new(),
            key: self.key.clone(),
            shared: KeySpec::is_everyones(&self.key),
            limit: "none".to_owned(),
            plan: plan.chooser.as_deref().map(plan_name),
            plan_known,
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
        let Some(tier) = plan.tier else { return state };
        let outlook = rule.outlook(tier, &self.key, &protection.limits).await;
        state.fill(rule.limit_now(tier), &outlook);
        let ban = protection.bans.of_key(&self.key, &rule.name);
        if let Some(time_left) = ban.filter(|_| !rule.dry_run) {
            state.state = Standing::Banned;
            state.banned_seconds = Some(headers::whole_seconds(time_left));
            state.until = state.until.max(after(time_left));
        }
        state
    }

    /// The limit of its latest refusal, or else the one that it has used the most.
    async fn last_seen_plan(&self, limits: &Limits) -> Plan<'_> {
        let rule = &self.limiter.rule;
        let has_refused = |tier: &&Tier| {
            let label = self.refused_under.as_ref();
            label.is_some_and(|label| tier.has_label(label))
        };
        let mut best = rule.tiers().find(has_refused);
        if best.is_none() {
            let mut most_used = 0.0;
            for tier in rule.tiers() {
                let used = rule.outlook(tier, &self.key, limits).await.reading.used.0;
                if used > most_used {
                    most_used = used;
                    best = Some(tier);
                }
            }
        }
        Plan {
            tier: Some(best.unwrap_or(&rule.base)),
            chooser: None,
        }
    }
}

fn plan_name(chooser: &str) -> String {
    chooser.strip_prefix("claim:").unwrap_or(chooser).to_owned()
}

impl LimitState {
    fn fill(&mut self, in_force: &LabelledLimit, outlook: &Outlook) {
        let Reading {
            remaining,
            used,
            store,
            ..
        } = outlook.reading;
        self.limit = in_force.limit.to_string();
        self.state = outlook.standing;
        self.capacity = Some(in_force.limit.capacity().whole());
        self.store = store.name();
        self.is_used = used.is_positive();
        if store.is_metered() {
            self.remaining = Some(remaining.left.whole());
            self.reset_seconds = Some(headers::whole_seconds(remaining.wait.to_duration()));
        }
        if outlook.standing == Standing::Refusing && !outlook.wait.is_zero() {
            self.until = after(outlook.wait);
        }
    }
}
