//! Snowflake IDs: 41 bits of milliseconds, 5 of data centre, 5 of worker and 12 of sequence.
//!
//! Each worker id has a counter in the database: the time below which IDs may exist. A gateway moves it forward before
//! it uses those times, so no time is used twice under one worker id. One whose counter lies in the future is leased.
//!
//! A holder reads its counter every second. If it has fallen, the database has gone back, and the holder raises it again
//! before [`Recovery`] lets anyone take a new worker id.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::sync::OnceCell;

use super::ceilings::Ceilings;
use super::error::{IdError, Result};
use super::recovery::Recovery;
use super::settings::SnowflakeSettings;
use super::timeline::{MAX_STEP, Pause, SEQUENCE_BITS, TIME_BITS, Timeline};
use crate::store::{Database, Store};
use crate::telemetry::metrics::CLOCK_STEPS;

/// In milliseconds. A fixed worker goes on from its ceiling after a crash, so that must lie within a small step.
const LEASE: i64 = 60_000;
const FIXED_LEASE: i64 = 5000;
const WORKERS: i64 = 32;
/// The time stands above the ten bits of the node and the sequence.
const TIME_SHIFT: u32 = 10 + SEQUENCE_BITS;
const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Snowflake {
    settings: SnowflakeSettings,
    epoch: i64,
    database: Arc<Database>,
    recovery: Arc<Recovery>,
    ceilings: OnceCell<Ceilings>,
    generator: Mutex<Generator>,
    /// Held while the database is asked.
    lease: tokio::sync::Mutex<Lease>,
}

#[derive(Default)]
struct Generator {
    timeline: Timeline,
    /// The data centre and the worker id, as the ID's ten bits.
    node: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Lease {
    /// No ID has been asked for yet.
    #[default]
    Unasked,
    /// Times below `ceiling` are ours under this worker id.
    Held { worker: i64, ceiling: i64 },
    /// Another gateway has taken the worker id.
    Lost,
    /// The gateway is stopping.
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
    pub(super) fn new(
        settings: SnowflakeSettings,
        database: Arc<Database>,
        recovery: Arc<Recovery>,
    ) -> Self {
        Self {
            settings,
            epoch: settings.epoch.as_millisecond(),
            database,
            recovery,
            ceilings: OnceCell::new(),
            generator: Mutex::default(),
            lease: Default::default(),
        }
    }

    fn now(&self) -> i64 {
        Timestamp::now().as_millisecond() - self.epoch
    }

    fn try_next(&self) -> Result<i64, Pause> {
        let Generator { timeline, node } = &mut *self.generator.lock();
        if timeline.observe(self.now()) {
            CLOCK_STEPS.inc();
        }
        let next = timeline.next()?;
        let time = next >> SEQUENCE_BITS;
        let sequence = next % (1 << SEQUENCE_BITS);
        Ok(time << TIME_SHIFT | *node << SEQUENCE_BITS | sequence)
    }

    pub async fn next(self: &Arc<Self>) -> Result<i64> {
        loop {
            match self.try_next() {
                Ok(id) => return Ok(id),
                Err(pause) => Box::pin(self.wait_out(pause)).await?,
            }
        }
    }

    async fn wait_out(self: &Arc<Self>, pause: Pause) -> Result<()> {
        match pause {
            Pause::Busy => tokio::time::sleep(Duration::from_millis(1)).await,
            Pause::ClockBehind(milliseconds) => return Err(IdError::ClockBehind { milliseconds }),
            Pause::NoLease => {
                let this = self.clone();
                let renew = async move {
                    let is_first_lease = this.renew(1).await?;
                    if is_first_lease {
                        tokio::spawn(this.keep_renewed());
                    }
                    Ok::<_, IdError>(())
                };
                self.database.run_to_completion(renew).await?;
            }
        }
        Ok(())
    }

    /// A file has one gateway, and that needs no other worker id than the first.
    fn fixed_worker(&self) -> Option<i64> {
        self.settings
            .worker
            .or((!self.database.is_shared()).then_some(0))
    }

    fn lease_length(&self) -> i64 {
        if self.fixed_worker().is_some() {
            FIXED_LEASE
        } else {
            LEASE
        }
    }

    fn counter(&self, worker: i64) -> String {
        format!("snowflake {} {worker}", self.settings.datacenter)
    }

    async fn ceilings(&self, store: &Store) -> Result<&Ceilings> {
        self.ceilings
            .get_or_try_init(|| Ceilings::load("snowflake", store))
            .await
    }

    async fn keep_renewed(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            self.check_lease().await.ok();
            self.renew(self.lease_length() * 3 / 4).await.ok();
        }
    }

