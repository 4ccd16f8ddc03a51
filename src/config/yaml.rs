//! YAML text to [`Node`]s.
//!
//! serde_yaml gives positions only in errors, and turns `1.10` into a float. But it lends out slices of the
//! input when asked for a string, and a slice's address gives its line. So the text is read twice: once for its
//! shape, and once more asking for a string wherever the shape has a scalar.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

use super::budget::Budget;
use super::node::{Content, Entry, Node, Text};
use super::secrets::MASK;
use super::{Report, lookalikes, nesting, shown_name};

/// Aliases can make a small file huge.
const MAX_NODES: usize = 2_000_000;

/// The documents of a file, or `None` after reporting why it is not YAML.
pub fn parse(text: &str, report: &Report) -> Option<Vec<Node>> {
    if let Some(line) = nesting::too_deep(text) {
        report
            .error(
                line,
                format!(
                    "not valid YAML: brackets nest more than {} deep",
                    nesting::MAX_DEPTH
                ),
            )
            .hint("close each `[` and `{`");
        return None;
    }
    report.budget.grant(text.len());
    let input = Input {
        text,
        line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        last_line: Cell::new(1),
        nodes: Cell::new(0),
        unseen: Cell::new(report.budget.left()),
        longest_number: text
            .split(|sign: char| !sign.is_ascii_digit())
            .map(str::len)
            .max()
            .unwrap_or(0),
        report,
    };
    let passes =
        serde_yaml::Deserializer::from_str(text).zip(serde_yaml::Deserializer::from_str(text));
    let documents = passes.map(|(first, second)| {
        let mut node = Shape(&input).deserialize(first)?;
        Fill(&input, &mut node).deserialize(second)?;
        Ok(node)
    });
    documents
        .collect::<Result<_, serde_yaml::Error>>()
        .inspect_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            if input.unseen.get() == 0 || report.budget.left() == 0 {
                return report
                    .error(line as u32, Budget::error_message())
                    .hint(Budget::HINT);
            }
            if report_lookalike(text, line, report) {
                return;
            }
            let hint = syntax_hint(text.lines().nth(line.saturating_sub(1)).unwrap_or_default());
            report
                .error(
                    line as u32,
                    format!("not valid YAML: {}", without_text(error)),
                )
                .hint(hint);
        })
        .ok()
}

fn syntax_hint(line: &str) -> &'static str {
    if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.starts_with("```") {
        "remove the lines of backticks, which belong to Markdown"
    } else {
        "check the indentation, and quote text that holds `: `, `{` or `*`"
    }
}

/// What follows the first mistake in the syntax, if there is one.
pub fn rest_after_mistake(text: &str) -> Option<&str> {
    if nesting::too_deep(text).is_some() {
        return None;
    }
    let mut documents = serde_yaml::Deserializer::from_str(text);
    let error = documents.find_map(|document| IgnoredAny::deserialize(document).err())?;
    text.get(error.location()?.index()..)
}

/// The parser stops on the line of such a character, or a little after it. Says whether there was one.
fn report_lookalike(text: &str, stopped_at: usize, report: &Report) -> bool {
    const LINES_BEFORE: usize = 2;
    let lines = text.lines().zip(1..).take(stopped_at);
    for (line, number) in lines.skip(stopped_at.saturating_sub(LINES_BEFORE + 1)) {
        let syntax = line.split('#').next().unwrap_or_default();
        let syntax = syntax.split(": ").next().unwrap_or_default();
        if let Some(lookalike) = lookalikes::find(syntax) {
            report
                .error(
                    number,
                    format!("not valid YAML: this line holds {lookalike}"),
                )
                .hint(lookalikes::HINT);
            return true;
        }
    }
    false
}

/// The parser's message may start with the keys that lead to the mistake, and may quote a value. Either may be a secret.
fn without_text(error: &serde_yaml::Error) -> String {
    let message = error.to_string();
    let starts = [
        "invalid type",
        "invalid value",
        "more than",
        "aliases and",
        "recursion limit",
        "repetition limit",
    ];
    let message = &message[starts
        .iter()
        .find_map(|start| message.find(start))
        .unwrap_or(0)..];
    match message.find('"').zip(message.rfind('"')) {
        Some((first, last)) => format!("{}{MASK}{}", &message[..first], &message[last + 1..]),
        None => message.to_owned(),
    }
}

