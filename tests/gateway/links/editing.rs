//! Edits that meet other edits, a changed policy or bad input.

use serde_json::{Value, json};

use super::{file, start};
use crate::support::*;

fn edit(gateway: &Gateway, code: &str, change: Value) -> Message {
    gateway.admin(&format!("PATCH /api/links/{code}"), change.to_string())
}

fn show(gateway: &Gateway, code: &str) -> Value {
    gateway.admin(&format!("GET /api/links/{code}"), "").json()
}

/// Such as `400 maxVisits visit_limit`.
fn refusal(answer: &Message) -> String {
    let body = answer.json();
    format!("{} {} {}", answer.status, body["field"], body["rule"]).replace('"', "")
}

fn every_option_can_be_changed_and_a_stale_edit_changes_nothing() {
    let gateway = start("");
    gateway.link(
        json!({"longUrl": "https://example.com/", "customCode": "other", "externalId": "taken"}),
    );
    gateway.link(
        json!({"longUrl": "https://example.com/old", "customCode": "sale", "externalId": "first"}),
    );
    let read = show(&gateway, "sale")["version"].clone();
    let retargeted = edit(
        &gateway,
        "sale",
        json!({"version": read, "longUrl": "https://example.com/new"}),
    )
    .json();
    let stale = edit(&gateway, "sale", json!({"version": read, "title": "Mine"}));
    assert_eq!(refusal(&stale), "409 version edited_meanwhile");
    assert_eq!(show(&gateway, "sale"), retargeted);

    let options = json!({"version": retargeted["version"], "maxVisits": 1, "redirectStatus": 307, "forwardQuery": true, "externalId": "second"});
    assert_eq!(edit(&gateway, "sale", options).status, 200);
    let visit = gateway.visit("sale?a=1");
    assert_eq!(
        (visit.status, visit.header("location")),
        (307, "https://example.com/new?a=1".into())
    );
    assert_eq!(gateway.visit("sale").status, 410);
    assert_eq!(show(&gateway, "sale")["status"], "usedUp");
    edit(
        &gateway,
        "sale",
        json!({"maxVisits": null, "interstitial": true}),
    );
    assert_eq!(gateway.visit("sale").status, 200);
    let ended = edit(&gateway, "sale", json!({"expireTime": "2020-01-01"}));
    assert_eq!(ended.json()["status"], "expired");

    let by_id =
        |id: &str| gateway.link(json!({"longUrl": "https://example.com/new", "externalId": id}));
    assert_eq!(by_id("second"), "sale");
    assert_ne!(by_id("first"), "sale");
    let taken = edit(
        &gateway,
        "sale",
        json!({"externalId": "taken", "title": "Lost"}),
    );
    assert_eq!(refusal(&taken), "409 externalId external_id_taken");
    assert_eq!(show(&gateway, "sale")["title"], Value::Null);
}

#[test]
fn a_link_is_disabled_whatever_the_scanner_and_the_blocked_domains_say_of_its_target() {
    let gateway = start("");
    let url = "https://bad.example/page";
    gateway.link(json!({"longUrl": url, "customCode": "bad"}));
    gateway.link(json!({"customCode": "half", "variants": [{"longUrl": url}, {"longUrl": "https://example.com/"}]}));
    let scanner = Backend::new(|_, connection| {
        connection.answer(500, "");
    });
    gateway.reload(&file(&format!(
        "blocked-domains: bad.example, check-url: '{scanner}/scan'"
    )));
    assert_eq!(
        ["bad", "half"].map(|code| show(&gateway, code)["status"].clone()),
        ["blocked", "partlyBlocked"]
    );

    let disabled = edit(
        &gateway,
        "bad",
        json!({"longUrl": url, "variants": [], "enabled": false}),
    );
    assert_eq!(disabled.json()["status"], "disabled");
    assert!(scanner.seen().is_empty());
    let retarget = |url: &str| refusal(&edit(&gateway, "bad", json!({"longUrl": url})));
    assert_eq!(
        retarget("https://bad.example/other"),
        "400 longUrl domain_blocked"
    );
    assert_eq!(
        retarget("https://example.com/new"),
        "503 longUrl scanner_unavailable"
    );
}

