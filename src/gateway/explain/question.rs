//! The request that is to be explained, as a person writes it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{HeaderName, HeaderValue, Method, Uri, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::api_error::{ApiError, Result};
use crate::broken_rule::BrokenRule;
use crate::message::{Body, BodySource, Chunk, Headers, Peer, Request, headers, path};

const MAX_HEADERS: usize = 256;
/// The port that the request is taken to come from.
const CLIENT_PORT: u16 = 50_000;
/// What a browser escapes in a URL that is typed, besides all that is not ASCII.
const TYPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

#[derive(clap::Args, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// A whole URL, or a path on the gateway's own port
    #[schema(examples("/hello"))]
    pub(super) url: String,
    /// GET by default
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<String>,
    /// A request header, as 'Name: value'. Content-Length gives it a body of that size
    #[arg(short = 'H', long = "header", value_name = "LINE")]
    #[serde(default)]
    headers: Vec<String>,
    /// The address that the request comes from, 127.0.0.1 by default
    #[arg(long, value_name = "IP")]
    #[schema(examples("203.0.113.7"))]
    from: Option<String>,
    /// For the discovery locator: a service to take the registry to have, by default the path's first segment
    #[arg(long, value_name = "NAME")]
    pub(super) service: Option<String>,
}

/// A body of which only the length is known.
struct UnknownContent;

impl BodySource for UnknownContent {
    fn poll_chunk(&mut self, _: &mut Context<'_>) -> Poll<Chunk> {
        Poll::Ready(Ok(None))
    }
}

fn refuse(field: &'static str, rule: &'static str, message: impl Into<String>) -> ApiError {
    ApiError::bad_request(message).breaking(BrokenRule::new(field, rule))
}

impl Question {
    /// One for a bare path has no `Host`, until [`send_to_own_port`] gives it one.
    pub fn request(&self) -> Result<Request> {
        let bad_url = || {
            refuse(
                "url",
                "bad_request_url",
                "`url` must be a path such as /users/7, or a whole URL",
            )
        };
        let url = self.parse_url().ok_or_else(bad_url)?;
        let target = path::with_query(url.path(), url.query());
        let target = target.parse().map_err(|_| bad_url())?;
        let method = self.method.as_deref().unwrap_or("GET").to_uppercase();
        let method: Method = (method.parse()).map_err(|_| {
            refuse(
                "method",
                "bad_method",
                "`method` must be one word, such as GET",
            )
        })?;

        let mut headers = self.parse_headers()?;
        if let Some(authority) = url.authority() {
            headers.insert_if_absent(header::HOST, headers::text_value(authority.as_str()));
        }
        let length = stated_length(&headers)?;
        let is_tls = matches!(url.scheme_str(), Some("https" | "wss"));
        let peer = Peer::new(SocketAddr::new(self.parse_address()?, CLIENT_PORT), is_tls);
        let mut request = Request::new(Arc::new(peer), method, target, headers);
        if length > 0 {
            request.body = Body::stream(UnknownContent, Some(length));
        }
        Ok(request)
    }

    fn parse_url(&self) -> Option<Uri> {
        let text = utf8_percent_encode(self.url.trim(), TYPED).to_string();
        let first = text.split(['/', '?', '#']).next()?;
        let has_scheme = text[first.len()..].starts_with("//") && first.ends_with(':');
        let start = match first {
            _ if text.is_empty() => return None,
            _ if has_scheme || text.starts_with('/') => "",
            _ if is_host(first) => "http://",
            _ => "/",
        };
        format!("{start}{text}").parse().ok()
    }

    fn parse_address(&self) -> Result<IpAddr> {
        let Some(text) = &self.from else {
            return Ok(Ipv4Addr::LOCALHOST.into());
        };
        let message = "`from` must be one IP address with no port, such as 203.0.113.7";
        (text.trim().parse()).map_err(|_| refuse("from", "bad_address", message))
    }

    fn parse_headers(&self) -> Result<Headers> {
        if self.headers.len() > MAX_HEADERS {
            let error =
                ApiError::bad_request(format!("`headers` holds at most {MAX_HEADERS} lines"));
            let rule = BrokenRule::new("headers", "too_many_lines").with("max", MAX_HEADERS);
            return Err(error.breaking(rule));
        }
        let parse = |line: &String| -> Option<(HeaderName, HeaderValue)> {
            let (name, value) = line.split_once(':')?;
            let value = HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
            Some((name.trim().parse().ok()?, value))
        };
        let parsed: Option<Headers> = self.headers.iter().map(parse).collect();
        parsed.ok_or_else(|| {
            refuse(
                "headers",
                "bad_header_line",
                "write each header as 'Name: value'",
            )
        })
    }
}

/// `api` and `v1.0` begin a path, and `example.com`, `localhost` and `web:8080` a URL.
fn is_host(first_segment: &str) -> bool {
    let is_word =
        |(_, last): (&str, &str)| last.starts_with(|first: char| first.is_ascii_alphabetic());
    first_segment == "localhost"
        || first_segment.contains(':')
        || first_segment.parse::<IpAddr>().is_ok()
        || first_segment.rsplit_once('.').is_some_and(is_word)
}

fn stated_length(headers: &Headers) -> Result<u64> {
    let Some(value) = headers.get(header::CONTENT_LENGTH) else {
        return Ok(0);
    };
    let length = str::from_utf8(value.as_bytes())
        .ok()
        .and_then(|text| text.parse().ok());
    length.ok_or_else(|| {
        refuse(
            "headers",
            "bad_content_length",
            "`Content-Length` must be a number of bytes",
        )
    })
}

pub(super) fn send_to_own_port(request: &mut Request, port: u16, is_tls: bool) {
    let ctx = &mut request.ctx;
    if ctx.host.is_none() {
        ctx.host = Some(headers::text_value(&format!("localhost:{port}")));
        ctx.peer = Arc::new(Peer::new(ctx.peer.address, is_tls));
    }
}
