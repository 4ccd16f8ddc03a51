//! What belongs to one connection and must not pass to the next: framing and hop-by-hop headers.

use http::header::{CONNECTION, CONTENT_LENGTH, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, Method, StatusCode};

use crate::message::{Body, Failure, Headers, Request, Response, headers};

/// How the body after a head is delimited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    /// Over HTTP/1 a request then has no body, and a response lasts until the close.
    Unstated,
}

impl Framing {
    /// What a head says, by RFC 9112, section 6.3.
    pub fn of(headers: &Headers) -> Result<Self, Failure> {
        if headers.contains_key(TRANSFER_ENCODING) {
            let mut codings = headers::items(headers, TRANSFER_ENCODING);
            if !codings
                .next_back()
                .is_some_and(|last| last.eq_ignore_ascii_case(b"chunked"))
            {
                return Err(Failure::MalformedRequest);
            }
            // Only the chunks are undone, so another coding would reach the next hop unannounced.
            return if codings.next().is_some() {
                Err(Failure::AmbiguousFraming)
            } else {
                Ok(Self::Chunked)
            };
        }
        let mut lengths = headers::items(headers, CONTENT_LENGTH);
        let Some(first) = lengths.next() else {
            return Ok(Self::Unstated);
        };
        match parse_length(first) {
            Some(length) if lengths.all(|other| other == first) => Ok(Self::Length(length)),
            _ => Err(Failure::MalformedRequest),
        }
    }

    /// Makes a request's head agree with its body. `unknown` is for a body whose length is not known yet.
    pub fn of_outgoing_request(request: &mut Request, unknown: Self) -> Self {
        let framing = request.body.length().map_or(unknown, Self::Length);
        if framing != Self::Length(0) || request.headers.contains_key(CONTENT_LENGTH) {
            framing.write_length(&mut request.headers);
        }
        framing
    }

    /// Makes a response's head agree with its body, and drops a body that it cannot carry.
    pub fn of_outgoing_response(response: &mut Response, method: &Method, unknown: Self) -> Self {
        let status = response.status;
        let framing = response.body.length().map_or(unknown, Self::Length);
        if status == StatusCode::SWITCHING_PROTOCOLS {
            response.headers.remove(CONTENT_LENGTH);
            return Self::Unstated;
        }
        if !has_no_body(method, status) {
            framing.write_length(&mut response.headers);
            return framing;
        }
        // The answer to HEAD, and a 304, may state the length of a body that they do not carry.
        let described = match framing {
            _ if status == StatusCode::NO_CONTENT || status.is_informational() => Self::Unstated,
            Self::Length(0) => Self::of(&response.headers).unwrap_or(Self::Unstated),
            framing => framing,
        };
        described.write_length(&mut response.headers);
        response.body = Body::default();
        Self::Length(0)
    }

    pub fn length(self) -> Option<u64> {
        if let Self::Length(length) = self {
            Some(length)
        } else {
            None
        }
    }

    /// Leaves one `Content-Length` line that says this, or none.
    fn write_length(self, headers: &mut Headers) {
        let Self::Length(length) = self else {
            headers.remove(CONTENT_LENGTH);
            return;
        };
        let mut lines = headers.get_all(CONTENT_LENGTH);
        let is_stated = lines
            .next()
            .is_some_and(|line| parse_length(line.as_bytes()) == Some(length));
        if !is_stated || lines.next().is_some() {
            headers.remove(CONTENT_LENGTH);
            headers.append_text("Content-Length", &[itoa::Buffer::new().format(length)]);
        }
    }
}

/// Only digits, and no more than the signed number that most servers keep it in.
fn parse_length(digits: &[u8]) -> Option<u64> {
    digits.first().filter(|first| first.is_ascii_digit())?;
    str::from_utf8(digits)
        .ok()?
        .parse::<i64>()
        .ok()
        .map(i64::cast_unsigned)
}

pub fn has_no_body(method: &Method, status: StatusCode) -> bool {
    method == Method::HEAD
        || status.is_informational()
        || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
}

/// What `Connection` said.
#[derive(Default)]
pub struct ConnectionOptions {
    close: bool,
    keep_alive: bool,
}

impl ConnectionOptions {
    pub fn keeps_alive(&self, is_http_11: bool) -> bool {
        !self.close && (is_http_11 || self.keep_alive)
    }
}

/// Also those that `Connection` names. Read the framing first.
pub fn remove_hop_by_hop(headers: &mut Headers) -> ConnectionOptions {
    let mut options = ConnectionOptions::default();
    let mut named = Vec::new();
    for item in headers::items(headers, CONNECTION) {
        if item.eq_ignore_ascii_case(b"keep-alive") {
            options.keep_alive = true;
        } else if item.eq_ignore_ascii_case(b"close") {
            options.close = true;
        } else if let Ok(name) = HeaderName::from_bytes(item)
            && headers.contains_key(&name)
            && !named.contains(&name)
        {
            named.push(name);
        }
    }
    headers.remove_matching(|name| {
        headers::is_hop_by_hop(name) || named.iter().any(|own| name == own)
    });
    options
}

/// No filter has seen a request's trailers, and an upstream may take them for headers, so only checksums go on.
pub fn request_trailers(mut trailers: Headers) -> Option<Headers> {
    trailers.remove_matching(|name| !headers::is_checksum(name));
    Some(trailers).filter(|trailers| !trailers.is_empty())
}

pub fn response_trailers(mut trailers: Headers) -> Option<Headers> {
    trailers.remove_matching(|name| {
        headers::is_hop_by_hop(name) || name == CONTENT_LENGTH || name == TRAILER
    });
    Some(trailers).filter(|trailers| !trailers.is_empty())
}

/// Only WebSocket is passed on. Any other upgrade, such as to h2c, would carry requests past the routes.
pub fn names_websocket(headers: &Headers) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn write_upgrade(headers: &mut Headers) {
    headers.insert("Upgrade", "websocket");
    headers.insert("Connection", "Upgrade");
}
