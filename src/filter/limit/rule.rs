//! One limiter of a route: finds a request's bucket, and acts on the decision.

use std::sync::Arc;
use std::time::Duration;

use compact_str::{CompactString, format_compact};
use http::{HeaderName, HeaderValue, StatusCode};

use super::cost::Cost;
use super::overrides::Overrides;
use super::plans::Counts;
use super::spring_headers::SpringHeaders;
use super::tier::{LabelledLimit, Tier};
use crate::bans::Ban;
use crate::filter::fallback::Forward;
use crate::fleet::FleetEvent;
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::{Amount, BucketId, DecidedBy, Decision, Ticket};
use crate::message::{Allowance, Failure, Key, KeySpec, Next, Outcome, Refusal, Request, headers};
use crate::protection::Protection;
use crate::shedding::Adaptive;
use crate::telemetry::Counters;

/// Whether a limiter counts a request.
pub type Condition = Arc<dyn Fn(&Request) -> Result<bool, Failure> + Send + Sync>;

pub struct Rule {
    pub name: CompactString,
    pub key: KeySpec,
    pub(super) condition: Option<Condition>,
    pub(super) absent: Absent,
    pub(super) base: Tier,
    pub(super) overrides: Overrides<Tier>,
    pub(super) counts: Counts,
    pub(super) pricing: Cost,
    /// What must be left for a request to pass. An estimate may ask for more.
    pub(super) cost: Amount,
    pub(super) dry_run: bool,
    pub(super) status: StatusCode,
    pub(super) fallback: Option<Forward>,
    pub(super) banning: Option<Banning>,
    pub(super) spring_headers: Option<SpringHeaders>,
    pub(super) adaptive: Option<Arc<Adaptive>>,
    pub(super) decisions: Arc<Counters>,
    pub(super) charged: Arc<Counters>,
}

/// What becomes of a request that has no key.
#[derive(Clone, Copy)]
pub enum Absent {
    UseAddress,
    Pass,
    Refuse(StatusCode),
}

pub struct Banning {
    /// Counts a key's refusals. The one that does not fit brings the ban.
    pub strikes: Limit,
    pub duration: Duration,
}

/// A bucket, and the limit that a request meets in it.
pub struct Bucket<'a> {
    pub(super) id: BucketId,
    pub(super) tier: &'a Tier,
    pub(super) in_force: &'a LabelledLimit,
}

impl Rule {
    /// Whether its cost comes from the response.
    pub fn is_measured(&self) -> bool {
        matches!(self.pricing, Cost::Measured(_))
    }

    /// Every bucket that the limiter keeps for a key.
    pub fn all_bucket_ids(&self, key: &Key) -> Vec<BucketId> {
        let mut ids: Vec<_> = self.counts.bucket_ids(key).collect();
        for tier in std::iter::once(&self.base).chain(self.overrides.with_own_buckets()) {
            ids.push(tier.bucket_id(key.clone()));
            if let Some(grace) = &tier.grace {
                ids.push(tier.grace_id(grace, key));
            }
        }
        if self.banning.is_some() {
            ids.push(Self::strikes_id(&self.name, key));
        }
        let mut seen = ahash::AHashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        ids
    }

    /// The bucket that counts a key's refusals towards a ban.
    pub fn strikes_id(limiter: &str, key: &Key) -> BucketId {
        BucketId {
            kind: AlgorithmKind::SlidingWindow,
            limiter: format_compact!("{limiter}~strikes"),
            key: key.clone(),
        }
    }

