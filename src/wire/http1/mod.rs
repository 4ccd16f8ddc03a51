//! HTTP/1 on both sides.
//!
//! The codec is [`head`], [`decoder`] and [`encoder`], which do no I/O. `reader` and `writer` join it to a socket,
//! and `client` and `upstream` hold the state of a connection.
//!
//! A `POST` with a long body goes like this:
//!
//! 1. [`ClientConnection::next_request`] reads until `head` finds a whole head. The body is not read yet: the request gets an
//!    `Upload`, which reads the client's socket when it is polled.
//! 2. The route's target calls [`send`]. It takes a connection from `pool`, and a `MessageWriter` moves the head and
//!    the upload onto it, while the response's head is awaited.
//! 3. The response gets a `Download` as its body. That owns the upstream connection, goes on with an unfinished
//!    upload, and returns the connection to the pool after the last byte.
//! 4. `ClientConnection::send` moves the response onto the client's socket with another `MessageWriter`.

mod client;
pub mod decoder;
pub mod encoder;
pub mod head;
pub(super) mod pool;
mod reader;
mod upload;
mod upstream;
mod writer;

pub use client::ClientConnection;
pub use upstream::send;
