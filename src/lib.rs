//! Tidegate, an API gateway. As a library, it is the whole product with your own filters, predicates and targets added.
//!
//! ```no_run
//! use tidegate::{BuiltFilter, Edit, Failure, FilterFactory, Request, Role, Shortcut};
//!
//! const STAMP: FilterFactory = FilterFactory {
//!     name: "Stamp",
//!     summary: "Tells the upstream which site took the request.",
//!     example: "Stamp=berlin",
//!     role: Role::Ordinary,
//!     shortcut: Shortcut::InOrder(&["site"]),
//!     build: |args, _| BuiltFilter::edit(Stamp(args.required("site")?)),
//! };
//!
//! struct Stamp(String);
//!
//! impl Edit for Stamp {
//!     fn request(&self, request: &mut Request) -> Result<(), Failure> {
//!         request.headers.insert_text("X-Site", &self.0);
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     tidegate::Builder::new().filter(STAMP).run()
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | write a filter | [`FilterFactory`], then [`Edit`] or [`Around`] |
//! | read its arguments | [`Section`] |
//! | keep state | [`RequestState`], [`BuildContext`] and [`LoadState`] |
//! | choose routes | [`PredicateFactory`] |
//! | serve a new kind of `uri` | [`TargetFactory`] |
//! | test any of these | [`TestGateway`] |
//!
//! `docs/writing-a-filter.md` is the guide, and `examples/tenant` is a whole program with its tests.

// `make lint` builds the docs. Only there is `internals` left out, and the API all that is exported.
#![cfg_attr(doc, deny(missing_docs))]

// Each group of modules uses only the groups above it.

mod broken_rule;
mod clock;
mod config;
mod message;
mod retained;
mod sheet;
mod state_file;

mod telemetry;

mod redis;
mod store;
mod wire;

mod bans;
mod breaker;
mod ids;
mod limit;
mod retry_budget;
mod shedding;
mod upstream;

mod acme;
mod auth;
mod fleet;
mod links;
mod remote;

mod consumers;
mod usage;

mod api_error;
mod login;
mod protection;

mod public_api;

mod predicate;

mod script;

mod filter;

mod route;

mod gateway;
mod lookup;

mod admin;
mod server;
mod testing;

mod reference;

mod app;
mod cli;

mod builder;

#[cfg(not(doc))]
pub mod internals;

pub use {bytes, http};

/// The allocator of the `tidegate` binary. Make it the `#[global_allocator]` of yours for the same speed and memory use.
pub use mimalloc::MiMalloc as Allocator;

pub use builder::Builder;
pub use config::{FromText, Problem, Section, Shortcut, Size};
pub use filter::{BuildContext, BuiltFilter, FileSections, FilterFactory, LoadState, Role};
pub use message::{
    Around, AsName, AsValue, Body, BoxFuture, Context, Edit, Failure, FailureCause, Headers,
    Name as HeaderNameRef, Next, Outcome, PathAndQuery, Principal, Request, RequestState, Response,
    Router, Target, Value as HeaderValueRef, Variable,
};
pub use predicate::{BuiltPredicate, PredicateContext, PredicateFactory};
pub use route::{TargetContext, TargetFactory};
pub use testing::{ConfigError, TestExchange, TestGateway};
