//! A connection with its unread input. Nothing here waits, so a read never holds up a write.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;

use super::read_buffer::{ReadBuffer, SMALL_READ};
use super::transport::Transport;

/// How long a slow client may need for an answer that we count as sent, unless the answer is small. The system still
/// holds its end, and anything that the client sends to a closed connection, even an acknowledgement, would reset it.
pub fn time_to_read(bytes: u64) -> Option<Duration> {
    const BYTES_PER_SECOND: f64 = 100_000.0;
    (bytes > SMALL_READ as u64).then(|| Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND))
}

pub struct Socket {
    pub transport: Transport,
    pub read_buffer: ReadBuffer,
    /// Kept, since a reset shows only once and then looks like an orderly close.
    end: Option<End>,
}

/// How the other side's input ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// It may still be reading.
    Closed,
    Broken,
}

impl Socket {
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            read_buffer: ReadBuffer::default(),
            end: None,
        }
    }

    /// Whether reading has ended in an error, such as a reset.
    pub fn is_broken(&self) -> bool {
        self.end == Some(End::Broken)
    }

    /// Adds to the read buffer.
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), End>> {
        if self.end.is_none() {
            self.end = match ready!(self.read_buffer.poll_fill(&mut self.transport, cx)) {
                Ok(0) => Some(End::Closed),
                Ok(_) => None,
                Err(_) => Some(End::Broken),
            };
        }
        Poll::Ready(self.end.map_or(Ok(()), Err))
    }

    /// Reads a little ahead, to see whether the other side has ended. What it sent meanwhile is kept.
    pub fn watch_for_end(&mut self, cx: &mut Context<'_>) -> Option<End> {
        while self.read_buffer.unread().len() < SMALL_READ
            && self.poll_read(cx) == Poll::Ready(Ok(()))
        {
            // A body may be waiting for these bytes, and the socket will not announce them again.
            cx.waker().wake_by_ref();
        }
        self.end
    }

    /// Whether a connection that should be silent is open and has sent nothing.
    pub fn is_quiet(&mut self) -> bool {
        self.read_buffer.is_empty()
            && self
                .poll_read(&mut Context::from_waker(Waker::noop()))
                .is_pending()
    }

    /// Ends our side. The other may go on sending.
    pub fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }

    /// Tells a TLS peer that nothing was cut off, if that can be done without waiting.
    pub fn notify_close(&mut self) {
        if self.transport.is_tls() {
            let _ = self.poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// Ends our side, then discards input until the other side ends too. Closing with unread input
    /// would reset the connection, and the other side could lose the end of what we sent.
    pub fn poll_linger(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.poll_shutdown(cx)).ok();
        loop {
            self.read_buffer = ReadBuffer::default();
            if ready!(self.poll_read(cx)).is_err() {
                return Poll::Ready(());
            }
        }
    }
}
