//! Three evenly loaded gateways keep each limit while Redis stops and flaps.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tidegate::internals::config::{FromText, Rate};
use tidegate::internals::limit::algorithm::{Algorithm, SlidingWindow, TokenBucket, Usage};
use tidegate::internals::limit::{Amount, Micros};

use super::fleet;
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// A route for each filter: `/0`, `/1` and so on.
fn routes(uri: impl std::fmt::Display, filters: &[&str]) -> String {
    let route = |(id, filter)| {
        format!(
            "- {{id: r{id}, uri: '{uri}', predicates: [Path=/{id}/**], filters: ['{filter}']}}\n"
        )
    };
    format!(
        "routes:\n{}",
        filters.iter().enumerate().map(route).collect::<String>()
    )
}

#[derive(Default)]
struct Traffic {
    /// Microseconds since the start.
    sent: Vec<f64>,
    admitted: f64,
    seconds: f64,
}

impl Traffic {
    /// What one limiter in memory admits of the same requests, however fast the machine sent them.
    fn ideal(&self, limit: &dyn Algorithm) -> f64 {
        let mut usage = Usage::default();
        self.sent
            .iter()
            .filter(|time| {
                let attempt = limit.take(&mut usage, Micros(**time), Amount::ONE);
                attempt.stamp.is_some()
            })
            .count() as f64
    }

    #[track_caller]
    fn assert_between(&self, least: f64, most: f64) {
        println!(
            "{} of {} admitted in {:.1} s, with {least:.0} to {most:.0} due",
            self.admitted,
            self.sent.len(),
            self.seconds
        );
        assert!(
            (0.9 * least..=1.05 * most).contains(&self.admitted),
            "{} of {least} to {most}",
            self.admitted
        );
    }
}

/// Requests each route from the gateways in turn, for as long as `weather` runs.
fn even_load<const ROUTES: usize>(
    nodes: &[Gateway],
    weather: impl FnOnce() + Send,
) -> [Traffic; ROUTES] {
    let mut traffic = [(); ROUTES].map(|()| Traffic::default());
    let mut connections: Vec<_> = nodes.iter().map(Gateway::connect).collect();
    let started = Instant::now();
    std::thread::scope(|scope| {
        let weather = scope.spawn(weather);
        while !weather.is_finished() {
            for (route, traffic) in traffic.iter_mut().enumerate() {
                for connection in &mut connections {
                    traffic.sent.push(started.elapsed().as_micros() as f64);
                    traffic.admitted +=
                        f64::from(connection.get(&format!("/{route}")).status == 200);
                    traffic.seconds = started.elapsed().as_secs_f64();
                }
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    traffic
}

fn bucket(rate: &str, burst: f64) -> TokenBucket {
    TokenBucket::new(Rate::parse(rate).unwrap(), Amount(burst))
}

#[test]
fn a_bucket_does_not_come_back_full_after_an_outage() {
    let mut redis = Redis::start();
    let nodes: [_; 3] =
        fleet(&(redis.section("") + &routes("no://op", &["TokenBucket=50/s, 150"])));
    let [traffic] = even_load(&nodes, || {
        std::thread::sleep(SECOND);
        redis.kill();
        std::thread::sleep(3 * SECOND);
        redis.restart();
        for node in nodes.iter() {
            node.await_log("is back\n");
        }
        std::thread::sleep(2 * SECOND);
    });
    traffic.assert_between(
        traffic.ideal(&bucket("50/s", 150.0)),
        150.0 + 50.0 * traffic.seconds,
    );
}

#[test]
fn each_limit_holds_while_redis_flaps() {
    let mut redis = Redis::start();
    let filters = [
        "TokenBucket=50/s, 100",
        "SlidingWindow=150, 3s",
        "Quota=900, month",
        "LeakyBucket=20/s, 0",
    ];
    let nodes: [_; 3] = fleet(&(redis.section("") + &routes("no://op", &filters)));
    let [tokens, window, quota, leaky] = even_load(&nodes, || {
        for pause in [1000, 300, 700, 200, 1000].map(Duration::from_millis) {
            std::thread::sleep(pause);
            redis.kill();
            std::thread::sleep(SECOND);
            redis.restart();
        }
    });
    tokens.assert_between(
        tokens.ideal(&bucket("50/s", 100.0)),
        100.0 + 50.0 * tokens.seconds,
    );
    let ideal = window.ideal(&SlidingWindow {
        limit: Amount(150.0),
        window: 3 * SECOND,
    });
    window.assert_between(ideal, 150.0 * (window.seconds / 3.0).ceil());
    quota.assert_between((quota.sent.len() as f64).min(900.0), 900.0);
    // With no queue, each gateway may let one go at once when an outage begins.
    leaky.assert_between(leaky.ideal(&bucket("5/s", 1.0)), 20.0 * leaky.seconds + 3.0);
}

#[test]
fn the_first_gateway_to_reach_a_redis_that_flaps_does_not_take_the_fleet_for_one() {
    let mut redis = Redis::start();
    let backend = Gate::default().backend();
    let [first, others @ ..]: [_; 3] =
        fleet(&(redis.section("") + &routes(&backend, &["ConcurrencyLimit=6"])));
    for other in others.iter() {
        other.signal(Signal::STOP);
    }
    redis.restart();
    until("it is listed", || {
        redis.call::<u32>("ZCARD tidegate:{fleet}:nodes") == 1
    });
    first.await_log("is back\n");
    redis.kill();
    first.await_metric("tidegate_redis_up", 0.0);
    let mut holders = [first.connect(), first.connect()];
    for holder in &mut holders {
        holder.begin("GET /0/hold", &[], "");
    }
    until("both are held", || backend.seen().len() == 2);
    assert_eq!(first.get("/0").status, 429);
}

#[test]
fn a_call_that_a_frozen_redis_reads_after_its_timeout_takes_nothing() {
    let redis = Redis::start();
    let gateway = Gateway::start(&(redis.section("timeout: 1s, on-failure: deny") + super::ROUTES));
    until("the first request is counted", || {
        gateway.get("/").status == 200
    });
    let before = super::remaining(&gateway);
    redis.freeze();
    assert_eq!(gateway.get("/").status, 503);
    // The gateway allows for the time that its last heartbeat took.
    std::thread::sleep(SECOND);
    redis.thaw();
    gateway.await_metric("tidegate_redis_up", 1.0);
    assert_eq!(super::remaining(&gateway), before);
}
