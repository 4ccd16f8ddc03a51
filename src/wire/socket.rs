//! The stream that Pingora's sessions are given.

use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, BytesMut};
use http::HeaderMap;
use parking_lot::Mutex;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{self, SocketDigest, Stream, TimingDigest, UniqueIDType};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::tls::Transport;

/// How far to read past what a session has asked for, in order to see the other side leave.
const MOST_READ_AHEAD: usize = 64 << 10;
/// A larger outbox is freed between requests, to keep idle connections small.
const LARGEST_IDLE_OUTBOX: usize = 8 << 10;

/// A handle on a connection. One is inside the session, and one is with the code that drives the session.
#[derive(Clone, Debug)]
pub struct Socket(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    stream: Transport,
    inbox: BytesMut,
    outbox: Vec<u8>,
    /// How much of the outbox has been sent.
    sent: usize,
    /// Bytes sent since the current message began.
    progress: u64,
    /// While a head is read: its cap, and the bytes of it so far.
    head: Option<(usize, usize)>,
    /// The headers that were taken out of it, if it is a long request.
    taken: Option<HeaderMap>,
}

/// Runs a session's write, which cannot wait.
pub fn write_now<T>(write: impl Future<Output = pingora::Result<T>>) -> Option<T> {
    match pin!(write).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.ok(),
        Poll::Pending => None,
    }
}

impl Socket {
    pub fn new(stream: Transport) -> Self {
        let state =
            State { stream, inbox: BytesMut::new(), outbox: Vec::new(), sent: 0, progress: 0, head: None, taken: None };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn for_session(&self) -> Stream {
        Box::new(self.clone())
    }

    /// Starts an exchange. Reads fail once the incoming head, of which `already` bytes are at hand, reaches `cap`.
    pub fn begin(&self, cap: usize, already: usize) {
        let state = &mut *self.0.lock();
        state.head = Some((cap, already));
        (state.sent, state.progress) = (0, 0);
        state.outbox.clear();
        if state.outbox.capacity() > LARGEST_IDLE_OUTBOX {
            state.outbox = Vec::new();
        }
    }

    pub fn head_bytes(&self) -> usize {
        self.0.lock().head.map_or(0, |(_, read)| read)
    }

    /// Returns the headers that the session has not seen.
    pub fn end_head(&self) -> Option<HeaderMap> {
        let state = &mut *self.0.lock();
        state.head = None;
        state.taken.take()
    }

    pub fn backlog(&self) -> usize {
        let state = self.0.lock();
        state.outbox.len() - state.sent
    }

    pub fn progress(&self) -> u64 {
        self.0.lock().progress
    }

    /// All that was written in this exchange, if the outbox still holds it.
    pub fn take_transcript(&self) -> Option<Vec<u8>> {
        let state = &mut *self.0.lock();
        (state.progress == state.sent as u64).then(|| {
            state.sent = 0;
            std::mem::take(&mut state.outbox)
        })
    }

    /// Sends `transcript` in place of what the session has written.
    pub fn replace_outbox(&self, transcript: Vec<u8>) {
        self.0.lock().outbox = transcript;
    }

    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        while state.sent < state.outbox.len() {
            let written = ready!(Pin::new(&mut state.stream).poll_write(cx, &state.outbox[state.sent..]))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            state.sent += written;
            state.progress += written as u64;
        }
        Pin::new(&mut state.stream).poll_flush(cx)
    }

    /// Whether the other side has closed. What it sent meanwhile is kept for the session.
    pub fn has_closed(&self, cx: &mut Context<'_>) -> bool {
        let state = &mut *self.0.lock();
        let mut space = [MaybeUninit::uninit(); 4096];
        while state.inbox.len() < MOST_READ_AHEAD {
            let mut buffer = ReadBuf::uninit(&mut space);
            match Pin::new(&mut state.stream).poll_read(cx, &mut buffer) {
                Poll::Pending => break,
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => state.inbox.extend_from_slice(buffer.filled()),
                Poll::Ready(_) => return true,
            }
            // A body may be waiting for these bytes, and the socket will not announce them again.
            cx.waker().wake_by_ref();
        }
        false
    }

    /// Whether what has been read ahead starts so. `None` if nothing has.
    pub fn starts_with(&self, prefix: &[u8]) -> Option<bool> {
        Some(&self.0.lock().inbox).filter(|inbox| !inbox.is_empty()).map(|inbox| inbox.starts_with(prefix))
    }

    /// For a protocol that does its own buffering.
    pub fn direct(self) -> impl AsyncRead + AsyncWrite + Unpin {
        tokio::io::join(self.clone(), Unbuffered(self))
    }

    /// Tells a TLS client that nothing was cut off, if that can be done without waiting.
    pub fn notify_close(&self) {
        if let Transport::Right(tls) = &mut self.0.lock().stream {
            let _ = Pin::new(tls).poll_shutdown(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// Whether a connection that should be silent is open and has sent nothing.
    pub fn is_quiet(&self) -> bool {
        !self.has_closed(&mut Context::from_waker(Waker::noop())) && self.0.lock().inbox.is_empty()
    }

    /// Ends our side, then discards input until the other side ends too. Closing with unread input
    /// would reset the connection, and the client could lose the answer.
    pub fn poll_linger(&self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)).ok();
        let closed = self.has_closed(cx);
        self.0.lock().inbox.clear();
        if closed { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Makes the close a reset, which is the only way to mark a body with no framing as broken.
    pub fn reset_on_close(&self) {
        if let Ok(descriptor) = filedescriptor::FileDescriptor::dup(&protocols::UniqueID::id(self)) {
            socket2::SockRef::from(&descriptor).set_linger(Some(std::time::Duration::ZERO)).ok();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        if state.head.is_some_and(|(cap, read)| read >= cap) {
            return Poll::Ready(Err(io::ErrorKind::FileTooLarge.into()));
        }
        let before = buffer.filled().len();
        if state.inbox.is_empty() {
            ready!(Pin::new(&mut state.stream).poll_read(cx, buffer))?;
        } else {
            let count = state.inbox.len().min(buffer.remaining());
            buffer.put_slice(&state.inbox[..count]);
            state.inbox.advance(count);
            if state.inbox.is_empty() {
                state.inbox = BytesMut::new();
            }
        }
        if let Some((cap, read)) = &mut state.head {
            let is_start = std::mem::replace(read, *read + buffer.filled().len() - before) == 0;
            if is_start && let Some((taken, left)) = super::long_head::thin(&mut buffer.filled_mut()[before..], *cap) {
                state.taken = Some(taken);
                buffer.set_filled(before + left);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        state.outbox.drain(..std::mem::take(&mut state.sent));
        state.outbox.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

struct Unbuffered(Socket);

impl AsyncWrite for Unbuffered {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.0.lock().stream).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.0.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.0.lock().stream).poll_shutdown(cx)
    }
}

// A session collects these when it is made, once a request. Nothing reads them, so they are empty.

#[async_trait::async_trait]
impl protocols::Shutdown for Socket {
    async fn shutdown(&mut self) {}
}

impl protocols::UniqueID for Socket {
    fn id(&self) -> UniqueIDType {
        match &self.0.lock().stream {
            Transport::Left(plain) => plain.id(),
            Transport::Right(tls) => tls.get_ref().0.id(),
        }
    }
}

impl protocols::Ssl for Socket {}

impl protocols::Peek for Socket {}

impl protocols::GetTimingDigest for Socket {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl protocols::GetProxyDigest for Socket {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl protocols::GetSocketDigest for Socket {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}
