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

const ROWS_PER_MINUTE: usize = 200;
const MINUTES_KEPT: i64 = 24 * 60;

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../lua/history.lua")));

/// A row is the limiter, the limit and the key, with tabs between.
type Minute = AHashMap<String, u64>;
/// By the address of the limit's label, and the key.
type ThreadCounts = AHashMap<(usize, Key), Counted>;

struct Counted {
    count: u64,
    label: Arc<LimitLabel>,
}

#[derive(Default)]
pub struct History {
    /// Each thread counts by itself.
    fresh: ThreadLocal<Mutex<ThreadCounts>>,
    /// With Redis, only what has not reached it yet.
    minutes: Mutex<BTreeMap<i64, Minute>>,
}

#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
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

/// The refusals of a span of time.
pub struct HistoryRows {
    /// The oldest first.
    pub rows: Vec<Refusals>,
    pub start: Timestamp,
    /// False if Redis did not answer for every minute.
    pub is_complete: bool,
    /// Some minute had more keys than are kept.
    pub is_trimmed: bool,
}

/// Keeps the `max` entries with the highest counts.
pub(super) fn trim<K: Hash + Eq, V>(
    map: &mut AHashMap<K, V>,
    max: usize,
    count: impl Fn(&V) -> u64,
) {
    if map.len() > max {
        let mut entries: Vec<_> = map.drain().collect();
        entries.select_nth_unstable_by_key(max, |(_, value)| std::cmp::Reverse(count(value)));
        map.extend(entries.into_iter().take(max));
    }
}

pub(super) fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

fn redis_key(redis: &Redis, minute: i64) -> String {
    format!("{}:refused:{minute}", redis.settings.key_prefix)
}

async fn fetch(redis: Option<&Redis>, minute: i64) -> Option<Vec<(String, u64)>> {
    let Some(redis) = redis else {
        return Some(Vec::new());
    };
    let mut range = redis::cmd("ZRANGE");
    range
        .arg(redis_key(redis, minute))
        .arg(0)
        .arg(-1)
        .arg("WITHSCORES");
    redis.command(&range).await
}

impl History {
    pub fn record(&self, label: &Arc<LimitLabel>, key: &Key) {
        let mut counts = self.fresh.get_or_default().lock();
        if counts.len() >= 4 * ROWS_PER_MINUTE {
            trim(&mut counts, ROWS_PER_MINUTE, |counted| counted.count);
        }
        let id = (Arc::as_ptr(label).addr(), key.clone());
        let counted = counts.entry(id).or_insert_with(|| Counted {
            count: 0,
            label: label.clone(),
        });
        counted.count += 1;
    }

    /// Files the threads' counts under the minute of `now`.
    pub fn collect(&self, now: Timestamp) {
        let mut minutes = self.minutes.lock();
        for counts in &self.fresh {
            let counts = std::mem::take(&mut *counts.lock());
            for ((_, key), Counted { count, label }) in counts {
                let row = [&*label.name, &label.limit, &key].join("\t");
                let minute = minutes.entry(minute_of(now)).or_default();
                *minute.entry(row).or_default() += count;
            }
        }
        if let Some(minute) = minutes.get_mut(&minute_of(now)) {
            trim(minute, ROWS_PER_MINUTE, |count| *count);
            minute.shrink_to(ROWS_PER_MINUTE);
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
            let keys = [redis_key(redis, minute)];
            let arguments = (ROWS_PER_MINUTE, MINUTES_KEPT * 60, rows);
            redis.eval::<()>(&SCRIPT, &keys, arguments).await;
        }
    }

    pub async fn read(
        &self,
        span: RangeInclusive<Timestamp>,
        redis: Option<&Redis>,
    ) -> HistoryRows {
        let now = Timestamp::now();
        self.collect(now);
        let first = minute_of(*span.start()).max(minute_of(now) - MINUTES_KEPT);
        let last = minute_of(now.min(*span.end()));
        let all: Vec<_> = (first..=last).collect();
        let mut found = HistoryRows {
            rows: Vec::new(),
            start: *span.start(),
            is_complete: true,
            is_trimmed: false,
        };
        for hour in all.chunks(60) {
            let fetched = join_all(hour.iter().map(|&minute| fetch(redis, minute))).await;
            for (&minute, stored) in hour.iter().zip(fetched) {
                found.is_complete &= stored.is_some();
                let unsent = self.minutes.lock().get(&minute).cloned();
                let mut rows = BTreeMap::from_iter(unsent.unwrap_or_default());
                for (row, count) in stored.unwrap_or_default() {
                    *rows.entry(row).or_default() += count;
                }
                found.is_trimmed |= rows.len() >= ROWS_PER_MINUTE;
                let parsed = rows
                    .iter()
                    .filter_map(|(row, &count)| Refusals::parse(minute, row, count));
                found.rows.extend(parsed);
            }
        }
        found
    }
}

impl Refusals {
    fn parse(minute: i64, row: &str, count: u64) -> Option<Self> {
        let mut fields = row.rsplitn(3, '\t').map(CompactString::from);
        let key = fields.next()?;
        let limit = fields.next()?;
        let limiter = fields.next()?;
        Some(Self {
            minute: Timestamp::from_second(minute * 60).ok()?,
            limiter,
            limit,
            key,
            count,
        })
    }
}
