//! All the protective state that outlives a reload, and its upkeep.

mod disk;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use self::disk::Disk;
use crate::bans::Bans;
use crate::breaker::{Breaker, Forced};
use crate::fleet::FleetEvent;
use crate::fleet::orders::{FORCING_LIFE, Merged, Order, Orders};
use crate::fleet::sync::{self as fleet, Fleet, Outbox};
use crate::limit::driver::heartbeat::{self, Heartbeat};
use crate::limit::{History, LimitSettings, Limits, SystemClock, WriteBack};
use crate::redis::{Redis, RedisSettings};
use crate::retained::Retained;
use crate::retry_budget::RetryBudget;
use crate::shedding::AdaptiveLimits;
use crate::telemetry::Counters;
use crate::telemetry::metrics::LIMITER_DECISIONS;

/// How long an operator's change, or a stopping node, waits for Redis.
const REDIS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a stopping node waits for its disk.
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(10);
const SECONDS_BETWEEN_RENEWALS: usize = 3600;

pub struct Protection {
    pub limits: Arc<Limits>,
    pub bans: Bans,
    pub history: History,
    pub breakers: Retained<String, Breaker>,
    pub retry_budgets: Retained<String, RetryBudget>,
    pub adaptive: AdaptiveLimits,
    decisions: Retained<String, Counters>,
    pub(crate) orders: Orders,
    pub(crate) outbox: Outbox,
    /// The number of the last of the fleet's events that this node has applied.
    cursor: Mutex<String>,
    fleet: tokio::sync::Mutex<Fleet>,
    /// Kept from the start until `keep_up` goes on with them.
    heartbeats: Mutex<Vec<Heartbeat>>,
}

impl Protection {
    /// Opens no file and no socket.
    pub fn new(settings: LimitSettings, redis: Option<RedisSettings>) -> Arc<Self> {
        let redis = redis.map(|settings| Arc::new(Redis::new(settings)));
        Arc::new(Self {
            limits: Arc::new(Limits::new(settings, redis, Arc::new(SystemClock))),
            bans: Bans::default(),
            history: History::default(),
            breakers: Retained::default(),
            retry_budgets: Retained::default(),
            adaptive: AdaptiveLimits::default(),
            decisions: Retained::default(),
            orders: Orders::default(),
            outbox: Outbox::default(),
            cursor: Mutex::default(),
            fleet: Default::default(),
            heartbeats: Mutex::default(),
        })
    }

    pub fn decision_counters(&self, limiter: &str) -> Arc<Counters> {
        self.decisions.get_or_insert_with(limiter.to_owned(), || {
            Counters::new(&LIMITER_DECISIONS, limiter)
        })
    }

    /// The breaker of that name. One that is new here starts as the fleet has forced it.
    pub fn breaker(&self, name: &str) -> Arc<Breaker> {
        self.orders.with_forcing(name, |order| {
            self.breakers.get_or_insert_with(name.to_owned(), || {
                let breaker = Breaker::new(name);
                if let Some(Order {
                    event: FleetEvent::Breaker { forced, .. },
                    ..
                }) = order
                {
                    breaker.force(*forced);
                }
                breaker
            })
        })
    }

    /// Reads what the gateway on `address` left on disk, and tries Redis once, so that the first requests are not
    /// decided blind.
    pub async fn start(self: &Arc<Self>, address: SocketAddr, takes_over: bool) {
        Disk::start(self.clone(), address, takes_over).await;
        if let Some(redis) = &self.limits.redis {
            let heartbeats = heartbeat::start(&self.limits, redis).await;
            *self.heartbeats.lock() = heartbeats;
            if fleet::is_reachable(redis) {
                self.fleet.lock().await.exchange(self, redis).await;
            }
            // Only now is it known which of the saved quotas have been reset since.
            self.limits.write_back(None, WriteBack::News);
        }
    }

