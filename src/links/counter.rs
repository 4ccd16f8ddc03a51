//! Counts visits off the request path. A thread appends to its own list, and all are written every few seconds.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use compact_str::CompactString;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use thread_local::ThreadLocal;
use tokio::sync::Notify;

use super::tally::Tally;
use super::unwritten;
use super::visitor::Visitor;
use crate::api_error::Result;
use crate::store::{Click, DayRow, LinkRef, ROWS_AT_ONCE, Session, Store};
use crate::telemetry::metrics::LINK_COUNTS_DROPPED;

/// With the time that a write takes, this is all that a crash can lose.
const WRITE_EVERY: Duration = Duration::from_secs(3);
/// For visits that wait to be written. Past it they are dropped, and counted as such.
const MAX_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub link: LinkRef,
    pub day: i32,
    /// `None` for a conversion.
    pub visitor: Option<Visitor>,
    pub details: Option<Box<Details>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Details {
    pub referrer: Option<CompactString>,
    pub variant: Option<CompactString>,
    #[serde(with = "numbered")]
    pub click: Option<Click>,
}

/// A click with its number, which the API does not show.
mod numbered {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::store::Click;

    pub fn serialize<S: Serializer>(click: &Option<Click>, out: S) -> Result<S::Ok, S::Error> {
        click
            .as_ref()
            .map(|click| (click.number, click))
            .serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Click>, D::Error> {
        let numbered = Option::<(i64, Click)>::deserialize(input)?;
        Ok(numbered.map(|(number, click)| Click { number, ..click }))
    }
}

#[derive(Default)]
pub struct Counter {
    fresh: ThreadLocal<Mutex<Vec<Event>>>,
    bytes: AtomicUsize,
    is_filling: Notify,
    /// Held while writing.
    unwritten: tokio::sync::Mutex<Batch>,
}

/// After a failed write it is sent again as it is, and a row that has its number already is left alone.
/// Its JSON is a stored format: see [`unwritten`].
#[derive(Serialize, Deserialize)]
pub struct Batch {
    writer: i64,
    number: i64,
    events: Vec<Event>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            writer: rand::random_range(1..1 << 47),
            number: 0,
            events: Vec::new(),
        }
    }
}

impl Event {
    fn size(&self) -> usize {
        let text = |click: &Click| click.user_agent.len() + click.referrer.len() + 96;
        size_of::<Self>()
            + self.details.as_ref().map_or(0, |details| {
                size_of::<Details>() + details.click.as_ref().map_or(0, text)
            })
    }

