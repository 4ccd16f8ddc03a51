//! A script's calls to Redis and to other services.

use serde_json::json;

use super::*;

/// Runs the command in the query's `c` parameters, and answers with the reply in a list.
const RELAY: &str = "return {status = 200, json = {redis.call(unpack(request:query_values('c')))}}";

fn relay_to(redis_section: &str) -> Gateway {
    start_own(
        "",
        &format!("{redis_section}{}", route("no://op", "Own")),
        RELAY,
    )
}

fn call(gateway: &Gateway, command: &str) -> Message {
    gateway.get(&format!("/?c={}", command.replace(' ', "&c=")))
}

#[test]
fn replies_of_redis_become_lua_values() {
    let redis = Redis::start();
    let gateway = relay_to(&redis.section(""));
    assert_eq!(
        call(&gateway, "SET a 9007199254740992").json(),
        json!(["OK"])
    );
    assert_eq!(
        call(&gateway, "INCR a").json(),
        json!([9_007_199_254_740_993_u64])
    );
    assert_eq!(
        call(&gateway, "MGET b a").json(),
        json!([[false, "9007199254740993"]])
    );
    assert_eq!(call(&gateway, "GET b").json(), json!({}));
}

#[test]
fn a_redis_that_hangs_fails_its_own_requests_and_serves_again_afterwards() {
    let redis = Redis::start();
    let gateway = start_own(
        &redis.section("timeout: 500ms, connect-timeout: 500ms"),
        "routes:
- {uri: 'no://op', predicates: [Path=/plain]}
- {uri: 'no://op', predicates: [Path=/], filters: [Own]}",
        RELAY,
    );
    until("Redis answers", || call(&gateway, "PING").status == 200);
    redis.freeze();
    let mut waiting = gateway.connect();
    waiting.begin("GET /?c=PING", &[], "");
    assert_eq!(gateway.get("/plain").status, 200);
    assert_eq!(waiting.read().failure(), "500 script_failed");
    gateway.await_log("own.lua:2: Redis: no answer in 500ms");
    redis.thaw();
    until("Redis answers again", || {
        call(&gateway, "PING").status == 200
    });
}

#[test]
fn a_read_survives_a_restart_of_redis() {
    let mut redis = Redis::start();
    let gateway = relay_to(&redis.section(""));
    assert_eq!(call(&gateway, "GET a").status, 200);
    redis.restart();
    assert_eq!(call(&gateway, "GET a").status, 200);
}

#[test]
fn a_wrong_command_is_no_outage_for_the_limiters() {
    let redis = Redis::start();
    let gateway = relay_to(&redis.section(""));
    call(&gateway, "SET a b");
    assert_eq!(call(&gateway, "HGET a b").status, 500);
    gateway.await_log("WRONGTYPE");
    assert_eq!(gateway.metric("tidegate_redis_up", &[]), 1.0);
}

#[test]
fn commands_that_would_spoil_the_shared_connection_are_refused() {
    assert_lua(
        "for _, name in {'SELECT', 'multi', 'BLPOP', 'Subscribe'} do fails('share', redis.call, name, 1) end",
    );
}

#[test]
fn a_script_uses_a_redis_of_its_own_with_the_acl_that_the_manual_gives() {
    let redis = Redis::with("user sessions on >word ~session:* +exists +get");
    redis.call::<()>("SET session:a ann");
    let own = redis.section("username: sessions, password: word");
    let gateway = start_own(
        &format!("timeout: 5s, {own}"),
        &route("no://op", "Own"),
        RELAY,
    );
    assert_eq!(call(&gateway, "GET session:a").json(), json!(["ann"]));
    assert_eq!(call(&gateway, "GET other").status, 500);
}

#[test]
fn keys_are_found_on_each_master_of_a_cluster() {
    let nodes = [(); 2].map(|()| {
        let bus = free_port();
        (
            Redis::with(&format!("cluster-enabled yes\ncluster-port {bus}")),
            bus,
        )
    });
    let [(first, _), (second, second_bus)] = &nodes;
    first.call::<()>("CLUSTER ADDSLOTSRANGE 0 8191");
    second.call::<()>("CLUSTER ADDSLOTSRANGE 8192 16383");
    first.call::<()>(&format!(
        "CLUSTER MEET 127.0.0.1 {} {second_bus}",
        second.port
    ));
    for node in [first, second] {
        until("the Cluster is up", || {
            node.call::<String>("CLUSTER INFO")
                .contains("cluster_state:ok")
        });
    }
    let seed = first.port;
    let gateway = relay_to(&format!(
        "redis: {{timeout: 10s, cluster.nodes: '127.0.0.1:{seed}'}}\n"
    ));
    // `a` is in slot 15495, and `b` in 3300.
    for (key, master) in [("a", second), ("b", first)] {
        assert_eq!(call(&gateway, &format!("SET {key} 1")).status, 200);
        assert_eq!(call(&gateway, &format!("INCR {key}")).json(), json!([2]));
        assert_eq!(master.call::<u32>(&format!("GET {key}")), 2);
    }
}

#[test]
fn a_script_calls_a_service_by_its_name() {
    let service = Backend::saying("known");
    let gateway = start_own(
        "",
        &format!("services: {{accounts: {{instances: ['{service}']}}}}\n{}", route("no://op", "Own")),
        "local reply = http.post('lb://accounts/check', {query = {q = 'a&b'}, form = {t = 1}, headers = {['X-Key'] = 'k'}, timeout = 30})
        return {status = reply.status, body = reply.body}",
    );
    let response = gateway.get_with("/", &["Cookie: private", "X-Request-Id: r1"]);
    assert_eq!(response.text(), "known");
    let asked = service.last();
    assert_eq!(asked.target(), "/check?q=a%26b");
    assert_eq!(asked.text(), "t=1");
    assert_eq!(
        ["x-key", "x-request-id", "cookie"].map(|name| asked.header(name)),
        ["k", "r1", ""]
    );
}

#[test]
fn a_service_that_hangs_fails_the_request_at_the_calls_timeout() {
    let service = Backend::manual();
    let body = format!("http.get('{service}/check?token=t1', {{timeout = 0.05}}) return chain()");
    let gateway = before("no://op", &body);
    assert_eq!(gateway.get("/").failure(), "500 script_failed");
    gateway.await_log(&format!("own.lua:2: GET {service}: no reply in 50ms"));
}

#[test]
fn a_service_that_does_not_exist_is_named_in_the_log() {
    let gateway = before("no://op", "http.get('lb://absent/check') return chain()");
    assert_eq!(gateway.get("/").failure(), "500 script_failed");
    gateway.await_log("there is no service `absent`");
}
