//! Several gateways on one Redis.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::*;

pub fn pair(redis_section: &str, yaml: &str) -> [Gateway; 2] {
    let nodes = [(); 2].map(|()| {
        Gateway::start(&format!(
            "{redis_section}access-log: {{enabled: false}}\n{yaml}"
        ))
    });
    for node in &nodes {
        node.await_metric("tidegate_fleet_nodes", 2.0);
    }
    nodes
}

#[test]
fn two_flooded_gateways_together_admit_the_limit_and_no_more() {
    let _turn = alone();
    let redis = Redis::start();
    let [a, b] = pair(
        &redis.section(""),
        &route("no://op", "'TokenBucket=200/s, 400'"),
    );
    let started = Instant::now();
    let results = under_load(&[&a, &b], "/", || {
        std::thread::sleep(Duration::from_secs(5))
    });
    let admitted = count(&results, 200) as f64;
    let promise = |seconds: f64| 400.0 + 200.0 * seconds;
    println!(
        "{admitted} of {} admitted in {:?}",
        results.len(),
        started.elapsed()
    );
    assert!(
        admitted <= promise(started.elapsed().as_secs_f64()) && admitted >= 0.97 * promise(5.0),
        "{admitted} of {}",
        results.len()
    );
    assert_eq!(count(&results, 429), results.len() - admitted as usize);
}

#[test]
fn a_hot_key_and_a_refused_flood_barely_touch_redis() {
    for (filters, status) in [
        ("TokenBucket=1000000/s", 200),
        ("'Quota=1000000, day'", 200),
        ("TokenBucket=1/h", 429),
        ("'Quota=1000000, day', TokenBucket=1/h", 429),
    ] {
        let redis = Redis::start();
        let nodes = pair(&redis.section(""), &route("no://op", filters));
        nodes[0].get("/");
        assert!(
            nodes
                .iter()
                .all(|node| node.statuses("/", 2000) == [status; 2000])
        );
        assert!(
            redis.limiter_calls() < 100,
            "{filters}: {}",
            redis.limiter_calls()
        );
    }
}

