//! IDs from a range in memory. The next range is fetched early, so callers do not wait for the database.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::range::{MAX_KEYS, Range, Ranges, check_key};
use crate::api_error::Result;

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
    in_hand: Mutex<InHand>,
    /// The last step and when it was granted. Held while the database is asked.
    demand: tokio::sync::Mutex<Option<(i64, Instant)>>,
}

#[derive(Default)]
struct InHand {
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
            let (in_hand, demand) = Default::default();
            check_key(key).map(|()| {
                Arc::new(Sequence {
                    key: key.to_owned(),
                    ranges: self.ranges.clone(),
                    in_hand,
                    demand,
                })
            })
        })
    }
}

fn next_step(last: Option<(i64, Duration)>, smallest: i64) -> i64 {
    match last {
        Some((step, lasted)) if lasted < RANGE_LIFE => (step * 2).min(MAX_STEP),
        Some((step, lasted)) => {
            if lasted > 4 * RANGE_LIFE {
                step / 2
            } else {
                step
            }
        }
        None => 0,
    }
    .max(smallest)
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
        let hand = &mut *self.in_hand.lock();
        if hand.current.count == 0 {
            hand.current = hand.spare.take()?;
            hand.fetch_at = hand.current.count * 9 / 10;
        }
        if hand.current.count <= hand.fetch_at {
            // If this fails, it is tried again with half as many left.
            hand.fetch_at /= 2;
            let own = self.clone();
            tokio::spawn(async move { own.fetch().await });
        }
        hand.current.next()
    }

    async fn fetch(&self) -> Result<()> {
        let mut demand = self.demand.lock().await;
        if self.in_hand.lock().spare.is_none() {
            let step = next_step(
                demand.map(|(step, granted)| (step, granted.elapsed())),
                self.ranges.settings.step,
            );
            let range = self.ranges.grant(&self.key, step).await?;
            (self.in_hand.lock().spare, *demand) = (Some(range), Some((step, Instant::now())));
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
