//! `${NAME}` and `${NAME:default}`, filled from the environment or from another key of the file.

use super::budget::Budget;
use super::build_tokens;
use super::names::variable_name;
use super::node::{Node, Text};
use super::problem::Report;
use super::section::Section;

const MAX_NESTING: u8 = 16;
/// Bounds the work on keys that refer to each other many times over.
const MAX_PLACEHOLDERS_PER_VALUE: u32 = 1000;
const MAX_VALUE_LENGTH: usize = 1 << 20;
/// Charged to the budget beside the value, since even an empty one takes time to find.
const LOOKUP_BYTES: usize = 64;

/// Keys are also looked up in `others`, of which later ones win.
pub fn fill_all(documents: &mut [Node], others: &[&[Node]], report: &Report) {
    let mut has_placeholders = false;
    for document in documents.iter_mut() {
        document.for_each_text(&mut |_, text| has_placeholders |= text.value.contains("${"));
    }
    if !has_placeholders {
        return;
    }
    let originals = documents.to_vec();
    let lookups = Report::new("");
    let layer = |nodes| Section::root(nodes, &lookups).lenient();
    let root = others
        .iter()
        .rfold(layer(&originals[..]), |root, nodes| root.over(layer(nodes)));
    let lookup = |name: &str| {
        let from_environment = |name: &str| {
            let value = std::env::var(name).ok()?;
            report.secrets.borrow_mut().add_variable(name, &value);
            Some(Found::Final(value))
        };
        if let Some(variable) = build_tokens::variable_of(name) {
            return from_environment(&variable);
        }
        let asked_profiles = report.asked_profiles.borrow();
        if name == "spring.profiles.active" && !asked_profiles.is_empty() {
            return Some(Found::Final(asked_profiles.join(",")));
        }
        report.mark_referenced(name);
        // `${a.b-c}` also reads `A_BC`, as in Spring. A name with no dot must match exactly, or `${path}` would read `PATH`.
        let relaxed = || name.contains('.').then(|| variable_name(name));
        let from_file = || Some(Found::Template(root.at_path(name)?.text()?.value.clone()));
        let random = || {
            matches!(name, "random.value" | "random.uuid")
                .then(|| Found::Final(hex::encode(rand::random::<[u8; 16]>())))
        };
        from_environment(name)
            .or_else(|| from_environment(&relaxed()?))
            .or_else(from_file)
            .or_else(|| is_empty_property(&root, name, report).then(|| Found::Final(String::new())))
            .or_else(random)
    };
    let mut is_over_budget = false;
    for document in documents {
        document.for_each_text(&mut |line, text| {
            if is_over_budget || !text.value.contains("${") {
                return;
            }
            let mut filler = Filler {
                lookup: &lookup,
                budget: &report.budget,
                unset: Vec::new(),
                filled: 0,
            };
            match filler.fill(&text.value, 0) {
                Some(value) => {
                    *text = Text {
                        value,
                        written: Some(text.value.as_str().into()),
                        masked: None,
                        unset: filler.unset,
                        is_literal: false,
                    }
                }
                None if report.budget.left() == 0 => {
                    is_over_budget = true;
                    report
                        .error(line, Budget::error_message())
                        .hint(Budget::HINT);
                }
                None => report
                    .error(
                        line,
                        "the placeholders here refer to themselves or nest too deeply",
                    )
                    .hint("write the value out"),
            }
        });
    }
}

/// Whether a properties file has `path=`, which is absent as a setting and empty text to a placeholder.
fn is_empty_property(section: &Section, path: &str, report: &Report) -> bool {
    if let Some((name, rest)) = path.split_once('.') {
        return is_empty_property(&section.section(name), rest, report);
    }
    section.mentions(path)
        && section.node(path).is_none()
        && report
            .file_name(section.line_of(path))
            .ends_with(".properties")
}

enum Found {
    /// A secret may hold `${`, so a value from the environment is not filled again.
    Final(String),
    Template(String),
}

struct Filler<'a> {
    lookup: &'a dyn Fn(&str) -> Option<Found>,
    budget: &'a Budget,
    unset: Vec<String>,
    filled: u32,
}

impl Filler<'_> {
    fn fill(&mut self, mut text: &str, depth: u8) -> Option<String> {
        let mut out = String::new();
        while let Some((before, inner, after)) = next_placeholder(text) {
            self.filled += 1;
            if depth > MAX_NESTING
                || self.filled > MAX_PLACEHOLDERS_PER_VALUE
                || out.len() > MAX_VALUE_LENGTH
            {
                return None;
            }
            let (name, default) = inner
                .split_once(':')
                .map_or((inner, None), |(name, default)| (name, Some(default)));
            let found = (self.lookup)(name);
            let length = found
                .as_ref()
                .map_or(0, |(Found::Final(text) | Found::Template(text))| text.len());
            self.budget.spend(LOOKUP_BYTES + length).then_some(())?;
            out.push_str(before);
            out.push_str(&match (found, default) {
                (Some(Found::Final(value)), _) => value,
                (Some(Found::Template(template)), _) => self.fill(&template, depth + 1)?,
                (None, Some(default)) => self.fill(default, depth + 1)?,
                (None, None) => {
                    self.unset.push(name.to_owned());
                    format!("${{{name}}}")
                }
            });
            text = after;
        }
        Some(out + text)
    }
}

fn next_placeholder(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    let mut depth = 1;
    let end = rest.find(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        depth == 0
    })?;
    Some((before, &rest[..end], &rest[end + 1..]))
}
