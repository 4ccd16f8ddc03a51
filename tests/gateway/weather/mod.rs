//! Limits, bans and forced breakers while Redis or the gateway itself comes and goes.

mod disk;
mod distance;
mod loss;
mod promise;
mod shards;
mod upgrade;

use serde_json::json;

use crate::support::*;

/// A monthly quota of 12 on `/`, and a breaker on `/guarded`. A test can name the client with [`BANNED`].
const ROUTES: &str = "server.trusted-proxies: [127.0.0.1]
routes:
- {id: guarded, uri: 'no://op', predicates: [Path=/guarded], filters: [CircuitBreaker]}
- {id: api, uri: 'no://op', predicates: [Path=/], filters: ['Quota=12, month']}
";
const BANNED: &str = "X-Forwarded-For: 203.0.113.9";
/// What [`verdicts`] gives once [`spend_ban_and_force`] has run.
const ALL_REFUSED: [u16; 3] = [429, 403, 503];

fn fleet<const N: usize>(yaml: &str) -> [Gateway; N] {
    let nodes = [(); N].map(|()| Gateway::start(&format!("access-log.enabled: false\n{yaml}")));
    for node in &nodes {
        node.await_metric("tidegate_fleet_nodes", N as f64);
    }
    nodes
}

fn admitted(gateway: &Gateway, target: &str, tries: usize) -> usize {
    gateway
        .statuses(target, tries)
        .into_iter()
        .filter(|&status| status == 200)
        .count()
}

fn ban(gateway: &Gateway) {
    assert_eq!(
        gateway
            .admin(
                "POST /api/bans",
                json!({"key": "203.0.113.9", "duration": "1h"}).to_string()
            )
            .status,
        200
    );
}

fn spend_ban_and_force(gateway: &Gateway) {
    assert_eq!(admitted(gateway, "/", 13), 12);
    ban(gateway);
    assert_eq!(
        gateway
            .admin("PUT /api/breakers/guarded", r#"{"state":"open"}"#)
            .status,
        200
    );
}

/// The answers to the client with the quota, to the banned one, and from behind the breaker.
fn verdicts(gateway: &Gateway) -> [u16; 3] {
    [
        gateway.get("/").status,
        gateway.get_with("/", &[BANNED]).status,
        gateway.get("/guarded").status,
    ]
}

fn remaining(gateway: &Gateway) -> serde_json::Value {
    gateway.admin("GET /api/limits/api/127.0.0.1", "").json()["buckets"][0]["remaining"].clone()
}
