//! HTTP/1 on Pingora's sessions, HTTP/2, TLS and the pools: the only code that touches HTTP on a socket.
//!
//! A session takes `&mut self` and cannot be split, so awaiting a write would stop its reads, and a large echo
//! would deadlock. Each session therefore gets a [`socket::Socket`], whose writes go to an outbox and never wait.
//! Reads of a body or a response head are cancel-safe, so each is one poll of a fresh future.

mod client;
mod deadline;
mod dial;
mod framing;
pub mod http2;
mod long_head;
mod pool;
mod pump;
mod socket;
mod tls;
mod upload;
mod upstream;

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};

pub use client::Client;
pub use dial::{Dial, Origin};
pub use tls::{ClientTls, ServerTls, Transport, crypto_provider};
pub use upstream::send;

use crate::message::{Failure, Outcome, Request, Response};

/// The client's side of one exchange, in either version of HTTP.
pub trait Downstream {
    /// Runs `work`, or drops it unfinished if the client leaves.
    fn unless_gone(&mut self, work: Pin<&mut impl Future<Output = Outcome>>) -> impl Future<Output = Outcome>;

    fn send(&mut self, method: &http::Method, response: Response) -> impl Future<Output = Sent>;
}

pub struct Incoming {
    pub protocol: &'static str,
    pub request: Request,
    /// Set when the request cannot be served. An HTTP/1 connection closes after the answer.
    pub flaw: Option<Failure>,
}

pub struct Sent {
    pub bytes: u64,
    pub failure: Option<Failure>,
}

/// Closes this thread's upstream connections that have been idle for too long. Call it once a second.
pub fn sweep_idle_connections() {
    pool::sweep();
    http2::sweep();
}

/// Tells connections that the process is stopping.
#[derive(Default)]
pub struct Drain {
    is_on: AtomicBool,
    closes_idle: AtomicBool,
}

impl Drain {
    /// With `keeps_idle`, a connection is closed only by an answer that says so, and no client can send into a close.
    pub fn begin(&self, keeps_idle: bool) {
        self.closes_idle.store(!keeps_idle, Ordering::Relaxed);
        self.is_on.store(true, Ordering::Relaxed);
    }

    fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    fn closes_idle(&self) -> bool {
        self.closes_idle.load(Ordering::Relaxed)
    }
}
