//! The admin API and the dashboard, on a port of their own.
//!
//! `serve` runs the ports, `token` keeps the admin token, and `access` decides who may make which call. `error` and
//! `description` give all calls one form of error and one OpenAPI document, and `body` limits what they send.
//! Each other file is a family of calls.

mod access;
mod actuator;
mod bans;
mod body;
mod breakers;
mod clients;
mod consumers;
mod dashboard;
mod description;
mod drains;
mod error;
mod ids;
mod imports;
mod limits;
mod links;
mod overview;
mod routes;
mod serve;
mod services;
mod stats;
mod status;
mod tail;
pub mod token;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Router, middleware};
use http::header;

use self::access::{Permission, Routes};
pub use self::serve::Listeners;
use crate::api_error::ApiError;
use crate::config::Secret;
use crate::gateway::Gateway;

type GatewayState = State<Arc<Gateway>>;

/// Health and metrics, which need no token.
fn probes(gateway: Arc<Gateway>) -> Router {
    status::probes().with_state(gateway).into()
}

fn api(gateway: Arc<Gateway>, token: &Secret) -> Router {
    let routes = Routes::new()
        .merge(status::routes())
        .merge(overview::routes())
        .merge(routes::routes())
        .merge(actuator::routes())
        .merge(limits::routes())
        .merge(clients::routes())
        .merge(bans::routes())
        .merge(breakers::routes())
        .merge(services::routes())
        .merge(drains::routes())
        .merge(tail::routes())
        .merge(links::routes())
        .merge(imports::routes())
        .merge(stats::routes())
        .merge(consumers::routes())
        .merge(ids::routes())
        .merge(access::routes());
    let description = description::complete(routes.description(), status::probes().into_openapi());
    let describe = async || ([(header::CONTENT_TYPE, "application/json")], description);
    let stall_timeout = gateway.startup.listen.stall_timeout;
    routes
        .unlisted_route(Permission::AnyToken, "/openapi.json", get(describe))
        .into_router(gateway.clone(), token)
        .merge(probes(gateway))
        .merge(dashboard::routes())
        .layer(axum::Extension(body::StallTimeout(stall_timeout)))
        .layer(middleware::from_fn(error::as_error_body))
}
