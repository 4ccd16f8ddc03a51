//! Changing many links with one call.

use serde_json::{Value, json};

use super::{file, sql, start, start_on};
use crate::support::*;

fn bulk(gateway: &Gateway, change: Value) -> Message {
    gateway.admin("POST /api/bulk/links", change.to_string())
}

/// Matched, changed, unchanged, missing and failed.
#[track_caller]
fn counts(answer: &Message) -> [u64; 5] {
    assert_eq!(answer.status, 200, "{}", answer.text());
    let report = answer.json();
    ["matched", "changed", "unchanged", "missing", "failed"]
        .map(|name| report[name].as_u64().unwrap())
}

fn links_are_counted_first_and_then_changed_together() {
    let gateway = start("domains: [go.example.com]");
    // More than one transaction's worth. On Spider that is one link.
    let size = if ENGINE.get() == Sql::Spider { 5 } else { 210 };
    let link = |n: u64| json!({"longUrl": format!("https://example.com/{n}"), "customCode": format!("code{n}"), "title": format!("Offer {n}"), "tags": ["Sale"]});
    let mut links: Vec<_> = (0..size).map(link).collect();
    links[1]["tags"] = json!(["sale", "VIP"]);
    links[2]["tags"] = (1..20)
        .map(|n| n.to_string())
        .chain(["Sale".to_owned()])
        .collect();
    links.push(json!({"longUrl": "https://example.com/apart", "customCode": "code0", "domain": "go.example.com", "title": "Offer"}));
    gateway.admin("POST /api/shorten/batch", json!(links).to_string());
    assert_eq!(gateway.visit("code0").status, 302);
    let to_all = |mut change: Value| {
        change["matching"] = json!({"tag": "SALE"});
        change["expected"] = size.into();
        bulk(&gateway, change)
    };

    assert_eq!(
        counts(&to_all(json!({"action": "delete", "dryRun": true}))),
        [size, 0, 0, 0, 0]
    );
    let unsure = [Value::Null, json!(size - 1)].map(|expected| {
        bulk(
            &gateway,
            json!({"action": "delete", "matching": {"tag": "sale"}, "expected": expected}),
        )
        .status
    });
    assert_eq!(unsure, [400, 409]);

    let tagged = to_all(json!({"action": "tag", "tag": "vip"}));
    assert_eq!(counts(&tagged), [size, size - 2, 1, 0, 1]);
    let failure = &tagged.json()["errors"][0];
    assert_eq!(
        (&failure["shortCode"], &failure["rule"]),
        (&json!("code2"), &json!("tags"))
    );
    assert_eq!(gateway.codes("tag=vip&limit=1000").len() as u64, size - 1);
    let kept = gateway.admin("GET /api/links/code3", "").json();
    assert_eq!(
        (&kept["title"], &kept["tags"]),
        (&json!("Offer 3"), &json!(["Sale", "vip"]))
    );
    assert_eq!(
        counts(&to_all(json!({"action": "untag", "tag": "Vip"}))),
        [size, size - 1, 1, 0, 0]
    );
    assert!(gateway.codes("tag=vip").is_empty());

    for (mut change, status) in [
        (json!({"action": "disable"}), 410),
        (json!({"action": "enable"}), 302),
        (json!({"action": "expire", "expireTime": "2020-01-01"}), 410),
        (json!({"action": "expire", "expireTime": null}), 302),
    ] {
        change["links"] = json!([{"shortCode": "code0"}, {"shortCode": "code1"}, {"shortCode": "code0"}, {"shortCode": "none"}]);
        assert_eq!(counts(&bulk(&gateway, change)), [2, 2, 0, 1, 0]);
        assert_eq!(
            [gateway.visit("code0").status, gateway.visit("code2").status],
            [status, 302]
        );
    }

    assert_eq!(
        counts(&to_all(json!({"action": "delete"}))),
        [size, size, 0, 0, 0]
    );
    assert_eq!(gateway.visit("code0").status, 404);
    assert_eq!(
        [gateway.codes(""), gateway.codes("q=offer")],
        [["code0"], ["code0"]]
    );
    for table in ["link_tags", "link_days"] {
        assert!(
            sql(&gateway, &format!("SELECT code FROM {table}")).is_empty(),
            "{table}"
        );
    }
}

on_every_database![links_are_counted_first_and_then_changed_together];

#[test]
fn a_change_that_the_database_stops_says_how_far_it_got_and_can_be_finished() {
    let gateway = start_on(&new_database(Sql::Postgres), &file(""));
    let link = |n| json!({"longUrl": "https://example.com/", "customCode": format!("code{n}")});
    let links: Vec<_> = (0..210).map(link).collect();
    gateway.admin("POST /api/shorten/batch", json!(links).to_string());
    let disable = json!({"action": "disable", "matching": {}, "expected": 210});
    let visits = || ["code0", "code1", "code209"].map(|code| gateway.visit(code).status);
    assert_eq!(visits(), [302; 3]);

    // The oldest link is in the second transaction.
    let refuse = "ALTER TABLE links ADD CONSTRAINT refused CHECK (code != 'code0' OR state = 0)";
    sql(&gateway, refuse);
    let stopped = bulk(&gateway, disable.clone()).json();
    assert_eq!(stopped["rule"], "bulk_stopped", "{stopped}");
    assert_eq!(stopped["values"]["changed"], "200");
    assert_eq!(visits(), [302, 302, 410]);

    sql(&gateway, "ALTER TABLE links DROP CONSTRAINT refused");
    assert_eq!(counts(&bulk(&gateway, disable)), [210, 10, 200, 0, 0]);
    assert_eq!(visits(), [410; 3]);
}
