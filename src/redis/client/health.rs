//! Opens and closes a master's breaker, and logs the outage.

use std::sync::atomic::Ordering;

use redis::RedisError;

use super::Redis;
use crate::redis::{Health, OnFailure, Server};
use crate::telemetry::metrics::{REDIS_ERRORS, REDIS_UP};

impl Redis {
    /// A call that began in `generation` has failed.
    pub(super) fn fail(&self, server: &Server, generation: u64, error: &RedisError) {
        let kind = if error.is_timeout() {
            "timeout"
        } else if error.is_io_error() {
            "connection"
        } else {
            "refused"
        };
        REDIS_ERRORS.with_label_values(&[kind]).inc();
        self.redirect_targets.lock().clear();
        let hint = if error.redirect_node().is_some() {
            "; it is a Cluster, so set `redis.cluster.nodes`"
        } else {
            ""
        };
        let cause = format!("{error}{hint}");
        log::debug!(
            "a call to Redis at {} failed: {cause}",
            self.place_of(server)
        );
        if server.fail(generation, cause.clone()) {
            let meanwhile = match self.settings.on_failure {
                OnFailure::Local => "this node enforces its share of each limit",
                OnFailure::Allow => "limits are not enforced",
                OnFailure::Deny => "limited routes answer 503",
            };
            let scope = if server.address.is_some() {
                " for that master's keys"
            } else {
                ""
            };
            let place = self.place_of(server);
            log::warn!(
                "Redis at {place} is unavailable ({cause}); until it is back, {meanwhile}{scope}"
            );
        }
        self.update_steady();
    }

    /// For the heartbeat, when a master has answered on a connection of `generation`.
    pub fn recover(&self, server: &Server, generation: u64, health: Health) {
        let was_down = server.recover(generation, health);
        self.update_steady();
        if was_down {
            log::info!("Redis at {} is back", self.place_of(server));
        }
    }

    pub(super) fn update_steady(&self) {
        let _guard = self.steady_lock.lock();
        let is_steady = self
            .layout
            .load()
            .masters
            .iter()
            .all(|server| server.health() == Health::Up);
        self.is_steady.store(is_steady, Ordering::Relaxed);
        REDIS_UP.set(self.is_up().into());
    }
}
