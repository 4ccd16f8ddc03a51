//! `make interop`: Tidegate beside the real Spring Cloud Gateway, Eureka and Config Server, and in front of a language model.

#![allow(clippy::unwrap_used)]

mod config_server;
mod eureka;
mod gateways;
mod generator;
mod java;
mod llm;
// Reading the record is left to `replay.rs`.
#[allow(dead_code)]
mod oracle;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../gateway/support/mod.rs"]
mod support;
