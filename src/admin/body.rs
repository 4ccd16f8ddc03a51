//! The bodies of calls: none may stall, and a file may be large.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::{FromRequest, Request};
use axum::middleware::Next;
use axum::response::Response;
use axum::{BoxError, Extension};
use futures_util::{TryStreamExt, stream};
use http::{StatusCode, header};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::api_error::{ApiError, Result};
use crate::sheet::MAX_FILE_SIZE;

#[derive(Clone, Copy)]
pub struct StallTimeout(pub Duration);

/// A caller that has vanished would otherwise keep one of the port's few connections, and an import its thread.
pub async fn refuse_stalled(
    Extension(StallTimeout(timeout)): Extension<StallTimeout>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let has_stalled = Arc::new(AtomicBool::new(false));
    let next_chunk = move |(mut chunks, has_stalled): (BodyDataStream, Arc<AtomicBool>)| async move {
        let chunk = tokio::time::timeout(timeout, chunks.try_next()).await;
        has_stalled.store(chunk.is_err(), Relaxed);
        Ok::<_, BoxError>(chunk??.map(|chunk| (chunk, (chunks, has_stalled))))
    };
    let request = request.map(|body| {
        let state = (body.into_data_stream(), has_stalled.clone());
        Body::from_stream(stream::try_unfold(state, next_chunk))
    });
    let response = next.run(request).await;
    if has_stalled.load(Relaxed) {
        let message = "the body has stalled for longer than `server.stall-timeout`";
        return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message));
    }
    Ok(response)
}

/// A file in a request's body, for a thread that may block.
pub struct Upload(pub Box<dyn Read + Send>);

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let length = request.headers().get(header::CONTENT_LENGTH);
        if length.and_then(|length| length.to_str().ok()?.parse().ok()) > Some(MAX_FILE_SIZE) {
            let rule = "a file must be at most 4 GiB";
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, rule));
        }
        let chunks = request.into_body().into_data_stream();
        let reader = StreamReader::new(chunks.map_err(std::io::Error::other));
        Ok(Self(Box::new(SyncIoBridge::new(reader))))
    }
}
