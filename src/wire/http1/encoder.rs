//! Writes heads and frames bodies. All framing that leaves the gateway is written here, and none is passed on.

use std::io::Write;

use bytes::Bytes;
use http::{Method, StatusCode, header};
use pingora::protocols::http::date::get_cached_date;

use crate::message::{Headers, PathAndQuery};
use crate::wire::framing::Framing;
use crate::wire::write_buffer::WriteBuffer;

/// For the first line's fixed parts, and the lines that are added here.
const HEAD_OVERHEAD: usize = 160;
const CHUNKED: &[u8] = b"Transfer-Encoding: chunked\r\n";

/// What a response says about its connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Persistence {
    KeepAlive,
    Close,
}

/// `headers` must agree with `framing`, as [`Framing::of_outgoing_request`] leaves them.
pub fn write_request(
    out: &mut WriteBuffer,
    method: &Method,
    target: &PathAndQuery,
    headers: &Headers,
    framing: Framing,
) {
    let text = out.text_with_room(
        HEAD_OVERHEAD + target.as_str().len() + headers.size(),
        framing.length(),
    );
    text.extend_from_slice(method.as_str().as_bytes());
    text.push(b' ');
    text.extend_from_slice(target.as_str().as_bytes());
    text.extend_from_slice(b" HTTP/1.1\r\n");
    headers.write_to(text);
    if framing == Framing::Chunked {
        text.extend_from_slice(CHUNKED);
    }
    text.extend_from_slice(b"\r\n");
}

/// `headers` must agree with `framing`, as [`Framing::of_outgoing_response`] leaves them.
pub fn write_response(
    out: &mut WriteBuffer,
    status: StatusCode,
    headers: &Headers,
    framing: Framing,
    persistence: Persistence,
) {
    let text = out.text_with_room(HEAD_OVERHEAD + headers.size(), framing.length());
    write_status_and_headers(text, status, headers);
    if framing == Framing::Chunked {
        text.extend_from_slice(CHUNKED);
    }
    if !headers.contains_key(header::DATE) {
        text.extend_from_slice(b"Date: ");
        text.extend_from_slice(get_cached_date().as_bytes());
        text.extend_from_slice(b"\r\n");
    }
    text.extend_from_slice(match persistence {
        Persistence::KeepAlive => b"Connection: keep-alive\r\n\r\n",
        Persistence::Close => b"Connection: close\r\n\r\n",
    });
}

/// A 1xx response.
pub fn write_interim(out: &mut WriteBuffer, status: StatusCode, headers: &Headers) {
    let text = out.text_with_room(HEAD_OVERHEAD + headers.size(), None);
    write_status_and_headers(text, status, headers);
    text.extend_from_slice(b"\r\n");
}

fn write_status_and_headers(text: &mut Vec<u8>, status: StatusCode, headers: &Headers) {
    text.extend_from_slice(b"HTTP/1.1 ");
    text.extend_from_slice(status.as_str().as_bytes());
    text.push(b' ');
    text.extend_from_slice(status.canonical_reason().unwrap_or_default().as_bytes());
    text.extend_from_slice(b"\r\n");
    headers.write_to(text);
}

/// A body is longer or shorter than its head said.
pub struct WrongLength;

/// Frames one body.
pub struct Encoder(Framing);

impl Encoder {
    pub fn new(framing: Framing) -> Self {
        Self(framing)
    }

    pub fn write(&mut self, out: &mut WriteBuffer, data: Bytes) -> Result<(), WrongLength> {
        match &mut self.0 {
            Framing::Length(left) => {
                *left = left.checked_sub(data.len() as u64).ok_or(WrongLength)?;
                out.push(data);
            }
            // An empty chunk would end the body.
            Framing::Chunked if data.is_empty() => {}
            Framing::Chunked => {
                write!(
                    out.text_with_room(16, Some(data.len() as u64)),
                    "{:x}\r\n",
                    data.len()
                )
                .ok();
                out.push(data);
                out.text().extend_from_slice(b"\r\n");
            }
            Framing::Unstated => out.push(data),
        }
        Ok(())
    }

    /// Only a chunked body can carry trailers.
    pub fn finish(
        &self,
        out: &mut WriteBuffer,
        trailers: Option<Headers>,
    ) -> Result<(), WrongLength> {
        match self.0 {
            Framing::Length(1..) => return Err(WrongLength),
            Framing::Length(0) | Framing::Unstated => {}
            Framing::Chunked => {
                let text = out.text();
                text.extend_from_slice(b"0\r\n");
                trailers.unwrap_or_default().write_to(text);
                text.extend_from_slice(b"\r\n");
            }
        }
        Ok(())
    }
}
