//! What happens to an answer on its way out.

use compact_str::CompactString;
use http::{HeaderValue, StatusCode};
use serde::Serialize;

use crate::config::RequestSettings;
use crate::message::headers::{self, RATELIMIT, RATELIMIT_POLICY, X_REQUEST_ID};
use crate::message::{Allowance, Context, Outcome, Response};
use crate::telemetry;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ErrorBody<'a> {
    timestamp: CompactString,
    path: &'a str,
    status: u16,
    error: &'a str,
    reason: &'a str,
    request_id: &'a str,
    /// The APIs say what to change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<&'a str>,
}

pub fn error_body<'a>(status: StatusCode, reason: &'a str, path: &'a str, request_id: &'a str) -> ErrorBody<'a> {
    let error = status.canonical_reason().unwrap_or_default();
    ErrorBody {
        timestamp: telemetry::timestamp(),
        path,
        status: status.as_u16(),
        error,
        reason,
        request_id,
        message: None,
    }
}

/// Gives a failure its body, and any answer the headers that the gateway owes it.
pub fn finish(outcome: Outcome, ctx: &mut Context, settings: &RequestSettings) -> Response {
    let mut response = outcome.unwrap_or_else(|failure| {
        let id = ctx.id.to_str().unwrap_or_default();
        Response::json(failure.status(), &error_body(failure.status(), failure.reason(), ctx.original_uri.path(), id))
    });
    for (name, value) in ctx.answer_headers.drain(..) {
        response.headers.insert(name, value);
    }
    if let Some(allowance) = ctx.allowance.as_ref().filter(|_| settings.rate_limit_headers) {
        // These are lists, so an upstream's own limits stay in them.
        response.headers.append(RATELIMIT_POLICY, allowance.label.policy_header.clone());
        response.headers.append(RATELIMIT, rate_limit_header(allowance));
    }
    response.headers.entry(X_REQUEST_ID).or_insert_with(|| ctx.id.clone());
    response
}

fn rate_limit_header(allowance: &Allowance) -> HeaderValue {
    let (mut remaining, mut reset) = (itoa::Buffer::new(), itoa::Buffer::new());
    let reset = reset.format(headers::whole_seconds(allowance.reset).max(1));
    let text = [&allowance.label.quoted_name, ";r=", remaining.format(allowance.remaining), ";t=", reset].concat();
    HeaderValue::try_from(text).unwrap_or(HeaderValue::from_static(""))
}
