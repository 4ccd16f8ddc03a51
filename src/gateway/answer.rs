//! What happens to an answer on its way out.

use std::borrow::Cow;
use std::time::Instant;

use http::{HeaderValue, Method, StatusCode, header};

use crate::config::{LimitHeaders, RequestSettings};
use crate::message::error_format::{ApiFailure, ErrorFormat, RouteErrorFormat};
use crate::message::headers::{self, RATELIMIT, RATELIMIT_POLICY, X_REQUEST_ID};
use crate::message::{
    Allowance, Context, ErrorBody, Failure, Headers, Outcome, RenewedCookies, Request, Response,
    grpc,
};

/// nginx and CDNs obey these before `Cache-Control`.
const OVER_CACHE_CONTROL: [&str; 5] = [
    "x-accel-expires",
    "cdn-cache-control",
    "cloudflare-cdn-cache-control",
    "surrogate-control",
    "edge-control",
];

/// Gives a failure its body, and any answer the headers that the gateway owes it.
pub fn finish(outcome: Outcome, request: &mut Request, settings: &RequestSettings) -> Response {
    let keeps_status = outcome.is_err() && goes_by_status_alone(request);
    let ctx = &mut request.ctx;
    let is_private = ctx.is_private && outcome.is_ok() && !ctx.is_grpc;
    let failure = outcome.as_ref().err().copied();
    let mut response = match outcome {
        Ok(response) => response,
        Err(failure) if ctx.is_grpc => grpc_refusal(failure),
        Err(failure) if error_format(ctx, settings).is_some() => Response::empty(failure.status()),
        Err(failure) => Response::json(
            failure.status(),
            &ErrorBody::of(failure, ctx.original_uri.path(), &ctx.id),
        ),
    };
    for (name, value) in ctx.answer_headers.drain(..) {
        response.headers.insert(name, value);
    }
    if let Some(RenewedCookies(cookies)) = ctx.state.remove() {
        add_cookies(&mut response.headers, cookies);
    }
    if let Some(format) = error_format(ctx, settings)
        && let Some(error) = own_error(failure, response.status, ctx)
    {
        reshape(&mut response, &error, format);
        if let Some(status) = format.status
            && !keeps_status
        {
            replace_status(&mut response, status);
        }
    }
    if is_private {
        make_private(&mut response.headers);
    }
    if let Some(allowance) = &ctx.allowance {
        let style = settings.rate_limit_headers;
        if matches!(style, LimitHeaders::Ietf | LimitHeaders::Both) {
            append_rate_limit(&mut response.headers, allowance);
        }
        if matches!(style, LimitHeaders::Legacy | LimitHeaders::Both) {
            set_legacy_rate_limit(&mut response.headers, allowance, ctx.started);
        }
    }
    response.headers.insert_if_absent(X_REQUEST_ID, &ctx.id);
    response
}

/// The upstream spoke last, so its word on a cookie stands. It may have signed the caller out.
fn add_cookies(lines: &mut Headers, mut cookies: Vec<HeaderValue>) {
    for line in lines.get_all(header::SET_COOKIE) {
        let name = headers::cookie_name(line.as_bytes());
        cookies.retain(|cookie| headers::cookie_name(cookie.as_bytes()) != name);
    }
    for cookie in cookies {
        lines.append(header::SET_COOKIE, cookie);
    }
}

/// The route's `errors`, or else the file's. A gRPC client would read neither.
pub(super) fn error_format<'a>(
    ctx: &'a Context,
    settings: &'a RequestSettings,
) -> Option<&'a ErrorFormat> {
    if ctx.is_grpc {
        return None;
    }
    match ctx.state.get::<RouteErrorFormat>() {
        Some(RouteErrorFormat(format)) => Some(format),
        None => settings.error_format.as_deref(),
    }
}

/// The error, if the response is one of the gateway's own. An API's error whose status a filter has changed is not.
fn own_error(failure: Option<Failure>, status: StatusCode, ctx: &Context) -> Option<ErrorBody<'_>> {
    if let Some(failure) = failure {
        return Some(ErrorBody::of(failure, ctx.original_uri.path(), &ctx.id));
    }
    let api_failure = ctx.state.get::<ApiFailure>()?;
    (api_failure.status == status).then(|| api_failure.body(ctx))
}

/// Gives an error the operator's body. Its other headers stay.
fn reshape(response: &mut Response, error: &ErrorBody, format: &ErrorFormat) {
    let lines = &mut response.headers;
    let retry_after = lines
        .get(header::RETRY_AFTER)
        .and_then(|value| headers::seconds(value.as_bytes()));
    response.body = format
        .render(error, retry_after.map(|wait| wait.as_secs()))
        .into();
    headers::forget_body(lines);
    lines.remove(header::CONTENT_ENCODING);
    lines.insert(header::CONTENT_TYPE, ErrorFormat::CONTENT_TYPE);
}

fn replace_status(response: &mut Response, status: StatusCode) {
    response.status = status;
    let lines = &mut response.headers;
    // Caches keep a 200 or a 404 without being asked to, and would serve one caller's refusal to all.
    for name in OVER_CACHE_CONTROL {
        lines.remove(name);
    }
    lines.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

/// Whether the caller never reads the body of an error. To a proxy in front, a 2xx for CONNECT would even say that a
/// tunnel is open.
fn goes_by_status_alone(request: &Request) -> bool {
    let starts_with = |name, start: &[u8]| {
        let value = request.headers.get(name);
        let own_start = value.and_then(|value| value.as_bytes().get(..start.len()));
        own_start.is_some_and(|own| own.eq_ignore_ascii_case(start))
    };
    request.method == Method::CONNECT
        || request.preflight_method().is_some()
        || request.headers.contains_key("sec-websocket-key")
        || starts_with(header::UPGRADE, b"websocket")
        || starts_with(header::CONTENT_TYPE, b"application/grpc-web")
}

/// The whole HTTP/1 response for a connection past `server.max-connections`, whose request is never read.
pub fn busy_response(settings: &RequestSettings) -> Cow<'static, str> {
    let Some(format) = &settings.error_format else {
        return "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".into();
    };
    let id = super::new_request_id();
    let body = format.render(&ErrorBody::of(Failure::Overloaded, "", &id), Some(1));
    let status = format.status.unwrap_or(Failure::Overloaded.status());
    let length = body.len();
    format!(
"HTTP/1.1 {status}\r\nRetry-After: 1\r\nCache-Control: no-store\r\nContent-Type: application/json\r\n\
         Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
).into()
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

/// As GitHub's API has them, with the reset in seconds since 1970. Each holds one number, so an upstream's own go.
fn set_legacy_rate_limit(lines: &mut Headers, allowance: &Allowance, started: Instant) {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    // The wait was worked out as the request came in.
    let reset = (now + allowance.reset).saturating_sub(started.elapsed());
    for (name, number) in [
        ("X-RateLimit-Limit", allowance.label.quota),
        ("X-RateLimit-Remaining", allowance.remaining),
        ("X-RateLimit-Reset", headers::whole_seconds(reset)),
    ] {
        lines.insert_text(name, itoa::Buffer::new().format(number));
    }
}

/// These are lists, so an upstream's own limits stay in them.
fn append_rate_limit(lines: &mut Headers, allowance: &Allowance) {
    lines.append(RATELIMIT_POLICY, &allowance.label.policy_header);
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
