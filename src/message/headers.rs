//! Header names of our own, and the building of values from text.

use std::time::Duration;

use http::{HeaderName, HeaderValue, header};
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::header_map::{AsName, Headers, Name, escape};

pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub const X_FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
pub const X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
pub const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
pub const X_RATELIMIT_DEGRADED: HeaderName = HeaderName::from_static("x-ratelimit-degraded");
pub const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
pub const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// A value that holds `text` and cannot start another line.
pub fn text_value(text: &str) -> HeaderValue {
    HeaderValue::from_bytes(escape(text).as_bytes()).unwrap_or(HeaderValue::from_static(""))
}

/// Whole seconds, rounded up so that a client that waits this long is not early.
pub fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}

pub fn retry_after(wait: Duration) -> (HeaderName, HeaderValue) {
    (header::RETRY_AFTER, whole_seconds(wait).max(1).into())
}

/// The comma-separated items of every line with this name.
pub fn items(headers: &Headers, name: impl AsName) -> impl DoubleEndedIterator<Item = &[u8]> {
    headers
        .get_all(name)
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// Headers that describe one connection and are never passed on (RFC 9110, section 7.6.1).
#[inline]
pub fn is_hop_by_hop(name: Name) -> bool {
    name.is_any(&[
        "connection",
        "keep-alive",
        "proxy-connection",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "transfer-encoding",
        "upgrade",
        "x-application-context",
    ])
}

pub fn is_checksum(name: Name) -> bool {
    name.is_any(&["content-digest", "repr-digest", "digest", "content-md5"])
        || name.starts_with("x-checksum")
        || name.starts_with("x-amz-checksum-")
}

/// Removes what is true only of the body as it came. Every filter that changes a body calls it.
pub fn forget_body(headers: &mut Headers) {
    headers.remove_matching(|name| {
        is_checksum(name) || name == header::CONTENT_LENGTH || name == header::ACCEPT_RANGES
    });
}

/// Whether `Authorization` holds a scheme that signs in the connection, and not only the request.
pub fn signs_in_connection(headers: &Headers) -> bool {
    const SCHEMES: [&[u8]; 6] = [
        b"NTLM",
        b"Negotiate",
        b"Kerberos",
        b"Nego2",
        b"NegoExtender",
        b"PKU2U",
    ];
    headers.get_all(header::AUTHORIZATION).any(|line| {
        let starts = |scheme: &&[u8]| {
            line.as_bytes()
                .get(..scheme.len())
                .is_some_and(|own| own.eq_ignore_ascii_case(scheme))
        };
        SCHEMES.iter().any(starts)
    })
}

/// A name or an address, and perhaps a port. Anything else could let one host pose as another.
pub fn is_sound_host(host: &[u8]) -> bool {
    let (name, _) = split_port(str::from_utf8(host).unwrap_or_default());
    match name
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'))
    {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
        }
    }
}

/// Splits `host:port`, leaving the colons of an IPv6 literal alone.
pub fn split_port(authority: &str) -> (&str, Option<&str>) {
    let digits = authority
        .bytes()
        .rev()
        .take_while(u8::is_ascii_digit)
        .count();
    let (rest, port) = authority.split_at(authority.len() - digits);
    match rest.strip_suffix(':') {
        Some(host) => (host, Some(port).filter(|port| !port.is_empty())),
        None => (authority, None),
    }
}

/// Adds a query to a URL, before its fragment.
pub fn with_query(location: &HeaderValue, query: Option<&str>) -> HeaderValue {
    let Some(query) = query.filter(|query| !query.is_empty()) else {
        return location.clone();
    };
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
pub fn media_type(headers: &Headers) -> String {
    let line = headers
        .get(header::CONTENT_TYPE)
        .map(|line| String::from_utf8_lossy(line.as_bytes()))
        .unwrap_or_default();
    line.split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
}

/// gRPC-Web is ordinary HTTP, and does not count.
pub fn is_grpc(headers: &Headers) -> bool {
    let rest = headers
        .get(header::CONTENT_TYPE)
        .and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// An item of `Cache-Control`, as it is written.
pub struct Directive<'a>(pub &'a [u8]);

impl Directive<'_> {
    pub fn is_any(&self, names: &[&str]) -> bool {
        let own = self
            .0
            .split(|&byte| byte == b'=')
            .next()
            .unwrap_or_default()
            .trim_ascii();
        names
            .iter()
            .any(|name| own.eq_ignore_ascii_case(name.as_bytes()))
    }

    pub fn seconds(&self) -> Option<Duration> {
        seconds(self.0.splitn(2, |&byte| byte == b'=').nth(1)?)
    }
}

pub fn directives(headers: &Headers) -> impl Iterator<Item = Directive<'_>> {
    items(headers, header::CACHE_CONTROL)
        .filter(|item| !item.is_empty())
        .map(Directive)
}

/// Whether `Cache-Control` holds one of these, with or without a value.
pub fn has_directive(headers: &Headers, names: &[&str]) -> bool {
    directives(headers).any(|directive| directive.is_any(names))
}

/// A number of seconds, which may be in quotes.
pub fn seconds(text: &[u8]) -> Option<Duration> {
    str::from_utf8(text)
        .ok()?
        .trim()
        .trim_matches('"')
        .parse()
        .ok()
        .map(Duration::from_secs)
}

/// The name of the cookie that a `Set-Cookie` line sets.
pub fn cookie_name(line: &[u8]) -> &[u8] {
    let name = line.split(|&byte| byte == b'=').next();
    name.unwrap_or_default().trim_ascii()
}

/// The first item of a header that each proxy adds to, which is that of the proxy nearest the client.
pub fn outermost(headers: &Headers, name: impl AsName) -> Option<&str> {
    str::from_utf8(items(headers, name).next()?).ok()
}

/// A parameter of `Forwarded`, as the proxy nearest the client gave it.
pub fn forwarded<'a>(headers: &'a Headers, parameter: &str) -> Option<&'a str> {
    outermost(headers, header::FORWARDED)?
        .split(';')
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(name, _)| name.eq_ignore_ascii_case(parameter))
        .map(|(_, value)| value.trim_matches('"'))
}

/// The scheme that the client used, by the word of a proxy.
pub fn forwarded_scheme(headers: &Headers) -> Option<&str> {
    outermost(headers, X_FORWARDED_PROTO).or_else(|| forwarded(headers, "proto"))
}
