//! Narrows the routes to those that could match, so that a lookup does not grow with their number.
//!
//! A trie over path segments leads to groups, and each group is split again by host or by one exact value.
//! The index rules routes out. Their predicates then decide, unless they ask for nothing but a plain prefix.

use ahash::AHashMap;
use compact_str::CompactString;
use smallvec::SmallVec;

use crate::message::{Request, path};
use crate::predicate::value::Field;
use crate::predicate::{Clue, Predicate};

/// Positions in the table, in rising order.
type Positions = SmallVec<[u32; 4]>;

/// With many routes a lookup's cost is its cache misses, so a node is small and holds the common case inline.
#[derive(Default)]
pub struct Index {
    children: Option<Box<Children>>,
    /// The routes whose shape ends here.
    group: Group,
}

#[derive(Default)]
struct Children {
    by_segment: AHashMap<CompactString, Index>,
    any_segment: Option<Index>,
}

#[derive(Default)]
struct Group {
    others: Positions,
    splits: Option<Box<Splits>>,
}

#[derive(Default)]
struct Splits {
    by_host_ending: AHashMap<CompactString, Positions>,
    by_value: Vec<(Field, AHashMap<CompactString, Positions>)>,
}

impl Index {
    /// Routes must be added in their order.
    pub fn add(&mut self, position: u32, predicates: &[Box<dyn Predicate>]) {
        let mut shapes = vec![Vec::new()];
        let mut other_clue = None;
        for clue in predicates.iter().filter_map(|predicate| predicate.clue()) {
            match clue {
                Clue::Paths(paths) => shapes = paths,
                Clue::HostEndings(_) if other_clue.is_some() => {}
                clue => other_clue = Some(clue),
            }
        }
        for shape in shapes {
            let mut node = &mut *self;
            for segment in shape {
                let children = node.children.get_or_insert_default();
                node = match segment {
                    Some(text) => children.by_segment.entry(text.into()).or_default(),
                    None => children.any_segment.get_or_insert_default(),
                };
            }
            node.group.add(position, other_clue.as_ref());
        }
    }

    /// The first position for which `matches` is true.
    pub fn find(&self, request: &Request, mut matches: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut best = u32::MAX;
        self.walk(path::segments(request.path()), &mut |group| {
            group.candidates(request, &mut |positions| {
                let mut earlier = positions
                    .iter()
                    .copied()
                    .take_while(|&position| position < best);
                best = earlier.find(|&position| matches(position)).unwrap_or(best);
            });
        });
        (best != u32::MAX).then_some(best)
    }

    /// Whether some route's path could match, whatever the rest of the request.
    pub fn has_path(&self, path: &str) -> bool {
        let mut found = false;
        self.walk(path::segments(path), &mut |group| {
            found |= !group.others.is_empty() || group.splits.is_some();
        });
        found
    }

    fn walk<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a str> + Clone,
        visit: &mut impl FnMut(&Group),
    ) {
        if let Some(children) = &self.children
            && let Some(segment) = segments.next()
        {
            if let Some(child) = children.by_segment.get(&*path::decode(segment)) {
                child.walk(segments.clone(), visit);
            }
            if let Some(child) = &children.any_segment {
                child.walk(segments, visit);
            }
        }
        visit(&self.group);
    }
}

impl Group {
    fn add(&mut self, position: u32, clue: Option<&Clue>) {
        match clue {
            Some(Clue::HostEndings(endings)) => {
                let by_ending = &mut self.splits.get_or_insert_default().by_host_ending;
                for ending in endings {
                    by_ending.entry(ending.into()).or_default().push(position);
                }
            }
            Some(&Clue::Equals(field, text)) => {
                let by_value = &mut self.splits.get_or_insert_default().by_value;
                if !by_value.iter().any(|(known, _)| known == field) {
                    by_value.push((field.clone(), AHashMap::new()));
                }
                for (_, values) in by_value.iter_mut().filter(|(known, _)| known == field) {
                    values.entry(text.into()).or_default().push(position);
                }
            }
            _ => self.others.push(position),
        }
    }

    fn candidates(&self, request: &Request, offer: &mut impl FnMut(&[u32])) {
        if let Some(splits) = &self.splits {
            let name = request.ctx.host_name();
            let endings = std::iter::successors(Some(&*name), |name| Some(name.split_once('.')?.1));
            for ending in endings {
                if let Some(positions) = splits.by_host_ending.get(ending) {
                    offer(positions);
                }
            }
            for (field, values) in &splits.by_value {
                field.any_value(request, |value| {
                    if let Some(positions) = values.get(value) {
                        offer(positions);
                    }
                    false
                });
            }
        }
        offer(&self.others);
    }
}
