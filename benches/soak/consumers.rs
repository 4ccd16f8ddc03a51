//! Consumers sign up, spend their budget of a model's tokens, and lose their key.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::common::Report;
use crate::limits::check_allowances;
use crate::support::*;
use crate::usage::{Totals, Usage};

/// The limit in gateway.yaml, which lasts for about 300 calls.
const BUDGET: f64 = 30_000.0;
const CALLS: u64 = 400;
/// Long enough for the database to come back.
const NEW_KEY: Duration = Duration::from_secs(10);

/// It reports as many tokens as the request's `X-Tokens` says, whole or as a stream.
pub fn model() -> Backend {
    Backend::new(|request, connection| {
        let tokens: u64 = request.header("x-tokens").parse().unwrap();
        let usage = json!({"choices": [], "usage": {"total_tokens": tokens}});
        let (kind, body) = if request.json()["stream"] == true {
            let piece = json!({"choices": [{"delta": {"content": "Hello"}}]});
            let events = format!("data: {piece}\n\ndata: {usage}\n\ndata: [DONE]\n\n");
            ("text/event-stream", events)
        } else {
            ("application/json", usage.to_string())
        };
        let length = body.len();
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n{body}"
        ));
    })
}

struct Consumer {
    name: String,
    key_header: String,
    key_path: String,
    issued: Instant,
    usage: Usage,
    is_revoked: bool,
}

impl Consumer {
    /// It fails while the database is down.
    fn sign_up(node: &Gateway, name: String) -> Option<Self> {
        node.admin("POST /api/consumers", json!({"name": name}).to_string());
        let keys = format!("/api/consumers/{name}/keys");
        let key = node.admin(&format!("POST {keys}"), "").json();
        Some(Self {
            name,
            key_header: format!("X-Api-Key: {}", key["key"].as_str()?),
            key_path: format!("{keys}/{}", key["id"].as_str()?),
            issued: Instant::now(),
            usage: Usage::default(),
            is_revoked: false,
        })
    }

    fn ask_model(&self, node: &Gateway, tokens: u64, is_streamed: bool) -> Message {
        let tokens = format!("X-Tokens: {tokens}");
        let headers: [&str; 3] = [&self.key_header, &tokens, "Content-Type: application/json"];
        let body = json!({"model": "small", "messages": [], "stream": is_streamed});
        node.connect()
            .begin("POST /v1/chat/completions", &headers, body.to_string())
            .read()
    }

    fn is_finished(&self) -> bool {
        self.usage.requests + self.usage.refused >= CALLS
    }
}

#[derive(Default)]
pub struct Consumers {
    all: Vec<Consumer>,
    unavailable: u64,
    faults: Vec<String>,
}

impl Consumers {
    pub fn work(&mut self, node: &Gateway, round: usize) {
        let Some(consumer) = self.all.last_mut().filter(|last| !last.is_finished()) else {
            let name = format!("consumer-{round}");
            self.all.extend(Consumer::sign_up(node, name));
            return;
        };
        // From 20 to 180, on both sides of the reserve.
        let tokens = 20 + round as u64 * 37 % 161;
        let response = consumer.ask_model(node, tokens, round.is_multiple_of(2));
        match response.status {
            200 => {
                consumer.usage.requests += 1;
                consumer.usage.cost += tokens;
            }
            429 => consumer.usage.refused += 1,
            // A key that was issued just before the database went down may be unknown so far.
            503 if consumer.issued.elapsed() < NEW_KEY => self.unavailable += 1,
            _ => self.faults.push(response.text()),
        }
        if consumer.is_finished() {
            let revocation = node.admin(&format!("DELETE {}", consumer.key_path), "");
            consumer.is_revoked = revocation.status < 300;
        }
    }

    pub fn check(&self, report: &mut Report, nodes: &[Gateway]) {
        let spent: Vec<_> = self.all.iter().map(|one| one.usage.cost as f64).collect();
        check_allowances(report, "a token budget", &spent, BUDGET);
        report.check_none(
            &self.faults,
            format!(
                "consumers' keys worked, but for {} calls with a new key",
                self.unavailable
            ),
        );
        // The latest may still be on its way to the other gateways.
        let earlier = &self.all[..self.all.len() - 1];
        let revoked: Vec<_> = earlier.iter().filter(|one| one.is_revoked).collect();
        let is_rejected = |consumer: &&Consumer| {
            (nodes.iter()).all(|node| consumer.ask_model(node, 1, false).status == 401)
        };
        report.check(
            !revoked.is_empty() && revoked.iter().all(is_rejected),
            format!("every gateway rejects {} revoked keys", revoked.len()),
        );
    }

    pub fn totals(&self) -> Totals {
        let entry = |consumer: &Consumer| (consumer.name.clone(), consumer.usage);
        self.all.iter().map(entry).collect()
    }
}
