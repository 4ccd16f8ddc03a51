//! Keeps the database from growing without end: old days become months, and old clicks and log entries go.

use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::{Span, Timestamp};

use super::stats;
use crate::links::Policy;
use crate::links::error::{LinkError, Result};
use crate::store::{DayRow, LinkRef, Session, Store, Tidying, day_number, month_of};

pub async fn run(store: &Store, policy: &ArcSwapOption<Policy>) {
    store.keep_tidy("old counts", Cleanup(policy)).await;
}

struct Cleanup<'a>(&'a ArcSwapOption<Policy>);

impl Tidying for Cleanup<'_> {
    type Error = LinkError;

    async fn step(&self, session: &mut Session) -> Result<bool> {
        match self.0.load_full() {
            Some(policy) => step(session, &policy).await,
            None => Ok(false),
        }
    }
}

async fn step(session: &mut Session, policy: &Policy) -> Result<bool> {
    let now = Timestamp::now();
    let oldest_click = now
        .checked_sub(Duration::from_hours(24) * policy.click_days)
        .unwrap_or(Timestamp::UNIX_EPOCH);
    let oldest_day = Span::new()
        .try_days(policy.daily_days)
        .and_then(|days| stats::today(policy).checked_sub(days));
    let has_more_clicks = session.purge_clicks(oldest_click).await?;
    let has_more_changes = session.purge_changes().await?;
    let first_kept_month = oldest_day.map_or(0, |day| month_of(day_number(day)));
    let oldest = session.oldest_day(first_kept_month).await?;
    if let Some((day, links)) = &oldest {
        for link in links {
            roll_up(session, link, month_of(*day)).await?;
        }
    }
    Ok(has_more_clicks || has_more_changes || oldest.is_some())
}

/// Replaces a link's rows of one month with their sum.
async fn roll_up(session: &mut Session, link: &LinkRef, month: i32) -> Result<()> {
    let mut sum = stats::Sum::default();
    session
        .for_each_day(std::slice::from_ref(link), month..=month + 99, |row| {
            sum.add(&row)
        })
        .await?;
    if sum.rows > 0 {
        let row = DayRow {
            link: link.clone(),
            day: month,
            writer: 0,
            batch: 0,
            pv: sum.tally.pv() as i64,
            tally: sum.tally.encode(),
        };
        session.roll_up(row).await?;
    }
    Ok(())
}
