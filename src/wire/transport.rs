//! Pingora's TCP stream, with or without TLS over it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::capacity::Slot;

/// One TCP connection, counted against the descriptors for as long as it is open.
pub struct Transport {
    stream: Stream,
    _descriptor: Slot<'static>,
}

pub type Tcp = Box<pingora::protocols::l4::stream::Stream>;

pub enum Stream {
    Plain(Tcp),
    Tls(Box<tokio_rustls::TlsStream<Tcp>>),
}

/// Pingora is built without TLS, so every stream that it accepts or opens is of this type.
pub fn tcp_of(stream: pingora::protocols::Stream) -> Option<Tcp> {
    stream.into_any().downcast().ok()
}

impl Stream {
    pub fn tls(stream: impl Into<tokio_rustls::TlsStream<Tcp>>) -> Self {
        /// What a stalled reader can leave in rustls, which by default is twice this.
        const MAX_UNSENT: usize = 32 << 10;
        let mut stream = Box::new(stream.into());
        match &mut *stream {
            tokio_rustls::TlsStream::Client(client) => {
                client.get_mut().1.set_buffer_limit(Some(MAX_UNSENT))
            }
            tokio_rustls::TlsStream::Server(server) => {
                server.get_mut().1.set_buffer_limit(Some(MAX_UNSENT))
            }
        }
        Self::Tls(stream)
    }
}

impl Transport {
    pub fn new(stream: Stream, descriptor: Slot<'static>) -> Self {
        Self {
            stream,
            _descriptor: descriptor,
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        match &self.stream {
            Stream::Plain(_) => None,
            Stream::Tls(tls) => tls.get_ref().1.alpn_protocol(),
        }
    }

    /// Makes the close a reset, which is the only way to mark a body with no framing as broken.
    pub fn reset_on_close(&self) {
        let tcp = match &self.stream {
            Stream::Plain(tcp) => tcp,
            Stream::Tls(tls) => tls.get_ref().0,
        };
        if let Ok(descriptor) = filedescriptor::FileDescriptor::dup(&**tcp) {
            socket2::SockRef::from(&descriptor)
                .set_linger(Some(std::time::Duration::ZERO))
                .ok();
        }
    }
}

macro_rules! delegate {
    ($transport:ident.$method:ident($($argument:expr),*)) => {
        match &mut $transport.stream {
            Stream::Plain(tcp) => Pin::new(tcp).$method($($argument),*),
            Stream::Tls(tls) => Pin::new(tls).$method($($argument),*),
        }
    };
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
