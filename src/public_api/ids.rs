//! The calls for IDs, which are Meituan Leaf's, and `id://api`, which serves them on a route.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use serde::Deserialize;

use crate::api_error::{ApiError, Result};
use crate::ids::{IdKind, Ids};
use crate::message::{BoxFuture, Outcome, Request, Response, Router, Target, path};

const MAX_IDS_PER_CALL: u32 = 10_000;

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Query {
    /// How many IDs, one a line.
    #[param(minimum = 1, maximum = 10000)]
    count: Option<u32>,
    #[param(ignore)]
    version: Option<u8>,
}

/// The IDs that a call asks for, one a line.
pub async fn issue(ids: &Ids, kind: IdKind, key: &str, query: Query) -> Result<String> {
    let kind = match (kind, query.version) {
        (IdKind::Uuid7, Some(4)) => IdKind::Uuid4,
        (IdKind::Uuid7, Some(7)) | (_, None) => kind,
        _ => {
            return Err(ApiError::bad_request(
                "`version` is for a UUID, and is 7 or 4",
            ));
        }
    };
    let count = query.count.unwrap_or(1);
    if !(1..=MAX_IDS_PER_CALL).contains(&count) {
        return Err(ApiError::bad_request("`count` must be from 1 to 10000"));
    }
    Ok(ids.issue(kind, key, count).await?)
}

pub struct IdApi(pub Arc<Ids>);

impl IdApi {
    /// Only the end of the path counts, so the route can be mounted anywhere.
    async fn serve(&self, path: &str, query: &str) -> Result<Response> {
        let mut segments = path.trim_end_matches('/').rsplit('/');
        let [last, verb, noun] = std::array::from_fn(|_| segments.next().unwrap_or_default());
        let kind = match (noun, verb, last) {
            ("snowflake", "get", _) => IdKind::Snowflake,
            ("segment", "get", _) => IdKind::Segment,
            ("redis", "get", _) => IdKind::Redis,
            (_, "uuid", "get") => IdKind::Uuid7,
            ("snowflake", "decode", id) => {
                return Ok(Response::json(
                    StatusCode::OK,
                    &self.0.snowflake.decode(id)?,
                ));
            }
            _ => {
                let calls = "the calls here are snowflake/get/KEY, snowflake/decode/ID, segment/get/KEY, redis/get/KEY and uuid/get";
                return Err(ApiError::not_found(calls));
            }
        };
        let query = serde_urlencoded::from_str(query)
            .map_err(|_| ApiError::bad_request("`count` and `version` must be whole numbers"))?;
        let ids = issue(&self.0, kind, &path::decode(last), query).await?;
        Ok(Response::with_body(
            StatusCode::OK,
            HeaderValue::from_static("text/plain"),
            ids,
        ))
    }
}

impl Target for IdApi {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if !matches!(request.method, Method::GET | Method::POST) {
                return Err(request.refuse_method("GET, POST"));
            }
            let served = self
                .serve(request.uri.path(), request.uri.query().unwrap_or_default())
                .await;
            let mut response = served.unwrap_or_else(|error| error.in_public(&mut request.ctx));
            // A cached ID would be a repeated one.
            response
                .headers
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            Ok(response)
        })
    }
}
