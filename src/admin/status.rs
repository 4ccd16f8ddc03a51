//! Health, metrics and reloading.

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use http::{StatusCode, header};
use serde_json::{Value, json};

use super::{ApiError, Shared};
use crate::telemetry::{SpringTimer, metrics};

pub async fn metrics(State(gateway): Shared) -> impl IntoResponse {
    let table = gateway.table();
    let timers =
        table.routes.iter().map(|route| (&*route.description.route_id, &*route.description.uri, &route.meter.spring));
    let springs = if table.is_spring { SpringTimer::render(timers) } else { String::new() };
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics::render() + &springs)
}

pub async fn info() -> Json<Value> {
    Json(json!({"app": {"name": "tidegate", "version": env!("CARGO_PKG_VERSION")}}))
}

pub async fn liveness() -> Json<Value> {
    Json(json!({"status": "UP"}))
}

/// Readiness does not depend on Redis or the upstreams: taking every gateway out would make their outage worse.
pub async fn readiness(State(gateway): Shared) -> (StatusCode, Json<Value>) {
    match gateway.is_ready() {
        true => (StatusCode::OK, liveness().await),
        false => (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "OUT_OF_SERVICE"}))),
    }
}

pub async fn health(state: Shared) -> (StatusCode, Json<Value>) {
    let limits = state.runtime.protection.limits.clone();
    let database = state.runtime.links.database.clone();
    let (status, mut body) = readiness(state).await;
    let outage = database.outage();
    if database.if_open().is_some() || outage.is_some() {
        // The cause may name a host or a user, and this call needs no token.
        let details = json!({"database": database.settings.url.dialect()});
        body["components"]["db"] = json!({"status": if outage.is_none() { "UP" } else { "DOWN" }, "details": details});
    }
    if let Some(redis) = &limits.redis {
        let details = json!({"nodes": limits.nodes(), "onFailure": redis.settings.on_failure, "error": redis.outage()});
        body["components"]["redis"] = json!({"status": if redis.is_up() { "UP" } else { "DOWN" }, "details": details});
    }
    (status, body)
}

pub fn no_route(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no route `{id}`"))
}

pub async fn reload(State(gateway): Shared) -> impl IntoResponse {
    let verdict = gateway.reload().await;
    let mut body = json!(verdict);
    body["message"] = verdict.to_string().into();
    (if verdict.applied { StatusCode::OK } else { StatusCode::UNPROCESSABLE_ENTITY }, Json(body))
}
