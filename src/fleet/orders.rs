//! The bans and forced breakers that stand, those that were lifted, and the resets of quotas.
//!
//! Redis, the disk and each node may all have another version of one order, and the latest wins. So a copy that
//! was lost can be written back from anywhere, and a lift is kept for as long as what it lifted would have stood.

use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bans::{Ban, Bans};
use crate::breaker::Forced;
use crate::limit::BucketId;
use crate::limit::algorithm::AlgorithmKind;

/// How long a forced breaker is kept once no gateway has that breaker.
pub const FORCING_LIFE: Duration = Duration::from_hours(30 * 24);
/// Longer than any period, so that no gateway's disk can bring back a quota that was reset.
const RESET_LIFE: Duration = Duration::from_hours(32 * 24);
/// Past this, lifts are forgotten.
const MAX_ORDERS: usize = 2 * Bans::MAX;

/// A change that every node makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FleetEvent {
    Ban(Ban),
    Reset(BucketId),
    Breaker { name: String, forced: Forced },
}

impl FleetEvent {
    /// Events with one id replace each other. Only a quota's reset has one, since no other count is kept on disk.
    pub fn id(&self) -> Option<String> {
        match self {
            Self::Ban(ban) => {
                Some([&*ban.key, ban.limiter.as_deref().unwrap_or_default()].join("\t"))
            }
            Self::Breaker { name, .. } => Some(breaker_id(name)),
            Self::Reset(BucketId {
                kind: AlgorithmKind::Quota,
                limiter,
                key,
            }) => Some(format!("\t\t{limiter}\t{key}")),
            Self::Reset(_) => None,
        }
    }

    /// In milliseconds. It is 0 for a lift.
    pub fn end(&self) -> i64 {
        match self {
            Self::Ban(ban) => ban.until.as_millisecond(),
            Self::Reset(BucketId {
                kind: AlgorithmKind::Quota,
                ..
            }) => (Timestamp::now() + RESET_LIFE).as_millisecond(),
            Self::Breaker {
                forced: Forced::Auto,
                ..
            }
            | Self::Reset(_) => 0,
            Self::Breaker { .. } => (Timestamp::now() + FORCING_LIFE).as_millisecond(),
        }
    }
}

fn breaker_id(name: &str) -> String {
    format!("\t{name}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub event: FleetEvent,
    /// When it was given, in microseconds. It is 0 if that is not known.
    pub version: i64,
    /// In milliseconds.
    pub kept_until: i64,
}

impl Order {
    /// In Redis the version stands among the event's own fields, where a gateway that has no use for it passes over it.
    pub fn to_json(&self) -> String {
        let mut json = serde_json::json!(self.event);
        if let Some(Value::Object(fields)) = json
            .as_object_mut()
            .and_then(|event| event.values_mut().next())
        {
            fields.insert("version".to_owned(), self.version.into());
            fields.insert("keptUntil".to_owned(), self.kept_until.into());
        }
        json.to_string()
    }

    pub fn from_json(text: &str) -> Option<Self> {
        let json: Value = serde_json::from_str(text).ok()?;
        let event = FleetEvent::deserialize(&json).ok()?;
        let fields = json.as_object()?.values().next()?;
        let kept_until = fields["keptUntil"].as_i64().unwrap_or_else(|| event.end());
        Some(Self {
            version: fields["version"].as_i64().unwrap_or(0),
            kept_until,
            event,
        })
    }
}

pub enum Merged {
    Applied,
    Known,
    /// This node has a later one.
    Outdated(Arc<Order>),
}

#[derive(Default)]
pub struct Orders {
    all: Mutex<AHashMap<String, Arc<Order>>>,
}

impl Orders {
    /// Records an event as the latest of its id, whatever the clocks of other nodes say.
    /// `apply` runs under the lock, so that effects come in the order of the versions.
    pub fn give(
        &self,
        event: FleetEvent,
        given_at: i64,
        apply: impl FnOnce(&FleetEvent),
    ) -> Arc<Order> {
        let mut order = Order {
            version: given_at,
            kept_until: event.end(),
            event,
        };
        let Some(id) = order.event.id() else {
            apply(&order.event);
            return Arc::new(order);
        };
        let mut all = self.all.lock();
        if let Some(earlier) = all.get(&id) {
            order.version = order.version.max(earlier.version.saturating_add(1));
            order.kept_until = order.kept_until.max(earlier.kept_until);
        }
        apply(&order.event);
        let order = Arc::new(order);
        all.insert(id, order.clone());
        order
    }

    /// Takes an order from Redis or from disk, if it is later than the one that this node has.
    pub fn merge(&self, order: Order, apply: impl FnOnce(&FleetEvent)) -> Merged {
        let order = Arc::new(order);
        let mut all = self.all.lock();
        if let Some(id) = order.event.id() {
            match all.get(&id) {
                Some(own) if own.version >= order.version && own.event == order.event => {
                    return Merged::Known;
                }
                Some(own) if own.version > order.version => return Merged::Outdated(own.clone()),
                _ => all.insert(id, order.clone()),
            };
        }
        apply(&order.event);
        Merged::Applied
    }

    /// `make` runs under the lock, so that an order that comes meanwhile finds the breaker.
    pub fn with_forcing<T>(&self, breaker: &str, make: impl FnOnce(Option<&Order>) -> T) -> T {
        make(self.all.lock().get(&breaker_id(breaker)).map(Arc::as_ref))
    }

    /// Those that are still kept at a time in milliseconds.
    pub fn kept_at(&self, time: i64) -> Vec<Arc<Order>> {
        self.all
            .lock()
            .values()
            .filter(|order| order.kept_until > time)
            .cloned()
            .collect()
    }

    /// Whether more than `count` of them are.
    pub fn keeps_more_than(&self, count: usize, time: i64) -> bool {
        let all = self.all.lock();
        all.len() > count && all.values().filter(|order| order.kept_until > time).count() > count
    }

    pub fn sweep(&self) {
        let now = Timestamp::now().as_millisecond();
        let mut all = self.all.lock();
        let is_full = all.len() > MAX_ORDERS;
        all.retain(|_, order| order.kept_until > now && !(is_full && order.event.end() <= now));
    }
}
