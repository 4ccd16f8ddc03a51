//! The listeners, the worker threads, the connection loop and the drain.

mod accept;
mod connection;
mod exchange;
mod listen;
pub mod takeover;
mod workers;

pub use listen::Ports;
pub use workers::Server;
