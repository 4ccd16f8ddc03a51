//! The calls about short links.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use http::request::Parts;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::ApiError;
use crate::gateway::Gateway;
use crate::links::export::Format;
use crate::links::stats::{Campaign, OfLink};
use crate::links::{Door, Edit, LARGEST_BODY, Links, Listing, Policy, import, qr};
use crate::store::Link;

type Answer<T = Json<Value>> = Result<T, ApiError>;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/api/shorten", post(shorten))
        .route("/api/shorten/batch", post(shorten_batch).layer(DefaultBodyLimit::max(LARGEST_BODY)))
        .route("/api/links", get(list))
        // A link may have `import` or `export` as its code, and is then reached with a final slash.
        .route("/api/links/import", post(import))
        .route("/api/links/export", get(export))
        .route("/api/links/{code}", get(show).patch(edit).delete(delete))
        .route("/api/links/{code}/", get(show).patch(edit).delete(delete))
        .route("/api/links/{code}/qr", get(qr_code))
        .route("/api/stats", get(campaign))
        .route("/api/stats/{code}", get(stats))
        .route("/api/stats/{code}/trend", get(trend))
        .route("/api/stats/{code}/clicks", get(clicks))
        .route("/api/stats/{code}/conversions", post(convert))
}

/// The link service, under the policy in force.
struct Service(Arc<Links>, Arc<Policy>);

impl FromRequestParts<Arc<Gateway>> for Service {
    type Rejection = ApiError;

    async fn from_request_parts(_: &mut Parts, gateway: &Arc<Gateway>) -> Answer<Self> {
        Ok(Self(gateway.runtime.links.open().await?.clone(), gateway.table().link_policy.clone()))
    }
}

/// The link that the path's code and the query's `domain` name.
struct Found(Link);

impl FromRequestParts<Arc<Gateway>> for Found {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Answer<Self> {
        let Service(links, policy) = Service::from_request_parts(parts, gateway).await?;
        let Path(code) = Path::<String>::from_request_parts(parts, gateway)
            .await
            .map_err(|error| ApiError::bad_request(error.body_text()))?;
        let domain =
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).find(|(name, _)| name == "domain");
        Ok(Self(links.link(&policy, domain.map(|(_, domain)| domain.into_owned()).as_deref(), &code).await?))
    }
}

async fn shorten(Service(links, policy): Service, body: Bytes) -> Answer {
    Ok(Json(links.shorten(&policy, &body, Door::Admin).await?))
}

async fn shorten_batch(Service(links, policy): Service, body: Bytes) -> Answer {
    Ok(Json(links.shorten_batch(&policy, body, Door::Admin).await?))
}

async fn list(Service(links, policy): Service, Query(listing): Query<Listing>) -> Answer {
    Ok(Json(links.list(&policy, listing).await?))
}

async fn show(Service(links, policy): Service, Found(link): Found) -> Answer {
    Ok(Json(links.show(&policy, &link).await?))
}

async fn edit(Service(links, policy): Service, Found(link): Found, Json(edit): Json<Edit>) -> Answer {
    Ok(Json(links.show(&policy, &links.edit(&policy, link, edit).await?).await?))
}

async fn delete(Service(links, _): Service, Found(link): Found) -> Answer<StatusCode> {
    links.delete(link).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Image {
    #[serde(default)]
    format: qr::Format,
    size: Option<usize>,
}

async fn qr_code(Service(_, policy): Service, Found(link): Found, Query(image): Query<Image>) -> Answer<Response> {
    let (media_type, bytes) =
        qr::render(&policy.short_url(&link.domain, &link.code), image.format, image.size.unwrap_or(512))?;
    Ok(([(header::CONTENT_TYPE, media_type)], bytes).into_response())
}

async fn stats(Service(links, policy): Service, Found(link): Found, Query(query): Query<OfLink>) -> Answer {
    Ok(Json(links.stats(&policy, &link, &query).await?))
}

async fn trend(Service(links, policy): Service, Found(link): Found, Query(query): Query<OfLink>) -> Answer {
    Ok(Json(links.trend(&policy, &link, &query).await?))
}

async fn clicks(Service(links, _): Service, Found(link): Found, Query(query): Query<OfLink>) -> Answer {
    Ok(Json(links.clicks(&link, &query).await?))
}

async fn convert(Service(links, policy): Service, Found(link): Found, Query(query): Query<OfLink>) -> Answer {
    Ok(Json(links.convert(&policy, &link, &query).await?))
}

async fn campaign(service: Service, Query(campaign): Query<Campaign>) -> Answer<Response> {
    match campaign.format {
        Some(Format::Csv) => Ok(stream_csv(service, Some(campaign))),
        _ => Ok(Json(service.0.campaign(&campaign).await?).into_response()),
    }
}

async fn export(service: Service) -> Response {
    stream_csv(service, None)
}

/// A failure on the way breaks the connection, so a part of a file never looks whole.
fn stream_csv(Service(links, policy): Service, campaign: Option<Campaign>) -> Response {
    csv(Body::from_stream(links.csv(policy, campaign).map_err(|error| std::io::Error::other(error.message))))
}

fn csv(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], body).into_response()
}

async fn import(
    Service(links, policy): Service,
    Query(options): Query<import::Options>,
    body: Body,
) -> Answer<Response> {
    let input = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)));
    let (report, rows) = links.import(policy, options, input).await?;
    let Some(rows) = rows else { return Ok(Json(report).into_response()) };
    let counts = [("x-imported", report.imported), ("x-existing", report.existing), ("x-failed", report.failed)];
    Ok((counts, csv(Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(rows), 64 << 10))))
        .into_response())
}
