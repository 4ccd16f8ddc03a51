//! The memory and Redis stores, driven directly with the time passed in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tidegate::internals::config::{FromText, Rate};
use tidegate::internals::limit::algorithm::{
    Concurrency, LeakyBucket, Limit, Period, Quota, SlidingWindow, TokenBucket,
};
use tidegate::internals::limit::{
    Amount, BucketId, Clock, DecidedBy, LimitSettings, Limits, Micros, Now,
};
use tidegate::internals::redis::Health;

use crate::support::*;

const SECOND: u64 = 1_000_000;
/// A minute before the hour.
const START: u64 = 1_798_761_540 * SECOND;

/// The true time, which Redis has, and how far a node's own clock is from it.
#[derive(Clone)]
struct TestClock(Arc<AtomicU64>, u64);

impl TestClock {
    fn new() -> Self {
        Self(Arc::new(AtomicU64::new(START)), 0)
    }

    fn advance(&self, micros: u64) {
        self.0.fetch_add(micros, Ordering::Relaxed);
    }

    /// A node, with Redis or without.
    fn node(&self, redis: Option<&Redis>, ahead_by: u64) -> Arc<Limits> {
        let yaml = redis.map(|redis| redis.section("")).unwrap_or_default() + "routes: []";
        let compiled = tidegate::internals::route::load(
            tidegate::internals::config::Report::new("test"),
            Ok(yaml.into()),
            &[],
            &tidegate::internals::route::Catalog::built_in(),
            None,
        )
        .unwrap();
        let redis = compiled.runtime.protection.limits.redis.clone();
        if let Some(redis) = &redis {
            redis.recover(&redis.masters()[0], 0, Health::Up);
        }
        Arc::new(Limits::new(
            LimitSettings {
                max_memory: 4 << 20,
            },
            redis,
            Arc::new(Self(self.0.clone(), ahead_by)),
        ))
    }
}

impl Clock for TestClock {
    fn now(&self) -> Now {
        let own = Micros((self.0.load(Ordering::Relaxed) + self.1) as f64);
        Now {
            steady: own,
            wall: own,
        }
    }

    fn redis_time(&self) -> Option<Micros> {
        Some(Micros(self.0.load(Ordering::Relaxed) as f64))
    }
}

fn bucket(rate: &str, burst: u32) -> Limit {
    Arc::new(TokenBucket::new(Rate::parse(rate).unwrap(), burst.into()))
}

fn bucket_id(limit: &Limit, key: impl std::fmt::Display) -> BucketId {
    BucketId {
        kind: limit.kind(),
        limiter: "test".into(),
        key: key.to_string().into(),
    }
}

