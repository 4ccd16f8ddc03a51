//! One limiter of a route: finds a request's bucket, and acts on the decision.

use std::sync::Arc;
use std::time::Duration;

use compact_str::{CompactString, format_compact};
use http::{HeaderValue, StatusCode};

use super::overrides::Overrides;
use super::spring::SpringHeaders;
use crate::bans::Ban;
use crate::filter::fallback::Forward;
use crate::fleet::FleetEvent;
use crate::limit::algorithm::{AlgorithmKind, Limit};
use crate::limit::{BucketId, Decision, LimitStore, Ticket};
use crate::message::{Allowance, Failure, Key, KeySpec, LimitLabel, Refusal, Request, headers};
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
    pub(super) cost: f64,
    pub(super) dry_run: bool,
    pub(super) status: StatusCode,
    pub(super) fallback: Option<Forward>,
    pub(super) banning: Option<Banning>,
    pub(super) spring_headers: Option<SpringHeaders>,
    pub(super) adaptive: Option<Arc<Adaptive>>,
    pub(super) decisions: Arc<Counters>,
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

/// The limiter's own limit, or an override.
pub struct Tier {
    /// The name that its buckets go by.
    buckets: CompactString,
    limit: Limit,
    grace: Option<Limit>,
    /// The limit at one tenth of its rate, two tenths and so on, for an adaptive limiter.
    slowed: Vec<(Limit, Arc<LimitLabel>)>,
    label: Arc<LimitLabel>,
}

/// A bucket, and the limit that a request meets in it.
pub struct Bucket<'a> {
    pub slot: BucketId,
    tier: &'a Tier,
    limit: &'a Limit,
    /// Describes `limit`.
    label: &'a Arc<LimitLabel>,
}

pub fn label(name: &str, limit: String, policy: &str, dry_run: bool) -> Arc<LimitLabel> {
    let printable =
        percent_encoding::utf8_percent_encode(name, percent_encoding::CONTROLS).to_string();
    let quoted_name = format!(
        "\"{}\"",
        printable.replace('\\', "\\\\").replace('"', "\\\"")
    );
    let policy_header = headers::text_value(&format!("{quoted_name};{policy}"));
    Arc::new(LimitLabel {
        name: name.to_owned(),
        limit: limit + if dry_run { " (dry run)" } else { "" },
        quoted_name,
        policy_header,
    })
}

impl Tier {
    pub fn new(
        name: &str,
        mark: Option<&str>,
        limit: Limit,
        grace: Option<f64>,
        dry_run: bool,
        is_adaptive: bool,
    ) -> Self {
        Self {
            buckets: mark.map_or_else(|| name.into(), |mark| format_compact!("{name}~{mark}")),
            grace: grace.map(|amount| limit.grace(amount)),
            slowed: (1..10)
                .filter(|_| is_adaptive)
                .filter_map(|tenths| limit.slowed(f64::from(tenths) / 10.0))
                .map(|slowed| {
                    (
                        slowed.clone(),
                        label(name, slowed.to_string(), &slowed.policy(), dry_run),
                    )
                })
                .collect(),
            label: label(name, limit.to_string(), &limit.policy(), dry_run),
            limit,
        }
    }

    fn slot(&self, key: Key) -> BucketId {
        BucketId {
            kind: self.limit.kind(),
            limiter: self.buckets.clone(),
            key,
        }
    }

    fn grace_slot(&self, grace: &Limit, key: &Key) -> BucketId {
        let limiter = format_compact!("{}~{}-grace", self.buckets, self.limit.kind().tag());
        BucketId {
            kind: grace.kind(),
            limiter,
            key: key.clone(),
        }
    }
}

impl Rule {
    pub fn slot(&self, key: Key) -> BucketId {
        self.base.slot(key)
    }

    /// The limit of a key, as far as the key alone tells. `None` when it has none.
    pub fn limit_of(&self, key: &Key) -> Option<&Limit> {
        self.overrides
            .of_key(key)
            .map_or(Some(&self.base), Option::as_ref)
            .map(|tier| &tier.limit)
    }

    /// The further buckets that a key has under overrides, with their limits.
    pub fn buckets_apart(&self, key: &Key) -> Vec<(BucketId, &Limit)> {
        self.overrides
            .apart()
            .map(|tier| (tier.slot(key.clone()), &tier.limit))
            .collect()
    }

    /// Every bucket that the limiter keeps for a key.
    pub fn slots(&self, key: &Key) -> impl Iterator<Item = BucketId> {
        let of_tier = |tier: &Tier| {
            [
                Some(tier.slot(key.clone())),
                tier.grace.as_ref().map(|grace| tier.grace_slot(grace, key)),
            ]
        };
        let strikes = self
            .banning
            .as_ref()
            .map(|_| Self::strike_slot(&self.name, key));
        std::iter::once(&self.base)
            .chain(self.overrides.apart())
            .flat_map(of_tier)
            .chain([strikes])
            .flatten()
    }

