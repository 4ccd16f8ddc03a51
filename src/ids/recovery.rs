//! Keeps IDs unique when the database goes back, as it does in a restore or a failover to a replica that was behind.
//!
//! There are three defences, since any gateway that saw what was lost may be gone:
//!
//! 1. **Raise.** Each gateway remembers the highest counters that it has seen, and raises any that stand lower.
//! 2. **Wait.** A server that has a new fingerprint, or that nobody has checked for some seconds, may have gone back.
//!    Nothing new is granted until the running gateways have had time to raise their counters.
//! 3. **Skip.** With a new fingerprint, every key skips as many IDs as could have been used since the last check.
//!
//! # States
//!
//! Every running gateway checks the database once a second, and records the time in its stored [`History`].
//! [`next_history`] is the whole state machine.
//!
//! | State | In the history | Entered when | New ranges and worker ids |
//! |---|---|---|---|
//! | Normal | `wait_until` has passed | the wait is over | are granted |
//! | Waiting | `wait_until` is ahead | no check was recorded for 3 s | wait 2.5 s |
//! | Waiting to skip | `lost_since` is set too | the fingerprint is new | wait 2.5 s, and then every key skips |
//!
//! # Example
//!
//! A backup from 12:00:00 has `order` at 5,000. Gateways go on to issue up to 9,000, and then all is lost.
//!
//! | Time | What happens | `order` |
//! |---|---|---|
//! | 12:01:40 | The backup is restored. A new gateway finds a new fingerprint, sets `lost_since` to 12:00:00, and waits. | 5,000 |
//! | 12:01:41 | If an old gateway is still running, it raises the counter to what it remembers. Here none is. | 5,000 |
//! | 12:01:42.5 | The wait ends. 102.5 s are unaccounted for, plus a margin of 10 s, at a million IDs a second. | 112,505,000 |

use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::KEY_PREFIX;
use super::ceilings::{Ceilings, Values};
use super::error::Result;
use super::settings::RangeSettings;
use crate::store::{Database, History, Observation, Store};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A file cannot go back under its gateway, so a check only records the time.
const FILE_CHECK_INTERVAL: Duration = Duration::from_mins(1);
/// A check is recorded unless another was this recently.
const RECORD_AFTER_MS: i64 = 900;
/// A running gateway leaves no longer gap between its records.
const MAX_SILENCE_MS: i64 = 3000;
/// Time for every running gateway to connect again and check twice.
const WAIT_MS: i64 = 2500;
/// Covers a burst just after the last check, and ranges that were taken whole but hardly used.
const MARGIN_MS: i64 = 10_000;
const MAX_FINGERPRINTS: usize = 16;

pub struct Recovery {
    /// How far a counter moves for each second that was lost.
    skip_per_second: i64,
    key_ceilings: OnceCell<Ceilings>,
}

impl Recovery {
    pub fn new(settings: &RangeSettings) -> Self {
        // A counter moves by whole ranges, however few IDs are used. A gateway that starts takes one, and soon the next.
        let per_second = if settings.restore_skip == 0 {
            0
        } else {
            settings.restore_skip.max(3 * settings.step)
        };
        Self {
            skip_per_second: per_second.saturating_mul(settings.stride),
            key_ceilings: OnceCell::new(),
        }
    }

    pub async fn key_ceilings(&self, store: &Store) -> Result<&Ceilings> {
        self.key_ceilings
            .get_or_try_init(|| Ceilings::load("ids", store))
            .await
    }

    /// Returns once new IDs may be granted, with the number that every key has skipped.
    pub async fn wait(&self, store: &Store) -> Result<i64> {
        loop {
            let (history, now) = self.check(store).await?;
            if now >= history.wait_until {
                return Ok(history.skipped);
            }
            tokio::time::sleep(Duration::from_millis(history.wait_until.abs_diff(now))).await;
        }
    }

