//! The breaker around Redis. One failed call opens it, and only the heartbeat closes it, so no request ever probes.

use std::io::ErrorKind::TimedOut;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{RedisError, RedisResult};

use super::{OnFailure, RedisSettings};
use crate::telemetry::metrics::{FLEET_NODES, REDIS_CALLS, REDIS_ERRORS, REDIS_UP};

pub struct Redis {
    pub settings: RedisSettings,
    is_up: AtomicBool,
    /// Rises with each failure. A connection from before one may lead to a former master.
    generation: AtomicU64,
    outage: Mutex<Option<String>>,
    nodes: AtomicU32,
}

impl Redis {
    /// Counts as down until it has answered.
    pub fn new(settings: RedisSettings) -> Self {
        let (is_up, generation, outage, nodes) = Default::default();
        Self { settings, is_up, generation, outage, nodes }
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }

    /// How many gateways were last seen sharing it.
    pub fn nodes(&self) -> u32 {
        self.nodes.load(Ordering::Relaxed).max(1)
    }

    pub fn count_nodes(&self, nodes: u32) {
        self.nodes.store(nodes, Ordering::Relaxed);
        FLEET_NODES.set(nodes.into());
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// The latest error of the present outage.
    pub fn outage(&self) -> Option<String> {
        self.outage.lock().clone()
    }

    /// Runs a call within the timeout. It is never repeated, since it may have been applied.
    pub async fn call<T>(&self, call: impl Future<Output = RedisResult<T>>) -> Option<T> {
        REDIS_CALLS.inc();
        self.within(self.settings.timeout, call).await
    }

    pub(super) async fn within<T>(&self, timeout: Duration, work: impl Future<Output = RedisResult<T>>) -> Option<T> {
        let generation = self.generation();
        let result = tokio::time::timeout(timeout, work).await;
        let late = || std::io::Error::new(TimedOut, format!("no answer in {timeout:?}")).into();
        result.unwrap_or_else(|_| Err(late())).map_err(|error| self.fail(generation, &error)).ok()
    }

    fn fail(&self, generation: u64, error: &RedisError) {
        let kind = match error {
            _ if error.is_timeout() => "timeout",
            _ if error.is_io_error() => "connection",
            _ => "refused",
        };
        REDIS_ERRORS.with_label_values(&[kind]).inc();
        let mut outage = self.outage.lock();
        if generation != self.generation() {
            return;
        }
        self.generation.fetch_add(1, Ordering::Relaxed);
        self.is_up.store(false, Ordering::Relaxed);
        REDIS_UP.set(0);
        if outage.replace(error.to_string()).is_none() {
            let meanwhile = match self.settings.on_failure {
                OnFailure::Local => "this node enforces its share of each limit",
                OnFailure::Allow => "limits are not enforced",
                OnFailure::Deny => "limited routes answer 503",
            };
            log::warn!("Redis at {} is unavailable ({error}); until it is back, {meanwhile}", self.settings.place());
        }
    }

    pub fn mark_up(&self) {
        let mut outage = self.outage.lock();
        self.is_up.store(true, Ordering::Relaxed);
        REDIS_UP.set(1);
        if outage.take().is_some() {
            log::info!("Redis at {} is back", self.settings.place());
        }
    }
}
