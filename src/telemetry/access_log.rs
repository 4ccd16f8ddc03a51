//! One JSON line a request, on standard output.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::LazyLock;

use compact_str::CompactString;
use http::StatusCode;
use serde::Serialize;

use super::sink::Sink;
use crate::message::{Failure, Request, path};

static SINK: LazyLock<Sink> = LazyLock::new(|| Sink::new(std::io::stdout()));

/// How a request ended.
pub struct Ending {
    pub status: StatusCode,
    pub failure: Option<Failure>,
    /// Of the response body.
    pub bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    time: CompactString,
    request_id: &'a str,
    client: IpAddr,
    method: &'a str,
    host: &'a str,
    path: Cow<'a, str>,
    /// Only the names, since values may be secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    query: Vec<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    route: &'a str,
    status: u16,
    bytes: u64,
    duration_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fallback: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    refused: Option<Refused<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Refused<'a> {
    key: &'a str,
    limiter: &'a str,
    limit: &'a str,
    store: &'a str,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
}

pub fn write(request: &Request, route: &str, ending: &Ending) {
    let ctx = &request.ctx;
    let (path, query) = (ctx.original_uri.path(), ctx.original_uri.query().unwrap_or_default());
    let line = Line {
        time: crate::message::timestamp(),
        request_id: ctx.id.to_str().unwrap_or_default(),
        client: ctx.client_ip,
        method: request.method.as_str(),
        host: ctx.host_and_port().0,
        // Path parameters hold session ids.
        path: if path.contains(';') { path::canonical(path) } else { Cow::Borrowed(path) },
        query: query.split('&').filter_map(|pair| Some(pair.split_once('=')?.0)).collect(),
        route,
        status: ending.status.as_u16(),
        bytes: ending.bytes,
        duration_ms: ctx.started.elapsed().as_micros() as f64 / 1000.0,
        reason: ending.failure.map(Failure::reason),
        fallback: ctx.fallback_cause.map(Failure::reason),
        refused: ctx.refusal.as_ref().map(|refusal| Refused {
            key: &refusal.key,
            limiter: &refusal.label.name,
            limit: &refusal.label.limit,
            store: refusal.store,
            dry_run: refusal.dry_run,
        }),
    };
    let mut json = Vec::with_capacity(384);
    if serde_json::to_writer(&mut json, &line).is_ok() {
        SINK.line(json);
    }
}

pub fn flush() {
    SINK.flush();
}