async fn passes(node: &Arc<Limits>, id: &BucketId, limit: &Limit) -> bool {
    node.take(id, limit, Amount::ONE).await.ticket.is_some()
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

fn limit_of(kind: u8, size: u32) -> Limit {
    let rate = Rate::per_second(f64::from(size) / 3.0);
    match kind {
        0 => Arc::new(TokenBucket::new(rate, size.into())),
        1 => Arc::new(LeakyBucket {
            rate: Rate::per_second(4.0),
            places: size.into(),
        }),
        2 => Arc::new(SlidingWindow {
            limit: size.into(),
            window: Duration::from_secs(3),
        }),
        3 => Arc::new(SlidingWindow {
            limit: (size + 1000).into(),
            window: Duration::from_secs(3),
        }),
        4 => Arc::new(Quota::new(
            size.into(),
            Period::Hour,
            jiff::tz::TimeZone::UTC,
        )),
        5 => Arc::new(Concurrency { max: size.into() }),
        // Large enough to be leased, if `size` is.
        _ => Arc::new(Quota::new(
            (size * 5).into(),
            Period::Hour,
            jiff::tz::TimeZone::UTC,
        )),
    }
}

/// Plays random traces to a node in memory and to `fleet` nodes on Redis, which take turns.
fn compare_stores(fleet: usize, sizes: std::ops::Range<u32>) {
    let redis = Redis::start();
    let runtime = runtime();
    let cases = AtomicU64::new(0);
    // The pause before a step, the number of requests in it, their cost, and whether the last one is given back.
    let step = (
        prop_oneof![5 => 0..SECOND / 4, 1 => 0..4 * SECOND, 1 => Just(20 * SECOND)],
        1..12_usize,
        1..4_u32,
        prop::bool::weighted(0.3),
    );
    let traces = (0..7_u8, sizes, prop::collection::vec(step, 1..40));
    // `SEED=2 CASES=5000` tries others.
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let rng_seed = RngSeed::Fixed(number("SEED", 1).into());
    let config = Config {
        cases: number("CASES", 150),
        rng_seed,
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&traces, |(kind, size, steps)| {
        let clock = TestClock::new();
        let limit = limit_of(kind, size);
        let memory = clock.node(None, 0);
        let nodes = (0..fleet)
            .map(|_| clock.node(Some(&redis), 0))
            .collect::<Vec<_>>();
        let id = bucket_id(&limit, cases.fetch_add(1, Ordering::Relaxed));
        runtime.block_on(async {
            for ((pause, requests, cost, gives_back), node) in
                steps.into_iter().zip(nodes.iter().cycle())
            {
                // Slots lapse unless a node renews them, which it does on the real clock.
                clock.advance(if kind == 5 { 0 } else { pause });
                let cost = if kind == 0 {
                    cost.min(size).into()
                } else {
                    Amount::ONE
                };
                for request in 1..=requests * if kind == 3 { 10 } else { 1 } {
                    let expected = memory.take(&id, &limit, cost).await;
                    let actual = node.take(&id, &limit, cost).await;
                    prop_assert_eq!(actual.store, DecidedBy::Redis);
                    prop_assert_eq!(
                        expected.ticket.as_ref().map(|ticket| ticket.delay),
                        actual.ticket.as_ref().map(|ticket| ticket.delay)
                    );
                    prop_assert!(
                        fleet > 1 || expected.remaining.left == actual.remaining.left,
                        "{expected:?} {actual:?}"
                    );
                    // Another node may go on refusing for a second after a token has come back.
                    if gives_back
                        && request == requests
                        && fleet == 1
                        && let Some(in_memory) = expected.ticket
                        && let Some(in_redis) = actual.ticket
                    {
                        memory.give_back(&id, &in_memory);
                        node.give_back(&id, &in_redis);
                    }
                }
            }
            Ok(())
        })
    });
    result.unwrap();
}

#[test]
fn a_node_on_redis_decides_as_it_would_in_memory_leases_and_refunds_included() {
    compare_stores(1, 1..120);
}

#[test]
fn a_fleet_decides_as_one_node_would_where_limits_are_too_small_to_lease() {
    compare_stores(3, 1..20);
}

/// Waits until Redis has had all that the node has charged or given back.
async fn drain(node: &Arc<Limits>) {
    while !node.is_idle() {
        tokio::time::sleep(Duration::from_micros(200)).await;
    }
}

/// Plays reservations that overlap, and that are settled for less or for more, to memory and to three nodes on Redis.
#[test]
fn a_fleet_reserves_and_settles_as_one_node_would() {
    let redis = Redis::start();
    let runtime = runtime();
    let cases = AtomicU64::new(0);
    // The pause before a step, what it reserves, and the cost at which it settles the oldest reservation, if it does.
    // A node repeats a refusal for a second, whatever the others give back.
    let cost = prop_oneof![4 => 0..8_u32, 1 => 0..60_u32];
    let step = (
        SECOND..4 * SECOND,
        1..6_u32,
        prop::option::weighted(0.8, cost),
    );
    let traces = (0..3_usize, 6..20_u32, prop::collection::vec(step, 1..40));
    let config = Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&traces, |(kind, size, steps)| {
        let clock = TestClock::new();
        let limit: Limit = match kind {
            0 => bucket("1/s", size),
            1 => Arc::new(SlidingWindow {
                limit: size.into(),
                window: Duration::from_secs(20),
            }),
            _ => limit_of(4, size),
        };
        let memory = clock.node(None, 0);
        let nodes = [(); 3].map(|()| clock.node(Some(&redis), 0));
        let id = bucket_id(&limit, cases.fetch_add(1, Ordering::Relaxed));
        let mut open = std::collections::VecDeque::new();
        runtime.block_on(async {
            for ((pause, reserve, cost), node) in steps.into_iter().zip(nodes.iter().cycle()) {
                clock.advance(pause);
                let expected = memory.take(&id, &limit, reserve.into()).await;
                let actual = node.take(&id, &limit, reserve.into()).await;
                prop_assert_eq!(
                    expected.ticket.is_some(),
                    actual.ticket.is_some(),
                    "{:?} {:?}",
                    expected,
                    actual
                );
                drain(node).await;
                open.extend(
                    expected
                        .ticket
                        .zip(actual.ticket)
                        .map(|tickets| (node, tickets)),
                );
                if let Some(cost) = cost
                    && let Some((node, (in_memory, in_redis))) = open.pop_front()
                {
                    memory.settle(&id, &limit, &in_memory, cost.into());
                    node.settle(&id, &limit, &in_redis, cost.into());
                    drain(node).await;
                }
            }
            Ok(())
        })
    });
    result.unwrap();
}