    /// Raises a counter that has gone back, and gives up a leased worker id that another gateway has moved on.
    async fn check_lease(&self) -> Result<()> {
        let store = self.database.open().await?;
        let mut lease = self.lease.lock().await;
        let Lease::Held { worker, ceiling } = *lease else {
            return Ok(());
        };
        let name = self.counter(worker);
        let stored = store.read().await?.counter(&name).await?.unwrap_or(0);
        if stored < ceiling {
            // It fails in the middle of a restore, whose rows ours would clash with.
            store.observe().await?;
            let mut session = store.write_urgently().await?;
            session.raise_counter(&name, ceiling).await?;
            session.commit().await?;
            log::warn!(
                "the database has gone back, so the lease of Snowflake worker id {worker} is stored again"
            );
        } else if stored > ceiling && self.fixed_worker().is_none() {
            self.generator.lock().timeline.ceiling = 0;
            *lease = Lease::Lost;
        }
        Ok(())
    }

    fn next_time(&self) -> i64 {
        self.now()
            .max(self.generator.lock().timeline.first_unused())
    }

    /// Makes sure of `wanted` milliseconds from now. Returns whether that was the first lease.
    async fn renew(&self, wanted: i64) -> Result<bool> {
        let store = self.database.open().await?;
        // Asked before the queue, so that callers do not wait in turn for a database that is down.
        store.read().await?;
        let mut lease = self.lease.lock().await;
        match *lease {
            Lease::Released => return Err(IdError::Stopping),
            Lease::Held { ceiling, .. } if ceiling >= self.next_time() + wanted => {
                return Ok(false);
            }
            Lease::Held { worker, ceiling } => {
                if let Some(renewed) = self.claim(store, worker, Some(ceiling)).await? {
                    *lease = renewed;
                    return Ok(false);
                }
            }
            Lease::Unasked | Lease::Lost => {}
        }
        self.recovery.wait(store).await?;
        // A fixed worker id is tried again after a race with a gateway that has the same.
        let mut workers: Vec<_> = match self.fixed_worker() {
            Some(worker) => vec![worker; 3],
            None => (0..WORKERS).collect(),
        };
        workers.shuffle(&mut rand::rng());
        for worker in workers {
            if let Some(claimed) = self.claim(store, worker, None).await? {
                let is_first = *lease == Lease::Unasked;
                *lease = claimed;
                return Ok(is_first);
            }
        }
        Err(IdError::NoWorkerId)
    }

    /// Takes the next stretch of a worker id's times, unless another gateway has it.
    /// `own_ceiling` is where the last stretch ends, if that is ours.
    async fn claim(
        &self,
        store: &Store,
        worker: i64,
        own_ceiling: Option<i64>,
    ) -> Result<Option<Lease>> {
        let name = self.counter(worker);
        let ceilings = self.ceilings(store).await?;
        let mut session = store.write_urgently().await?;
        let stored = session.counter(&name).await?;
        let now = self.now();
        let floor = stored.unwrap_or(0).max(ceilings.get(&name));
        let is_own = own_ceiling.is_some_and(|own| floor <= own);
        if !is_own && floor > now && self.fixed_worker().is_none() {
            return Ok(None);
        } else if !is_own && floor - now > MAX_STEP {
            return Err(IdError::ClockBehind {
                milliseconds: floor - now,
            });
        }
        let ceiling = (now + self.lease_length()).max(floor.max(self.next_time()) + 100);
        if ceiling >= 1 << TIME_BITS {
            return Err(IdError::EpochOver);
        }
        let is_claimed = session.move_counter(&name, stored, ceiling).await?;
        session.commit().await?;
        drop(session);
        if !is_claimed {
            return Ok(None);
        }
        ceilings.raise([(name, ceiling)].into()).await;
        let Generator { timeline, node } = &mut *self.generator.lock();
        if is_own {
            timeline.ceiling = ceiling;
        } else {
            timeline.resume(floor, ceiling, now);
        }
        *node = self.settings.datacenter * WORKERS + worker;
        Ok(Some(Lease::Held { worker, ceiling }))
    }

    /// Hands back the times that were not used, so that the worker id is free at once.
    pub async fn release(&self) -> Result<()> {
        let Lease::Held { worker, ceiling } =
            std::mem::replace(&mut *self.lease.lock().await, Lease::Released)
        else {
            return Ok(());
        };
        let first_unused = {
            let timeline = &mut self.generator.lock().timeline;
            timeline.ceiling = 0;
            timeline.first_unused()
        };
        let name = self.counter(worker);
        let store = self.database.open().await?;
        self.ceilings(store)
            .await?
            .hand_back(name.clone(), ceiling, first_unused)
            .await;
        let mut session = store.write_urgently().await?;
        session
            .move_counter(&name, Some(ceiling), first_unused)
            .await?;
        Ok(session.commit().await?)
    }

    pub fn decode(&self, id: &str) -> Result<Decoded> {
        let id = id
            .parse::<i64>()
            .ok()
            .filter(|id| *id >= 0)
            .ok_or(IdError::NotASnowflake)?;
        let time = Timestamp::from_millisecond((id >> TIME_SHIFT) + self.epoch)
            .map_err(|_| IdError::NotASnowflake)?;
        let node = id >> SEQUENCE_BITS;
        let datacenter = node / WORKERS % WORKERS;
        let worker = node % WORKERS;
        Ok(Decoded {
            id: id.to_string(),
            time,
            datacenter,
            worker,
            sequence: id % (1 << SEQUENCE_BITS),
        })
    }
}
