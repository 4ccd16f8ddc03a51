//! Spring's calls under `/actuator/gateway`.

use axum::Json;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use serde_json::{Map, Value};
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

use super::{GatewayState, Permission, Routes, status};
use crate::api_error::Result;
use crate::gateway::MAX_SHARED_ROUTES_SIZE;
use crate::message::path;
use crate::route::Description;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(
            Permission::Change,
            routes!(add_many).layer(DefaultBodyLimit::max(MAX_SHARED_ROUTES_SIZE)),
        )
        .route(Permission::Read, routes!(show))
        .route(
            Permission::Change,
            routes!(add).layer(DefaultBodyLimit::max(MAX_SHARED_ROUTES_SIZE)),
        )
        .route(Permission::Change, routes!(remove))
        .route(Permission::Read, routes!(definitions))
        .route(Permission::Read, routes!(combined_filters))
        .route(Permission::Read, routes!(global_filters))
        .route(Permission::Read, routes!(filter_names))
        .route(Permission::Read, routes!(predicate_names))
        .route(Permission::Change, routes!(refresh))
        .route(Permission::Change, routes!(refresh_config))
}

/// A route as in the file. It is checked by the same rules, and `${NAME}` in it stays as it is.
#[derive(serde::Deserialize, utoipa::ToSchema)]
#[schema(value_type = Object, examples(json!({"id": "hello", "uri": "no://op", "predicates": ["Path=/hello"], "filters": ["Respond=200, hello"]})))]
struct Definition(Map<String, Value>);

/// The routes in use
#[utoipa::path(get, path = "/actuator/gateway/routes", tag = "routes", responses((status = OK, body = [Description])))]
async fn list(State(gateway): GatewayState) -> Response {
    let table = gateway.table();
    let descriptions: Vec<_> = table
        .routes
        .iter()
        .map(|route| &route.description)
        .collect();
    Json(descriptions).into_response()
}

/// The routes in use, as they are written
#[utoipa::path(get, path = "/actuator/gateway/routedefinitions", tag = "routes", responses((status = OK, body = [Definition])))]
async fn definitions(State(gateway): GatewayState) -> Json<Value> {
    let table = gateway.table();
    let routes = table.routes.iter();
    Json(routes.map(|route| route.description.definition()).collect())
}

/// One route
#[utoipa::path(get, path = "/actuator/gateway/routes/{id}", tag = "routes", responses((status = OK, body = Description)))]
async fn show(State(gateway): GatewayState, Path(id): Path<String>) -> Result<Response> {
    let table = gateway.table();
    let route = table.route(&id).ok_or_else(|| status::no_route(&id))?;
    Ok(Json(&route.description).into_response())
}

/// Add a route to every gateway on this database, or replace one that was added so
#[utoipa::path(post, path = "/actuator/gateway/routes/{id}", tag = "routes", request_body = Definition, responses((status = CREATED)))]
async fn add(
    State(gateway): GatewayState,
    Path(id): Path<String>,
    Json(Definition(mut route)): Json<Definition>,
) -> Result<Response> {
    let location = format!("/actuator/gateway/routes/{}", path::encode_segment(&id));
    route.insert("id".to_owned(), id.into());
    gateway.add_shared_routes(vec![route.into()]).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

/// Add several routes, each with its `id`: all of them, or none
#[utoipa::path(post, path = "/actuator/gateway/routes", tag = "routes", request_body = [Definition], responses((status = OK)))]
async fn add_many(State(gateway): GatewayState, Json(routes): Json<Vec<Definition>>) -> Result<()> {
    gateway
        .add_shared_routes(
            routes
                .into_iter()
                .map(|Definition(route)| route.into())
                .collect(),
        )
        .await
}

/// Delete a route that was added through the API
#[utoipa::path(delete, path = "/actuator/gateway/routes/{id}", tag = "routes", responses((status = OK)))]
async fn remove(State(gateway): GatewayState, Path(id): Path<String>) -> Result<()> {
    gateway.remove_shared_route(&id).await
}

/// A route's filters, each with its place in the order
#[utoipa::path(get, path = "/actuator/gateway/routes/{id}/combinedfilters", tag = "routes", responses((status = OK, body = Object)))]
async fn combined_filters(
    State(gateway): GatewayState,
    Path(id): Path<String>,
) -> Result<Json<Value>> {
    let table = gateway.table();
    let route = table.route(&id).ok_or_else(|| status::no_route(&id))?;
    Ok(in_order(&route.description.filters))
}

/// The default filters
#[utoipa::path(get, path = "/actuator/gateway/globalfilters", tag = "routes", responses((status = OK, body = Object)))]
async fn global_filters(State(gateway): GatewayState) -> Json<Value> {
    in_order(&gateway.table().default_filters)
}

/// The names of all filters
#[utoipa::path(get, path = "/actuator/gateway/routefilters", tag = "routes", responses((status = OK, body = Object)))]
async fn filter_names(State(gateway): GatewayState) -> Json<Value> {
    as_keys(gateway.table().catalog.filter_names())
}

/// The names of all predicates
#[utoipa::path(get, path = "/actuator/gateway/routepredicates", tag = "routes", responses((status = OK, body = Object)))]
async fn predicate_names(State(gateway): GatewayState) -> Json<Value> {
    as_keys(gateway.table().catalog.predicate_names())
}

/// The same as `/api/reload`. Added routes apply without it
#[utoipa::path(post, path = "/actuator/gateway/refresh", tag = "routes", responses((status = OK, body = crate::gateway::Verdict)))]
async fn refresh(state: GatewayState) -> Response {
    status::reload(state).await
}

/// The same again, at the path that refreshes a Spring application's configuration
#[utoipa::path(post, path = "/actuator/refresh", tag = "routes", responses((status = OK, body = crate::gateway::Verdict)))]
async fn refresh_config(state: GatewayState) -> Response {
    status::reload(state).await
}

fn as_keys<'a>(names: impl Iterator<Item = &'a str>) -> Json<Value> {
    Json(names.map(|name| (name, Value::Null)).collect())
}

fn in_order(filters: &[String]) -> Json<Value> {
    Json(filters.iter().cloned().zip(1..).collect())
}
