//! Metrics, logs and traces.

pub mod access_log;
pub mod logger;
mod meter;
pub mod metrics;
mod series;
mod sink;
mod spring_timer;
pub mod trace;

pub use meter::{RouteMeter, Traffic};
pub use series::{Counters, Gauges, Series, unrecorded};
pub use spring_timer::SpringTimer;
pub use trace::{TraceSettings, Tracer};
