//! IDs.

use std::collections::HashSet;

use rustix::process::Signal;
use serde_json::json;

use crate::links::{sql, start, start_on};
use crate::support::*;

const ROUTES: &str = "spring.config.import: database.yaml\nroutes: [{id: ids, uri: 'id://api', predicates: [Path=/ids/**]}]\n";

fn on(database: &str, more: &str) -> Gateway {
    start_on(database, &format!("{ROUTES}{more}"))
}

#[track_caller]
fn numbers(gateway: &Gateway, call: &str) -> Vec<i64> {
    let answer = gateway.get(&format!("/ids/{call}"));
    assert_eq!(
        (answer.status, answer.header("cache-control")),
        (200, "no-store".into()),
        "{}",
        answer.text()
    );
    answer
        .text()
        .split('\n')
        .map(|line| line.parse().unwrap())
        .collect()
}

fn decode(gateway: &Gateway, id: i64) -> serde_json::Value {
    gateway
        .admin(&format!("GET /api/snowflake/decode/{id}"), "")
        .json()
}

fn snowflakes_rise_decode_and_stay_above_the_stored_ceiling_after_a_crash() {
    let mut gateway = on(
        &new_database(ENGINE.get()),
        "ids: {datacenter: 3, worker: 17, epoch: 2020-01-01T00:00:00Z}",
    );
    let before = jiff::Timestamp::now().as_millisecond();
    let mut ids = numbers(&gateway, "snowflake/get/any?count=10000");
    let first = decode(&gateway, ids[0]);
    let time = first["time"]
        .as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_millisecond();
    assert_eq!(
        (&first["datacenter"], &first["worker"], &first["sequence"]),
        (&json!(3), &json!(17), &json!(0))
    );
    assert!(
        (before..=jiff::Timestamp::now().as_millisecond()).contains(&time)
            && ids[0] >> 22 == time - 1_577_836_800_000
    );

    // A ceiling further ahead is what a gateway finds when the clock has stepped back.
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    sql(&gateway, "UPDATE id_counters SET next_id = next_id + 1000");
    let ceiling: i64 = sql(&gateway, "SELECT next_id FROM id_counters")[0]
        .parse()
        .unwrap();
    gateway.restart();
    ids.extend(numbers(&gateway, "snowflake/get/any?count=10000"));
    assert!(ids.is_sorted_by(|a, b| a < b) && ids[10_000] >> 22 >= ceiling);

    gateway.signal(Signal::KILL);
    gateway.exit_code();
    sql(
        &gateway,
        "UPDATE id_counters SET next_id = next_id + 3600000",
    );
    gateway.restart();
    let refused = gateway.get("/ids/snowflake/get/any");
    assert!(
        refused.status == 503 && refused.text().contains("s behind IDs that may exist"),
        "{}",
        refused.text()
    );
    assert_eq!(
        ["tidegate_id_failures_total", "tidegate_ids_issued_total"]
            .map(|name| gateway.metric(name, &["snowflake"])),
        [1.0, 0.0]
    );
}

fn segments_keep_to_start_and_stride_and_never_repeat_when_those_change() {
    let mut gateway = on(
        &new_database(ENGINE.get()),
        "ids: {start: 100, offset: 2, stride: 3, step: 4, starts: {big.one: 9223372036854775790}}",
    );
    let ids = numbers(&gateway, "segment/get/order?count=500");
    assert_eq!(ids, (0..500).map(|n| 101 + 3 * n).collect::<Vec<_>>());
    assert_eq!(
        (
            numbers(&gateway, "segment/get/Order"),
            numbers(&gateway, "segment/get/big.one?count=5")[4]
        ),
        (vec![101], i64::MAX - 5)
    );
    assert_eq!(gateway.get("/ids/segment/get/big.one").status, 409);
    gateway.reload(ROUTES);
    gateway.crash_and_restart();
    assert!(numbers(&gateway, "segment/get/order")[0] > ids[499]);
}

on_every_database![
    snowflakes_rise_decode_and_stay_above_the_stored_ceiling_after_a_crash,
    segments_keep_to_start_and_stride_and_never_repeat_when_those_change,
];

#[test]
fn worker_ids_are_leased_lost_and_handed_back() {
    let url = new_database(Sql::Postgres);
    let mut gateways = [(); 2].map(|()| on(&url, ""));
    let worker = |gateway: &Gateway| {
        decode(gateway, numbers(gateway, "snowflake/get/a")[0])["worker"]
            .as_i64()
            .unwrap()
    };
    let [first, second] = [0, 1].map(|at| worker(&gateways[at]));
    assert_ne!(first, second);
    let others: Vec<_> = (0..32)
        .filter(|id| ![first, second].contains(id))
        .map(|id| format!("('snowflake 0 {id}', 999999999999)"))
        .collect();
    query(
        &url,
        &format!("INSERT INTO id_counters VALUES {}", others.join(",")),
    );
    let third = on(&url, "");
    assert!(
        third
            .get("/ids/snowflake/get/a")
            .text()
            .contains("all 32 Snowflake worker ids")
    );
    gateways[1].signal(Signal::TERM);
    gateways[1].exit_code();
    until("the worker id is free", || {
        third.get("/ids/snowflake/get/a").status == 200
    });
    assert_eq!(worker(&third), second);

    query(
        &url,
        &format!(
            "UPDATE id_counters SET next_id = 999999999999 WHERE name = 'snowflake 0 {first}'"
        ),
    );
    query(&url, "UPDATE id_counters SET next_id = 0 WHERE name = (SELECT min(name) FROM id_counters WHERE next_id = 999999999999 AND name != 'snowflake 0 FIRST')".replace("FIRST", &first.to_string()).as_str());
    until("it takes another worker id", || {
        worker(&gateways[0]) != first
    });
}

