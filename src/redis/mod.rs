//! Calls to Redis, alone, behind Sentinel or as a Cluster, with a breaker for each master.
//!
//! | Module | Holds |
//! |---|---|
//! | `settings` | the `redis` section of the file |
//! | `connection`, `script` | opening a connection; a script and its hash |
//! | `server` | one master: its breaker and its connections |
//! | `cluster` | which master has which slots |
//! | `client` | [`Redis`], through which the gateway's own calls go |
//! | `commands` | [`CommandClient`], for the calls of a team's scripts |

mod client;
mod cluster;
mod commands;
mod connection;
mod script;
mod server;
mod settings;

pub use client::{CallError, Redis};
pub use commands::{CommandClient, argument, can_share_connection};
pub use script::Script;
pub use server::{Health, Server};
pub use settings::{OnFailure, RedisSettings};
