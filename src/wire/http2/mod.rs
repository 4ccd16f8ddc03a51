//! HTTP/2 on both sides. It uses h2, the library under Pingora's sessions, whose streams already split into a
//! reading and a writing half.

mod body;
mod client;
mod upstream;

pub use client::{Stream, serve};
pub use upstream::{send, sweep};

/// What the other side may send ahead on one stream, and what waits here to be sent on one.
const STREAM_WINDOW: u32 = 256 << 10;
/// The same for a whole connection. All its streams fit, so one stalled reader cannot hold up the rest.
const CONNECTION_WINDOW: u32 = MOST_STREAMS * STREAM_WINDOW;
const MOST_STREAMS: u32 = 100;
