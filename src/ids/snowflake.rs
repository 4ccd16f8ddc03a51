//! Snowflake IDs: 41 bits of milliseconds, 5 of data centre, 5 of worker and 12 of sequence.
//!
//! Each worker id has a counter in the database: the time below which IDs may exist. A gateway moves it forward before
//! it uses those times, so no time is used twice under one worker id. One whose counter lies in the future is leased.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rand::seq::SliceRandom;

use super::settings::SnowflakeSettings;
use super::timeline::{LARGEST_STEP, Pause, SEQUENCE_BITS, TIME_BITS, Timeline};
use crate::api_error::{ApiError, Result};
use crate::store::Database;
use crate::telemetry::metrics::CLOCK_STEPS;

/// In milliseconds. A fixed worker goes on from its ceiling after a crash, so that must lie within a small step.
const LEASE: i64 = 60_000;
const FIXED_LEASE: i64 = 5000;
const WORKERS: i64 = 32;

pub struct Snowflake {
    settings: SnowflakeSettings,
    epoch: i64,
    database: Arc<Database>,
    /// With the data centre and the worker that it runs under.
    timeline: Mutex<(Timeline, i64)>,
    /// Held while the database is asked.
    lease: tokio::sync::Mutex<Lease>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Lease {
    #[default]
    Unasked,
    Held {
        worker: i64,
        ceiling: i64,
    },
    Released,
}

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct Decoded {
    id: String,
    time: Timestamp,
    datacenter: i64,
    worker: i64,
    sequence: i64,
}

impl Snowflake {
    pub(super) fn new(settings: SnowflakeSettings, database: Arc<Database>) -> Self {
        Self {
            settings,
            epoch: settings.epoch.as_millisecond(),
            database,
            timeline: Mutex::default(),
            lease: Default::default(),
        }
    }

    fn now(&self) -> i64 {
        Timestamp::now().as_millisecond() - self.epoch
    }

    fn try_next(&self) -> std::result::Result<i64, Pause> {
        let (timeline, node) = &mut *self.timeline.lock();
        if timeline.observe(self.now()) {
            CLOCK_STEPS.inc();
        }
        timeline.next().map(|next| next >> SEQUENCE_BITS << 22 | *node << SEQUENCE_BITS | (next % (1 << SEQUENCE_BITS)))
    }

    pub async fn next(self: &Arc<Self>) -> Result<i64> {
        loop {
            match self.try_next() {
                Ok(id) => return Ok(id),
                Err(pause) => Box::pin(self.sit_out(pause)).await?,
            }
        }
    }

    async fn sit_out(self: &Arc<Self>, pause: Pause) -> Result<()> {
        match pause {
            Pause::Busy => tokio::time::sleep(Duration::from_millis(1)).await,
            Pause::ClockBehind(lead) => return Err(clock_behind(lead)),
            Pause::NoLease => {
                let own = self.clone();
                self.database
                    .to_the_end(async move { own.renew(1).await.map(|is_first| own.keep_renewed(is_first)) })
                    .await?;
            }
        }
        Ok(())
    }

    /// A file has one gateway, and that needs no other worker id than the first.
    fn fixed_worker(&self) -> Option<i64> {
        self.settings.worker.or((!self.database.is_shared()).then_some(0))
    }

    fn length(&self) -> i64 {
        if self.fixed_worker().is_some() { FIXED_LEASE } else { LEASE }
    }

    fn counter(&self, worker: i64) -> String {
        format!("snowflake {} {worker}", self.settings.datacenter)
    }

