//! What belongs to one connection and must not pass to the next: framing and hop-by-hop headers.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use smallvec::SmallVec;

use crate::message::{Body, Failure, Response, headers};

/// How the body after a head is delimited.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    /// A request then has no body, and a response lasts until the close.
    Unstated,
}

impl Framing {
    /// Reads the framing of a head that Pingora has accepted, and removes its hop-by-hop headers.
    pub fn take(headers: &mut HeaderMap) -> Result<Self, Failure> {
        let length = || str::from_utf8(headers::items(headers, &CONTENT_LENGTH).next()?).ok()?.parse().ok();
        let hops: SmallVec<[HeaderName; 2]> =
            headers.keys().filter(|name| headers::is_hop_by_hop(name)).cloned().collect();
        let framing = if hops.contains(&TRANSFER_ENCODING) {
            // Pingora undoes only the last coding, so any other would reach the next hop unannounced.
            let mut codings = headers::items(headers, &TRANSFER_ENCODING);
            if !codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked")) || codings.next().is_some()
            {
                return Err(Failure::AmbiguousFraming);
            }
            Self::Chunked
        } else {
            length().map_or(Self::Unstated, Self::Length)
        };
        if hops.contains(&CONNECTION) {
            let is_option =
                |item: &[u8]| item.eq_ignore_ascii_case(b"keep-alive") || item.eq_ignore_ascii_case(b"close");
            let named = headers::items(headers, &CONNECTION).filter(|item| !is_option(item));
            for name in named.filter_map(|item| HeaderName::from_bytes(item).ok()).collect::<Vec<_>>() {
                headers.remove(name);
            }
        }
        for name in hops {
            headers.remove(name);
        }
        Ok(framing)
    }

    /// Makes an answer's head state its framing, and drops a body that it cannot carry.
    pub fn settle(response: &mut Response, method: &Method, can_chunk: bool) -> Option<Self> {
        let status = response.status;
        let framing = match response.body.length() {
            _ if matches!(status, StatusCode::NO_CONTENT | StatusCode::SWITCHING_PROTOCOLS) => Some(Self::Unstated),
            // These describe a body that they do not carry.
            Some(0) if method == Method::HEAD || status == StatusCode::NOT_MODIFIED => None,
            Some(length) => Some(Self::Length(length)),
            None => Some(if can_chunk { Self::Chunked } else { Self::Unstated }),
        };
        if let Some(framing) = framing {
            framing.write(&mut response.headers);
        }
        if method == Method::HEAD || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
            response.body = Body::default();
        }
        framing
    }

    /// Makes a request's head state the length of its body, or `unknown` if it has none yet.
    pub fn state_request(headers: &mut HeaderMap, body: &Body, unknown: Self) {
        match body.length() {
            Some(0) if !headers.contains_key(CONTENT_LENGTH) => {}
            length => length.map_or(unknown, Self::Length).write(headers),
        }
    }

    pub fn length(self) -> Option<u64> {
        if let Self::Length(length) = self { Some(length) } else { None }
    }

    /// Makes the head say this framing and no other.
    pub fn write(self, headers: &mut HeaderMap) {
        match self {
            Self::Length(length) => {
                let mut lines = headers.get_all(CONTENT_LENGTH).into_iter();
                let is_stated = lines.next().is_some_and(|line| line == itoa::Buffer::new().format(length))
                    && lines.next().is_none();
                if !is_stated {
                    headers.insert(CONTENT_LENGTH, length.into());
                }
            }
            Self::Chunked => {
                headers.remove(CONTENT_LENGTH);
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            Self::Unstated => drop(headers.remove(CONTENT_LENGTH)),
        }
    }
}

/// Whether a raw head has a `Content-Length` line. Pingora drops one that comes with `Transfer-Encoding`.
pub fn raw_head_has_length(head: &[u8]) -> bool {
    const NAME: &[u8] = b"content-length:";
    head.split(|&byte| byte == b'\n')
        .any(|line| line.get(..NAME.len()).is_some_and(|start| start.eq_ignore_ascii_case(NAME)))
}

/// Only WebSocket is passed on. Any other upgrade, such as to h2c, would carry requests past the routes.
pub fn names_websocket(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn write_upgrade(headers: &mut HeaderMap) {
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
}
