//! Calls to Redis, alone, behind Sentinel or as a Cluster, with a breaker for each master.
//!
//! | Module | Holds |
//! |---|---|
//! | `settings` | the `redis` section of the file |
//! | `connection`, `script` | opening a connection; a script and its hash |
//! | `server` | one master: its breaker and its connections |
//! | `cluster` | which master has which slots |
//! | `client` | [`Redis`], through which every call goes |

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
