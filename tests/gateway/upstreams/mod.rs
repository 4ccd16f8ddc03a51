//! Discovery, health, balancing, shards and mirrors.

mod balancing;
mod causes;
mod discovery;
mod failures;
mod health;
mod locator;
mod mirror;
mod names;
mod node;
pub mod registries;
mod shards;
mod shedding;

use std::fmt::Display;

use serde_json::Value;

use crate::check::check;
use crate::support::*;

/// A file whose one route goes to the service `api`.
fn service(settings: impl Display) -> String {
    format!(
        "services: {{api: {{{settings}}}}}\n{}",
        route("lb://api", "")
    )
}

fn instances(all: &[impl Display]) -> String {
    format!(
        "instances: [{}]",
        all.iter()
            .map(|instance| format!("'{instance}'"))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

fn status(gateway: &Gateway) -> Value {
    gateway.admin("GET /api/services/api", "").json()
}

/// That field of each instance of `api`.
fn each(gateway: &Gateway, field: &str) -> Vec<Value> {
    status(gateway)["instances"]
        .as_array()
        .unwrap()
        .iter()
        .map(|instance| instance[field].clone())
        .collect()
}

#[track_caller]
fn await_instances(gateway: &Gateway, wanted: &[impl Display]) {
    until("the gateway has the instances", || {
        let listed = each(gateway, "uri");
        listed.len() == wanted.len()
            && wanted
                .iter()
                .all(|uri| listed.contains(&uri.to_string().into()))
    });
}

/// The bodies of so many answers, joined.
fn answers(gateway: &Gateway, headers: &[&str], count: usize) -> String {
    let mut connection = gateway.connect();
    (0..count)
        .map(|_| connection.begin("GET /", headers, "").read().text())
        .collect()
}

fn post(gateway: &Gateway, target: &str, body: &str) -> Message {
    gateway
        .connect()
        .begin(&format!("POST {target}"), &[], body)
        .read()
}

#[track_caller]
fn assert_refused(file: &str, words: &str) {
    let output = check(file);
    assert!(
        output.code == 2 && output.text.contains(words),
        "{file}\n{words}\n{}",
        output.text
    );
}

/// Runs a command in a directory with these files.
fn offline(files: &[(&str, &str)], arguments: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files.iter() {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    run(directory.path(), arguments).text
}
