//! What is said of one request: in the access log, in `tidegate tail`, and among the latest failures.

use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::message::{Attempt, Context, Failure, FailureCause, Request, grpc, path};

const MAX_EARLIER_ATTEMPTS: usize = 16;
/// These three bound a line that is kept in memory.
const MAX_PATH_LENGTH: usize = 512;
const MAX_TEXT_LENGTH: usize = 128;
const MAX_QUERY_NAMES: usize = 16;

/// How a request ended.
pub struct Ending {
    pub status: StatusCode,
    pub failure: Option<Failure>,
    pub grpc_status: Option<u8>,
    /// Of the response body.
    pub bytes: u64,
    /// From the request's head to the response's end.
    pub took: Duration,
}

impl Ending {
    pub fn is_refusal(&self) -> bool {
        self.failure.is_some_and(Failure::is_refusal)
    }

    /// A body that is cut leaves the status as it was sent, and so does a gRPC call that fails.
    pub fn is_error(&self) -> bool {
        let has_call_failed = match self.failure {
            Some(failure) => failure.is_upstream_fault(),
            None => self
                .grpc_status
                .is_some_and(|code| grpc::http_status(code).is_server_error()),
        };
        self.status.is_server_error() || has_call_failed
    }

    /// Whether something broke, even if another attempt or a fallback then served the request.
    pub fn shows_failure(&self, ctx: &Context) -> bool {
        (self.is_error() && !self.is_refusal())
            || ctx.fallback_cause.is_some_and(|cause| !cause.is_refusal())
            || ctx.attempts.all().any(Attempt::has_failed)
    }
}

/// A line of the access log.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = LoggedRequest)]
pub struct Line<'a> {
    /// When the request ended.
    #[schema(value_type = String)]
    pub time: CompactString,
    pub request_id: Cow<'a, str>,
    #[schema(value_type = String)]
    pub client: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<Cow<'a, str>>,
    pub method: Cow<'a, str>,
    pub host: Cow<'a, str>,
    pub path: Cow<'a, str>,
    /// Only the names, since values may be secret.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub query: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<Cow<'a, str>>,
    pub status: u16,
    /// The code that a gRPC call ended with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc_status: Option<u8>,
    pub bytes: u64,
    pub duration_ms: f64,
    /// The instance that was called last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Cow<'a, str>>,
    /// Until its response's head, or its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_ms: Option<f64>,
    /// Its status, where that is not the client's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_attempts: Vec<EarlierAttempt<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<LoggedRefusal<'a>>,
    /// What limiters with a `cost` charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct EarlierAttempt<'a> {
    pub upstream: Cow<'a, str>,
    pub upstream_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cow<'a, str>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoggedRefusal<'a> {
    pub key: Cow<'a, str>,
    pub limiter: Cow<'a, str>,
    pub limit: Cow<'a, str>,
    pub store: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

impl<'a> Line<'a> {
    /// `route` is empty for a request that reached none.
    pub fn new(request: &'a Request, route: &'a str, ending: &Ending) -> Self {
        let ctx = &request.ctx;
        let last = ctx.attempts.last.as_ref();
        let earlier = ctx.attempts.earlier.iter().take(MAX_EARLIER_ATTEMPTS);
        let upstream_status = last
            .and_then(Attempt::status)
            .filter(|status| *status != ending.status);
        Self {
            time: crate::message::timestamp(),
            request_id: ctx.id.to_str().unwrap_or_default().into(),
            client: ctx.client_ip,
            principal: ctx.principal().map(|caller| caller.name.as_str().into()),
            method: request.method.as_str().into(),
            host: ctx.host_and_port().0.into(),
            path: path::for_logs(ctx.original_uri.path()),
            query: query_names(ctx).map(Cow::from).collect(),
            route: (!route.is_empty()).then_some(route.into()),
            status: ending.status.as_u16(),
            grpc_status: ending.grpc_status,
            bytes: ending.bytes,
            duration_ms: in_milliseconds(ending.took),
            upstream: last.map(|last| last.upstream.as_str().into()),
            upstream_ms: last.map(|last| in_milliseconds(last.took)),
            upstream_status: upstream_status.map(u16::from),
            attempts: last.map(|_| ctx.attempts.count()),
            earlier_attempts: earlier.map(EarlierAttempt::new).collect(),
            reason: ending.failure.map(|failure| failure.reason().into()),
            cause: cause_of(ending.failure.or(ctx.fallback_cause)),
            fallback: ctx.fallback_cause.map(|cause| cause.reason().into()),
            cost: ctx.cost(),
            refused: ctx.refusal.as_ref().map(|refusal| LoggedRefusal {
                key: refusal.key.as_str().into(),
                limiter: refusal.label.name.as_str().into(),
                limit: refusal.label.limit.as_str().into(),
                store: refusal.store.into(),
                dry_run: refusal.dry_run,
            }),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = Vec::with_capacity(512);
        serde_json::to_writer(&mut json, self).ok();
        json
    }

    /// Cuts the texts whose length a client chooses.
    pub fn shorten(&mut self) {
        shorten(&mut self.path, MAX_PATH_LENGTH);
        self.query.truncate(MAX_QUERY_NAMES);
        let key = self.refused.as_mut().map(|refusal| &mut refusal.key);
        let texts = [&mut self.method, &mut self.host].into_iter();
        let texts = texts.chain(&mut self.principal).chain(&mut self.query);
        for text in texts.chain(key) {
            shorten(text, MAX_TEXT_LENGTH);
        }
    }

    /// Every instance that the request was sent to.
    pub fn upstreams(&self) -> impl Iterator<Item = &str> {
        let earlier = self.earlier_attempts.iter().map(|each| &*each.upstream);
        earlier.chain(self.upstream.as_deref())
    }
}

impl<'a> EarlierAttempt<'a> {
    fn new(attempt: &'a Attempt) -> Self {
        Self {
            upstream: attempt.upstream.as_str().into(),
            upstream_ms: in_milliseconds(attempt.took),
            status: attempt.status().map(u16::from),
            cause: cause_of(attempt.failure()),
        }
    }
}

fn cause_of<'a>(failure: Option<Failure>) -> Option<Cow<'a, str>> {
    failure?.cause().map(FailureCause::name).map(Cow::from)
}

fn in_milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as u64 as f64 / 1000.0
}

fn shorten(text: &mut Cow<'_, str>, length: usize) {
    if text.len() > length {
        *text = format!("{}…", &text[..text.floor_char_boundary(length)]).into();
    }
}

pub fn query_names(ctx: &Context) -> impl Iterator<Item = &str> {
    ctx.original_uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| Some(pair.split_once('=')?.0))
}
