//! Consumers, their keys, and usage.

mod fleet;
mod importing;
mod managing;
mod usage;

use serde_json::{Value, json};

use crate::support::*;

/// `/scarce` admits two requests a month from each caller.
const ROUTES: &str = "
default-filters: [ApiKey]
routes:
- {id: own, uri: 'usage://self', predicates: [Path=/usage]}
- {id: scarce, uri: 'no://op', predicates: [Path=/scarce], filters: ['Quota=2, month']}
- {id: api, uri: 'no://op', predicates: [Path=/**]}
";

/// It is about noon in this file's time zone, so that no test runs across midnight.
fn file(database: &str, routes: &str) -> String {
    let hour = jiff::tz::TimeZone::UTC
        .to_datetime(jiff::Timestamp::now())
        .hour();
    format!(
        "database: '{database}'\nusage.timezone: '{:+03}:00'\n{routes}",
        12 - hour
    )
}

fn start() -> Gateway {
    Gateway::start(&file(&new_database(ENGINE.get()), ROUTES))
}

#[track_caller]
fn succeeded(answer: Message) -> Value {
    assert!((200..300).contains(&answer.status), "{}", answer.text());
    serde_json::from_slice(&answer.body).unwrap_or_default()
}

struct Key {
    text: String,
    /// Where the admin API has it.
    path: String,
}

#[track_caller]
fn issue(gateway: &Gateway, name: &str) -> Key {
    let key = succeeded(gateway.admin(&format!("POST /api/consumers/{name}/keys"), ""));
    Key {
        text: key["key"].as_str().unwrap().to_owned(),
        path: format!("/api/consumers/{name}/keys/{}", key["id"].as_str().unwrap()),
    }
}

#[track_caller]
fn sign_up(gateway: &Gateway, name: &str) -> Key {
    succeeded(gateway.admin(
        "POST /api/consumers",
        json!({"name": name, "plan": "pro"}).to_string(),
    ));
    issue(gateway, name)
}

fn get(gateway: &Gateway, path: &str, key: &str) -> Message {
    gateway.get_with(path, &[&format!("X-Api-Key: {key}")])
}

fn status(gateway: &Gateway, key: &str) -> u16 {
    get(gateway, "/", key).status
}

#[track_caller]
fn import(gateway: &Gateway, csv: impl AsRef<[u8]>) -> Value {
    succeeded(gateway.admin("POST /api/consumers/import", csv))
}

#[track_caller]
fn rows(gateway: &Gateway, query: &str) -> Value {
    succeeded(gateway.admin(&format!("GET /api/usage{query}"), ""))["rows"].take()
}

fn row(consumer: &str, requests: u64, refused: u64) -> Value {
    json!({"consumer": consumer, "requests": requests, "refused": refused, "cost": 0})
}
