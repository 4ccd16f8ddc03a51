//! What is known of the backends. It outlives a reload, and so do their pooled connections.

use std::sync::Arc;
use std::time::Duration;

use super::call::HostTable;
use super::discovery::DiscoveryState;
use super::service::{DrainedInstances, ServiceState};
use super::shard::ShardState;
use crate::retained::Retained;

const IDLE_SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct UpstreamState {
    pub hosts: Arc<HostTable>,
    pub(super) discovery: Arc<DiscoveryState>,
    pub(super) services: Arc<ServiceState>,
    pub(super) shards: Retained<String, ShardState>,
}

impl UpstreamState {
    /// Starts the work that the latest file needs, and waits a little for its first results.
    pub async fn warm_up(&self) {
        self.hosts.tasks.start_registered().await;
    }

    /// The work in the background. It never ends.
    pub async fn keep_up(&self) {
        let sweep = async {
            loop {
                tokio::time::sleep(IDLE_SWEEP_INTERVAL).await;
                crate::wire::sweep_idle_connections();
            }
        };
        tokio::join!(self.hosts.keep_resolving(), sweep);
    }

    pub fn drained(&self) -> Arc<DrainedInstances> {
        self.services.drained()
    }

    /// Once it returns, no new call goes to any of them.
    pub fn set_drained(&self, drained: Arc<DrainedInstances>) {
        self.services.set_drained(drained);
    }

    /// Rises whenever discovery finds something new.
    pub fn changes(&self) -> u64 {
        self.discovery.changes()
    }
}
