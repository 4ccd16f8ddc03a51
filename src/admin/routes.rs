//! Routes with their traffic, and what a request would do.

use axum::Json;
use axum::extract::{Query, State};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::gateway::{Explanation, Question};
use crate::route::Route;
use crate::telemetry::Traffic;

const DEFAULT_PAGE_SIZE: u16 = 100;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(Permission::Simulate, routes!(explain))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct RouteQuery {
    /// A part of the id, the target, a predicate or a filter, in any letter case.
    q: Option<String>,
    #[param(format = Int64, maximum = 4294967295_u32)]
    offset: Option<u32>,
    /// 100 by default.
    #[param(maximum = 65535)]
    limit: Option<u16>,
}

#[derive(Serialize, ToSchema)]
struct RoutePage {
    /// How many match.
    total: usize,
    /// In the order in which they are tried.
    routes: Vec<RouteView>,
}

#[derive(Serialize, ToSchema)]
struct RouteView {
    id: String,
    uri: String,
    predicates: Vec<String>,
    /// In the order in which they run, the default ones included.
    filters: Vec<String>,
    limiters: Vec<String>,
    /// It was added through the API.
    shared: bool,
    traffic: Traffic,
}

impl RouteView {
    fn new(route: &Route) -> Self {
        let Route {
            description,
            limiters,
            meter,
            ..
        } = route;
        Self {
            id: description.route_id.clone(),
            uri: description.uri.clone(),
            predicates: description.predicates.clone(),
            filters: description.filters.clone(),
            limiters: limiters.iter().map(|rule| rule.name.to_string()).collect(),
            shared: description.is_shared,
            traffic: meter.traffic(),
        }
    }
}

/// The routes in use, with their traffic on this gateway
#[utoipa::path(get, path = "/api/routes", tag = "routes", params(RouteQuery), responses((status = OK, body = RoutePage)))]
async fn list(State(gateway): GatewayState, Query(query): Query<RouteQuery>) -> Json<RoutePage> {
    let table = gateway.table();
    let wanted = query.q.unwrap_or_default().to_lowercase();
    let matches = |route: &&Route| {
        let route = &route.description;
        [&route.route_id, &route.uri]
            .into_iter()
            .chain(&route.predicates)
            .chain(&route.filters)
            .any(|text| text.to_lowercase().contains(&wanted))
    };
    let found: Vec<_> = table.routes.iter().filter(matches).collect();
    let page = found
        .iter()
        .skip(query.offset.unwrap_or(0) as usize)
        .take(query.limit.unwrap_or(DEFAULT_PAGE_SIZE).into());
    Json(RoutePage {
        total: found.len(),
        routes: page.map(|route| RouteView::new(route)).collect(),
    })
}

/// The route that a request takes and what the upstream would get, without calling anything
#[utoipa::path(post, path = "/api/explain", tag = "routes", request_body = Question, responses((status = OK, body = Explanation)))]
async fn explain(
    State(gateway): GatewayState,
    Json(question): Json<Question>,
) -> Result<Json<Explanation>> {
    gateway.explain(question).await.map(Json)
}
