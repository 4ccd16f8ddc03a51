//! The variables that override the files, as in Spring: `SERVER_PORT`, or `SPRING_CLOUD_GATEWAY_ROUTES_0_URI`.

use std::collections::{BTreeMap, BTreeSet};

use super::keys::{KeyTree, MAX_STEPS, Step};
use super::node::{Entry, Node, Text};
use super::parse;
use super::problem::Report;

/// Stands in the place of a file's name.
pub const NAME: &str = "the environment";
/// Holds a whole document.
pub const JSON_VARIABLE: &str = "SPRING_APPLICATION_JSON";
const PREFIXES: [&str; 3] = ["SERVER_", "SPRING_", "EUREKA_CLIENT_"];

pub struct Environment {
    /// By the names of their variables.
    pub values: Vec<Entry>,
    /// A map of the lists that variables build, each under what its variables' names start with.
    pub lists: Node,
}

/// A variable that sets an item of a list, or a part of one.
struct Item {
    variable: String,
    index: u32,
    /// What follows the index.
    steps: Vec<Step>,
    value: String,
}

impl Environment {
    pub fn read(report: &Report) -> Self {
        let mut values = Vec::new();
        let mut lists = BTreeMap::<String, Vec<Item>>::new();
        for (name, value) in variables() {
            match split_item(&name, &value) {
                Some((list, item)) => lists.entry(list).or_default().push(item),
                None => values.push(plain_value(name, value, report)),
            }
        }
        let mut documents = None;
        if !lists.is_empty() {
            documents = parse::under_name(NAME, report, |own| Some(vec![build_lists(lists, own)]));
        }
        let lists = documents.into_iter().flatten().next();
        Self {
            values,
            lists: lists.unwrap_or(Node::from_entries(0, Vec::new())),
        }
    }

    pub fn entries(&self) -> Vec<Entry> {
        [&self.values, self.lists.entries().unwrap_or_default()].concat()
    }
}

fn variables() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, _)| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .filter(|(name, _)| name != JSON_VARIABLE)
        .collect()
}

fn plain_value(name: String, value: String, report: &Report) -> Entry {
    report.secrets.borrow_mut().add_variable(&name, &value);
    let text = Text {
        value,
        written: Some(format!("${{{name}}}").into()),
        ..Text::default()
    };
    Entry::new(name, 0, Node::from_text(0, text))
}

/// `SPRING_ROUTES_0_ID` is in the list `spring_routes`. So is `SPRING_ROUTES[0]_ID`, which Compose files use.
fn split_item(variable: &str, value: &str) -> Option<(String, Item)> {
    let name = variable.to_lowercase();
    let parts: Vec<_> = name
        .split(['_', '[', ']', '.'])
        .filter(|part| !part.is_empty())
        .collect();
    let (position, index) = parts
        .iter()
        .enumerate()
        .find_map(|(position, part)| Some((position, part.parse().ok()?)))?;
    // Kubernetes sets `NAME_PORT_8080_TCP` for each service, and `SERVER_1` is nobody's list.
    if position < 2 || parts[position - 1] == "port" || parts.len() > MAX_STEPS {
        return None;
    }
    let step = |part: &&str| match part.parse() {
        Ok(index) => Step::Index(index),
        Err(_) => Step::Name((*part).to_owned()),
    };
    let item = Item {
        variable: variable.to_owned(),
        index,
        steps: parts[position + 1..].iter().map(step).collect(),
        value: value.to_owned(),
    };
    Some((parts[..position].join("_"), item))
}

fn build_lists(lists: BTreeMap<String, Vec<Item>>, report: &Report) -> Node {
    let mut tree = KeyTree::default();
    for (list, items) in lists {
        let indices: BTreeSet<_> = items.iter().map(|item| item.index).collect();
        let missing = (0..).find(|index| !indices.contains(index)).unwrap_or(0);
        if let Some(stray) = items.iter().find(|item| item.index > missing) {
            // Other programs have variables such as `SERVER_NAME_1`.
            if list.starts_with("spring_") {
                let variable = &stray.variable;
                report
                    .error(0, format!("{variable} is set, and item {missing} of its list is not"))
                    .hint("variables replace a whole list; to change one value, use a `${NAME}` placeholder in the file");
            }
            continue;
        }
        for item in items {
            let mut steps = vec![Step::Name(list.clone()), Step::Index(item.index)];
            steps.extend(item.steps);
            tree.insert(steps, 0, Node::from_string(0, item.value));
        }
    }
    Node::from_entries(0, tree.into_entries())
}
