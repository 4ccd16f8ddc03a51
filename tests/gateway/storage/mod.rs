//! Stored data, under what operators do to it: restores, failovers, poolers, other defaults, TLS and upgrades.

mod half_restored;
mod released;
mod restores;
mod servers;
mod urls;

use rustix::process::Signal;

use crate::links::file;
use crate::support::*;

#[track_caller]
fn stop(gateway: &mut Gateway) {
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
}

/// `call` is such as `segment/get/order?count=10`.
#[track_caller]
fn ids(gateway: &Gateway, call: &str) -> Vec<i64> {
    let answer = gateway.admin(&format!("GET /api/{call}"), "");
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer
        .text()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect()
}

/// A link of its own to `https://example.com/PATH`. Returns its code.
#[track_caller]
fn create(gateway: &Gateway, path: impl std::fmt::Display) -> String {
    gateway
        .link(serde_json::json!({"longUrl": format!("https://example.com/{path}"), "reuse": false}))
}

/// What a gateway on this database says as it refuses to start.
#[track_caller]
fn refusal(url: &str, environment: &[(&str, &str)]) -> String {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("gateway.yaml"),
        Gateway::file(&format!("database: {url}\n{}", file(""))),
    )
    .unwrap();
    let mut command = std::process::Command::new("timeout");
    command
        .arg(TIMEOUT.as_secs().to_string())
        .arg(binary())
        .arg("run");
    let output = command
        .current_dir(&directory)
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "it started on {url}: {text}"
    );
    text
}
