//! The calls about consumers, their keys and usage.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{StatusCode, header};
use utoipa_axum::routes;

use super::body::Upload;
use super::{ApiError, GatewayState, Permission, Routes};
use crate::api_error::Result;
use crate::consumers::import;
use crate::consumers::views::{
    ConsumerEdit, ConsumerPage, ConsumerSearch, ConsumerView, KeyExpiry, KeyView, NewConsumer,
};
use crate::gateway::Gateway;
use crate::usage::report::{Report, ReportFormat, ReportRequest};

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::ChangeConsumers, routes!(create))
        .route(Permission::ReadConsumers, routes!(list))
        .route(Permission::ChangeConsumers, routes!(import_keys))
        .route(Permission::ReadConsumers, routes!(show))
        .route(Permission::ChangeConsumers, routes!(edit))
        .route(Permission::ChangeConsumers, routes!(delete))
        .route(Permission::ChangeConsumers, routes!(issue_key))
        .route(Permission::ChangeConsumers, routes!(edit_key))
        .route(Permission::ChangeConsumers, routes!(revoke_key))
        .route(Permission::ReadConsumers, routes!(usage))
}

/// For a consumer that was just stored. It is logged too, since a billing system may not read the answer.
fn warn_of_plan(gateway: &Gateway, plan: &str) -> Option<String> {
    let warning = gateway.table().plans.warning(plan)?;
    log::warn!("a consumer has an unknown plan: {warning}");
    Some(warning)
}

/// Create a consumer
#[utoipa::path(post, path = "/api/consumers", tag = "consumers", request_body = NewConsumer, responses((status = CREATED, body = ConsumerView)))]
async fn create(State(gateway): GatewayState, Json(new): Json<NewConsumer>) -> Result<Response> {
    let mut consumer = gateway.runtime.consumers.create(new).await?;
    consumer.check_plan(|plan| warn_of_plan(&gateway, plan));
    Ok((StatusCode::CREATED, Json(consumer)).into_response())
}

/// Search consumers, in the order of their names
#[utoipa::path(get, path = "/api/consumers", tag = "consumers", params(ConsumerSearch), responses((status = OK, body = ConsumerPage)))]
async fn list(
    State(gateway): GatewayState,
    Query(search): Query<ConsumerSearch>,
) -> Result<Json<ConsumerPage>> {
    let mut page = gateway.runtime.consumers.list(search).await?;
    let table = gateway.table();
    for consumer in &mut page.consumers {
        consumer.check_plan(|plan| table.plans.warning(plan));
    }
    Ok(Json(page))
}

/// One consumer, with its keys
#[utoipa::path(get, path = "/api/consumers/{name}", tag = "consumers", params(("name" = String, Path)), responses((status = OK, body = ConsumerView)))]
async fn show(
    State(gateway): GatewayState,
    Path(name): Path<String>,
) -> Result<Json<ConsumerView>> {
    let mut consumer = gateway.runtime.consumers.show(&name).await?;
    consumer.check_plan(|plan| gateway.table().plans.warning(plan));
    Ok(Json(consumer))
}

/// Change a consumer's plan or claims, or turn it off or on
#[utoipa::path(patch, path = "/api/consumers/{name}", tag = "consumers", params(("name" = String, Path)), request_body = ConsumerEdit,
    responses((status = OK, body = ConsumerView)))]
async fn edit(
    State(gateway): GatewayState,
    Path(name): Path<String>,
    Json(edit): Json<ConsumerEdit>,
) -> Result<Json<ConsumerView>> {
    let mut consumer = gateway.runtime.consumers.edit(&name, edit).await?;
    consumer.check_plan(|plan| warn_of_plan(&gateway, plan));
    Ok(Json(consumer))
}

/// Delete a consumer and its keys. Its usage stays
#[utoipa::path(delete, path = "/api/consumers/{name}", tag = "consumers", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn delete(State(gateway): GatewayState, Path(name): Path<String>) -> Result<StatusCode> {
    gateway.runtime.consumers.delete(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Issue a key. This is the only time that it is shown
#[utoipa::path(post, path = "/api/consumers/{name}/keys", tag = "consumers", params(("name" = String, Path)), request_body = Option<KeyExpiry>,
    responses((status = CREATED, body = KeyView)))]
async fn issue_key(
    State(gateway): GatewayState,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Response> {
    // serde would take a list for a struct, and `[]` for one with no expiry.
    if body.trim_ascii().starts_with(b"[") {
        return Err(ApiError::bad_request(
            "the body must be an object, such as `{}`",
        ));
    }
    let mut expiry = KeyExpiry::default();
    if !body.trim_ascii().is_empty() {
        let parsed = Json::<Option<KeyExpiry>>::from_bytes(&body);
        expiry = parsed
            .map_err(|error| ApiError::bad_request(error.body_text()))?
            .0
            .unwrap_or_default();
    }
    let key = gateway.runtime.consumers.issue_key(&name, expiry).await?;
    Ok((
        StatusCode::CREATED,
        [(header::CACHE_CONTROL, "no-store")],
        Json(key),
    )
        .into_response())
}

/// Change when a key expires
#[utoipa::path(patch, path = "/api/consumers/{name}/keys/{id}", tag = "consumers", params(("name" = String, Path), ("id" = String, Path)),
    request_body = KeyExpiry, responses((status = OK, body = KeyView)))]
async fn edit_key(
    State(gateway): GatewayState,
    Path((name, id)): Path<(String, String)>,
    Json(expiry): Json<KeyExpiry>,
) -> Result<Json<KeyView>> {
    Ok(Json(
        gateway
            .runtime
            .consumers
            .set_key_expiry(&name, &id, expiry)
            .await?,
    ))
}

/// Revoke a key
#[utoipa::path(delete, path = "/api/consumers/{name}/keys/{id}", tag = "consumers", params(("name" = String, Path), ("id" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn revoke_key(
    State(gateway): GatewayState,
    Path((name, id)): Path<(String, String)>,
) -> Result<StatusCode> {
    gateway.runtime.consumers.revoke_key(&name, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Import existing keys from CSV or a workbook. Bad rows are reported, and the rest go in
#[utoipa::path(post, path = "/api/consumers/import", tag = "consumers", params(import::ImportOptions),
    request_body(content = String, content_type = "text/csv"), responses((status = OK, body = import::Report)))]
async fn import_keys(
    State(gateway): GatewayState,
    Query(options): Query<import::ImportOptions>,
    Upload(input): Upload,
) -> Result<Json<import::Report>> {
    let mut report = gateway.runtime.consumers.import(options, input).await?;
    report.check_plans(|plan| warn_of_plan(&gateway, plan));
    Ok(Json(report))
}

/// What callers have used, by default in this month
#[utoipa::path(get, path = "/api/usage", tag = "consumers", params(ReportRequest),
    responses((status = OK, content((Report = "application/json"), (String = "text/csv")))))]
async fn usage(
    State(gateway): GatewayState,
    Query(request): Query<ReportRequest>,
) -> Result<Response> {
    let mut chunks = gateway.runtime.usage.report(&request).await?;
    let first = chunks.recv().await.transpose()?;
    // A later failure breaks the connection, so a part of a report never looks whole.
    let rest = stream::poll_fn(move |context| chunks.poll_recv(context));
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(rest));
    let media_type = match request.format {
        ReportFormat::Json => "application/json",
        ReportFormat::Csv => "text/csv; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, media_type)], body).into_response())
}
