//! The client: which master has a key, and whether it is up.
//!
//! `call` sends commands and scripts, `topology` follows a Cluster or Sentinel, and `health` opens and closes each
//! master's breaker.

mod call;
mod health;
mod topology;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use self::call::CallError;
pub(super) use self::call::{send, within};
use super::cluster::{SlotMap, slot_of};
use super::server::Server;
use super::settings::{Node, RedisSettings, Topology};

pub struct Redis {
    pub settings: RedisSettings,
    layout: ArcSwap<SlotMap>,
    layout_is_stale: AtomicBool,
    /// Nodes that a redirection named, and that the layout does not have yet.
    redirect_targets: Mutex<Vec<Arc<Server>>>,
    /// Every master is [`Health::Up`](super::Health::Up), so a request need not find out which is its own.
    is_steady: AtomicBool,
    /// Held while `is_steady` is worked out.
    steady_lock: Mutex<()>,
    is_sharded: AtomicBool,
    nodes: AtomicU32,
}

impl Redis {
    /// Opens no socket.
    pub fn new(settings: RedisSettings) -> Self {
        Self {
            layout: ArcSwap::from_pointee(SlotMap::of_one_server()),
            layout_is_stale: AtomicBool::new(false),
            redirect_targets: Mutex::default(),
            is_steady: AtomicBool::new(false),
            steady_lock: Mutex::default(),
            is_sharded: AtomicBool::new(settings.sharded || settings.topology == Topology::Cluster),
            nodes: AtomicU32::new(1),
            settings,
        }
    }

    /// Whether every master answers.
    pub fn is_up(&self) -> bool {
        self.layout
            .load()
            .masters
            .iter()
            .all(|server| server.is_up())
    }

    pub fn is_steady(&self) -> bool {
        self.is_steady.load(Ordering::Relaxed)
    }

    /// Whether a script may touch one key only.
    pub fn is_sharded(&self) -> bool {
        self.is_sharded.load(Ordering::Relaxed)
    }

    /// How many gateways it listed at the last heartbeat.
    pub fn nodes(&self) -> u32 {
        self.nodes.load(Ordering::Relaxed).max(1)
    }

    pub fn count_nodes(&self, nodes: u32) {
        self.nodes.store(nodes, Ordering::Relaxed);
    }

    /// The latest error of a master that is down.
    pub fn outage(&self) -> Option<String> {
        self.layout.load().masters.iter().find_map(|server| {
            let error = server.outage()?;
            Some(if server.address.is_some() {
                format!("{}: {error}", self.place_of(server))
            } else {
                error
            })
        })
    }

    pub fn place_of(&self, server: &Server) -> String {
        server
            .address
            .as_ref()
            .map_or_else(|| self.settings.place(), Node::to_string)
    }

    /// None until a Cluster has told its layout.
    pub fn masters(&self) -> Vec<Arc<Server>> {
        let is_found = |server: &&Arc<Server>| {
            server.address.is_some() || self.settings.topology != Topology::Cluster
        };
        self.layout
            .load()
            .masters
            .iter()
            .filter(is_found)
            .cloned()
            .collect()
    }

    /// `key` is called only where there is a choice.
    pub fn master_of<K: AsRef<[u8]>>(&self, key: impl FnOnce() -> K) -> Arc<Server> {
        let layout = self.layout.load();
        match layout.masters.as_slice() {
            [only] => only.clone(),
            _ => layout.master_of_slot(slot_of(key().as_ref())).clone(),
        }
    }

    /// A key of this name that is on `server`. `None` once that is no longer a master.
    pub fn key_on(&self, server: &Arc<Server>, name: &str) -> Option<String> {
        let tag = self.layout.load().tag_on(server)?;
        Some(format!("{}:{{{tag}}}:{name}", self.settings.key_prefix))
    }

    /// A key that all gateways share. These are in one slot, so that a script can use several.
    pub fn fleet_key(&self, name: &str) -> String {
        format!("{}:{{fleet}}:{name}", self.settings.key_prefix)
    }

    /// The master that has those keys.
    pub fn fleet_master(&self) -> Arc<Server> {
        self.master_of(|| self.fleet_key("nodes"))
    }
}
