//! Counting visits to short links.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::links::{sql, start};
use crate::support::*;

const PHONE: &str =
    "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) Mobile/15E148";
const BOT: &str = "User-Agent: Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)";

fn stats(gateway: &Gateway, target: &str) -> Value {
    gateway.admin(&format!("GET /api/stats{target}"), "").json()
}

fn figures(report: &Value) -> [u64; 5] {
    ["pv", "uv", "ipCount", "bots", "conversions"]
        .map(|name| report[name].as_u64().unwrap_or_else(|| panic!("{report}")))
}

/// A zone in which it is now about noon, so that no test runs across midnight.
fn zone_at_noon() -> (String, jiff::civil::Date) {
    let offset = 12
        - jiff::tz::TimeZone::UTC
            .to_datetime(jiff::Timestamp::now())
            .hour();
    (
        format!("timezone: '{offset:+03}:00'"),
        jiff::tz::Offset::constant(offset)
            .to_datetime(jiff::Timestamp::now())
            .date(),
    )
}

/// A gateway whose links have had people, a bot, a prefetch and a HEAD, and the day on which they came.
fn visited() -> (Gateway, jiff::civil::Date) {
    let (zone, today) = zone_at_noon();
    let gateway = start(&zone);
    for (code, tag) in [
        ("one", "spring"),
        ("two", "spring"),
        ("idle", "spring"),
        ("other", "autumn"),
    ] {
        gateway.link(json!({"longUrl": "https://example.com/", "customCode": code, "tags": [tag], "title": "=1+1"}));
    }
    let home = "X-Forwarded-For: 203.0.113.1";
    let away = "X-Forwarded-For: 203.0.113.2";
    for headers in [
        &[BROWSER, home][..],
        &[BROWSER, home, "Referer: https://www.news.example/a?secret"],
        &[PHONE, home],
        &[PHONE, away],
        &[BOT],
        &[BROWSER, "Sec-Purpose: prefetch;prerender"],
    ] {
        assert_eq!(gateway.get_with("/s/one", headers).status, 302);
    }
    assert_eq!(
        gateway
            .connect()
            .begin("HEAD /s/one", &[BROWSER], "")
            .read_head()
            .unwrap()
            .status,
        302
    );
    for path in ["/s/two", "/s/other"] {
        gateway.get_with(path, &[BROWSER, home]);
    }
    assert_eq!(
        gateway.admin("POST /api/stats/one/conversions", "").status,
        200
    );

    (gateway, today)
}

fn visits_are_counted_by_day_device_and_referrer_and_bots_apart() {
    let (gateway, today) = visited();
    let day = stats(&gateway, "/one");
    assert_eq!(
        (figures(&day), figures(&day["total"]), &day["date"]),
        ([4, 3, 2, 1, 1], [4, 3, 2, 1, 1], &json!(today))
    );
    assert_eq!(
        (&day["devices"], &day["referrers"]),
        (
            &json!({"desktop": 2, "mobile": 2, "tablet": 0, "other": 0}),
            &json!({"news.example": 1, "(direct)": 3})
        )
    );
    assert_eq!(figures(&stats(&gateway, "/one?date=2020-01-01")), [0; 5]);
    let trend = stats(&gateway, "/one/trend?days=3");
    assert_eq!(
        (
            [0, 1, 2].map(|day| figures(&trend[day])[0]),
            &trend[1]["date"]
        ),
        ([0, 0, 4], &json!(today.yesterday().unwrap()))
    );
}

fn a_campaign_adds_up_the_links_with_its_tag() {
    let (gateway, today) = visited();
    let spring = stats(&gateway, &format!("?tag=spring&from={today}&to={today}"));
    assert_eq!(
        (figures(&spring), &spring["links"], &spring["linksClicked"]),
        ([5, 3, 2, 1, 1], &json!(3), &json!(2))
    );
    assert_eq!(
        (
            &stats(&gateway, "")["pv"],
            &stats(&gateway, "?to=2020-01-01")["linksClicked"]
        ),
        (&json!(6), &json!(0))
    );
    let csv = gateway
        .admin("GET /api/stats?tag=spring&format=csv", "")
        .text();
    assert_eq!(
        (csv.lines().count(), csv.lines().nth(1)),
        (
            4,
            Some("one,https://s.example.com/s/one,https://example.com/,,'=1+1,4,3,2,1,1")
        )
    );
}

