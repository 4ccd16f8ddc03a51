//! The calls about the counts of short links.

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::links::{DomainQuery, NamedLink, WithLinks, stream_csv};
use super::{Permission, Routes};
use crate::api_error::Result;

use crate::links::stats::{Campaign, Days, StatsQuery};
use crate::links::views::{CampaignStats, ClickPage, Day, Format, LinkStats};

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::ReadLinks, routes!(campaign))
        .route(Permission::ReadLinks, routes!(trend_of_all))
        .route(Permission::ReadLinks, routes!(stats))
        .route(Permission::ReadLinks, routes!(trend))
        .route(Permission::ReadLinks, routes!(clicks))
        .route(Permission::ChangeLinks, routes!(convert))
}

/// The counts of all links or of a tag. As CSV, a row for each link
#[utoipa::path(get, path = "/api/stats", tag = "links", params(Campaign),
    responses((status = OK, content((CampaignStats = "application/json"), (String = "text/csv")))))]
async fn campaign(service: WithLinks, Query(campaign): Query<Campaign>) -> Result<Response> {
    let WithLinks(links, policy) = &service;
    let campaign = campaign.check(policy)?;
    match campaign.format {
        Some(Format::Csv) => Ok(stream_csv(service, Some(campaign))),
        _ => Ok(Json(links.campaign(policy, &campaign).await?).into_response()),
    }
}

/// The counts of all links together, a row for each day
#[utoipa::path(get, path = "/api/trend", tag = "links", params(Days), responses((status = OK, body = [Day])))]
async fn trend_of_all(
    WithLinks(links, policy): WithLinks,
    Query(days): Query<Days>,
) -> Result<Json<Vec<Day>>> {
    Ok(Json(links.trend_of_all(&policy, days).await?))
}

/// A link's counts on one day, and on all days
#[utoipa::path(get, path = "/api/stats/{code}", tag = "links", responses((status = OK, body = LinkStats)),
    params(("code" = String, Path), DomainQuery, ("date" = Option<String>, Query, format = Date, description = "Today by default")))]
async fn stats(
    WithLinks(links, policy): WithLinks,
    NamedLink(link): NamedLink,
    Query(query): Query<StatsQuery>,
) -> Result<Json<LinkStats>> {
    Ok(Json(links.stats(&policy, &link, &query).await?))
}

/// A link's counts, a row for each day
#[utoipa::path(get, path = "/api/stats/{code}/trend", tag = "links", params(("code" = String, Path), DomainQuery, Days), responses((status = OK, body = [Day])))]
async fn trend(
    WithLinks(links, policy): WithLinks,
    NamedLink(link): NamedLink,
    Query(query): Query<StatsQuery>,
) -> Result<Json<Vec<Day>>> {
    Ok(Json(links.trend(&policy, &link, &query).await?))
}

/// A link's click log, latest first
#[utoipa::path(get, path = "/api/stats/{code}/clicks", tag = "links", responses((status = OK, body = ClickPage)),
    params(("code" = String, Path), DomainQuery, ("cursor" = Option<i64>, Query), ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000)))]
async fn clicks(
    WithLinks(links, _): WithLinks,
    NamedLink(link): NamedLink,
    Query(query): Query<StatsQuery>,
) -> Result<Json<ClickPage>> {
    Ok(Json(links.clicks(&link, &query).await?))
}

/// Count one conversion
#[utoipa::path(post, path = "/api/stats/{code}/conversions", tag = "links", responses((status = OK, body = Object)),
    params(("code" = String, Path), DomainQuery, ("variant" = Option<String>, Query)))]
async fn convert(
    WithLinks(links, policy): WithLinks,
    Path(code): Path<String>,
    Query(query): Query<StatsQuery>,
) -> Result<Json<Value>> {
    links.convert(&policy, &code, &query).await?;
    Ok(Json(json!({"shortCode": code, "counted": true})))
}
