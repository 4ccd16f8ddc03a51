//! At most `limit` in each calendar hour, day or month. `usage.time`, like a stamp, is the end of a period.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jiff::tz::TimeZone;
use jiff::{RoundMode, Timestamp, ToSpan, Unit, ZonedDateTimeRound};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Algorithm, AlgorithmKind, Limit, Mark, Usage};
use crate::config::{FromText, choice};
use crate::limit::Now;

/// How far behind this node Redis's clock may be and still find its period.
const CLOCK_SKEW: f64 = 15.0 * 60e6;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Month,
}

impl FromText for Period {
    const EXPECTED: &str = "hour, day or month";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let hour = Self::Hour;
        let day = Self::Day;
        let month = Self::Month;
        let other_spellings = [
            ("hourly", hour),
            ("1h", hour),
            ("daily", day),
            ("1d", day),
            ("monthly", month),
        ];
        choice(text, &other_spellings)
            .or_else(|_| choice(text, &[("hour", hour), ("day", day), ("month", month)]))
    }
}

/// A quota as it is kept on disk.
#[derive(Serialize, Deserialize)]
pub struct QuotaTerms {
    pub limit: f64,
    pub period: Period,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub timezone: TimeZone,
}

pub struct Quota {
    limit: f64,
    period: Period,
    zone: TimeZone,
    /// The end of the current period, so that the calendar is not worked out for each request.
    current_end: AtomicI64,
    /// Likewise, the two ends that its script takes, after the time for which they were worked out.
    script_ends: Mutex<(f64, [f64; 2])>,
}

impl Quota {
    pub fn new(limit: f64, period: Period, zone: TimeZone) -> Self {
        Self {
            limit,
            period,
            zone,
            current_end: AtomicI64::new(0),
            script_ends: Default::default(),
        }
    }

    pub fn terms(&self) -> QuotaTerms {
        QuotaTerms {
            limit: self.limit,
            period: self.period,
            timezone: self.zone.clone(),
        }
    }

    fn end_after(&self, time: f64) -> f64 {
        let end = || {
            let local =
                Timestamp::from_microsecond(time as i64)?.to_zoned_datetime(self.zone.clone());
            match self.period {
                Period::Hour => local
                    .round(
                        ZonedDateTimeRound::new()
                            .smallest(Unit::Hour)
                            .mode(RoundMode::Trunc),
                    )?
                    .checked_add(1.hour()),
                Period::Day => local.tomorrow()?.start_of_day(),
                Period::Month => local.last_of_month()?.tomorrow()?.start_of_day(),
            }
        };
        end().map_or(f64::MAX, |end| end.timestamp().as_microsecond() as f64)
    }
}

impl Algorithm for Quota {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::Quota
    }

    fn capacity(&self) -> f64 {
        self.limit
    }

    fn parameters(&self, now: f64) -> [f64; 2] {
        let earliest = now - CLOCK_SKEW;
        let (since, ends) = &mut *self.script_ends.lock();
        if !(*since..ends[0]).contains(&earliest) {
            let first = self.end_after(earliest);
            *since = earliest;
            *ends = [first, self.end_after(first)];
        }
        *ends
    }

    fn policy(&self) -> String {
        super::policy(
            self.limit,
            [3600.0, 86_400.0, 30.0 * 86_400.0][self.period as usize],
            self.limit,
        )
    }

    fn share(&self, nodes: f64) -> Limit {
        self.grace((self.limit / nodes).ceil())
    }

    fn grace(&self, amount: f64) -> Limit {
        Arc::new(Self::new(amount, self.period, self.zone.clone()))
    }

    fn advance(&self, usage: &mut Usage, now: f64) {
        if usage.time <= now {
            usage.count = 0.0;
        }
        usage.time = self.current_end.load(Ordering::Relaxed) as f64;
        if usage.time <= now {
            usage.time = self.end_after(now);
            self.current_end.store(usage.time as i64, Ordering::Relaxed);
        }
    }

    fn remove(&self, usage: &mut Usage, _: f64, mark: Mark) {
        if mark.stamp == usage.time {
            usage.count = (usage.count - mark.amount).max(0.0);
        }
    }

    fn time_until(&self, usage: &Usage, now: f64, level: f64) -> f64 {
        if usage.count > level {
            usage.time - now
        } else {
            0.0
        }
    }

    /// The script also keeps it within a hundredth of what is left.
    fn leasable(&self) -> f64 {
        (self.limit / 100.0).floor()
    }

    fn as_quota(&self) -> Option<&Quota> {
        Some(self)
    }

    fn time(&self, now: Now) -> f64 {
        now.wall
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let period = ["hour", "day", "month"][self.period as usize];
        write!(
            out,
            "{} each {period} ({})",
            self.limit,
            self.zone.iana_name().unwrap_or("a fixed offset")
        )
    }
}
