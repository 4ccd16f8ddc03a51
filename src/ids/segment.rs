//! IDs from a range in memory. The next range is fetched early, so callers do not wait for the database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::Result;
use super::range::{MAX_KEYS, Range, Ranges, check_key};

/// The step doubles while ranges go faster than this, and halves when one has lasted four times as long.
/// So there are IDs in hand for minutes without the database.
const RANGE_LIFE: Duration = Duration::from_mins(5);
const MAX_STEP: i64 = 100_000_000;

pub struct Segments {
    ranges: Arc<Ranges>,
    by_key: quick_cache::sync::Cache<String, Arc<Sequence>>,
}

pub struct Sequence {
    key: String,
    ranges: Arc<Ranges>,
    held: Mutex<Held>,
    /// The last step and when it was granted. Held while the database is asked.
    last_grant: tokio::sync::Mutex<Option<(i64, Instant)>>,
}

#[derive(Default)]
struct Held {
    current: Range,
    spare: Option<Range>,
    /// The spare is fetched when this many are left.
    fetch_at: i64,
}

impl Segments {
    pub(super) fn new(ranges: Arc<Ranges>) -> Self {
        // It grows as needed, and has room for every key however they fall among its shards.
        Self {
            ranges,
            by_key: quick_cache::sync::Cache::with_weighter(
                16,
                4 * MAX_KEYS as u64,
                quick_cache::UnitWeighter,
            ),
        }
    }

    pub fn of(&self, key: &str) -> Result<Arc<Sequence>> {
        self.by_key.get_or_insert_with(key, || {
            check_key(key)?;
            Ok(Arc::new(Sequence {
                key: key.to_owned(),
                ranges: self.ranges.clone(),
                held: Mutex::default(),
                last_grant: Default::default(),
            }))
        })
    }
}

fn next_step(last: Option<(i64, Duration)>, smallest: i64) -> i64 {
    let step = match last {
        Some((step, lasted)) if lasted < RANGE_LIFE => (step * 2).min(MAX_STEP),
        Some((step, lasted)) if lasted > 4 * RANGE_LIFE => step / 2,
        Some((step, _)) => step,
        None => smallest,
    };
    step.max(smallest)
}

impl Sequence {
    pub async fn next(self: &Arc<Self>) -> Result<i64> {
        loop {
            match self.take() {
                Some(id) => return Ok(id),
                None => Box::pin(self.fetch()).await?,
            }
        }
    }

    fn take(self: &Arc<Self>) -> Option<i64> {
        let held = &mut *self.held.lock();
        if held.current.count == 0 {
            held.current = held.spare.take()?;
            held.fetch_at = held.current.count * 9 / 10;
        }
        if held.current.count <= held.fetch_at {
            // If this fails, it is tried again with half as many left.
            held.fetch_at /= 2;
            let this = self.clone();
            tokio::spawn(async move { this.fetch().await });
        }
        held.current.next()
    }

    async fn fetch(&self) -> Result<()> {
        let mut last_grant = self.last_grant.lock().await;
        if self.held.lock().spare.is_none() {
            let step = next_step(
                last_grant.map(|(step, granted)| (step, granted.elapsed())),
                self.ranges.settings.step,
            );
            let range = self.ranges.grant(&self.key, step).await?;
            self.held.lock().spare = Some(range);
            *last_grant = Some((step, Instant::now()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_step_follows_demand_within_its_bounds() {
        let after = |step, minutes| next_step(Some((step, Duration::from_mins(minutes))), 1000);
        assert_eq!(
            [
                next_step(None, 1000),
                after(4000, 1),
                after(4000, 10),
                after(4000, 30)
            ],
            [1000, 8000, 4000, 2000]
        );
        assert_eq!([after(1000, 30), after(MAX_STEP, 0)], [1000, MAX_STEP]);
    }
}