#[test]
fn the_metric_tells_people_from_bots_and_prefetches() {
    let (gateway, _) = visited();
    assert_eq!(
        ["visit", "bot", "head", "prefetch"]
            .map(|kind| gateway.metric("tidegate_link_redirects_total", &[kind])),
        [6.0, 1.0, 1.0, 1.0]
    );
}

#[test]
fn no_address_agent_or_query_of_a_visitor_is_stored() {
    let (gateway, _) = visited();
    assert_eq!(stats(&gateway, "")["pv"], 6);
    let stored: Vec<u8> = ["tidegate.db", "tidegate.db-wal"]
        .iter()
        .flat_map(|file| std::fs::read(gateway.path("data").join(file)).unwrap())
        .collect();
    assert!(
        ["203.0.113", "Firefox", "?secret"]
            .iter()
            .all(|raw| !String::from_utf8_lossy(&stored).contains(raw))
    );
}

fn only_a_person_uses_up_or_learns_a_limited_link_and_the_limit_is_exact() {
    let mut gateway = start("");
    gateway.link(
        json!({"longUrl": "https://example.com/secret", "customCode": "once", "maxVisits": 1}),
    );
    let head = gateway
        .connect()
        .begin("HEAD /s/once", &[BROWSER], "")
        .read_head()
        .unwrap();
    for answer in [
        gateway.get_with("/s/once", &[BOT]),
        gateway.get_with("/s/once", &[BROWSER, "Purpose: prefetch"]),
        head,
    ] {
        assert!(!format!("{answer:?}{}", answer.text()).contains("example.com/secret"));
    }
    assert_eq!(
        [gateway.visit("once").status, gateway.visit("once").status],
        [302, 410]
    );
    assert_eq!(figures(&stats(&gateway, "/once")), [1, 1, 1, 1, 0]);

    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "ten", "maxVisits": 10}));
    let mut crowd: Vec<_> = (0..40).map(|_| gateway.connect()).collect();
    for client in &mut crowd {
        client.begin("GET /s/ten", &[BROWSER], "");
    }
    assert_eq!(
        crowd
            .iter_mut()
            .filter_map(|client| (client.read().status == 302).then_some(()))
            .count(),
        10
    );
    gateway.crash_and_restart();
    assert_eq!(
        [gateway.visit("once").status, gateway.visit("ten").status],
        [410, 410]
    );
}

fn variants_follow_their_weights_stick_to_a_visitor_and_are_counted_apart() {
    let gateway = start("");
    let variants = json!([{"longUrl": "https://example.com/a", "weight": 3}, {"name": "new", "longUrl": "https://example.com/b"}, {"longUrl": "https://example.com/never", "weight": 0}]);
    gateway.link(json!({"customCode": "test", "variants": variants}));
    let mut client = gateway.connect();
    let mut round = || {
        (0..1000)
            .map(|n| {
                client
                    .begin("GET /s/test", &[&format!("{BROWSER}.{n}")], "")
                    .read()
                    .header("location")
            })
            .collect::<Vec<_>>()
    };
    let first = round();
    let new = first.iter().filter(|url| url.ends_with("/b")).count();
    assert!(
        round() == first && (180..320).contains(&new) && !first.concat().contains("never"),
        "{new}"
    );
    assert_eq!(
        ["new", "old"].map(|name| gateway
            .admin(
                &format!("POST /api/stats/test/conversions?variant={name}"),
                ""
            )
            .status),
        [200, 400]
    );
    until("all is written", || {
        stats(&gateway, "/test")["total"]["conversions"] == 1
    });
    assert_eq!(
        stats(&gateway, "/test")["total"]["variants"]["new"],
        json!({"pv": 2 * new, "uv": new, "conversions": 1})
    );
}