struct Input<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
    /// Stands in for the line of a scalar with escapes or folds, which is not a slice of the input.
    last_line: Cell<u32>,
    nodes: Cell<usize>,
    /// The budget of the first pass, which keeps no text but takes the time to read it.
    unseen: Cell<usize>,
    /// Stands in for the length of a number, which the first pass is not told.
    longest_number: usize,
    report: &'a Report,
}

impl Input<'_> {
    fn see_scalar<E: de::Error>(&self, length: usize, is_literal: bool) -> Result<Content, E> {
        self.unseen.set(self.unseen.get().saturating_sub(length));
        if self.unseen.get() == 0 {
            Err(E::custom(Budget::error_message()))
        } else {
            Ok(Content::Text(Text {
                is_literal,
                ..Text::default()
            }))
        }
    }
}

/// The first pass: a tree with empty keys and scalars.
#[derive(Clone, Copy)]
struct Shape<'a>(&'a Input<'a>);

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.0.nodes.replace(self.0.nodes.get() + 1) >= MAX_NODES {
            return Err(de::Error::custom(format!(
                "more than {MAX_NODES} values once aliases are expanded"
            )));
        }
        Ok(Node {
            line: 0,
            content: deserializer.deserialize_any(self)?,
        })
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E: de::Error>(self, _: $kind) -> Result<Content, E> {
            self.0.see_scalar(self.0.longest_number, true)
        })*
    };
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = Content;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value with no `!tag`; quote text that starts with `!`")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Content, E> {
        self.0.see_scalar(text.len(), false)
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose())
            .collect::<Result<_, _>>()
            .map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut entries = Vec::new();
        while map.next_key::<IgnoredAny>()?.is_some() {
            entries.push(Entry::new("", 0, map.next_value_seed(self)?));
        }
        Ok(Content::Map(entries))
    }
}

/// The second pass: writes the text and the lines into the tree.
struct Fill<'a>(&'a Input<'a>, &'a mut Node);

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Fill(input, node) = self;
        node.line = input.last_line.get();
        match &mut node.content {
            Content::Null => {
                deserializer.deserialize_ignored_any(IgnoredAny)?;
            }
            Content::Text(text) => {
                (text.value, node.line) = Scalar(input).deserialize(deserializer)?
            }
            _ => deserializer.deserialize_any(Fill(input, node))?,
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Content::List(items) = &mut self.1.content else {
            return Ok(());
        };
        for item in items {
            list.next_element_seed(Fill(self.0, item))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Content::Map(entries) = &mut self.1.content else {
            return Ok(());
        };
        for entry in entries.iter_mut() {
            (entry.key, entry.line) = map.next_key_seed(Scalar(self.0))?.unwrap_or_default();
            map.next_value_seed(Fill(self.0, &mut entry.value))?;
        }
        self.1.line = entries.first().map_or(self.1.line, |first| first.line);
        apply_merge_keys(entries, self.0.report);
        Ok(())
    }
}

/// Replaces `<<` with the entries that the map lacks, and reports keys that are written twice.
fn apply_merge_keys(entries: &mut Vec<Entry>, report: &Report) {
    let (merges, own): (Vec<_>, Vec<_>) = entries.drain(..).partition(|entry| entry.key == "<<");
    let mut lines = ahash::AHashMap::new();
    for entry in &own {
        if let Some(first) = lines.insert(entry.key.as_str(), entry.line) {
            report
                .error(
                    entry.line,
                    format!(
                        "`{}` is already set on line {first}",
                        shown_name(&entry.key)
                    ),
                )
                .hint("remove one of them");
        }
    }
    for base in merges.iter().flat_map(|merge| merge.value.items()) {
        let Some(inherited) = base.entries() else {
            report.error(base.line, "`<<` merges maps, and this is not one");
            continue;
        };
        entries.extend(
            inherited
                .iter()
                .filter(|entry| lines.insert(&entry.key, entry.line).is_none())
                .cloned(),
        );
    }
    entries.extend(own);
}

/// A scalar's text and line.
struct Scalar<'a>(&'a Input<'a>);

impl<'de> DeserializeSeed<'de> for Scalar<'_> {
    type Value = (String, u32);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Scalar<'_> {
    type Value = (String, u32);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        if !self.0.report.budget.spend(text.len()) {
            return Err(E::custom(Budget::error_message()));
        }
        let offset = text
            .as_ptr()
            .addr()
            .wrapping_sub(self.0.text.as_ptr().addr());
        if offset < self.0.text.len() {
            self.0
                .last_line
                .set(self.0.line_ends.partition_point(|&end| end < offset) as u32 + 1);
        }
        Ok((text.to_owned(), self.0.last_line.get()))
    }
}
