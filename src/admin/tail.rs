//! `/api/tail` and `/api/failures`

use axum::Json;
use axum::extract::{Query, State};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::broken_rule::BrokenRule;
use crate::gateway::Gateway;
use crate::telemetry::Line;
use crate::telemetry::tail::{
    ClientFilter, IDLE_TIMEOUT, MAX_WATCHERS, RequestFilter, host_and_port, parse_statuses,
};

const MAX_CONDITION_LENGTH: usize = 256;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(poll))
        .route(Permission::Read, routes!(failures))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FilterQuery {
    /// A route's id.
    route: Option<String>,
    /// Such as `502`, or `429,5xx`.
    status: Option<String>,
    /// An address, a network, or a principal's name.
    client: Option<String>,
    /// An instance that any attempt went to, as its URI or `HOST:PORT`.
    upstream: Option<String>,
    /// The start of the path.
    path: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WatchQuery {
    /// Only requests in which something broke.
    failed: Option<bool>,
    /// From the last answer. With none, or with another filter than before, a new watch begins.
    watch: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TailPage {
    /// Send it with the next poll. If it is not the one that was sent, requests in between were missed.
    watch: String,
    /// Since the last poll, oldest first.
    #[schema(value_type = Vec<Line>)]
    requests: Vec<Box<RawValue>>,
    /// How many more matched, after those.
    dropped: u64,
}

fn refusal(field: &'static str, rule: &'static str, message: String) -> ApiError {
    ApiError::bad_request(message).breaking(BrokenRule::new(field, rule))
}

/// A blank one is no condition.
fn condition<'a>(field: &'static str, text: &'a Option<String>) -> Result<Option<&'a str>> {
    let text = text.as_deref().unwrap_or_default().trim();
    if text.len() > MAX_CONDITION_LENGTH {
        let message = format!("`{field}` may have {MAX_CONDITION_LENGTH} bytes at most");
        let rule = BrokenRule::new(field, "too_many_bytes").with("max", MAX_CONDITION_LENGTH);
        return Err(ApiError::bad_request(message).breaking(rule));
    }
    Ok((!text.is_empty()).then_some(text))
}

impl FilterQuery {
    fn parse(&self) -> Result<RequestFilter> {
        let mut filter = RequestFilter {
            route: condition("route", &self.route)?.map(str::to_owned),
            ..RequestFilter::default()
        };
        if let Some(text) = condition("status", &self.status)? {
            let message = "`status` must be a list such as 502, or 429,5xx".to_owned();
            filter.statuses =
                parse_statuses(text).ok_or_else(|| refusal("status", "status_list", message))?;
        }
        if let Some(text) = condition("client", &self.client)? {
            let message =
                "`client` must be one address, a network such as 10.0.0.0/8, or a name".to_owned();
            let client = ClientFilter::parse(text);
            filter.client = Some(client.ok_or_else(|| refusal("client", "client_form", message))?);
        }
        if let Some(text) = condition("upstream", &self.upstream)? {
            let instance = host_and_port(text).to_ascii_lowercase();
            if crate::message::headers::split_port(&instance).1.is_none() {
                let message = "`upstream` needs its port, as in 10.0.0.5:8080".to_owned();
                return Err(refusal("upstream", "host_and_port", message));
            }
            filter.upstream = Some(instance);
        }
        if let Some(text) = condition("path", &self.path)? {
            filter.path_prefix = Some(format!("/{}", text.trim_start_matches('/')));
        }
        Ok(filter)
    }
}

/// A mistyped id would look like a route with no traffic.
fn check_route(gateway: &Gateway, filter: &RequestFilter) -> Result<()> {
    let table = gateway.table();
    let Some(id) = filter.route.as_ref().filter(|id| table.route(id).is_none()) else {
        return Ok(());
    };
    let ids = table
        .routes
        .iter()
        .map(|route| &*route.description.route_id);
    Err(ApiError::no_such("route", id, ids).breaking(BrokenRule::new("route", "no_such_route")))
}

/// This gateway's requests since the last poll
///
/// The first call begins a watch and has none. A watch holds 1,000 requests, and ends 10 s after its last poll.
#[utoipa::path(get, path = "/api/tail", tag = "status", params(FilterQuery, WatchQuery), responses((status = OK, body = TailPage)))]
async fn poll(
    State(gateway): GatewayState,
    Query(filter): Query<FilterQuery>,
    Query(query): Query<WatchQuery>,
) -> Result<Json<TailPage>> {
    let tail = &gateway.tail;
    let filter = filter.parse()?;
    let only_failures = query.failed.unwrap_or(false);
    let watcher = match query.watch.and_then(|id| tail.watcher(&id)) {
        Some(known) if known.filter == filter && known.wants_only_failures == only_failures => {
            known
        }
        replaced => {
            check_route(&gateway, &filter)?;
            if let Some(replaced) = replaced {
                tail.remove(&replaced.id);
            }
            tail.watch(filter, only_failures).ok_or_else(|| {
                let message = format!(
                    "{MAX_WATCHERS} watches are under way already; each ends {IDLE_TIMEOUT:?} after its last poll"
                );
                ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
            })?
        }
    };
    let (lines, dropped) = watcher.poll();
    let as_json = |line: &Vec<u8>| serde_json::from_slice(line).ok();
    Ok(Json(TailPage {
        watch: watcher.id.clone(),
        requests: lines.iter().filter_map(as_json).collect(),
        dropped,
    }))
}

/// This gateway's latest requests in which something broke, latest first
///
/// Those that another attempt or a fallback then served are among them, and refusals are not.
#[utoipa::path(get, path = "/api/failures", tag = "status", params(FilterQuery), responses((status = OK, body = [Line])))]
async fn failures(
    State(gateway): GatewayState,
    Query(filter): Query<FilterQuery>,
) -> Result<Json<Vec<Line<'static>>>> {
    let filter = filter.parse()?;
    let found = gateway.tail.failures.matching(&filter);
    // A route that has been removed may still have failures.
    if found.is_empty() {
        check_route(&gateway, &filter)?;
    }
    Ok(Json(found))
}
