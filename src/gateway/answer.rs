//! What happens to an answer on its way out.

use http::{HeaderValue, StatusCode, header};

use crate::config::RequestSettings;
use crate::message::headers::{self, RATELIMIT, RATELIMIT_POLICY, X_REQUEST_ID};
use crate::message::{Allowance, Context, ErrorBody, Failure, Headers, Outcome, Response, grpc};

/// nginx and CDNs obey these before `Cache-Control`.
const OVER_CACHE_CONTROL: [&str; 5] = [
    "x-accel-expires",
    "cdn-cache-control",
    "cloudflare-cdn-cache-control",
    "surrogate-control",
    "edge-control",
];

/// Gives a failure its body, and any answer the headers that the gateway owes it.
pub fn finish(outcome: Outcome, ctx: &mut Context, settings: &RequestSettings) -> Response {
    let is_private = ctx.is_private && outcome.is_ok() && !ctx.is_grpc;
    let mut response = outcome.unwrap_or_else(|failure| match ctx.is_grpc {
        true => grpc_refusal(failure),
        false => Response::json(
            failure.status(),
            &ErrorBody::of(failure, ctx.original_uri.path(), &ctx.id),
        ),
    });
    for (name, value) in ctx.answer_headers.drain(..) {
        response.headers.insert(name, value);
    }
    if is_private {
        make_private(&mut response.headers);
    }
    if let Some(allowance) = ctx
        .allowance
        .as_ref()
        .filter(|_| settings.rate_limit_headers)
    {
        // These are lists, so an upstream's own limits stay in them.
        response
            .headers
            .append(RATELIMIT_POLICY, &allowance.label.policy_header);
        append_rate_limit(&mut response.headers, allowance);
    }
    response.headers.insert_if_absent(X_REQUEST_ID, &ctx.id);
    response
}

/// The upstream cannot know of the gateway's guards, which a cache in front would skip. So its `public` does not count.
fn make_private(lines: &mut Headers) {
    for name in OVER_CACHE_CONTROL {
        lines.remove(name);
    }
    if !lines.contains_key(header::CACHE_CONTROL) {
        lines.append(header::CACHE_CONTROL, "private");
        return;
    }
    // `private="X-A, X-B"` makes only those headers private, and its commas cut it into pieces here.
    let mut is_in_list = false;
    let mut control = "private".to_owned();
    for directive in headers::directives(lines) {
        let is_dropped = is_in_list || directive.is_any(&["private", "public", "s-maxage"]);
        let text = String::from_utf8_lossy(directive.0);
        if is_dropped {
            is_in_list ^= text.matches('"').count() == 1;
        } else {
            control.extend([", ", &text]);
        }
    }
    lines.insert(header::CACHE_CONTROL, headers::text_value(&control));
}

fn append_rate_limit(lines: &mut Headers, allowance: &Allowance) {
    let mut remaining = itoa::Buffer::new();
    let mut reset = itoa::Buffer::new();
    let reset = reset.format(headers::whole_seconds(allowance.reset).max(1));
    lines.append_text(
        RATELIMIT,
        &[
            &allowance.label.quoted_name,
            ";r=",
            remaining.format(allowance.remaining),
            ";t=",
            reset,
        ],
    );
}

/// A gRPC client reads the status from these headers, and not from HTTP's.
fn grpc_refusal(failure: Failure) -> Response {
    let mut response = Response::with_body(
        StatusCode::OK,
        HeaderValue::from_static("application/grpc"),
        "",
    );
    response.headers.extend(grpc::status_fields(failure).iter());
    response
}
