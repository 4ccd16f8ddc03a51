//! Calls to Redis, alone, behind Sentinel or as a Cluster, with a breaker for each master.

mod client;
mod cluster;
mod connection;
mod script;
mod server;
mod settings;

pub use client::{CallError, Redis};
pub use script::Script;
pub use server::{Health, Server};
pub use settings::{OnFailure, RedisSettings};
