//! Metrics and logs.

pub mod access_log;
pub mod logger;
pub mod metrics;
mod series;
mod sink;

pub use series::{Counters, Gauges, Series};

/// The current time in RFC 3339, to the millisecond.
pub fn timestamp() -> compact_str::CompactString {
    compact_str::format_compact!("{:.3}", jiff::Timestamp::now())
}
