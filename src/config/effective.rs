//! The active documents as one tree, for `tidegate config`.

use serde_yaml::{Mapping, Value};

use super::node::{Content, Entry, Node, Text};
use super::secrets::{is_secret_name, without_passwords};
use super::{Document, same_name};

/// A placeholder's value is shown under a key that ends so. Anywhere else it might be a secret.
const PLACES: [&str; 10] =
    ["host", "address", "addr", "uri", "url", "instances", "nodes", "database", "replicas", "endpoint"];

impl Document {
    pub fn effective(&self) -> Value {
        let mut tree = Value::Mapping(Mapping::new());
        self.nodes().iter().filter(|node| !node.is_null()).for_each(|node| lay_over(&mut tree, node, ""));
        for Entry { key, value, .. } in self.environment() {
            lay_over(&mut tree["x-overridden-by-the-environment"][&**key], value, key);
        }
        tree
    }
}

fn lay_over(tree: &mut Value, node: &Node, key: &str) {
    let Content::Map(entries) = &node.content else {
        let item = |item| {
            let mut value = Value::Null;
            lay_over(&mut value, item, key);
            value
        };
        return *tree = node.text().map_or_else(
            || if node.is_null() { Value::Null } else { node.items().iter().map(item).collect() },
            |text| scalar(text, key),
        );
    };
    for entry in entries {
        // Elsewhere a dot may be part of the user's own name.
        let parts = entry.key.splitn(if key.is_empty() { usize::MAX } else { 1 }, '.');
        let place = parts.fold(&mut *tree, |tree, part| {
            let known = tree.as_mapping().and_then(|map| {
                map.keys().find(|known| known.as_str().is_some_and(|known| same_name(known, part))).cloned()
            });
            if !tree.is_mapping() {
                *tree = Mapping::new().into();
            }
            &mut tree[known.unwrap_or(part.into())]
        });
        lay_over(place, &entry.value, &entry.key);
    }
    if !tree.is_mapping() {
        *tree = Mapping::new().into();
    }
}

fn scalar(text: &Text, key: &str) -> Value {
    let is_open = !is_secret_name(key) && !text.shown().contains("***");
    let plain = serde_yaml::from_str(&text.value).ok().filter(|value: &Value| {
        value.as_u64().is_some_and(|number| number.to_string() == text.value) || value.is_bool()
    });
    match plain {
        Some(plain) if is_open && (text.written.is_none() || text.value.len() <= 5) => plain,
        _ if !is_secret_name(key) && PLACES.iter().any(|place| key.to_lowercase().ends_with(place)) => {
            without_passwords(&text.value).into()
        }
        _ => text.shown().into(),
    }
}
