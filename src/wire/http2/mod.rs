//! HTTP/2 on both sides. It uses h2, the library under Pingora's sessions, whose streams already split into a
//! reading and a writing half. Heads are converted to and from its maps here.

mod batched;
mod body;
mod cancellations;
mod client;
mod pool;
mod stream;
mod upstream;
mod window;

pub use client::serve;
pub use pool::sweep;
pub use upstream::send;

/// What the other side may send ahead on one stream. It is the protocol's default.
const STREAM_WINDOW: u32 = 65_535;
/// What may wait here to be sent on one stream: a frame of the usual size.
const SEND_BUFFER: usize = 16 << 10;
const MAX_STREAMS: u32 = 100;
