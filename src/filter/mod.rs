//! The filters. Each file holds one, or a small family, with its factory.
//!
//! `factory`, `context` and `state` are what a filter is built with, and `assemble` joins those of a route.

pub mod adaptive;
mod assemble;
pub mod auth;
pub mod breaker;
pub mod cache;
pub mod compress;
mod context;
pub mod cors;
pub mod destination;
mod factory;
pub mod fallback;
pub mod header;
pub mod ip;
pub mod json;
pub mod limit;
pub mod mirror;
pub mod path;
pub mod query;
pub mod request_id;
pub mod respond;
pub mod response_header;
pub mod retry;
pub mod rewrite;
pub mod script;
pub mod secure_headers;
pub mod sentinel;
pub mod size;
mod state;

pub use assemble::{RouteFilter, assemble};
pub use context::{BuildContext, LoadContext, Verifiers};
pub use factory::{BuiltFilter, FilterFactory, Place, Role};
pub use state::{FileSections, LoadState};