#[tokio::test]
async fn a_reservation_that_crosses_the_end_of_a_period_refunds_nothing_to_the_next_and_charges_it_the_excess()
 {
    let redis = Redis::start();
    for store in [None, Some(&redis)] {
        let clock = TestClock::new();
        let node = clock.node(store, 0);
        let limit = limit_of(4, 50);
        let id = bucket_id(&limit, "a");
        let reserve = async || node.take(&id, &limit, Amount(10.0)).await;
        let tickets = [
            reserve().await.ticket.unwrap(),
            reserve().await.ticket.unwrap(),
        ];
        clock.advance(61 * SECOND);
        assert_eq!(reserve().await.remaining.left, Amount(40.0));
        node.settle(&id, &limit, &tickets[0], Amount(1.0));
        node.settle(&id, &limit, &tickets[1], Amount(17.0));
        drain(&node).await;
        let asked = store.map_or(node.clone(), |redis| clock.node(Some(redis), 0));
        assert_eq!(
            asked.take(&id, &limit, Amount::ONE).await.remaining.left,
            Amount(32.0)
        );
    }
}

/// A node that saw the reserve would take an expired key for a lost one, and restore the reserve.
#[tokio::test]
async fn a_key_outlives_a_reserve_that_was_refunded() {
    let hourly_window: Limit = Arc::new(SlidingWindow {
        limit: Amount(10.0),
        window: Duration::from_secs(3600),
    });
    for limit in [bucket("1/hour", 10), hourly_window] {
        let redis = Redis::start();
        let clock = TestClock::new();
        let node = clock.node(Some(&redis), 0);
        let id = bucket_id(&limit, "a");
        for _ in 0..3 {
            let ticket = node.take(&id, &limit, Amount::ONE).await.ticket.unwrap();
            node.settle(&id, &limit, &ticket, Amount::ZERO);
            drain(&node).await;
            clock.advance(SECOND);
        }
        let key: String = redis.call("RANDOMKEY");
        assert!(key.ends_with(":test:a"), "{key}");
        let life_ms: i64 = redis.call(&format!("PTTL {key}"));
        assert!(life_ms > 3_000_000, "{limit}: {life_ms}");
        // Three numbers and one record, however many refunds there were.
        let bytes: usize = redis.call(&format!("STRLEN {key}"));
        assert!(bytes <= 48, "{limit}: {bytes}");
        let other = clock.node(Some(&redis), 0);
        let all = other.take(&id, &limit, Amount(10.0)).await;
        assert!(all.ticket.is_some(), "{limit}");
    }
}

