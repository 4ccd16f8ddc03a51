//! Keeps the database from growing without end: old days become months, and old clicks and log entries go.

use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::{Span, Timestamp};

use super::stats;
use crate::api_error::Result;
use crate::links::Policy;
use crate::store::{DayRow, Store, day_number, month_of};

/// Works in small steps, so that other writers get their turn.
pub async fn run(store: &Store, policy: &ArcSwapOption<Policy>) {
    loop {
        let has_more = match policy.load_full() {
            Some(policy) => step(store, &policy)
                .await
                .inspect_err(|error| log::warn!("old counts are not tidied: {error}")),
            None => Ok(false),
        };
        let pause = has_more.map_or(60_000, |has_more| if has_more { 20 } else { 3_600_000 });
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
}

/// Returns whether there may be more to do.
async fn step(store: &Store, policy: &Policy) -> Result<bool> {
    let now = Timestamp::now();
    let oldest_click = now
        .checked_sub(Duration::from_hours(24) * policy.click_days)
        .unwrap_or(Timestamp::UNIX_EPOCH);
    let oldest_day = Span::new()
        .try_days(policy.daily_days)
        .and_then(|days| stats::today(policy).checked_sub(days));
    let mut session = store.write().await?;
    let had_some = session.purge_clicks(oldest_click).await? | session.purge_changes().await?;
    let oldest = session
        .oldest_day(oldest_day.map_or(0, |day| month_of(day_number(day))))
        .await?;
    let has_more = had_some || oldest.is_some();
    let (day, links) = oldest
        .map(|(day, links)| (month_of(day), links))
        .unwrap_or_default();
    for link in &links {
        let mut sum = stats::Sum::default();
        session
            .for_each_day(std::slice::from_ref(link), day..=day + 99, |row| {
                sum.add(&row)
            })
            .await?;
        let tally = sum.tally;
        let month = DayRow {
            link: link.clone(),
            day,
            writer: 0,
            batch: 0,
            pv: tally.pv() as i64,
            tally: tally.encode(),
        };
        if sum.rows > 0 {
            session.roll_up(month).await?;
        }
    }
    session.commit().await?;
    Ok(has_more)
}
