//! HTTP/2 on both sides, through the h2 crate. Heads are converted to and from its maps here.
//!
//! 1. [`serve`] polls a client's connection. For each new stream, `ClientStream::begin` makes a request, whose body reads
//!    from the stream. All the exchanges of one connection run in its task.
//! 2. For an upstream that speaks HTTP/2, [`send`] opens a stream on a connection from `pool`. A `Sender` moves the upload
//!    as the window allows, and the response's body reads through a `Receiver`.
//! 3. `ClientStream::send` moves the response with another `Sender`. The frames of all streams gather in
//!    `BatchedSocket`, and leave in one write.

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