fn a_clean_stop_loses_nothing_and_visitors_are_known_again_after_a_restart() {
    let mut gateway = start("");
    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "kept"}));
    let visit_all = |gateway: &Gateway| {
        for n in 0..50 {
            gateway.get_with(
                "/s/kept",
                &[BROWSER, &format!("X-Forwarded-For: 203.0.113.{n}")],
            );
        }
    };
    visit_all(&gateway);
    gateway.signal(Signal::TERM);
    gateway.restart();
    visit_all(&gateway);
    // Nothing asks for the counts, so it is the timer that writes them.
    until("the counts are stored", || {
        sql(&gateway, "SELECT sum(pv) FROM link_days") == ["100"]
    });
    gateway.crash_and_restart();
    assert_eq!(
        figures(&stats(&gateway, "/kept")["total"]),
        [100, 50, 50, 0, 0]
    );
}

fn the_click_log_keeps_a_row_a_click_for_its_days() {
    let mut gateway = start("click-log: {days: 2}");
    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "seen"}));
    for headers in [
        &[BOT][..],
        &[BROWSER],
        &[
            PHONE,
            "X-Forwarded-For: 203.0.113.9",
            "Referer: https://news.example/a",
        ],
    ] {
        gateway.get_with("/s/seen", headers);
        stats(&gateway, "/seen");
    }
    let page = stats(&gateway, "/seen/clicks?limit=1");
    let expected = json!({"time": page["clicks"][0]["time"], "address": "203.0.113.9", "userAgent": PHONE[12..], "referrer": "https://news.example/a", "device": "mobile"});
    assert_eq!(page["clicks"], json!([expected]));
    assert_eq!(
        stats(
            &gateway,
            &format!(
                "/seen/clicks?cursor={}",
                page["nextCursor"].as_str().unwrap()
            )
        )["clicks"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    sql(
        &gateway,
        "UPDATE link_clicks SET time = time - 3 * 86400000 WHERE device = 'desktop'",
    );
    gateway.crash_and_restart();
    until("the old click is purged", || {
        stats(&gateway, "/seen/clicks")["clicks"] == json!([expected])
    });
}

fn old_days_are_rolled_up_into_their_month_and_no_count_is_lost() {
    let mut gateway = start("daily-counts-days: 100000");
    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "old"}));
    for (day, agent) in [
        (20200105, BROWSER),
        (20200120, BROWSER),
        (20200121, PHONE),
        (20200202, PHONE),
    ] {
        gateway.get_with("/s/old", &[agent]);
        stats(&gateway, "/old");
        sql(
            &gateway,
            &format!("UPDATE link_days SET day = {day} WHERE day > 20250000"),
        );
    }
    gateway.visit("old");
    assert_eq!(
        figures(&stats(&gateway, "/old?date=2020-01-20")),
        [1, 1, 1, 0, 0]
    );
    gateway.reload(&crate::links::file(""));
    gateway.crash_and_restart();
    until("it is rolled up", || {
        sql(
            &gateway,
            "SELECT day FROM link_days WHERE day < 20250000 ORDER BY day",
        ) == ["20200100", "20200200"]
    });
    let january = stats(&gateway, "/old?date=2020-01-20");
    assert_eq!(
        (
            figures(&january),
            &january["byMonth"],
            figures(&january["total"])
        ),
        ([3, 2, 1, 0, 0], &json!(true), [5, 2, 1, 0, 0])
    );
    let trend = stats(&gateway, "/old/trend?date=2020-02-02&days=4");
    assert_eq!(
        (
            [0, 1, 2, 3].map(|day| figures(&trend[day])[0]),
            &trend[1]["byMonth"]
        ),
        ([3, 0, 1, 0], &json!(true))
    );
    assert_eq!(
        (
            &stats(&gateway, "?from=2020-02-10")["pv"],
            &stats(&gateway, "/old")["byMonth"]
        ),
        (&json!(2), &Value::Null)
    );
}

on_every_database![
    visits_are_counted_by_day_device_and_referrer_and_bots_apart,
    a_campaign_adds_up_the_links_with_its_tag,
    only_a_person_uses_up_or_learns_a_limited_link_and_the_limit_is_exact,
    variants_follow_their_weights_stick_to_a_visitor_and_are_counted_apart,
    a_clean_stop_loses_nothing_and_visitors_are_known_again_after_a_restart,
    the_click_log_keeps_a_row_a_click_for_its_days,
    old_days_are_rolled_up_into_their_month_and_no_count_is_lost,
];
