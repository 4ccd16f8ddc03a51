//! One request's session with the client, shared between the connection and the request's body.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use pingora::http::ResponseHeader;
use pingora::protocols::http::v1::server::HttpSession;

use super::deadline::{Deadline, Stall};
use super::socket::write_now;
use crate::message::{Chunk, Failure, Interim, Source};

/// An unwanted body up to this size is read and dropped, if it has arrived, to keep the connection.
const LARGEST_DISCARDED_BODY: usize = 64 << 10;

pub struct Turn(pub Mutex<TurnState>);

pub struct TurnState {
    /// Taken when the request ends, so that a body that outlives it cannot read the next one.
    pub session: Option<HttpSession>,
    pub is_http_11: bool,
    /// The client waits for `100 Continue` before it sends its body.
    pub owes_continue: bool,
    /// Something may still read the body.
    pub has_reader: bool,
    /// After a failed read Pingora reports the body as done, so the failure is kept here.
    pub is_broken: bool,
}

impl TurnState {
    fn write_head(&mut self, status: StatusCode, headers: HeaderMap) {
        let mut head = http::Response::new(()).into_parts().0;
        (head.status, head.headers) = (status, headers);
        if let Some(session) = &mut self.session {
            write_now(session.write_response_header(Box::new(ResponseHeader::from(head))));
        }
    }

    /// The head says so if the connection is known to end with this answer.
    pub fn write_final_head(&mut self, status: StatusCode, headers: HeaderMap, is_draining: bool) {
        let can_go_on = !is_draining && (self.has_reader || self.discard_body());
        if let Some(session) = self.session.as_mut().filter(|_| !can_go_on) {
            session.set_server_keepalive(None);
        }
        self.write_head(status, headers);
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let Some(session) = self.session.as_mut().filter(|_| !self.is_broken) else {
            return Poll::Ready(Err(Failure::ClientGone));
        };
        loop {
            match std::task::ready!(pin!(session.read_body_bytes()).poll(cx)) {
                // Chunk framing alone reads as an empty piece.
                Ok(Some(chunk)) if chunk.is_empty() => {}
                Ok(chunk) => return Poll::Ready(Ok(chunk)),
                Err(error) => {
                    self.is_broken = true;
                    let left =
                        matches!(error.etype(), pingora::ErrorType::ConnectionClosed | pingora::ErrorType::ReadError);
                    return Poll::Ready(Err(if left { Failure::ClientGone } else { Failure::BadBody }));
                }
            }
        }
    }

    /// Drops what has arrived of the body. Returns whether the next request can be found after it.
    pub fn discard_body(&mut self) -> bool {
        let (mut discarded, cx) = (0, &mut Context::from_waker(Waker::noop()));
        while !self.is_broken && self.session.as_mut().is_some_and(|session| !session.is_body_done()) {
            match self.poll_body(cx) {
                Poll::Ready(Ok(chunk)) if discarded < LARGEST_DISCARDED_BODY => {
                    discarded += chunk.map_or(0, |chunk| chunk.len())
                }
                _ => return false,
            }
        }
        !self.is_broken
    }
}

impl Interim for Turn {
    fn send(&self, status: StatusCode, headers: HeaderMap) {
        let state = &mut *self.0.lock();
        if state.is_http_11 {
            state.write_head(status, headers);
        }
    }
}

/// The request's body, read from the client only when a filter or the upstream asks for it.
pub struct Upload {
    turn: Arc<Turn>,
    /// `None` for a tunnel, which may be silent for as long as it likes.
    stall_timeout: Option<Duration>,
    deadline: Deadline,
    stall: Stall,
    chunks: u64,
}

impl Upload {
    pub fn new(turn: Arc<Turn>, stall_timeout: Option<Duration>) -> Self {
        turn.0.lock().has_reader = true;
        Self { turn, stall_timeout, deadline: Deadline::default(), stall: Stall::default(), chunks: 0 }
    }
}

impl Source for Upload {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let state = &mut *self.turn.0.lock();
        if std::mem::take(&mut state.owes_continue) {
            state.write_head(StatusCode::CONTINUE, HeaderMap::new());
        }
        let chunk = state.poll_body(cx);
        if chunk.is_ready() {
            self.chunks += 1;
        } else if self
            .stall_timeout
            .is_some_and(|timeout| self.deadline.has_passed(self.stall.began(self.chunks) + timeout, cx))
        {
            state.is_broken = true;
            return Poll::Ready(Err(Failure::ClientTimeout));
        }
        chunk
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.turn.0.lock().has_reader = false;
    }
}
