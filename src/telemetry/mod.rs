//! Metrics, logs and traces.
//!
//! `metrics` declares every family, `series` holds one owner's share of a family, and `meter` and `spring_timer` are a
//! route's. `logger` has the gateway's own messages and `access_log` a line for each request. Both write through a
//! `sink`. `outage_log` makes one message of a run of failures, and `trace` exports spans.

pub mod access_log;
pub mod logger;
mod meter;
pub mod metrics;
mod outage_log;
mod series;
mod sink;
mod spring_timer;
pub mod trace;

pub use meter::{RouteMeter, Traffic};
pub use outage_log::OutageLog;
pub use series::{Counters, Gauges, Series, unrecorded};
pub use spring_timer::SpringTimer;
pub use trace::{TraceSettings, Tracer};
