//! Sums requests in memory, so that a busy caller takes one row however long the database is down.

use std::borrow::Cow;

use hashbrown::HashTable;

use crate::store::{Batch, Count, Counter, DatabaseError, MAX_COST, Session, UsageRow};
use crate::telemetry::metrics::USAGE_DROPPED;

/// MySQL's columns take 255.
const MAX_NAME_BYTES: usize = 255;
const HASH_DIGITS: usize = 16;

pub struct Amounts {
    pub requests: i64,
    pub refused: i64,
    pub cost: i64,
}

impl Amounts {
    fn add_to(&self, row: &mut UsageRow) {
        row.requests += self.requests;
        row.refused += self.refused;
        row.cost = (row.cost + self.cost).min(MAX_COST);
    }
}

/// A name that some engine could not store is cut, and ends in its hash, so that it still differs from all others.
pub fn stored_name(name: &str) -> Cow<'_, str> {
    if name.len() <= MAX_NAME_BYTES && !name.contains('\0') {
        return name.into();
    }
    let start = name.split('\0').next().unwrap_or_default();
    let start = &start[..start.floor_char_boundary(MAX_NAME_BYTES - HASH_DIGITS - 1)];
    let hash = blake3::hash(name.as_bytes()).to_hex();
    format!("{start}~{}", &hash[..HASH_DIGITS]).into()
}

fn key_of(row: &UsageRow) -> (&str, i32, &str) {
    (&row.consumer, row.day, &row.route)
}

impl Counter<UsageRow> {
    pub(super) fn record(
        &self,
        hasher: &ahash::RandomState,
        consumer: &str,
        day: i32,
        route: &str,
        amounts: Amounts,
    ) {
        let consumer = stored_name(consumer);
        let route = stored_name(route);
        let key = (&*consumer, day, &*route);
        let hash = hasher.hash_one(key);
        self.add(|rows, has_room| {
            if let Some(row) = rows.find_mut(hash, |row| key_of(row) == key) {
                amounts.add_to(row);
                return 0;
            }
            if !has_room {
                USAGE_DROPPED.inc_by((amounts.requests + amounts.refused) as u64);
                return 0;
            }
            let row = UsageRow {
                consumer: consumer.as_ref().into(),
                day,
                route: route.as_ref().into(),
                requests: amounts.requests,
                refused: amounts.refused,
                cost: amounts.cost,
            };
            rows.insert_unique(hash, row, |row| hasher.hash_one(key_of(row)));
            // A table may be half empty.
            2 * size_of::<UsageRow>() + consumer.len() + route.len()
        });
    }
}

impl Count for UsageRow {
    type Buffer = HashTable<Self>;
    type Error = DatabaseError;

    const NAME: &'static str = "counts of usage";
    const MAX_BYTES: usize = 64 << 20;

    /// Several threads may have counted for the same row.
    fn arrange(rows: &mut Vec<Self>) {
        rows.sort_unstable_by(|a, b| key_of(a).cmp(&key_of(b)));
        rows.dedup_by(|later, first| {
            let is_same = key_of(later) == key_of(first);
            if is_same {
                let amounts = Amounts {
                    requests: later.requests,
                    refused: later.refused,
                    cost: later.cost,
                };
                amounts.add_to(first);
            }
            is_same
        });
    }

    async fn write(batch: &Batch<Self>, session: &mut Session) -> Result<(), DatabaseError> {
        session
            .add_usage(batch.writer, batch.number, &batch.events)
            .await?;
        Ok(session.commit().await?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::store::{Database, DatabaseSettings};

    #[test]
    fn with_nothing_written_memory_stops_growing_and_known_callers_still_count() {
        let database = Arc::new(Database::new(DatabaseSettings::default(), None));
        let counter = Counter::<UsageRow>::new(database, String::new());
        let hasher = ahash::RandomState::new();
        let count = |caller: usize| {
            let amounts = Amounts {
                requests: 1,
                refused: 0,
                cost: 0,
            };
            counter.record(&hasher, &format!("{caller:0255}"), 20270131, "api", amounts);
        };
        let callers = UsageRow::MAX_BYTES / MAX_NAME_BYTES;
        (0..callers).for_each(count);
        count(0);
        counter.add(|rows, has_room| {
            assert!(!has_room);
            assert_eq!(USAGE_DROPPED.get() as usize, callers - rows.len());
            assert_eq!(
                rows.iter().map(|row| row.requests).sum::<i64>() as usize,
                rows.len() + 1
            );
            0
        });
    }
}