    pub fn strike_slot(limiter: &str, key: &Key) -> BucketId {
        BucketId {
            kind: AlgorithmKind::SlidingWindow,
            limiter: format_compact!("{limiter}~strikes"),
            key: key.clone(),
        }
    }

    /// `None` when the request is not limited.
    pub(super) fn bucket(&self, request: &Request) -> Result<Option<Bucket<'_>>, Failure> {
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
        let tier = self
            .overrides
            .of_request(request, &key)
            .map_or(Some(&self.base), Option::as_ref);
        Ok(tier.map(|tier| {
            let tenths = self
                .adaptive
                .as_ref()
                .map(|adaptive| ((adaptive.health() * 10.0).round() as usize).max(1));
            let slowed = tenths.and_then(|tenths| tier.slowed.get(tenths - 1));
            let (limit, label) =
                slowed.map_or((&tier.limit, &tier.label), |(limit, label)| (limit, label));
            Bucket {
                slot: tier.slot(key),
                tier,
                limit,
                label,
            }
        }))
    }

    pub(super) fn is_sure_to_refuse(&self, request: &Request, protection: &Protection) -> bool {
        let is_drained = |bucket: Bucket| {
            protection
                .limits
                .is_drained(&bucket.slot, bucket.limit, self.cost)
        };
        !self.dry_run
            && self
                .bucket(request)
                .is_ok_and(|bucket| bucket.is_some_and(is_drained))
    }

    /// Returns what the request took, if anything, and from where.
    pub(super) async fn admit(
        &self,
        request: &mut Request,
        protection: &Protection,
    ) -> Result<Option<(BucketId, Ticket)>, Failure> {
        let Some(Bucket {
            mut slot,
            tier,
            limit,
            label,
        }) = self.bucket(request)?
        else {
            return Ok(None);
        };
        let refusal = |key: &Key, store| Refusal {
            key: key.clone(),
            label: label.clone(),
            store,
            dry_run: self.dry_run,
        };
        if let Some(time_left) = protection
            .bans
            .of_key(&slot.key, &self.name)
            .filter(|_| !self.dry_run)
        {
            request
                .ctx
                .answer_headers
                .push(headers::retry_after(time_left));
            request.ctx.refusal = Some(refusal(&slot.key, "ban"));
            return Err(Failure::Banned);
        }
        let Decision {
            mut ticket,
            remaining,
            store,
        } = protection.limits.take(&slot, limit, self.cost).await;
        let wait = Duration::from_micros(remaining.wait as u64);
        let mut decision = if ticket.is_some() {
            "allowed"
        } else {
            "refused"
        };
        if let Some(grace) = tier
            .grace
            .as_ref()
            .filter(|_| ticket.is_none() && !self.dry_run)
        {
            let grace_slot = tier.grace_slot(grace, &slot.key);
            ticket = protection
                .limits
                .take(&grace_slot, grace, self.cost)
                .await
                .ticket;
            if ticket.is_some() {
                request.headers.insert(
                    headers::X_RATELIMIT_DEGRADED,
                    HeaderValue::from_static("true"),
                );
                (slot, decision) = (grace_slot, "grace");
            }
        }
        self.decisions
            .with(&[
                if self.dry_run && ticket.is_none() {
                    "would_refuse"
                } else {
                    decision
                },
                store.name(),
            ])
            .inc();
        if !self.dry_run {
            let left = (!matches!(store, LimitStore::Allow | LimitStore::Deny))
                .then_some(remaining.left as u64);
            self.report(request, (limit, label), left, wait, ticket.is_none());
        }
        if let Some(ticket) = ticket {
            return Ok(Some((slot, ticket)));
        }
        protection.history.record(label, &slot.key);
        if self.dry_run {
            request
                .ctx
                .refusal
                .get_or_insert_with(|| refusal(&slot.key, store.name()));
            return Ok(None);
        }
        request.ctx.refusal = Some(refusal(&slot.key, store.name()));
        request.ctx.answer_headers.push(headers::retry_after(wait));
        if store == LimitStore::Deny {
            return Err(Failure::LimiterUnavailable);
        }
        if let Some(banning) = &self.banning {
            Box::pin(self.strike(banning, slot.key, protection)).await;
        }
        Err(Failure::RateLimited(self.status))
    }

    /// The answer's headers describe the limit that refused, or else the one with the least left.
    fn report(
        &self,
        request: &mut Request,
        (limit, label): (&Limit, &Arc<LimitLabel>),
        remaining: Option<u64>,
        reset: Duration,
        is_refusal: bool,
    ) {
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
        let is_out = protection
            .limits
            .take(&Self::strike_slot(&self.name, &key), &banning.strikes, 1.0)
            .await
            .ticket
            .is_none();
        if is_out
            && !protection.bans.is_full()
            && protection.bans.of_key(&key, &self.name).is_none()
        {
            let until = jiff::Timestamp::now() + banning.duration;
            let reason = format!("kept exceeding {}", self.base.limit);
            protection.publish(FleetEvent::Ban(Ban {
                key,
                limiter: Some(self.name.clone()),
                until,
                reason,
            }));
        }
    }
}
