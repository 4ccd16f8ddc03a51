//! The tree of a configuration file.

use std::sync::Arc;

use super::names::same_name;

/// What is shown in the place of a secret.
pub const MASK: &str = "***";

/// The pieces of a longer text are masked, since to search and show it for each would take quadratic time.
const MAX_SHOWN_PIECE_LENGTH: usize = 1024;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: u32,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Null,
    /// Any scalar, spelled as in the file: `1.10` stays `1.10`.
    Text(Text),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    /// What is shown in its place, if it holds a secret.
    pub(super) masked_key: Option<String>,
    pub line: u32,
    pub value: Node,
}

impl Entry {
    pub(super) fn new(key: impl Into<String>, line: u32, value: Node) -> Self {
        Self {
            key: key.into(),
            masked_key: None,
            line,
            value,
        }
    }

    pub fn shown_key(&self) -> &str {
        self.masked_key.as_deref().unwrap_or(&self.key)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Text {
    pub value: String,
    /// The text before placeholders were filled, if there were any.
    pub written: Option<Arc<str>>,
    /// The text as written without its secrets, if it has any.
    pub(super) masked: Option<Arc<str>>,
    /// Names of the placeholders that have no value and were left in place.
    pub unset: Vec<String>,
    /// YAML reads it as a number or a boolean: it is `7` or `true`, and not `"7"`.
    pub(super) is_literal: bool,
}

impl Text {
    /// The text, if it is a number or a boolean both in the file and in JSON. `007` and `0x1F` are not.
    pub(super) fn json_literal(&self) -> Option<&str> {
        let is_json = || serde_json::from_str::<serde_json::Value>(&self.value).is_ok();
        (self.is_literal && is_json()).then_some(&self.value)
    }
    /// The only form that may reach a message or an answer.
    pub fn shown(&self) -> &str {
        self.masked.as_deref().unwrap_or(self.as_written())
    }

    pub(super) fn as_written(&self) -> &str {
        self.written.as_deref().unwrap_or(&self.value)
    }

    /// A part of this text that keeps its secrets and its unset placeholders.
    pub fn piece(&self, piece: &str) -> Self {
        let written = match &self.written {
            Some(written) if written.len() > MAX_SHOWN_PIECE_LENGTH => Some(MASK.into()),
            written => written.clone().filter(|written| !written.contains(piece)),
        };
        let is_masked = self
            .masked
            .as_ref()
            .is_some_and(|masked| masked.len() > MAX_SHOWN_PIECE_LENGTH || !masked.contains(piece));
        let unset = if piece.contains("${") {
            &self.unset[..]
        } else {
            &[]
        };
        let unset = unset
            .iter()
            .filter(|name| piece.contains(&format!("${{{name}}}")))
            .cloned()
            .collect();
        Self {
            value: piece.to_owned(),
            written,
            masked: is_masked.then(|| MASK.into()),
            unset,
            is_literal: false,
        }
    }

    /// The pieces between commas, trimmed, without the empty ones.
    pub fn split_commas(&self, from: usize) -> impl Iterator<Item = Self> {
        self.value[from..]
            .split(',')
            .map(str::trim)
            .filter(|piece| !piece.is_empty())
            .map(|piece| self.piece(piece))
    }
}

impl Node {
    pub fn from_text(line: u32, text: Text) -> Self {
        Self {
            line,
            content: Content::Text(text),
        }
    }

    pub(super) fn from_string(line: u32, value: String) -> Self {
        let text = Text {
            value,
            ..Text::default()
        };
        Self::from_text(line, text)
    }

    pub(super) fn from_items(line: u32, items: Vec<Self>) -> Self {
        Self {
            line,
            content: Content::List(items),
        }
    }

    pub(super) fn from_entries(line: u32, entries: Vec<Entry>) -> Self {
        Self {
            line,
            content: Content::Map(entries),
        }
    }

    pub fn text(&self) -> Option<&Text> {
        if let Content::Text(text) = &self.content {
            Some(text)
        } else {
            None
        }
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        if let Content::Map(entries) = &self.content {
            Some(entries)
        } else {
            None
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::Null => &[],
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The value on one line, with placeholders as they were written and secrets masked.
    pub fn shown(&self) -> String {
        self.on_one_line(Entry::shown_key, Text::shown)
    }

    /// With its secrets, so it is only for hashing.
    pub(super) fn as_written(&self) -> String {
        self.on_one_line(|entry| &entry.key, Text::as_written)
    }

    fn on_one_line(&self, key_of: fn(&Entry) -> &str, text_of: fn(&Text) -> &str) -> String {
        let inner = |node: &Self| node.on_one_line(key_of, text_of);
        match &self.content {
            Content::Null => "nothing".to_owned(),
            Content::Text(text) => text_of(text).to_owned(),
            Content::List(items) => format!(
                "[{}]",
                items.iter().map(inner).collect::<Vec<_>>().join(", ")
            ),
            Content::Map(entries) => {
                let pairs: Vec<_> = entries
                    .iter()
                    .map(|entry| format!("{}: {}", key_of(entry), inner(&entry.value)))
                    .collect();
                format!("{{{}}}", pairs.join(", "))
            }
        }
    }

    /// Like [`Self::to_json`], but each scalar keeps the type that it was written with, so it can be loaded again.
    pub fn to_typed_json(&self) -> serde_json::Value {
        match &self.content {
            Content::Null => serde_json::Value::Null,
            Content::Text(text) => match serde_json::from_str(text.shown()) {
                Ok(literal) if text.is_literal => literal,
                _ => text.shown().into(),
            },
            Content::List(items) => items.iter().map(Self::to_typed_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|entry| (entry.shown_key().to_owned(), entry.value.to_typed_json()))
                .collect(),
        }
    }

    /// The value as JSON, with placeholders as they were written.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.content {
            Content::Null => serde_json::Value::Null,
            Content::Text(text) => text
                .shown()
                .parse::<i64>()
                .map_or_else(|_| text.shown().into(), Into::into),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|entry| (entry.shown_key().to_owned(), entry.value.to_json()))
                .collect(),
        }
    }

    /// A copy with only what is under `path`, which has the wanted names of each level.
    pub(super) fn only(&self, path: &[&[&str]]) -> Self {
        if path.is_empty() {
            return self.clone();
        }
        let narrow = |entry: &Entry| {
            let mut steps = entry.key.split('.').zip(path);
            let is_under =
                steps.all(|(own, wanted)| wanted.iter().any(|name| same_name(own, name)));
            let rest = path.get(entry.key.split('.').count()..).unwrap_or_default();
            is_under.then(|| Entry {
                masked_key: entry.masked_key.clone(),
                ..Entry::new(&entry.key, entry.line, entry.value.only(rest))
            })
        };
        let entries = self.entries().unwrap_or_default().iter().filter_map(narrow);
        Self::from_entries(self.line, entries.collect())
    }

    pub(super) fn shift_lines(&mut self, offset: u32) {
        self.line += offset;
        match &mut self.content {
            Content::List(items) => {
                for item in items {
                    item.shift_lines(offset);
                }
            }
            Content::Map(entries) => {
                for entry in entries {
                    entry.line += offset;
                    entry.value.shift_lines(offset);
                }
            }
            _ => {}
        }
    }

    pub(super) fn for_each_text(&mut self, visit: &mut impl FnMut(u32, &mut Text)) {
        match &mut self.content {
            Content::Null => {}
            Content::Text(text) => visit(self.line, text),
            Content::List(items) => {
                for item in items {
                    item.for_each_text(visit);
                }
            }
            Content::Map(entries) => {
                for entry in entries {
                    entry.value.for_each_text(visit);
                }
            }
        }
    }
}
