//! `/api/services`

use axum::Json;
use axum::extract::{Path, State};
use utoipa_axum::routes;

use super::{ApiError, GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::upstream::Upstream;
use crate::upstream::status::{KeyPlace, ServiceStatus};

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(Permission::Read, routes!(show))
        .route(Permission::Change, routes!(reset))
        .route(Permission::Read, routes!(look_up))
}

/// Each service's instances with their health and load, or its shards
#[utoipa::path(get, path = "/api/services", tag = "services", responses((status = OK, body = [ServiceStatus])))]
async fn list(State(gateway): GatewayState) -> Json<Vec<ServiceStatus>> {
    let table = gateway.table();
    // A service that a route calls as `lb:https://` is shown once, in that form.
    let is_shown = |(name, is_tls): &(String, bool)| {
        *is_tls || !table.services.contains_key(&(name.clone(), true))
    };
    Json(
        table
            .services
            .iter()
            .filter(|(key, _)| is_shown(key))
            .filter_map(|(_, service)| service.status())
            .collect(),
    )
}

/// One service
#[utoipa::path(get, path = "/api/services/{name}", tag = "services", responses((status = OK, body = ServiceStatus)))]
async fn show(
    State(gateway): GatewayState,
    Path(name): Path<String>,
) -> Result<Json<Option<ServiceStatus>>> {
    Ok(Json(gateway.service(&name)?.status()))
}

/// End a service's ejections on this gateway
#[utoipa::path(delete, path = "/api/services/{name}", tag = "services", params(("name" = String, Path)), responses((status = OK, body = ServiceStatus)))]
async fn reset(state: GatewayState, name: Path<String>) -> Result<Json<Option<ServiceStatus>>> {
    state.service(&name)?.clear_ejections();
    show(state, name).await
}

/// The shard that has a key
#[utoipa::path(get, path = "/api/services/{name}/keys/{*key}", tag = "services", params(("name" = String, Path), ("key" = String, Path)),
    responses((status = OK, body = KeyPlace)))]
async fn look_up(
    State(gateway): GatewayState,
    Path((name, key)): Path<(String, String)>,
) -> Result<Json<KeyPlace>> {
    let Upstream::Shards(shards) = gateway.service(&name)? else {
        return Err(ApiError::not_found(format!("`{name}` has no shards")));
    };
    shards
        .look_up(&key)
        .map(Json)
        .ok_or_else(|| ApiError::not_found("no shard has that key"))
}