#[test]
fn a_link_that_others_may_have_been_given_says_so() {
    let gateway = start("");
    let shared = &gateway.link(json!({"longUrl": "https://example.com/"}));
    assert_eq!(show(&gateway, shared)["shared"], true);
    assert_eq!(
        edit(&gateway, shared, json!({"title": "Still shared"})).json()["shared"],
        true
    );
    let retarget = |more: &[&str]| {
        let edit = ["links", "edit", shared, "--url", "https://example.com/new"];
        let code = gateway.command(&[&edit[..], more].concat()).code;
        (code, gateway.visit(shared).header("location"))
    };
    assert_eq!(retarget(&[]), (1, "https://example.com/".into()));
    assert_eq!(
        retarget(&["--shared"]),
        (0, "https://example.com/new".into())
    );
    let own = gateway.link(json!({"longUrl": "https://example.com/", "reuse": false}));
    assert_eq!(show(&gateway, &own)["shared"], Value::Null);
}

#[test]
fn a_refusal_names_its_field_and_a_rule_that_the_dashboard_has_words_for() {
    let gateway = start("");
    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "sale"}));
    let texts = ["en", "zh"].map(|language| {
        let texts_of = |area| {
            let call = format!("GET /dashboard/text/{language}/{area}.js");
            gateway.admin(&call, "").text()
        };
        ["consumers", "links"].map(texts_of).concat()
    });
    let check = |answer: Message, expected: &str| {
        assert_eq!(refusal(&answer), expected);
        let key = format!("'rule.{}'", expected.rsplit(' ').next().unwrap());
        assert!(texts.iter().all(|text| text.contains(&key)), "{key}");
    };
    let variant = |name: &str, weight: Value| json!({"name": name, "longUrl": "https://example.com/", "weight": weight});
    for (field, value, rule) in [
        ("maxVisits", json!(99_999_999_999_u64), "visit_limit"),
        ("maxVisits", json!(1e30), "visit_limit"),
        ("maxVisits", json!(0), "visit_limit"),
        ("redirectStatus", json!(70_000), "redirect_status"),
        ("longUrl", json!("example.com"), "web_address"),
        (
            "longUrl",
            json!(format!("https://example.com/{}", "a".repeat(2048))),
            "url_too_long",
        ),
        (
            "longUrl",
            json!("https://s.example.com/s/abc"),
            "own_short_link",
        ),
        ("expireTime", json!("soon"), "not_a_time"),
        ("title", json!("a".repeat(501)), "one_short_line"),
        ("tags", json!(["a|b"]), "tags"),
        ("variants", json!([variant("a", json!(1e12))]), "variants"),
        (
            "variants",
            json!([variant("a", json!(1)), variant("a", json!(1))]),
            "variant_name_twice",
        ),
    ] {
        let mut body = json!({"longUrl": "https://example.com/"});
        body[field] = value;
        let expected = format!("400 {field} {rule}");
        check(edit(&gateway, "sale", body.clone()), &expected);
        check(gateway.shorten(body), &expected);
    }
    let create = |field: &str, value: &str| {
        gateway.shorten(json!({"longUrl": "https://example.com/", field: value}))
    };
    check(create("customCode", "sale"), "409 customCode code_taken");
    check(create("customCode", "a b"), "400 customCode code_form");
    check(
        create("expireTime", "2020-01-01"),
        "400 expireTime in_the_past",
    );
    check(
        create("domain", "other.example"),
        "400 domain unknown_short_domain",
    );
}

on_every_database![every_option_can_be_changed_and_a_stale_edit_changes_nothing];