    fn add_to(&self, tally: &mut Tally) {
        let (referrer, variant) = self.details.as_ref().map_or((None, None), |details| {
            (details.referrer.as_ref(), details.variant.as_ref())
        });
        match self.visitor {
            None => {
                tally.conversions += 1;
                variant
                    .into_iter()
                    .for_each(|name| tally.variant(name).conversions += 1);
            }
            Some(Visitor { device: None, .. }) => tally.bots += 1,
            Some(Visitor {
                identity,
                address,
                device: Some(device),
            }) => {
                tally.devices[device as usize] += 1;
                tally.visitors.insert(identity);
                tally.addresses.insert(address);
                referrer
                    .into_iter()
                    .for_each(|host| tally.add_referrer(host, 1));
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
        if before >= MAX_BYTES {
            self.bytes.fetch_sub(size, Ordering::Relaxed);
            return LINK_COUNTS_DROPPED.inc();
        }
        self.fresh.get_or_default().lock().push(event);
        if (before..before + size).contains(&(MAX_BYTES / 2)) {
            self.is_filling.notify_one();
        }
    }

    /// Brings the database up to date for a reader, when that is quick. Under load, counts are a few seconds old.
    pub async fn catch_up(&self, store: &Store) {
        if (1..2000 * size_of::<Event>()).contains(&self.bytes.load(Ordering::Relaxed)) {
            self.write(store).await.ok();
        }
    }

    pub async fn keep_written(&self, store: &Store) {
        let mut is_failing = false;
        let mut has_written_saved = false;
        let mut ticks = tokio::time::interval(WRITE_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.is_filling.notified() => {}
            }
            if !has_written_saved {
                has_written_saved = unwritten::write_saved(store).await.is_ok();
            }
            let written = self.write(store).await;
            if let (Err(error), false) = (
                &written,
                std::mem::replace(&mut is_failing, written.is_err()),
            ) {
                log::warn!("counts of short links are waiting in memory: {error}");
            }
        }
    }

    async fn write(&self, store: &Store) -> Result<()> {
        let mut batch = self.unwritten.lock().await;
        self.empty(&mut batch, store).await?;
        self.start_next(&mut batch);
        self.empty(&mut batch, store).await
    }

    /// Fills a batch that is empty with all that has been recorded.
    fn start_next(&self, batch: &mut Batch) {
        for list in &self.fresh {
            let mut fresh = std::mem::take(&mut *list.lock());
            if batch.events.is_empty() {
                batch.events = fresh
            } else {
                batch.events.append(&mut fresh)
            }
        }
        batch.number += 1;
        batch
            .events
            .sort_unstable_by_key(|event| (event.day, event.link.id));
    }

    /// Writes the last counts to the database, or else to the gateway's disk.
    pub async fn close(&self, store: &Store) {
        let Err(error) = self.write(store).await else {
            return;
        };
        let mut batch = self.unwritten.lock().await;
        let failed = batch.take();
        self.start_next(&mut batch);
        if unwritten::save(store, batch.writer, vec![failed, batch.take()]).await {
            log::warn!(
                "the last counts of short links wait on the disk for the next start: {error}"
            );
        } else {
            log::error!("the last counts of short links are lost: {error}");
        }
    }

    async fn empty(&self, batch: &mut Batch, store: &Store) -> Result<()> {
        if !batch.events.is_empty() {
            batch.write(&mut store.write().await?).await?;
            self.bytes.fetch_sub(
                std::mem::take(&mut batch.events)
                    .iter()
                    .map(Event::size)
                    .sum(),
                Ordering::Relaxed,
            );
        }
        Ok(())
    }
}

impl Batch {
    fn take(&mut self) -> Self {
        Self {
            events: std::mem::take(&mut self.events),
            ..*self
        }
    }

    pub async fn write(&self, session: &mut Session) -> Result<()> {
        let clicks: Vec<_> = self
            .events
            .iter()
            .filter_map(|event| Some((&event.link, event.details.as_ref()?.click.as_ref()?)))
            .collect();
        for chunk in clicks.chunks(ROWS_AT_ONCE) {
            session.write_clicks(chunk).await?;
        }
        let days: Vec<_> = self.events.chunk_by(|a, b| a.day == b.day).collect();
        for day in days {
            let by_link: Vec<_> = day.chunk_by(|a, b| a.link.id == b.link.id).collect();
            for links in by_link.chunks(ROWS_AT_ONCE) {
                self.add_to_rows(session, day[0].day, links).await?;
            }
        }
        Ok(session.commit().await?)
    }

    async fn add_to_rows(
        &self,
        session: &mut Session,
        day: i32,
        by_link: &[&[Event]],
    ) -> Result<()> {
        let links: Vec<_> = by_link
            .iter()
            .map(|events| events[0].link.clone())
            .collect();
        let mut stored = session
            .own_rows(&links, day, self.writer)
            .await?
            .into_iter()
            .peekable();
        let mut rows = Vec::with_capacity(by_link.len());
        for (link, events) in links.into_iter().zip(by_link) {
            let mut tally = match stored.next_if(|row| row.link.id == link.id) {
                Some(row) if row.batch >= self.number => continue,
                Some(row) => Tally::decode(&row.tally)?,
                None => Tally::default(),
            };
            events.iter().for_each(|event| event.add_to(&mut tally));
            rows.push(DayRow {
                link,
                day,
                writer: self.writer,
                batch: self.number,
                pv: tally.pv() as i64,
                tally: tally.encode(),
            });
        }
        Ok(session.write_days(&rows).await?)
    }
}
