//! Our codec as a proxy uses it, with no socket: it reads what arrives, and writes it out again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::{Method, StatusCode};
use tidegate::internals::message::{Body, BodySource, Chunk, Headers, Peer, Request, Response};
use tidegate::internals::wire::http1::decoder::Decoder;
use tidegate::internals::wire::http1::encoder::{self, Encoder, Persistence};
use tidegate::internals::wire::http1::head::{Parsed, RequestHead, ResponseHead};
use tidegate::internals::wire::{Framing, WriteBuffer};

use super::oracles::Message;

const MAX_HEAD: usize = 32 << 10;

struct Input<'a> {
    arrived: Vec<u8>,
    to_come: std::slice::Iter<'a, &'a [u8]>,
}

/// A body, in the pieces that it was read in.
struct Pieces(VecDeque<Bytes>, Option<Headers>);

impl Input<'_> {
    fn read(&mut self) -> Option<()> {
        self.arrived.extend(*self.to_come.next()?);
        Some(())
    }

    fn head<Head>(&mut self, parse: impl Fn(&[u8]) -> Parsed<Head>) -> Option<Head> {
        loop {
            let empty_lines = self
                .arrived
                .iter()
                .take_while(|byte| b"\r\n".contains(byte))
                .count();
            self.arrived.drain(..empty_lines);
            if let Some((head, size)) = parse(&self.arrived).ok()? {
                self.arrived.drain(..size);
                return Some(head);
            }
            self.read()?;
        }
    }

    fn body(&mut self, framing: Framing) -> Option<(Vec<u8>, Body)> {
        let mut decoder = Decoder::new(framing);
        let mut pieces = VecDeque::new();
        loop {
            let decoded = decoder.decode(&mut self.arrived).ok()?;
            if !decoded.data.is_empty() {
                pieces.push_back(Bytes::copy_from_slice(&self.arrived[decoded.data]));
            }
            self.arrived.drain(..decoded.consumed);
            if decoder.is_done() {
                let whole = pieces.iter().flatten().copied().collect();
                return Some((
                    whole,
                    Body::stream(Pieces(pieces, decoder.take_trailers()), framing.length()),
                ));
            }
            if self.read().is_none() {
                decoder.close().ok()?;
            }
        }
    }
}

impl BodySource for Pieces {
    fn poll_chunk(&mut self, _: &mut Context<'_>) -> Poll<Chunk> {
        Poll::Ready(Ok(self.0.pop_front()))
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.1.take()
    }
}

fn send(mut buffer: WriteBuffer, mut body: Body, framing: Framing, out: &mut Vec<u8>) {
    let cx = &mut Context::from_waker(Waker::noop());
    let mut encoder = Encoder::new(framing);
    while let Poll::Ready(Ok(Some(piece))) = body.poll_chunk(cx) {
        assert!(encoder.write(&mut buffer, piece).is_ok());
    }
    assert!(encoder.finish(&mut buffer, body.take_trailers()).is_ok());
    assert!(buffer.poll_send(out, cx).is_ready());
}

fn message(start: String, headers: &Headers, body: Vec<u8>) -> Message {
    Message::new(
        start,
        headers
            .iter()
            .map(|(name, value)| (name.to_lowercase(), value.as_bytes())),
        body,
    )
}

/// The whole requests that a connection would serve, and what their upstream would get.
pub fn relay_requests(pieces: &[&[u8]]) -> (Vec<Message>, Vec<u8>) {
    let mut input = Input {
        arrived: Vec::new(),
        to_come: pieces.iter(),
    };
    let peer = Arc::new(Peer::new(([127, 0, 0, 1], 1).into(), false));
    let mut accepted = Vec::new();
    let mut out = Vec::new();
    while let Some(head) = input.head(|bytes| RequestHead::parse(bytes, MAX_HEAD))
        && head.flaw.is_none()
        && !head.target.is_asterisk()
        && let Some((whole, body)) = input.body(head.framing)
    {
        let mut request = Request::with_host(
            peer.clone(),
            head.method,
            head.target,
            head.host,
            head.headers,
        );
        request.body = body;
        request.headers.insert("Host", "upstream");
        let framing = Framing::of_outgoing_request(&mut request, Framing::Chunked);
        let mut buffer = WriteBuffer::default();
        encoder::write_request(
            &mut buffer,
            &request.method,
            &request.uri,
            &request.headers,
            framing,
        );
        send(buffer, request.body, framing, &mut out);
        accepted.push(message(
            format!("{} {}", request.method, request.uri),
            &request.headers,
            whole,
        ));
        if !head.keeps_alive || head.wants_websocket {
            break;
        }
    }
    (accepted, out)
}

/// The final response if it is whole and sound, and what the client would get.
pub fn relay_response(pieces: &[&[u8]], method: &Method) -> Option<(Message, Vec<u8>)> {
    let mut input = Input {
        arrived: Vec::new(),
        to_come: pieces.iter(),
    };
    let mut buffer = WriteBuffer::default();
    let head = loop {
        let head = input.head(|bytes| ResponseHead::parse(bytes, MAX_HEAD, method))?;
        match head.status {
            StatusCode::SWITCHING_PROTOCOLS => return None,
            status if status.is_informational() => {
                encoder::write_interim(&mut buffer, status, &head.headers)
            }
            _ => break head,
        }
    };
    let (whole, body) = input.body(head.framing)?;
    let mut response = Response {
        status: head.status,
        headers: head.headers,
        body,
    };
    let framing = Framing::of_outgoing_response(&mut response, method, Framing::Chunked);
    encoder::write_response(
        &mut buffer,
        response.status,
        &response.headers,
        framing,
        Persistence::KeepAlive,
    );
    let mut out = Vec::new();
    send(buffer, response.body, framing, &mut out);
    Some((
        message(
            response.status.as_str().to_owned(),
            &response.headers,
            whole,
        ),
        out,
    ))
}
