//! What the gateways on one Redis tell each other: bans, forced breakers, resets, and how many they are.
//!
//! An operator bans an address on gateway A. A applies the event at once, and puts it in its outbox. Its next call
//! adds the event to a log in Redis, and B fetches it from there within a heartbeat, 0.4 s.
//!
//! Redis, the disk and each node may all have another version of one ban, and the latest wins. So a copy that was lost
//! can be written back from anywhere, and a gateway that was away does not bring back a ban that was lifted.
//!
//! | Module | Holds |
//! |---|---|
//! | `event` | the events, and their stored form |
//! | `latest` | the latest version of each |
//! | `outbox` | those that Redis does not have yet |
//! | `size` | the number of gateways |
//! | `sync` | the calls to Redis |

mod event;
mod latest;
mod outbox;
pub mod size;
mod sync;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use self::event::FORCING_TTL;
pub use self::event::{FleetEvent, VersionedEvent};
use self::latest::LatestEvents;
use self::outbox::Outbox;
pub use self::sync::FleetSync;
use crate::bans::{Ban, Bans};
use crate::breaker::{Breaker, Forced};
use crate::limit::Limits;
use crate::retained::Retained;

/// How long an operator's change waits for Redis.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(1);

/// This node's view of the fleet. A gateway with no Redis is a fleet of one.
pub struct Fleet {
    /// What events apply to.
    pub limits: Arc<Limits>,
    bans: Arc<Bans>,
    breakers: Arc<Retained<String, Breaker>>,
    latest: LatestEvents,
    outbox: Outbox,
    /// The number of the last event in Redis's log that this node has applied. It is empty until there is one.
    cursor: Mutex<String>,
}

impl Fleet {
    pub fn new(
        limits: Arc<Limits>,
        bans: Arc<Bans>,
        breakers: Arc<Retained<String, Breaker>>,
    ) -> Self {
        Self {
            limits,
            bans,
            breakers,
            latest: LatestEvents::default(),
            outbox: Outbox::default(),
            cursor: Mutex::default(),
        }
    }

    /// Makes a change here at once, and on the other nodes within a heartbeat.
    pub fn publish(&self, event: FleetEvent) {
        let has_redis = self.limits.redis.is_some();
        // With no other node, there is no copy that could undo a reset.
        if !has_redis && matches!(event, FleetEvent::Reset(_)) {
            self.apply(&event);
            return;
        }
        let versioned = self.record(event, Timestamp::now().as_microsecond());
        if has_redis {
            self.outbox.publish(versioned);
        }
    }

    /// Waits a moment for what was published to reach the disk and Redis. Returns whether Redis has it, or need not.
    pub async fn published(&self) -> bool {
        let (is_in_redis, ()) = tokio::join!(self.reached_redis(), self.limits.saves.flush());
        is_in_redis
    }

    async fn reached_redis(&self) -> bool {
        let Some(redis) = &self.limits.redis else {
            return true;
        };
        if !redis.fleet_master().is_up() {
            return false;
        }
        let emptied = tokio::time::timeout(PUBLISH_TIMEOUT, self.outbox.emptied());
        emptied.await.is_ok()
    }

    /// The breaker of that name. One that is new here starts as the fleet has forced it.
    pub fn breaker(&self, name: &str) -> Arc<Breaker> {
        self.latest.with_breaker_event(name, |latest| {
            self.breakers.get_or_insert_with(name.to_owned(), || {
                let breaker = Breaker::new(name);
                if let Some(latest) = latest
                    && let FleetEvent::Breaker { forced, .. } = latest.event
                {
                    breaker.force(forced);
                }
                breaker
            })
        })
    }

    /// A breaker stays forced for as long as some gateway has it.
    pub fn renew_forced_breakers(&self) {
        let soon = (Timestamp::now() + FORCING_TTL / 2).as_millisecond();
        let ends_soon =
            |latest: Option<&VersionedEvent>| latest.is_some_and(|latest| latest.kept_until < soon);
        for breaker in self.breakers.all() {
            let status = breaker.status();
            if status.forced != Forced::Auto
                && self.latest.with_breaker_event(&status.name, ends_soon)
            {
                self.publish(FleetEvent::Breaker {
                    name: status.name,
                    forced: status.forced,
                });
            }
        }
    }

    /// When a ban in force was made, if that is known.
    pub fn banned_at(&self, ban: &Ban) -> Option<Timestamp> {
        let version = self.latest.version_of(&event::ban_id(ban))?;
        Timestamp::from_microsecond(version)
            .ok()
            .filter(|_| version > 0)
    }

    /// The events that are worth saving.
    pub fn kept_events(&self) -> Vec<Arc<VersionedEvent>> {
        self.latest.kept_at(Timestamp::now().as_millisecond())
    }

    pub fn sweep(&self) {
        self.latest.sweep();
    }

    fn record(&self, event: FleetEvent, version: i64) -> Arc<VersionedEvent> {
        self.latest
            .record(event, version, |event| self.apply(event))
    }

    /// Takes an event from Redis or from disk. If this node has a later version, that stays, and is returned.
    pub fn merge(&self, other: VersionedEvent) -> Option<Arc<VersionedEvent>> {
        self.latest.merge(other, |event| self.apply(event))
    }

    pub fn cursor(&self) -> String {
        self.cursor.lock().clone()
    }

    pub fn move_cursor(&self, last_event: String) {
        let mut cursor = self.cursor.lock();
        let has_moved = !cursor.is_empty() && *cursor != last_event;
        *cursor = last_event;
        if has_moved {
            self.limits.saves.fleet.set();
        }
    }

    fn apply(&self, event: &FleetEvent) {
        match event {
            FleetEvent::Ban(ban) => {
                self.bans.apply(ban.clone());
                self.limits.saves.fleet.set();
            }
            FleetEvent::Breaker { name, forced } => {
                for breaker in self.breakers.all() {
                    if breaker.name == *name {
                        breaker.force(*forced);
                    }
                }
                self.limits.saves.fleet.set();
            }
            FleetEvent::Reset(bucket) => self.limits.reset_in_memory(bucket),
        }
    }
}
