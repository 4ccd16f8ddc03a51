//! A campaign's results, and the verdict on an A/B test.

use jiff::civil::{Date, Weekday};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{sql, start};
use crate::support::*;

fn stats(gateway: &Gateway, rest: &str) -> Value {
    gateway.admin(&format!("GET /api/stats{rest}"), "").json()
}

fn column(rows: &Value, name: &str) -> Value {
    let rows = rows.as_array().unwrap_or_else(|| panic!("{rows}"));
    rows.iter().map(|row| row[name].clone()).collect()
}

/// Moves a link's counts to another day.
fn backdate(gateway: &Gateway, code: &str, date: Date) {
    until("its visits are written", || {
        !sql(
            gateway,
            &format!("SELECT code FROM link_days WHERE code = '{code}'"),
        )
        .is_empty()
    });
    let day = date.strftime("%Y%m%d");
    sql(
        gateway,
        &format!("UPDATE link_days SET day = {day} WHERE code = '{code}'"),
    );
}

fn a_campaign_has_a_trend_and_top_links_for_last_week_in_the_named_zone() {
    // Where the week is not about to end.
    let now = Timestamp::now();
    let (zone, today) = ["Pacific/Auckland", "Europe/London"]
        .map(|zone| (zone, now.in_tz(zone).unwrap()))
        .into_iter()
        .find(|(_, time)| time.hour() < 23)
        .map(|(zone, time)| (zone, time.date()))
        .unwrap();
    let sunday = today.nth_weekday(-1, Weekday::Sunday).unwrap();
    let monday = sunday - 6.days();
    let gateway = start(&format!("timezone: {zone}"));
    let links = [
        ("before", &["Sale"][..], 1, monday - 1.day()),
        ("first", &["Sale", "sale"], 2, monday),
        ("last", &["SALE"], 3, sunday),
        ("after", &["Sale"], 4, sunday + 1.day()),
        ("other", &["Sales"], 5, sunday),
    ];
    for (code, tags, visits, _) in links {
        gateway.link(json!({"longUrl": "https://example.com/", "customCode": code, "tags": tags, "title": code}));
        for visitor in 0..visits {
            gateway.get_with(
                &format!("/s/{code}"),
                &[
                    &format!("{BROWSER}.{visitor}"),
                    "Referer: https://news.example/",
                ],
            );
        }
        gateway.admin(&format!("POST /api/stats/{code}/conversions"), "");
    }
    for (code, _, _, date) in links {
        backdate(&gateway, code, date);
    }
    gateway.link(json!({"longUrl": "https://example.com/", "tags": ["Sale"]}));

    let week = stats(&gateway, "?tag=sale&period=last-week");
    let figures = [
        "from",
        "to",
        "timezone",
        "links",
        "linksClicked",
        "pv",
        "uv",
        "conversions",
        "referrers",
    ]
    .map(|name| &week[name]);
    assert_eq!(
        json!(figures),
        json!([monday, sunday, zone, 5, 2, 5, 3, 2, {"news.example": 5}])
    );
    assert_eq!(column(&week["trend"], "pv"), json!([2, 0, 0, 0, 0, 0, 3]));
    assert_eq!(
        json!(["title", "uv"].map(|name| column(&week["topLinks"], name))),
        json!([["last", "first"], [3, 2]])
    );
    let csv = gateway
        .admin("GET /api/stats?tag=sale&period=last-week&format=csv", "")
        .text();
    let visits: Vec<_> = csv
        .lines()
        .map(|line| line.split(',').nth(5).unwrap())
        .collect();
    assert_eq!(visits, ["pv", "0", "2", "3", "0", "0"]);

    let ever = stats(&gateway, "?tag=Sale");
    assert_eq!(
        (&ever["pv"], &ever["trend"][0]["date"]),
        (&json!(10), &json!(monday - 1.day()))
    );
    let all_years = stats(&gateway, "?from=0001-01-01&to=9999-12-31");
    assert_eq!(column(&all_years["trend"], "pv"), json!([1, 2, 8, 4]));
    assert_eq!(
        stats(&gateway, "?from=2027-02-01&to=2027-01-01")["rule"],
        "ends_before_start"
    );
    assert_eq!(stats(&gateway, "/first")["timezone"], zone);
}

