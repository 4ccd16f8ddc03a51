//! Keys in order, and stretches of them: the ranges of a table, or of slots.

use std::fmt;

use compact_str::CompactString;

use crate::config::{FromText, choice};

#[derive(Clone, Copy, PartialEq)]
pub enum KeyType {
    Text,
    Number,
}

impl FromText for KeyType {
    const EXPECTED: &str = "text or number";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &[("text", Self::Text), ("number", Self::Number)])
    }
}

/// A key in its one spelling, so that `007` goes where `7` does. Text is ordered by its bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ShardKey {
    Number(i128),
    Text(CompactString),
}

impl KeyType {
    pub fn point(self, text: &str) -> Option<ShardKey> {
        match self {
            Self::Number => text.parse().ok().map(ShardKey::Number),
            Self::Text => (!text.is_empty()).then(|| ShardKey::Text(text.into())),
        }
    }
}

impl fmt::Display for ShardKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => text.fmt(out),
        }
    }
}

/// From its start up to its end, which it leaves out. `None` is no limit.
#[derive(Clone, PartialEq)]
pub struct ShardSpan {
    pub start: Option<ShardKey>,
    pub end: Option<ShardKey>,
}

impl ShardSpan {
    /// `100..200`, `..100` or `200..`.
    pub fn of_keys(text: &str, key_type: KeyType) -> Option<Self> {
        let bound = |text: &str| {
            if text.trim().is_empty() {
                Some(None)
            } else {
                key_type.point(text.trim()).map(Some)
            }
        };
        let (start, end) = text.split_once("..")?;
        let span = Self {
            start: bound(start)?,
            end: bound(end)?,
        };
        (span.end.is_none() || span.start < span.end).then_some(span)
    }

    /// `0-511`, with both ends, or `7`.
    pub fn of_slots(text: &str, count: u32) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let first = u32::parse(first).ok()?;
        let last = u32::parse(last).ok()?;
        let point = |slot: u32| Some(ShardKey::Number(slot.into()));
        (first <= last && last < count).then(|| Self {
            start: point(first),
            end: point(last + 1),
        })
    }

    pub fn shown(&self, is_slots: bool) -> String {
        let bound =
            |point: &Option<ShardKey>| point.as_ref().map(ShardKey::to_string).unwrap_or_default();
        match (&self.start, &self.end) {
            (Some(ShardKey::Number(first)), Some(ShardKey::Number(end))) if is_slots => {
                format!("slots {first}-{}", end - 1)
            }
            _ => format!("keys {}..{}", bound(&self.start), bound(&self.end)),
        }
    }

    pub fn holds(&self, point: &Option<ShardKey>) -> bool {
        self.start <= *point && self.ends_after(point)
    }

    fn ends_after(&self, point: &Option<ShardKey>) -> bool {
        self.end.is_none() || self.end > *point
    }
}

/// A span, and the shard that it is given to on a line of the file.
pub struct SpanAssignment {
    pub span: ShardSpan,
    pub shard: usize,
    pub line: u32,
}

/// Claims in the order of their starts.
#[derive(Default)]
pub struct Spans(Vec<SpanAssignment>);

impl Spans {
    pub fn new(mut claims: Vec<SpanAssignment>) -> Self {
        claims.sort_by(|a, b| a.span.start.cmp(&b.span.start));
        Self(claims)
    }

    pub fn claims(&self) -> &[SpanAssignment] {
        &self.0
    }

    /// `None` for a point stands below every key.
    pub fn shard_of(&self, point: &Option<ShardKey>) -> Option<usize> {
        let started = self.0.partition_point(|claim| claim.span.start <= *point);
        self.0[..started]
            .last()
            .filter(|claim| claim.span.ends_after(point))
            .map(|claim| claim.shard)
    }

    pub fn overlap(&self) -> Option<&[SpanAssignment]> {
        self.0
            .windows(2)
            .find(|pair| pair[0].span.ends_after(&pair[1].span.start))
    }

    /// The first stretch that nobody claims: between two claims, or at either end of `whole`.
    pub fn gap(&self, whole: Option<ShardSpan>) -> Option<ShardSpan> {
        let first = self.0.first()?;
        let last = self.0.last()?;
        let whole = whole.unwrap_or_else(|| ShardSpan {
            start: first.span.start.clone(),
            end: last.span.end.clone(),
        });
        let ends = [&whole.start]
            .into_iter()
            .chain(self.0.iter().map(|claim| &claim.span.end));
        let starts = self
            .0
            .iter()
            .map(|claim| &claim.span.start)
            .chain([&whole.end]);
        ends.zip(starts)
            .find(|(end, start)| end != start)
            .map(|(end, start)| ShardSpan {
                start: end.clone(),
                end: start.clone(),
            })
    }
}
