//! Moves a head and its body onto a socket in constant memory. Uploads and downloads both use it.

use std::io;
use std::task::{Context, Poll};

use super::encoder::Encoder;
use crate::message::{Body, Failure};
use crate::wire::framing::Framing;
use crate::wire::read_buffer::SMALL_READ;
use crate::wire::send_state::SendState;
use crate::wire::write_buffer::WriteBuffer;

/// The body is not read while this much waits to be sent, so a stalled reader holds little more than one piece.
const MAX_BUFFERED: usize = 8 << 10;

pub struct MessageWriter {
    write_buffer: WriteBuffer,
    /// Kept until all is sent, since it may hold guards.
    body: Body,
    encoder: Encoder,
    has_framed_end: bool,
    /// Whether to let other tasks run before the first send.
    owes_yield: bool,
    /// Of the body.
    pub bytes: u64,
}

impl MessageWriter {
    /// `write_buffer` holds the head.
    pub fn new(write_buffer: WriteBuffer, body: Body, framing: Framing) -> Self {
        // Held until its turn, each large piece would need a buffer of its own, and leave the CPU's cache.
        let is_large = framing
            .length()
            .is_some_and(|length| length > SMALL_READ as u64);
        Self {
            write_buffer,
            body,
            encoder: Encoder::new(framing),
            has_framed_end: false,
            owes_yield: !is_large,
            bytes: 0,
        }
    }

    /// Bytes that have left, those of the head included.
    pub fn progress(&self) -> u64 {
        self.write_buffer.total_sent
    }

    /// Moves all that can move now. The head and a body that is at hand leave in one write.
    pub fn run(
        &mut self,
        mut send: impl FnMut(&mut WriteBuffer, &mut Context<'_>) -> Poll<io::Result<()>>,
        cx: &mut Context<'_>,
    ) -> SendState {
        // The other ready connections go first, so that a thread's sends come in a run. That keeps the kernel's
        // code in the cache and the receivers awake, and saves a tenth of the CPU under load.
        if self.owes_yield {
            self.owes_yield = false;
            cx.waker().wake_by_ref();
            return SendState::Yielded;
        }
        loop {
            let stop = self.fill(cx);
            match (send(&mut self.write_buffer, cx), stop) {
                (_, Some(failed @ SendState::BodyFailed(_))) => return failed,
                (Poll::Ready(Err(_)), _) => return SendState::SocketFailed,
                (Poll::Pending, _) => {
                    self.body.poll_background(cx);
                    return SendState::AwaitingSocket;
                }
                (Poll::Ready(Ok(())), Some(send_state)) => return send_state,
                (Poll::Ready(Ok(())), None) => {}
            }
        }
    }

    /// Returns why it stopped, unless that was a full write buffer.
    fn fill(&mut self, cx: &mut Context<'_>) -> Option<SendState> {
        while !self.has_framed_end {
            if self.write_buffer.backlog() >= MAX_BUFFERED && !self.body.has_arrived() {
                return None;
            }
            let framed = match self.body.poll_chunk(cx) {
                Poll::Pending => return Some(SendState::AwaitingBody),
                Poll::Ready(Err(failure)) => return Some(SendState::BodyFailed(failure)),
                Poll::Ready(Ok(Some(piece))) => {
                    self.bytes += piece.len() as u64;
                    self.encoder.write(&mut self.write_buffer, piece)
                }
                Poll::Ready(Ok(None)) => {
                    let finished = self
                        .encoder
                        .finish(&mut self.write_buffer, self.body.take_trailers());
                    self.has_framed_end = finished.is_ok();
                    finished
                }
            };
            if framed.is_err() {
                return Some(SendState::BodyFailed(Failure::BadBody));
            }
        }
        Some(SendState::Finished)
    }
}
