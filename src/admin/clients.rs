//! `/api/clients`: why a client is refused, and letting it through. The client is in the body, since it may be an API key.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::limits::Span;
use super::{GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::lookup::{ClientReport, Picks, Refilled, Scope};

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Simulate, routes!(look_up))
        .route(Permission::Change, routes!(reset))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClientQuestion {
    /// An address, a network, an API key, a name, the id of a refused request, or any value that a limiter counts.
    #[schema(examples("203.0.113.7"))]
    client: String,
    /// Only the limiters of this route.
    route: Option<String>,
    /// The refusals of the five minutes on each side of this time.
    at: Option<Timestamp>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClientReset {
    #[schema(examples("203.0.113.7"))]
    client: String,
    route: Option<String>,
    /// Each is a limiter's id, name or kind. With none, the client's own limits are refilled, but not its quotas.
    #[serde(default)]
    limiters: Vec<String>,
    /// Only the buckets with this key, where the client has several in one limiter.
    key: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AfterReset {
    refilled: Vec<Refilled>,
    /// False if Redis could not pass it on yet.
    every_node: bool,
    /// As it is now.
    #[serde(flatten)]
    client: ClientReport,
}

/// Every limit, quota and ban that applies to a client, and which of them refuses it
#[utoipa::path(post, path = "/api/clients/lookup", tag = "protection", request_body = ClientQuestion, responses((status = OK, body = ClientReport)))]
async fn look_up(
    State(gateway): GatewayState,
    Json(question): Json<ClientQuestion>,
) -> Result<Json<ClientReport>> {
    let ClientQuestion { at, from, to, .. } = question;
    let table = gateway.table();
    let scope = Scope {
        route: question.route.as_deref(),
        span: Span { at, from, to }.stated(),
        ..Scope::new(&table, &gateway.runtime)
    };
    let lookup = scope.find(&question.client, "client").await?;
    Ok(Json(lookup.report().await))
}

/// Refill a client's buckets, and look it up again
#[utoipa::path(post, path = "/api/clients/reset", tag = "protection", request_body = ClientReset, responses((status = OK, body = AfterReset)))]
async fn reset(
    State(gateway): GatewayState,
    Json(order): Json<ClientReset>,
) -> Result<Json<AfterReset>> {
    let table = gateway.table();
    let scope = Scope {
        route: order.route.as_deref(),
        ..Scope::new(&table, &gateway.runtime)
    };
    let lookup = scope.find(&order.client, "client").await?;
    lookup.require_somebody("client")?;
    let picks = match &order.limiters[..] {
        [] => Picks::Usual,
        names => Picks::Named(names),
    };
    let refilled = lookup.reset(picks, order.key.as_deref()).await?;
    Ok(Json(AfterReset {
        refilled,
        every_node: gateway.runtime.protection.fleet.published().await,
        client: lookup.report().await,
    }))
}
