//! Metrics and logs.

pub mod access_log;
pub mod logger;
pub mod metrics;
mod series;
mod sink;
mod spring_timer;

pub use series::{Counters, Gauges, Series};
pub use spring_timer::SpringTimer;
