//! Pingora's sessions and the connection pools: the only code that touches HTTP on a socket.
//!
//! A session takes `&mut self` and cannot be split, so awaiting a write would stop its reads, and a large echo
//! would deadlock. Each session therefore gets a [`socket::Socket`], whose writes go to an outbox and never wait.
//! Reads of a body or a response head are cancel-safe, so each is one poll of a fresh future.

mod client;
mod deadline;
mod framing;
mod pool;
mod pump;
mod socket;
mod upload;
mod upstream;

pub use client::{Client, Incoming, Sent};
pub use pool::sweep_idle_connections;
pub use upstream::{Origin, send};
