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
