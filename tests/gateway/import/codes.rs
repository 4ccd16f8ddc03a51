//! The codes of other shorteners.

use serde_json::json;

use super::{counts, export, import};
use crate::cluster::{leads_to, retarget, to};
use crate::links::{file, start, start_on};
use crate::support::*;

fn escaped(code: &str) -> String {
    percent_encoding::utf8_percent_encode(code, percent_encoding::NON_ALPHANUMERIC).to_string()
}

fn any_code_works_on_every_gateway_and_through_an_export() {
    let yaml = file("").replace("/s/{code},/{code}", "/s/{*code}");
    let database = new_database(ENGINE.get());
    let mut gateway = start_on(&database, &yaml);
    let other = (!database.starts_with("sqlite")).then(|| start_on(&database, &yaml));
    let long = |end| format!("{}{end}", "长".repeat(60));
    let (long_one, long_two) = (long(1), long(2));
    let codes = [
        "x",
        "api",
        "start",
        "docs/start",
        "blog/start",
        "v1",
        "v1.2",
        "v1.",
        "促销",
        "café",
        "a b,c",
        "100%",
        "a%2Fb",
        "v1;2",
        "why?",
        "🎉",
        &long_one,
        &long_two,
    ];
    let path = |code: &str| escaped(code).replace("%2F", "/").replace("%3B", ";");
    let row = |(at, code): (usize, &&str)| {
        format!(
            "https://old.example/{},https://example.com/{at}\n",
            path(code)
        )
    };
    let csv = format!(
        "short url,url\n{}",
        String::from_iter(codes.iter().enumerate().map(row))
    );
    let report = import(&gateway, "", &csv);
    assert_eq!(
        (counts(&report), &report["unrouted"]),
        ([18, 0, 0], &json!(0)),
        "{report}"
    );
    assert_eq!(
        counts(&import(
            &gateway,
            "ignore-case=true",
            "code,url\nÉté/Sale,https://example.com/any"
        )),
        [1, 0, 0]
    );

    gateway.crash_and_restart();
    gateway.await_metric("tidegate_link_filter_ready", 1.0);
    let visitors = other.as_ref().unwrap_or(&gateway);
    for (at, code) in codes.iter().enumerate() {
        let link = gateway
            .admin(&format!("GET /api/links/{}", escaped(code)), "")
            .json();
        let issued = link["shortUrl"]
            .as_str()
            .unwrap()
            .replace("https://s.example.com/s/", "");
        assert_eq!(link["shortCode"], *code);
        for given in [path(code), issued] {
            assert_eq!(leads_to(visitors, &given), at.to_string(), "{given}");
        }
    }
    for (given, target) in [
        ("v1.2).", "6"),
        ("docs/start/", "3"),
        ("cafe%CC%81", "9"),
        ("v1;jsessionid=1", "5"),
        ("news/start", "404"),
        ("V1.2", "404"),
        ("%C3%89T%C3%89/sALE.", "any"),
    ] {
        assert_eq!(leads_to(visitors, given), target, "{given}");
    }
    assert_eq!(gateway.codes("code=docs/"), ["docs/start"]);
    assert_eq!(gateway.codes(&format!("code={}", escaped("促"))), ["促销"]);

    let exported = export(&gateway);
    let restored = start_on(&new_database(Sql::Sqlite), &yaml);
    assert_eq!(counts(&import(&restored, "", &exported)), [19, 0, 0]);
    assert_eq!(export(&restored), exported);

    for code in ["a b,c", "docs/start", &long_one] {
        retarget(&gateway, &escaped(code), "moved");
        until("the edit is seen", || {
            leads_to(visitors, &path(code)) == "moved"
        });
    }
    gateway.admin("DELETE /api/links/v1.", "");
    until("it leads to no other link", || {
        leads_to(visitors, "v1.") == "404"
    });
    let stats = visitors.admin("GET /api/stats/blog%2Fstart", "").json();
    assert_eq!(
        (&stats["shortCode"], &stats["total"]["pv"]),
        (&json!("blog/start"), &json!(2))
    );
}

#[test]
fn a_code_that_ignores_case_holds_all_its_spellings() {
    let gateway = start("");
    gateway.link(to("Taken", "ours"));
    gateway.link(to("exact", "same"));
    let csv = "code,url\nPromo,https://example.com/old\npromo,https://example.com/twin\n\
               TAKEN,https://example.com/theirs\nExact,https://example.com/same\n";
    let report = import(&gateway, "ignore-case=true", csv);
    assert_eq!(counts(&report), [1, 0, 3], "{report}");
    let targets =
        ["Promo", "PROMO", "promo", "Taken", "taken", "EXACT"].map(|code| leads_to(&gateway, code));
    assert_eq!(targets, ["old", "old", "old", "ours", "404", "404"]);
    assert_eq!(
        gateway.admin("GET /api/links/PROMO", "").json()["clicks"],
        3
    );
    assert_eq!(gateway.shorten(to("pROMO", "new")).status, 409);
    gateway.admin("DELETE /api/links/promo", "");
    assert_eq!(
        counts(&import(
            &gateway,
            "",
            "code,url\nPROMO,https://example.com/new"
        )),
        [0, 0, 1]
    );
}

#[test]
fn new_codes_keep_their_rule_and_what_cannot_work_is_reported() {
    let gateway = start("");
    for code in ["v1.2", "a/b/c", "促销活动", "ab", "api"] {
        assert_eq!(gateway.shorten(to(code, "new")).status, 400, "{code}");
    }
    let links = [
        "old.example/go?id=1",
        "/a/../b",
        "https://old.example/",
        &"x".repeat(1001),
        "/s/docs/start",
    ];
    let rows = links.map(|link| format!("{link},https://example.com/\n"));
    let report = import(&gateway, "", format!("shortUrl,url\n{}", rows.concat()));
    assert_eq!(
        (counts(&report), &report["unrouted"]),
        ([1, 0, 4], &json!(1)),
        "{report}"
    );
    assert_eq!(gateway.codes(""), ["docs/start"]);
}

on_every_database![any_code_works_on_every_gateway_and_through_an_export];
