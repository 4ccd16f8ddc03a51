//! Stands in for the limiters when a running gateway explains a request. It reads the live buckets, and
//! takes nothing from them.

use std::sync::Arc;

use http::HeaderValue;

use super::Rule;
use super::state::Standing;
use crate::limit::DecidedBy;
use crate::message::{Around, BoxFuture, Failure, Next, Outcome, Request, headers};
use crate::protection::LiveState;
use crate::upstream::Outbound;

pub struct Preview {
    pub rules: Vec<Arc<Rule>>,
    pub live: LiveState,
    pub outbound: Outbound,
}

impl Preview {
    async fn admit(&self, rule: &Arc<Rule>, request: &mut Request) -> Result<(), Failure> {
        let Some(bucket) = rule.bucket(request)? else {
            return Ok(());
        };
        let (id, key) = (rule.id(), bucket.id.key.clone());
        let ban = self.live.protection.bans.of_key(&key, &rule.name);
        if let Some(time_left) = ban.filter(|_| !rule.dry_run) {
            self.outbound.note(|| format!("{key} is banned in {id}."));
            request
                .ctx
                .answer_headers
                .push(headers::retry_after(time_left));
            return Err(Failure::Banned);
        }
        let reading = {
            let limits = self.live.protection.limits.clone();
            let (rule, tier, key) = (rule.clone(), bucket.tier.clone(), key.clone());
            async move { rule.outlook(&tier, &key, &limits).await }
        };
        let outlook = self.live.read(reading).await;
        let outlook = outlook.ok_or(Failure::LimiterUnavailable)?;

        let remaining = outlook.reading.remaining;
        let store = outlook.reading.store;
        let limit = &bucket.in_force.limit;
        let left = remaining.left.whole();
        let standing = match outlook.standing {
            _ if !store.is_metered() => format!(
                "follows `on-failure: {}`, since Redis is down",
                store.name()
            ),
            Standing::Refusing => format!("refuses {key}"),
            Standing::WouldRefuse => format!("would refuse {key}, but is a dry run"),
            Standing::Grace => format!("lets {key} pass on its grace"),
            Standing::Unknown => {
                format!("has {left} left for {key} on this gateway; Redis is down")
            }
            _ => format!("has {left} left for {key}"),
        };
        self.outbound
            .note(|| format!("The limiter {id} ({limit}) {standing}."));
        if rule.dry_run {
            return Ok(());
        }

        let is_refusal = outlook.standing == Standing::Refusing;
        let wait = remaining.wait.to_duration();
        let taken = if outlook.reading.admits {
            rule.cost.whole()
        } else {
            0
        };
        let left = store.is_metered().then_some(left.saturating_sub(taken));
        rule.report(request, bucket.in_force, left, wait, is_refusal);
        if outlook.standing == Standing::Grace {
            let degraded = HeaderValue::from_static("true");
            request
                .headers
                .insert(headers::X_RATELIMIT_DEGRADED, degraded);
        }
        if !is_refusal && rule.is_measured() {
            self.outbound.note(|| {
                format!("What a request costs in {id} is known only from its body or its response.")
            });
        }
        if !is_refusal {
            return Ok(());
        }
        request.ctx.answer_headers.push(headers::retry_after(wait));
        Err(match store {
            DecidedBy::Deny => Failure::LimiterUnavailable,
            _ => Failure::RateLimited(rule.status),
        })
    }
}

impl Around for Preview {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            // In a stack, too, a later limiter that is used up refuses before the first is asked.
            let (first, later) = self.rules.split_at(1);
            for rule in later.iter().chain(first) {
                let Err(failure) = self.admit(rule, request).await else {
                    continue;
                };
                return rule.refuse(failure, request, next).await;
            }
            next.run(request).await
        })
    }
}
