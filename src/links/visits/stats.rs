//! Reports on the counts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashSet;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use utoipa::IntoParams;

pub use super::campaign::Campaign;
use super::tally::Tally;
use super::{Details, Event};
use crate::links::views::{Breakdown, ClickPage, Day, Figures, LinkStats, Total, page_size};

use crate::links::error::{LinkError, Result};
use crate::links::{Links, Policy};
use crate::store::{DayRow, Link, day_number, month_of};

const DEFAULT_TREND_DAYS: u16 = 7;
const MAX_TREND_DAYS: u16 = 366;
/// Links whose days are read at once. A day of a busy link is 64 KiB.
pub const LINKS_AT_ONCE: usize = 100;

/// The query of the calls about one link.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatsQuery {
    pub domain: Option<String>,
    date: Option<Date>,
    days: Option<u16>,
    variant: Option<String>,
    cursor: Option<i64>,
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Days {
    /// The last day. Today by default.
    date: Option<Date>,
    /// 7 by default.
    #[param(minimum = 1, maximum = 366)]
    days: Option<u16>,
}

impl Days {
    /// Oldest first. A month that was rolled up is shown on its first day in the list, so that day has the month's number.
    fn list(&self, policy: &Policy) -> Result<Vec<(Date, Option<i32>)>> {
        let count = self.days.unwrap_or(DEFAULT_TREND_DAYS);
        if !(1..=MAX_TREND_DAYS).contains(&count) {
            return Err(LinkError::invalid("`days` must be from 1 to 366"));
        }
        let days: Vec<_> = self
            .date
            .unwrap_or_else(|| today(policy))
            .series((-1).days())
            .take(count.into())
            .collect();
        let with_month = |(at, day): (usize, Date)| {
            (
                day,
                (at == 0 || day.day() == 1).then(|| month_of(day_number(day))),
            )
        };
        Ok(days.into_iter().rev().enumerate().map(with_month).collect())
    }
}

pub fn today(policy: &Policy) -> Date {
    policy.timezone.to_datetime(Timestamp::now()).date()
}

/// Rows are added up as they arrive, since a busy link has thousands of 64 KiB each.
#[derive(Default)]
pub struct Sum {
    pub tally: Tally,
    pub rows: usize,
    has_month: bool,
}

impl Sum {
    pub fn add(&mut self, row: &DayRow) -> Result<()> {
        self.add_part(row, |_| ())
    }

    /// Variants are each link's own, so they do not add up across links.
    pub fn add_without_variants(&mut self, row: &DayRow) -> Result<()> {
        self.add_part(row, |tally| tally.variants.clear())
    }

    fn add_part(&mut self, row: &DayRow, trim: impl FnOnce(&mut Tally)) -> Result<()> {
        let mut tally = Tally::decode(&row.tally)?;
        trim(&mut tally);
        self.tally.merge(&tally);
        self.rows += 1;
        self.has_month |= is_month(row);
        Ok(())
    }
}

/// The sums of all links, by day, each with the time until which it is kept.
pub type SumsOfDays = ahash::AHashMap<(Date, Option<i32>), (Figures, Instant)>;

fn is_month(row: &DayRow) -> bool {
    row.day == month_of(row.day)
}

impl Links {
    /// So that a report includes the visits of the last few seconds, unless the gateway is busy.
    pub async fn flush_counts(self: &Arc<Self>) {
        let links = self.clone();
        let write = async move {
            links.counter.flush_if_quick().await;
            Ok::<_, LinkError>(())
        };
        self.database.run_to_completion(write).await.ok();
    }

    /// One day in detail, with the totals of all days.
    pub async fn stats(
        self: &Arc<Self>,
        policy: &Policy,
        link: &Link,
        query: &StatsQuery,
    ) -> Result<LinkStats> {
        self.flush_counts().await;
        let date = query.date.unwrap_or_else(|| today(policy));
        let mut day = Sum::default();
        let mut all = Sum::default();
        let add = |row: DayRow| {
            if [day_number(date), month_of(day_number(date))].contains(&row.day) {
                day.add(&row)?;
            }
            all.add(&row)
        };
        self.store
            .report()
            .await?
            .for_each_day(&[link.reference()], 0..=i32::MAX, add)
            .await?;
        let day = Breakdown::of_link(&link.options, day.tally, day.has_month);
        let all = all.tally;
        let total = Total {
            imported_clicks: link.earlier_clicks,
            clicks: link.earlier_clicks + all.pv() as i64,
            counted: Breakdown::of_link(&link.options, all, false),
        };
        Ok(LinkStats {
            short_code: link.shown_code().into(),
            date,
            timezone: policy.timezone_name(),
            day,
            total,
        })
    }

