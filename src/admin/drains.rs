//! `/api/drains`

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::access::TokenHolder;
use super::{GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::gateway::{DrainOrder, DrainOutcome, DrainRequest};

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(Permission::Change, routes!(drain))
        .route(Permission::Change, routes!(undrain))
}

#[derive(Serialize, ToSchema)]
struct DrainedInstance {
    #[serde(flatten)]
    order: DrainOrder,
    /// Whether its service still has it. One that comes back at that address is still drained.
    listed: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DrainQuery {
    /// Drain it even if it is the service's last, so that the service answers 503.
    force: Option<bool>,
}

/// The instances that are drained
#[utoipa::path(get, path = "/api/drains", tag = "services", responses((status = OK, body = [DrainedInstance])))]
async fn list(State(gateway): GatewayState) -> Json<Vec<DrainedInstance>> {
    let describe = |order: DrainOrder| {
        let service = gateway.service(&order.service);
        let listed = service.is_ok_and(|service| service.has_instance(&order.instance));
        DrainedInstance { order, listed }
    };
    Json(
        gateway
            .drains_in_force()
            .into_iter()
            .map(describe)
            .collect(),
    )
}

/// Send an instance no new requests, on every gateway
///
/// It waits up to 5 s for the other gateways, and says which of them have not confirmed it.
#[utoipa::path(put, path = "/api/drains/{service}/{instance}", tag = "services", responses((status = OK, body = DrainOutcome)),
    params(("service" = String, Path), ("instance" = String, Path, description = "Its `HOST:PORT`"), DrainQuery))]
async fn drain(
    State(gateway): GatewayState,
    Extension(holder): Extension<TokenHolder>,
    Path((service, instance)): Path<(String, String)>,
    Query(query): Query<DrainQuery>,
) -> Result<Json<DrainOutcome>> {
    let request = DrainRequest {
        service: &service,
        instance: &instance,
        drained: true,
        may_drain_last: query.force.unwrap_or(false),
        by: &holder.name,
    };
    gateway.drain(request).await.map(Json)
}

/// Put a drained instance back, on every gateway
#[utoipa::path(delete, path = "/api/drains/{service}/{instance}", tag = "services", responses((status = OK, body = DrainOutcome)),
    params(("service" = String, Path), ("instance" = String, Path, description = "Its `HOST:PORT`")))]
async fn undrain(
    State(gateway): GatewayState,
    Extension(holder): Extension<TokenHolder>,
    Path((service, instance)): Path<(String, String)>,
) -> Result<Json<DrainOutcome>> {
    let request = DrainRequest {
        service: &service,
        instance: &instance,
        drained: false,
        may_drain_last: false,
        by: &holder.name,
    };
    gateway.drain(request).await.map(Json)
}
