//! When a breaker opens and closes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub struct BreakerSettings {
    /// Shares from 0 to 1. The breaker opens when one is reached.
    pub failure_rate: Option<f64>,
    pub slow_rate: f64,
    pub consecutive_failures: Option<u32>,
    pub slow_after: Duration,
    /// The size of the window, in the unit of `window_kind`.
    pub window: u32,
    pub window_kind: WindowKind,
    /// No rate counts until the window has this many.
    pub minimum_calls: u32,
    pub open_for: Duration,
    /// The calls that it admits while half-open.
    pub trials: u32,
    pub max_half_open: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowKind {
    Calls,
    Seconds,
}

/// What an operator has made of a breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forced {
    #[default]
    Auto,
    Open,
    Closed,
}