/// Gives each variant exactly so many visitors and conversions, by opening one at a time. Returns the comparison.
fn compare(gateway: &Gateway, code: &str, results: &[(u32, u32)]) -> Value {
    let variants = |open: Option<usize>| -> Value {
        let variant = |at: usize| json!({"longUrl": format!("https://example.com/{at}"), "weight": u8::from(open.is_none_or(|open| open == at))});
        (0..results.len()).map(variant).collect()
    };
    let reweigh = |open| {
        gateway.admin(
            &format!("PATCH /api/links/{code}"),
            json!({"variants": variants(open)}).to_string(),
        )
    };
    gateway.link(json!({"customCode": code, "variants": variants(None)}));
    let mut client = gateway.connect();
    for (at, (&(visitors, conversions), name)) in results.iter().zip('a'..).enumerate() {
        reweigh(Some(at));
        for visitor in 0..visitors {
            client
                .begin(
                    &format!("GET /s/{code}"),
                    &[&format!("{BROWSER}.{visitor}")],
                    "",
                )
                .read();
        }
        for _ in 0..conversions {
            gateway.admin(
                &format!("POST /api/stats/{code}/conversions?variant={name}"),
                "",
            );
        }
    }
    reweigh(None);
    stats(gateway, &format!("/{code}"))["total"]["comparison"].clone()
}

#[track_caller]
fn assert_near(actual: &Value, expected: f64) {
    assert!(
        (actual.as_f64().unwrap() / expected - 1.0).abs() < 1e-4,
        "{actual}"
    );
}

/// The p-values are twice the hypergeometric tail, worked out with whole numbers.
#[test]
fn variants_are_judged_by_rate_with_a_stricter_test_for_more_of_them() {
    let gateway = start("");
    let uneven = compare(&gateway, "uneven", &[(400, 40), (100, 26)]);
    assert_eq!(
        (&uneven["verdict"], &uneven["leader"]),
        (&json!("winner"), &json!("b"))
    );
    assert_eq!(
        column(&uneven["variants"], "conversionRate"),
        json!([0.1, 0.26])
    );
    assert_near(&uneven["variants"][0]["pValue"], 1.40021e-04);

    let two = compare(&gateway, "two", &[(100, 22), (100, 10)]);
    let three = compare(&gateway, "three", &[(100, 22), (100, 10), (30, 4)]);
    assert_eq!(
        [&two["verdict"], &three["verdict"]],
        ["winner", "noClearDifference"]
    );
    assert_near(&two["variants"][1]["pValue"], 3.26921e-02);
    assert_near(&three["variants"][1]["pValue"], 3.0 * 3.26921e-02);

    for (code, results, verdict) in [
        ("close", &[(30, 12), (30, 0), (30, 11)][..], "someBehind"),
        ("all", &[(30, 30), (30, 0)], "winner"),
        ("early", &[(29, 12), (30, 0)], "tooLittleData"),
        ("rare", &[(30, 9), (30, 0)], "tooLittleData"),
        ("twice", &[(30, 31), (30, 0)], "repeatedConversions"),
    ] {
        assert_eq!(
            compare(&gateway, code, results)["verdict"],
            verdict,
            "{code}"
        );
    }
}

#[test]
fn a_variant_with_a_new_url_starts_afresh() {
    let gateway = start("");
    assert_eq!(
        compare(&gateway, "test", &[(3, 1), (4, 2)])["differentStarts"],
        false
    );
    let replace = |urls: &[&str]| {
        let variants = Vec::from_iter(
            urls.iter()
                .map(|url| json!({"longUrl": format!("https://example.com/{url}")})),
        );
        gateway.admin(
            "PATCH /api/links/test",
            json!({"variants": variants}).to_string(),
        );
    };
    let totals = || stats(&gateway, "/test")["total"].clone();
    let results = || {
        json!(["pv", "conversions"].map(|name| column(&totals()["comparison"]["variants"], name)))
    };
    replace(&["0", "new"]);
    assert_eq!(results(), json!([[3, 0], [1, 0]]));
    assert_eq!(totals()["comparison"]["differentStarts"], true);

    let mut visits = [3, 0];
    for visitor in 0..40 {
        let answer = gateway.get_with("/s/test", &[&format!("{BROWSER}.{visitor}")]);
        visits[usize::from(answer.header("location").ends_with("new"))] += 1;
    }
    gateway.admin("POST /api/stats/test/conversions?variant=b", "");
    assert_eq!(results(), json!([visits, [1, 1]]));
    let counted = &totals()["variants"];
    assert_eq!(
        [&counted["b"]["pv"], &counted["b (earlier, 0)"]["pv"]],
        [&json!(visits[1]), &json!(4)]
    );

    replace(&["0"]);
    replace(&["0", "third"]);
    assert_eq!(results(), json!([[visits[0], 0], [1, 0]]));
}

on_every_database![a_campaign_has_a_trend_and_top_links_for_last_week_in_the_named_zone];
