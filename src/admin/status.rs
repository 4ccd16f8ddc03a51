//! Health, metrics and reloading.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::Details;
use super::{ApiError, GatewayState, Permission, Routes};
use crate::config::Provenance;
use crate::gateway::{Gateway, Verdict};
use crate::telemetry::exposition::Family;
use crate::telemetry::{RouteMeter, SpringTimer, metrics};
use crate::upstream::render_instance_metrics;

/// These need no token.
pub fn probes() -> OpenApiRouter<Arc<Gateway>> {
    OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(liveness))
        .routes(routes!(readiness))
        .routes(routes!(scrape))
        .routes(routes!(scrape_at_spring_path))
}

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(info))
        .route(Permission::Change, routes!(reload))
}

#[derive(Serialize, ToSchema)]
struct Health {
    /// `UP`, or `OUT_OF_SERVICE` while it is stopping or lacks the shared routes or a required remote document.
    status: &'static str,
    /// `redis`, `db`, `ssl`, `sharedRoutes` and `remoteConfig`, each with a `status` of its own.
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schema(value_type = Option<Object>)]
    components: Value,
}

/// Metrics, in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "status", responses((status = OK, body = String)))]
async fn scrape(State(gateway): GatewayState) -> impl IntoResponse {
    let table = gateway.table();
    gateway
        .runtime
        .certificates
        .export(gateway.tls.load().as_deref());
    // A broken shared route may have the id of one in the file.
    let timers: Vec<_> = table
        .routes
        .iter()
        .filter(|route| !route.is_broken)
        .map(|route| {
            (
                &*route.description.route_id,
                &*route.description.uri,
                &route.meter.spring,
            )
        })
        .collect();
    let spring_metrics = if table.is_spring {
        SpringTimer::render(timers.into_iter())
    } else {
        String::new()
    };
    let mut watchers = Family::new(
        "tidegate_tail_watchers",
        "gauge",
        "Watches of live requests",
    );
    watchers.add(&[], gateway.tail.watcher_count());
    let parts = [
        metrics::render(),
        RouteMeter::render_latency(gateway.runtime.meters(), table.routes.len()),
        render_instance_metrics(&table.services),
        watchers.into_text(),
        spring_metrics,
    ];
    (
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        parts.concat(),
    )
}

/// The same metrics, at Spring's path
#[utoipa::path(get, path = "/actuator/prometheus", tag = "status", responses((status = OK, body = String)))]
async fn scrape_at_spring_path(state: GatewayState) -> impl IntoResponse {
    scrape(state).await
}

/// The name and version
#[utoipa::path(get, path = "/actuator/info", tag = "status", responses((status = OK, body = Object)))]
async fn info() -> Json<Value> {
    Json(json!({"app": {"name": "tidegate", "version": env!("CARGO_PKG_VERSION")}}))
}

/// Whether the process answers
#[utoipa::path(get, path = "/actuator/health/liveness", tag = "status", responses((status = OK, body = Health)))]
async fn liveness() -> Json<Health> {
    Json(Health {
        status: "UP",
        components: Value::Null,
    })
}

/// Whether it should get traffic
///
/// That does not depend on Redis, the database or the upstreams: taking every gateway out would make their outage worse.
/// Only a gateway that started without its database, and has no copy of the shared routes, waits for it.
/// So does one that lacks a required remote document.
#[utoipa::path(get, path = "/actuator/health/readiness", tag = "status", responses((status = OK, body = Health), (status = 503, body = Health)))]
async fn readiness(State(gateway): GatewayState) -> (StatusCode, Json<Health>) {
    if gateway.is_ready() {
        return (StatusCode::OK, liveness().await);
    }
    let health = Health {
        status: "OUT_OF_SERVICE",
        components: Value::Null,
    };
    (StatusCode::SERVICE_UNAVAILABLE, Json(health))
}

/// Readiness, and the state of Redis, the database, the shared routes and the remote sources
#[utoipa::path(get, path = "/actuator/health", tag = "status", responses((status = OK, body = Health), (status = 503, body = Health)))]
async fn health(state: GatewayState) -> (StatusCode, Json<Health>) {
    let runtime = state.runtime.clone();
    let up_or_down = |is_up| if is_up { "UP" } else { "DOWN" };
    let table = state.table();
    let sources = state.remote_health();
    let certificates = runtime.certificates.statuses(state.tls.load().as_deref());
    let (status, mut body) = readiness(state).await;
    if let Some(component) = crate::acme::health(&certificates) {
        body.components["ssl"] = component;
    }
    if !sources.is_empty() {
        let is_of_any = |status: &&str| sources.values().any(|source| source.status == *status);
        let worst = ["DOWN", "UNKNOWN"].into_iter().find(is_of_any);
        body.components["remoteConfig"] =
            json!({"status": worst.unwrap_or("UP"), "details": sources});
    }
    let shared = &table.files.shared_routes;
    if shared.version > 0 || shared.provenance != Provenance::Database {
        let broken = table
            .broken_routes()
            .map(|route| &route.description)
            .filter(|route| route.is_shared);
        let broken: Vec<_> = broken.map(|route| &route.route_id).collect();
        let details =
            json!({"source": shared.provenance, "version": shared.version, "broken": broken});
        let status = match shared.provenance {
            Provenance::Disk if broken.is_empty() => "UNKNOWN",
            provenance => up_or_down(provenance == Provenance::Database && broken.is_empty()),
        };
        body.components["sharedRoutes"] = json!({"status": status, "details": details});
    }
    if let Some(redis) = &runtime.protection.limits.redis {
        let details = json!({"nodes": runtime.protection.limits.nodes(), "onFailure": redis.settings.on_failure, "error": redis.outage()});
        body.components["redis"] = json!({"status": up_or_down(redis.is_up()), "details": details});
    }
    let database = &runtime.database;
    let outage = runtime.database.outage();
    if database.if_open().is_some() || outage.is_some() {
        // The cause may name a host or a user, and this call needs no token.
        body.components["db"] = json!({"status": up_or_down(outage.is_none()), "details": {"database": database.settings.url.dialect()}});
    }
    (status, body)
}

pub fn no_route(id: &str) -> ApiError {
    ApiError::not_found(format!("there is no route `{id}`"))
}

/// Read the file and the remote sources again
///
/// A file with errors changes nothing, and gets a 422 that also has the fields of a verdict.
#[utoipa::path(post, path = "/api/reload", tag = "routes", responses((status = OK, body = Verdict)))]
pub async fn reload(State(gateway): GatewayState) -> Response {
    let verdict = gateway.reload().await;
    if verdict.applied {
        return Json(verdict).into_response();
    }
    let details = Extension(Details(json!(verdict)));
    (StatusCode::UNPROCESSABLE_ENTITY, details, verdict.message).into_response()
}
