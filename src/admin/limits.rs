//! `/api/limits`: one client's buckets, and who has been refused.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, GatewayState, Permission, Routes, status};
use crate::filter::limit::Rule;
use crate::fleet::FleetEvent;
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::{Amount, Refusals};
use crate::message::{Key, KeySpec, headers, parse_network};
use crate::protection::Protection;
use crate::route::Table;

const MAX_KEYS_LISTED: usize = 100;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(most_refused))
        .route(Permission::Read, routes!(show))
        .route(Permission::Change, routes!(reset))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct MostRefused {
    most_refused: Vec<Refused>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Refused {
    key: String,
    limiter: String,
    limit: String,
    count: u64,
    last_minute: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct ClientLimits {
    route: String,
    buckets: Vec<Bucket>,
    refusals: Vec<Refusals>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Bucket {
    limiter: String,
    key: String,
    /// In words. With `none`, the key is exempt and the fields below are null.
    limit: String,
    kind: Option<AlgorithmKind>,
    capacity: Option<u64>,
    remaining: Option<u64>,
    reset_seconds: Option<u64>,
    store: Option<&'static str>,
    banned_seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Reset {
    route: String,
    reset: bool,
    /// False if Redis could not pass it on yet.
    every_node: bool,
}

/// The last hour by default.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Span {
    /// The five minutes on each side of this time.
    at: Option<Timestamp>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

impl Span {
    fn range(&self) -> RangeInclusive<Timestamp> {
        let margin = Duration::from_mins(if self.at.is_some() { 5 } else { 60 });
        let middle = self.at.or(self.to).unwrap_or_else(Timestamp::now);
        let before = middle.checked_sub(margin).unwrap_or(middle);
        let after = middle.checked_add(margin).unwrap_or(middle);
        self.from.unwrap_or(before)..=self.to.unwrap_or(after)
    }

    async fn refusals(
        &self,
        protection: &Protection,
        wanted: impl Fn(&str, &str) -> bool,
    ) -> Vec<Refusals> {
        protection
            .history
            .read(self.range(), protection.limits.redis.as_deref(), wanted)
            .await
    }
}

/// The 100 most refused keys
#[utoipa::path(get, path = "/api/limits", tag = "protection", params(Span), responses((status = OK, body = MostRefused)))]
async fn most_refused(State(gateway): GatewayState, Query(span): Query<Span>) -> Json<MostRefused> {
    let mut totals = BTreeMap::new();
    for row in span
        .refusals(&gateway.runtime.protection, |_, _| true)
        .await
    {
        let (count, last) = totals
            .entry((row.key, row.limiter, row.limit))
            .or_insert((0, row.minute));
        *count += row.count;
        *last = row.minute;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let rows =
        totals
            .into_iter()
            .take(MAX_KEYS_LISTED)
            .map(|((key, limiter, limit), (count, last))| Refused {
                key: key.into(),
                limiter: limiter.into(),
                limit: limit.into(),
                count,
                last_minute: last,
            });
    Json(MostRefused {
        most_refused: rows.collect(),
    })
}

/// A client's buckets and refusals on a route
///
/// The key is an address, an API key, the value of the header, query or cookie, or a key as it is shown.
#[utoipa::path(get, path = "/api/limits/{route}/{*key}", tag = "protection", params(("route" = String, Path), ("key" = String, Path), Span), responses((status = OK, body = ClientLimits)))]
async fn show(
    State(gateway): GatewayState,
    Path((id, text)): Path<(String, String)>,
    Query(span): Query<Span>,
) -> Result<Json<ClientLimits>, ApiError> {
    let table = gateway.table();
    let protection = &gateway.runtime.protection;
    let route = table.route(&id).ok_or_else(|| status::no_route(&id))?;
    let client = KeySpec::client().with_client_header(table.settings.client_id_header.as_ref());
    let mut keys = meanings(&client, &text, &table);
    let mut buckets = Vec::new();
    for rule in &route.limiters {
        let meanings = meanings(&rule.key, &text, &table);
        buckets.push(bucket(rule, &meanings, protection).await);
        keys.extend(meanings);
    }
    let is_on_route =
        |limiter: &str| limiter == id || route.limiters.iter().any(|rule| rule.name == limiter);
    let refusals = span
        .refusals(protection, |limiter, key| {
            is_on_route(limiter) && keys.iter().any(|known| known == key)
        })
        .await;
    Ok(Json(ClientLimits {
        route: id,
        buckets,
        refusals,
    }))
}

/// The keys that `text` may mean. An API key means its holder, or its fingerprint.
fn meanings(spec: &KeySpec, text: &str, table: &Table) -> Vec<Key> {
    let mut keys = spec.meanings(text);
    let holders = table.key_holders(text);
    if holders.is_empty() {
        return keys;
    }
    keys.retain(|key| !key.contains(text));
    keys.extend(
        holders
            .iter()
            .flat_map(|holder| spec.meanings(&holder.name)),
    );
    keys
}

/// Whether `key` can go to Redis and the other gateways. What was typed may be a secret, and `principal:TEXT` would
/// carry it there. So such a guess goes only if it names a bucket in use, whose key they have already.
async fn may_publish(rule: &Rule, key: &Key, typed: &str, protection: &Protection) -> bool {
    if KeySpec::shown(key) != *key {
        return false;
    }
    let is_spelled_out = |part: &str| {
        let has_kind = ["principal:", "var:", "claim:"]
            .iter()
            .any(|kind| part.starts_with(kind));
        has_kind
            || part == "route"
            || KeySpec::is_fingerprint(part)
            || parse_network(part).is_some()
    };
    let is_guess = typed
        .split(',')
        .map(str::trim)
        .any(|part| !is_spelled_out(part) && key.contains(part));
    if !is_guess {
        return true;
    }
    let bucket = bucket(rule, std::slice::from_ref(key), protection).await;
    bucket.remaining < bucket.capacity || bucket.banned_seconds.is_some()
}

/// The bucket of whichever meaning of the key, under whichever override, has been used the most.
async fn bucket(rule: &Rule, meanings: &[Key], protection: &Protection) -> Bucket {
    let mut found = Bucket::default();
    let mut most_used = None;
    for key in meanings {
        let banned = protection
            .bans
            .of_key(key, &rule.name)
            .map(headers::whole_seconds);
        let named = || Bucket {
            limiter: rule.name.to_string(),
            key: key.to_string(),
            ..Bucket::default()
        };
        let Some(usual) = rule.limit_of(key) else {
            return Bucket {
                limit: "none".to_owned(),
                ..named()
            };
        };
        let mut candidates = vec![(rule.bucket_id(key.clone()), usual)];
        candidates.extend(rule.override_buckets(key));
        for (id, limit) in candidates {
            let reading = protection.limits.look(&id, limit).await;
            let mut used = reading.limit.capacity() - reading.remaining.left;
            // Of two that are used alike, the one that is banned is meant.
            if banned.is_some() {
                used += Amount::ONE;
            }
            if most_used.is_none_or(|most| used > most) {
                most_used = Some(used);
                found = Bucket {
                    kind: Some(reading.limit.kind()),
                    limit: reading.limit.to_string(),
                    capacity: Some(reading.limit.capacity().whole()),
                    remaining: Some(reading.remaining.left.whole()),
                    reset_seconds: Some(reading.remaining.wait.as_secs().ceil() as u64),
                    store: Some(reading.store.name()),
                    banned_seconds: banned,
                    ..named()
                };
            }
        }
    }
    found
}

/// Refill a client's buckets on a route
#[utoipa::path(delete, path = "/api/limits/{route}/{*key}", tag = "protection", params(("route" = String, Path), ("key" = String, Path)), responses((status = OK, body = Reset)))]
async fn reset(
    State(gateway): GatewayState,
    Path((id, text)): Path<(String, String)>,
) -> Result<Json<Reset>, ApiError> {
    let table = gateway.table();
    let protection = &gateway.runtime.protection;
    let limiters = &table
        .route(&id)
        .ok_or_else(|| status::no_route(&id))?
        .limiters;
    if limiters.is_empty() {
        return Err(ApiError::not_found(format!(
            "the route `{id}` has no limiter"
        )));
    }
    for rule in limiters {
        for key in meanings(&rule.key, &text, &table) {
            if may_publish(rule, &key, &text, protection).await {
                for bucket in rule.all_bucket_ids(&key) {
                    if bucket.kind != AlgorithmKind::Concurrency {
                        protection.fleet.publish(FleetEvent::Reset(bucket));
                    }
                }
            }
        }
    }
    Ok(Json(Reset {
        route: id,
        reset: true,
        every_node: protection.fleet.published().await,
    }))
}
