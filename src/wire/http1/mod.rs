//! HTTP/1 on both sides.
//!
//! The codec is [`head`], [`decoder`] and [`encoder`], which do no I/O. `reader` and `pump` join it to a socket,
//! and `client` and `upstream` hold the state of a connection.

mod client;
pub mod decoder;
pub mod encoder;
pub mod head;
pub(super) mod pool;
mod pump;
mod reader;
mod upload;
mod upstream;

pub use client::Client;
pub use upstream::send;