    /// `None` when the request is not limited.
    pub(super) fn bucket(&self, request: &Request) -> Result<Option<Bucket<'_>>, Failure> {
        let key = self.key_of(request)?;
        Ok(key.and_then(|key| self.bucket_of(request, key).ok()))
    }

    /// `None` when the limiter has nothing to do with the request.
    fn key_of(&self, request: &Request) -> Result<Option<Key>, Failure> {
        if let Some(condition) = &self.condition
            && !condition(request)?
        {
            return Ok(None);
        }
        let key = match self.absent {
            Absent::UseAddress => self.key.or_address(request),
            absent => match (self.key.find(request), absent) {
                (Some(key), _) => key,
                (None, Absent::Refuse(status)) if !self.dry_run => {
                    return Err(Failure::NoKey(status));
                }
                (None, _) => return Ok(None),
            },
        };
        Ok(Some(key))
    }

    /// The error is the key, of a caller who is `unlimited`.
    fn bucket_of(&self, request: &Request, key: Key) -> Result<Bucket<'_>, Key> {
        let tier = match self.overrides.of_request(request, &key) {
            None => &self.base,
            Some(Some(overriding)) => overriding,
            Some(None) => return Err(key),
        };
        let in_force = match &self.adaptive {
            Some(adaptive) => tier.at_health(adaptive.health()),
            None => &tier.full,
        };
        Ok(Bucket {
            id: tier.bucket_id(key),
            tier,
            in_force,
        })
    }

    pub(super) fn is_sure_to_refuse(&self, request: &Request, protection: &Protection) -> bool {
        if self.dry_run {
            return false;
        }
        let Ok(Some(bucket)) = self.bucket(request) else {
            return false;
        };
        let limit = &bucket.in_force.limit;
        protection.limits.is_drained(&bucket.id, limit, self.cost)
    }

    /// Gives `keep` what the request takes, and from where.
    pub(super) async fn admit(
        &self,
        request: &mut Request,
        protection: &Protection,
        cost: Amount,
        mut keep: impl FnMut(BucketId, &Limit, Ticket),
    ) -> Result<(), Failure> {
        let limits = &protection.limits;
        let Some(key) = self.key_of(request)? else {
            return Ok(());
        };
        // Where nothing can be refused, nothing needs to be reserved.
        let counted = if self.is_measured() {
            Amount::ZERO
        } else {
            cost
        };
        let bucket = match self.bucket_of(request, key) {
            Ok(bucket) => bucket,
            Err(key) => {
                self.counts.add(&key, None, counted, limits, &mut keep);
                return Ok(());
            }
        };
        let Bucket {
            mut id,
            tier,
            in_force,
        } = bucket;
        let LabelledLimit { limit, label } = in_force;
        let refusal = |key: &Key, store| Refusal {
            key: key.clone(),
            label: label.clone(),
            store,
            dry_run: self.dry_run,
        };
        if !self.dry_run
            && let Some(time_left) = protection.bans.of_key(&id.key, &self.name)
        {
            request
                .ctx
                .answer_headers
                .push(headers::retry_after(time_left));
            request.ctx.refusal = Some(refusal(&id.key, "ban"));
            return Err(Failure::Banned);
        }
        if let Some(former) = self.counts.due_to_carry(&id, limits) {
            Box::pin(limits.carry_over(&id, limit, &former)).await;
        }
        let Decision {
            mut ticket,
            remaining,
            store,
        } = limits.take(&id, limit, cost).await;
        let mut taken_under = limit;
        let wait = remaining.wait.to_duration();
        let mut decision = if ticket.is_some() {
            "allowed"
        } else if self.dry_run {
            "would_refuse"
        } else {
            "refused"
        };
        if ticket.is_none()
            && !self.dry_run
            && let Some(grace) = &tier.grace
        {
            let grace_id = tier.grace_id(grace, &id.key);
            let on_grace = limits.take(&grace_id, grace, cost).await;
            if on_grace.ticket.is_some() {
                let degraded = HeaderValue::from_static("true");
                request
                    .headers
                    .insert(headers::X_RATELIMIT_DEGRADED, degraded);
                ticket = on_grace.ticket;
                id = grace_id;
                taken_under = grace;
                decision = "grace";
            }
        }
        self.decisions.with(&[decision, store.name()]).inc();
        if !self.dry_run {
            let left = store.is_metered().then_some(remaining.left.whole());
            self.report(request, in_force, left, wait, ticket.is_none());
        }
        if let Some(ticket) = ticket {
            if !self.counts.is_empty() {
                let decided_in = Some(&*tier.bucket_name);
                self.counts
                    .add(&id.key, decided_in, counted, limits, &mut keep);
            }
            keep(id, taken_under, ticket);
            return Ok(());
        }
        protection.history.record(label, &id.key);
        if self.dry_run {
            request
                .ctx
                .refusal
                .get_or_insert_with(|| refusal(&id.key, store.name()));
            return Ok(());
        }
        request.ctx.refusal = Some(refusal(&id.key, store.name()));
        // No wait helps an estimate that is over the whole limit. OpenAI's and Anthropic's SDKs read this header.
        let advice = if self.is_measured() && cost > tier.full.limit.capacity() {
            let name = HeaderName::from_static("x-should-retry");
            (name, HeaderValue::from_static("false"))
        } else {
            headers::retry_after(wait)
        };
        request.ctx.answer_headers.push(advice);
        if store == DecidedBy::Deny {
            return Err(Failure::LimiterUnavailable);
        }
        if let Some(banning) = &self.banning {
            Box::pin(self.strike(banning, id.key, protection)).await;
        }
        Err(Failure::RateLimited(self.status))
    }

    /// The outcome of a request that [`Self::admit`] has turned away.
    pub(super) async fn refuse(
        &self,
        failure: Failure,
        request: &mut Request,
        next: Next<'_>,
    ) -> Outcome {
        match &self.fallback {
            Some(fallback) if failure.can_fall_back() => {
                fallback.fall_back(failure, request, next.router).await
            }
            _ => Err(failure),
        }
    }

    /// The answer's headers describe the limit that refused, or else the one with the least left.
    pub(super) fn report(
        &self,
        request: &mut Request,
        in_force: &LabelledLimit,
        remaining: Option<u64>,
        reset: Duration,
        is_refusal: bool,
    ) {
        let LabelledLimit { limit, label } = in_force;
        let ctx = &mut request.ctx;
        let is_tighter = |known: &Allowance| {
            remaining.is_some_and(|left| (left, known.reset) < (known.remaining, reset))
        };
        let is_tightest = is_refusal || ctx.allowance.as_ref().is_none_or(is_tighter);
        if let Some(spring) = &self.spring_headers {
            spring.write(
                &mut ctx.answer_headers,
                limit,
                self.cost,
                remaining,
                is_tightest,
            );
        }
        if let Some(remaining) = remaining.filter(|_| is_tightest) {
            ctx.allowance = Some(Allowance {
                label: label.clone(),
                remaining,
                reset,
            });
        }
    }

    async fn strike(&self, banning: &Banning, key: Key, protection: &Protection) {
        let id = Self::strikes_id(&self.name, &key);
        let strike = protection.limits.take(&id, &banning.strikes, Amount::ONE);
        let is_out = strike.await.ticket.is_none();
        if is_out
            && !protection.bans.is_full()
            && protection.bans.of_key(&key, &self.name).is_none()
        {
            let until = jiff::Timestamp::now() + banning.duration;
            let reason = format!("kept exceeding {}", self.base.full.limit);
            protection.fleet.publish(FleetEvent::Ban(Ban {
                key,
                limiter: Some(self.name.clone()),
                until,
                reason,
            }));
        }
    }
}
