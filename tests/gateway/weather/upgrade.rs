//! Release 0.1.0 shares a Redis with this one during an upgrade, so each must read what the other stores.

use jiff::{Timestamp, ToSpan};
use serde_json::Value;

use super::*;

const QUOTA_KEY: &str = "tidegate:qu:api:127.0.0.1";
const BAN: &str =
    r#"{"Ban":{"key":"203.0.113.9","limiter":null,"until":"2999-01-01T00:00:00Z","reason":""}}"#;
const LIFT: &str =
    r#"{"Ban":{"key":"203.0.113.9","limiter":null,"until":"1970-01-01T00:00:00Z","reason":""}}"#;
const FORCING: &str = r#"{"Breaker":{"name":"guarded","forced":"open"}}"#;

fn send(redis: &Redis, command: &mut redis::Cmd) {
    command
        .exec(
            &mut redis::Client::open(("127.0.0.1", redis.port))
                .unwrap()
                .get_connection()
                .unwrap(),
        )
        .unwrap();
}

fn end_of_month() -> f64 {
    let first_day = Timestamp::now()
        .in_tz("UTC")
        .unwrap()
        .first_of_month()
        .unwrap()
        .start_of_day()
        .unwrap();
    first_day
        .checked_add(1.month())
        .unwrap()
        .timestamp()
        .as_microsecond() as f64
}

#[test]
fn quotas_bans_and_forced_breakers_that_0_1_0_stored_hold() {
    let redis = Redis::start();
    // When it was born, its count, and the end of its period.
    let state = [
        Timestamp::now().as_microsecond() as f64,
        9.0,
        end_of_month(),
    ];
    send(
        &redis,
        redis::cmd("SET")
            .arg(QUOTA_KEY)
            .arg(state.map(f64::to_le_bytes).concat()),
    );
    send(
        &redis,
        redis::cmd("HSET")
            .arg("tidegate:{fleet}:bans")
            .arg(&[("203.0.113.9\t", BAN), ("\tguarded", FORCING)]),
    );
    let gateway = Gateway::start(&(redis.section("") + ROUTES));
    assert_eq!(admitted(&gateway, "/", 12), 3);
    assert_eq!(verdicts(&gateway), ALL_REFUSED);
}

#[test]
fn a_ban_that_0_1_0_lifts_is_not_written_back() {
    let redis = Redis::start();
    let yaml = redis.section("") + ROUTES;
    let gateway = Gateway::start(&yaml);
    ban(&gateway);
    let number = Timestamp::now().as_microsecond() + 1000;
    let lift = "redis.call('ZADD', KEYS[1], ARGV[1], ARGV[1] .. ' ' .. ARGV[2]) redis.call('DEL', KEYS[2], KEYS[3])";
    let keys = ["events", "bans", "ban-ends"].map(|name| format!("tidegate:{{fleet}}:{name}"));
    send(
        &redis,
        redis::cmd("EVAL")
            .arg(lift)
            .arg(3)
            .arg(&keys)
            .arg(number)
            .arg(LIFT),
    );
    until("the lift is kept in its place", || {
        redis.call::<u32>("HLEN tidegate:{fleet}:bans") == 1
    });
    assert_eq!(
        [&gateway, &Gateway::start(&yaml)].map(|node| node.get_with("/", &[BANNED]).status),
        [200; 2]
    );
}

#[test]
fn what_is_stored_has_the_form_that_0_1_0_reads() {
    let redis = Redis::start();
    spend_ban_and_force(&Gateway::start(&(redis.section("") + ROUTES)));
    let state: Vec<u8> = redis.call(&format!("GET {QUOTA_KEY}"));
    let numbers: Vec<_> = state
        .as_chunks()
        .0
        .iter()
        .map(|bytes| f64::from_le_bytes(*bytes))
        .collect();
    assert_eq!(numbers[1..3], [12.0, end_of_month()]);
    for (id, released) in [("203.0.113.9\t", BAN), ("\tguarded", FORCING)] {
        let stored: Value = serde_json::from_str(
            &redis.call::<String>(&format!("HGET tidegate:{{fleet}}:bans {id}")),
        )
        .unwrap();
        let released: serde_json::Map<String, Value> = serde_json::from_str(released).unwrap();
        assert_eq!(stored.as_object().unwrap().len(), 1);
        for (kind, fields) in &released {
            for (name, value) in fields
                .as_object()
                .unwrap()
                .iter()
                .filter(|(name, _)| *name != "until")
            {
                assert_eq!(stored[kind].get(name), Some(value), "{kind}.{name}");
            }
        }
    }
}

#[test]
fn quotas_that_0_1_0_keeps_for_each_plan_are_added_up_once_also_while_it_goes_on_counting() {
    let redis = Redis::start();
    let store = |limiter: &str, count: f64| {
        let state = [
            Timestamp::now().as_microsecond() as f64,
            count,
            end_of_month(),
        ];
        let key = format!("tidegate:qu:{limiter}:127.0.0.1");
        send(
            &redis,
            redis::cmd("SET")
                .arg(key)
                .arg(state.map(f64::to_le_bytes).concat()),
        );
    };
    let of_plan = |plan: &str| format!("api~{}", &blake3::hash(plan.as_bytes()).to_hex()[..8]);
    store("api", 2.0);
    store(&of_plan("pro"), 30.0);
    store(&of_plan("top"), 8.0);
    let quota = "{name: Quota, args: {limit: 3, period: month, by: 'header:Plan', overrides: {pro: 50, top: 90}}}";
    let nodes: [_; 2] = fleet(&(redis.section("") + &route("no://op", quota)));
    let passes =
        |node: &Gateway, plan: &str| node.get_with("/", &[&format!("Plan: {plan}")]).status == 200;
    let in_turn = |plan| {
        (nodes.iter().cycle().take(100))
            .filter(|node| passes(node, plan))
            .count()
    };
    let shown = nodes[1].admin("GET /api/limits/api/127.0.0.1", "").json();
    assert_eq!(shown["buckets"][0]["used"], 38, "{shown}");
    assert_eq!(in_turn("pro"), 10);

    // It drops the records that it takes for lapsed holders, and adds to its own count of a plan.
    let state: Vec<u8> = redis.call(&format!("GET {QUOTA_KEY}"));
    let (records, _) = state[24..].as_chunks::<24>();
    let is_kept = |record: &&[u8; 24]| f64::from_le_bytes(record[16..].try_into().unwrap()) > 0.0;
    let kept: Vec<u8> = records.iter().filter(is_kept).flatten().copied().collect();
    send(
        &redis,
        redis::cmd("SET")
            .arg(QUOTA_KEY)
            .arg([&state[..24], &kept].concat()),
    );
    store(&of_plan("top"), 13.0);
    until("its further use is carried over", || {
        assert!(!passes(&nodes[0], "pro"));
        let state: Vec<u8> = redis.call(&format!("GET {QUOTA_KEY}"));
        state[8..16] == 55_f64.to_le_bytes()
    });
    assert_eq!(in_turn("top"), 35);

    nodes[0].admin("DELETE /api/limits/api/127.0.0.1", "");
    let newcomer = Gateway::start(&(redis.section("") + &route("no://op", quota)));
    assert_eq!(admitted(&newcomer, "/", 4), 3);
}
