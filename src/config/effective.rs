//! The active documents as one tree, for `tidegate config`.

use serde_yaml::{Mapping, Value};

use super::node::{Content, Entry, Node, Text};
use super::secrets::{MASK, Redactor, is_secret_name, masked};
use super::{Document, Report, same_name};

/// A placeholder's value is shown under a key that ends so. Anywhere else it might be a secret.
const PLACES: [&str; 10] = [
    "host",
    "address",
    "addr",
    "uri",
    "url",
    "instances",
    "nodes",
    "database",
    "replicas",
    "endpoint",
];

impl Document {
    pub fn effective(&self, report: &Report) -> Value {
        let redactor = report.secrets.borrow().for_settings();
        let mut tree = Value::Mapping(Mapping::new());
        for node in self.nodes().iter().filter(|node| !node.is_null()) {
            lay_over(&mut tree, node, "", &redactor);
        }
        for route in self.included_routes() {
            let mut value = Value::Null;
            lay_over(&mut value, route, "routes", &redactor);
            match &mut tree["routes"] {
                Value::Sequence(routes) => routes.push(value),
                other => *other = vec![value].into(),
            }
        }
        for Entry { key, value, .. } in self.environment() {
            lay_over(
                &mut tree["x-overridden-by-the-environment"][&**key],
                value,
                key,
                &redactor,
            );
        }
        tree
    }
}

fn lay_over(tree: &mut Value, node: &Node, key: &str, redactor: &Redactor) {
    let Content::Map(entries) = &node.content else {
        let item = |item| {
            let mut value = Value::Null;
            lay_over(&mut value, item, key, redactor);
            value
        };
        return *tree = node.text().map_or_else(
            || {
                if node.is_null() {
                    Value::Null
                } else {
                    node.items().iter().map(item).collect()
                }
            },
            |text| scalar(text, key, redactor),
        );
    };
    for entry in entries {
        // Elsewhere a dot may be part of the user's own name.
        let parts = entry
            .shown_key()
            .splitn(if key.is_empty() { usize::MAX } else { 1 }, '.');
        let place = parts.fold(&mut *tree, |tree, part| {
            let known = tree.as_mapping().and_then(|map| {
                map.keys()
                    .find(|known| known.as_str().is_some_and(|known| same_name(known, part)))
                    .cloned()
            });
            if !tree.is_mapping() {
                *tree = Mapping::new().into();
            }
            &mut tree[known.unwrap_or(part.into())]
        });
        lay_over(place, &entry.value, &entry.key, redactor);
    }
    if !tree.is_mapping() {
        *tree = Mapping::new().into();
    }
}

fn scalar(text: &Text, key: &str, redactor: &Redactor) -> Value {
    let is_open = !is_secret_name(key) && !text.shown().contains(MASK);
    let plain = serde_yaml::from_str(&text.value)
        .ok()
        .filter(|value: &Value| {
            value
                .as_u64()
                .is_some_and(|number| number.to_string() == text.value)
                || value.is_bool()
        });
    let is_place = PLACES
        .iter()
        .any(|place| key.to_lowercase().ends_with(place));
    match plain {
        Some(plain) if is_open && (text.written.is_none() || text.value.len() <= 5) => plain,
        _ if is_place && !is_secret_name(key) && text.shown() != MASK => {
            redactor.redact(&place(text)).as_ref().into()
        }
        _ => text.shown().into(),
    }
}

/// A query is shown only if the file has it. From a placeholder, any of it might be a secret, as might part of a path.
fn place(text: &Text) -> String {
    let (_, written_path) = text
        .shown()
        .rsplit("://")
        .next()
        .and_then(|rest| rest.split_once('/'))
        .unwrap_or_default();
    if written_path.contains("${") {
        return text.shown().to_owned();
    }
    let url = masked(&text.value);
    match url.split_once('?') {
        Some((start, query)) if !text.shown().ends_with(&format!("?{query}")) => {
            format!("{start}?{MASK}")
        }
        _ => url,
    }
}