#[test]
fn ids_from_redis_rise_across_nodes_and_never_repeat_when_redis_goes_back_in_time() {
    let mut redis = Redis::start();
    let url = new_database(Sql::Postgres);
    let gateways = [(); 2].map(|()| {
        on(
            &url,
            &format!("{}ids: {{start: 9007199254740993}}", redis.section("")),
        )
    });
    let mut ids = Vec::new();
    let mut take = || {
        for gateway in gateways.iter().cycle().take(4) {
            until("Redis is in use", || {
                gateway.get("/ids/redis/get/probe").status == 200
            });
            ids.extend(numbers(gateway, "redis/get/order?count=3"));
        }
    };
    take();
    redis.call::<()>("SAVE");
    take();
    redis.kill();
    assert_eq!(
        gateways[0].get("/ids/redis/get/order").json()["message"],
        "Redis is unavailable"
    );
    redis.restart();
    assert_eq!(redis.call::<Vec<String>>("KEYS *:ids:*:order").len(), 1);
    take();
    redis.call::<()>("FLUSHALL");
    take();
    ids.extend(numbers(&gateways[0], "segment/get/order"));
    assert!(
        ids.is_sorted_by(|a, b| a < b)
            && ids[..24] == (9_007_199_254_740_993..).take(24).collect::<Vec<_>>(),
        "{ids:?}"
    );
}

#[test]
fn uuids_need_no_database() {
    let gateway = on("sqlite://data/tidegate.db", "");
    let version = |query: &str| {
        gateway
            .admin(&format!("GET /api/uuid/get{query}"), "")
            .text()
            .parse::<uuid::Uuid>()
            .unwrap()
            .get_version_num()
    };
    let many = gateway.get("/ids/uuid/get?count=1000").text();
    assert_eq!(
        (
            version(""),
            version("?version=4"),
            many.lines().collect::<HashSet<_>>().len()
        ),
        (7, 4, 1000)
    );
    assert!(many.lines().is_sorted() && !gateway.path("data").exists());
}

#[test]
fn a_bad_call_names_its_mistake() {
    let gateway = on("sqlite://data/tidegate.db", "");
    for (call, status, words) in [
        ("uuid/get?count=10001", 400, "from 1 to 10000"),
        ("uuid/get?count=-1", 400, "whole numbers"),
        ("uuid/get?version=5", 400, "7 or 4"),
        ("segment/get/a%20b", 400, "a key is"),
        ("redis/get/a", 409, "`redis` section"),
        ("snowflake/decode/-1", 400, "whole number"),
        ("nothing", 404, "the calls here"),
    ] {
        let answer = gateway.get(&format!("/ids/{call}"));
        assert!(
            answer.status == status && answer.text().contains(words),
            "{call}: {}",
            answer.text()
        );
    }
}

#[test]
fn settings_out_of_range_are_refused() {
    let checked = crate::check::check(
        "routes: []\nids: {worker: 32, offset: 2, stride: 2, epoch: 2999-01-01T00:00:00Z}",
    )
    .text;
    assert!(
        ["0 to 31", "below `stride`", "last 69 years"]
            .iter()
            .all(|words| checked.contains(words)),
        "{checked}"
    );
}

#[test]
fn keys_go_on_from_leafs_table() {
    let leaf = new_database(Sql::MariaDb);
    let mut gateway = on("sqlite://data/tidegate.db", "");
    query(
        &leaf,
        "CREATE TABLE leaf_alloc (biz_tag varchar(128) PRIMARY KEY, max_id bigint, step int); INSERT INTO leaf_alloc VALUES ('order', 52001, 2000)",
    );
    gateway.signal(Signal::TERM);
    gateway.exit_code();
    assert_eq!(
        run(gateway.directory.path(), &["db", "leaf", &leaf]).text,
        "order goes on from 52001\n"
    );
    gateway.restart();
    assert_eq!(numbers(&gateway, "segment/get/order"), [52_001]);
}

#[test]
fn a_filter_stamps_requests() {
    let backend = Backend::saying("");
    let gateway = Gateway::start(&route(
        &backend,
        "RequestId=snowflake, 'RequestId=segment, X-Order, order', {name: RequestId, args: {header: X-Trace}}",
    ));
    let answer = gateway.get_with("/", &["X-Order: forged", "X-Request-Id: mine"]);
    let seen = backend.last();
    assert_eq!(
        (
            seen.header("x-order"),
            seen.header("x-trace").len(),
            seen.header("x-request-id")
        ),
        ("1".into(), 36, answer.header("x-request-id"))
    );
    assert_eq!(
        decode(&gateway, seen.header("x-request-id").parse().unwrap())["worker"],
        0
    );
    gateway.logged(|line| line["requestId"] == seen.header("x-request-id"));
}

#[test]
fn short_codes_can_be_snowflakes() {
    let gateway = start("codes: snowflake");
    let codes = ["a", "b"]
        .map(|path| gateway.link(json!({"longUrl": format!("https://example.com/{path}")})));
    assert!(codes[0].len() == 11 && codes[0] < codes[1] && gateway.visit(&codes[1]).status == 302);
}