    fn keep_renewed(self: Arc<Self>, is_first: bool) {
        let renewing = async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.renew(self.length() * 3 / 4).await.ok();
            }
        };
        is_first.then(|| tokio::spawn(renewing));
    }

    /// Makes sure of `wanted` milliseconds from now. Returns whether that was the first lease.
    async fn renew(&self, wanted: i64) -> Result<bool> {
        let store = self.database.open().await?;
        // Asked before the queue, so that callers do not wait in turn for a database that is down.
        drop(store.read().await?);
        let mut lease = self.lease.lock().await;
        let next_time = self.now().max(self.timeline.lock().0.first_unused());
        let held = match *lease {
            Lease::Released => return Err(ApiError::unavailable("the gateway is stopping")),
            Lease::Held { ceiling, .. } if ceiling >= next_time + wanted => return Ok(false),
            Lease::Held { worker, ceiling } => Some((worker, ceiling)),
            Lease::Unasked => None,
        };
        let mut others: Vec<_> = self.fixed_worker().map_or_else(|| (0..WORKERS).collect(), |worker| vec![worker; 3]);
        others.shuffle(&mut rand::rng());
        let mut session = store.write_urgently().await?;
        for worker in held.iter().map(|(worker, _)| *worker).chain(others).collect::<Vec<_>>() {
            let (stored, now) = (session.counter(&self.counter(worker)).await?, self.now());
            let (floor, is_own) =
                (stored.unwrap_or(0), stored.map(|ceiling| (worker, ceiling)).is_some_and(|lease| Some(lease) == held));
            if !is_own && floor > now && self.fixed_worker().is_none() {
                continue;
            } else if !is_own && floor - now > LARGEST_STEP {
                return Err(clock_behind(floor - now));
            }
            let ceiling = (now + self.length()).max(floor.max(next_time) + 100);
            if ceiling >= 1 << TIME_BITS {
                return Err(ApiError::unavailable("Snowflake's 69 years since `ids.epoch` are over"));
            } else if session.move_counter(&self.counter(worker), stored, ceiling).await? {
                session.commit().await?;
                let (timeline, node) = &mut *self.timeline.lock();
                if is_own {
                    timeline.ceiling = ceiling
                } else {
                    timeline.resume(floor, ceiling, now)
                }
                *node = self.settings.datacenter * WORKERS + worker;
                return Ok(std::mem::replace(&mut *lease, Lease::Held { worker, ceiling }) == Lease::Unasked);
            }
        }
        Err(ApiError::unavailable(
            "all 32 Snowflake worker ids of this `ids.datacenter` are leased, or the clock is far behind",
        ))
    }

    /// Hands back the times that were not used, so that the worker id is free at once.
    pub async fn release(&self) -> Result<()> {
        let Lease::Held { worker, ceiling } = std::mem::replace(&mut *self.lease.lock().await, Lease::Released) else {
            return Ok(());
        };
        let first_unused = {
            let (timeline, _) = &mut *self.timeline.lock();
            timeline.ceiling = 0;
            timeline.first_unused()
        };
        let mut session = self.database.open().await?.write_urgently().await?;
        session.move_counter(&self.counter(worker), Some(ceiling), first_unused).await?;
        Ok(session.commit().await?)
    }

    pub fn decode(&self, id: &str) -> Result<Decoded> {
        let not_an_id = || ApiError::bad_request("a Snowflake ID is a whole number from 0 to 9223372036854775807");
        let id = id.parse::<i64>().ok().filter(|id| *id >= 0).ok_or_else(not_an_id)?;
        let (time, node) =
            (Timestamp::from_millisecond((id >> 22) + self.epoch).map_err(|_| not_an_id())?, id >> SEQUENCE_BITS);
        let (datacenter, worker) = (node / WORKERS % WORKERS, node % WORKERS);
        Ok(Decoded { id: id.to_string(), time, datacenter, worker, sequence: id % (1 << SEQUENCE_BITS) })
    }
}

fn clock_behind(milliseconds: i64) -> ApiError {
    let seconds = milliseconds / 1000;
    ApiError::unavailable(format!(
        "the clock is {seconds} s behind IDs that may exist, because it stepped back or `ids.epoch` moved"
    ))
}
