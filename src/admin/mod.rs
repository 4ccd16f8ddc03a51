//! The admin API, on a port of its own.

mod actuator;
mod bans;
mod breakers;
mod error;
mod ids;
mod limits;
mod links;
mod services;
mod status;
pub mod token;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Router, http::header};

use crate::api_error::ApiError;
use crate::config::Secret;
use crate::gateway::Gateway;

type Shared = State<Arc<Gateway>>;

/// Health and metrics, which need no token.
pub fn probes(gateway: Arc<Gateway>) -> Router {
    Router::new()
        .route("/metrics", get(status::metrics))
        .route("/actuator/prometheus", get(status::metrics))
        .route("/actuator/health", get(status::health))
        .route("/actuator/health/liveness", get(status::liveness))
        .route("/actuator/health/readiness", get(status::readiness))
        .with_state(gateway)
}

pub fn api(gateway: Arc<Gateway>, token: &Secret) -> Router {
    Router::new()
        .route("/actuator/info", get(status::info))
        .nest("/actuator/gateway", actuator::routes())
        .merge(ids::routes())
        .route("/api/reload", post(status::reload))
        .route("/api/limits", get(limits::most_refused))
        .route("/api/limits/{route}/{*key}", get(limits::show).delete(limits::reset))
        .route("/api/bans", get(bans::list).post(bans::add))
        .route("/api/bans/{*key}", axum::routing::delete(bans::lift))
        .route("/api/breakers", get(breakers::list))
        .route("/api/breakers/{name}", get(breakers::show).put(breakers::force).delete(breakers::reset))
        .merge(services::routes())
        .merge(links::routes())
        .route_layer(middleware::from_fn_with_state(blake3::hash(token.0.as_bytes()), require_token))
        .with_state(gateway.clone())
        .merge(probes(gateway))
        .layer(middleware::from_fn(error::one_shape))
}

async fn require_token(
    State(expected): State<blake3::Hash>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // Hashes compare in constant time.
    match given {
        Some((scheme, token))
            if scheme.eq_ignore_ascii_case("bearer") && blake3::hash(token.trim().as_bytes()) == expected =>
        {
            Ok(next.run(request).await)
        }
        _ => {
            Err(ApiError::new(http::StatusCode::UNAUTHORIZED, "send the admin token as `Authorization: Bearer TOKEN`"))
        }
    }
}
