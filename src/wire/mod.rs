//! HTTP/1, HTTP/2, TLS and the pools: the only code that touches HTTP on a socket.
//!
//! Pingora accepts and opens the TCP streams. Everything here is polled and never awaits a single read or write,
//! so a body can flow each way at once, and a client that leaves is noticed whatever its request is waiting for.

mod capacity;
mod deadline;
mod dial;
mod framing;
pub mod http1;
pub mod http2;
mod ingress;
pub mod proxy_protocol;
mod read_buffer;
mod send_state;
mod socket;
mod tls;
mod transport;
mod write_buffer;

use std::pin::Pin;

pub use capacity::DESCRIPTORS;
pub use dial::{Dial, Origin, take_descriptor};
pub use framing::Framing;
pub use ingress::{Accepted, Ingress, Protocol};
pub use tls::{
    CertificateFacts, ClientTls, ManagedCertificates, ServerTls, crypto_provider,
    identity_from_pem, is_valid_for,
};
pub use transport::{Stream, Tcp, Transport};
pub use write_buffer::WriteBuffer;

use crate::message::{Failure, Outcome, Request, Response};

/// The client's side of one exchange, in either version of HTTP.
pub trait Downstream {
    /// Runs `work`, or drops it unfinished if the client leaves.
    fn unless_gone(
        &mut self,
        work: Pin<&mut impl Future<Output = Outcome>>,
    ) -> impl Future<Output = Outcome>;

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
    /// How a gRPC call ended.
    pub grpc_status: Option<u8>,
}

/// Closes this thread's upstream connections that have been idle for too long. Call it once a second.
pub fn sweep_idle_connections() {
    http1::pool::sweep();
    http2::sweep();
}