    pub async fn trend(
        self: &Arc<Self>,
        policy: &Policy,
        link: &Link,
        query: &StatsQuery,
    ) -> Result<Vec<Day>> {
        let days = Days {
            date: query.date,
            days: query.days,
        }
        .list(policy)?;
        let first = days.first().map_or(0, |(date, _)| day_number(*date));
        let last = days.last().map_or(0, |(date, _)| day_number(*date));
        self.flush_counts().await;
        let mut sums = Vec::from_iter(days.iter().map(|_| Sum::default()));
        let mut months = AHashSet::new();
        let add = |row: DayRow| {
            if is_month(&row) {
                months.insert(row.day);
            }
            let at = days
                .iter()
                .position(|(date, month)| row.day == day_number(*date) || Some(row.day) == *month);
            at.map_or(Ok(()), |at| sums[at].add_without_variants(&row))
        };
        self.store
            .report()
            .await?
            .for_each_day(&[link.reference()], first..=last, add)
            .await?;
        let day = |((date, _), sum): (&(Date, _), Sum)| Day {
            date: *date,
            figures: Figures::new(&sum.tally, months.contains(&month_of(day_number(*date)))),
        };
        Ok(days.iter().zip(sums).map(day).collect())
    }

    /// Wall displays ask every few seconds, so a day's sum is kept for 50 times as long as it took.
    pub async fn trend_of_all(self: &Arc<Self>, policy: &Policy, days: Days) -> Result<Vec<Day>> {
        self.flush_counts().await;
        let mut kept = self.sums_of_days.lock().await;
        let mut trend = Vec::new();
        kept.retain(|_, (_, until)| *until > Instant::now());
        for (date, month) in days.list(policy)? {
            if !kept.contains_key(&(date, month)) {
                let began = Instant::now();
                let mut total = Sum::default();
                let add = |row: DayRow| {
                    total.add_part(&row, |tally| {
                        tally.variants.clear();
                        tally.referrers.clear();
                    })
                };
                self.store
                    .report()
                    .await?
                    .for_each_row_of(month.into_iter().chain([day_number(date)]).collect(), add)
                    .await?;
                let life = (50 * began.elapsed()).min(Duration::from_hours(1));
                kept.insert(
                    (date, month),
                    (
                        Figures::new(&total.tally, total.has_month),
                        Instant::now() + life,
                    ),
                );
            }
            trend.extend(kept.get(&(date, month)).map(|(figures, _)| Day {
                date,
                figures: figures.clone(),
            }));
        }
        Ok(trend)
    }

    /// Like a visit, it needs only the cached link, so an outage of the database does not lower the rate.
    pub async fn convert(&self, policy: &Policy, code: &str, query: &StatsQuery) -> Result<()> {
        let cached = self.cached(policy, query.domain.as_deref(), code).await?;
        let key_of = |name| {
            let key = cached.variant_key(name);
            key.ok_or_else(|| LinkError::invalid("the link has no such `variant`"))
        };
        let details = Details {
            variant: query.variant.as_deref().map(key_of).transpose()?,
            ..Details::default()
        };
        self.counter.record(Event {
            link: cached.link.clone(),
            day: day_number(today(policy)),
            visitor: None,
            details: Some(Box::new(details)),
        });
        Ok(())
    }

    /// The click log, latest first.
    pub async fn clicks(self: &Arc<Self>, link: &Link, query: &StatsQuery) -> Result<ClickPage> {
        self.flush_counts().await;
        let size = page_size(query.limit)?;
        let clicks = self
            .store
            .report()
            .await?
            .clicks(&link.reference(), query.cursor.unwrap_or(i64::MAX), size)
            .await?;
        Ok(ClickPage {
            next_cursor: clicks.get(size - 1).map(|click| click.number.to_string()),
            clicks,
        })
    }
}
