//! The stream that h2 is given for a client. h2 flushes after each DATA frame, which would be a system call for
//! every response. Here its writes gather, and the connection's loop sends them once all streams have had their turn.
//! Its reads are handed out in turns too, so that the streams take their frames before h2 has read many more.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::wire::socket::Socket;
use crate::wire::write_buffer::WriteBuffer;

const MAX_BUFFERED: usize = 48 << 10;
const READ_PER_TURN: usize = 16 << 10;

pub struct BatchedSocket(Mutex<Buffers>);

struct Buffers {
    socket: Socket,
    write_buffer: WriteBuffer,
    read_in_turn: usize,
}

impl BatchedSocket {
    pub fn new(socket: Socket) -> Self {
        Self(Mutex::new(Buffers {
            socket,
            write_buffer: WriteBuffer::default(),
            read_in_turn: 0,
        }))
    }

    /// Returns whether reading had paused. Nothing wakes the task for that, so h2 must be polled again.
    pub fn begin_turn(&self) -> bool {
        std::mem::take(&mut self.0.lock().read_in_turn) >= READ_PER_TURN
    }

    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Buffers {
            socket,
            write_buffer,
            ..
        } = &mut *self.0.lock();
        write_buffer.poll_send(&mut socket.transport, cx)
    }

    pub fn total_sent(&self) -> u64 {
        self.0.lock().write_buffer.total_sent
    }

    /// Sends what is left, and then lingers as [`Socket::poll_linger`] does.
    pub fn poll_linger(&self, cx: &mut Context<'_>) -> Poll<()> {
        if ready!(self.poll_send(cx)).is_err() {
            return Poll::Ready(());
        }
        self.0.lock().socket.poll_linger(cx)
    }
}

impl AsyncRead for &BatchedSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Buffers {
            socket,
            read_in_turn,
            ..
        } = &mut *self.0.lock();
        if *read_in_turn >= READ_PER_TURN {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        if socket.read_buffer.is_empty() {
            ready!(Pin::new(&mut socket.transport).poll_read(cx, buffer))?;
        } else {
            let count = socket.read_buffer.unread().len().min(buffer.remaining());
            buffer.put_slice(&socket.read_buffer.unread()[..count]);
            socket.read_buffer.consume(count);
        }
        *read_in_turn += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for &BatchedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Buffers {
            socket,
            write_buffer,
            ..
        } = &mut *self.0.lock();
        if write_buffer.text().len() >= MAX_BUFFERED {
            ready!(write_buffer.poll_send(&mut socket.transport, cx))?;
        }
        write_buffer.text().extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
