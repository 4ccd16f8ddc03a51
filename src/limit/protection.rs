//! All the protective state that outlives a reload, and its upkeep.

use std::sync::Arc;
use std::time::Duration;

use super::adaptive::AdaptiveLimits;
use super::breaker::Breaker;
use super::fleet::{Heartbeat, Outbox};
use super::{Bans, Event, History, LimitSettings, Limits, RetryBudget, SystemClock};
use crate::redis::{Connection, Link, Redis, RedisSettings, SharedLink};
use crate::retained::Retained;
use crate::telemetry::Counters;
use crate::telemetry::metrics::LIMITER_DECISIONS;

/// How long an operator's change, or a stopping node, waits for Redis.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Protection {
    pub limits: Arc<Limits>,
    pub bans: Bans,
    pub history: History,
    pub breakers: Retained<String, Breaker>,
    pub retry_budgets: Retained<String, RetryBudget>,
    pub adaptive: AdaptiveLimits,
    decisions: Retained<String, Counters>,
    pub(super) outbox: Outbox,
    heartbeat: Option<tokio::sync::Mutex<Heartbeat>>,
    pub shared_link: Option<Arc<SharedLink>>,
}

impl Protection {
    /// Opens no socket.
    pub fn new(settings: LimitSettings, redis: Option<RedisSettings>) -> Arc<Self> {
        let redis = redis.map(|settings| Arc::new(Redis::new(settings)));
        Arc::new(Self {
            heartbeat: redis.clone().map(|redis| Heartbeat::new(Link::new(redis)).into()),
            shared_link: redis.clone().map(|redis| SharedLink::new(redis).into()),
            limits: Arc::new(Limits::new(settings, redis, Arc::new(SystemClock))),
            bans: Bans::default(),
            history: History::default(),
            breakers: Retained::default(),
            retry_budgets: Retained::default(),
            adaptive: AdaptiveLimits::default(),
            decisions: Retained::default(),
            outbox: Outbox::default(),
        })
    }

    pub fn decision_counters(&self, limiter: &str) -> Arc<Counters> {
        self.decisions.get_or_insert_with(limiter.to_owned(), || Counters::new(&LIMITER_DECISIONS, limiter))
    }

    /// Tries Redis once, so that the first requests are not decided alone.
    pub async fn join_fleet(&self) {
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.lock().await.beat(self).await;
        }
    }

    pub async fn keep_up(&self) {
        let heartbeat = async {
            if let Some(heartbeat) = &self.heartbeat {
                heartbeat.lock().await.run(self).await;
            }
        };
        let sweep = async {
            for round in 0.. {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.limits.memory.sweep(round, self.limits.now());
                // What was counted belongs to the second that has just ended.
                self.history.collect(jiff::Timestamp::now() - Duration::from_millis(500));
                self.bans.sweep();
            }
        };
        tokio::join!(heartbeat, sweep, self.adaptive.watch_pressure());
    }

    /// Hands back leases and leaves the fleet. `keep_up` must have been dropped.
    pub async fn leave_fleet(&self) {
        let Some(heartbeat) = self.heartbeat.as_ref().filter(|_| self.redis_is_up()) else { return };
        self.history.collect(jiff::Timestamp::now());
        let leave = async { tokio::join!(self.limits.release(), async { heartbeat.lock().await.leave(self).await }) };
        tokio::time::timeout(PATIENCE, leave).await.ok();
    }

    fn redis_is_up(&self) -> bool {
        self.limits.redis.as_ref().is_some_and(|redis| redis.is_up())
    }

    /// A connection for an operator's questions, while Redis is up.
    pub async fn admin_connection(&self) -> Option<Connection> {
        self.shared_link.as_ref()?.connection().await
    }

    /// Makes a change here at once, and on the other nodes within a heartbeat.
    pub fn publish(&self, event: Event) {
        self.apply(event.clone());
        if self.heartbeat.is_some() {
            self.outbox.push(event);
        }
    }

    /// Waits a moment for what was published to reach Redis. Returns whether it has, or need not.
    pub async fn published(&self) -> bool {
        self.heartbeat.is_none()
            || (self.redis_is_up() && tokio::time::timeout(PATIENCE, self.outbox.emptied()).await.is_ok())
    }

    pub(super) fn apply(&self, event: Event) {
        match event {
            Event::Ban(ban) => self.bans.apply(ban),
            Event::Reset(slot) => drop(self.limits.memory.with_existing(&slot, |entry| entry.reset())),
            Event::Breaker { name, forced } => {
                self.breakers
                    .all()
                    .iter()
                    .filter(|breaker| breaker.name == name)
                    .for_each(|breaker| breaker.force(forced));
            }
        }
    }
}
