//! Every key's state on this node, under one cap on memory.

use compact_str::CompactString;
use hashbrown::HashTable;
use parking_lot::Mutex;

use super::Now;
use super::algorithm::{AlgorithmKind, Limit};
use super::entry::Entry;
use crate::message::Key;
use crate::telemetry::metrics::{LIMITER_BYTES, LIMITER_FORGOTTEN, LIMITER_KEYS};

const SHARDS: usize = 64;
/// A key's place in a table that has just doubled.
const TABLE_BYTES_PER_KEY: usize = 40;

/// Names one bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct BucketId {
    pub kind: AlgorithmKind,
    pub limiter: CompactString,
    pub key: Key,
}

impl BucketId {
    /// Ends the name of a limiter that each node counts for itself, even with Redis.
    pub const PER_NODE_SUFFIX: &str = "@node";

    pub fn is_per_node(&self) -> bool {
        self.limiter.ends_with(Self::PER_NODE_SUFFIX)
    }

    pub fn redis_key(&self, prefix: &str) -> String {
        [prefix, self.kind.tag(), &self.limiter, &self.key].join(":")
    }
}

pub struct Memory {
    shards: Box<[Mutex<Shard>]>,
    hasher: ahash::RandomState,
    shard_cap: usize,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    table: HashTable<(u64, Box<Stored>)>,
    bytes: usize,
    /// Raised when what cannot be forgotten fills the shard, so that it is not searched on every request.
    forget_above: usize,
}

struct Stored {
    slot: BucketId,
    entry: Entry,
}

impl Stored {
    fn size(&self) -> usize {
        let on_heap = |text: &CompactString| {
            if text.is_heap_allocated() {
                text.capacity().next_multiple_of(16)
            } else {
                0
            }
        };
        let names = on_heap(&self.slot.limiter) + on_heap(&self.slot.key);
        size_of::<Self>().next_multiple_of(32)
            + TABLE_BYTES_PER_KEY
            + names
            + self.entry.heap_size()
    }
}

impl Memory {
    /// An eighth of `cap` is left for the allocator's own slack.
    pub fn new(cap: usize) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self {
            shards,
            hasher: ahash::RandomState::new(),
            shard_cap: cap / 8 * 7 / SHARDS,
        }
    }

    fn locate(&self, slot: &BucketId) -> (u64, &Mutex<Shard>) {
        let hash = self.hasher.hash_one(slot);
        // The table uses the lowest and the highest bits.
        (hash, &self.shards[(hash >> 32) as usize % SHARDS])
    }

    /// Runs `work` on the key's entry under `limit`, making the entry if need be.
    pub fn with<T>(
        &self,
        slot: &BucketId,
        limit: &Limit,
        now: Now,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        self.with_any_limit(slot, limit, now, |entry| {
            entry.use_limit(limit, now);
            work(entry)
        })
    }

    /// The same, but an entry that exists keeps the limit that it has.
    pub fn with_any_limit<T>(
        &self,
        slot: &BucketId,
        limit: &Limit,
        now: Now,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        let (hash, shard) = self.locate(slot);
        let shard = &mut *shard.lock();
        if shard.bytes > self.shard_cap.max(shard.forget_above) {
            shard.forget_fullest(self.shard_cap / 8 * 7, now);
            shard.forget_above = shard.bytes + self.shard_cap / 8;
        }
        let mut size_before = 0;
        let place = shard
            .table
            .entry(hash, |(_, stored)| stored.slot == *slot, |(hash, _)| *hash);
        let place = place.and_modify(|(_, stored)| size_before = stored.size());
        let (_, stored) = place
            .or_insert_with(|| {
                (
                    hash,
                    Box::new(Stored {
                        slot: slot.clone(),
                        entry: Entry::new(limit),
                    }),
                )
            })
            .into_mut();
        let result = work(&mut stored.entry);
        shard.bytes = shard.bytes + stored.size() - size_before;
        result
    }

    pub fn with_existing<T>(
        &self,
        slot: &BucketId,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> Option<T> {
        let (hash, shard) = self.locate(slot);
        let shard = &mut *shard.lock();
        let (_, stored) = shard
            .table
            .find_mut(hash, |(_, stored)| stored.slot == *slot)?;
        let size_before = stored.size();
        let result = work(&mut stored.entry);
        shard.bytes = shard.bytes + stored.size() - size_before;
        Some(result)
    }

    /// `visit` must not change an entry's size.
    pub fn for_each(&self, mut visit: impl FnMut(&BucketId, &mut Entry)) {
        for shard in &self.shards {
            shard
                .lock()
                .table
                .iter_mut()
                .for_each(|(_, stored)| visit(&stored.slot, &mut stored.entry));
        }
    }

    /// Drops the idle keys of one shard in each eight, so that all are swept in eight rounds.
    pub fn sweep(&self, round: usize, now: Now) {
        let mut keys = 0;
        let mut bytes = 0;
        for (index, shard) in self.shards.iter().enumerate() {
            let shard = &mut *shard.lock();
            if index % 8 == round % 8 {
                shard.drop_idle(now);
            }
            (keys, bytes) = (keys + shard.table.len(), bytes + shard.bytes);
        }
        LIMITER_KEYS.set(keys as i64);
        LIMITER_BYTES.set(bytes as i64);
    }

    pub fn keys(&self) -> usize {
        self.shards
            .iter()
            .map(|shard| shard.lock().table.len())
            .sum()
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().bytes).sum()
    }
}

impl Shard {
    /// Forgets the buckets with the least used first, so that a flood of new keys cannot refill a drained one.
    fn forget_fullest(&mut self, target: usize, now: Now) {
        let scored = self.table.drain().map(|(hash, mut stored)| {
            (
                stored.entry.share_used(now).unwrap_or(f64::INFINITY),
                hash,
                stored,
            )
        });
        let mut scored: Vec<_> = scored.collect();
        scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for (used, hash, stored) in scored {
            if self.bytes > target && used.is_finite() {
                self.bytes -= stored.size();
                LIMITER_FORGOTTEN.inc_by((used > 0.0).into());
            } else {
                self.table
                    .insert_unique(hash, (hash, stored), |(hash, _)| *hash);
            }
        }
    }

    fn drop_idle(&mut self, now: Now) {
        let idle = self
            .table
            .extract_if(|(_, stored)| stored.entry.is_idle(now));
        self.bytes -= idle.map(|(_, stored)| stored.size()).sum::<usize>();
        if self.table.len() * 4 < self.table.capacity() {
            self.table.shrink_to_fit(|(hash, _)| *hash);
        }
    }
}
