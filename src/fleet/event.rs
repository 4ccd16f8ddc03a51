//! The changes that gateways tell each other of, and their form in Redis and on disk.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bans::Ban;
use crate::breaker::Forced;
use crate::limit::BucketId;
use crate::limit::algorithm::AlgorithmKind;

/// How long a forced breaker is kept once no gateway has that breaker.
pub const FORCING_TTL: Duration = Duration::from_hours(30 * 24);
/// Longer than any period, so that no gateway's disk can bring back a quota that was reset.
const RESET_TTL: Duration = Duration::from_hours(32 * 24);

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
            Self::Ban(ban) => Some(ban_id(ban)),
            Self::Breaker { name, .. } => Some(breaker_id(name)),
            Self::Reset(bucket) if bucket.kind == AlgorithmKind::Quota => {
                Some(format!("\t\t{}\t{}", bucket.limiter, bucket.key))
            }
            Self::Reset(_) => None,
        }
    }

    /// Until when it has an effect, in milliseconds since 1970. It is past for a lift.
    pub fn end(&self) -> i64 {
        let after = |ttl: Duration| (Timestamp::now() + ttl).as_millisecond();
        match self {
            Self::Ban(ban) => ban.until.as_millisecond(),
            Self::Reset(bucket) if bucket.kind == AlgorithmKind::Quota => after(RESET_TTL),
            Self::Breaker { forced, .. } if *forced != Forced::Auto => after(FORCING_TTL),
            Self::Reset(_) | Self::Breaker { .. } => 0,
        }
    }
}

pub fn ban_id(ban: &Ban) -> String {
    let limiter = ban.limiter.as_deref().unwrap_or_default();
    format!("{}\t{limiter}", ban.key)
}

pub fn breaker_id(name: &str) -> String {
    format!("\t{name}")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VersionedEvent {
    pub event: FleetEvent,
    /// When it was published, in microseconds. It is 0 if that is not known.
    pub version: i64,
    /// In milliseconds since 1970. A lift is kept for as long as what it lifted would have stood.
    pub kept_until: i64,
}

impl VersionedEvent {
    /// In Redis the version stands among the event's own fields, where a gateway that has no use for it passes over it.
    pub fn to_json(&self) -> String {
        let mut json = serde_json::json!(self.event);
        if let Some(variant) = json.as_object_mut()
            && let Some(Value::Object(fields)) = variant.values_mut().next()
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
