//! Spring's calls under `/actuator/gateway`. Routes are changed in the file, so there are none that write.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Map, Value};

use super::{ApiError, Shared, status};
use crate::gateway::Gateway;
use crate::route::{Description, catalog};

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route(
            "/routes",
            get(|State(gateway): Shared| async move { each_route(&gateway, |route| serde_json::json!(route)) }),
        )
        .route("/routes/{id}", get(|state, id| async { one_route(state, id, |route| serde_json::json!(route)) }))
        .route(
            "/routes/{id}/combinedfilters",
            get(|state, id| async { one_route(state, id, |route| in_order(&route.filters)) }),
        )
        .route(
            "/routedefinitions",
            get(|State(gateway): Shared| async move { each_route(&gateway, Description::definition) }),
        )
        .route(
            "/globalfilters",
            get(|State(gateway): Shared| async move { Json(in_order(&gateway.table().default_filters)) }),
        )
        .route("/routefilters", get(async || names(catalog::FILTERS.iter().map(|row| row.kind.name))))
        .route("/routepredicates", get(async || names(catalog::PREDICATES.iter().map(|row| row.kind.name))))
        .route("/refresh", post(status::reload))
}

fn each_route(gateway: &Gateway, show: fn(&Description) -> Value) -> Json<Value> {
    Json(gateway.table().routes.iter().map(|route| show(&route.description)).collect())
}

fn one_route(State(gateway): Shared, Path(id): Path<String>, show: fn(&Description) -> Value) -> impl IntoResponse {
    gateway
        .table()
        .route(&id)
        .map(|route| Json(show(&route.description)))
        .ok_or_else(|| -> ApiError { status::no_route(&id) })
}

fn in_order(filters: &[String]) -> Value {
    filters.iter().cloned().zip(1..).collect()
}

fn names<'a>(names: impl Iterator<Item = &'a str>) -> Json<Map<String, Value>> {
    Json(names.map(|name| (name.to_owned(), Value::Null)).collect())
}
