//! Keys that stand for a path, such as `routes[0].args[pattern]`, become the lists and maps that they describe.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::node::{Content, Entry, Node};

/// Each step nests, and a tree is walked by recursion.
pub const MAX_STEPS: usize = 64;
/// The maps of a route or a filter that are read whole, so `args.pattern` has to be inside `args`.
const WHOLE_MAPS: [&str; 2] = ["args", "metadata"];

#[derive(Debug, PartialEq)]
pub enum Step {
    Name(String),
    Index(u32),
}

/// The steps of a flat key. What stands in brackets is one step, dots and all.
pub fn steps(key: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut rest = key;
    while !rest.is_empty() {
        if let Some((step, after)) = split_subscript(rest) {
            steps.push(step);
            rest = after;
            continue;
        }
        let mut ends = rest.match_indices(['.', '[']).map(|(at, _)| at);
        let end = ends.find(|&at| at > 0).unwrap_or(rest.len());
        steps.push(Step::Name(rest[..end].to_owned()));
        rest = rest[end..].strip_prefix('.').unwrap_or(&rest[end..]);
    }
    steps
}

/// The step and the rest of `[0].rest` or `[name].rest`.
fn split_subscript(key: &str) -> Option<(Step, &str)> {
    let (inside, rest) = key.strip_prefix('[')?.split_once(']')?;
    let step = match inside.parse() {
        Ok(index) => Step::Index(index),
        Err(_) => Step::Name(inside.to_owned()),
    };
    Some((step, rest.strip_prefix('.').unwrap_or(rest)))
}

/// Values by their paths.
#[derive(Default)]
pub struct KeyTree {
    line: u32,
    value: Option<Node>,
    fields: IndexMap<String, Self>,
    items: BTreeMap<u32, Self>,
}

impl KeyTree {
    /// Returns the value that was there before.
    pub fn insert(&mut self, steps: Vec<Step>, line: u32, value: Node) -> Option<Node> {
        let new = || Self {
            line,
            ..Self::default()
        };
        let mut place = self;
        for step in steps {
            place = match step {
                Step::Name(name) => place.fields.entry(name).or_insert_with(new),
                Step::Index(index) => place.items.entry(index).or_insert_with(new),
            };
        }
        place.value.replace(value)
    }

    pub fn into_entries(self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (key, field) in self.fields {
            let line = field.line;
            let values = field.into_nodes().into_iter();
            entries.extend(values.map(|value| Entry::new(&key, line, value)));
        }
        entries
    }

    /// More than one if the keys disagree, as `level=info` and `level.web=debug` do.
    fn into_nodes(mut self) -> Vec<Node> {
        let line = self.line;
        let mut nodes = Vec::from_iter(self.value.take());
        let items = std::mem::take(&mut self.items);
        let entries = self.into_entries();
        if let Some(Content::Map(own)) = nodes.first_mut().map(|node| &mut node.content) {
            own.extend(entries);
        } else if !entries.is_empty() {
            nodes.push(Node::from_entries(line, entries));
        }
        if !items.is_empty() {
            let items = items.into_values().flat_map(Self::into_nodes);
            nodes.push(Node::from_items(line, items.collect()));
        }
        nodes
    }
}

/// Expands the keys with brackets in a YAML document. Its dots are left to `Section`, since one may be part of a name.
pub fn expand(document: &mut Node) {
    expand_in(document, false);
}

fn expand_in(node: &mut Node, is_item: bool) {
    match &mut node.content {
        Content::List(items) => {
            for item in items {
                expand_in(item, true);
            }
        }
        Content::Map(entries) => {
            gather(entries, is_item);
            for entry in entries {
                expand_in(&mut entry.value, false);
            }
        }
        Content::Null | Content::Text(_) => {}
    }
}

fn gather(entries: &mut Vec<Entry>, is_item: bool) {
    let mut tree = KeyTree::default();
    let mut plain = Vec::new();
    for entry in entries.drain(..) {
        match first_steps(&entry.key, is_item) {
            Some(steps) => {
                tree.insert(steps, entry.line, entry.value);
            }
            None => plain.push(entry),
        }
    }
    for entry in plain {
        match tree.fields.get_mut(&entry.key) {
            Some(field) => field.value = Some(entry.value),
            None => entries.push(entry),
        }
    }
    entries.extend(tree.into_entries());
}

/// `routes[0].filters[1]` gives `routes`, 0 and `filters[1]`. `None` for a key that stays as it is.
fn first_steps(key: &str, is_item: bool) -> Option<Vec<Step>> {
    let name_of = |text: &str| Step::Name(text.to_owned());
    if let Some((map, rest)) = key.split_once('.')
        && is_item
        && WHOLE_MAPS.contains(&map)
    {
        return Some(vec![name_of(map), name_of(rest)]);
    }
    let (name, subscript) = key.split_at(key.find('[')?);
    if name.is_empty() || subscript.matches('[').count() > MAX_STEPS {
        return None;
    }
    let (step, rest) = split_subscript(subscript)?;
    // A path pattern or a caller's key may hold brackets of its own.
    let is_word = |sign: char| sign.is_ascii_alphanumeric() || "._-".contains(sign);
    if matches!(step, Step::Name(_)) && !name.chars().all(is_word) {
        return None;
    }
    let mut steps = vec![name_of(name.trim_end_matches('.')), step];
    if !rest.is_empty() {
        steps.push(name_of(rest));
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_keep_the_dots_of_a_name() {
        let name = |text: &str| Step::Name(text.to_owned());
        assert_eq!(
            steps("a.[/x.y/**].b[2][c]"),
            [
                name("a"),
                name("/x.y/**"),
                name("b"),
                Step::Index(2),
                name("c")
            ]
        );
    }
}
