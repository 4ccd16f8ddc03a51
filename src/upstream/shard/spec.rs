//! Reads a service that has `shards`, and refuses a map that would leave a key in doubt.

use std::num::NonZeroU32;

use ahash::AHashMap;

use super::map::{ShardLayout, ShardMap};
use super::span::{KeyType, ShardKey, ShardSpan, SpanAssignment, Spans};
use crate::config::{FromText, Node, RequestSettings, Section, Size, choice, suggest};
use crate::message::KeySpec;
use crate::upstream::service::balance::Ring;
use crate::upstream::service::spec::{Weight, read_key};

const DEFAULT_SLOTS: u32 = 1024;

pub struct ShardSpec {
    pub key: KeySpec,
    pub map: ShardMap,
    /// In the order of the map's names.
    pub(super) shards: Vec<ShardEntry>,
    pub(super) max_migrated_body_size: usize,
    /// The keys are no secret, so the admin API may show them.
    pub(super) shows_keys: bool,
}

pub(super) struct ShardEntry {
    pub line: u32,
    /// The service that takes its reads.
    pub replicas: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sharding {
    Hash,
    Range,
    Directory,
    Ring,
}

impl FromText for Sharding {
    const EXPECTED: &str = "hash, range, directory or consistent-hash";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("hash", Self::Hash),
                ("range", Self::Range),
                ("directory", Self::Directory),
                ("consistent-hash", Self::Ring),
            ],
        )
    }
}

struct ShardReader<'a> {
    title: String,
    service: &'a Section<'a>,
    sharding: Sharding,
    key_type: KeyType,
    slots: u32,
    names: Vec<String>,
}

impl ShardSpec {
    pub(in crate::upstream) fn read(
        name: &str,
        service: &Section,
        settings: &RequestSettings,
    ) -> Option<Self> {
        let key = read_key(service, settings);
        let sharding = service.or("sharding", Sharding::Hash);
        let slots = match sharding {
            Sharding::Hash => service
                .optional("slots")
                .map_or(DEFAULT_SLOTS, NonZeroU32::get),
            _ => DEFAULT_SLOTS,
        };
        let default_key_type = match sharding {
            Sharding::Range => KeyType::Number,
            _ => KeyType::Text,
        };
        let key_type = service.or("key-type", default_key_type);
        let mut reader = ShardReader {
            title: format!("services.{name}"),
            service,
            sharding,
            key_type,
            slots,
            names: Vec::new(),
        };
        let mut shards = Vec::new();
        let mut claims = Vec::new();
        let mut weights = Vec::new();
        for node in service.node("shards").map(Node::items).unwrap_or_default() {
            let entry = reader.shard_entry(node);
            let name: String = entry.required("service").unwrap_or_default();
            if reader.names.contains(&name) {
                entry
                    .error("service", format!("`{name}` is listed twice"))
                    .hint("give one entry all that it holds");
            }
            claims.extend(reader.claims(&entry, shards.len()));
            if sharding == Sharding::Ring {
                weights.push((name.clone(), entry.or("weight", Weight(1.0)).0));
            }
            shards.push(ShardEntry {
                line: node.line,
                replicas: entry.optional("replicas"),
            });
            reader.names.push(name);
        }
        let layout = reader.layout(Spans::new(claims), &weights);
        let directory = reader.directory();
        let (moving_spans, moving_keys) = reader.moves();
        let map = ShardMap {
            names: reader.names,
            key_type,
            layout,
            directory,
            moving_spans,
            moving_keys,
        };
        check_moves(&map, service);
        let max_migrated_body_size = service.or("max-body-size", Size(1 << 20)).0;
        let shows_keys = service.or("show-keys", false);
        Some(Self {
            key: key?,
            map,
            shards,
            max_migrated_body_size,
            shows_keys,
        })
    }
}

