//! What the admin API says of services.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ServiceStatus {
    Balanced {
        name: String,
        /// `static`, `dns`, `srv`, `nacos`, `eureka` or `consul`.
        source: &'static str,
        /// Why the last poll of the source failed.
        error: Option<String>,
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
    /// `healthy`, `returning`, `ejected` or `down`.
    pub health: &'static str,
    pub in_flight: u64,
    pub requests: u64,
    pub failures: u64,
    pub latency_ms: f64,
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
