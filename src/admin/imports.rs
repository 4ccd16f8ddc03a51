//! The calls that import links, and those about earlier imports.

use std::io::Read;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa_axum::routes;

use super::body::Upload;
use super::links::{WithLinks, csv};
use super::{Permission, Routes};
use crate::api_error::Result;
use crate::links::import::{ImportOptions, Preview, Report, UndoOptions, Undone};

const CHUNK_SIZE: u64 = 64 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::ChangeLinks, routes!(import))
        .route(Permission::ChangeLinks, routes!(preview_import))
        .route(Permission::ReadLinks, routes!(list_imports))
        .route(Permission::ReadLinks, routes!(show_import))
        .route(Permission::ChangeLinks, routes!(undo_import))
}

/// Import CSV, an .xlsx workbook or a list of URLs. Bad rows are reported, and the rest go in
#[utoipa::path(post, path = "/api/links/import", tag = "links", params(ImportOptions), request_body(content = String, content_type = "text/csv"),
    responses((status = OK, content((Report = "application/json"), (String = "text/csv")))))]
async fn import(
    WithLinks(links, policy): WithLinks,
    Query(options): Query<ImportOptions>,
    Upload(input): Upload,
) -> Result<Response> {
    let (report, rows) = links.import(policy, options, input).await?;
    let Some(rows) = rows else {
        return Ok(Json(report).into_response());
    };
    let counts = [
        ("x-imported", report.imported),
        ("x-existing", report.existing),
        ("x-failed", report.failed),
    ];
    let id = report.id.map(|id| [("x-import-id", id)]);
    Ok((counts, id, csv(stream(rows))).into_response())
}

fn stream(file: impl Read + Send + 'static) -> Body {
    let next_chunk = |mut file| {
        let mut chunk = Vec::new();
        Read::take(&mut file, CHUNK_SIZE).read_to_end(&mut chunk)?;
        std::io::Result::Ok((!chunk.is_empty()).then_some((chunk, file)))
    };
    Body::from_stream(futures_util::stream::try_unfold(
        file,
        move |file| async move { tokio::task::spawn_blocking(move || next_chunk(file)).await? },
    ))
}

/// A file's first rows, and what an import would use each column for. Nothing is stored
#[utoipa::path(post, path = "/api/imports/preview", tag = "links", params(ImportOptions), request_body(content = String, content_type = "text/csv"),
    responses((status = OK, body = Preview)))]
async fn preview_import(
    WithLinks(links, policy): WithLinks,
    Query(options): Query<ImportOptions>,
    Upload(input): Upload,
) -> Result<Json<Preview>> {
    Ok(Json(links.preview_import(policy, options, input).await?))
}

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
struct ImportListing {
    /// The id of the last import of the page before.
    before: Option<i64>,
}

/// The latest 50 imports, with the progress of those that are running
#[utoipa::path(get, path = "/api/imports", tag = "links", params(ImportListing), responses((status = OK, body = [Report])))]
async fn list_imports(
    WithLinks(links, _policy): WithLinks,
    Query(listing): Query<ImportListing>,
) -> Result<Json<Vec<Report>>> {
    Ok(Json(links.imports(listing.before).await?))
}

/// One import, with its errors
#[utoipa::path(get, path = "/api/imports/{id}", tag = "links", params(("id" = i64, Path)), responses((status = OK, body = Report)))]
async fn show_import(
    WithLinks(links, _policy): WithLinks,
    Path(id): Path<i64>,
) -> Result<Json<Report>> {
    Ok(Json(links.import_report(id).await?))
}

/// Delete the links that an import made, except those that were visited or edited since
#[utoipa::path(post, path = "/api/imports/{id}/undo", tag = "links", params(("id" = i64, Path), UndoOptions), responses((status = OK, body = Undone)))]
async fn undo_import(
    WithLinks(links, _policy): WithLinks,
    Path(id): Path<i64>,
    Query(options): Query<UndoOptions>,
) -> Result<Json<Undone>> {
    Ok(Json(links.undo_import(id, options).await?))
}
