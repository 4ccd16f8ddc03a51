//! The most frequent keys, in fixed memory (Misra and Gries). A count is never above the truth.

use std::time::{Duration, Instant};

use ahash::AHashMap;

use crate::message::Key;

const MAX_KEYS: usize = 128;
/// Counts halve this often, so that they tell of the present.
const HALF_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct KeyCount {
    pub shown: Key,
    pub shard: Key,
    pub count: u64,
}

pub struct HotKeys {
    by_hash: AHashMap<u64, KeyCount>,
    halved_at: Instant,
}

impl HotKeys {
    pub fn new(now: Instant) -> Self {
        Self {
            by_hash: AHashMap::new(),
            halved_at: now,
        }
    }

    pub fn count(&mut self, hash: u64, shard: &str, now: Instant, shown: impl FnOnce() -> Key) {
        self.age(now);
        let has_room = self.by_hash.len() < MAX_KEYS;
        match self.by_hash.get_mut(&hash) {
            Some(known) => {
                known.count += 1;
                known.shard = shard.into();
            }
            None if has_room => {
                let first = KeyCount {
                    shown: shown(),
                    shard: shard.into(),
                    count: 1,
                };
                self.by_hash.insert(hash, first);
            }
            None => self.lower(|count| count - 1),
        }
    }

    pub fn hottest(&mut self, count: usize, now: Instant) -> Vec<KeyCount> {
        self.age(now);
        let mut keys: Vec<_> = self.by_hash.values().cloned().collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.count));
        keys.truncate(count);
        keys
    }

    fn age(&mut self, now: Instant) {
        let halvings =
            now.saturating_duration_since(self.halved_at).as_secs() / HALF_LIFE.as_secs();
        if halvings > 0 {
            self.halved_at = now;
            self.lower(|count| count >> halvings.min(63));
        }
    }

    fn lower(&mut self, lowered: impl Fn(u64) -> u64) {
        self.by_hash.retain(|_, key| {
            key.count = lowered(key.count);
            key.count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_of_a_flood_and_then_fades() {
        let now = Instant::now();
        let mut keys = HotKeys::new(now);
        for hash in (0..100_000).map(|turn| if turn % 20 == 19 { 0 } else { turn + 1 }) {
            keys.count(hash, "a", now, || hash.to_string().into());
        }
        let hottest = &keys.hottest(1, now)[0];
        assert!(
            hottest.shown == "0"
                && (4_000..=5_000).contains(&hottest.count)
                && keys.by_hash.len() <= MAX_KEYS
        );
        assert!(keys.hottest(1, now + 20 * HALF_LIFE).is_empty());
    }
}
