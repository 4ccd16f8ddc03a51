//! The active documents as one tree, for `tidegate config`.

use serde_yaml::value::{Tag, TaggedValue};
use serde_yaml::{Mapping, Value};

use super::keys::MAX_STEPS;
use super::names::{canonical_name, variable_name};
use super::node::{Content, Entry, Node, Text};
use super::secrets::{MASK, Redactor, is_secret_name, masked};
use super::{Document, Report, environment, same_name};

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
        let show = |text: &Text, key: &str, _| scalar(text, key, &redactor);
        let mut tree = self.merged(&show);
        for Entry { key, value, .. } in self.environment() {
            let place = &mut tree["x-overridden-by-the-environment"][key.to_uppercase()];
            lay_over(place, value, key, &show);
        }
        tree
    }

    /// Each value that is in force, with where it came from.
    pub fn origins(&self, report: &Report) -> Vec<Setting> {
        let redactor = report.secrets.borrow().for_settings();
        let show = |text: &Text, key: &str, line| {
            let value = scalar(text, key, &redactor);
            let mut origin = match Report::own_line(line) {
                _ if line == 0 => environment::NAME.to_owned(),
                0 => report.file_name(line),
                number => format!("{}:{number}", report.file_name(line)),
            };
            if line > 0 && text.written.is_some() && value.as_str() != Some(text.shown()) {
                origin += &format!(", from {}", text.shown());
            }
            // The tag carries the origin through the merge.
            Value::Tagged(Box::new(TaggedValue {
                tag: Tag::new(origin),
                value,
            }))
        };
        let mut settings = Vec::new();
        flatten(self.merged(&show), "", &mut settings);
        // A key that only placeholders read gives way to its variable there.
        for setting in &mut settings {
            let is_referenced = report
                .referenced_keys
                .borrow()
                .contains(&canonical_name(&setting.key));
            let variable = variable_name(&setting.key);
            if is_referenced && setting.key.contains('.') && std::env::var_os(&variable).is_some() {
                setting.value = format!("${{{variable}}}").into();
                setting.origin = environment::NAME.to_owned();
            }
        }
        for Entry { key, value, .. } in self.environment() {
            settings.retain(|setting| {
                let name = setting.key.split('[').next().unwrap_or_default();
                !same_name(&name.replace('.', ""), key)
            });
            let mut tree = Value::Null;
            lay_over(&mut tree, value, key, &show);
            flatten(tree, &key.to_uppercase(), &mut settings);
        }
        settings
    }

    fn merged(&self, show: &Show) -> Value {
        let mut tree = Value::Mapping(Mapping::new());
        for node in self.nodes().iter().filter(|node| node.entries().is_some()) {
            lay_over(&mut tree, node, "", show);
        }
        let remote_routes = self.route_lists.iter().flat_map(Node::items);
        for route in self.included_routes().iter().chain(remote_routes) {
            let mut value = Value::Null;
            lay_over(&mut value, route, "routes", show);
            match &mut tree["routes"] {
                Value::Sequence(routes) => routes.push(value),
                other => *other = vec![value].into(),
            }
        }
        tree
    }
}

/// One value under its whole name.
#[derive(serde::Serialize)]
pub struct Setting {
    pub key: String,
    pub value: Value,
    pub origin: String,
}

/// Makes the value that is printed of a text, its key and its line.
type Show<'a> = dyn Fn(&Text, &str, u32) -> Value + 'a;

fn flatten(tree: Value, key: &str, settings: &mut Vec<Setting>) {
    match tree {
        Value::Mapping(map) => {
            for (name, value) in map {
                let name = name.as_str().unwrap_or_default();
                let separator = if key.is_empty() { "" } else { "." };
                flatten(value, &format!("{key}{separator}{name}"), settings);
            }
        }
        Value::Sequence(items) => {
            for (index, item) in items.into_iter().enumerate() {
                flatten(item, &format!("{key}[{index}]"), settings);
            }
        }
        Value::Tagged(tagged) => settings.push(Setting {
            key: key.to_owned(),
            origin: tagged.tag.to_string().trim_start_matches('!').to_owned(),
            value: tagged.value,
        }),
        _ => {}
    }
}

/// Puts `node`, which stands under `key`, in the place of `tree`. Maps are merged.
fn lay_over(tree: &mut Value, node: &Node, key: &str, show: &Show) {
    match &node.content {
        Content::Null => *tree = Value::Null,
        Content::Text(text) => *tree = show(text, key, node.line),
        Content::List(items) => {
            let mut values = vec![Value::Null; items.len()];
            for (value, item) in values.iter_mut().zip(items) {
                lay_over(value, item, key, show);
            }
            *tree = Value::Sequence(values);
        }
        Content::Map(entries) => {
            make_map(tree);
            for entry in entries {
                let mut place = &mut *tree;
                let name = entry.shown_key();
                // Below the top, a dot may be part of the user's own name, unless the start of the key is known.
                let first = name.split('.').next().unwrap_or_default();
                let is_path = key.is_empty() || known_key(place, first).is_some();
                for part in name.splitn(if is_path { MAX_STEPS } else { 1 }, '.') {
                    make_map(place);
                    let known = known_key(place, part);
                    place = &mut place[known.unwrap_or(part.into())];
                }
                lay_over(place, &entry.value, &entry.key, show);
            }
        }
    }
}

fn make_map(tree: &mut Value) {
    if !matches!(tree, Value::Mapping(_)) {
        *tree = Mapping::new().into();
    }
}

/// How the map spells `name`, if it has it.
fn known_key(map: &Value, name: &str) -> Option<Value> {
    let is_same = |key: &&Value| key.as_str().is_some_and(|key| same_name(key, name));
    map.as_mapping()?.keys().find(is_same).cloned()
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
