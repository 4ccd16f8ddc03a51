//! For the heartbeat: connects to the masters, and follows them when a Cluster or Sentinel moves them.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::select_ok;
use rand::seq::IndexedRandom;
use redis::RedisResult;

use super::Redis;
use super::call::within;
use crate::redis::Server;
use crate::redis::cluster::{SlotMap, SlotRange};
use crate::redis::connection::{self, Connection};
use crate::redis::settings::{Node, Topology};

impl Redis {
    /// Comes before each probe. Returns the generation of the connection.
    pub async fn connect(&self, server: &Arc<Server>) -> Option<u64> {
        let generation = server.generation();
        let connecting = server.connect_spare(&self.settings);
        if let Err(error) = within(self.settings.connect_timeout, connecting).await {
            self.fail(server, generation, &error);
            return None;
        }
        Some(generation)
    }

    /// Asks a Cluster where its slots are, while a master is down or after one has redirected a call.
    pub async fn refresh_layout(&self) {
        if self.settings.topology != Topology::Cluster {
            return;
        }
        if !self.layout_is_stale.swap(false, Ordering::Relaxed) && self.is_up() {
            return;
        }
        let layout = self.layout.load_full();
        match within(self.settings.connect_timeout, self.fetch_slots(&layout)).await {
            Ok(ranges) => {
                self.layout.store(Arc::new(layout.updated(ranges)));
                let masters = self.layout.load().masters.len();
                log::debug!("the Redis Cluster has told its layout, with {masters} masters");
                self.update_steady();
            }
            Err(error) => {
                log::debug!("cannot get the layout of the Redis Cluster: {error}");
                // Masters that are known report their own outages.
                if let Some(unknown) = layout
                    .masters
                    .iter()
                    .find(|server| server.address.is_none())
                {
                    self.fail(unknown, unknown.generation(), &error);
                }
            }
        }
    }

    /// After a planned failover the old master goes on answering for some seconds, while other gateways use the new one.
    /// A Sentinel that does not answer is no outage.
    pub async fn follow_sentinel(&self) {
        if !matches!(self.settings.topology, Topology::Sentinel { .. }) {
            return;
        }
        let server = self.master_of(|| "");
        let generation = server.generation();
        let Some(connected) = server.connected_to() else {
            return;
        };
        let finding = self.settings.find_master(rand::random::<u32>().into());
        let Ok(master) = within(self.settings.connect_timeout, finding).await else {
            return;
        };
        let address = master.get_connection_info().addr();
        if *address != connected {
            let cause = format!("Sentinel has moved the master to {address}");
            self.fail(&server, generation, &std::io::Error::other(cause).into());
        }
    }

    /// Asks a master that is up, or else every node that is known, and takes the first reply.
    async fn fetch_slots(&self, layout: &SlotMap) -> RedisResult<Vec<SlotRange>> {
        let live: Vec<_> = layout
            .masters
            .iter()
            .filter(|server| server.is_up())
            .collect();
        let chosen = live.choose(&mut rand::rng());
        if let Some(server) = chosen
            && let Some(node) = &server.address
        {
            let connection = server.connection(&self.settings).await?;
            return ask_for_slots(connection, node).await;
        }
        let seeds = self
            .settings
            .nodes
            .iter()
            .filter(|seed| !layout.nodes.contains(seed));
        let attempts = seeds.chain(&layout.nodes).map(|node| {
            Box::pin(async move {
                let connection = connection::open(&self.settings.client_of(node)?).await?;
                ask_for_slots(connection, node).await
            })
        });
        let (ranges, _) = select_ok(attempts).await?;
        Ok(ranges)
    }
}

async fn ask_for_slots(mut connection: Connection, node: &Node) -> RedisResult<Vec<SlotRange>> {
    let mut command = redis::cmd("CLUSTER");
    let reply = command.arg("SLOTS").query_async(&mut connection).await?;
    SlotRange::parse_all(reply, node)
}
