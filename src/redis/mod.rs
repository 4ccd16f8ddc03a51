//! Connections to Redis, alone, behind Sentinel or as a Cluster, and the breaker that guards them.

mod connection;
mod health;
mod settings;

pub use connection::{Connection, Link, SharedLink};
pub use health::Redis;
pub use settings::{OnFailure, RedisSettings};
