//! Metrics and logs.

pub mod access_log;
pub mod logger;
pub mod metrics;
mod series;
mod sink;

pub use series::{Counters, Gauges, Series};
