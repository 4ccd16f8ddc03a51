//! Redis absent, frozen, restarted or forgetful.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::fleet::pair;
use crate::support::*;

#[test]
fn each_outage_policy_applies_whether_redis_is_stopped_or_frozen_and_recovery_is_automatic() {
    for (policy, during) in [
        ("local", [200, 200, 429]),
        ("allow", [200; 3]),
        ("deny", [503; 3]),
    ] {
        for is_frozen in [false, true] {
            let mut redis = Redis::start();
            let gateway = Gateway::start(
                &(redis.section(&format!("timeout: 1s, on-failure: {policy}"))
                    + &route("no://op", "TokenBucket=3/h")),
            );
            assert_eq!(gateway.get("/").status, 200);
            if is_frozen {
                redis.freeze()
            } else {
                redis.kill()
            }
            assert_eq!(gateway.statuses("/", 3), during, "{policy}");
            gateway.await_metric("tidegate_redis_up", 0.0);
            let health = gateway.admin("GET /actuator/health", "");
            assert_eq!(
                (
                    health.status,
                    &health.json()["components"]["redis"]["status"]
                ),
                (200, &"DOWN".into())
            );
            assert_eq!(
                gateway.metric(
                    "tidegate_limiter_decisions_total",
                    &[&format!("store=\"{policy}\"")]
                ),
                3.0
            );
            until("a second try has failed", || {
                gateway.metric("tidegate_redis_errors_total", &[])
                    > if is_frozen { 0.0 } else { 2.0 }
            });
            if is_frozen {
                redis.thaw()
            } else {
                redis.restart()
            }
            gateway.await_log("is back\n");
            assert_eq!(
                gateway.get("/").status,
                if policy == "local" { 429 } else { 200 }
            );
            assert_eq!(gateway.log().matches("is unavailable").count(), 1);
        }
    }
}

#[test]
fn a_gateway_starts_without_redis_and_charges_it_later_for_what_passed() {
    let mut redis = Redis::start();
    redis.kill();
    let yaml = redis.section("") + &route("no://op", "'Quota=5, month'");
    let first = Gateway::start(&yaml);
    assert_eq!(first.statuses("/", 3), [200; 3]);
    redis.restart();
    until("Redis has been told", || redis.limiter_calls() > 0);
    assert_eq!(Gateway::start(&yaml).statuses("/", 3), [200, 200, 429]);
}

#[test]
fn with_redis_frozen_under_load_two_nodes_stay_near_the_limit() {
    for filter in ["'TokenBucket=500/s, 500'", "'SlidingWindow=250, 500ms'"] {
        let _turn = alone();
        let redis = Redis::start();
        let [a, b] = pair(&redis.section("timeout: 250ms"), &route("no://op", filter));
        let mut frozen_at = Instant::now();
        let outage = Duration::from_secs(4);
        let results = under_load(&[&a, &b], "/", || {
            until("both are refusing", || {
                [&a, &b]
                    .iter()
                    .all(|node| node.metric("tidegate_failures_total", &[]) > 1000.0)
            });
            redis.freeze();
            frozen_at = Instant::now();
            std::thread::sleep(outage);
        });
        let admitted = results
            .iter()
            .filter(|(sent, status)| {
                *status == 200 && (frozen_at..frozen_at + outage).contains(sent)
            })
            .count();
        println!("{filter}: {admitted} admitted, of a limit of 2000");
        assert!((1600..=2400).contains(&admitted), "{filter}: {admitted}");
        assert_eq!(count(&results, 200) + count(&results, 429), results.len());
    }
}

#[test]
fn a_client_that_was_drained_on_another_node_stays_drained_in_an_outage_and_others_get_a_share() {
    for filter in [
        "'TokenBucket=10/day, 10, header:K'",
        "'SlidingWindow=10, 1h, header:K'",
        "'Quota=10, month, header:K'",
    ] {
        let mut redis = Redis::start();
        let [a, b] = pair(&redis.section(""), &route("no://op", filter));
        let admitted = |node: &Gateway, key| {
            (0..12)
                .filter(|_| node.get_with("/", &[key]).status == 200)
                .count()
        };
        assert_eq!(
            (admitted(&a, "K: drained"), admitted(&b, "K: drained")),
            (10, 0)
        );
        redis.kill();
        b.await_metric("tidegate_redis_up", 0.0);
        assert_eq!(
            [
                admitted(&a, "K: drained"),
                admitted(&b, "K: drained"),
                admitted(&b, "K: new")
            ],
            [0, 0, 5],
            "{filter}"
        );
    }
}

