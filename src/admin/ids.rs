//! The calls for IDs.

use axum::Json;
use axum::extract::{Path, Query, State};
use http::{HeaderName, header};
use utoipa_axum::routes;

use super::{GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::ids::{Decoded, IdKind};
use crate::public_api::ids;

type Issued = Result<([(HeaderName, &'static str); 1], String)>;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::TakeIds, routes!(snowflake))
        .route(Permission::TakeIds, routes!(segment))
        .route(Permission::TakeIds, routes!(redis))
        // A UUID uses nothing up.
        .route(Permission::Read, routes!(uuid))
        .route(Permission::Read, routes!(decode))
}

async fn issue(
    State(gateway): GatewayState,
    kind: IdKind,
    key: &str,
    Query(query): Query<ids::Query>,
) -> Issued {
    Ok((
        [(header::CACHE_CONTROL, "no-store")],
        ids::issue(&gateway.runtime.ids, kind, key, query).await?,
    ))
}

/// Snowflake IDs, one a line. The key is not used
#[utoipa::path(get, path = "/api/snowflake/get/{key}", tag = "ids", params(ids::Query), responses((status = OK, body = String)))]
async fn snowflake(
    gateway: GatewayState,
    Path(key): Path<String>,
    query: Query<ids::Query>,
) -> Issued {
    issue(gateway, IdKind::Snowflake, &key, query).await
}

/// A key's next IDs from this gateway's range, one a line
#[utoipa::path(get, path = "/api/segment/get/{key}", tag = "ids", params(("key" = String, Path, pattern = "^[A-Za-z0-9_.:-]{1,128}$"), ids::Query), responses((status = OK, body = String)))]
async fn segment(
    gateway: GatewayState,
    Path(key): Path<String>,
    query: Query<ids::Query>,
) -> Issued {
    issue(gateway, IdKind::Segment, &key, query).await
}

/// A key's next IDs in the whole fleet, one a line
#[utoipa::path(get, path = "/api/redis/get/{key}", tag = "ids", params(("key" = String, Path, pattern = "^[A-Za-z0-9_.:-]{1,128}$"), ids::Query), responses((status = OK, body = String)))]
async fn redis(gateway: GatewayState, Path(key): Path<String>, query: Query<ids::Query>) -> Issued {
    issue(gateway, IdKind::Redis, &key, query).await
}

/// UUIDs, one a line
#[utoipa::path(get, path = "/api/uuid/get", tag = "ids", params(ids::Query, ("version" = Option<String>, Query, pattern = "^[47]$")), responses((status = OK, body = String)))]
async fn uuid(gateway: GatewayState, query: Query<ids::Query>) -> Issued {
    issue(gateway, IdKind::Uuid7, "", query).await
}

/// The parts of a Snowflake ID
#[utoipa::path(get, path = "/api/snowflake/decode/{id}", tag = "ids", params(("id" = i64, Path, minimum = 0)), responses((status = OK, body = Decoded)))]
async fn decode(State(gateway): GatewayState, Path(id): Path<i64>) -> Result<Json<Decoded>> {
    let snowflake = &gateway.runtime.ids.snowflake;
    Ok(Json(snowflake.decode(&id.to_string())?))
}
