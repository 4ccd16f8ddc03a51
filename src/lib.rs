//! Tidegate, an API gateway. Each group of modules uses only the groups above it.
//!
//! A request goes one way: [`server`], [`route`], the route's [`filter`]s, and a target.

pub mod clock;
pub mod config;
pub mod message;
pub mod retained;
pub mod state_file;

pub mod telemetry;

pub mod redis;
pub mod store;
pub mod wire;

pub mod bans;
pub mod breaker;
pub mod ids;
pub mod limit;
pub mod retry_budget;
pub mod shedding;
pub mod upstream;

pub mod auth;
pub mod fleet;
pub mod links;
pub mod remote;

pub mod api_error;
pub mod protection;

pub mod public_api;

pub mod filter;
pub mod predicate;

pub mod route;

pub mod gateway;

pub mod admin;
pub mod server;

pub mod app;
pub mod cli;
