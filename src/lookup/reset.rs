//! Which of a client's buckets are refilled.

use indexmap::IndexSet;
use serde::Serialize;

use super::{Lookup, MatchedBy};
use crate::api_error::{ApiError, Result};
use crate::broken_rule::BrokenRule;
use crate::filter::limit::LimitState;
use crate::fleet::FleetEvent;
use crate::limit::algorithm::AlgorithmKind;
use crate::message::Key;

pub enum Picks<'a> {
    /// The client's own limits, but no quota that stands beside another limit.
    Usual,
    /// The client's own limits, quotas too.
    Everything,
    /// Each is a limiter's id, its name or its kind.
    Named(&'a [String]),
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Refilled {
    id: String,
    #[schema(value_type = String)]
    key: Key,
}

impl Lookup<'_> {
    /// With a `key`, only the buckets that have it.
    pub async fn reset(&self, picks: Picks<'_>, key: Option<&str>) -> Result<Vec<Refilled>> {
        let mut limits = self.search().await.limits;
        limits.retain(|limit| key.is_none_or(|key| limit.key == key));
        let is_own = |limit: &&LimitState| !limit.shared || self.client.owns(&limit.key);
        let picked: Vec<_> = match picks {
            Picks::Everything => limits.iter().filter(is_own).collect(),
            Picks::Usual => {
                let is_only_limiter =
                    self.scope.route.is_some() && self.scope.limiters().count() == 1;
                let is_usual =
                    |limit: &&LimitState| limit.kind != AlgorithmKind::Quota || is_only_limiter;
                limits.iter().filter(is_own).filter(is_usual).collect()
            }
            Picks::Named(names) => {
                let ids = names.iter().map(|name| pick(name, &limits));
                let ids = ids.collect::<Result<Vec<_>>>()?;
                let is_picked = |limit: &&LimitState| ids.contains(&limit.id.as_str());
                limits.iter().filter(is_picked).collect()
            }
        };

        let mut refilled = Vec::new();
        for limit in picked {
            // Requests in flight are a fact. A bucket that cannot be read may be in use on another gateway.
            if limit.kind == AlgorithmKind::Concurrency || (limit.is_known() && !limit.is_in_use())
            {
                continue;
            }
            for bucket in &limit.buckets {
                let event = FleetEvent::Reset(bucket.clone());
                self.scope.runtime.protection.fleet.publish(event);
            }
            refilled.push(Refilled {
                id: limit.id.clone(),
                key: limit.key.clone(),
            });
        }
        Ok(refilled)
    }

    /// For a call that cannot act on nobody.
    pub fn require_somebody(&self, field: &'static str) -> Result<()> {
        if self.client.matched_by == MatchedBy::Nobody {
            return Err(self.matches_nobody(field));
        }
        Ok(())
    }

    pub(super) fn matches_nobody(&self, field: &'static str) -> ApiError {
        if !self.history.is_complete || self.client.lacks_database {
            let message = format!(
                "`{field}` matches no client that this gateway knows, and Redis or the database cannot be asked"
            );
            return ApiError::unavailable(message)
                .breaking(BrokenRule::new(field, "cannot_tell_who"));
        }
        let message = format!(
            "`{field}` matches nobody: it is no address, API key, name or id of a refused request, and no limiter has counted it"
        );
        ApiError::not_found(message).breaking(BrokenRule::new(field, "matches_nobody"))
    }
}

/// The id of the one limiter that `name` means.
fn pick<'a>(name: &str, limits: &'a [LimitState]) -> Result<&'a str> {
    let is_meant = |limit: &&LimitState| {
        limit.id.eq_ignore_ascii_case(name)
            || limit.limiter == name
            || limit.kind.filter_name().eq_ignore_ascii_case(name)
    };
    let ids = |limits: Vec<&'a LimitState>| -> IndexSet<&'a str> {
        limits.into_iter().map(|limit| limit.id.as_str()).collect()
    };
    let meant = ids(limits.iter().filter(is_meant).collect());
    let (problem, choices) = match meant.first() {
        Some(&only) if meant.len() == 1 => return Ok(only),
        Some(_) => ("is more than one of this client's limiters", meant),
        None => (
            "is not one of this client's limiters",
            ids(limits.iter().collect()),
        ),
    };
    let choices = Vec::from_iter(choices).join(", ");
    let rule = BrokenRule::new("limiters", "pick_a_limiter").with("choices", &choices);
    Err(ApiError::bad_request(format!("`{name}` {problem}; pick among: {choices}")).breaking(rule))
}
