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
use crate::limit::clock::Now;
use crate::limit::units::{Amount, Micros};

/// How far behind this node Redis's clock may be and still find its period.
const CLOCK_SKEW: Micros = Micros::from_secs(15.0 * 60.0);
/// All nodes together may lease the limit divided by this.
const LEASE_DIVISOR: f64 = 100.0;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    Day,
    Month,
}

impl Period {
    fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
        }
    }

    fn usual_seconds(self) -> f64 {
        match self {
            Self::Hour => 3600.0,
            Self::Day => 86_400.0,
            Self::Month => 30.0 * 86_400.0,
        }
    }
}

impl FromText for Period {
    const EXPECTED: &str = "hour, day or month";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let names = [Self::Hour, Self::Day, Self::Month].map(|period| (period.name(), period));
        let other_spellings = [
            ("hourly", Self::Hour),
            ("1h", Self::Hour),
            ("daily", Self::Day),
            ("1d", Self::Day),
            ("monthly", Self::Month),
        ];
        choice(text, &other_spellings).or_else(|_| choice(text, &names))
    }
}

/// A quota as it is kept on disk.
#[derive(Serialize, Deserialize)]
pub struct QuotaTerms {
    pub limit: Amount,
    pub period: Period,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub timezone: TimeZone,
}

pub struct Quota {
    limit: Amount,
    period: Period,
    zone: TimeZone,
    /// The end of the current period, so that the calendar is not worked out for each request.
    current_end: AtomicI64,
    /// Likewise, for the script.
    script_ends: Mutex<PeriodEnds>,
}

/// The ends of two periods in a row. The script picks one by Redis's clock.
#[derive(Default)]
struct PeriodEnds {
    /// The time for which they were worked out.
    since: Micros,
    first: Micros,
    second: Micros,
}

impl Quota {
    pub fn new(limit: Amount, period: Period, zone: TimeZone) -> Self {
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

    fn end_after(&self, time: Micros) -> Micros {
        match self.calendar_end_after(time) {
            Ok(end) => Micros(end.as_microsecond() as f64),
            Err(_) => Micros(f64::MAX),
        }
    }

    fn calendar_end_after(&self, time: Micros) -> Result<Timestamp, jiff::Error> {
        let local =
            Timestamp::from_microsecond(time.0 as i64)?.to_zoned_datetime(self.zone.clone());
        let end = match self.period {
            Period::Hour => {
                let down = ZonedDateTimeRound::new()
                    .smallest(Unit::Hour)
                    .mode(RoundMode::Trunc);
                local.round(down)?.checked_add(1.hour())?
            }
            Period::Day => local.tomorrow()?.start_of_day()?,
            Period::Month => local.last_of_month()?.tomorrow()?.start_of_day()?,
        };
        Ok(end.timestamp())
    }
}

impl Algorithm for Quota {
    fn kind(&self) -> AlgorithmKind {
        AlgorithmKind::Quota
    }

    fn capacity(&self) -> Amount {
        self.limit
    }

    fn parameters(&self, now: Micros) -> [f64; 2] {
        let earliest = now - CLOCK_SKEW;
        let mut ends = self.script_ends.lock();
        if !(ends.since..ends.first).contains(&earliest) {
            ends.since = earliest;
            ends.first = self.end_after(earliest);
            ends.second = self.end_after(ends.first);
        }
        [ends.first.0, ends.second.0]
    }

    fn policy(&self) -> String {
        super::policy(self.limit.0, self.period.usual_seconds(), self.limit)
    }

    fn share(&self, nodes: f64) -> Limit {
        self.grace((self.limit / nodes).ceil())
    }

    fn grace(&self, amount: Amount) -> Limit {
        Arc::new(Self::new(amount, self.period, self.zone.clone()))
    }

    fn advance(&self, usage: &mut Usage, now: Micros) {
        if usage.time <= now {
            usage.count = Amount::ZERO;
        }
        usage.time = Micros(self.current_end.load(Ordering::Relaxed) as f64);
        if usage.time <= now {
            usage.time = self.end_after(now);
            self.current_end
                .store(usage.time.0 as i64, Ordering::Relaxed);
        }
    }

    fn remove(&self, usage: &mut Usage, _: Micros, mark: Mark) {
        if mark.stamp == usage.time {
            usage.count = (usage.count - mark.amount).at_least_zero();
        }
    }

    fn time_until(&self, usage: &Usage, now: Micros, level: Amount) -> Micros {
        if usage.count > level {
            usage.time - now
        } else {
            Micros::ZERO
        }
    }

    /// The script also keeps it within a hundredth of what is left.
    fn leasable(&self) -> Amount {
        (self.limit / LEASE_DIVISOR).floor()
    }

    fn as_quota(&self) -> Option<&Quota> {
        Some(self)
    }

    fn time(&self, now: Now) -> Micros {
        now.wall
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let period = self.period.name();
        let zone = self.zone.iana_name().unwrap_or("a fixed offset");
        write!(out, "{} each {period} ({zone})", self.limit)
    }
}
