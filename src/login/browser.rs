//! What a request says of the browser that sent it, and the responses that steer one.

use http::{HeaderValue, StatusCode, header};

use crate::message::headers::{self, X_FORWARDED_HOST};
use crate::message::{Failure, Request, Response};

/// The address that the browser used. Forwarding headers are there only if a trusted proxy sent them.
pub struct Origin<'a> {
    is_https: bool,
    authority: &'a str,
}

impl<'a> Origin<'a> {
    pub const EXAMPLE: Self = Self {
        is_https: false,
        authority: "localhost",
    };

    pub fn of(request: &'a Request) -> Result<Self, Failure> {
        let lines = &request.headers;
        let authority = headers::outermost(lines, X_FORWARDED_HOST)
            .or_else(|| headers::forwarded(lines, "host"))
            .or_else(|| request.ctx.host.as_ref()?.to_str().ok())
            .filter(|host| headers::is_sound_host(host.as_bytes()));
        Ok(Self {
            is_https: is_https(request),
            authority: authority.ok_or(Failure::BadHost)?,
        })
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    /// The port has its colon, and is empty if it is the scheme's own.
    pub fn host_and_port(&self) -> (&'a str, &'a str) {
        let own_port = if self.is_https { "443" } else { "80" };
        match headers::split_port(self.authority) {
            (host, Some(port)) if port != own_port => self.authority.split_at(host.len()),
            (host, _) => (host, ""),
        }
    }
}

pub fn is_https(request: &Request) -> bool {
    match headers::forwarded_scheme(&request.headers) {
        Some(scheme) => scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("wss"),
        None => request.ctx.peer.is_tls,
    }
}

/// Whether the response will be shown as a page. A script could not follow a redirect to the provider.
pub fn is_navigation(request: &Request) -> bool {
    let lines = &request.headers;
    // Browsers leave this out over plain HTTP.
    if let Some(mode) = lines.get("sec-fetch-mode") {
        return mode == "navigate";
    }
    !lines.contains_key("x-requested-with")
        && headers::items(lines, header::ACCEPT).any(|kind| kind.starts_with(b"text/html"))
}

/// Whether a browser takes it as a path of ours. It would read `//host` and `/\host` as another site.
pub fn is_own_path(target: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_graphic();
    matches!(target.as_bytes(), [b'/', rest @ ..] if !matches!(rest, [b'/' | b'\\', ..]))
        && target.bytes().all(is_plain)
}

pub fn redirect(status: StatusCode, location: &str) -> Response {
    let mut response = Response::empty(status);
    response.headers.append_text(header::LOCATION, &[location]);
    response.headers.append(header::CACHE_CONTROL, "no-store");
    response
}

/// `content` is HTML.
pub fn page(title: &'static str, content: &'static str) -> Response {
    let html = format!(
        "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <meta name=\"color-scheme\" content=\"light dark\"><title>{title}</title><h1>{title}</h1>{content}</html>"
    );
    let kind = HeaderValue::from_static("text/html; charset=utf-8");
    let mut response = Response::with_body(StatusCode::OK, kind, html);
    let policy = "default-src 'none'; frame-ancestors 'none'";
    response
        .headers
        .append(header::CONTENT_SECURITY_POLICY, policy);
    response
}