    pub async fn watch(&self, database: &Database) {
        let interval = if database.is_shared() {
            Duration::ZERO
        } else {
            FILE_CHECK_INTERVAL
        };
        let mut last_check: Option<Instant> = None;
        loop {
            if let Some(store) = database.if_open()
                && last_check.is_none_or(|last| last.elapsed() >= interval)
                // A failure is reported to whoever next asks for a range.
                && self.check(store).await.is_ok()
                && self.raise_counters(store).await.is_ok()
            {
                last_check = Some(Instant::now());
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Brings the database's history up to date, and returns it with the database's time.
    async fn check(&self, store: &Store) -> Result<(History, i64)> {
        loop {
            let seen = store.observe().await?;
            let history = next_history(&seen, store.is_shared(), self.skip_per_second);
            if history == seen.history && seen.version > 0 {
                return Ok((history, seen.now));
            }
            let skip = history.skipped - seen.history.skipped;
            let mut session = store.write_urgently().await?;
            // Before it is recorded. After a crash or a race it is done twice, which only widens the gap.
            if skip > 0 {
                session.add_to_counters(KEY_PREFIX, skip).await?;
            }
            let is_recorded = session.replace_history(seen.version, &history).await?;
            session.commit().await?;
            if is_recorded {
                if skip > 0 {
                    log::warn!(
                        "the database has been restored, moved or has failed over, so segment and Redis IDs skip \
                         {skip} that may have been used (`ids.restore-skip`)"
                    );
                }
                return Ok((history, seen.now));
            }
        }
    }

    /// Raises the stored counters to the remembered ones, and the remembered ones to the stored.
    async fn raise_counters(&self, store: &Store) -> Result<()> {
        let ceilings = self.key_ceilings(store).await?;
        // Taken first, or a range that is granted meanwhile would look like a fall.
        let remembered = ceilings.all();
        let stored = store.read().await?.counters(KEY_PREFIX).await?;
        let fallen = higher(&remembered, &stored);
        if !fallen.is_empty() {
            let mut session = store.write_urgently().await?;
            for (name, ceiling) in &fallen {
                session.raise_counter(name, *ceiling).await?;
            }
            session.commit().await?;
            log::warn!(
                "the database has gone back, so {} of its ID counters are raised again",
                fallen.len()
            );
        }
        let risen = higher(&stored, &remembered);
        if !risen.is_empty() {
            ceilings.raise(risen).await;
        }
        Ok(())
    }
}

/// Those of `values` that are above their namesakes in `others`.
fn higher(values: &Values, others: &Values) -> Values {
    let is_higher =
        |(name, value): &(&String, &i64)| **value > others.get(*name).copied().unwrap_or(0);
    values
        .iter()
        .filter(is_higher)
        .map(|(name, value)| (name.clone(), *value))
        .collect()
}

fn next_history(seen: &Observation, is_shared: bool, skip_per_second: i64) -> History {
    let mut history = seen.history.clone();
    let now = seen.now;
    let silence = (now - history.seen_at).abs();
    let is_copy = !history.fingerprints.contains(&seen.fingerprint);
    if is_copy {
        history.fingerprints.insert(0, seen.fingerprint.clone());
        history.fingerprints.truncate(MAX_FINGERPRINTS);
        history.lost_since.get_or_insert(history.seen_at);
    }
    history.wait_until = if !is_shared {
        0
    } else if is_copy || silence > MAX_SILENCE_MS {
        now + WAIT_MS
    } else {
        // The server's clock may have stepped back.
        history.wait_until.min(now + WAIT_MS)
    };
    // Not before the wait is over, since a restore may still be loading the counters.
    if let Some(since) = history.lost_since.take_if(|_| now >= history.wait_until) {
        let lost_ms = (now - since).max(0) + MARGIN_MS;
        history.skipped = history
            .skipped
            .saturating_add(lost_ms.saturating_mul(skip_per_second) / 1000);
    }
    if silence >= RECORD_AFTER_MS {
        history.seen_at = now;
    }
    history
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(history: &History, fingerprint: &str, now: i64) -> History {
        let seen = Observation {
            fingerprint: fingerprint.to_owned(),
            now,
            version: 1,
            history: history.clone(),
        };
        next_history(&seen, true, 1000)
    }

    fn original() -> History {
        History {
            fingerprints: vec!["original".to_owned()],
            seen_at: 50_000,
            ..History::default()
        }
    }

    #[test]
    fn a_database_that_is_looked_at_regularly_makes_nobody_wait() {
        assert_eq!(
            check(&original(), "original", 51_000),
            History {
                seen_at: 51_000,
                ..original()
            }
        );
    }

    #[test]
    fn a_silence_makes_gateways_wait_and_skips_nothing() {
        let waiting = check(&original(), "original", 90_000);
        assert_eq!(waiting.wait_until, 92_500);
        assert_eq!(check(&waiting, "original", 92_500).skipped, 0);
    }

    #[test]
    fn a_copy_skips_once_after_the_wait_for_all_the_time_since_the_last_check() {
        let waiting = check(&original(), "copy", 150_000);
        assert_eq!(check(&waiting, "copy", 152_000).skipped, 0);
        let skipped = check(&waiting, "copy", 152_500);
        assert_eq!(skipped.skipped, 112_500);
        assert_eq!(check(&skipped, "copy", 153_500).skipped, 112_500);
    }

    #[test]
    fn primaries_behind_one_name_are_each_new_only_once() {
        let both = check(&check(&original(), "second", 51_000), "second", 53_500);
        let later = check(&check(&both, "original", 54_500), "second", 55_500);
        assert_eq!(
            later,
            History {
                seen_at: 55_500,
                ..both
            }
        );
    }
}
