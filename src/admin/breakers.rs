//! `/api/breakers`

use axum::Json;
use axum::extract::{Path, State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, Shared};
use crate::limit::Event;
use crate::limit::breaker::{Forced, Status};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    state: Forced,
}

pub async fn list(State(gateway): Shared) -> Json<Vec<Status>> {
    let mut all: Vec<_> = gateway.runtime.protection.breakers.all().iter().map(|breaker| breaker.status()).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Json(all)
}

pub async fn show(state: Shared, Path(name): Path<String>) -> Result<Json<Status>, ApiError> {
    let found = list(state).await.0.into_iter().find(|status| status.name == name);
    found.map(Json).ok_or_else(|| ApiError::not_found(format!("there is no breaker `{name}`")))
}

pub async fn force(state: Shared, Path(name): Path<String>, Json(order): Json<Order>) -> Result<Json<Value>, ApiError> {
    let Json(Status { name, .. }) = show(state.clone(), Path(name)).await?;
    let protection = state.runtime.protection.clone();
    protection.publish(Event::Breaker { name: name.clone(), forced: order.state });
    let every_node = protection.published().await;
    let mut answer = json!(show(state, Path(name)).await?.0);
    answer["everyNode"] = every_node.into();
    Ok(Json(answer))
}

/// Closes the breaker, and leaves it to its own rules again.
pub async fn reset(state: Shared, name: Path<String>) -> Result<Json<Value>, ApiError> {
    force(state, name, Json(Order { state: Forced::Auto })).await
}
