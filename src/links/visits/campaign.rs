//! The counts of all links with a tag, added up in one pass over their days.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ahash::AHashMap;
use compact_str::CompactString;
use jiff::ToSpan;
use jiff::civil::Date;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::stats::today;
use super::tally::Tally;
use crate::links::error::{LinkError, Result};
use crate::links::views::{Breakdown, CampaignStats, Day, Figures, Format, TopLink};
use crate::links::{Links, Policy};
use crate::store::{CountedDay, Session, day_number, month_of};

const TOP_LINKS: usize = 10;
/// A longer trend has rows only for the days with counts.
const MAX_FILLED_DAYS: i32 = 1100;
/// Referrers are chosen by clients, so only this many are told apart while the busiest are sought.
const MAX_REFERRERS: usize = 10_000;

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
enum Period {
    Today,
    #[serde(rename = "last-7-days")]
    Last7Days,
    /// Monday to Sunday.
    LastWeek,
    #[serde(rename = "last-30-days")]
    Last30Days,
}

impl Period {
    fn days(self, today: Date) -> (Date, Date) {
        let ago = |days: i8| today.saturating_sub(days.days());
        let weekday = today.weekday().to_monday_one_offset();
        match self {
            Self::Today => (today, today),
            Self::Last7Days => (ago(6), today),
            Self::LastWeek => (ago(weekday + 6), ago(weekday)),
            Self::Last30Days => (ago(29), today),
        }
    }
}

#[derive(Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub struct Campaign {
    /// In any letter case. Without it, all links.
    pub tag: Option<String>,
    from: Option<Date>,
    to: Option<Date>,
    /// In the place of `from` and `to`.
    #[param(inline)]
    period: Option<Period>,
    #[param(inline)]
    pub format: Option<Format>,
}

impl Campaign {
    /// Turns `period` into dates.
    pub fn check(mut self, policy: &Policy) -> Result<Self> {
        if let Some(period) = self.period.take() {
            if self.from.or(self.to).is_some() {
                return Err(LinkError::invalid(
                    "give either `period`, or `from` and `to`",
                ));
            }
            let (from, to) = period.days(today(policy));
            self.from = Some(from);
            self.to = Some(to);
        }
        if self.from.zip(self.to).is_some_and(|(from, to)| from > to) {
            return Err(
                LinkError::invalid("`to` is before `from`").breaking("to", "ends_before_start")
            );
        }
        Ok(self)
    }

    pub fn days(&self) -> RangeInclusive<i32> {
        self.from.map_or(0, day_number)..=self.to.map_or(i32::MAX, day_number)
    }
}

/// What the pass collects.
#[derive(Default)]
struct Sums {
    /// By the number of the day or of the month, without referrers.
    days: BTreeMap<i32, Tally>,
    referrers: AHashMap<CompactString, u64>,
    other_referrers: u64,
    visits_by_link: AHashMap<i64, u64>,
}

impl Sums {
    fn add(&mut self, row: &CountedDay) -> Result<()> {
        let mut tally = Tally::decode(row.tally)?;
        // Variants are each link's own.
        tally.variants.clear();
        for (host, visits) in std::mem::take(&mut tally.referrers) {
            if self.referrers.len() < MAX_REFERRERS || self.referrers.contains_key(&host) {
                *self.referrers.entry(host).or_default() += visits;
            } else {
                self.other_referrers += visits;
            }
        }
        if tally.pv() > 0 {
            *self.visits_by_link.entry(row.link_id).or_default() += tally.pv();
        }
        self.days.entry(row.day).or_default().merge(&tally);
        Ok(())
    }

    fn has_month_of(&self, day: i32) -> bool {
        self.days.contains_key(&month_of(day))
    }

    fn total(&self) -> Breakdown {
        let mut total = Tally::default();
        for tally in self.days.values() {
            total.merge(tally);
        }
        let mut referrers = Vec::from_iter(&self.referrers);
        referrers.sort_unstable_by(|a, b| b.1.cmp(a.1).then(a.0.cmp(b.0)));
        for (host, visits) in referrers {
            total.add_referrer(host, *visits);
        }
        total.other_referrers += self.other_referrers;
        let by_month = self.days.keys().any(|&day| day == month_of(day));
        Breakdown::new(&total, by_month)
    }

    /// A month that was rolled up is shown on its first day in the range.
    fn trend(&self, campaign: &Campaign, today: Date) -> Vec<Day> {
        let mut by_date = BTreeMap::<Date, Tally>::new();
        for (&day, tally) in &self.days {
            let (year, month) = ((day / 10_000) as i16, (day / 100 % 100) as i8);
            if let Ok(date) = Date::new(year, month, (day % 100).max(1) as i8) {
                let date = date.max(campaign.from.unwrap_or(date));
                by_date.entry(date).or_default().merge(tally);
            }
        }
        let last = campaign.to.unwrap_or(today);
        let first = campaign.from.or(by_date.keys().next().copied());
        let first = first.unwrap_or(last);
        if (last - first).get_days() < MAX_FILLED_DAYS {
            for date in first.series(1.day()).take_while(|date| *date <= last) {
                by_date.entry(date).or_default();
            }
        }
        let day = |(date, tally): (Date, Tally)| Day {
            date,
            figures: Figures::new(&tally, self.has_month_of(day_number(date))),
        };
        by_date.into_iter().map(day).collect()
    }

    /// The most visited first, and of equals the oldest.
    fn top_ids(&self) -> Vec<i64> {
        let mut links = Vec::from_iter(&self.visits_by_link);
        links.sort_unstable_by(|a, b| b.1.cmp(a.1).then(a.0.cmp(b.0)));
        links.iter().take(TOP_LINKS).map(|(id, _)| **id).collect()
    }
}

async fn top_links(
    session: &mut Session,
    policy: &Policy,
    ids: &[i64],
    days: &RangeInclusive<i32>,
) -> Result<Vec<TopLink>> {
    let mut tallies = AHashMap::<i64, Tally>::new();
    let add = |row: CountedDay<'_>| {
        let tally = Tally::decode(row.tally)?;
        tallies.entry(row.link_id).or_default().merge(&tally);
        Ok::<_, LinkError>(())
    };
    session.for_each_counted_day(ids, days, add).await?;
    let mut links = session.links_with_ids(ids).await?;
    links.sort_by_key(|link| ids.iter().position(|id| *id == link.id));
    let mut top = Vec::new();
    for link in links {
        if let Some(tally) = tallies.get(&link.id) {
            top.push(TopLink::new(link, tally, policy));
        }
    }
    Ok(top)
}

impl Links {
    pub async fn campaign(
        self: &Arc<Self>,
        policy: &Policy,
        campaign: &Campaign,
    ) -> Result<CampaignStats> {
        self.flush_counts().await;
        let days = campaign.days();
        let mut session = self.store.report().await?;
        let ids;
        let links;
        if let Some(tag) = &campaign.tag {
            ids = session.tagged_ids(tag).await?;
            links = session.count_tagged(&ids).await?;
        } else {
            ids = session.counted_ids(&days).await?;
            links = session.count_links().await?;
        }
        let mut sums = Sums::default();
        session
            .for_each_counted_day(&ids, &days, |row| sums.add(&row))
            .await?;
        let top_links = top_links(&mut session, policy, &sums.top_ids(), &days).await?;
        Ok(CampaignStats {
            from: campaign.from,
            to: campaign.to,
            timezone: policy.timezone_name(),
            links,
            links_clicked: sums.visits_by_link.len(),
            counted: sums.total(),
            trend: sums.trend(campaign, today(policy)),
            top_links,
        })
    }
}
