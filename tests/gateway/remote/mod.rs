//! Configuration in Nacos, Consul and a Config Server, and Sentinel's rules.

mod config_server;
mod consul;
mod mock_nacos;
mod nacos;
mod outages;
mod sentinel;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// A document whose one route, `page`, answers `/page` with `text`.
fn page(text: &str) -> String {
    format!(
        "spring.cloud.gateway.routes:\n\
         - id: page\n  uri: no://op\n  predicates: [Path=/page]\n  filters: ['Respond=200, {text}']\n"
    )
}

#[track_caller]
fn await_page(gateway: &Gateway, text: &str) {
    until(&format!("the page says `{text}`"), || {
        gateway.get("/page").text() == text
    });
}

fn readiness(gateway: &Gateway) -> u16 {
    gateway.admin("GET /actuator/health/readiness", "").status
}

fn source_health(gateway: &Gateway, name: &str) -> Value {
    let health = gateway.admin("GET /actuator/health", "").json();
    health["components"]["remoteConfig"]["details"][name].clone()
}

fn restart(gateway: &mut Gateway) {
    gateway.signal(Signal::INT);
    gateway.restart();
}

/// Starts with a `bootstrap.yml`, and an `application.yml` that has `local` in it.
fn start_with_bootstrap(bootstrap: &str, local: &str) -> Gateway {
    Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("bootstrap.yml"), bootstrap).unwrap();
        std::fs::write(directory.join("application.yml"), Gateway::file(local)).unwrap();
        command.args(["--config", "application.yml"]);
    })
}

fn run_on(yaml: &str, arguments: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("gateway.yaml"), yaml).unwrap();
    run(directory.path(), arguments)
}