    pub async fn keep_up(&self) {
        let with_redis = async {
            let Some(redis) = &self.limits.redis else {
                return;
            };
            let heartbeats = std::mem::take(&mut *self.heartbeats.lock());
            let mut fleet = self.fleet.lock().await;
            tokio::join!(
                heartbeat::run(&self.limits, redis, heartbeats),
                fleet.run(self, redis)
            );
        };
        let sweep = async {
            for round in 0.. {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.limits.memory.sweep(round, self.limits.now());
                // What was counted belongs to the second that has just ended.
                self.history
                    .collect(Timestamp::now() - Duration::from_millis(500));
                self.bans.sweep();
                self.orders.sweep();
                if round % SECONDS_BETWEEN_RENEWALS == 0 {
                    self.renew_forcings();
                }
            }
        };
        tokio::join!(with_redis, sweep, self.adaptive.watch_pressure());
    }

    /// A breaker stays forced for as long as some gateway has it.
    fn renew_forcings(&self) {
        let soon = (Timestamp::now() + FORCING_LIFE / 2).as_millisecond();
        for status in self.breakers.all().iter().map(|breaker| breaker.status()) {
            let ends_soon =
                |order: Option<&Order>| order.is_some_and(|order| order.kept_until < soon);
            if status.forced != Forced::Auto && self.orders.with_forcing(&status.name, ends_soon) {
                self.publish(FleetEvent::Breaker {
                    name: status.name,
                    forced: status.forced,
                });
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
            let mut fleet = self.fleet.lock().await;
            let leave = async { tokio::join!(self.limits.release(), fleet.leave(self, redis)) };
            tokio::time::timeout(REDIS_TIMEOUT, leave).await.ok();
        }
        tokio::time::timeout(LAST_SAVE_TIMEOUT, self.limits.saves.await_round())
            .await
            .ok();
    }

    /// Makes a change here at once, and on the other nodes within a heartbeat.
    pub fn publish(&self, event: FleetEvent) {
        let has_redis = self.limits.redis.is_some();
        if !has_redis && matches!(event, FleetEvent::Reset(_)) {
            return self.apply(&event);
        }
        let order = self.give(event, Timestamp::now().as_microsecond());
        if has_redis {
            self.outbox.publish(order);
        }
    }

    /// Waits a moment for what was published to reach the disk and Redis. Returns whether Redis has it, or need not.
    pub async fn published(&self) -> bool {
        let is_in_redis = async {
            let Some(redis) = &self.limits.redis else {
                return true;
            };
            fleet::is_reachable(redis)
                && tokio::time::timeout(REDIS_TIMEOUT, self.outbox.emptied())
                    .await
                    .is_ok()
        };
        tokio::join!(is_in_redis, self.limits.saves.flush()).0
    }

    pub(crate) fn give(&self, event: FleetEvent, given_at: i64) -> Arc<Order> {
        self.orders.give(event, given_at, |event| self.apply(event))
    }

    pub(crate) fn merge(&self, order: Order) -> Merged {
        self.orders.merge(order, |event| self.apply(event))
    }

    pub(crate) fn cursor(&self) -> String {
        self.cursor.lock().clone()
    }

    pub(crate) fn move_cursor(&self, last_event: String) {
        let before = std::mem::replace(&mut *self.cursor.lock(), last_event.clone());
        if before != last_event && !before.is_empty() {
            self.limits.saves.mark_fleet();
        }
    }

    fn apply(&self, event: &FleetEvent) {
        match event {
            FleetEvent::Ban(ban) => {
                self.bans.apply(ban.clone());
                self.limits.saves.mark_fleet();
            }
            FleetEvent::Breaker { name, forced } => {
                for breaker in self
                    .breakers
                    .all()
                    .iter()
                    .filter(|breaker| breaker.name == *name)
                {
                    breaker.force(*forced);
                }
                self.limits.saves.mark_fleet();
            }
            FleetEvent::Reset(slot) => {
                self.limits
                    .memory
                    .with_existing(slot, |entry| entry.reset());
                self.limits.note_change(slot.kind);
            }
        }
    }
}
