//! `/api/services`

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::Value;

use super::{ApiError, Shared};
use crate::gateway::Gateway;
use crate::upstream::Upstream;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/api/services", get(list))
        .route("/api/services/{name}", get(show).delete(reset))
        .route("/api/services/{name}/keys/{*key}", get(look_up))
}

async fn list(State(gateway): Shared) -> Json<Value> {
    let table = gateway.table();
    // A service that a route calls as `lb:https://` is shown once, in that form.
    let is_shown = |(name, is_tls): &(String, bool)| *is_tls || !table.services.contains_key(&(name.clone(), true));
    Json(table.services.iter().filter(|(key, _)| is_shown(key)).filter_map(|(_, service)| service.status()).collect())
}

fn find(gateway: &Gateway, name: &str) -> Result<Upstream, ApiError> {
    let table = gateway.table();
    let found = [true, false].into_iter().find_map(|is_tls| table.services.get(&(name.to_owned(), is_tls)).cloned());
    found.ok_or_else(|| ApiError::not_found(format!("there is no service `{name}`")))
}

async fn show(State(gateway): Shared, Path(name): Path<String>) -> Result<Json<Option<Value>>, ApiError> {
    Ok(Json(find(&gateway, &name)?.status()))
}

async fn reset(state: Shared, name: Path<String>) -> Result<Json<Option<Value>>, ApiError> {
    find(&state, &name)?.forgive();
    show(state, name).await
}

async fn look_up(State(gateway): Shared, Path((name, key)): Path<(String, String)>) -> Result<Json<Value>, ApiError> {
    let Upstream::Shards(shards) = find(&gateway, &name)? else {
        return Err(ApiError::bad_request(format!("`{name}` has no shards")));
    };
    shards.look_up(&key).map(Json).ok_or_else(|| ApiError::not_found("no shard has that key"))
}
