//! Header names of our own, and the building of values from text.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::{CONTROLS, utf8_percent_encode};

pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const X_FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
pub const X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
pub const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub const X_RATELIMIT_DEGRADED: HeaderName = HeaderName::from_static("x-ratelimit-degraded");
pub const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
pub const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// A value that holds `text` and cannot start another line: control characters are percent-encoded.
pub fn text_value(text: &str) -> HeaderValue {
    HeaderValue::from_str(text)
        .or_else(|_| HeaderValue::try_from(utf8_percent_encode(text, CONTROLS).to_string()))
        .unwrap_or(HeaderValue::from_static(""))
}

/// Whole seconds, rounded up so that a client that waits this long is not early.
pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

pub fn retry_after(wait: Duration) -> (HeaderName, HeaderValue) {
    (header::RETRY_AFTER, whole_seconds(wait).max(1).into())
}

/// The comma-separated items of every line with this name.
pub fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// Headers that describe one connection and are never passed on (RFC 9110, section 7.6.1).
pub fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "x-application-context"
    )
}

pub fn is_checksum(name: &HeaderName) -> bool {
    matches!(name.as_str(), "content-digest" | "repr-digest" | "digest" | "content-md5")
        || ["x-checksum", "x-amz-checksum-"].iter().any(|start| name.as_str().starts_with(start))
}

pub fn remove_matching(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: smallvec::SmallVec<[HeaderName; 4]> = headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// Splits `host:port`, leaving the colons of an IPv6 literal alone.
pub fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => {
            (host, Some(port).filter(|port| !port.is_empty()))
        }
        _ => (authority, None),
    }
}

/// Adds a query to a URL, before its fragment.
pub fn with_query(location: &HeaderValue, query: Option<&str>) -> HeaderValue {
    let Some(query) = query.filter(|query| !query.is_empty()) else { return location.clone() };
    let url = String::from_utf8_lossy(location.as_bytes());
    let (target, fragment) = url.split_at(url.find('#').unwrap_or(url.len()));
    let separator = match target {
        _ if target.ends_with(['?', '&']) => "",
        _ if target.contains('?') => "&",
        _ => "?",
    };
    let query = utf8_percent_encode(query, CONTROLS);
    text_value(&format!("{target}{separator}{query}{fragment}"))
}

/// The `Content-Type` in lower case, without its parameters.
pub fn media_type(headers: &HeaderMap) -> String {
    let line =
        headers.get(header::CONTENT_TYPE).map(|line| String::from_utf8_lossy(line.as_bytes())).unwrap_or_default();
    line.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// gRPC-Web is ordinary HTTP, and does not count.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    let rest = headers.get(header::CONTENT_TYPE).and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// An item of `Cache-Control`, as it is written.
pub struct Directive<'a>(pub &'a [u8]);

impl Directive<'_> {
    pub fn is_any(&self, names: &[&str]) -> bool {
        let own = self.0.split(|&byte| byte == b'=').next().unwrap_or_default().trim_ascii();
        names.iter().any(|name| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    pub fn seconds(&self) -> Option<Duration> {
        seconds(self.0.splitn(2, |&byte| byte == b'=').nth(1)?)
    }
}

pub fn directives(headers: &HeaderMap) -> impl Iterator<Item = Directive<'_>> {
    items(headers, &header::CACHE_CONTROL).filter(|item| !item.is_empty()).map(Directive)
}

/// Whether `Cache-Control` holds one of these, with or without a value.
pub fn has_directive(headers: &HeaderMap, names: &[&str]) -> bool {
    directives(headers).any(|directive| directive.is_any(names))
}

/// A number of seconds, which may be in quotes.
pub fn seconds(text: &[u8]) -> Option<Duration> {
    str::from_utf8(text).ok()?.trim().trim_matches('"').parse().ok().map(Duration::from_secs)
}