#[test]
fn unused_leases_go_back_so_a_fleet_admits_the_whole_burst() {
    let redis = Redis::start();
    let [mut a, b] = pair(
        &redis.section(""),
        &route("no://op", "'TokenBucket=1/day, 1000'"),
    );
    let left = || {
        b.admin("GET /api/limits/api/127.0.0.1", "").json()["buckets"][0]["remaining"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(a.statuses("/", 100), [200; 100]);
    assert!(left() >= 850);
    until("the lease is back", || left() == 900);
    assert_eq!(a.statuses("/", 100), [200; 100]);
    a.signal(rustix::process::Signal::TERM);
    assert_eq!((a.exit_code(), left()), (Some(0), 800));
    assert_eq!(
        b.statuses("/", 900)
            .iter()
            .filter(|&&status| status == 200)
            .count(),
        800
    );
}

#[test]
fn a_fleet_admits_a_leased_quota_to_the_request() {
    let redis = Redis::start();
    let nodes = pair(&redis.section(""), &route("no://op", "'Quota=1000, month'"));
    let mut connections = nodes.each_ref().map(Gateway::connect);
    let admitted = (0..1200)
        .filter(|turn| connections[turn % 2].get("/").status == 200)
        .count();
    assert_eq!(admitted, 1000);
}

#[test]
fn every_key_expires_close_to_when_its_state_stops_mattering() {
    let redis = Redis::start();
    let filters = "TokenBucket=60/min, LeakyBucket=1/s, 'SlidingWindow=60, 1m', 'Quota=1, hour', ConcurrencyLimit=5";
    let gateway = Gateway::start(&(redis.section("key-prefix: shop") + &route("no://op", filters)));
    gateway.admin(
        "POST /api/bans",
        json!({"key": "10.0.0.1", "duration": "1h"}).to_string(),
    );
    gateway.statuses("/", 2);
    let ttl = |key: &str| redis.call::<i64>(&format!("PTTL {key}"));
    for (kind, longest) in [
        ("tb", 6000),
        ("lb", 3000),
        ("sw", 61_000),
        ("qu", 3_601_000),
        ("cc", 9000),
    ] {
        let left = ttl(&format!("shop:{kind}:api:127.0.0.1"));
        assert!((1..=longest).contains(&left), "{kind}: {left}");
    }
    until("the history is written", || {
        !redis.call::<Vec<String>>("KEYS *refused*").is_empty()
    });
    assert!(
        redis
            .call::<Vec<String>>("KEYS *")
            .iter()
            .all(|key| key.starts_with("shop:") && ttl(key) != -1)
    );
}

#[test]
fn a_leaky_bucket_paces_the_whole_fleet() {
    let _turn = alone();
    let redis = Redis::start();
    let backend = Backend::saying("ok");
    let nodes = pair(
        &redis.section(""),
        &route(&backend, "'LeakyBucket=20/s, 50'"),
    );
    let started = Instant::now();
    let mut clients: Vec<_> = nodes
        .iter()
        .cycle()
        .take(20)
        .map(Gateway::connect)
        .collect();
    for client in &mut clients {
        client.begin("GET /", &[], "");
    }
    assert!(clients.iter_mut().all(|client| client.read().status == 200));
    // A busy machine can only make a request later.
    for (arrival, turn) in backend.arrivals().into_iter().zip(0..) {
        assert!(
            arrival - started >= Duration::from_millis(50) * turn,
            "request {turn} came after {:?}",
            arrival - started
        );
    }
}

#[test]
fn a_live_nodes_slots_stay_taken_and_a_dead_nodes_come_back() {
    let redis = Redis::start();
    let backend = Gate::default().backend();
    let [a, b] = pair(&redis.section(""), &route(&backend, "ConcurrencyLimit=2"));
    let mut holders = [a.connect(), a.connect()];
    for holder in &mut holders {
        holder.begin("GET /hold", &[], "");
    }
    until("both are held", || backend.seen().len() == 2);
    let calls = redis.limiter_calls();
    until("the slots are stated again", || {
        redis.limiter_calls() >= calls + 2
    });
    assert_eq!(b.get("/").status, 429);
    a.signal(rustix::process::Signal::KILL);
    assert!(redis.call::<i64>("PTTL tidegate:cc:api:127.0.0.1") <= 10_000);
    until("the slots are back", || b.get("/").status == 200);
}

#[test]
fn one_clients_bucket_is_shown_explained_and_reset_on_every_node() {
    let redis = Redis::start();
    let [a, b] = pair(
        &redis.section(""),
        &route(
            "no://op",
            "'TokenBucket=3/day, 3, header:X-Key', 'Quota=100, month, header:X-Key'",
        ),
    );
    let call = |node: &Gateway| node.get_with("/", &["X-Key: hunter2"]).status;
    assert_eq!(
        [&a, &a, &a, &a, &a, &b].map(call),
        [200, 200, 200, 429, 429, 429]
    );
    let shown = || b.admin("GET /api/limits/api/hunter2", "").json();
    let refused = |rows: &serde_json::Value| {
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    until("both nodes' refusals are in the history", || {
        refused(&shown()["refusals"]) == 3
    });
    assert_eq!(
        [
            &shown()["buckets"][0]["remaining"],
            &shown()["buckets"][1]["remaining"]
        ],
        [0, 97]
    );
    assert_eq!(shown()["refusals"][0]["limit"], "3/day, burst 3");
    assert_eq!(
        refused(
            &b.admin("GET /api/limits/api/hunter2?at=2020-01-01T14:02:00Z", "")
                .json()["refusals"]
        ),
        0
    );
    until("it is the most refused", || {
        refused(&a.admin("GET /api/limits", "").json()["mostRefused"]) == 3
    });
    let table = b
        .command(&[
            "limits",
            "show",
            "api",
            "hunter2",
            "--at",
            &jiff::Timestamp::now().to_string(),
        ])
        .text;
    assert_eq!(
        table.matches("3/day, burst 3").count(),
        1 + shown()["refusals"].as_array().unwrap().len(),
        "{table}"
    );

    let done = b.command(&["limits", "reset", "api", "hunter2"]).text;
    assert!(done.starts_with("Refilled api:TokenBucket for ~"), "{done}");
    until("the other node has heard", || call(&a) == 200);
    assert_eq!([&b, &a, &b].map(call), [200, 200, 429]);
    let events: Vec<String> = redis.call("ZRANGE tidegate:{fleet}:events 0 -1");
    assert!(
        !(events.concat() + &redis.call::<Vec<String>>("KEYS *").concat() + &table)
            .contains("hunter2")
    );
}

const BANNED_IP: &str = "X-Forwarded-For: 203.0.113.77";
const BANNED_KEY: &str = "K: stolen";

fn ban_config() -> String {
    let routes = route("no://op", "'TokenBucket=1000/s, 1000, header:K'");
    format!("server: {{trusted-proxies: [127.0.0.1]}}\n{routes}")
}

fn ban(node: &Gateway, key: &str) -> serde_json::Value {
    let body = json!({"key": key, "duration": "1h"});
    node.admin("POST /api/bans", body.to_string()).json()
}

fn status_with(node: &Gateway, header: &str) -> u16 {
    node.get_with("/", &[header]).status
}

/// Two nodes that both know the two bans, which were made on the first.
fn pair_with_bans(redis: &Redis) -> [Gateway; 2] {
    let [a, b] = pair(&redis.section(""), &ban_config());
    for key in ["203.0.113.0/24", "stolen"] {
        assert_eq!(ban(&a, key)["everyNode"], true);
    }
    until("the other node has both", || {
        let bans = b.admin("GET /api/bans", "").json();
        bans.as_array().unwrap().len() == 2
    });
    [a, b]
}

#[test]
fn bans_apply_on_every_node_with_no_call_to_redis() {
    let redis = Redis::start();
    let [_a, b] = pair_with_bans(&redis);
    let calls_before = redis.limiter_calls();
    for _ in 0..50 {
        assert_eq!(status_with(&b, BANNED_IP), 403);
        assert_eq!(status_with(&b, BANNED_KEY), 403);
    }
    assert_eq!(redis.limiter_calls(), calls_before);
    assert_eq!(status_with(&b, "X-Forwarded-For: 203.0.114.1"), 200);
}

#[test]
fn the_list_of_bans_does_not_show_a_banned_header_value() {
    let redis = Redis::start();
    let [_a, b] = pair_with_bans(&redis);
    assert!(!b.admin("GET /api/bans", "").text().contains("stolen"));
}

#[test]
fn bans_that_redis_has_lost_or_missed_reach_a_new_node_which_can_lift_them() {
    let mut redis = Redis::start();
    let [a, b] = pair_with_bans(&redis);
    redis.kill();
    b.await_metric("tidegate_redis_up", 0.0);
    assert_eq!(ban(&b, "198.51.100.1")["everyNode"], false);
    redis.restart();
    until("all are stored again", || {
        redis.call::<u32>("HLEN tidegate:{fleet}:bans") == 3
    });
    let late = Gateway::start(&(redis.section("") + &ban_config()));
    for header in [BANNED_IP, BANNED_KEY, "X-Forwarded-For: 198.51.100.1"] {
        assert_eq!(status_with(&late, header), 403);
    }

    for node in [&a, &b] {
        node.await_metric("tidegate_fleet_nodes", 3.0);
    }
    let lift = late.admin("DELETE /api/bans/203.0.113.0/24", "");
    assert_eq!(lift.json()["lifted"], 1);
    until("it is lifted everywhere", || {
        status_with(&a, BANNED_IP) == 200 && status_with(&b, BANNED_IP) == 200
    });
}

#[test]
fn a_ban_needs_a_duration_that_can_be_read() {
    let gateway = Gateway::start(&ban_config());
    let body = json!({"key": "x", "duration": "soon"});
    let response = gateway.admin("POST /api/bans", body.to_string());
    assert_eq!(response.failure(), "400 bad_request");
}

#[test]
fn a_node_that_joins_fetches_many_bans_in_pages() {
    let redis = Redis::start();
    let ban = |n| {
        format!(
            "{n} {}",
            json!({"Ban": {"key": format!("var:{n}"), "until": "2999-01-01T00:00:00Z", "reason": ""}})
        )
    };
    redis.call::<()>(&format!(
        "HSET tidegate:{{fleet}}:bans {}",
        (0..5000).map(ban).collect::<Vec<_>>().join(" ")
    ));
    Gateway::start(&(redis.section("") + "routes: []")).await_metric("tidegate_bans", 5000.0);
    let stats: String = redis.call("INFO commandstats");
    assert!(
        stats.contains("hscan") && !stats.contains("hscan:calls=1,"),
        "{stats}"
    );
}

#[test]
fn a_breaker_is_forced_open_and_closed_on_every_node() {
    let redis = Redis::start();
    let backend = Backend::obedient();
    let [a, b] = pair(
        &redis.section(""),
        &route(
            &backend,
            "{name: CircuitBreaker, args: {consecutiveFailures: 1}}",
        ),
    );
    assert_eq!(
        a.admin("PUT /api/breakers/api", r#"{"state":"open"}"#)
            .json()["state"],
        "open"
    );
    until("the other node refuses", || b.get("/200").status == 503);
    assert_eq!(
        Gateway::start(&(redis.section("") + &route(&backend, "CircuitBreaker")))
            .get("/200")
            .status,
        503
    );
    a.admin("PUT /api/breakers/api", r#"{"state":"closed"}"#);
    until("the other node passes", || b.get("/200").status == 200);
    assert_eq!(b.statuses("/500", 3), [500; 3]);
    b.admin("DELETE /api/breakers/api", "");
    assert_eq!(b.statuses("/500", 2), [500, 503]);
}
