//! Who was refused, by minute and limiter: the most refused of each minute, for a day, across the fleet.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

use ahash::AHashMap;
use compact_str::CompactString;
use futures_util::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use thread_local::ThreadLocal;

use crate::message::{Key, LimitLabel};
use crate::redis::{Redis, Script};

const ROWS_A_MINUTE: usize = 200;
const MINUTES_KEPT: i64 = 24 * 60;

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/history.lua")));

/// A row is the limiter, the limit and the key, with tabs between.
type Minute = AHashMap<String, u64>;
type Tally = AHashMap<(usize, Key), (u64, Arc<LimitLabel>)>;

#[derive(Default)]
pub struct History {
    /// Each thread counts by itself, by the address of the limit's label.
    fresh: ThreadLocal<Mutex<Tally>>,
    /// With Redis, only what has not reached it yet.
    minutes: Mutex<BTreeMap<i64, Minute>>,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct Refusals {
    pub minute: Timestamp,
    #[schema(value_type = String)]
    pub limiter: CompactString,
    #[schema(value_type = String)]
    pub limit: CompactString,
    #[schema(value_type = String)]
    pub key: Key,
    pub count: u64,
}

/// Keeps the `most` entries with the highest counts.
fn trim<K: Hash + Eq, V>(map: &mut AHashMap<K, V>, most: usize, count: impl Fn(&V) -> u64) {
    if map.len() > most {
        let mut entries: Vec<_> = map.drain().collect();
        entries.select_nth_unstable_by_key(most, |(_, value)| std::cmp::Reverse(count(value)));
        map.extend(entries.into_iter().take(most));
    }
}

fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

fn redis_key(redis: &Redis, minute: i64) -> String {
    format!("{}:refused:{minute}", redis.settings.key_prefix)
}

async fn fetch(redis: Option<&Redis>, minute: i64) -> Option<Vec<(String, u64)>> {
    let redis = redis?;
    redis
        .command(
            redis::cmd("ZRANGE")
                .arg(redis_key(redis, minute))
                .arg(0)
                .arg(-1)
                .arg("WITHSCORES"),
        )
        .await
}

impl History {
    pub fn record(&self, label: &Arc<LimitLabel>, key: &Key) {
        let mut tally = self.fresh.get_or_default().lock();
        if tally.len() >= 4 * ROWS_A_MINUTE {
            trim(&mut tally, ROWS_A_MINUTE, |(count, _)| *count);
        }
        tally
            .entry((Arc::as_ptr(label).addr(), key.clone()))
            .or_insert_with(|| (0, label.clone()))
            .0 += 1;
    }

    /// Files the threads' counts under the minute of `now`.
    pub fn collect(&self, now: Timestamp) {
        let mut minutes = self.minutes.lock();
        for tally in &self.fresh {
            let counts = std::mem::take(&mut *tally.lock());
            for ((_, key), (count, label)) in counts {
                *minutes
                    .entry(minute_of(now))
                    .or_default()
                    .entry([&*label.name, &label.limit, &key].join("\t"))
                    .or_default() += count;
            }
        }
        if let Some(minute) = minutes.get_mut(&minute_of(now)) {
            trim(minute, ROWS_A_MINUTE, |count| *count);
            minute.shrink_to(ROWS_A_MINUTE);
        }
        minutes.retain(|minute, _| *minute > minute_of(now) - MINUTES_KEPT);
    }

    /// Moves the counts to Redis. Those of a failed call are lost, since it may have been applied.
    pub(crate) async fn send(&self, redis: &Redis) {
        let can_send =
            |minute: &i64, _: &mut Minute| redis.master_of(|| redis_key(redis, *minute)).is_up();
        loop {
            let Some((minute, rows)) = self.minutes.lock().extract_if(.., can_send).next() else {
                return;
            };
            let rows: Vec<_> = rows.into_iter().map(|(row, count)| (count, row)).collect();
            redis
                .eval::<()>(
                    &SCRIPT,
                    &[redis_key(redis, minute)],
                    (ROWS_A_MINUTE, MINUTES_KEPT * 60, rows),
                )
                .await;
        }
    }

    /// The rows of a span of time that `wanted` accepts by limiter and key, oldest first.
    pub async fn read(
        &self,
        span: RangeInclusive<Timestamp>,
        redis: Option<&Redis>,
        wanted: impl Fn(&str, &str) -> bool,
    ) -> Vec<Refusals> {
        let now = Timestamp::now();
        self.collect(now);
        let all: Vec<_> = (minute_of(*span.start()).max(minute_of(now) - MINUTES_KEPT)
            ..=minute_of(now.min(*span.end())))
            .collect();
        let mut found = Vec::new();
        for hour in all.chunks(60) {
            let fetched = join_all(hour.iter().map(|&minute| fetch(redis, minute))).await;
            for (&minute, stored) in hour.iter().zip(fetched) {
                let mut rows: BTreeMap<_, _> = self
                    .minutes
                    .lock()
                    .get(&minute)
                    .cloned()
                    .unwrap_or_default()
                    .into_iter()
                    .collect();
                stored
                    .into_iter()
                    .flatten()
                    .for_each(|(row, count)| *rows.entry(row).or_default() += count);
                found.extend(rows.iter().filter_map(|(row, &count)| {
                    let mut fields = row.rsplitn(3, '\t').map(CompactString::from);
                    let key = fields.next()?;
                    let limit = fields.next()?;
                    let limiter = fields.next()?;
                    let minute = Timestamp::from_second(minute * 60).ok()?;
                    wanted(&limiter, &key).then_some(Refusals {
                        minute,
                        limiter,
                        limit,
                        key,
                        count,
                    })
                }));
            }
        }
        found
    }
}
