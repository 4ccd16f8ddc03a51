//! Who is in the fleet. Each gateway says so in the shared database, or else in Redis.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Gateway;
use crate::api_error::{ApiError, Result};
use crate::redis::Redis;

const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// A gateway that stops reporting to Redis is listed for this long.
const REPORT_TTL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Node)]
pub struct FleetNode {
    id: String,
    host: String,
    address: String,
    version: String,
    started_at: Timestamp,
    /// A fingerprint of the files that it has loaded.
    configuration: String,
    shared_routes_version: i64,
    routes: usize,
    last_reload_failed: bool,
    /// A fingerprint of the instances that it has drained. A release that cannot drain has none.
    pub(super) drains: Option<String>,
}

impl FleetNode {
    pub(super) fn name(&self) -> String {
        format!("{} ({})", self.host, self.address)
    }
}

impl Gateway {
    pub fn describe_node(&self) -> FleetNode {
        let table = self.table();
        FleetNode {
            id: self.runtime.protection.limits.node.to_string(),
            host: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            address: self
                .runtime
                .links
                .local_address
                .get()
                .map(ToString::to_string)
                .unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: self.started_at,
            configuration: table.files.fingerprint(),
            shared_routes_version: table.files.shared_routes.version,
            routes: table.routes.len(),
            drains: Some(self.drains_fingerprint()),
            last_reload_failed: self
                .last_reload
                .lock()
                .as_ref()
                .is_some_and(|verdict| !verdict.applied),
        }
    }

    pub async fn keep_listed(&self) {
        loop {
            self.report().await.ok();
            tokio::time::timeout(REPORT_INTERVAL, self.has_news.notified())
                .await
                .ok();
        }
    }

    async fn report(&self) -> Result<()> {
        let database = &self.runtime.database;
        let node = self.runtime.protection.limits.node;
        let description = || serde_json::json!(self.describe_node()).to_string();
        if database.is_shared() {
            database
                .open()
                .await?
                .write_urgently()
                .await?
                .report_node(node as i64, &description())
                .await?;
        } else if let Some(redis) = &database.redis {
            let key = redis.fleet_key(&format!("node:{node}"));
            let mut set = redis::cmd("SET");
            set.arg(key).arg(description());
            set.arg("EX").arg(REPORT_TTL.as_secs());
            redis.try_command::<()>(&set).await;
        }
        Ok(())
    }

    pub async fn unlist(&self) -> Result<()> {
        let Some(store) = self
            .runtime
            .database
            .if_open()
            .filter(|store| store.is_shared())
        else {
            return Ok(());
        };
        Ok(store
            .write_urgently()
            .await?
            .remove_node(self.runtime.protection.limits.node as i64)
            .await?)
    }

    /// This one first.
    pub async fn nodes(&self) -> Result<Vec<FleetNode>> {
        let database = &self.runtime.database;
        let own = self.describe_node();
        let described = match &database.redis {
            _ if database.is_shared() => database.open().await?.read().await?.nodes().await?,
            Some(redis) => descriptions_in_redis(redis)
                .await
                .ok_or_else(|| ApiError::unavailable("Redis is unavailable"))?,
            None => Vec::new(),
        };
        let mut nodes: Vec<FleetNode> = described
            .iter()
            .filter_map(|json| serde_json::from_str(json).ok())
            .collect();
        nodes.retain(|node| node.id != own.id);
        nodes.sort_by(|a, b| (&a.host, &a.address).cmp(&(&b.host, &b.address)));
        nodes.insert(0, own);
        Ok(nodes)
    }
}

/// The heartbeat keeps the set of nodes.
async fn descriptions_in_redis(redis: &Redis) -> Option<Vec<String>> {
    let nodes: Vec<String> = redis
        .try_command(
            redis::cmd("ZRANGE")
                .arg(redis.fleet_key("nodes"))
                .arg(0)
                .arg(-1),
        )
        .await?;
    let keys: Vec<_> = nodes
        .iter()
        .map(|node| redis.fleet_key(&format!("node:{node}")))
        .collect();
    let described: Vec<Option<String>> = redis.try_command(redis::cmd("MGET").arg(keys)).await?;
    Some(described.into_iter().flatten().collect())
}
