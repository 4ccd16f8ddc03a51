//! Tells the upstream who asked, and under which name.

use http::header::{self, Entry};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::Section;
use crate::message::headers::{
    self, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, X_FORWARDED_PREFIX, X_FORWARDED_PROTO, X_REQUEST_ID,
};
use crate::message::{Context, Request};

/// What to do with a header that is already there. It came from a trusted proxy or a filter.
#[derive(Clone, Copy)]
enum Mode {
    Off,
    Keep,
    Append,
    Replace,
}

/// Spring's `x-forwarded` and `forwarded` sections.
pub struct Forwarding {
    client: Mode,
    proto: Mode,
    host: Mode,
    port: Mode,
    prefix: Mode,
    forwarded: bool,
}

const USUAL: Forwarding = Forwarding {
    client: Mode::Append,
    proto: Mode::Keep,
    host: Mode::Keep,
    port: Mode::Keep,
    prefix: Mode::Keep,
    forwarded: false,
};

/// Adds the scheme, host and port that the client used.
pub fn describe_origin(lines: &mut HeaderMap, ctx: &Context) {
    USUAL.add_origin(lines, ctx);
}

fn scheme(ctx: &Context) -> &'static str {
    if ctx.peer.is_tls { "https" } else { "http" }
}

impl Mode {
    fn write(self, lines: &mut HeaderMap, name: HeaderName, value: HeaderValue) -> Option<&HeaderValue> {
        Some(match (self, lines.entry(name)) {
            (Self::Off, _) => return None,
            (_, Entry::Vacant(entry)) => entry.insert(value),
            (Self::Keep, Entry::Occupied(entry)) => entry.into_mut(),
            (_, Entry::Occupied(mut entry)) => {
                let earlier = entry.iter().filter(|_| matches!(self, Self::Append));
                let items: Vec<_> = earlier.chain([&value]).map(HeaderValue::as_bytes).collect();
                entry.insert(HeaderValue::from_bytes(&items.join(&b", "[..])).ok()?);
                entry.into_mut()
            }
        })
    }
}

impl Forwarding {
    pub fn read(gateway: &Section) -> Self {
        let section = gateway.section("x-forwarded");
        let mode = |name: &str, usual| {
            let is_on = section.or("enabled", true) & section.or(&format!("{name}-enabled"), true);
            match section.optional(&format!("{name}-append")) {
                _ if !is_on => Mode::Off,
                Some(true) => Mode::Append,
                Some(false) => Mode::Replace,
                None => usual,
            }
        };
        Self {
            client: mode("for", USUAL.client),
            proto: mode("proto", USUAL.proto),
            host: mode("host", USUAL.host),
            port: mode("port", USUAL.port),
            prefix: mode("prefix", USUAL.prefix),
            // Spring writes it once it has been told whom to trust.
            forwarded: gateway.section("forwarded").or("enabled", gateway.has("trusted-proxies")),
        }
    }

    pub fn add_headers(&self, request: &mut Request) {
        let Request { headers: lines, ctx, uri, .. } = request;
        lines.reserve(7);
        self.client.write(lines, X_FORWARDED_FOR, ctx.peer.ip_header.clone());
        self.add_origin(lines, ctx);
        let stripped = ctx.original_uri.path().trim_end_matches('/').strip_suffix(uri.path().trim_end_matches('/'));
        if let Some(prefix) = stripped.filter(|prefix| !prefix.is_empty()) {
            // Prefixes nest, so by default ours goes on from the proxy's.
            let (mode, outer) = match self.prefix {
                Mode::Keep => (Mode::Replace, lines.get(X_FORWARDED_PREFIX).and_then(|outer| outer.to_str().ok())),
                mode => (mode, None),
            };
            let whole = headers::text_value(&[outer.unwrap_or_default().trim_end_matches('/'), prefix].concat());
            mode.write(lines, X_FORWARDED_PREFIX, whole);
        }
        if self.forwarded {
            let host = ctx.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default();
            let quote = if host.contains(':') { "\"" } else { "" };
            let line = format!("proto={};host={quote}{host}{quote};for=\"{}\"", scheme(ctx), ctx.peer.address);
            lines.append(header::FORWARDED, headers::text_value(&line));
        }
        lines.entry(X_REQUEST_ID).or_insert_with(|| ctx.id.clone());
    }

    fn add_origin(&self, lines: &mut HeaderMap, ctx: &Context) {
        let proto = self.proto.write(lines, X_FORWARDED_PROTO, HeaderValue::from_static(scheme(ctx)));
        let usual_port = if proto.map_or(ctx.peer.is_tls, |proto| proto == "https") { "443" } else { "80" };
        let Some(own) = &ctx.host else { return };
        let host = self.host.write(lines, X_FORWARDED_HOST, own.clone()).unwrap_or(own);
        let port = headers::split_port(host.to_str().unwrap_or_default()).1;
        let port = port.map_or(HeaderValue::from_static(usual_port), headers::text_value);
        self.port.write(lines, X_FORWARDED_PORT, port);
    }
}
