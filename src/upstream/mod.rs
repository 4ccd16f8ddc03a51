//! The backends: where they are, whether they are well, the choice among them, and what a proxied request carries.
//!
//! A route's `uri` names an [`Upstream`]: one host, a [`Service`] of instances, or [`Shards`] of services.
//! Those are rebuilt by each reload, on top of the state in [`Instances`], which outlives it.

mod address;
mod balance;
mod book;
mod check;
mod discovery;
mod forwarding;
mod health;
mod host;
mod instance;
mod instances;
mod meter;
mod proxy;
mod resolver;
mod search_list;
mod service;
pub mod shard;
mod spec;
pub mod status;
mod tasks;

pub use address::Address;
pub use book::{ServiceResolver, Services};
pub use discovery::{Listing, Metadata};
pub use forwarding::describe_origin;
pub use instances::Instances;
pub use proxy::{Caller, Dialer, DryRun, Endpoint, HttpClient, Proxy, Rehearsed, Upstream};
pub use service::Service;
pub use shard::Shards;
