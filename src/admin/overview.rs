//! This gateway at a glance, and the others in its fleet.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::TokenHolder;
use super::{GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::config::Access;
use crate::gateway::{FleetNode, Verdict};
use crate::redis::OnFailure;
use crate::telemetry::Traffic;
use crate::telemetry::histogram::{FINE_BOUNDS, in_seconds};
use crate::telemetry::metrics::CONNECTIONS;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(overview))
        .route(Permission::Read, routes!(fleet))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Overview {
    time: Timestamp,
    node: FleetNode,
    /// Of all requests since the start.
    traffic: Traffic,
    /// The upper ends of the buckets of `traffic.latency`, in seconds. The last bucket has none.
    latency_bounds: Vec<f64>,
    connections: i64,
    redis: Option<Dependency>,
    /// What limits do while Redis is down: `local`, `allow` or `deny`.
    #[schema(value_type = Option<String>)]
    on_redis_failure: Option<OnFailure>,
    /// Absent until something has needed it.
    database: Option<Dependency>,
    /// Only a token with full access gets the text of its problems.
    last_reload: Option<Verdict>,
    /// The readings of each AdaptiveLimit.
    adaptive: BTreeMap<String, BTreeMap<String, f64>>,
}

#[derive(Serialize, ToSchema)]
struct Dependency {
    place: String,
    up: bool,
    /// False for a SQLite file, which is this gateway's own.
    shared: bool,
    error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Fleet {
    /// The one that answers comes first.
    nodes: Vec<FleetNode>,
}

/// This gateway's counters and dependencies
#[utoipa::path(get, path = "/api/overview", tag = "status", responses((status = OK, body = Overview)))]
async fn overview(
    State(gateway): GatewayState,
    Extension(holder): Extension<TokenHolder>,
) -> Json<Overview> {
    let protection = &gateway.runtime.protection;
    let database = &gateway.runtime.database;
    let redis = protection.limits.redis.as_ref();
    let outage = database.outage();
    let last_reload = gateway.last_reload();
    Json(Overview {
        time: Timestamp::now(),
        node: gateway.describe_node(),
        traffic: gateway.traffic.read(),
        latency_bounds: FINE_BOUNDS.map(in_seconds).into(),
        connections: CONNECTIONS.get(),
        redis: redis.map(|redis| Dependency {
            place: redis.settings.place(),
            up: redis.is_up(),
            shared: true,
            error: redis.outage(),
        }),
        on_redis_failure: redis.map(|redis| redis.settings.on_failure),
        database: (database.if_open().is_some() || outage.is_some()).then(|| Dependency {
            place: database.settings.url.to_string(),
            up: outage.is_none(),
            shared: database.is_shared(),
            error: outage,
        }),
        last_reload: if holder.access == Access::Full {
            last_reload
        } else {
            last_reload.map(Verdict::without_text)
        },
        adaptive: protection.adaptive.readings(),
    })
}

/// The gateways that share this one's database or Redis, and the configuration that each has loaded
#[utoipa::path(get, path = "/api/fleet", tag = "status", responses((status = OK, body = Fleet)))]
async fn fleet(State(gateway): GatewayState) -> Result<Json<Fleet>> {
    Ok(Json(Fleet {
        nodes: gateway.nodes().await?,
    }))
}
