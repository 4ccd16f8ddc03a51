//! The calls for IDs.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::header;
use serde_json::Value;

use super::Shared;
use crate::api_error::Result;
use crate::gateway::Gateway;
use crate::ids::{self, Kind};

pub fn routes() -> Router<Arc<Gateway>> {
    let of_kind = |kind| get(move |gateway, Path(key), query| issue(gateway, kind, key, query));
    Router::new()
        .route("/api/snowflake/get/{key}", of_kind(Kind::Snowflake))
        .route("/api/segment/get/{key}", of_kind(Kind::Segment))
        .route("/api/redis/get/{key}", of_kind(Kind::Redis))
        .route("/api/uuid/get", get(|gateway, query| issue(gateway, Kind::Uuid7, String::new(), query)))
        .route("/api/snowflake/decode/{id}", get(decode))
}

async fn issue(
    State(gateway): Shared,
    kind: Kind,
    key: String,
    Query(query): Query<ids::Query>,
) -> Result<impl IntoResponse> {
    Ok(([(header::CACHE_CONTROL, "no-store")], gateway.runtime.links.ids.answer(kind, &key, query).await?))
}

async fn decode(State(gateway): Shared, Path(id): Path<String>) -> Result<Json<Value>> {
    gateway.runtime.links.ids.snowflake.decode(&id).map(Json)
}
