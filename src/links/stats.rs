//! Reports on the counts.

use std::ops::RangeInclusive;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::counter::{Details, Event};
use super::tally::Tally;
use super::visitor::Device;
use super::{Links, Policy, manage};
use crate::api_error::{ApiError, Result};
use crate::store::{DayRow, Link, day_number, day_of, month_of};

const LONGEST_TREND: u16 = 366;
/// Links whose days are read at once. A day of a busy link is 64 KiB.
pub(super) const LINKS_AT_ONCE: usize = 100;

/// The query of the calls about one link.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OfLink {
    pub domain: Option<String>,
    date: Option<Date>,
    days: Option<u16>,
    variant: Option<String>,
    cursor: Option<i64>,
    limit: Option<usize>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Campaign {
    pub tag: Option<String>,
    from: Option<Date>,
    to: Option<Date>,
    pub format: Option<super::export::Format>,
}

impl Campaign {
    pub(super) fn days(&self) -> RangeInclusive<i32> {
        self.from.map_or(0, day_number)..=self.to.map_or(i32::MAX, day_number)
    }
}

pub(super) fn today(policy: &Policy) -> Date {
    policy.timezone.to_datetime(Timestamp::now()).date()
}

pub(super) fn sum<'a>(rows: impl IntoIterator<Item = &'a DayRow>) -> Result<Tally> {
    let mut total = Tally::default();
    for row in rows {
        total.merge(&Tally::decode(&row.tally)?);
    }
    Ok(total)
}

fn is_month(row: &DayRow) -> bool {
    row.day == month_of(row.day)
}

/// Says so when figures hold whole months in the place of their days.
fn marked(mut report: Value, has_months: bool) -> Value {
    if has_months {
        report["byMonth"] = true.into();
    }
    report
}

fn figures(tally: &Tally) -> Value {
    json!({"pv": tally.pv(), "uv": tally.visitors.count(), "ipCount": tally.addresses.count(), "bots": tally.bots, "conversions": tally.conversions})
}

fn in_detail(tally: &Tally) -> Value {
    let referred: u64 = tally.referrers.iter().map(|(_, visits)| visits).sum();
    let unnamed =
        [("(other)", tally.other_referrers), ("(direct)", tally.pv().saturating_sub(referred + tally.other_referrers))];
    let referrers = tally
        .referrers
        .iter()
        .map(|(host, visits)| (host.as_str(), *visits))
        .chain(unnamed)
        .filter(|(_, visits)| *visits > 0);
    let variants = tally.variants.iter().map(|own| {
        (own.name.to_string(), json!({"pv": own.pv, "uv": own.visitors.count(), "conversions": own.conversions}))
    });
    let mut report = figures(tally);
    report["devices"] = Device::NAMES.into_iter().zip(tally.devices).collect();
    report["referrers"] = referrers.collect();
    report["variants"] = variants.collect::<Map<_, _>>().into();
    report
}

impl Links {
    pub(super) async fn catch_up(self: &Arc<Self>) {
        let links = self.clone();
        let write = async move {
            links.counter.catch_up(&links.store).await;
            Ok(())
        };
        self.database.to_the_end(write).await.ok();
    }

    /// One day in detail, with the totals of all days.
    pub async fn stats(self: &Arc<Self>, policy: &Policy, link: &Link, query: &OfLink) -> Result<Value> {
        self.catch_up().await;
        let (date, rows) = (
            query.date.unwrap_or_else(|| today(policy)),
            self.store.report().await?.days(&[link.reference()], 0..=i32::MAX).await?,
        );
        let of_day = || rows.iter().filter(|row| [day_number(date), month_of(day_number(date))].contains(&row.day));
        let mut report = marked(in_detail(&sum(of_day())?), of_day().any(is_month));
        let total = sum(&rows)?;
        (report["shortCode"], report["date"], report["total"]) = (json!(link.code), json!(date), in_detail(&total));
        report["total"]["importedClicks"] = link.earlier_clicks.into();
        report["total"]["clicks"] = (link.earlier_clicks + total.pv() as i64).into();
        Ok(report)
    }

    /// A row for each day up to today, or up to `date`.
    pub async fn trend(self: &Arc<Self>, policy: &Policy, link: &Link, query: &OfLink) -> Result<Value> {
        let count = Some(query.days.unwrap_or(7)).filter(|days| (1..=LONGEST_TREND).contains(days));
        let count = count.ok_or_else(|| ApiError::bad_request("`days` must be from 1 to 366"))?;
        let last = query.date.unwrap_or_else(|| today(policy));
        let mut days: Vec<_> = last.series((-1).days()).take(count.into()).map(day_number).collect();
        days.reverse();
        self.catch_up().await;
        let first = days.first().copied().unwrap_or(0);
        let rows = self.store.report().await?.days(&[link.reference()], first..=day_number(last)).await?;
        let row_of = |day: i32| {
            // A month stands on its first day in the range.
            let own = rows.iter().filter(|row| day == if is_month(row) { first.max(row.day + 1) } else { row.day });
            let mut row = marked(figures(&sum(own)?), rows.iter().any(|row| row.day == month_of(day)));
            row["date"] = json!(day_of(day));
            Ok(row)
        };
        days.into_iter().map(row_of).collect()
    }

    pub async fn campaign(self: &Arc<Self>, campaign: &Campaign) -> Result<Value> {
        self.catch_up().await;
        let (tag, mut total, mut clicked, mut after) = (campaign.tag.as_deref(), Tally::default(), 0, 0);
        let (mut session, mut has_months) = (self.store.report().await?, false);
        while let links @ [.., last] = &*session.counted_links(tag, after, LINKS_AT_ONCE).await? {
            let rows = session.days(links, campaign.days()).await?;
            has_months |= rows.iter().any(is_month);
            clicked +=
                rows.chunk_by(|a, b| a.link.id == b.link.id).filter(|days| days.iter().any(|row| row.pv > 0)).count();
            // Each link names its own variants, so they do not add up.
            total.merge(&Tally { variants: Vec::new(), ..sum(&rows)? });
            after = last.id;
        }
        let mut report = marked(in_detail(&total), has_months);
        (report["links"], report["linksClicked"]) = (session.count_links(tag).await?.into(), clicked.into());
        Ok(report)
    }

    pub async fn convert(self: &Arc<Self>, policy: &Policy, link: &Link, query: &OfLink) -> Result<Value> {
        let variant = query.variant.as_deref().map(compact_str::CompactString::from);
        if variant.as_ref().is_some_and(|name| !link.options.variants.iter().any(|known| known.name == name)) {
            return Err(ApiError::bad_request("the link has no such `variant`"));
        }
        let details = Some(Box::new(Details { variant, ..Details::default() }));
        self.counter.record(Event { link: link.reference(), day: day_number(today(policy)), visitor: None, details });
        self.catch_up().await;
        Ok(json!({"shortCode": link.code, "counted": true}))
    }

    /// The click log, latest first.
    pub async fn clicks(self: &Arc<Self>, link: &Link, query: &OfLink) -> Result<Value> {
        self.catch_up().await;
        let size = manage::page_size(query.limit)?;
        let clicks =
            self.store.report().await?.clicks(&link.reference(), query.cursor.unwrap_or(i64::MAX), size).await?;
        Ok(json!({"clicks": clicks, "nextCursor": clicks.get(size - 1).map(|click| click.number.to_string())}))
    }
}
