//! What happens to an answer on its way out.

use http::{HeaderValue, StatusCode};

use crate::config::RequestSettings;
use crate::message::headers::{self, RATELIMIT, RATELIMIT_POLICY, X_REQUEST_ID};
use crate::message::{Allowance, Context, ErrorBody, Failure, Outcome, Response};

/// Gives a failure its body, and any answer the headers that the gateway owes it.
pub fn finish(outcome: Outcome, ctx: &mut Context, settings: &RequestSettings) -> Response {
    let mut response = outcome.unwrap_or_else(|failure| match ctx.is_grpc {
        true => grpc_refusal(failure),
        false => Response::json(failure.status(), &ErrorBody::of(failure, ctx.original_uri.path(), &ctx.id)),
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

/// A gRPC client reads the status from these headers, and not from HTTP's.
fn grpc_refusal(failure: Failure) -> Response {
    let code = match failure.status().as_u16() {
        408 | 504 => 4,
        403 => 7,
        413 | 429 | 431 => 8,
        404 | 405 => 12,
        502 | 503 => 14,
        401 => 16,
        _ => 13,
    };
    let mut response = Response::with_body(StatusCode::OK, HeaderValue::from_static("application/grpc"), "");
    response.headers.insert("grpc-status", code.into());
    response.headers.insert("grpc-message", HeaderValue::from_static(failure.reason()));
    response
}
