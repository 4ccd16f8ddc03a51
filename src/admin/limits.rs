//! `/api/limits`: who has been refused, and one client's buckets on one route.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{GatewayState, Permission, Routes};
use crate::api_error::{ApiError, Result};
use crate::filter::limit::LimitState;
use crate::limit::Refusals;
use crate::lookup::{DEFAULT_SPAN, MatchedBy, Missing, Picks, Scope};
use crate::message::KeySpec;

const DEFAULT_PAGE_SIZE: u16 = 100;
const AROUND: Duration = Duration::from_mins(5);

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(most_refused))
        .route(Permission::Read, routes!(show))
        .route(Permission::Change, routes!(reset))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct MostRefused {
    /// How many match.
    total: usize,
    most_refused: Vec<Refused>,
    /// Some minute had more than the 200 keys that are kept of it, so the least refused are not here.
    trimmed: bool,
    /// Without Redis, only what this gateway has refused since it went away is known.
    missing: Vec<Missing>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Refused {
    key: String,
    /// The key is that of all callers.
    shared: bool,
    limiter: String,
    limit: String,
    count: u64,
    first_minute: Timestamp,
    last_minute: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ClientLimits {
    route: String,
    matched_by: MatchedBy,
    buckets: Vec<LimitState>,
    refusals: Vec<Refusals>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Reset {
    route: String,
    /// False if the key matches nobody.
    reset: bool,
    /// Whether a limit or a ban still refuses the client on this route.
    refused: bool,
    /// False if Redis could not pass it on yet.
    every_node: bool,
}

/// The last hour by default.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Span {
    /// The five minutes on each side of this time.
    pub at: Option<Timestamp>,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct RefusedQuery {
    /// A part of the key, the limiter or the limit, in any letter case.
    q: Option<String>,
    #[param(format = Int64, maximum = 4294967295_u32)]
    offset: Option<u32>,
    /// 100 by default.
    #[param(maximum = 65535)]
    limit: Option<u16>,
    /// The five minutes on each side of this time, and not the last hour.
    at: Option<Timestamp>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

impl Span {
    fn range(&self) -> RangeInclusive<Timestamp> {
        let margin = if self.at.is_some() {
            AROUND
        } else {
            DEFAULT_SPAN
        };
        let middle = self.at.or(self.to).unwrap_or_else(Timestamp::now);
        let before = middle.checked_sub(margin).unwrap_or(middle);
        let after = middle.checked_add(margin).unwrap_or(middle);
        self.from.unwrap_or(before)..=self.to.unwrap_or(after)
    }

    /// `None` if no time is given.
    pub fn stated(&self) -> Option<RangeInclusive<Timestamp>> {
        self.at.or(self.from).or(self.to).map(|_| self.range())
    }
}

/// The most refused keys
#[utoipa::path(get, path = "/api/limits", tag = "protection", params(RefusedQuery), responses((status = OK, body = MostRefused)))]
async fn most_refused(
    State(gateway): GatewayState,
    Query(query): Query<RefusedQuery>,
) -> Json<MostRefused> {
    let RefusedQuery { at, from, to, .. } = query;
    let span = Span { at, from, to }.range();
    let history = gateway.runtime.protection.refusals(span).await;
    let wanted = query.q.unwrap_or_default().trim().to_lowercase();
    let mut all = add_up(&history.rows);
    all.retain(|row| {
        let texts = [&row.key, &row.limiter, &row.limit];
        texts
            .iter()
            .any(|text| text.to_lowercase().contains(&wanted))
    });
    all.sort_by_key(|row| std::cmp::Reverse(row.count));
    Json(MostRefused {
        total: all.len(),
        most_refused: (all.into_iter())
            .skip(query.offset.unwrap_or(0) as usize)
            .take(query.limit.unwrap_or(DEFAULT_PAGE_SIZE).into())
            .collect(),
        trimmed: history.is_trimmed,
        missing: Vec::from_iter((!history.is_complete).then_some(Missing::Redis)),
    })
}

/// `rows` are the oldest first.
fn add_up(rows: &[Refusals]) -> Vec<Refused> {
    let mut totals = BTreeMap::new();
    for row in rows {
        let total = totals
            .entry((&row.key, &row.limiter, &row.limit))
            .or_insert_with(|| Refused {
                key: row.key.to_string(),
                shared: KeySpec::is_everyones(&row.key),
                limiter: row.limiter.to_string(),
                limit: row.limit.to_string(),
                count: 0,
                first_minute: row.minute,
                last_minute: row.minute,
            });
        total.count += row.count;
        total.last_minute = row.minute;
    }
    totals.into_values().collect()
}

/// A client's buckets and refusals on a route
///
/// `POST /api/clients/lookup` says more, needs no route, and keeps an API key out of the URL.
#[utoipa::path(get, path = "/api/limits/{route}/{*key}", tag = "protection", params(("route" = String, Path), ("key" = String, Path), Span), responses((status = OK, body = ClientLimits)))]
async fn show(
    State(gateway): GatewayState,
    Path((id, text)): Path<(String, String)>,
    Query(span): Query<Span>,
) -> Result<Json<ClientLimits>> {
    let table = gateway.table();
    let scope = Scope {
        route: Some(&id),
        span: Some(span.range()),
        ..Scope::new(&table, &gateway.runtime)
    };
    let lookup = scope.find(&text, "key").await?;
    let report = lookup.report().await;
    Ok(Json(ClientLimits {
        route: id.clone(),
        matched_by: report.matched_by,
        buckets: lookup.bucket_by_limiter(&report, text.trim()).await,
        refusals: report.refusals,
    }))
}

/// Refill all of a client's buckets on a route, its quotas too
///
/// `POST /api/clients/reset` refills those that you pick, and keeps an API key out of the URL.
#[utoipa::path(delete, path = "/api/limits/{route}/{*key}", tag = "protection", params(("route" = String, Path), ("key" = String, Path)), responses((status = OK, body = Reset)))]
async fn reset(
    State(gateway): GatewayState,
    Path((id, text)): Path<(String, String)>,
) -> Result<Json<Reset>> {
    let table = gateway.table();
    if table
        .route(&id)
        .is_some_and(|route| route.limiters.is_empty())
    {
        let message = format!("the route `{id}` has no limiter");
        return Err(ApiError::not_found(message));
    }
    let scope = Scope {
        route: Some(&id),
        ..Scope::new(&table, &gateway.runtime)
    };
    let lookup = scope.find(&text, "key").await?;
    lookup.reset(Picks::Everything, None).await?;
    Ok(Json(Reset {
        route: id.clone(),
        reset: lookup.matched_by() != MatchedBy::Nobody,
        every_node: gateway.runtime.protection.fleet.published().await,
        refused: lookup.report().await.refused,
    }))
}
