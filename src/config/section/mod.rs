//! Reads a map of settings by Spring's relaxed rules, and reports the keys that nobody asked for.

mod typed;

use std::cell::{Cell, RefCell, RefMut};

use super::names::{canonical_name, same_name};
use super::node::{Content, Entry, Node};
use super::{Problem, Report, lookalikes, shown_name, suggest};

/// A map of settings, such as the arguments of a filter.
///
/// Names ignore case, `-` and `_`, and `a.b: 1` is the same as `a: {b: 1}`. A value can be read as any [`FromText`](crate::FromText)
/// type, or as a `Vec` of one. Reading never stops at a mistake: it is reported with its line, and the reader gets `None` or
/// the default. When a section is dropped, each key that was not asked for is an error.
pub struct Section<'a> {
    /// How messages name this place.
    title: String,
    line: u32,
    fields: Vec<Field<'a>>,
    /// Variables that override the fields, each with what is left of its name here.
    environment: Vec<(&'a str, &'a Node)>,
    present: bool,
    asked: RefCell<Vec<String>>,
    strict: Cell<bool>,
    report: &'a Report,
}

#[derive(Clone, Copy)]
struct Field<'a> {
    key: &'a str,
    line: u32,
    value: &'a Node,
    /// Which map the key is in, to tell an override from a key that is written twice.
    layer: *const Node,
    /// Set for keys in a part of the file that belongs to someone else, such as `spring`.
    foreign: bool,
}

impl<'a> Field<'a> {
    /// `a` of the key `a.b.c`.
    fn name(&self) -> &'a str {
        self.key.split_once('.').map_or(self.key, |(name, _)| name)
    }

    /// `b.c` of the key `a.b.c`.
    fn rest(&self) -> Option<&'a str> {
        self.key.split_once('.').map(|(_, rest)| rest)
    }
}

impl<'a> Section<'a> {
    pub(crate) fn empty(title: impl Into<String>, line: u32, report: &'a Report) -> Self {
        let asked = RefCell::default();
        let strict = Cell::new(true);
        Self {
            title: title.into(),
            line,
            fields: Vec::new(),
            environment: Vec::new(),
            present: false,
            asked,
            strict,
            report,
        }
    }

    pub(crate) fn of(title: impl Into<String>, node: &'a Node, report: &'a Report) -> Self {
        let mut section = Self::empty(title, node.line, report);
        section.add_map(node, false);
        section
    }

    pub(super) fn root(documents: &'a [Node], report: &'a Report) -> Self {
        let mut root = Self::empty("", 0, report);
        for document in documents {
            root.add_map(document, false);
        }
        root
    }

    pub(super) fn with_environment(mut self, variables: &'a [Entry]) -> Self {
        self.environment = variables
            .iter()
            .map(|variable| (variable.key.as_str(), &variable.value))
            .collect();
        self
    }

