//! Moves a body onto a socket in constant memory. Uploads and downloads both use it.

use std::task::{Context, Poll};

use pingora::protocols::http::v1::{client, server};

use super::socket::{Socket, write_now};
use crate::message::{Body, Failure};

/// The body is not read while this much waits to be sent. Each send wakes the receiver, so fewer and larger ones
/// are cheaper.
const FULL_OUTBOX: usize = 192 << 10;

/// The sending half of either kind of session.
pub trait Framer {
    /// Frames a chunk, or the end of the body. Returns whether that was in order.
    fn frame(&mut self, chunk: Option<&[u8]>) -> bool;
}

macro_rules! framers {
    ($($session:ty),*) => {
        $(impl Framer for $session {
            fn frame(&mut self, chunk: Option<&[u8]>) -> bool {
                match chunk {
                    Some(chunk) => write_now(self.write_body(chunk)).is_some(),
                    None => write_now(self.finish_body()).is_some(),
                }
            }
        })*
    };
}

framers!(client::HttpSession, server::HttpSession);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Finished,
    /// Nothing has been sent yet, and the task will be polled again.
    Yielded,
    AwaitingBody,
    AwaitingSocket,
    BodyFailed(Failure),
    SocketFailed,
}

impl Flow {
    /// For an answer: whether it is over, and what went wrong if anything did.
    pub fn ending(self) -> Poll<Option<Failure>> {
        match self {
            Self::Finished => Poll::Ready(None),
            Self::BodyFailed(failure) => Poll::Ready(Some(failure)),
            Self::SocketFailed => Poll::Ready(Some(Failure::ClientGone)),
            Self::Yielded | Self::AwaitingBody | Self::AwaitingSocket => Poll::Pending,
        }
    }

    /// Takes an unfinished upload a step on. An upstream that stops reading may still answer, so only the body's
    /// own failure ends the call.
    pub fn upload(&mut self, step: impl FnOnce() -> Self) -> Result<(), Failure> {
        if self.ending().is_pending() {
            *self = step();
        }
        if let Self::BodyFailed(failure) = *self { Err(failure) } else { Ok(()) }
    }
}

pub struct Pump {
    /// Kept until all is sent, since it may hold guards.
    body: Body,
    framed_end: bool,
    has_yielded: bool,
    pub bytes: u64,
}

impl Pump {
    pub fn new(body: Body) -> Self {
        Self { body, framed_end: false, has_yielded: false, bytes: 0 }
    }

    pub fn has_framed_end(&self) -> bool {
        self.framed_end
    }

    /// Moves all that can move now. The head and a body that is at hand leave in one write.
    pub fn run(&mut self, frame: &mut dyn FnMut(Option<&[u8]>) -> bool, socket: &Socket, cx: &mut Context<'_>) -> Flow {
        loop {
            let stop = self.fill(frame, socket, cx);
            // The other ready connections go first, so that a thread's sends come in a run. That keeps the kernel's
            // code in the cache and the receivers awake, and saves a tenth of the CPU under load.
            if !matches!(stop, Some(Flow::BodyFailed(_))) && !std::mem::replace(&mut self.has_yielded, true) {
                cx.waker().wake_by_ref();
                return Flow::Yielded;
            }
            match (socket.poll_send(cx), stop) {
                (_, Some(failed @ Flow::BodyFailed(_))) => return failed,
                (Poll::Ready(Err(_)), _) => return Flow::SocketFailed,
                (Poll::Pending, _) => {
                    self.body.poll_background(cx);
                    return Flow::AwaitingSocket;
                }
                (Poll::Ready(Ok(())), Some(flow)) => return flow,
                (Poll::Ready(Ok(())), None) => {}
            }
        }
    }

    /// Returns why it stopped, unless that was a full outbox.
    fn fill(
        &mut self,
        frame: &mut dyn FnMut(Option<&[u8]>) -> bool,
        socket: &Socket,
        cx: &mut Context<'_>,
    ) -> Option<Flow> {
        while !self.framed_end {
            if !self.body.is_ended() && socket.backlog() >= FULL_OUTBOX {
                return None;
            }
            let chunk = match self.body.poll_chunk(cx) {
                Poll::Pending => return Some(Flow::AwaitingBody),
                Poll::Ready(Err(failure)) => return Some(Flow::BodyFailed(failure)),
                Poll::Ready(Ok(chunk)) => chunk,
            };
            if !frame(chunk.as_deref()) {
                return Some(Flow::BodyFailed(Failure::BadBody));
            }
            self.bytes += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
            self.framed_end = chunk.is_none();
        }
        Some(Flow::Finished)
    }
}
