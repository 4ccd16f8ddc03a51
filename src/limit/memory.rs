//! Every key's state on this node, under one maximum size.

use compact_str::CompactString;
use hashbrown::{HashTable, hash_table};
use parking_lot::Mutex;

use super::algorithm::{AlgorithmKind, Limit};
use super::clock::Now;
use super::entry::Entry;
use crate::message::Key;
use crate::telemetry::metrics::{LIMITER_BYTES, LIMITER_FORGOTTEN, LIMITER_KEYS};

const SHARDS: usize = 64;
/// It takes this many rounds to sweep every shard.
const SWEEP_ROUNDS: usize = 8;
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
    max_shard_bytes: usize,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard {
    /// Each with its hash.
    table: HashTable<(u64, Box<Stored>)>,
    bytes: usize,
    /// Raised when what cannot be evicted fills the shard, so that it is not searched on every request.
    evict_above: usize,
}

struct Stored {
    id: BucketId,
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
        let names = on_heap(&self.id.limiter) + on_heap(&self.id.key);
        size_of::<Self>().next_multiple_of(32)
            + TABLE_BYTES_PER_KEY
            + names
            + self.entry.heap_size()
    }
}

impl Memory {
    /// An eighth of `max_bytes` is left for the allocator's own slack.
    pub fn new(max_bytes: usize) -> Self {
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self {
            shards,
            hasher: ahash::RandomState::new(),
            max_shard_bytes: max_bytes / 8 * 7 / SHARDS,
        }
    }

    fn locate(&self, id: &BucketId) -> (u64, &Mutex<Shard>) {
        let hash = self.hasher.hash_one(id);
        // The table uses the lowest and the highest bits.
        (hash, &self.shards[(hash >> 32) as usize % SHARDS])
    }

    /// Runs `work` on the key's entry under `limit`, making the entry if need be.
    pub fn with<T>(
        &self,
        id: &BucketId,
        limit: &Limit,
        now: Now,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        self.with_any_limit(id, limit, now, |entry| {
            entry.use_limit(limit, now);
            work(entry)
        })
    }

    /// The same, but an entry that exists keeps the limit that it has.
    pub fn with_any_limit<T>(
        &self,
        id: &BucketId,
        limit: &Limit,
        now: Now,
        work: impl FnOnce(&mut Entry) -> T,
    ) -> T {
        let (hash, shard) = self.locate(id);
        let shard = &mut *shard.lock();
        if shard.bytes > self.max_shard_bytes.max(shard.evict_above) {
            // Evicting down to seven eighths makes the sorting rare.
            shard.evict_least_used(self.max_shard_bytes / 8 * 7, now);
            shard.evict_above = shard.bytes + self.max_shard_bytes / 8;
        }
        let place = shard
            .table
            .entry(hash, |(_, stored)| stored.id == *id, |(hash, _)| *hash);
        let mut size_before = 0;
        let (_, stored) = match place {
            hash_table::Entry::Occupied(place) => {
                size_before = place.get().1.size();
                place.into_mut()
            }
            hash_table::Entry::Vacant(place) => {
                let stored = Box::new(Stored {
                    id: id.clone(),
                    entry: Entry::new(limit),
                });
                place.insert((hash, stored)).into_mut()
            }
        };
        let result = work(&mut stored.entry);
        shard.bytes = shard.bytes + stored.size() - size_before;
        result
    }

    pub fn with_existing<T>(&self, id: &BucketId, work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let (hash, shard) = self.locate(id);
        let shard = &mut *shard.lock();
        let (_, stored) = shard.table.find_mut(hash, |(_, stored)| stored.id == *id)?;
        let size_before = stored.size();
        let result = work(&mut stored.entry);
        shard.bytes = shard.bytes + stored.size() - size_before;
        Some(result)
    }

    /// `visit` must not change an entry's size.
    pub fn for_each(&self, mut visit: impl FnMut(&BucketId, &mut Entry)) {
        for shard in &self.shards {
            for (_, stored) in shard.lock().table.iter_mut() {
                visit(&stored.id, &mut stored.entry);
            }
        }
    }

    /// Drops the idle keys of the shards whose turn it is.
    pub fn sweep(&self, round: usize, now: Now) {
        let mut keys = 0;
        let mut bytes = 0;
        for (index, shard) in self.shards.iter().enumerate() {
            let shard = &mut *shard.lock();
            if index % SWEEP_ROUNDS == round % SWEEP_ROUNDS {
                shard.drop_idle(now);
            }
            keys += shard.table.len();
            bytes += shard.bytes;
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
    /// Evicts the least used buckets first, so that a flood of new keys cannot refill a drained one.
    fn evict_least_used(&mut self, target: usize, now: Now) {
        let mut scored = Vec::with_capacity(self.table.len());
        for (hash, mut stored) in self.table.drain() {
            let used = stored.entry.fraction_used(now).unwrap_or(f64::INFINITY);
            scored.push((used, hash, stored));
        }
        scored.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for (used, hash, stored) in scored {
            if self.bytes > target && used.is_finite() {
                self.bytes -= stored.size();
                if used > 0.0 {
                    LIMITER_FORGOTTEN.inc();
                }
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