#[tokio::test]
async fn a_debt_of_many_buckets_is_paid_off_in_full_on_every_node() {
    let redis = Redis::start();
    let clock = TestClock::new();
    let limit = bucket("1/s", 10);
    let id = bucket_id(&limit, "a");
    let [node, other] = [(); 2].map(|()| clock.node(Some(&redis), 0));
    let ticket = node.take(&id, &limit, Amount::ONE).await.ticket.unwrap();
    node.settle(&id, &limit, &ticket, Amount(100.0));
    drain(&node).await;
    clock.advance(90 * SECOND);
    assert!(!passes(&other, &id, &limit).await);
    clock.advance(SECOND);
    assert!(passes(&other, &id, &limit).await);
}

#[tokio::test]
async fn a_leaky_buckets_place_is_free_at_the_same_microsecond_in_both_stores() {
    let redis = Redis::start();
    let clock = TestClock::new();
    let limit = limit_of(1, 1);
    let id = bucket_id(&limit, "a");
    let nodes = [clock.node(None, 0), clock.node(Some(&redis), 0)];
    // A place is free a thousandth of an interval early, and the last request comes just then.
    for (pause, is_free) in [
        (0, true),
        (107_984, true),
        (175_237, true),
        (216_528, false),
        (1, true),
    ] {
        clock.advance(pause);
        for node in &nodes {
            assert_eq!(passes(node, &id, &limit).await, is_free, "after {pause}");
        }
    }
}

#[tokio::test]
async fn nodes_with_clocks_five_seconds_apart_share_one_bucket_on_rediss_clock() {
    let redis = Redis::start();
    let clock = TestClock::new();
    let limit = bucket("10/s", 10);
    let nodes = [0, 5 * SECOND].map(|ahead| clock.node(Some(&redis), ahead));
    let id = bucket_id(&limit, "a");
    let mut admitted = 0;
    for step in 0..=1000 {
        admitted += u32::from(passes(&nodes[step % 2], &id, &limit).await);
        assert_eq!(
            admitted as usize,
            (step + 1).min(10 + step / 10),
            "after {step}0 ms"
        );
        clock.advance(10_000);
    }
}

#[tokio::test]
async fn over_any_interval_leases_add_at_most_a_twentieth_of_the_burst() {
    let redis = Redis::start();
    let clock = TestClock::new();
    let limit = bucket("1000/s", 200);
    let nodes = [(); 4].map(|()| clock.node(Some(&redis), 0));
    let id = bucket_id(&limit, "a");
    for node in nodes.iter().cycle().take(80) {
        assert!(passes(node, &id, &limit).await);
        clock.advance(2000);
    }
    // Redis's bucket is full again, and the nodes still hold their leases.
    clock.advance(SECOND / 2);
    let mut admitted = 0;
    for node in nodes.iter().cycle().take(1000) {
        admitted += u32::from(passes(node, &id, &limit).await);
    }
    assert!((201..=210).contains(&admitted), "{admitted}");
}

#[tokio::test]
async fn traffic_far_under_the_limit_is_never_refused_across_many_window_edges() {
    let redis = Redis::start();
    let clock = TestClock::new();
    let node = clock.node(Some(&redis), 0);
    for limit in [
        bucket("3000/s", 3000),
        Arc::new(SlidingWindow {
            limit: Amount(3000.0),
            window: Duration::from_secs(1),
        }),
    ] {
        for _ in 0..5000 {
            assert!(passes(&node, &bucket_id(&limit, "a"), &limit).await);
            clock.advance(2000);
        }
    }
}

#[tokio::test]
async fn a_flood_of_new_keys_stays_under_the_cap_and_cannot_refill_a_drained_bucket() {
    let node = TestClock::new().node(None, 0);
    let limit = bucket("5/day", 5);
    let drained: Vec<_> = (0..1000)
        .map(|key| bucket_id(&limit, format!("drained-{key}")))
        .collect();
    for id in &drained {
        assert!(node.take(id, &limit, Amount(5.0)).await.ticket.is_some());
    }
    for key in 0..300_000 {
        assert!(passes(&node, &bucket_id(&limit, key), &limit).await);
    }
    assert!(
        node.bytes() <= 4 << 20
            && tidegate::internals::telemetry::metrics::LIMITER_FORGOTTEN.get() > 250_000
    );
    for id in &drained {
        assert!(!passes(&node, id, &limit).await);
    }
}
