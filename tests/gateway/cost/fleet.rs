//! Reservations on several gateways, while Redis or a gateway goes away.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use super::model::model;
use super::*;

const BY_HEADER: &str = "{from: 'header:Cost', reserve: 40}";

fn pair(yaml: &str) -> [Gateway; 2] {
    let nodes = [(); 2].map(|()| Gateway::start(yaml));
    for node in &nodes {
        node.await_metric("tidegate_fleet_nodes", 2.0);
    }
    nodes
}

/// Unlike [`left`], it reserves nothing.
fn left_in_redis(gateway: &Gateway) -> u64 {
    let limits = gateway.admin("GET /api/limits/api/127.0.0.1", "").json();
    limits["buckets"][0]["remaining"].as_u64().unwrap()
}

/// A request that has its reserve, and waits at the backend's gate.
fn held(gateway: &Gateway, backend: &Backend, cost: u32) -> Connection {
    let before = backend.seen().len();
    let mut client = gateway.connect();
    client.begin("GET /hold", &[&format!("Pay: {cost}")], "");
    until("the request is held", || backend.seen().len() > before);
    client
}

/// Lets the [`held`] requests end, each with 200.
#[track_caller]
fn release<const N: usize>(gate: &Gate, clients: &mut [Connection; N]) {
    gate.open();
    let statuses = clients.each_mut().map(|client| client.read().status);
    assert_eq!(statuses, [200; N]);
}

#[test]
fn two_hundred_parallel_streams_on_two_gateways_never_pass_a_budget() {
    const BUDGET: usize = 3000;
    const RESERVE: usize = 20;
    const COST: usize = 16;
    let _turn = alone();
    let redis = Redis::start();
    let gate = Gate::default();
    let backend = model(&gate);
    let cost = format!("{{from: llm-tokens, reserve: {RESERVE}}}");
    let nodes = pair(&(redis.section("") + &budget(&backend, BUDGET as u64, &cost, ALONE)));
    let heads = AtomicUsize::new(0);
    let stream = |node: &Gateway| {
        let mut client = node.connect();
        client.begin(
            "POST /v1/chat/completions",
            &["Hold: yes"],
            r#"{"stream":true}"#,
        );
        let head = client.read_head().unwrap();
        heads.fetch_add(1, Ordering::Relaxed);
        let response = client.read_body(head).unwrap();
        assert!(response.status == 429 || response.text().ends_with("[DONE]\n\n"));
    };
    let two_hundred = |meanwhile: &dyn Fn()| {
        std::thread::scope(|scope| {
            for node in nodes.iter().cycle().take(200) {
                scope.spawn(|| stream(node));
            }
            meanwhile();
        });
    };

    // None ends before all have been decided, so only reserves stand between them and the budget.
    two_hundred(&|| {
        until("all are decided", || heads.load(Ordering::Relaxed) == 200);
        let open = backend.seen().len();
        gate.open();
        assert!(
            (BUDGET / RESERVE - 5..=BUDGET / RESERVE).contains(&open),
            "{open}"
        );
    });
    // Now streams end while others begin, until not one more reserve is left.
    until("the budget is used up", || {
        two_hundred(&|| {});
        let spent = backend.seen().len() * COST;
        assert!(spent <= BUDGET, "{spent}");
        spent + RESERVE > BUDGET
    });
    let spent = backend.seen().len() * COST;
    let charged = nodes
        .each_ref()
        .map(|node| node.metric("tidegate_limiter_cost_total", &[]));
    assert_eq!(charged[0] + charged[1], spent as f64);
    await_left(&nodes[0], (BUDGET - spent) as u64);
}

#[test]
fn what_is_settled_in_an_outage_reaches_the_fleet_afterwards() {
    let redis = Redis::start();
    let gate = Gate::default();
    let backend = charging(&gate);
    let [first, second] =
        pair(&(redis.section("timeout: 1s") + &budget(&backend, 1000, BY_HEADER, ALONE)));
    let mut before = [5, 70].map(|cost| held(&first, &backend, cost));
    redis.freeze();
    // A call that gets no reply may be charged twice, or lose its refund.
    first.await_metric("tidegate_redis_up", 0.0);
    assert_eq!([3, 60].map(|cost| pay(&first, cost)), [200; 2]);
    release(&gate, &mut before);
    redis.thaw();
    await_left(&second, 1000 - 5 - 70 - 3 - 60);
}

