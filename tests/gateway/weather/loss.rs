//! Redis loses some of its keys, and goes on answering.

use super::*;

const ORDERS: &str = "tidegate:{fleet}:bans";

fn evicted(redis: &Redis) -> u64 {
    let stats: String = redis.call("INFO stats");
    stats
        .lines()
        .find_map(|line| line.strip_prefix("evicted_keys:"))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn what_a_full_redis_evicts_is_noticed_and_written_back() {
    let redis = Redis::with("maxmemory 8mb\nmaxmemory-policy volatile-lru\nmaxmemory-samples 64");
    let yaml = redis.section("") + ROUTES;
    let gateway = Gateway::start(&yaml);
    spend_ban_and_force(&gateway);
    until("the quota is the oldest key", || {
        redis.call::<u32>("OBJECT IDLETIME tidegate:qu:api:127.0.0.1") >= 2
    });
    let value = "x".repeat(100_000);
    for key in (0..).take_while(|_| evicted(&redis) < 20) {
        redis.call::<()>(&format!("SET cache:{key} {value} EX 600"));
    }
    redis.call::<()>("CONFIG SET maxmemory 0");

    until("all is there again", || {
        redis.call::<u32>(&format!("EXISTS tidegate:qu:api:127.0.0.1 {ORDERS}")) == 2
    });
    assert_eq!(verdicts(&Gateway::start(&yaml)), ALL_REFUSED);
    gateway.await_log("is full and evicts keys");
}

#[test]
fn bans_and_forced_breakers_that_redis_loses_are_written_back_and_outlast_a_reconnection() {
    let redis = Redis::start();
    let yaml = redis.section("") + ROUTES;
    let gateway = Gateway::start(&yaml);
    spend_ban_and_force(&gateway);
    redis.call::<()>(&format!("DEL {ORDERS}"));
    until("both are written back", || {
        redis.call::<u32>(&format!("HLEN {ORDERS}")) == 2
    });
    gateway.await_log("lacks 2 of the bans and forced breakers");

    redis.call::<()>(&format!("DEL {ORDERS}"));
    redis.call::<()>("CLIENT KILL TYPE normal");
    gateway.await_log("is back\n");
    until("both are written back again", || {
        redis.call::<u32>(&format!("HLEN {ORDERS}")) == 2
    });
    assert_eq!(
        [&gateway, &Gateway::start(&yaml)].map(verdicts),
        [ALL_REFUSED; 2]
    );
}

#[test]
fn a_breaker_that_is_held_open_is_open_on_a_gateway_that_gets_its_route_later() {
    let redis = Redis::start();
    let early = Gateway::start(&(redis.section("") + ROUTES));
    let late = Gateway::start(&(redis.section("") + "routes: []"));
    early.admin("PUT /api/breakers/guarded", r#"{"state":"open"}"#);
    // Events arrive in order.
    ban(&early);
    until("the other gateway has heard", || {
        late.admin("GET /api/bans", "").json()[0].is_object()
    });
    late.reload(&(redis.section("") + ROUTES));
    assert_eq!(late.get("/guarded").failure(), "503 breaker_open");
}
