//! Bodies on HTTP/2 streams, under flow control in both directions.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;

use crate::message::{Body, Chunk, Failure, Source, headers};
use crate::wire::deadline::{Deadline, Stall};
use crate::wire::pump::Flow;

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

    /// Moves all that can move now.
    pub fn run(&mut self, cx: &mut Context<'_>) -> Flow {
        self.try_run(cx).unwrap_or(Flow::SocketFailed)
    }

    fn try_run(&mut self, cx: &mut Context<'_>) -> Option<Flow> {
        loop {
            if self.unsent.is_empty() {
                match self.body.poll_chunk(cx) {
                    Poll::Pending => return self.stream.poll_reset(cx).is_pending().then_some(Flow::AwaitingBody),
                    Poll::Ready(Ok(Some(chunk))) => self.unsent = chunk,
                    Poll::Ready(Ok(None)) => {}
                    Poll::Ready(Err(failure)) => {
                        self.stream.send_reset(Reason::INTERNAL_ERROR);
                        return Some(Flow::BodyFailed(failure));
                    }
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
            let piece = self.unsent.split_to(self.unsent.len().min(self.stream.capacity()));
            let is_last = self.unsent.is_empty() && self.body.is_ended();
            self.bytes += piece.len() as u64;
            match piece.is_empty().then(|| self.body.take_trailers()).flatten() {
                Some(trailers) => self.stream.send_trailers(trailers).ok()?,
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
    /// What a reset means on this side.
    broken: Failure,
    patience: Option<(Duration, Deadline, Stall)>,
    chunks: u64,
    trailers: Option<HeaderMap>,
}

impl Receiver {
    pub fn new(stream: RecvStream, broken: Failure, stall_timeout: Option<Duration>) -> Self {
        let patience = stall_timeout.map(|timeout| (timeout, Deadline::default(), Stall::default()));
        Self { stream, broken, patience, chunks: 0, trailers: None }
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, h2::Error>> {
        while let Some(chunk) = ready!(self.stream.poll_data(cx)).transpose()? {
            if !chunk.is_empty() {
                self.stream.flow_control().release_capacity(chunk.len()).ok();
                self.chunks += 1;
                return Poll::Ready(Ok(Some(chunk)));
            }
        }
        self.trailers = ready!(self.stream.poll_trailers(cx))?;
        self.trailers.iter_mut().for_each(|trailers| headers::remove_matching(trailers, headers::is_hop_by_hop));
        Poll::Ready(Ok(None))
    }
}

impl Source for Receiver {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let chunk = self.read(cx).map_err(|_| self.broken);
        if let (Poll::Pending, Some((timeout, deadline, stall))) = (&chunk, &mut self.patience)
            && deadline.has_passed(stall.began(self.chunks) + *timeout, cx)
        {
            return Poll::Ready(Err(Failure::ClientTimeout));
        }
        chunk
    }

    fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.trailers.take()
    }
}
