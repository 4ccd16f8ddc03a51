//! `make soak`: three gateways under mixed load, while they reload and all that they depend on is killed and frozen.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use support::*;

const RATE: f64 = 50.0;
const BURST: f64 = 100.0;
const SLOTS: u64 = 40;
/// From one fault to the next, and how long each lasts.
const TURN: Duration = Duration::from_secs(12);
const FAULT: Duration = Duration::from_secs(4);
/// After Redis is back, nodes take this long to rejoin.
const REJOINING: Duration = Duration::from_secs(3);

struct World {
    redis: Redis,
    database: Server,
    /// Gateways with a fixed answer, since those can be killed and frozen.
    upstreams: [Gateway; 3],
    /// When Redis was not to be trusted.
    outages: Vec<(Instant, Instant)>,
}

impl World {
    fn file(&self, version: usize) -> String {
        let instances = self
            .upstreams
            .each_ref()
            .map(|upstream| format!("'http://127.0.0.1:{}'", upstream.port))
            .join(", ");
        format!(
            "{}database: {}
access-log: {{file: access.log}}
httpclient: {{response-timeout: 1s}}
shortlinks: {{base-url: 'https://s.example.com/s/', cache-size: 2MB}}
services: {{api: {{instances: [{instances}], balance: least-requests, health: {{path: /}}}}}}
routes:
- {{id: limited, uri: 'no://op', predicates: [Path=/limited], filters: ['TokenBucket={RATE}/s, {BURST}, route']}}
- {{id: links, uri: 'shortlink://redirect', predicates: ['Path=/s/{{code}}']}}
- {{id: passing-{version}, uri: 'no://op', predicates: [Path=/passing], filters: [TokenBucket=10/s, CircuitBreaker]}}
- id: api
  uri: lb://api
  predicates: [Path=/api/**]
  filters: ['ConcurrencyLimit={SLOTS}, route', 'LeakyBucket=2000/s, 100, header:X-User', AdaptiveLimit, CircuitBreaker, Retry=1]",
            self.redis.section("timeout: 250ms"),
            self.database.url("soak"),
        )
    }

    fn fault(&mut self, turn: usize) {
        let began = Instant::now();
        let upstream = &mut self.upstreams[turn / 6 % 3];
        let pause = || std::thread::sleep(FAULT);
        match turn % 6 {
            0 => {
                self.redis.kill();
                pause();
                self.redis.restart();
            }
            1 => {
                self.database.kill();
                pause();
                self.database.restart();
            }
            2 => {
                upstream.signal(Signal::KILL);
                pause();
                upstream.restart();
            }
            3 => {
                self.redis.freeze();
                pause();
                self.redis.thaw();
            }
            4 => {
                self.database.signal(Signal::STOP);
                pause();
                self.database.signal(Signal::CONT);
            }
            _ => {
                upstream.signal(Signal::STOP);
                pause();
                upstream.signal(Signal::CONT);
            }
        }
        let was_redis = turn.is_multiple_of(3);
        if was_redis {
            self.outages.push((began, Instant::now() + REJOINING));
        }
    }
}

/// Resident MiB and open descriptors.
fn level(node: &Gateway) -> (u64, usize) {
    (
        node.resident_mib("VmRSS:"),
        std::fs::read_dir(format!("/proc/{}/fd", node.pid().as_raw_nonzero()))
            .unwrap()
            .count(),
    )
}

/// Each is sent, and its connection closed at once.
fn abandoned(number: u64) -> &'static str {
    [
        "GET /api/gone HTTP/1.1\r\nHost: soak\r\n\r\n",
        "GET /api/go",
        "POST /api/gone HTTP/1.1\r\nHost: soak\r\nContent-Length: 1000\r\n\r\nhalf",
        "POST /api/gone HTTP/1.1\r\nHost: soak\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
        "GET /s/unknown HTTP/1.1\r\nHost: soak\r\n\r\n",
        "GET /passing HTTP/1.1\r\nHost: soak\r\n\r\n",
    ][number as usize % 6]
}

/// The most by which any stretch of admissions passed the rate. Each has the times of its request and its answer.
fn worst_excess(admitted: impl Iterator<Item = (Instant, Instant)>, start: Instant) -> f64 {
    let mut lowest = f64::MAX;
    let mut latest = start;
    let mut worst = 0.0_f64;
    for (before, (sent, answered)) in admitted.enumerate() {
        latest = latest.max(answered);
        lowest = lowest.min(before as f64 - RATE * (sent - start).as_secs_f64());
        worst = worst.max(before as f64 + 1.0 - RATE * (latest - start).as_secs_f64() - lowest);
    }
    worst
}

fn main() {
    let minutes = std::env::args()
        .find_map(|word| word.parse().ok())
        .unwrap_or(20);
    let upstream = |_| {
        Gateway::start(&format!(
            "server.port: {}\naccess-log.enabled: false\n{}",
            free_port(),
            route("no://op", "Respond=200")
        ))
    };
    let mut world = World {
        redis: Redis::start(),
        database: Server::start(Sql::MariaDb, &[]),
        upstreams: [(); 3].map(upstream),
        outages: Vec::new(),
    };
    world.database.create("soak");
    let nodes = [(); 3].map(|()| Gateway::start(&world.file(0)));
    // A share is of the last known size of the fleet.
    for node in &nodes {
        node.await_metric("tidegate_fleet_nodes", 3.0);
    }
    let start = Instant::now();
    let ledger = Ledger::default();
    let admitted = Mutex::new(Vec::new());
    let proxied = AtomicU64::new(0);
    let failed = AtomicU64::new(0);
    let dropped = AtomicU64::new(0);
    let end = start + Duration::from_mins(minutes);
    let mut early = None;
    std::thread::scope(|scope| {
        let every = |millis, mut work: Box<dyn FnMut() + Send + '_>| {
            while Instant::now() < end {
                work();
                std::thread::sleep(Duration::from_millis(millis));
            }
        };
        let ledger = &ledger;
        let admitted = &admitted;
        let proxied = &proxied;
        let failed = &failed;
        let dropped = &dropped;
        for node in &nodes {
            let mut client = node.connect();
            let limited = move || {
                let sent = Instant::now();
                let is_admitted = client.get("/limited").status == 200;
                admitted
                    .lock()
                    .unwrap()
                    .extend(is_admitted.then(|| (sent, Instant::now())));
            };
            scope.spawn(move || every(5, Box::new(limited)));
            scope.spawn(move || {
                every(
                    100,
                    Box::new(|| _ = ledger.work(node.port, node.admin_port)),
                )
            });
            scope.spawn(move || {
                every(
                    20,
                    Box::new(|| {
                        _ = node
                            .connect()
                            .send(abandoned(dropped.fetch_add(1, Relaxed)))
                    }),
                )
            });
            for mut client in [(); 3].map(|()| node.connect()) {
                let proxy = move || {
                    let user = format!("X-User: {}", proxied.fetch_add(1, Relaxed) % 5000);
                    failed.fetch_add(
                        (client.begin("GET /api/items", &[&user], "").read().status != 200).into(),
                        Relaxed,
                    );
                };
                scope.spawn(move || every(5, Box::new(proxy)));
            }
        }
        for turn in (0..).take_while(|_| Instant::now() + TURN < end) {
            let next = Instant::now() + TURN;
            for node in &nodes {
                node.reload(&world.file(turn));
            }
            world.fault(turn);
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
            if turn % 12 == 11 {
                let levels = nodes.each_ref().map(level);
                println!(
                    "{:4} s: MiB and descriptors {levels:?}",
                    start.elapsed().as_secs()
                );
                early.get_or_insert(levels);
            }
        }
    });

    let mut admitted = admitted.into_inner().unwrap();
    admitted.sort();
    let is_calm = |(sent, answered): &(Instant, Instant)| {
        world
            .outages
            .iter()
            .all(|(from, to)| answered < from || sent > to)
    };
    let stretches = admitted
        .chunk_by(|a, b| is_calm(a) == is_calm(b))
        .filter(|stretch| is_calm(&stretch[0]));
    let excess = stretches
        .map(|stretch| worst_excess(stretch.iter().copied(), start))
        .fold(0.0, f64::max);
    let allowed = RATE * (end - start).as_secs_f64() + BURST;
    println!(
        "admitted {} where the rate allows {allowed}; with Redis up, at most {excess:.1} over the rate, for a burst of {BURST}",
        admitted.len()
    );
    assert!(
        excess <= 1.05 * BURST
            && admitted.len() as f64 <= allowed + BURST * world.outages.len() as f64
    );
    println!(
        "proxied {proxied:?}, of which {failed:?} failed; {dropped:?} clients left in mid-request"
    );
    let (links, ids) = ledger.audit(&nodes);
    println!("all {links} answered links hold, and none of {ids} IDs repeats");

    for (node, (early_mib, early_descriptors)) in nodes
        .iter()
        .zip(early.expect("a soak takes three minutes or more"))
    {
        until("all permits are back", || {
            let gauges = [
                ("tidegate_connections", ""),
                ("tidegate_service_in_flight", ""),
                ("tidegate_adaptive", "in_flight"),
            ];
            gauges
                .iter()
                .all(|(name, label)| node.metric(name, &[label]) == 0.0)
                && node.admin("GET /api/limits/api/route", "").json()["buckets"][0]["remaining"]
                    == SLOTS
        });
        let (mib, descriptors) = level(node);
        println!(
            "{mib} MiB and {descriptors} descriptors, against {early_mib} and {early_descriptors} early on; all permits are back"
        );
        assert!(mib <= early_mib * 5 / 4 + 4 && descriptors <= early_descriptors + 4);
    }
}
