//! Keeps the database from growing without end: old days become months, and old clicks and log entries go.

use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::{Span, Timestamp};

use super::stats;
use crate::links::Policy;
use crate::links::error::Result;
use crate::store::{DayRow, LinkRef, Session, Store, day_number, month_of};

const BETWEEN_STEPS: Duration = Duration::from_millis(20);
const BETWEEN_RUNS: Duration = Duration::from_hours(1);
const AFTER_FAILURE: Duration = Duration::from_mins(1);

enum Cleanup {
    MoreLeft,
    Done,
}

/// Works in small steps, so that other writers get their turn.
pub async fn run(store: &Store, policy: &ArcSwapOption<Policy>) {
    loop {
        let outcome = match policy.load_full() {
            Some(policy) => step(store, &policy).await,
            None => Ok(Cleanup::Done),
        };
        let pause = match outcome {
            Ok(Cleanup::MoreLeft) => BETWEEN_STEPS,
            Ok(Cleanup::Done) => BETWEEN_RUNS,
            Err(error) => {
                log::warn!("old counts are not tidied: {error}");
                AFTER_FAILURE
            }
        };
        tokio::time::sleep(pause).await;
    }
}

async fn step(store: &Store, policy: &Policy) -> Result<Cleanup> {
    let now = Timestamp::now();
    let oldest_click = now
        .checked_sub(Duration::from_hours(24) * policy.click_days)
        .unwrap_or(Timestamp::UNIX_EPOCH);
    let oldest_day = Span::new()
        .try_days(policy.daily_days)
        .and_then(|days| stats::today(policy).checked_sub(days));
    let mut session = store.write().await?;
    let has_more_clicks = session.purge_clicks(oldest_click).await?;
    let has_more_changes = session.purge_changes().await?;
    let first_kept_month = oldest_day.map_or(0, |day| month_of(day_number(day)));
    let oldest = session.oldest_day(first_kept_month).await?;
    if let Some((day, links)) = &oldest {
        for link in links {
            roll_up(&mut session, link, month_of(*day)).await?;
        }
    }
    session.commit().await?;
    if has_more_clicks || has_more_changes || oldest.is_some() {
        Ok(Cleanup::MoreLeft)
    } else {
        Ok(Cleanup::Done)
    }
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
