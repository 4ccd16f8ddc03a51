//! What an engineer on call can see and do: logs, metrics and spans that name an instance, `tail`, and draining.

mod debug;
mod drains;
mod instances;
mod spans;
mod tail;

use std::fmt::Display;

use serde_json::Value;

use crate::support::*;

/// A file whose one route goes to the service `api`, which ejects nothing that takes a connection.
fn service(instances: &[&dyn Display], filters: &str) -> String {
    let listed: Vec<_> = instances.iter().map(|uri| format!("'{uri}'")).collect();
    format!(
        "services.api: {{instances: [{}], health.failures: 1000}}\n{}",
        listed.join(", "),
        route("lb://api", filters)
    )
}

fn instance(gateway: &Gateway, uri: impl Display) -> Value {
    let status = gateway.admin("GET /api/services/api", "").json();
    let mut instances = status["instances"].as_array().unwrap().iter();
    let found = instances.find(|instance| instance["uri"] == uri.to_string());
    found.unwrap().clone()
}

fn label(uri: impl Display) -> String {
    format!("upstream=\"{uri}\"")
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}