    fn variable(&self, key: &str) -> Option<&'a Node> {
        self.environment
            .iter()
            .rfind(|(name, _)| same_name(name, key))
            .map(|(_, value)| *value)
    }

    /// Gives `key` a value that stands somewhere else, such as a piece of a shortcut.
    pub(crate) fn set(&mut self, key: &'a str, value: &'a Node) {
        self.fields.push(Field {
            key,
            line: value.line,
            value,
            layer: std::ptr::null(),
            foreign: false,
        });
    }

    fn add_map(&mut self, node: &'a Node, foreign: bool) {
        self.present = true;
        if node.entries().is_none() && !node.is_null() && !foreign {
            let place = if self.title.is_empty() {
                "the file"
            } else {
                &self.title
            };
            let mut problem = self.report.error(
                node.line,
                format!("{place} must be a map of `key: value` lines"),
            );
            if let Some(lookalike) = node.text().and_then(|text| lookalikes::find(&text.value)) {
                problem.message += &format!(", and this holds {lookalike}");
                problem.hint(lookalikes::HINT);
            }
        }
        let fields = node.entries().unwrap_or_default().iter();
        self.fields.extend(fields.map(|entry| Field {
            key: &entry.key,
            line: entry.line,
            value: &entry.value,
            layer: node,
            foreign,
        }));
    }

    /// Stops unknown keys from being errors, here and below.
    pub(crate) fn lenient(mut self) -> Self {
        for field in &mut self.fields {
            field.foreign = true;
        }
        self
    }

    /// Makes unknown keys errors again, for a part of someone else's section that is ours.
    pub(crate) fn owned(mut self) -> Self {
        for field in &mut self.fields {
            field.foreign = false;
        }
        self
    }

    /// Takes the keys of `base` wherever this section has none.
    pub(crate) fn over(mut self, mut base: Self) -> Self {
        if !self.present {
            self.line = base.line;
        }
        self.present |= base.present;
        self.environment.splice(0..0, base.environment.drain(..));
        self.fields.splice(0..0, base.fields.drain(..));
        self
    }

    /// Lets `read` see the keys of `fallback` wherever this section has none.
    pub(crate) fn with_fallback<T>(
        &self,
        fallback: Option<&Self>,
        read: impl FnOnce(&Self) -> T,
    ) -> T {
        let mut both = Self::empty(&self.title, self.line, self.report);
        for layer in fallback.into_iter().chain([self]) {
            both.fields.extend(&layer.fields);
            both.environment.extend(&layer.environment);
        }
        both.strict.set(false);
        let value = read(&both);
        self.asked.borrow_mut().append(&mut both.asked.borrow_mut());
        value
    }

    /// A value of the root's that stands in another program's section, which is then not listed as unused.
    pub(super) fn borrow_value(&self, path: &str) -> Option<&'a Node> {
        let value = self.at_path(path)?;
        self.report.mark_referenced(path);
        Some(value)
    }

    pub(super) fn forget(&mut self, key: &str) {
        self.fields.retain(|field| !same_name(field.name(), key));
    }

    pub(crate) fn is_present(&self) -> bool {
        self.present
    }

    pub(crate) fn report(&self) -> &'a Report {
        self.report
    }

    pub(crate) fn line_of(&self, key: &str) -> u32 {
        // Only the lists of the environment have a line.
        if let Some(list) = self.variable(key).filter(|value| value.line > 0) {
            return list.line;
        }
        self.fields
            .iter()
            .rfind(|field| same_name(field.name(), key))
            .map_or(self.line, |field| field.line)
    }

    /// Reports a mistake on the line of `key`, so the file does not load. Add the fix with [`Problem::hint`].
    pub fn error(&self, key: &str, message: impl AsRef<str>) -> RefMut<'a, Problem> {
        let separator = if self.title.is_empty() { "" } else { ": " };
        self.report.error(
            self.line_of(key),
            format!("{}{separator}{}", self.title, message.as_ref()),
        )
    }

    fn ask(&self, key: &str) -> impl DoubleEndedIterator<Item = &Field<'a>> {
        self.asked.borrow_mut().push(key.to_owned());
        self.tell_survey(key, |_| {});
        self.fields
            .iter()
            .filter(move |field| same_name(field.name(), key))
    }

    /// Whether `key` has a value. This does not count as asking for it.
    pub fn has(&self, key: &str) -> bool {
        self.fields
            .iter()
            .any(|field| same_name(field.name(), key) && !field.value.is_null())
            || self.variable(key).is_some()
    }

    /// Whether the key is written, even with nothing after it.
    pub(crate) fn mentions(&self, key: &str) -> bool {
        self.fields.iter().any(|field| same_name(field.name(), key))
    }

    pub(crate) fn is_text(&self, key: &str) -> bool {
        self.fields
            .iter()
            .any(|field| same_name(field.key, key) && field.value.text().is_some())
    }

    /// The content of the file that `key` names. A change to that file reloads the gateway.
    pub fn file(&self, key: &str) -> Option<Vec<u8>> {
        let path = self.optional::<String>(key)?;
        self.read_file(key, &path)
    }

    pub(crate) fn read_file(&self, key: &str, location: &str) -> Option<Vec<u8>> {
        let read = self.report.files.read(&self.report.locate(location));
        if let Err(error) = &read {
            self.error(key, format!("cannot read the file of `{key}`: {error}"));
        }
        read.ok()
    }

    /// The sections inside this one, whatever their names.
    pub fn subsections(&self) -> Vec<(&'a str, Self)> {
        let mut seen = ahash::AHashSet::new();
        let names = self
            .fields
            .iter()
            .map(|field| field.name())
            .filter(|name| seen.insert(*name));
        names.map(|name| (name, self.section(name))).collect()
    }

    /// The map under `key`, which is empty if there is none.
    pub fn section(&self, key: &str) -> Self {
        let title = if self.title.is_empty() {
            key.to_owned()
        } else {
            format!("{}.{key}", self.title)
        };
        let mut section = Self::empty(title, self.line_of(key), self.report);
        for field in self.ask(key) {
            match field.rest() {
                Some(rest) => section.fields.push(Field {
                    key: rest,
                    ..*field
                }),
                None => section.add_map(field.value, field.foreign),
            }
            section.present = true;
        }
        for &(name, value) in &self.environment {
            let end = name
                .match_indices('_')
                .map(|(at, _)| at)
                .find(|&at| same_name(&name[..at], key));
            section
                .environment
                .extend(end.map(|end| (&name[end + 1..], value)));
        }
        section.present |= !section.environment.is_empty();
        section
    }

    /// The value as it is. A key with nothing after it counts as absent.
    pub(crate) fn node(&self, key: &str) -> Option<&'a Node> {
        let mut fields = self.ask(key).rev();
        if let Some(value) = self.variable(key) {
            return Some(value);
        }
        let last = fields.next()?;
        if last.rest().is_some() {
            self.error(
                key,
                format!(
                    "`{key}` takes a value, not the key `{}`",
                    shown_name(last.key)
                ),
            );
            return None;
        }
        if let Some(twin) = fields.find(|other| other.layer == last.layer && other.key != last.key)
        {
            self.error(
                key,
                format!(
                    "`{}` is already set as `{}` on line {}",
                    last.key,
                    twin.key,
                    Report::own_line(twin.line)
                ),
            )
            .hint("remove one of them");
        }
        Some(last.value).filter(|value| !value.is_null())
    }

    /// The values of `key` that a later document, prefix or variable has taken the place of.
    pub(super) fn replaced(&self, key: &str) -> Vec<&'a Node> {
        let mut values: Vec<_> = self
            .fields
            .iter()
            .filter(|field| same_name(field.key, key))
            .map(|field| field.value)
            .collect();
        if self.variable(key).is_none() {
            values.pop();
        }
        values
    }

    /// For a restriction that an empty value would switch off.
    pub(crate) fn refuse_empty_placeholder(&self, key: &str) {
        let value = self
            .fields
            .iter()
            .rfind(|field| same_name(field.key, key))
            .and_then(|field| field.value.text());
        if value.is_some_and(|text| text.written.is_some() && text.value.trim().is_empty()) {
            self.error(key, format!("the placeholder of `{key}` is empty"))
                .hint(format!("give it a value, or remove `{key}`"));
        }
    }

    pub(crate) fn at_path(&self, path: &str) -> Option<&'a Node> {
        match path.split_once('.') {
            Some((head, rest)) => self.section(head).lenient().at_path(rest),
            None => self.node(path),
        }
    }

    /// The entries of a map whose keys are the user's own names, dots and all.
    pub(crate) fn named(&self) -> Vec<(&'a str, &'a Node)> {
        self.strict.set(false);
        let mut seen = ahash::AHashSet::new();
        let latest = self
            .fields
            .iter()
            .rev()
            .filter(|field| seen.insert(field.key));
        let mut entries: Vec<_> = latest.map(|field| (field.key, field.value)).collect();
        entries.reverse();
        for &(name, list) in &self.environment {
            if matches!(list.content, Content::List(_)) {
                match entries.iter_mut().find(|(key, _)| same_name(key, name)) {
                    Some((_, value)) => *value = list,
                    None => entries.push((name, list)),
                }
            }
        }
        entries
    }

    /// Takes over the keys that have not been asked for, with their lines.
    pub(crate) fn unasked(&self) -> Vec<(&'a str, u32)> {
        self.strict.set(false);
        self.unknown()
            .map(|field| (field.name(), field.line))
            .collect()
    }

    pub(crate) fn asked(&self) -> Vec<String> {
        self.asked.borrow().clone()
    }

    fn unknown(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| {
            !self
                .asked
                .borrow()
                .iter()
                .any(|key| same_name(key, field.name()))
        })
    }

    /// Reports an unknown key, unless a placeholder reads it.
    pub(crate) fn reject(&self, key: &str, line: u32) {
        let path = format!("{}.{key}", self.title);
        let path = canonical_name(path.trim_start_matches('.'));
        if self.report.referenced_keys.borrow().contains(&path) {
            return;
        }
        let place = if self.title.is_empty() {
            String::new()
        } else {
            format!("{}: ", self.title)
        };
        let hint = suggest(key, self.asked.borrow().iter().map(String::as_str));
        self.report
            .error(line, format!("{place}unknown key `{}`", shown_name(key)))
            .hint(hint);
    }
}

impl Drop for Section<'_> {
    fn drop(&mut self) {
        if self.strict.get() {
            for field in self.unknown().filter(|field| !field.foreign) {
                self.reject(field.name(), field.line);
            }
        }
    }
}
