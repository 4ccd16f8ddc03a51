//! The listeners, the worker threads, the connection loop and the drain.

mod exchange;
mod listen;
mod workers;

pub use listen::bind_alone;
pub use workers::Server;
