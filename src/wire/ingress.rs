//! What all the clients' connections share, and the choice of protocol for a new one.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use super::capacity::Capacity;
use super::deadline::Deadline;
use super::socket::Socket;
use super::tls::HTTP_2;
use super::transport::Transport;
use crate::config::ListenSettings;
use crate::message::Peer;

/// While draining, a client that has just been answered gets this long to ask again and be told to close.
const IDLE_WHILE_DRAINING: Duration = Duration::from_millis(300);
/// No HTTP/1 request starts so.
const HTTP2_PREFACE: &[u8] = b"PRI ";

pub struct Ingress {
    pub settings: ListenSettings,
    /// `server.max-connections`. Each HTTP/2 stream beyond a connection's first counts too.
    pub connections: Capacity,
    is_draining: AtomicBool,
    closes_idle: AtomicBool,
}

impl Ingress {
    pub fn new(settings: ListenSettings, max_connections: usize) -> Self {
        Self {
            settings,
            connections: Capacity::new(max_connections),
            is_draining: AtomicBool::new(false),
            closes_idle: AtomicBool::new(false),
        }
    }

    /// With `keeps_idle`, a connection is closed only by an answer that says so, and no client can send into a close.
    pub fn begin_drain(&self, keeps_idle: bool) {
        self.closes_idle.store(!keeps_idle, Ordering::Relaxed);
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }

    /// How long to wait for a request's head, or for its first byte.
    pub(super) fn head_timeout(&self, has_begun: bool) -> Duration {
        if has_begun {
            self.settings.header_timeout
        } else if self.closes_idle.load(Ordering::Relaxed) {
            IDLE_WHILE_DRAINING
        } else {
            self.settings.idle_timeout
        }
    }
}

pub enum Protocol {
    Http1,
    Http2,
}

/// A client's connection, before its first request.
pub struct Accepted<'a> {
    pub(super) socket: Socket,
    pub(super) peer: Arc<Peer>,
    pub(super) ingress: &'a Ingress,
    pub(super) deadline: Deadline,
}

impl<'a> Accepted<'a> {
    pub fn new(transport: Transport, peer: Peer, ingress: &'a Ingress) -> Self {
        Self {
            socket: Socket::new(transport),
            peer: Arc::new(peer),
            ingress,
            deadline: Deadline::default(),
        }
    }

    /// Over TLS the handshake has decided, and else the first bytes do. `None` if they never come.
    pub async fn protocol(&mut self) -> Option<Protocol> {
        if self.socket.transport.alpn_protocol() == Some(HTTP_2) {
            return Some(Protocol::Http2);
        }
        if self.socket.transport.is_tls() || !self.ingress.settings.takes_http2 {
            return Some(Protocol::Http1);
        }
        let since = Instant::now();
        poll_fn(|cx| {
            loop {
                let start = self.socket.read_buffer.unread();
                if start.starts_with(HTTP2_PREFACE) {
                    return Poll::Ready(Some(Protocol::Http2));
                }
                if !HTTP2_PREFACE.starts_with(start) {
                    return Poll::Ready(Some(Protocol::Http1));
                }
                let until = since + self.ingress.head_timeout(!start.is_empty());
                match self.socket.poll_read(cx) {
                    Poll::Ready(Ok(())) => {}
                    Poll::Pending if !self.deadline.has_passed(until, cx) => return Poll::Pending,
                    _ => return Poll::Ready(None),
                }
            }
        })
        .await
    }
}
