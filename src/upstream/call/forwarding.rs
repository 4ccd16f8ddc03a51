//! Tells the upstream who asked, and under which name.

use http::{HeaderName, header};

use crate::config::Section;
use crate::message::headers::{
    self, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, X_FORWARDED_PREFIX,
    X_FORWARDED_PROTO, X_REQUEST_ID,
};
use crate::message::{AsValue, Context, Headers, Request, Value};

/// What to do with a header that is already there. It came from a trusted proxy or a filter.
#[derive(Clone, Copy)]
enum HeaderMode {
    Off,
    Keep,
    Append,
    Replace,
}

/// Spring's `x-forwarded` and `forwarded` sections.
#[derive(Clone)]
pub struct Forwarding {
    client: HeaderMode,
    proto: HeaderMode,
    host: HeaderMode,
    port: HeaderMode,
    prefix: HeaderMode,
    forwarded: bool,
}

const DEFAULT: Forwarding = Forwarding {
    client: HeaderMode::Append,
    proto: HeaderMode::Keep,
    host: HeaderMode::Keep,
    port: HeaderMode::Keep,
    prefix: HeaderMode::Keep,
    forwarded: false,
};

/// Adds the scheme, host and port that the client used.
pub fn describe_origin(lines: &mut Headers, ctx: &Context) {
    DEFAULT.add_origin(lines, ctx);
}

fn scheme(ctx: &Context) -> &'static str {
    if ctx.peer.is_tls { "https" } else { "http" }
}

/// RFC 7239's header.
fn add_forwarded(lines: &mut Headers, ctx: &Context) {
    let host = ctx
        .host
        .as_ref()
        .and_then(|host| host.to_str().ok())
        .unwrap_or_default();
    let quote = if host.contains(':') { "\"" } else { "" };
    let line = format!(
        "proto={};host={quote}{host}{quote};for=\"{}\"",
        scheme(ctx),
        ctx.peer.address
    );
    lines.append_text(header::FORWARDED, &[&line]);
}

impl HeaderMode {
    fn write(self, lines: &mut Headers, name: HeaderName, value: impl AsValue) {
        match self {
            Self::Off => {}
            _ if !lines.contains_key(&name) => lines.append(name, value),
            Self::Keep => {}
            Self::Replace => lines.insert(name, value),
            Self::Append => {
                lines.append(&name, value);
                let items: Vec<_> = lines.get_all(&name).map(Value::to_owned).collect();
                lines.remove(&name);
                lines.append_joined(name, items, ", ");
            }
        }
    }
}

impl Forwarding {
    pub fn read(gateway: &Section) -> Self {
        let section = gateway.section("x-forwarded");
        let mode = |name: &str, default| {
            // Both keys are read, so that neither is reported as unknown.
            let is_on = section.or("enabled", true) & section.or(&format!("{name}-enabled"), true);
            match section.optional(&format!("{name}-append")) {
                _ if !is_on => HeaderMode::Off,
                Some(true) => HeaderMode::Append,
                Some(false) => HeaderMode::Replace,
                None => default,
            }
        };
        Self {
            client: mode("for", DEFAULT.client),
            proto: mode("proto", DEFAULT.proto),
            host: mode("host", DEFAULT.host),
            port: mode("port", DEFAULT.port),
            prefix: mode("prefix", DEFAULT.prefix),
            // Spring writes it once it has been told whom to trust.
            forwarded: gateway
                .section("forwarded")
                .or("enabled", gateway.has("trusted-proxies")),
        }
    }

    pub fn add_headers(&self, request: &mut Request) {
        let Request {
            headers: lines,
            ctx,
            uri,
            ..
        } = request;
        self.client
            .write(lines, X_FORWARDED_FOR, &ctx.peer.ip_header);
        self.add_origin(lines, ctx);
        self.add_prefix(lines, ctx.original_uri.path(), uri.path());
        if self.forwarded {
            add_forwarded(lines, ctx);
        }
        lines.insert_if_absent(X_REQUEST_ID, &ctx.id);
    }

    /// Names what the route's filters have stripped from the start of the path.
    fn add_prefix(&self, lines: &mut Headers, original_path: &str, path: &str) {
        let stripped = original_path
            .trim_end_matches('/')
            .strip_suffix(path.trim_end_matches('/'));
        let Some(prefix) = stripped.filter(|prefix| !prefix.is_empty()) else {
            return;
        };
        if !matches!(self.prefix, HeaderMode::Keep) {
            self.prefix
                .write(lines, X_FORWARDED_PREFIX, headers::text_value(prefix));
            return;
        }
        // Prefixes nest, so by default ours goes on from the proxy's.
        let outer = lines
            .get(X_FORWARDED_PREFIX)
            .and_then(Value::to_str)
            .unwrap_or_default();
        let whole = headers::text_value(&[outer.trim_end_matches('/'), prefix].concat());
        HeaderMode::Replace.write(lines, X_FORWARDED_PREFIX, whole);
    }

    fn add_origin(&self, lines: &mut Headers, ctx: &Context) {
        // What a proxy or a filter has said comes first in the header, and so decides the port.
        let earlier = |mode, name| {
            lines
                .get(name)
                .filter(|_| matches!(mode, HeaderMode::Keep | HeaderMode::Append))
        };
        let is_https = earlier(self.proto, X_FORWARDED_PROTO)
            .map_or(ctx.peer.is_tls, |proto| proto == "https");
        let host =
            earlier(self.host, X_FORWARDED_HOST).filter(|_| matches!(self.host, HeaderMode::Keep));
        let host = host
            .or(ctx.host.as_ref().map(Value::from))
            .and_then(Value::to_str);
        let default_port = if is_https { 443 } else { 80 };
        let port = headers::split_port(host.unwrap_or_default())
            .1
            .and_then(|port| port.parse().ok());
        self.proto.write(lines, X_FORWARDED_PROTO, scheme(ctx));
        let Some(own) = &ctx.host else { return };
        self.host.write(lines, X_FORWARDED_HOST, own);
        self.port.write(
            lines,
            X_FORWARDED_PORT,
            Value::of_number(port.unwrap_or(default_port), &mut itoa::Buffer::new()),
        );
    }
}
