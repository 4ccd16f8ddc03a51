//! The admin API and the dashboard, on a port of their own.

mod access;
mod actuator;
mod bans;
mod breakers;
mod dashboard;
mod description;
mod error;
mod ids;
mod limits;
mod links;
mod overview;
mod routes;
mod serve;
mod services;
mod stats;
mod status;
pub mod token;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Router, middleware};
use http::header;
use utoipa_axum::router::OpenApiRouter;

pub use self::serve::Listeners;
use crate::api_error::ApiError;
use crate::config::Secret;
use crate::gateway::Gateway;

type Shared = State<Arc<Gateway>>;
type Routes = OpenApiRouter<Arc<Gateway>>;

/// Health and metrics, which need no token.
fn probes(gateway: Arc<Gateway>) -> Router {
    status::probes().with_state(gateway).into()
}

fn api(gateway: Arc<Gateway>, token: &Secret) -> Router {
    let parts = [
        status::routes,
        overview::routes,
        routes::routes,
        actuator::routes,
        limits::routes,
        bans::routes,
        breakers::routes,
    ];
    let parts = parts.into_iter().chain([
        services::routes,
        links::routes,
        stats::routes,
        ids::routes,
        access::routes,
    ]);
    let (guarded, described) = parts
        .fold(Routes::new(), |all, part| all.merge(part()))
        .split_for_parts();
    let description = description::complete(described, status::probes().into_openapi());
    guarded
        .route(
            "/openapi.json",
            get(async || ([(header::CONTENT_TYPE, "application/json")], description)),
        )
        .route_layer(middleware::from_fn_with_state(
            access::Guard::new(gateway.clone(), token),
            access::check,
        ))
        .with_state(gateway.clone())
        .merge(probes(gateway))
        .merge(dashboard::routes())
        .layer(middleware::from_fn(error::one_shape))
}
