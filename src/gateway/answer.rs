//! What happens to an answer on its way out.

use http::{HeaderValue, StatusCode};

use crate::config::RequestSettings;
use crate::message::headers::{self, RATELIMIT, RATELIMIT_POLICY, X_REQUEST_ID};
use crate::message::{Allowance, Context, ErrorBody, Failure, Headers, Outcome, Response, grpc};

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
        response.headers.append(RATELIMIT_POLICY, &allowance.label.policy_header);
        append_rate_limit(&mut response.headers, allowance);
    }
    response.headers.insert_if_absent(X_REQUEST_ID, &ctx.id);
    response
}

fn append_rate_limit(lines: &mut Headers, allowance: &Allowance) {
    let mut remaining = itoa::Buffer::new();
    let mut reset = itoa::Buffer::new();
    let reset = reset.format(headers::whole_seconds(allowance.reset).max(1));
    lines.append_text(
        RATELIMIT,
        &[&allowance.label.quoted_name, ";r=", remaining.format(allowance.remaining), ";t=", reset],
    );
}

/// A gRPC client reads the status from these headers, and not from HTTP's.
fn grpc_refusal(failure: Failure) -> Response {
    let mut response = Response::with_body(StatusCode::OK, HeaderValue::from_static("application/grpc"), "");
    response.headers.extend(grpc::status_fields(failure).iter());
    response
}