impl<'a> ShardReader<'a> {
    /// A shard that needs nothing more may be written as its name.
    fn shard_entry(&self, node: &'a Node) -> Section<'a> {
        let title = format!("{}.shards", self.title);
        let report = self.service.report();
        if node.text().is_none() {
            return Section::of(title, node, report);
        }
        let mut entry = Section::empty(title, node.line, report);
        entry.set("service", node);
        entry
    }

    fn claims(&self, entry: &Section, shard: usize) -> Vec<SpanAssignment> {
        let (key, form) = match self.sharding {
            Sharding::Hash => (
                "slots",
                format!(
                    "write it like `0-511` or `7`, with slots below {}",
                    self.slots
                ),
            ),
            Sharding::Range => (
                "range",
                "write it like `..100`, `100..200` or `200..`; text needs `key-type: text`".into(),
            ),
            Sharding::Directory | Sharding::Ring => return Vec::new(),
        };
        let claim = |text: String| {
            let is_slots = self.sharding == Sharding::Hash;
            let span = if is_slots {
                ShardSpan::of_slots(&text, self.slots)
            } else {
                ShardSpan::of_keys(&text, self.key_type)
            };
            if span.is_none() {
                entry
                    .error(key, format!("`{key}` cannot be `{text}`"))
                    .hint(&form);
            }
            Some(SpanAssignment {
                span: span?,
                shard,
                line: entry.line_of(key),
            })
        };
        entry
            .or(key, Vec::new())
            .into_iter()
            .filter_map(claim)
            .collect()
    }

    fn layout(&self, owners: Spans, weights: &[(String, f64)]) -> ShardLayout {
        let is_slots = self.sharding == Sharding::Hash;
        if !self.report_overlap(&owners) {
            let all_slots = is_slots
                .then(|| ShardSpan::of_slots(&format!("0-{}", self.slots - 1), self.slots))
                .flatten();
            if let Some(gap) = owners.gap(all_slots) {
                let message = format!("no shard has {}", gap.shown(is_slots));
                self.service
                    .error("shards", message)
                    .hint("give them to one shard");
            }
        }
        let (lacking, layout) = match self.sharding {
            Sharding::Hash => (
                owners.claims().is_empty().then_some("`slots`"),
                ShardLayout::Hash {
                    slots: self.slots,
                    owners,
                },
            ),
            Sharding::Range => (
                owners.claims().is_empty().then_some("a `range`"),
                ShardLayout::Range(owners),
            ),
            Sharding::Ring => (
                weights
                    .iter()
                    .all(|(_, weight)| *weight == 0.0)
                    .then_some("a `weight`"),
                ShardLayout::Ring(Ring::new(weights)),
            ),
            Sharding::Directory => {
                let default = self
                    .service
                    .node("default")
                    .and_then(|node| self.shard(self.service, "default", node));
                (
                    self.names.is_empty().then_some("a `service`"),
                    ShardLayout::Directory { default },
                )
            }
        };
        if let Some(what) = lacking {
            self.service
                .error("shards", format!("no shard has {what}"))
                .hint("say which keys each shard holds");
        }
        layout
    }

    fn report_overlap(&self, spans: &Spans) -> bool {
        let Some([first, second]) = spans.overlap() else {
            return false;
        };
        let shown = |claim: &SpanAssignment| {
            format!(
                "{} of `{}`",
                claim.span.shown(self.sharding == Sharding::Hash),
                self.names[claim.shard]
            )
        };
        let message = format!("{}: {} overlap {}", self.title, shown(second), shown(first));
        self.service
            .report()
            .error(second.line, message)
            .hint("give each to one shard only");
        true
    }

    /// The shard that `node` names.
    fn shard(&self, section: &Section, key: &str, node: &Node) -> Option<usize> {
        let name: String = section.convert(key, node)?;
        let shard = self.names.iter().position(|known| *known == name);
        if shard.is_none() {
            let hint = suggest(&name, self.names.iter().map(String::as_str));
            section
                .report()
                .error(
                    node.line,
                    format!("{}: `{name}` is not among the `shards`", self.title),
                )
                .hint(hint);
        }
        shard
    }

    /// The key is left out of messages, since it may be a secret.
    fn add_key(&self, keys: &mut AHashMap<ShardKey, usize>, text: &str, shard: usize, line: u32) {
        let mistake = match self.key_type.point(text).map(|key| keys.insert(key, shard)) {
            Some(None) => return,
            Some(Some(_)) => "is listed twice",
            None => "does not fit the `key-type`",
        };
        self.service
            .report()
            .error(line, format!("{}: a key here {mistake}", self.title));
    }

    fn directory(&self) -> AHashMap<ShardKey, usize> {
        let mut keys = AHashMap::new();
        for (key, node) in self.service.section("directory").named() {
            if let Some(shard) = self.shard(self.service, "directory", node) {
                self.add_key(&mut keys, key, shard, node.line);
            }
        }
        keys
    }

    fn moves(&self) -> (Spans, AHashMap<ShardKey, usize>) {
        let mut claims = Vec::new();
        let mut keys = AHashMap::new();
        for node in self
            .service
            .node("migrate")
            .map(Node::items)
            .unwrap_or_default()
        {
            let entry = Section::of(
                format!("{}.migrate", self.title),
                node,
                self.service.report(),
            );
            let to = entry
                .required::<String>("to")
                .and_then(|_| self.shard(&entry, "to", entry.node("to")?));
            let spans = self.claims(&entry, to.unwrap_or(0));
            let listed = entry.or("keys", Vec::<String>::new());
            if !["slots", "range", "keys"].iter().any(|key| entry.has(key)) {
                entry
                    .error("to", "nothing is named to move")
                    .hint("add `slots`, `range` or `keys`");
            }
            let Some(to) = to else { continue };
            claims.extend(spans);
            for key in &listed {
                self.add_key(&mut keys, key, to, entry.line_of("keys"));
            }
        }
        let spans = Spans::new(claims);
        self.report_overlap(&spans);
        (spans, keys)
    }
}

/// A move to the shard that has the key already would apply each write twice.
fn check_moves(map: &ShardMap, service: &Section) {
    let stays = |claim: &SpanAssignment| {
        let (ShardLayout::Hash { owners, .. } | ShardLayout::Range(owners)) = &map.layout else {
            return false;
        };
        let starts_inside =
            |own: &SpanAssignment| own.shard == claim.shard && claim.span.holds(&own.span.start);
        owners.shard_of(&claim.span.start) == Some(claim.shard)
            || owners.claims().iter().any(starts_inside)
    };
    let key_stays =
        |(key, to): (&ShardKey, &usize)| map.place(key).is_some_and(|place| place.shard == *to);
    if map.moving_spans.claims().iter().any(stays) || map.moving_keys.iter().any(key_stays) {
        let hint =
            "once a move is done, remove it, or turn it round to keep the old shard up to date";
        service
            .error("migrate", "`migrate` moves keys to the shard that has them")
            .hint(hint);
    }
}
