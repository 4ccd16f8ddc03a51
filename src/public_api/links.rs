//! `shortlink://api`: creating links, and one link's counts. Nothing here lists or edits links.

use std::sync::Arc;

use http::{Method, StatusCode};

use crate::api_error::{ApiError, Result};
use crate::links::stats::StatsQuery;
use crate::links::views::Shortened;
use crate::links::{CreateSource, LinkError, LinkService, MAX_BODY_SIZE, Policy};
use crate::message::{BoxFuture, Outcome, Request, Response, Router, Target, path};

/// For one link with all its variants.
const MAX_SINGLE_BODY_SIZE: usize = 64 << 10;

pub struct LinkApi {
    pub service: Arc<LinkService>,
    pub policy: Arc<Policy>,
}

/// The answer for one link of a batch.
#[derive(serde::Serialize, utoipa::ToSchema)]
#[serde(untagged)]
pub enum BatchItem {
    Shortened(Shortened),
    Failed { error: String, status: u16 },
}

impl BatchItem {
    pub fn list(results: Vec<std::result::Result<Shortened, LinkError>>) -> Vec<Self> {
        let item = |result: std::result::Result<_, LinkError>| match result.map_err(ApiError::from)
        {
            Ok(link) => Self::Shortened(link),
            Err(error) => Self::Failed {
                error: error.message,
                status: error.status.as_u16(),
            },
        };
        results.into_iter().map(item).collect()
    }
}

enum Call {
    Shorten,
    Batch,
    Stats { code: String, is_trend: bool },
    Unknown,
}

impl Call {
    /// Only the end of the path counts, so the route can be mounted anywhere.
    fn of(request: &Request) -> Self {
        let segments: Vec<_> = path::segments(request.path())
            .filter(|segment| !segment.is_empty())
            .map(path::decode)
            .collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        match (&request.method, &segments[..]) {
            (&Method::POST, [.., "shorten"]) => Self::Shorten,
            (&Method::POST, [.., "shorten", "batch"]) => Self::Batch,
            (&Method::GET, [.., "stats", code, "trend"]) => Self::Stats {
                code: (*code).to_owned(),
                is_trend: true,
            },
            (&Method::GET, [.., "stats", code]) => Self::Stats {
                code: (*code).to_owned(),
                is_trend: false,
            },
            _ => Self::Unknown,
        }
    }
}

fn ok(answer: impl serde::Serialize) -> Response {
    Response::json(StatusCode::OK, &answer)
}

impl LinkApi {
    async fn answer(&self, call: Call, body: bytes::Bytes, query: &str) -> Result<Response> {
        let links = self.service.open().await?;
        let policy = &self.policy;
        match call {
            Call::Shorten => Ok(ok(links
                .shorten(policy, &body, CreateSource::Public)
                .await?)),
            Call::Batch => {
                let results = links
                    .shorten_batch(policy, body, CreateSource::Public)
                    .await?;
                Ok(ok(BatchItem::list(results)))
            }
            Call::Stats { code, is_trend } => {
                let query: StatsQuery = serde_urlencoded::from_str(query)
                    .map_err(|error| ApiError::bad_request(error.to_string()))?;
                let link = links.link(policy, query.domain.as_deref(), &code).await?;
                if is_trend {
                    Ok(ok(links.trend(policy, &link, &query).await?))
                } else {
                    Ok(ok(links.stats(policy, &link, &query).await?))
                }
            }
            Call::Unknown => Err(ApiError::new(
                StatusCode::NOT_FOUND,
                "the calls here are POST shorten, POST shorten/batch and GET stats/CODE",
            )),
        }
    }
}

impl Target for LinkApi {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let call = Call::of(request);
            let max_size = match call {
                Call::Batch => MAX_BODY_SIZE,
                _ => MAX_SINGLE_BODY_SIZE,
            };
            let body = request.body.collect(max_size).await?;
            Ok(self
                .answer(call, body, request.uri.query().unwrap_or_default())
                .await
                .unwrap_or_else(|error| error.in_public(&mut request.ctx)))
        })
    }
}
