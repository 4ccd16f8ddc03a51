//! Metrics, logs and traces.
//!
//! | Modules | Hold |
//! |---|---|
//! | `metrics`, `series` | the families in Prometheus's registry, and one owner's share of a family |
//! | `per_worker`, `histogram`, `exposition` | counts that each worker keeps apart, and that a scrape adds up |
//! | `meter`, `spring_timer` | a route's counts, and the gateway's |
//! | `logger`, `outage_log` | the gateway's own messages, and one message for a run of failures |
//! | `line`, `access_log`, `tail` | what is said of a request; writing it down; showing it live |
//! | `sink` | the thread behind each log |
//! | `trace` | spans, and their export |

pub mod access_log;
pub mod exposition;
pub mod histogram;
mod line;
pub mod logger;
mod meter;
pub mod metrics;
mod outage_log;
mod per_worker;
mod series;
mod sink;
mod spring_timer;
pub mod tail;
pub mod trace;

pub use line::{Ending, Line};
pub use meter::{RouteMeter, Traffic, TrafficMeter};
pub use outage_log::OutageLog;
pub use per_worker::PerWorker;
pub use series::{Counters, Gauges, Series, unrecorded};
pub use spring_timer::SpringTimer;
pub use trace::{TraceSettings, Tracer};
