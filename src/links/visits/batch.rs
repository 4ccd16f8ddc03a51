//! Visits that wait to be written, and how they are added to the stored tallies.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::tally::Tally;
use super::visitor::Visitor;
use crate::links::error::{LinkError, Result};
use crate::store::{Batch, Click, Count, Counter, DayRow, LinkRef, ROWS_AT_ONCE, Session};
use crate::telemetry::metrics::LINK_COUNTS_DROPPED;

/// What a click's address and device take, at most.
const CLICK_BYTES: usize = 96;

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

impl Event {
    pub fn size(&self) -> usize {
        let mut bytes = size_of::<Self>();
        if let Some(details) = &self.details {
            bytes += size_of::<Details>();
            if let Some(click) = &details.click {
                bytes += CLICK_BYTES + click.user_agent.len() + click.referrer.len();
            }
        }
        bytes
    }

    fn add_to(&self, tally: &mut Tally) {
        let details = self.details.as_deref();
        let referrer = details.and_then(|details| details.referrer.as_ref());
        let variant = details.and_then(|details| details.variant.as_ref());
        match self.visitor {
            None => {
                tally.conversions += 1;
                if let Some(name) = variant {
                    tally.variant(name).conversions += 1;
                }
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
                if let Some(host) = referrer {
                    tally.add_referrer(host, 1);
                }
                if let Some(variant) = variant.map(|name| tally.variant(name)) {
                    variant.pv += 1;
                    variant.visitors.insert(identity);
                }
            }
        }
    }
}

impl Counter<Event> {
    pub fn record(&self, event: Event) {
        self.add(|events, has_room| {
            if !has_room {
                LINK_COUNTS_DROPPED.inc();
                return 0;
            }
            let size = event.size();
            events.push(event);
            size
        });
    }
}

impl Count for Event {
    type Buffer = Vec<Self>;
    type Error = LinkError;

    const NAME: &'static str = "counts of short links";
    const MAX_BYTES: usize = 64 << 20;

    fn arrange(events: &mut Vec<Self>) {
        events.sort_unstable_by_key(|event| (event.day, event.link.id));
    }

    async fn write(batch: &Batch<Self>, session: &mut Session) -> Result<()> {
        batch.write(session).await
    }
}

impl Batch<Event> {
    /// A row that has this batch's number already is left alone.
    async fn write(&self, session: &mut Session) -> Result<()> {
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
            for event in *events {
                event.add_to(&mut tally);
            }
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
