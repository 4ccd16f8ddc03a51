//! Why a client is refused: the look-up, resets and bans, and Explain on live state.

mod bans;
mod explain;
mod lookup;

use serde_json::{Value, json};

use crate::support::*;

const TRUSTING: &str = "server: {trusted-proxies: [127.0.0.1]}\n";
const KEYS: &str =
    "{name: ApiKey, args: {keys: [{name: ann, key: planted-a}, {name: bob, key: planted-b}]}}";
const ANN: &[&str] = &["X-Api-Key: planted-a", "X-Forwarded-For: 203.0.113.9"];
const BOB: &[&str] = &["X-Api-Key: planted-b", "X-Forwarded-For: 198.51.100.2"];

/// Each route takes `/ID/**`, and calls nothing.
fn routes(all: &[(&str, &str)]) -> String {
    let line = |(id, filters): &(&str, &str)| {
        format!(
            "- {{id: {id}, uri: 'no://op', predicates: [Path=/{id}/**], filters: [{filters}]}}\n"
        )
    };
    format!(
        "{TRUSTING}routes:\n{}",
        all.iter().map(line).collect::<String>()
    )
}

fn post(gateway: &Gateway, call: &str, body: Value) -> Message {
    gateway.admin(&format!("POST /api/{call}"), body.to_string())
}

#[track_caller]
fn look_up(gateway: &Gateway, client: &str) -> Value {
    let answer = post(gateway, "clients/lookup", json!({"client": client}));
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.json()
}

/// The named fields of each row, with spaces between.
fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let line = |row: &Value| {
        let cells: Vec<_> = fields.iter().map(|field| text(&row[field])).collect();
        cells.join(" ")
    };
    list.as_array().unwrap().iter().map(line).collect()
}

fn limits(report: &Value) -> Vec<String> {
    rows(&report["limits"], &["id", "key", "remaining", "state"])
}

fn statuses<const N: usize>(gateway: &Gateway, path: &str, headers: &[&str]) -> [u16; N] {
    std::array::from_fn(|_| gateway.get_with(path, headers).status)
}

/// The status, the field and the rule of an error.
fn broken_rule(answer: &Message) -> String {
    format!(
        "{} {}",
        answer.status,
        rows(&json!([answer.json()]), &["field", "rule"])[0]
    )
}
