//! Refuses the writes that another site makes a browser send, since the browser adds our cookies to them.
//!
//! Browsers say where a request comes from in `Sec-Fetch-Site`. They leave that out over plain HTTP and in some WebSocket
//! handshakes, and `Origin` then decides. A request with neither is not a browser's, so its cookies are its own.

use http::{HeaderValue, Method, header};

use crate::config::{FromText, Section, WebUrl};
use crate::message::{Failure, Request, Value, headers};

/// For every filter that knows the caller by a cookie.
#[derive(Default)]
pub struct CrossSiteCheck {
    trusted_origins: Vec<Origin>,
}

/// In a request's state: the route's CORS settings let its origin send credentials.
pub struct TrustedByCors;

/// In a request's state: the `Origin` that a `forward:` took out of the headers.
pub struct ForwardedOrigin(pub HeaderValue);

/// As a browser spells it.
struct Origin(String);

impl FromText for Origin {
    const EXPECTED: &str = "an origin such as https://app.example.com";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let WebUrl(url) = WebUrl::parse(text)?;
        if url.path() != "/" || url.query().is_some() || text.contains('*') {
            return Err(Some(
                "give a scheme and a whole host, with no path".to_owned(),
            ));
        }
        Ok(Self(url.origin().ascii_serialization()))
    }
}

impl CrossSiteCheck {
    /// Reads the argument `trusted-origins`.
    pub fn read(args: &Section) -> Self {
        Self {
            trusted_origins: args.or("trusted-origins", Vec::new()),
        }
    }

    pub fn check(&self, request: &Request) -> Result<(), Failure> {
        if !is_write(request) {
            return Ok(());
        }
        let origin = origin_of(request);
        let is_own = match request.headers.get("sec-fetch-site") {
            // `none` is the user's own doing, such as a bookmark.
            Some(site) => site == "same-origin" || site == "none",
            None => origin.is_none_or(|origin| is_same_origin(origin, request)),
        };
        if is_own || origin.is_some_and(|origin| self.trusts(origin, request)) {
            Ok(())
        } else {
            Err(Failure::CrossSite)
        }
    }

    fn trusts(&self, origin: Value, request: &Request) -> bool {
        let is_named = |trusted: &Origin| trusted.0.as_bytes() == origin.as_bytes();
        self.trusted_origins.iter().any(is_named)
            || request.ctx.state.get::<TrustedByCors>().is_some()
    }
}

/// A WebSocket begins with a GET, but any page may open one and then send what it likes.
fn is_write(request: &Request) -> bool {
    !matches!(request.method, Method::GET | Method::HEAD | Method::OPTIONS)
        || request.ctx.tunnel.is_some()
        || request.headers.contains_key("sec-websocket-key")
}

fn origin_of(request: &Request) -> Option<Value<'_>> {
    match request.ctx.state.get::<ForwardedOrigin>() {
        Some(ForwardedOrigin(origin)) => Some(origin.into()),
        None => request.headers.get(header::ORIGIN),
    }
}

/// Whether `origin` is the site that the browser asked. Forwarding headers are only there if a trusted proxy sent them.
pub fn is_same_origin(origin: Value, request: &Request) -> bool {
    let Some((scheme, authority)) = origin.to_str().and_then(|origin| origin.split_once("://"))
    else {
        return false;
    };
    let lines = &request.headers;
    let is_secure = request.ctx.peer.is_tls || headers::forwarded_scheme(lines) == Some("https");
    let usual_port = if scheme == "https" { "443" } else { "80" };
    let (name, port) = headers::split_port(authority);
    let is_origin = |(own_name, own_port): (&str, Option<&str>)| {
        own_name.eq_ignore_ascii_case(name)
            && own_port.unwrap_or(usual_port) == port.unwrap_or(usual_port)
    };
    let outer = headers::outermost(lines, headers::X_FORWARDED_HOST)
        .or(headers::forwarded(lines, "host"))
        .map(headers::split_port);
    let (outer_name, outer_port) = outer.unwrap_or(request.ctx.host_and_port());
    let outer = (
        outer_name,
        outer_port.or(headers::outermost(lines, headers::X_FORWARDED_PORT)),
    );
    (is_origin(outer) || is_origin(request.ctx.host_and_port()))
        && (!is_secure || scheme == "https")
}
