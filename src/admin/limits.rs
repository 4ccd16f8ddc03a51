//! `/api/limits`: one client's buckets, and who has been refused.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, Shared, status};
use crate::filter::limit::Rule;
use crate::limit::{Event, Protection, Refusals};
use crate::message::{Key, KeySpec, headers};

const MOST_KEYS_LISTED: usize = 100;

/// The last hour by default, or the five minutes on each side of `at`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    at: Option<Timestamp>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

impl Span {
    fn range(&self) -> RangeInclusive<Timestamp> {
        let margin = Duration::from_mins(if self.at.is_some() { 5 } else { 60 });
        let middle = self.at.or(self.to).unwrap_or_else(Timestamp::now);
        let from = self.from.or(middle.checked_sub(margin).ok()).unwrap_or(middle);
        from..=self.to.or(middle.checked_add(margin).ok()).unwrap_or(middle)
    }

    async fn refusals(&self, protection: &Protection, wanted: impl Fn(&str, &str) -> bool) -> Vec<Refusals> {
        let fleet = protection.limits.redis.as_deref().zip(protection.admin_connection().await);
        protection.history.read(self.range(), fleet, wanted).await
    }
}

pub async fn most_refused(State(gateway): Shared, Query(span): Query<Span>) -> Json<Value> {
    let mut totals = BTreeMap::new();
    for row in span.refusals(&gateway.runtime.protection, |_, _| true).await {
        let (count, last) = totals.entry((row.key, row.limiter, row.limit)).or_insert((0, row.minute));
        (*count, *last) = (*count + row.count, row.minute);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let rows = totals.into_iter().take(MOST_KEYS_LISTED).map(|((key, limiter, limit), (count, last))| {
        json!({"key": key, "limiter": limiter, "limit": limit, "count": count, "lastMinute": last})
    });
    Json(json!({"mostRefused": rows.collect::<Vec<_>>()}))
}

pub async fn show(
    State(gateway): Shared,
    Path((id, text)): Path<(String, String)>,
    Query(span): Query<Span>,
) -> Result<Json<Value>, ApiError> {
    let (table, protection) = (gateway.table(), &gateway.runtime.protection);
    let route = table.route(&id).ok_or_else(|| status::no_route(&id))?;
    let (mut buckets, mut keys) =
        (Vec::new(), KeySpec::client().with_client_header(table.settings.client_id_header.as_ref()).meanings(&text));
    for rule in &route.limiters {
        let meanings = rule.key.meanings(&text);
        buckets.push(bucket(rule, &meanings, protection).await);
        keys.extend(meanings);
    }
    let is_routes = |limiter: &str| limiter == id || route.limiters.iter().any(|rule| rule.name == limiter);
    let refusals =
        span.refusals(protection, |limiter, key| is_routes(limiter) && keys.iter().any(|known| known == key)).await;
    Ok(Json(json!({"route": id, "buckets": buckets, "refusals": refusals})))
}

/// The bucket of whichever meaning of the key has been used the most.
async fn bucket(rule: &Rule, meanings: &[Key], protection: &Protection) -> Value {
    let mut found = (-1.0, Value::Null);
    for key in meanings {
        let banned = protection.bans.of_key(key, &rule.name).map(headers::whole_seconds);
        let Some(limit) = rule.limit_of(key) else { return json!({"limiter": rule.name, "key": key, "limit": "none"}) };
        let reading = protection.limits.look(&rule.slot(key.clone()), limit, protection.admin_connection().await).await;
        let used = reading.limit.capacity() - reading.room.left + f64::from(u8::from(banned.is_some()));
        if used > found.0 {
            let shown = json!({
                "limiter": rule.name,
                "kind": reading.limit.kind(),
                "key": key,
                "limit": reading.limit.to_string(),
                "capacity": reading.limit.capacity() as u64,
                "remaining": reading.room.left as u64,
                "resetSeconds": (reading.room.wait / 1e6).ceil() as u64,
                "store": reading.store.name(),
                "bannedSeconds": banned,
            });
            found = (used, shown);
        }
    }
    found.1
}

pub async fn reset(State(gateway): Shared, Path((id, text)): Path<(String, String)>) -> Result<Json<Value>, ApiError> {
    let (table, protection) = (gateway.table(), &gateway.runtime.protection);
    let limiters = &table.route(&id).ok_or_else(|| status::no_route(&id))?.limiters;
    if limiters.is_empty() {
        return Err(ApiError::not_found(format!("the route `{id}` has no limiter")));
    }
    for rule in limiters {
        // A value as the client sends it may be a secret, and must not travel as if it were a key.
        let keys = rule.key.meanings(&text).into_iter().filter(|key| KeySpec::shown(key) == *key);
        let slots = keys.flat_map(|key| rule.slots(&key).collect::<Vec<_>>());
        slots
            .filter(|slot| slot.kind != crate::limit::algorithm::Kind::Concurrency)
            .for_each(|slot| protection.publish(Event::Reset(slot)));
    }
    Ok(Json(json!({"route": id, "reset": true, "everyNode": protection.published().await})))
}
