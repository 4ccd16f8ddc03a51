//! Which shard a key belongs to. The hashes here are a promise: changing one would lose users' data.

use ahash::AHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::span::{KeyType, ShardKey, Spans};
use crate::upstream::service::balance::Ring;

/// Shards go by their place in `names`.
pub struct ShardMap {
    pub names: Vec<String>,
    pub key_type: KeyType,
    pub layout: ShardLayout,
    /// Single keys, which come before the layout.
    pub directory: AHashMap<ShardKey, usize>,
    /// Where slots or ranges, and single keys, are moving to.
    pub moving_spans: Spans,
    pub moving_keys: AHashMap<ShardKey, usize>,
}

pub enum ShardLayout {
    Hash { slots: u32, owners: Spans },
    Range(Spans),
    Directory { default: Option<usize> },
    Ring(Ring),
}

pub struct Placement {
    pub shard: usize,
    pub slot: Option<u32>,
    pub moving_to: Option<usize>,
}

impl ShardLayout {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Hash { .. } => "hash",
            Self::Range(_) => "range",
            Self::Directory { .. } => "directory",
            Self::Ring(_) => "consistent-hash",
        }
    }
}

impl ShardMap {
    /// `None` if no shard has it.
    pub fn place(&self, key: &ShardKey) -> Option<Placement> {
        let (shard, slot, in_span) = match (self.directory.get(key), &self.layout) {
            (Some(&shard), _) => (shard, None, None),
            (None, ShardLayout::Directory { default }) => ((*default)?, None, None),
            (None, ShardLayout::Ring(ring)) => (ring.walk(hash(key)).next()?, None, None),
            (None, ShardLayout::Range(owners)) => {
                let point = Some(key.clone());
                (
                    owners.shard_of(&point)?,
                    None,
                    self.moving_spans.shard_of(&point),
                )
            }
            (None, ShardLayout::Hash { slots, owners }) => {
                let slot = match key {
                    ShardKey::Number(number) => number.rem_euclid((*slots).into()) as u32,
                    ShardKey::Text(_) => (hash(key) % u64::from(*slots)) as u32,
                };
                let point = Some(ShardKey::Number(slot.into()));
                (
                    owners.shard_of(&point)?,
                    Some(slot),
                    self.moving_spans.shard_of(&point),
                )
            }
        };
        Some(Placement {
            shard,
            slot,
            moving_to: self.moving_keys.get(key).copied().or(in_span),
        })
    }

    pub fn place_text(&self, key: &str) -> Option<Placement> {
        self.place(&self.key_type.point(key)?)
    }
}

pub fn hash(key: &ShardKey) -> u64 {
    match key {
        ShardKey::Text(text) => xxh3_64(text.as_bytes()),
        ShardKey::Number(number) => xxh3_64(itoa::Buffer::new().format(*number).as_bytes()),
    }
}