#[test]
fn lost_scripts_are_loaded_again_and_lost_data_does_not_refill_a_quota() {
    let redis = Redis::start();
    let [a, b] = pair(&redis.section(""), &route("no://op", "'Quota=5, month'"));
    assert_eq!(a.get("/").status, 200);
    redis.call::<()>("SCRIPT FLUSH");
    assert_eq!(
        (
            a.statuses("/", 2),
            a.metric("tidegate_redis_errors_total", &[])
        ),
        (vec![200; 2], 0.0)
    );
    redis.call::<()>("FLUSHALL");
    until("the count is restored", || {
        redis.call("EXISTS tidegate:qu:api:127.0.0.1")
    });
    assert_eq!(b.statuses("/", 3), [200, 200, 429]);
}

#[test]
fn a_call_whose_reply_is_lost_is_charged_once() {
    let redis = Redis::start();
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let is_armed = Arc::new(AtomicBool::new(false));
    let relay_port = relay.local_addr().unwrap().port();
    let redis_port = redis.port;
    let armed = is_armed.clone();
    std::thread::spawn(move || {
        for mut client in relay.incoming().flatten() {
            let mut server = TcpStream::connect(("127.0.0.1", redis_port)).unwrap();
            let armed = armed.clone();
            let mut replies = server.try_clone().unwrap();
            let mut back = client.try_clone().unwrap();
            std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
            std::thread::spawn(move || {
                let mut call = [0; 16_384];
                while let Ok(length @ 1..) = client.read(&mut call) {
                    if String::from_utf8_lossy(&call[..length]).contains(":tb:")
                        && armed.swap(false, Ordering::Relaxed)
                    {
                        client.shutdown(std::net::Shutdown::Both).unwrap();
                    }
                    server.write_all(&call[..length]).unwrap();
                }
            });
        }
    });
    let gateway = Gateway::start(&format!(
        "redis: {{port: {relay_port}, timeout: 10s}}\n{}",
        route("no://op", "TokenBucket=5/day")
    ));
    assert_eq!(gateway.get("/").status, 200);
    is_armed.store(true, Ordering::Relaxed);
    assert_eq!(gateway.get("/").status, 200);
    gateway.await_log("is back\n");
    until("the node has settled up", || redis.limiter_calls() >= 3);
    assert_eq!(
        Gateway::start(&(redis.section("") + &route("no://op", "TokenBucket=5/day")))
            .statuses("/", 4),
        [200, 200, 200, 429]
    );
}

#[test]
fn a_redis_that_restarts_from_a_snapshot_is_told_the_counts_bans_and_lifts_since() {
    let mut redis = Redis::start();
    let yaml = route("no://op", "'Quota=6, month'");
    let [a, b] = pair(&redis.section(""), &yaml);
    let ban = |key| {
        a.admin(
            "POST /api/bans",
            serde_json::json!({"key": key, "duration": "1h"}).to_string(),
        )
    };
    let is_right = |node: &Gateway| {
        let bans = node.admin("GET /api/bans", "").text();
        bans.contains("10.0.0.2") && !bans.contains("10.0.0.1")
    };
    ban("10.0.0.1");
    assert_eq!(a.get("/").status, 200);
    redis.call::<()>("SAVE");
    assert_eq!(
        [&a, &b, &a, &b, &a, &b].map(|node| node.get("/").status),
        [200, 200, 200, 200, 200, 429]
    );
    ban("10.0.0.2");
    a.admin("DELETE /api/bans/10.0.0.1", "");
    until("the other node has heard", || is_right(&b));
    redis.restart();
    for node in [&a, &b] {
        node.await_log("is back\n");
    }
    let late = Gateway::start(&(redis.section("") + &yaml));
    until("the count is restored", || remaining(&late) == 0);
    until("the bans are restored", || {
        [&a, &b, &late].into_iter().all(is_right)
    });
    assert_eq!([&a, &b, &late].map(|node| node.get("/").status), [429; 3]);
}

fn remaining(node: &Gateway) -> serde_json::Value {
    node.admin("GET /api/limits/api/127.0.0.1", "").json()["buckets"][0]["remaining"].clone()
}

#[test]
fn counts_that_are_lost_between_two_heartbeats_are_restored() {
    let mut redis = Redis::start();
    let gateway = Gateway::start(&(redis.section("") + &route("no://op", "'Quota=6, month'")));
    gateway.get("/");
    redis.call::<()>("SAVE");
    gateway.statuses("/", 3);
    redis.restart();
    gateway.await_log("is back\n");
    until("the count is restored", || remaining(&gateway) == 2);
}
