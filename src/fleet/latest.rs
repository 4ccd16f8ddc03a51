//! The latest version of each ban, forced breaker and reset of a quota, those that were lifted included.

use std::sync::Arc;

use ahash::AHashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::event::{FleetEvent, VersionedEvent, breaker_id};
use crate::bans::Bans;

/// Past this, lifts are evicted.
const MAX_EVENTS: usize = 2 * Bans::MAX;

/// By the events' ids. Changes are applied under its lock, so that they take effect in the order of their versions.
#[derive(Default)]
pub struct LatestEvents(Mutex<AHashMap<String, Arc<VersionedEvent>>>);

impl LatestEvents {
    /// Records an event as the latest of its id, whatever the clocks of other nodes say.
    pub fn record(
        &self,
        event: FleetEvent,
        version: i64,
        apply: impl FnOnce(&FleetEvent),
    ) -> Arc<VersionedEvent> {
        let mut new = VersionedEvent {
            version,
            kept_until: event.end(),
            event,
        };
        let Some(id) = new.event.id() else {
            apply(&new.event);
            return Arc::new(new);
        };
        let mut all = self.0.lock();
        if let Some(earlier) = all.get(&id) {
            new.version = new.version.max(earlier.version.saturating_add(1));
            new.kept_until = new.kept_until.max(earlier.kept_until);
        }
        apply(&new.event);
        let new = Arc::new(new);
        all.insert(id, new.clone());
        new
    }

    /// Takes an event from Redis or from disk. If this node has a later version, that stays, and is returned.
    pub fn merge(
        &self,
        other: VersionedEvent,
        apply: impl FnOnce(&FleetEvent),
    ) -> Option<Arc<VersionedEvent>> {
        let other = Arc::new(other);
        let mut all = self.0.lock();
        if let Some(id) = other.event.id() {
            if let Some(own) = all.get(&id) {
                if own.version >= other.version && own.event == other.event {
                    return None;
                }
                if own.version > other.version {
                    return Some(own.clone());
                }
            }
            all.insert(id, other.clone());
        }
        apply(&other.event);
        None
    }

    /// `work` runs under the lock, so that an event that comes meanwhile finds a breaker that it makes.
    pub fn with_breaker_event<T>(
        &self,
        breaker: &str,
        work: impl FnOnce(Option<&VersionedEvent>) -> T,
    ) -> T {
        let all = self.0.lock();
        work(all.get(&breaker_id(breaker)).map(Arc::as_ref))
    }

    pub fn version_of(&self, id: &str) -> Option<i64> {
        Some(self.0.lock().get(id)?.version)
    }

    /// Those that are still kept at a time in milliseconds.
    pub fn kept_at(&self, time: i64) -> Vec<Arc<VersionedEvent>> {
        let all = self.0.lock();
        let kept = all.values().filter(|each| each.kept_until > time);
        kept.cloned().collect()
    }

    /// Whether more than `count` of them are.
    pub fn keeps_more_than(&self, count: usize, time: i64) -> bool {
        let all = self.0.lock();
        all.len() > count && all.values().filter(|each| each.kept_until > time).count() > count
    }

    pub fn sweep(&self) {
        let now = Timestamp::now().as_millisecond();
        let mut all = self.0.lock();
        let is_full = all.len() > MAX_EVENTS;
        all.retain(|_, each| {
            let is_lifted = || each.event.end() <= now;
            each.kept_until > now && !(is_full && is_lifted())
        });
    }
}
