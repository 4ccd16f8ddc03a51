//! End-to-end tests: the real binary, real Redis servers and scripted backends, all on loopback.

#![allow(clippy::unwrap_used)]

mod admin;
mod auth;
mod breaker;
mod catalog;
mod check;
mod databases;
mod exchange;
mod fleet;
mod import;
mod limiters;
mod links;
mod outage;
mod protocols;
mod reload;
mod routing;
mod spring;
mod stores;
mod support;
mod topology;
mod upstreams;
mod visits;
