//! What would move if one map of shards took the place of another.

use std::collections::{BTreeMap, BTreeSet};

use super::map::{ShardLayout, ShardMap};
use super::span::{ShardKey, ShardSpan, Spans};

/// Keys made up to compare two hashes. A share is then right to about 0.2%.
const SAMPLE: u32 = 200_000;
const NOWHERE: &str = "(no shard)";

/// From one shard to another.
type Move<'a> = (&'a str, &'a str);

struct MovedSpan<'a> {
    from: &'a str,
    to: &'a str,
    span: ShardSpan,
    /// How many keys or slots it holds, or 0 if they cannot be counted.
    width: f64,
}

pub struct Diff<'a> {
    old: &'a ShardMap,
    new: &'a ShardMap,
}

fn name(map: &ShardMap, shard: Option<usize>) -> &str {
    shard.map_or(NOWHERE, |shard| &map.names[shard])
}

impl<'a> Diff<'a> {
    pub fn new(old: &'a ShardMap, new: &'a ShardMap) -> Self {
        Self { old, new }
    }

    /// A summary, and then a line for each move. `keys` are real ones to judge by.
    pub fn lines(&self, keys: Option<&[&str]>) -> Vec<String> {
        let old = self.old;
        let new = self.new;
        let mut lines = match (keys, &old.layout, &new.layout) {
            (Some(keys), ..) => {
                self.by_keys(keys.iter(), &format!("of the {} keys given", keys.len()))
            }
            (
                _,
                ShardLayout::Hash { slots, owners },
                ShardLayout::Hash {
                    slots: new_slots,
                    owners: new_owners,
                },
            ) if slots == new_slots && old.key_type == new.key_type => {
                self.by_spans(owners, new_owners, true)
            }
            (_, ShardLayout::Range(owners), ShardLayout::Range(new_owners))
                if old.key_type == new.key_type =>
            {
                self.by_spans(owners, new_owners, false)
            }
            (
                _,
                ShardLayout::Directory { default },
                ShardLayout::Directory {
                    default: new_default,
                },
            ) => match (name(old, *default), name(new, *new_default)) {
                (from, to) if from == to => {
                    vec!["keys that are in neither directory stay".to_owned()]
                }
                (from, to) => vec![format!(
                    "keys that are in neither directory move: {from} -> {to}"
                )],
            },
            _ => self.by_keys(
                (0..SAMPLE).map(|key| key.to_string()),
                &format!("of the keys 0 to {}", SAMPLE - 1),
            ),
        };
        let listed: BTreeSet<_> = old
            .directory
            .keys()
            .chain(new.directory.keys())
            .map(ShardKey::to_string)
            .collect();
        lines.extend(listed.iter().filter_map(|key| {
            self.move_of(key)
                .map(|(from, to)| format!("  {from} -> {to}: key {key}"))
        }));
        lines
    }

    fn move_of(&self, key: &str) -> Option<Move<'a>> {
        let [from, to] =
            [self.old, self.new].map(|map| name(map, map.place_text(key).map(|place| place.shard)));
        (from != to).then_some((from, to))
    }

    fn by_keys(
        &self,
        keys: impl ExactSizeIterator<Item = impl AsRef<str>>,
        basis: &str,
    ) -> Vec<String> {
        let total = keys.len().max(1) as f64;
        let mut moves = BTreeMap::<Move, f64>::new();
        for way in keys.filter_map(|key| self.move_of(key.as_ref())) {
            *moves.entry(way).or_default() += 1.0 / total;
        }
        let each = moves
            .iter()
            .map(|((from, to), share)| format!("  {from} -> {to}: {}", percent(*share)));
        [format!("{} {basis} move", percent(moves.values().sum()))]
            .into_iter()
            .chain(each)
            .collect()
    }

    /// Cuts both maps at every bound of either, so that each piece has one owner before and one after.
    fn by_spans(&self, old: &Spans, new: &Spans, is_slots: bool) -> Vec<String> {
        let spans = || {
            old.claims()
                .iter()
                .chain(new.claims())
                .map(|claim| &claim.span)
        };
        let bounds: BTreeSet<_> = spans()
            .flat_map(|span| [&span.start, &span.end])
            .flatten()
            .cloned()
            .collect();
        let starts = || [None].into_iter().chain(bounds.iter().cloned().map(Some));
        let mut total = Some(0.0);
        let mut moves = Vec::new();
        for (start, end) in starts().zip(starts().skip(1).chain([None])) {
            let from = name(self.old, old.shard_of(&start));
            let to = name(self.new, new.shard_of(&start));
            let width = match (&start, &end) {
                _ if from == NOWHERE && to == NOWHERE => Some(0.0),
                (Some(ShardKey::Number(start)), Some(ShardKey::Number(end))) => {
                    Some(end.abs_diff(*start) as f64)
                }
                _ => None,
            };
            total = total.zip(width).map(|(total, width)| total + width);
            if from != to {
                moves.push(MovedSpan {
                    from,
                    to,
                    span: ShardSpan { start, end },
                    width: width.unwrap_or_default(),
                });
            }
        }
        let summary = match total.or(moves.is_empty().then_some(1.0)) {
            Some(total) => format!(
                "{} of keys move",
                percent(moves.iter().map(|moved| moved.width).sum::<f64>() / total)
            ),
            None => "these ranges move; for their share, give real keys with --keys".to_owned(),
        };
        let line = |MovedSpan {
                        from,
                        to,
                        span,
                        width,
                    }: &MovedSpan| {
            let share = total
                .map(|total| format!("{}, ", percent(width / total)))
                .unwrap_or_default();
            format!("  {from} -> {to}: {share}{}", span.shown(is_slots))
        };
        [summary]
            .into_iter()
            .chain(moves.iter().map(line))
            .collect()
    }
}

fn percent(share: f64) -> String {
    // An empty sum is -0.
    format!("{:.1}%", share.abs() * 100.0)
}
