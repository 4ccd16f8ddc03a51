//! The calls about short links.

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, patch};
use futures_util::TryStreamExt;
use http::request::Parts;
use http::{StatusCode, header};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::UtoipaMethodRouterExt;
use utoipa_axum::routes;

use super::{ApiError, Permission, Routes};
use crate::api_error::Result;
use crate::gateway::Gateway;
use crate::links::stats::Campaign;
use crate::links::views::{LinkPage, LinkView, Shortened};
use crate::links::{
    BulkChange, BulkReport, CreateSource, LinkEdit, Links, Listing, MAX_BODY_SIZE, NewLink, Policy,
    qr,
};
use crate::public_api::links::BatchItem;
use crate::store::Link;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::ChangeLinks, routes!(shorten))
        .route(
            Permission::ChangeLinks,
            routes!(shorten_batch).layer(DefaultBodyLimit::max(MAX_BODY_SIZE)),
        )
        .route(Permission::ReadLinks, routes!(list))
        .route(Permission::ReadLinks, routes!(export))
        .route(Permission::ReadLinks, routes!(show))
        .route(Permission::ChangeLinks, routes!(edit))
        .route(Permission::ChangeLinks, routes!(delete))
        .route(Permission::ChangeLinks, routes!(bulk))
        .route(Permission::ReadLinks, routes!(qr_code))
        // A link may have `import` or `export` as its code, and is then reached with a final slash.
        .unlisted_route(Permission::ReadLinks, "/api/links/{code}/", get(show))
        .unlisted_route(
            Permission::ChangeLinks,
            "/api/links/{code}/",
            patch(edit).delete(delete),
        )
}

/// The link service, under the policy in force.
pub(super) struct WithLinks(pub Arc<Links>, pub Arc<Policy>);

impl FromRequestParts<Arc<Gateway>> for WithLinks {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        Ok(Self(
            gateway.runtime.links.open().await?.clone(),
            gateway.table().link_policy.clone(),
        ))
    }
}

/// The link that the path's code and the query's `domain` name.
pub(super) struct NamedLink(pub Link);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct DomainQuery {
    /// One of `shortlinks.domains`.
    domain: Option<String>,
}

impl FromRequestParts<Arc<Gateway>> for NamedLink {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let WithLinks(links, policy) = WithLinks::from_request_parts(parts, gateway).await?;
        let Path(code) = Path::<String>::from_request_parts(parts, gateway)
            .await
            .map_err(|error| ApiError::bad_request(error.body_text()))?;
        let Query(DomainQuery { domain }) = Query::try_from_uri(&parts.uri)
            .map_err(|error| ApiError::bad_request(error.body_text()))?;
        Ok(Self(links.link(&policy, domain.as_deref(), &code).await?))
    }
}

/// Create a link
#[utoipa::path(post, path = "/api/shorten", tag = "links", request_body = NewLink, responses((status = OK, body = Shortened)))]
async fn shorten(WithLinks(links, policy): WithLinks, body: Bytes) -> Result<Json<Shortened>> {
    Ok(Json(
        links.shorten(&policy, &body, CreateSource::Admin).await?,
    ))
}

/// Create up to 10,000 links. The answer is in the same order
#[utoipa::path(post, path = "/api/shorten/batch", tag = "links", request_body = [NewLink], responses((status = OK, body = [BatchItem])))]
async fn shorten_batch(
    WithLinks(links, policy): WithLinks,
    body: Bytes,
) -> Result<Json<Vec<BatchItem>>> {
    let results = links
        .shorten_batch(&policy, body, CreateSource::Admin)
        .await?;
    Ok(Json(BatchItem::list(results)))
}

/// Search links, newest first
#[utoipa::path(get, path = "/api/links", tag = "links", params(Listing), responses((status = OK, body = LinkPage)))]
async fn list(
    WithLinks(links, policy): WithLinks,
    Query(listing): Query<Listing>,
) -> Result<Json<LinkPage>> {
    Ok(Json(links.list(&policy, listing).await?))
}

/// One link
#[utoipa::path(get, path = "/api/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery), responses((status = OK, body = LinkView)))]
async fn show(
    WithLinks(links, policy): WithLinks,
    NamedLink(link): NamedLink,
) -> Result<Json<LinkView>> {
    Ok(Json(links.show(&policy, link).await?))
}

/// Change a link
#[utoipa::path(patch, path = "/api/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery), request_body = LinkEdit,
    responses((status = OK, body = LinkView)))]
async fn edit(
    WithLinks(links, policy): WithLinks,
    NamedLink(link): NamedLink,
    body: Bytes,
) -> Result<Json<LinkView>> {
    let edited = links.edit(&policy, link, &body).await?;
    Ok(Json(links.show(&policy, edited).await?))
}

/// Delete a link and its counts
#[utoipa::path(delete, path = "/api/links/{code}", tag = "links", params(("code" = String, Path), DomainQuery), responses((status = NO_CONTENT)))]
async fn delete(
    WithLinks(links, _policy): WithLinks,
    NamedLink(link): NamedLink,
) -> Result<StatusCode> {
    links.delete(link).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Tag, untag, enable, disable, expire or delete many links
#[utoipa::path(post, path = "/api/bulk/links", tag = "links", request_body = BulkChange, responses((status = OK, body = BulkReport)))]
async fn bulk(
    WithLinks(links, policy): WithLinks,
    Json(change): Json<BulkChange>,
) -> Result<Json<BulkReport>> {
    Ok(Json(links.bulk(&policy, change).await?))
}

#[derive(Deserialize, IntoParams)]
struct Image {
    #[serde(default)]
    #[param(inline)]
    format: qr::Format,
    /// The least width of a PNG, in pixels.
    #[param(minimum = 1, maximum = 4096)]
    size: Option<usize>,
}

/// A link's QR code
#[utoipa::path(get, path = "/api/links/{code}/qr", tag = "links", params(("code" = String, Path), DomainQuery, Image),
    responses((status = OK, content(("image/svg+xml"), ("image/png")))))]
async fn qr_code(
    WithLinks(_links, policy): WithLinks,
    NamedLink(link): NamedLink,
    Query(image): Query<Image>,
) -> Result<Response> {
    let (media_type, bytes) = qr::render(
        &policy.short_url(&link),
        image.format,
        image.size.unwrap_or(512),
    )?;
    Ok(([(header::CONTENT_TYPE, media_type)], bytes).into_response())
}

/// Every link, as CSV
#[utoipa::path(get, path = "/api/links/export", tag = "links", responses((status = OK, body = String, content_type = "text/csv")))]
async fn export(service: WithLinks) -> Response {
    stream_csv(service, None)
}

/// A failure on the way breaks the connection, so a part of a file never looks whole.
pub(super) fn stream_csv(
    WithLinks(links, policy): WithLinks,
    campaign: Option<Campaign>,
) -> Response {
    let pages = links.csv(policy, campaign).map_err(std::io::Error::other);
    csv(Body::from_stream(pages))
}

pub(super) fn csv(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], body).into_response()
}
