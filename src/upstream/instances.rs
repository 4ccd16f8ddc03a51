//! What is known of the backends. It outlives a reload, and so do their pooled connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::Address;
use super::discovery::{Feed, Listing, Registry};
use super::host::Host;
use super::instance::Instance;
use super::meter::ServiceMeter;
use super::resolver::Resolver;
use super::shard::ShardState;
use super::tasks::BackgroundTasks;
use crate::retained::Retained;
use crate::telemetry::metrics::MIRRORED;
use crate::telemetry::{Counters, Series};

#[derive(Default)]
pub struct Instances {
    pub(super) tasks: Arc<BackgroundTasks>,
    pub(super) hosts: Retained<(Address, Resolver), Host>,
    /// By the name of their service.
    pub(super) members: Retained<(String, Address), Instance>,
    pub(super) meters: Retained<String, ServiceMeter>,
    pub(super) shards: Retained<String, ShardState>,
    /// These three go by a fingerprint of their settings.
    pub(super) registries: Retained<u64, Registry>,
    pub(super) listings: Retained<u64, Listing>,
    pub(super) feeds: Retained<(u64, String, bool), Feed>,
    mirrors: Retained<String, Counters>,
    changes: AtomicU64,
}

impl Instances {
    /// Starts the work that the latest file needs, and waits a little for its first results.
    pub async fn warm_up(&self) {
        self.tasks.begin_enlisted().await;
    }

    /// The work in the background. It never ends.
    pub async fn keep_up(&self) {
        let sweep = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                crate::wire::sweep_idle_connections();
            }
        };
        tokio::join!(self.tasks.repeat_all(), sweep);
    }

    /// Rises whenever discovery finds something new.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    pub(super) fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::Release);
    }

    /// Counts what became of a route's mirrored requests.
    pub fn mirror_meter(&self, route: &str) -> Arc<Counters> {
        self.mirrors
            .get_or_insert_with(route.to_owned(), || Series::new(&*MIRRORED, route))
    }
}
