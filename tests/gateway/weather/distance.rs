//! Redis is far away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::support::*;

/// Passes connections on to Redis, and holds each reply back by `delay_ms`. Returns its port.
fn relay(redis: &Redis, delay_ms: &Arc<AtomicU64>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let redis_port = redis.port;
    let delay_ms = delay_ms.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let Ok(mut server) = TcpStream::connect(("127.0.0.1", redis_port)) else {
                return;
            };
            let mut calls = client.try_clone().unwrap();
            let mut replies = server.try_clone().unwrap();
            let (hold, held) = std::sync::mpsc::channel();
            let delay_ms = delay_ms.clone();
            std::thread::spawn(move || {
                std::io::copy(&mut calls, &mut server).and(server.shutdown(Shutdown::Both))
            });
            std::thread::spawn(move || {
                let mut reply = [0; 16_384];
                while let Ok(length @ 1..) = replies.read(&mut reply) {
                    let due =
                        Instant::now() + Duration::from_millis(delay_ms.load(Ordering::Relaxed));
                    hold.send((due, reply[..length].to_vec())).ok();
                }
            });
            std::thread::spawn(move || {
                for (due, reply) in held {
                    std::thread::sleep(due.saturating_duration_since(Instant::now()));
                    client.write_all(&reply).ok();
                }
            });
        }
    });
    port
}

/// A gateway whose Redis has just moved away, and the answers to ten requests that overlap.
fn ask_from_afar(settings: &str, delay_ms: u64) -> (Gateway, Vec<u16>) {
    let redis = Redis::start();
    let delay = Arc::default();
    let port = relay(&redis, &delay);
    let gateway = Gateway::start(&format!(
        "redis: {{port: {port}, {settings}}}\n{}",
        route("no://op", "'SlidingWindow=100, 1h'")
    ));
    until("Redis decides", || gateway.get("/").status == 200);
    delay.store(delay_ms, Ordering::Relaxed);
    let send = |_| {
        let mut client = gateway.connect();
        client.begin("GET /", &[], "");
        std::thread::sleep(Duration::from_millis(50));
        client
    };
    let mut clients: Vec<_> = (0..10).map(send).collect();
    let statuses = clients
        .iter_mut()
        .map(|client| client.read().status)
        .collect();
    (gateway, statuses)
}

#[test]
fn a_request_does_not_wait_for_the_call_before_its_own() {
    // One round trip is well within the timeout, and two are not.
    let (gateway, statuses) = ask_from_afar("timeout: 3s, on-failure: deny", 1800);
    assert_eq!(statuses, [200; 10]);
    assert_eq!(
        gateway.metric("tidegate_limiter_decisions_total", &["store=\"redis\""]),
        11.0
    );
}

#[test]
fn no_decision_is_made_locally_without_an_outage_in_the_log() {
    for (delay_ms, is_too_far) in [(1200, false), (2500, true)] {
        let (gateway, _) = ask_from_afar("timeout: 2s", delay_ms);
        assert_eq!(
            gateway.metric("tidegate_limiter_decisions_total", &["store=\"local\""]) > 0.0,
            is_too_far
        );
        if is_too_far {
            gateway.await_log("is unavailable (no answer in 2s)");
        }
    }
}

#[test]
fn gateways_count_each_other_through_a_redis_that_is_too_far_for_requests() {
    let redis = Redis::start();
    let port = relay(&redis, &Arc::new(AtomicU64::new(300)));
    let nodes: [_; 3] = super::fleet(&format!(
        "redis: {{port: {port}, timeout: 100ms}}\n{}",
        super::ROUTES
    ));
    assert_eq!(
        nodes.each_ref().map(|node| super::admitted(node, "/", 12)),
        [4; 3]
    );
}