#[test]
fn refunds_made_while_redis_is_down_hold_when_it_comes_back_empty() {
    let mut redis = Redis::start();
    let gate = Gate::default();
    let backend = charging(&gate);
    let nodes = pair(&(redis.section("timeout: 1s") + &budget(&backend, 99, BY_HEADER, ALONE)));
    let mut clients = nodes.each_ref().map(|node| held(node, &backend, 5));
    // Both must have seen both reserves.
    for node in &nodes {
        await_left(node, 19);
    }
    redis.kill();
    for node in &nodes {
        node.await_metric("tidegate_redis_up", 0.0);
    }
    release(&gate, &mut clients);
    redis.restart();
    for node in &nodes {
        node.await_metric("tidegate_redis_up", 1.0);
    }
    // Each gateway may also restore the reserve of 1 that its last `left` had taken.
    until("both refunds are in", || {
        nodes.iter().all(|node| (87..=89).contains(&left(node)))
    });
}

// Limits of 1,000 that give back nothing by themselves while a test runs.
const QUOTA: &str = "name: Quota, args: {limit: 1000, period: month";
const TOKEN_BUCKET: &str = "name: TokenBucket, args: {rate: 1/h, burst: 1000";
const SLIDING_WINDOW: &str = "name: SlidingWindow, args: {limit: 1000, window: 1h";
const LIMITERS: [&str; 3] = [QUOTA, TOKEN_BUCKET, SLIDING_WINDOW];

fn pair_with(limiter: &str, redis: &Redis, backend: &Backend) -> [Gateway; 2] {
    let filter = format!("{{{limiter}, cost: {{from: 'header:Cost', reserve: 200}}}}}}");
    pair(&(redis.section("timeout: 10s") + &route(backend, &filter)))
}

#[track_caller]
fn await_left_in_redis(gateway: &Gateway, expected: u64) {
    until(&format!("{expected} are left in Redis"), || {
        left_in_redis(gateway) == expected
    });
}

#[test]
fn reserves_that_a_gateway_saw_before_their_refund_are_not_restored_after_a_loss() {
    for limiter in [QUOTA, TOKEN_BUCKET] {
        let redis = Redis::start();
        let gate = Gate::default();
        let backend = charging(&gate);
        let [settling, onlooker] = pair_with(limiter, &redis, &backend);
        let mut clients = [(); 3].map(|()| held(&settling, &backend, 60));
        assert_eq!(pay(&onlooker, 200), 200);
        release(&gate, &mut clients);
        await_left_in_redis(&settling, 620);

        // The onlooker's stale count is the first to come back, and then the last.
        for (first, last, left) in [(&onlooker, &settling, 420), (&settling, &onlooker, 220)] {
            last.signal(Signal::STOP);
            redis.call::<()>("FLUSHALL");
            until("a count is restored", || {
                let keys: Vec<String> = redis.call("KEYS *127.0.0.1");
                !keys.is_empty()
            });
            last.signal(Signal::CONT);
            until("the other has reported", || pay(last, 200) == 200);
            await_left_in_redis(first, left);
        }
    }
}

#[test]
fn a_refund_finds_a_reserve_that_was_restored_after_a_loss() {
    for limiter in LIMITERS {
        let redis = Redis::start();
        let gate = Gate::default();
        let backend = charging(&gate);
        let [first, second] = pair_with(limiter, &redis, &backend);
        let mut clients = [(); 3].map(|()| held(&first, &backend, 60));
        redis.call::<()>("FLUSHALL");
        await_left_in_redis(&second, 400);
        release(&gate, &mut clients);
        await_left_in_redis(&second, 820);
    }
}

#[test]
fn a_refund_made_while_redis_is_down_counts_once_when_it_comes_back_empty() {
    for limiter in LIMITERS {
        let mut redis = Redis::start();
        let gate = Gate::default();
        let backend = charging(&gate);
        let [first, second] = pair_with(limiter, &redis, &backend);
        assert_eq!([200, 200].map(|cost| pay(&first, cost)), [200; 2]);
        let mut clients = [(); 2].map(|()| held(&first, &backend, 10));
        redis.kill();
        first.await_metric("tidegate_redis_up", 0.0);
        release(&gate, &mut clients);
        redis.restart();
        second.await_metric("tidegate_redis_up", 1.0);
        await_left_in_redis(&second, 580);
    }
}

