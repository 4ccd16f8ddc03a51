//! Ranges of numbers for a key, granted by the database. Segments and Redis draw on the same counter, so they never meet.

use std::sync::Arc;

use super::KEY_PREFIX;
use super::error::{IdError, Result};
use super::recovery::Recovery;
use super::settings::RangeSettings;
use crate::store::{Database, Session};

/// Callers choose keys, so a new one is refused once the database has this many.
pub const MAX_KEYS: usize = 10_000;

#[derive(Default)]
pub struct Range {
    pub first: i64,
    pub stride: i64,
    pub count: i64,
}

impl Iterator for Range {
    type Item = i64;

    fn next(&mut self) -> Option<i64> {
        if self.count <= 0 {
            return None;
        }
        let id = self.first;
        self.first += self.stride;
        self.count -= 1;
        Some(id)
    }
}

pub fn check_key(key: &str) -> Result<()> {
    let is_sound = (1..=128).contains(&key.len())
        && key
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
    if is_sound {
        Ok(())
    } else {
        Err(IdError::BadKey)
    }
}

fn counter(key: &str) -> String {
    format!("{KEY_PREFIX}{key}")
}

/// Makes sure that a key goes on at `first` or above.
pub async fn continue_from(session: &mut Session, key: &str, first: i64) -> Result<i64> {
    check_key(key)?;
    let before = session
        .advance_counter(&counter(key), |next| next.max(first))
        .await?;
    Ok(before.max(first))
}

pub struct Ranges {
    pub(super) settings: RangeSettings,
    pub(super) database: Arc<Database>,
    recovery: Arc<Recovery>,
}

impl Ranges {
    pub(super) fn new(
        settings: RangeSettings,
        database: Arc<Database>,
        recovery: Arc<Recovery>,
    ) -> Self {
        Self {
            settings,
            database,
            recovery,
        }
    }

    pub(super) async fn grant(self: &Arc<Self>, key: &str, count: i64) -> Result<Range> {
        let this = self.clone();
        let key = key.to_owned();
        self.database
            .run_to_completion(async move { this.take_range(&key, count).await })
            .await
    }

    /// The counter is the lowest number that was never granted, so a change of start, offset or stride repeats none.
    async fn take_range(&self, key: &str, count: i64) -> Result<Range> {
        let RangeSettings {
            start,
            ref starts,
            offset,
            stride,
            ..
        } = self.settings;
        let name = counter(key);
        let store = self.database.open().await?;
        let skipped = self.recovery.wait(store).await?;
        let ceilings = self.recovery.key_ceilings(store).await?;
        // A key that the database does not know may have been used in what it has lost.
        let start = starts
            .get(key)
            .copied()
            .unwrap_or(start)
            .saturating_add(skipped);
        let mut session = store.write_urgently().await?;
        loop {
            let stored = session.counter(&name).await?;
            if stored.is_none() && session.count_counters(KEY_PREFIX).await? >= MAX_KEYS as i64 {
                session.commit().await?;
                return Err(IdError::TooManyKeys);
            }
            let lowest = stored.unwrap_or(0).max(start).max(ceilings.get(&name));
            let first = lowest.saturating_add((offset - lowest).rem_euclid(stride));
            let count = count.min((i64::MAX - first) / stride);
            if count == 0 {
                return Err(IdError::KeyExhausted);
            }
            let end = first + count * stride;
            if session.move_counter(&name, stored, end).await? {
                session.commit().await?;
                drop(session);
                ceilings.raise([(name, end)].into()).await;
                return Ok(Range {
                    first,
                    stride,
                    count,
                });
            }
        }
    }
}
