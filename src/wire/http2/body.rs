//! Bodies on HTTP/2 streams, under flow control in both directions.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};

use crate::message::{Body, Chunk, Failure, Headers, grpc};
use crate::wire::send_state::SendState;

/// Frames under this size are joined, into pieces of up to [`MAX_JOINED`].
const SMALL_FRAME: usize = 1 << 10;
const MAX_JOINED: usize = 16 << 10;

pub struct Sender {
    stream: SendStream<Bytes>,
    /// Kept until all is sent, since it may hold guards.
    body: Body,
    unsent: Bytes,
    pub bytes: u64,
    /// From the trailers, once they are sent.
    pub grpc_status: Option<u8>,
}

impl Sender {
    pub fn new(stream: SendStream<Bytes>, body: Body) -> Self {
        Self {
            stream,
            body,
            unsent: Bytes::new(),
            bytes: 0,
            grpc_status: None,
        }
    }

    /// Moves all that can move now. After a failure the stream is still open, so end it.
    pub fn run(&mut self, cx: &mut Context<'_>) -> SendState {
        self.try_run(cx).unwrap_or(SendState::SocketFailed)
    }

    pub fn reset(&mut self) {
        self.stream.send_reset(Reason::INTERNAL_ERROR);
    }

    pub fn end_with(&mut self, trailers: &Headers) {
        self.stream.send_trailers(trailers.to_map()).ok();
    }

    fn try_run(&mut self, cx: &mut Context<'_>) -> Option<SendState> {
        loop {
            if self.unsent.is_empty() {
                match self.body.poll_chunk(cx) {
                    Poll::Pending => {
                        return self
                            .stream
                            .poll_reset(cx)
                            .is_pending()
                            .then_some(SendState::AwaitingBody);
                    }
                    Poll::Ready(Ok(Some(chunk))) => self.unsent = chunk,
                    Poll::Ready(Ok(None)) => {}
                    Poll::Ready(Err(failure)) => return Some(SendState::BodyFailed(failure)),
                }
            }
            self.stream.reserve_capacity(self.unsent.len());
            while !self.unsent.is_empty() && self.stream.capacity() == 0 {
                let Poll::Ready(granted) = self.stream.poll_capacity(cx) else {
                    self.body.poll_background(cx);
                    return Some(SendState::AwaitingSocket);
                };
                granted?.ok()?;
            }
            let piece = match self.stream.capacity() {
                capacity if capacity < self.unsent.len() => self.unsent.split_to(capacity),
                _ => std::mem::take(&mut self.unsent),
            };
            let is_last = self.unsent.is_empty() && self.body.is_ended();
            self.bytes += piece.len() as u64;
            let trailers = if piece.is_empty() {
                self.body.take_trailers()
            } else {
                None
            };
            match trailers {
                Some(trailers) => {
                    self.grpc_status = grpc::status(&trailers);
                    self.stream.send_trailers(trailers.to_map()).ok()?;
                }
                None => self.stream.send_data(piece, is_last).ok()?,
            }
            if is_last {
                return Some(SendState::Finished);
            }
        }
    }
}

/// h2 keeps hundreds of bytes for each unread frame, and ends a connection that has too many small ones. So frames are
/// taken as they come and joined here, and the window reopens only for what has been passed on.
pub struct Receiver {
    stream: RecvStream,
    failure_of: fn(&h2::Error) -> Failure,
    unread: VecDeque<Bytes>,
    /// The small frames that follow those.
    joined: Vec<u8>,
    end: Option<Result<(), Failure>>,
    /// How many pieces have been passed on.
    pub pieces: u64,
    pub trailers: Option<Headers>,
}

impl Receiver {
    pub fn new(stream: RecvStream, failure_of: fn(&h2::Error) -> Failure) -> Self {
        Self {
            stream,
            failure_of,
            unread: VecDeque::new(),
            joined: Vec::new(),
            end: None,
            pieces: 0,
            trailers: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some() && self.unread.is_empty() && self.joined.is_empty()
    }

    /// Call it at each wake-up, also while there is no room for a piece.
    pub fn gather(&mut self, cx: &mut Context<'_>) {
        if self.end.is_none()
            && let Poll::Ready(end) = self.poll_frames(cx)
        {
            self.end = Some(end.map_err(|error| (self.failure_of)(&error)));
        }
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        self.gather(cx);
        if self.unread.is_empty() {
            self.end_joined();
        }
        let Some(piece) = self.unread.pop_front() else {
            return match self.end {
                None => Poll::Pending,
                Some(Ok(())) => Poll::Ready(Ok(None)),
                Some(Err(failure)) => Poll::Ready(Err(failure)),
            };
        };
        self.stream
            .flow_control()
            .release_capacity(piece.len())
            .ok();
        self.pieces += 1;
        Poll::Ready(Ok(Some(piece)))
    }

    fn poll_frames(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        while let Some(frame) = ready!(self.stream.poll_data(cx)).transpose()? {
            if frame.len() >= SMALL_FRAME || self.joined.len() + frame.len() > MAX_JOINED {
                self.end_joined();
            }
            if frame.len() >= SMALL_FRAME {
                self.unread.push_back(frame);
            } else {
                self.joined.extend_from_slice(&frame);
            }
        }
        self.trailers = ready!(self.stream.poll_trailers(cx))?.map(|map| map.iter().collect());
        Poll::Ready(Ok(()))
    }

    fn end_joined(&mut self) {
        if !self.joined.is_empty() {
            self.unread
                .push_back(std::mem::take(&mut self.joined).into());
        }
    }
}