#[test]
fn a_lost_count_comes_back_on_top_of_what_a_gateway_that_never_knew_it_has_admitted() {
    for limiter in LIMITERS {
        let redis = Redis::start();
        let backend = charging(&Gate::default());
        let [knowing, ignorant] = pair_with(limiter, &redis, &backend);
        assert_eq!(pay(&knowing, 200), 200);
        let keys: Vec<String> = redis.call("KEYS *127.0.0.1");
        redis.call::<()>(&format!("DEL {}", keys.join(" ")));
        assert_eq!([&ignorant, &knowing].map(|node| pay(node, 200)), [200; 2]);
        await_left_in_redis(&ignorant, 400);
    }
}

#[test]
fn a_reservation_from_an_outage_is_refunded_after_it() {
    let redis = Redis::start();
    let gate = Gate::default();
    let backend = charging(&gate);
    let [first, second] =
        pair(&(redis.section("timeout: 1s") + &budget(&backend, 1000, BY_HEADER, ALONE)));
    redis.freeze();
    let mut client = held(&first, &backend, 5);
    redis.thaw();
    await_left(&second, 960);
    gate.open();
    client.read();
    await_left(&second, 995);
}

#[test]
fn a_gateway_that_dies_leaves_its_reserves_charged_and_one_that_restarts_brings_no_old_reserve_back()
 {
    let redis = Redis::start();
    let gate = Gate::default();
    let backend = charging(&gate);
    let [mut first, mut second] =
        pair(&(redis.section("") + &budget(&backend, 99, BY_HEADER, ALONE)));
    let _lost = held(&first, &backend, 1);
    let mut client = held(&second, &backend, 2);
    assert_eq!(left(&first), 19);
    until("the first has saved what it saw", || {
        let files = std::fs::read_dir(first.path("data"))
            .into_iter()
            .flatten()
            .flatten();
        files
            .filter_map(|file| std::fs::read_to_string(file.path()).ok())
            .any(|text| text.contains(r#""seen":8"#))
    });
    first.signal(Signal::KILL);
    first.exit_code();
    gate.open();
    client.read();
    await_left(&second, 57);
    first.restart();
    assert_eq!(left(&first), 57);
    second.signal(Signal::TERM);
    second.restart();
    assert_eq!(left(&second), 57);
}

#[test]
fn a_count_that_redis_lost_comes_back_on_top_of_all_that_was_settled_meanwhile() {
    let mut redis = Redis::start();
    let backend = charging(&Gate::default());
    let cost = "{from: 'header:Cost', reserve: 1}";
    let [first, mut second] = pair(&(redis.section("") + &budget(&backend, 1000, cost, ALONE)));
    assert_eq!(pay(&second, 100), 200);
    await_left(&second, 900);
    second.signal(Signal::TERM);
    assert_eq!(second.exit_code(), Some(0));
    redis.kill();
    first.await_metric("tidegate_redis_up", 0.0);
    redis.restart();
    first.await_metric("tidegate_redis_up", 1.0);
    for (cost, left) in [(300, 700), (50, 650)] {
        assert_eq!(pay(&first, cost), 200);
        until("Redis has the charge", || left_in_redis(&first) == left);
    }
    second.restart();
    // The first reserve cannot be told from a count that another gateway has restored.
    until("the lost count is back", || {
        (549..=551).contains(&left(&second))
    });
}

#[test]
fn a_refund_after_a_loss_does_not_get_the_lost_count_restored_twice() {
    let mut redis = Redis::start();
    let gate = Gate::default();
    let backend = charging(&gate);
    let cost = "{from: 'header:Cost', reserve: 300}";
    let [first, mut second] = pair(&(redis.section("") + &budget(&backend, 1000, cost, ALONE)));
    assert_eq!(pay(&second, 100), 200);
    await_left(&second, 900);
    await_left(&first, 900);
    second.signal(Signal::TERM);
    assert_eq!(second.exit_code(), Some(0));
    redis.kill();
    first.await_metric("tidegate_redis_up", 0.0);
    let mut client = held(&first, &backend, 5);
    redis.restart();
    first.await_metric("tidegate_redis_up", 1.0);
    until("the reserve is paid", || left_in_redis(&first) <= 600);
    gate.open();
    client.read();
    until("it is refunded", || left_in_redis(&first) >= 890);
    second.restart();
    second.await_metric("tidegate_redis_up", 1.0);
    assert_eq!(pay(&second, 0), 200);
    until("the count is as it was", || left_in_redis(&second) >= 890);
}
