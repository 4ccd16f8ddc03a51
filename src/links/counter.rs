//! Counts visits off the request path. A thread appends to its own list, and all are written every few seconds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use compact_str::CompactString;
use parking_lot::Mutex;
use thread_local::ThreadLocal;
use tokio::sync::Notify;

use super::Policy;
use super::error::Result;
use super::tally::Tally;
use super::visitor::Visitor;
use crate::store::{Change, Click, DayRow, ROWS_AT_ONCE, Store};
use crate::telemetry::metrics::LINK_COUNTS_DROPPED;

/// With the time that a write takes, this is all that a crash can lose.
const WRITE_EVERY: Duration = Duration::from_secs(3);
/// For visits that wait to be written. Past it they are dropped, and counted as such.
const MOST_BYTES: usize = 64 << 20;
const PURGE_EVERY: Duration = Duration::from_hours(1);

pub struct Event {
    pub link: i64,
    pub day: i32,
    /// `None` for a conversion.
    pub visitor: Option<Visitor>,
    pub details: Option<Box<Details>>,
}

#[derive(Default)]
pub struct Details {
    pub referrer: Option<CompactString>,
    pub variant: Option<CompactString>,
    pub click: Option<Click>,
}

#[derive(Default)]
pub struct Counter {
    fresh: ThreadLocal<Mutex<Vec<Event>>>,
    bytes: AtomicUsize,
    is_filling: Notify,
    /// Held while writing. It keeps what a failed write left.
    unwritten: tokio::sync::Mutex<Vec<Event>>,
}

impl Event {
    fn size(&self) -> usize {
        let text = |click: &Click| click.user_agent.len() + click.referrer.len() + 96;
        size_of::<Self>()
            + self.details.as_ref().map_or(0, |details| size_of::<Details>() + details.click.as_ref().map_or(0, text))
    }

    fn add_to(&self, tally: &mut Tally) {
        let (referrer, variant) =
            self.details.as_ref().map_or((None, None), |details| (details.referrer.as_ref(), details.variant.as_ref()));
        match self.visitor {
            None => {
                tally.conversions += 1;
                variant.into_iter().for_each(|name| tally.variant(name).conversions += 1);
            }
            Some(Visitor { device: None, .. }) => tally.bots += 1,
            Some(Visitor { identity, address, device: Some(device) }) => {
                tally.devices[device as usize] += 1;
                tally.visitors.insert(identity);
                tally.addresses.insert(address);
                referrer.into_iter().for_each(|host| tally.add_referrer(host, 1));
                if let Some(variant) = variant.map(|name| tally.variant(name)) {
                    variant.pv += 1;
                    variant.visitors.insert(identity);
                }
            }
        }
    }
}

impl Counter {
    pub fn record(&self, event: Event) {
        let size = event.size();
        let before = self.bytes.fetch_add(size, Ordering::Relaxed);
        if before >= MOST_BYTES {
            self.bytes.fetch_sub(size, Ordering::Relaxed);
            return LINK_COUNTS_DROPPED.inc();
        }
        self.fresh.get_or_default().lock().push(event);
        if (before..before + size).contains(&(MOST_BYTES / 2)) {
            self.is_filling.notify_one();
        }
    }

    /// Brings the database up to date for a reader, when that is quick. Under load, counts are a few seconds old.
    pub async fn catch_up(&self, store: &Store) {
        if (1..2000 * size_of::<Event>()).contains(&self.bytes.load(Ordering::Relaxed)) {
            self.write(store).await.ok();
        }
    }

    pub async fn keep_written(&self, store: &Store, policy: &ArcSwapOption<Policy>) {
        let (mut is_failing, mut ticks) = (false, tokio::time::interval(WRITE_EVERY));
        let mut next_purge = tokio::time::Instant::now();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.is_filling.notified() => {}
            }
            let written = self.write(store).await;
            if let (Err(error), false) = (&written, std::mem::replace(&mut is_failing, written.is_err())) {
                log::warn!("counts of short links are waiting in memory: {}", error.message);
            }
            // A purge goes a step at a time, between the writes.
            if let Some(policy) = policy.load_full().filter(|_| next_purge <= tokio::time::Instant::now())
                && !purge_clicks(store, policy.click_days).await.unwrap_or(false)
            {
                next_purge += PURGE_EVERY;
            }
        }
    }

    /// Must run to its end: dropped between its commit and its return, it would count the same visits again.
    pub async fn write(&self, store: &Store) -> Result<()> {
        let mut events = self.unwritten.lock().await;
        for list in &self.fresh {
            let mut fresh = std::mem::take(&mut *list.lock());
            if events.is_empty() { *events = fresh } else { events.append(&mut fresh) }
        }
        if events.is_empty() {
            return Ok(());
        }
        let mut writer = store.writer().await;
        let mut change = writer.begin().await?;
        let clicks: Vec<_> =
            events.iter().filter_map(|event| Some((event.link, event.details.as_ref()?.click.as_ref()?))).collect();
        for chunk in clicks.chunks(ROWS_AT_ONCE) {
            change.write_clicks(chunk).await?;
        }
        events.sort_unstable_by_key(|event| (event.day, event.link));
        let days: Vec<_> = events.chunk_by(|a, b| a.day == b.day).collect();
        for day in days {
            let by_link: Vec<_> = day.chunk_by(|a, b| a.link == b.link).collect();
            for links in by_link.chunks(ROWS_AT_ONCE) {
                add_to_rows(&mut change, day[0].day, links).await?;
            }
        }
        change.commit().await?;
        self.bytes.fetch_sub(std::mem::take(&mut *events).iter().map(Event::size).sum(), Ordering::Relaxed);
        Ok(())
    }
}

async fn add_to_rows(change: &mut Change<'_>, day: i32, by_link: &[&[Event]]) -> Result<()> {
    let ids: Vec<_> = by_link.iter().map(|events| events[0].link).collect();
    let mut stored = change.day(day, ids).await?.into_iter().peekable();
    let mut rows = Vec::with_capacity(by_link.len());
    for events in by_link {
        let link_id = events[0].link;
        let mut tally = stored
            .next_if(|row| row.link_id == link_id)
            .map_or(Ok(Tally::default()), |row| Tally::decode(&row.tally))?;
        events.iter().for_each(|event| event.add_to(&mut tally));
        rows.push(DayRow { day, link_id, pv: tally.pv() as i64, tally: tally.encode() });
    }
    Ok(change.write_days(rows).await?)
}

/// Returns whether there may be more to purge.
async fn purge_clicks(store: &Store, days: u32) -> Result<bool> {
    let oldest =
        jiff::Timestamp::now().checked_sub(Duration::from_hours(24) * days).unwrap_or(jiff::Timestamp::UNIX_EPOCH);
    let mut writer = store.writer().await;
    let mut change = writer.begin().await?;
    let had_some = change.purge_clicks(oldest).await?;
    change.commit().await?;
    Ok(had_some)
}
