//! Owns the rate limits, load shedding, breakers, bans and retry budgets, which all outlive a reload, and starts,
//! runs and stops their background work.
//!
//! `disk` saves what must outlive the process too, and `files` says where. `live` lends it all to a dry run, for reading.

mod disk;
mod files;
mod live;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::disk::Disk;
pub use self::live::LiveState;
use crate::bans::Bans;
use crate::breaker::Breaker;
use crate::fleet::{Fleet, FleetSync};
use crate::limit::{
    Heartbeats, History, HistoryRows, LimitSettings, Limits, RecentRefusals, SystemClock, WriteBack,
};
use crate::redis::{Redis, RedisSettings};
use crate::retained::Retained;
use crate::retry_budget::RetryBudget;
use crate::shedding::AdaptiveLimits;
use crate::telemetry::Counters;
use crate::telemetry::metrics::{LIMITER_COST, LIMITER_DECISIONS};

/// How long a stopping node waits for Redis, and then for its disk.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Forced breakers are renewed once an hour.
const SWEEPS_PER_RENEWAL: usize = 3600;

pub struct Protection {
    pub limits: Arc<Limits>,
    pub history: History,
    pub recent: RecentRefusals,
    pub adaptive: AdaptiveLimits,
    pub breakers: Arc<Retained<String, Breaker>>,
    pub bans: Arc<Bans>,
    pub retry_budgets: Retained<String, RetryBudget>,
    pub fleet: Arc<Fleet>,
    /// Only in a dry run of a running gateway.
    pub live: Option<LiveState>,
    decisions: Retained<String, Counters>,
    costs: Retained<String, Counters>,
    fleet_sync: tokio::sync::Mutex<FleetSync>,
    /// Kept from the start until `keep_up` goes on with them.
    heartbeats: Mutex<Heartbeats>,
}

impl Protection {
    /// Opens no file and no socket.
    pub fn new(settings: LimitSettings, redis: Option<RedisSettings>) -> Self {
        let redis = redis.map(|settings| Arc::new(Redis::new(settings)));
        let limits = Arc::new(Limits::new(settings, redis, Arc::new(SystemClock)));
        let bans = Arc::new(Bans::default());
        let breakers = Arc::new(Retained::default());
        let fleet = Arc::new(Fleet::new(limits.clone(), bans.clone(), breakers.clone()));
        Self {
            limits,
            history: History::default(),
            recent: RecentRefusals::default(),
            live: None,
            adaptive: AdaptiveLimits::default(),
            breakers,
            bans,
            retry_budgets: Retained::default(),
            fleet,
            decisions: Retained::default(),
            costs: Retained::default(),
            fleet_sync: tokio::sync::Mutex::default(),
            heartbeats: Mutex::default(),
        }
    }

    /// For a dry run. It has the live bans, while its fleet, which alone writes bans, keeps a list of its own.
    pub fn reading(self, live: LiveState) -> Self {
        Self {
            bans: live.protection.bans.clone(),
            live: Some(live),
            ..self
        }
    }

    /// Everyone's, across the fleet.
    pub async fn refusals(&self, span: RangeInclusive<Timestamp>) -> HistoryRows {
        self.history.read(span, self.limits.redis.as_deref()).await
    }

    pub fn cost_counters(&self, limiter: &str) -> Arc<Counters> {
        self.costs
            .get_or_insert_with(limiter.to_owned(), || Counters::new(&LIMITER_COST, limiter))
    }

    pub fn decision_counters(&self, limiter: &str) -> Arc<Counters> {
        self.decisions.get_or_insert_with(limiter.to_owned(), || {
            Counters::new(&LIMITER_DECISIONS, limiter)
        })
    }

    /// Reads what the gateway on `address` left on disk, and tries Redis once, so that the first requests are not
    /// decided blind.
    pub async fn start(&self, address: SocketAddr, takes_over: bool) {
        Disk::start(self.fleet.clone(), address, takes_over).await;
        let Some(redis) = &self.limits.redis else {
            return;
        };
        let heartbeats = Heartbeats::start(&self.limits, redis).await;
        *self.heartbeats.lock() = heartbeats;
        if redis.fleet_master().is_up() {
            let mut sync = self.fleet_sync.lock().await;
            sync.exchange(&self.fleet, redis).await;
        }
        // Only now is it known which of the saved quotas have been reset since.
        self.limits.write_back(None, WriteBack::Unreported);
    }

    /// The background work. It never ends.
    pub async fn keep_up(&self) {
        tokio::join!(
            self.keep_up_with_redis(),
            self.sweep(),
            self.adaptive.watch_pressure()
        );
    }

    async fn keep_up_with_redis(&self) {
        let Some(redis) = &self.limits.redis else {
            return;
        };
        let heartbeats = std::mem::take(&mut *self.heartbeats.lock());
        let mut sync = self.fleet_sync.lock().await;
        let exchange = async {
            loop {
                sync.pause(&self.fleet).await;
                sync.exchange(&self.fleet, redis).await;
                tokio::join!(self.history.send(redis), self.recent.send(redis));
            }
        };
        tokio::join!(heartbeats.run(&self.limits, redis), exchange);
    }

    async fn sweep(&self) {
        for round in 0.. {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.limits.sweep(round);
            // What was counted belongs to the interval that has just ended.
            self.history.collect(Timestamp::now() - SWEEP_INTERVAL / 2);
            self.recent
                .collect(Timestamp::now(), self.limits.redis.is_some());
            self.bans.sweep();
            self.fleet.sweep();
            if round % SWEEPS_PER_RENEWAL == 0 {
                self.fleet.renew_forced_breakers();
            }
        }
    }

    /// A new process is about to serve beside this one, and to spend the same quotas.
    pub async fn begin_overlap(&self) {
        self.limits.saves.begin_overlap().await;
    }

    /// The other process of a takeover has ended.
    pub async fn end_overlap(&self) {
        self.limits.saves.end_overlap().await;
    }

    /// Hands back leases, leaves the fleet and saves what is left. `keep_up` must have been dropped.
    pub async fn stop(&self) {
        if let Some(redis) = &self.limits.redis {
            self.history.collect(Timestamp::now());
            self.recent.collect(Timestamp::now(), true);
            let mut sync = self.fleet_sync.lock().await;
            let leave = async {
                if redis.fleet_master().is_up() {
                    tokio::join!(
                        self.history.send(redis),
                        self.recent.send(redis),
                        sync.leave(&self.fleet, redis)
                    );
                }
            };
            let both = async { tokio::join!(self.limits.release(), leave) };
            timeout(LEAVE_TIMEOUT, both).await.ok();
        }
        let saved = self.limits.saves.await_round();
        timeout(LAST_SAVE_TIMEOUT, saved).await.ok();
    }
}
