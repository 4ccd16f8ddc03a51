//! Moves a head and its body onto a socket in constant memory. Uploads and downloads both use it.

use std::io;
use std::task::{Context, Poll};

use super::encoder::Encoder;
use crate::message::{Body, Failure};
use crate::wire::flow::Flow;
use crate::wire::framing::Framing;
use crate::wire::inbox::SMALL_READ;
use crate::wire::outbox::Outbox;

/// The body is not read while this much waits to be sent, so a stalled reader holds little more than one piece.
const FULL_OUTBOX: usize = 8 << 10;

pub struct Pump {
    outbox: Outbox,
    /// Kept until all is sent, since it may hold guards.
    body: Body,
    encoder: Encoder,
    has_framed_end: bool,
    /// Whether to let other tasks run before the first send.
    owes_yield: bool,
    /// Of the body.
    pub bytes: u64,
}

impl Pump {
    /// `outbox` holds the head.
    pub fn new(outbox: Outbox, body: Body, framing: Framing) -> Self {
        // Held until its turn, each large piece would need a buffer of its own, and leave the CPU's cache.
        let is_large = framing
            .length()
            .is_some_and(|length| length > SMALL_READ as u64);
        Self {
            outbox,
            body,
            encoder: Encoder::new(framing),
            has_framed_end: false,
            owes_yield: !is_large,
            bytes: 0,
        }
    }

    /// Bytes that have left, those of the head included.
    pub fn progress(&self) -> u64 {
        self.outbox.total_sent
    }

    /// Moves all that can move now. The head and a body that is at hand leave in one write.
    pub fn run(
        &mut self,
        mut send: impl FnMut(&mut Outbox, &mut Context<'_>) -> Poll<io::Result<()>>,
        cx: &mut Context<'_>,
    ) -> Flow {
        // The other ready connections go first, so that a thread's sends come in a run. That keeps the kernel's
        // code in the cache and the receivers awake, and saves a tenth of the CPU under load.
        if self.owes_yield {
            self.owes_yield = false;
            cx.waker().wake_by_ref();
            return Flow::Yielded;
        }
        loop {
            let stop = self.fill(cx);
            match (send(&mut self.outbox, cx), stop) {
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
    fn fill(&mut self, cx: &mut Context<'_>) -> Option<Flow> {
        while !self.has_framed_end {
            if self.outbox.backlog() >= FULL_OUTBOX && !self.body.has_arrived() {
                return None;
            }
            let framed = match self.body.poll_chunk(cx) {
                Poll::Pending => return Some(Flow::AwaitingBody),
                Poll::Ready(Err(failure)) => return Some(Flow::BodyFailed(failure)),
                Poll::Ready(Ok(Some(piece))) => {
                    self.bytes += piece.len() as u64;
                    self.encoder.write(&mut self.outbox, piece)
                }
                Poll::Ready(Ok(None)) => self
                    .encoder
                    .finish(&mut self.outbox, self.body.take_trailers())
                    .map(|()| {
                        self.has_framed_end = true;
                    }),
            };
            if framed.is_err() {
                return Some(Flow::BodyFailed(Failure::BadBody));
            }
        }
        Some(Flow::Finished)
    }
}
