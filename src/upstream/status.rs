//! What the admin API says of services.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use crate::telemetry::histogram::CoarseHistogram;
use crate::telemetry::tail::host_and_port;

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ServiceStatus {
    Balanced {
        name: String,
        /// `static`, `dns`, `srv`, `nacos`, `eureka` or `consul`.
        source: &'static str,
        /// Why the last poll of the source failed.
        error: Option<String>,
        /// What the source lists is not the whole story, as when it may be hiding instances.
        hint: Option<String>,
        balance: &'static str,
        instances: Vec<InstanceStatus>,
    },
    Sharded {
        name: String,
        /// Always `shards`.
        source: &'static str,
        sharding: &'static str,
        shards: Vec<ShardStatus>,
        #[serde(rename = "hotKeys")]
        hot_keys: Vec<HotKey>,
    },
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstanceStatus {
    pub uri: String,
    pub weight: f64,
    pub priority: u32,
    pub metadata: BTreeMap<String, String>,
    pub health: InstanceHealth,
    pub drained: bool,
    pub in_flight: u64,
    /// This and the counts below are of one gateway, since it first listed the instance.
    pub requests: u64,
    /// Calls that count against its health: those with no whole response, or with one of `health.statuses`.
    pub failures: u64,
    /// Calls that got no whole response, by cause.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub causes: BTreeMap<&'static str, u64>,
    /// Responses with a 5xx.
    pub server_errors: u64,
    /// Calls that the client gave up on before the response's head.
    pub abandoned: u64,
    /// How long its last response took to begin.
    pub latency_ms: Option<f64>,
    pub last_answer: Option<Timestamp>,
    /// Of the last 5xx or failed call.
    pub last_failure: Option<Timestamp>,
    #[serde(skip)]
    pub latency: CoarseHistogram,
}

impl InstanceStatus {
    /// `instance` is a `HOST:PORT`.
    pub fn is_at(&self, instance: &str) -> bool {
        host_and_port(&self.uri) == instance
    }

    pub fn takes_requests(&self) -> bool {
        !self.drained && self.weight > 0.0
    }
}

/// What has been observed of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum InstanceHealth {
    /// A call succeeded in the last 10 s, or its last health check passed.
    Healthy,
    /// The same, and its share of traffic is still growing after an ejection.
    Returning,
    /// It gets traffic, and nothing recent shows whether it works.
    Unconfirmed,
    /// It gets traffic, though its last call or check, or several recent calls, failed or got a 5xx.
    Failing,
    Ejected,
    /// It fails its health checks.
    Down,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShardStatus {
    pub service: String,
    pub replicas: Option<String>,
    pub requests: u64,
    pub in_flight: u64,
    pub disagreements: u64,
}

#[derive(Serialize, ToSchema)]
pub struct HotKey {
    pub key: String,
    pub shard: String,
    pub requests: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyPlace {
    pub shard: String,
    pub slot: Option<u32>,
    pub moving_to: Option<String>,
    /// The forms in which it may stand among the hot keys.
    pub shown_as: Vec<String>,
}
