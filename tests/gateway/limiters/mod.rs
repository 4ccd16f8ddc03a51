//! What each limiter does on one gateway, with each store.

mod fallback;
mod keys;
mod limits;
mod overrides;
mod plans;
mod queues;
mod spring;

use std::time::Duration;

use crate::support::*;

/// Runs `test` on a gateway that keeps its limits in memory, and on one that keeps them in Redis.
pub fn in_each_store(yaml: &str, test: impl Fn(&Gateway)) {
    test(&Gateway::start(yaml));
    let redis = Redis::start();
    test(&Gateway::start(&(redis.section("") + yaml)));
    assert!(redis.limiter_calls() > 0);
}

fn statuses(gateway: &Gateway, headers: &[&str]) -> Vec<u16> {
    headers
        .iter()
        .map(|header| {
            gateway
                .get_with("/", &header.split('&').collect::<Vec<_>>())
                .status
        })
        .collect()
}
