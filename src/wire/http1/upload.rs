//! A client's socket, shared between its connection and the body of the request that is being served.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

use super::decoder::Decoder;
use super::encoder;
use super::reader::{self, ReadError};
use crate::message::{BodySource, Chunk, ClientHandle, Failure, Headers};
use crate::wire::deadline::StallTimer;
use crate::wire::framing;
use crate::wire::socket::Socket;
use crate::wire::write_buffer::WriteBuffer;

/// An unwanted body up to this size is read and dropped, if it has arrived, to keep the connection.
const MAX_DISCARDED_BODY: usize = 64 << 10;

pub struct SharedSocket(pub Mutex<SocketState>);

pub struct SocketState {
    pub socket: Socket,
    /// Of the request's body.
    pub decoder: Decoder,
    /// The 1xx responses that have not left yet.
    pub interim: WriteBuffer,
    /// Counts the requests, so that a body that outlives its own cannot read the next.
    pub request_number: u64,
    /// True for an HTTP/1.1 client, until the final head is written.
    pub takes_interim: bool,
    /// The client waits for `100 Continue` before it sends its body.
    pub owes_continue: bool,
    /// Something may still read the body.
    pub has_reader: bool,
    /// The next request can no longer be found.
    pub is_broken: bool,
}

impl SocketState {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            decoder: Decoder::default(),
            interim: WriteBuffer::default(),
            request_number: 0,
            takes_interim: false,
            owes_continue: false,
            has_reader: false,
            is_broken: false,
        }
    }

    fn write_interim(&mut self, status: StatusCode, headers: &Headers) {
        if self.takes_interim {
            encoder::write_interim(&mut self.interim, status, headers);
        }
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        if self.is_broken {
            return Poll::Ready(Err(Failure::ClientGone));
        }
        reader::poll_body(&mut self.socket, &mut self.decoder, cx).map_err(|error| {
            self.is_broken = true;
            match error {
                ReadError::Cut => Failure::ClientGone,
                ReadError::Malformed(failure) => failure,
            }
        })
    }

    /// Drops what has arrived of the body. Returns whether the next request can be found after it.
    pub fn discard_body(&mut self) -> bool {
        let mut discarded = 0;
        while !self.decoder.is_done() && discarded < MAX_DISCARDED_BODY {
            match self.poll_body(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(piece)) => discarded += piece.map_or(0, |piece| piece.len()),
                _ => return false,
            }
        }
        self.decoder.is_done() && !self.is_broken
    }
}

impl ClientHandle for SharedSocket {
    fn send_interim(&self, status: StatusCode, headers: Headers) {
        self.0.lock().write_interim(status, &headers);
    }
}

/// The request's body, read from the client only when a filter or the upstream asks for it.
pub struct Upload {
    shared: Arc<SharedSocket>,
    request_number: u64,
    /// `None` for a tunnel, which may be silent for as long as it likes.
    stall_timer: Option<StallTimer>,
    pieces: u64,
    has_arrived: bool,
    trailers: Option<Headers>,
}

impl Upload {
    pub fn new(
        shared: Arc<SharedSocket>,
        request_number: u64,
        stall_timeout: Option<Duration>,
    ) -> Self {
        let stall_timer = stall_timeout.map(StallTimer::new);
        Self {
            shared,
            request_number,
            stall_timer,
            pieces: 0,
            has_arrived: false,
            trailers: None,
        }
    }
}

impl BodySource for Upload {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        if self.has_arrived {
            return Poll::Ready(Ok(None));
        }
        let state = &mut *self.shared.0.lock();
        if state.request_number != self.request_number {
            return Poll::Ready(Err(Failure::ClientGone));
        }
        if std::mem::take(&mut state.owes_continue) {
            state.write_interim(StatusCode::CONTINUE, &Headers::default());
        }
        let chunk = state.poll_body(cx);
        if chunk.is_ready() {
            self.pieces += 1;
            self.has_arrived = state.decoder.is_done();
            self.trailers = state
                .decoder
                .take_trailers()
                .and_then(framing::request_trailers);
        } else if let Some(timer) = &mut self.stall_timer
            && timer.has_expired(self.pieces, cx)
        {
            state.is_broken = true;
            return Poll::Ready(Err(Failure::ClientTimeout));
        }
        chunk
    }

    fn has_arrived(&self) -> bool {
        self.has_arrived
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.trailers.take()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let mut state = self.shared.0.lock();
        if state.request_number == self.request_number {
            state.has_reader = false;
        }
    }
}
