//! Narrows the rules to those that could match a path, so that a request's cost does not grow with their number.

use ahash::AHashMap;
use compact_str::CompactString;
use smallvec::SmallVec;

use super::rule::Rule;
use crate::message::path;

/// Positions in the list of rules.
type Positions = SmallVec<[u16; 16]>;

/// A trie over folded segments, so it serves the exact reading of a path and the lenient one alike.
#[derive(Default)]
pub struct Index {
    by_segment: AHashMap<CompactString, Index>,
    any_segment: Option<Box<Index>>,
    /// The rules whose leading segments end here.
    rules: Vec<u16>,
}

impl Index {
    pub fn of(rules: &[Rule]) -> Self {
        let mut index = Self::default();
        for (position, rule) in (0..).zip(rules) {
            if rule.paths.is_empty() {
                index.rules.push(position);
            }
            for path in &rule.paths {
                index.add(position, &path.exact.shape());
            }
        }
        index
    }

    fn add(&mut self, position: u16, shape: &[Option<&str>]) {
        match shape {
            // The lenient reading has no trailing slash.
            [] | [Some("")] => self.rules.push(position),
            [Some(text), rest @ ..] => {
                let folded = CompactString::new(path::fold(&path::encode_segment(text)));
                self.by_segment
                    .entry(folded)
                    .or_default()
                    .add(position, rest);
            }
            [None, rest @ ..] => self.any_segment.get_or_insert_default().add(position, rest),
        }
    }

    /// In the order of the rules.
    pub fn candidates(&self, path: &str) -> Positions {
        let mut found = Positions::new();
        self.walk(path::segments(path), &mut found);
        found.sort_unstable();
        found.dedup();
        found
    }

    fn walk<'a>(&self, mut segments: impl Iterator<Item = &'a str> + Clone, found: &mut Positions) {
        found.extend_from_slice(&self.rules);
        let Some(segment) = segments.next() else {
            return;
        };
        if !self.by_segment.is_empty()
            && let Some(child) = self.by_segment.get(&*path::fold(segment))
        {
            child.walk(segments.clone(), found);
        }
        if let Some(child) = &self.any_segment {
            child.walk(segments, found);
        }
    }
}
