//! The active documents as one tree, for `tidegate config`.

use serde_yaml::{Mapping, Value};

use super::node::{Content, Entry, Node, Text};
use super::secrets::{MASK, is_secret_name, without_passwords};
use super::{Document, same_name};
use crate::message::parse_network;

/// A placeholder's value is shown under a key that ends so. Anywhere else it might be a secret.
const PLACES: [&str; 10] =
    ["host", "address", "addr", "uri", "url", "instances", "nodes", "database", "replicas", "endpoint"];
/// The keys of these maps are values from requests, which may be API keys.
const KEYED_BY_CALLER: [&str; 2] = ["overrides", "directory"];

impl Document {
    pub fn effective(&self) -> Value {
        let mut tree = Value::Mapping(Mapping::new());
        self.nodes().iter().filter(|node| !node.is_null()).for_each(|node| lay_over(&mut tree, node, ""));
        for Entry { key, value, .. } in self.environment() {
            lay_over(&mut tree["x-overridden-by-the-environment"][&**key], value, key);
        }
        mask_callers(&mut tree, &[]);
        tree
    }
}

/// Numbers the keys that name callers, except for networks. `path` leads to `tree`.
fn mask_callers(tree: &mut Value, path: &[&str]) {
    match tree {
        Value::Sequence(items) => items.iter_mut().for_each(|item| mask_callers(item, path)),
        Value::Mapping(map) => {
            for ((mut key, mut value), number) in std::mem::take(map).into_iter().zip(1..) {
                let steps: Vec<_> = path.iter().copied().chain(key.as_str().unwrap_or_default().split('.')).collect();
                // A service may itself be called `directory`.
                let is_map = |pair: &[&str]| {
                    !same_name(pair[0], "services") && KEYED_BY_CALLER.iter().any(|name| same_name(name, pair[1]))
                };
                match steps.windows(2).position(is_map).map(|at| at + 2).filter(|&start| start < steps.len()) {
                    None => mask_callers(&mut value, &steps),
                    Some(start) if parse_network(&steps[start..].join(".")).is_some() => {}
                    Some(start) => {
                        let open = steps[..start].iter().skip(path.len()).flat_map(|step| [*step, "."]);
                        key = format!("{}{MASK}{number}", open.collect::<String>()).into();
                    }
                }
                map.insert(key, value);
            }
        }
        _ => {}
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
    let is_open = !is_secret_name(key) && !text.shown().contains(MASK);
    let plain = serde_yaml::from_str(&text.value).ok().filter(|value: &Value| {
        value.as_u64().is_some_and(|number| number.to_string() == text.value) || value.is_bool()
    });
    let is_place = PLACES.iter().any(|place| key.to_lowercase().ends_with(place));
    match plain {
        Some(plain) if is_open && (text.written.is_none() || text.value.len() <= 5) => plain,
        _ if is_place && !is_secret_name(key) && text.shown() != MASK => place(text).into(),
        _ => text.shown().into(),
    }
}

/// A query is shown only if the file has it. From a placeholder, any of it might be a secret, as might part of a path.
fn place(text: &Text) -> String {
    let (_, written_path) = text.shown().rsplit("://").next().and_then(|rest| rest.split_once('/')).unwrap_or_default();
    if written_path.contains("${") {
        return text.shown().to_owned();
    }
    let url = without_passwords(&text.value);
    match url.split_once('?') {
        Some((start, query)) if !text.shown().ends_with(&format!("?{query}")) => format!("{start}?{MASK}"),
        _ => url,
    }
}
