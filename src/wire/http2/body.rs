//! Bodies on HTTP/2 streams, under flow control in both directions.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};

use crate::message::{Body, Headers};
use crate::wire::flow::Flow;

pub struct Sender {
    stream: SendStream<Bytes>,
    /// Kept until all is sent, since it may hold guards.
    body: Body,
    unsent: Bytes,
    pub bytes: u64,
}

impl Sender {
    pub fn new(stream: SendStream<Bytes>, body: Body) -> Self {
        Self { stream, body, unsent: Bytes::new(), bytes: 0 }
    }

    /// Moves all that can move now. After a failure the stream is still open, so end it.
    pub fn run(&mut self, cx: &mut Context<'_>) -> Flow {
        self.try_run(cx).unwrap_or(Flow::SocketFailed)
    }

    pub fn reset(&mut self) {
        self.stream.send_reset(Reason::INTERNAL_ERROR);
    }

    pub fn end_with(&mut self, trailers: &Headers) {
        self.stream.send_trailers(trailers.to_map()).ok();
    }

    fn try_run(&mut self, cx: &mut Context<'_>) -> Option<Flow> {
        loop {
            if self.unsent.is_empty() {
                match self.body.poll_chunk(cx) {
                    Poll::Pending => return self.stream.poll_reset(cx).is_pending().then_some(Flow::AwaitingBody),
                    Poll::Ready(Ok(Some(chunk))) => self.unsent = chunk,
                    Poll::Ready(Ok(None)) => {}
                    Poll::Ready(Err(failure)) => return Some(Flow::BodyFailed(failure)),
                }
            }
            self.stream.reserve_capacity(self.unsent.len());
            while !self.unsent.is_empty() && self.stream.capacity() == 0 {
                let Poll::Ready(granted) = self.stream.poll_capacity(cx) else {
                    self.body.poll_background(cx);
                    return Some(Flow::AwaitingSocket);
                };
                granted?.ok()?;
            }
            let piece = match self.stream.capacity() {
                capacity if capacity < self.unsent.len() => self.unsent.split_to(capacity),
                _ => std::mem::take(&mut self.unsent),
            };
            let is_last = self.unsent.is_empty() && self.body.is_ended();
            self.bytes += piece.len() as u64;
            match piece.is_empty().then(|| self.body.take_trailers()).flatten() {
                Some(trailers) => self.stream.send_trailers(trailers.to_map()).ok()?,
                None => self.stream.send_data(piece, is_last).ok()?,
            }
            if is_last {
                return Some(Flow::Finished);
            }
        }
    }
}

pub struct Receiver {
    stream: RecvStream,
    pub pieces: u64,
    pub trailers: Option<Headers>,
}

impl Receiver {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, pieces: 0, trailers: None }
    }

    pub fn has_ended(&self) -> bool {
        self.stream.is_end_stream()
    }

    /// The next piece, or `None` at the end.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, h2::Error>> {
        while let Some(piece) = ready!(self.stream.poll_data(cx)).transpose()? {
            if !piece.is_empty() {
                self.stream.flow_control().release_capacity(piece.len()).ok();
                self.pieces += 1;
                return Poll::Ready(Ok(Some(piece)));
            }
        }
        self.trailers = ready!(self.stream.poll_trailers(cx))?.map(|map| map.iter().collect());
        Poll::Ready(Ok(None))
    }
}
