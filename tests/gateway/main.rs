//! End-to-end tests: the real binary, real Redis servers and scripted backends, all on loopback.

#![allow(clippy::unwrap_used)]

mod access;
mod admin;
mod auth;
mod breaker;
mod cache;
mod catalog;
mod check;
mod cluster;
mod commands;
mod databases;
mod errors;
mod exchange;
mod extension;
mod fleet;
mod guards;
mod hostile;
mod ids;
mod import;
mod include;
mod limiters;
mod links;
mod login;
mod outage;
mod parsers;
mod project;
mod protocols;
mod recovery;
mod reload;
mod remote;
mod routing;
mod scripts;
mod secrets;
mod shared_routes;
mod spring;
mod storage;
mod stores;
mod support;
mod takeover;
mod telemetry;
mod topology;
mod upstreams;
mod visits;
mod weather;
mod wire;
