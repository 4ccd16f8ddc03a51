//! `/api/breakers`

use axum::Json;
use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, GatewayState, Permission, Routes};
use crate::breaker::{BreakerStatus, Forced};
use crate::fleet::FleetEvent;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(Permission::Read, routes!(show))
        .route(Permission::Change, routes!(force))
        .route(Permission::Change, routes!(reset))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Changed {
    #[serde(flatten)]
    status: BreakerStatus,
    /// False if Redis could not pass it on yet.
    every_node: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    state: Forced,
}

/// The state of all circuit breakers
#[utoipa::path(get, path = "/api/breakers", tag = "protection", responses((status = OK, body = [BreakerStatus])))]
async fn list(State(gateway): GatewayState) -> Json<Vec<BreakerStatus>> {
    let mut all: Vec<_> = gateway
        .runtime
        .protection
        .breakers
        .all()
        .iter()
        .map(|breaker| breaker.status())
        .collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Json(all)
}

/// The state of one
#[utoipa::path(get, path = "/api/breakers/{name}", tag = "protection", responses((status = OK, body = BreakerStatus)))]
async fn show(
    state: GatewayState,
    Path(name): Path<String>,
) -> Result<Json<BreakerStatus>, ApiError> {
    let found = list(state)
        .await
        .0
        .into_iter()
        .find(|status| status.name == name);
    found
        .map(Json)
        .ok_or_else(|| ApiError::not_found(format!("there is no breaker `{name}`")))
}

/// Hold a breaker open or closed
#[utoipa::path(put, path = "/api/breakers/{name}", tag = "protection", request_body = Order, responses((status = OK, body = Changed)))]
async fn force(
    state: GatewayState,
    Path(name): Path<String>,
    Json(order): Json<Order>,
) -> Result<Json<Changed>, ApiError> {
    let Json(BreakerStatus { name, .. }) = show(state.clone(), Path(name)).await?;
    let protection = state.runtime.protection.clone();
    protection.fleet.publish(FleetEvent::Breaker {
        name: name.clone(),
        forced: order.state,
    });
    let every_node = protection.fleet.published().await;
    Ok(Json(Changed {
        status: show(state, Path(name)).await?.0,
        every_node,
    }))
}

/// Close a breaker, and leave it to its own rules again
#[utoipa::path(delete, path = "/api/breakers/{name}", tag = "protection", params(("name" = String, Path)), responses((status = OK, body = Changed)))]
async fn reset(state: GatewayState, name: Path<String>) -> Result<Json<Changed>, ApiError> {
    let order = Order {
        state: Forced::Auto,
    };
    force(state, name, Json(order)).await
}
