//! One search for short URLs, tags in any case, and parts of Chinese and Japanese titles.

use serde_json::{Value, json};

use super::{sql, start};
use crate::support::*;

/// The codes on all pages of two.
fn found(gateway: &Gateway, query: &[(&str, &str)]) -> String {
    let query = serde_urlencoded::to_string(query).unwrap();
    let mut codes = Vec::new();
    let mut cursor = Some(String::new());
    while let Some(after) = cursor {
        let call = format!("GET /api/links?{query}&limit=2{after}");
        let page = gateway.admin(&call, "").json();
        let links = page["links"].as_array().unwrap_or_else(|| panic!("{page}"));
        codes.extend(
            links
                .iter()
                .map(|link| link["shortCode"].as_str().unwrap().to_owned()),
        );
        cursor = page["nextCursor"]
            .as_str()
            .map(|next| format!("&cursor={next}"));
    }
    codes.join(" ")
}

fn create(gateway: &Gateway, links: Vec<Value>) {
    let answer = gateway.admin("POST /api/shorten/batch", json!(links).to_string());
    assert!(
        answer.status == 200 && !answer.text().contains("\"error\""),
        "{}",
        answer.text()
    );
}

fn link(code: &str, title: &str, tags: &[&str]) -> Value {
    json!({"longUrl": "https://example.com/shop", "customCode": code, "title": title, "tags": tags})
}

fn assert_finds(gateway: &Gateway) {
    for (name, text, expected) in [
        ("q", "促销", "phone sale"),
        ("q", "促", "apart phone sale"),
        ("q", "季促销活", "sale"),
        ("q", "冬季促销活动", "sale"),
        ("q", "促销 shop", "phone sale"),
        ("q", "促销 nowhere", ""),
        ("q", "销促", ""),
        ("q", "IPHONE", "phone"),
        ("q", "iphon", ""),
        ("q", "双11", "phone"),
        ("q", "セール", "tokyo"),
        ("q", "お知らせ", "tokyo"),
        ("q", "https://s.example.com/s/tokyo", "tokyo"),
        ("url", "https://s.example.com/s/tokyo", "tokyo"),
        ("tag", "winter", "both winter1 sale"),
        ("tag", "ÜBER", "tokyo"),
        ("tag", "winte", ""),
        ("search", "s.example.com/s/sale", "sale"),
        (
            "search",
            "https://s.example.com/s/sale/?utm_source=x",
            "sale",
        ),
        ("search", "https://elsewhere.example/s/sale", ""),
        (
            "search",
            "https://example.com/shop",
            "both winter1 apart tokyo phone sale",
        ),
        ("search", "winter", "both winter1 sale"),
        ("search", "促销", "apart phone sale"),
        ("search", "ｾｰﾙ", "tokyo"),
        ("search", "双１１", "phone"),
        ("search", "ｗｉｎｔｅｒ", "both winter1 sale"),
        ("search", "https://example.org/offer", "tracked"),
        ("url", "https://example.org/offer", ""),
        ("search", "%", ""),
    ] {
        assert_eq!(found(gateway, &[(name, text)]), expected, "{name}={text}");
    }
    assert_eq!(found(gateway, &[("q", "促销"), ("tag", "WINTER")]), "sale");
    assert_eq!(found(gateway, &[("q", "促"), ("code", "ph")]), "phone");
}

/// As a gateway of release 0.1.0 does, which knows nothing of the index of titles.
fn retitle_as_0_1_0(gateway: &Gateway, code: &str, title: &str) {
    let options = json!({"title": title});
    sql(
        gateway,
        &format!(
            "UPDATE links SET options = '{options}', version = version + 1 WHERE code = '{code}'"
        ),
    );
    if ENGINE.get() != Sql::Sqlite {
        let last = &sql(
            gateway,
            "SELECT concat(max(serial_no), '') FROM link_changes",
        )[0];
        let next = last.parse::<i64>().unwrap() + 1;
        let now = jiff::Timestamp::now().as_millisecond();
        sql(
            gateway,
            &format!("INSERT INTO link_changes VALUES ({next}, 7, {now}, 0, '{code}')"),
        );
    }
}

fn links_are_found_once_each_before_and_after_their_titles_are_indexed() {
    let gateway = start("");
    let filler = |name: &str| {
        Vec::from_iter(
            (0..260).map(|n| json!({"longUrl": format!("https://example.org/{name}/{n}")})),
        )
    };
    create(
        &gateway,
        vec![
            link("sale", "冬季促销活动", &["Winter"]),
            link("phone", "iPhone双11促销", &["Wind"]),
        ],
    );
    create(&gateway, filler("first"));
    create(
        &gateway,
        vec![
            link("tokyo", "東京セールのお知らせ", &["über", "winters"]),
            link("apart", "促进销售", &["促销"]),
            link("winter1", "Winter boots", &["WINTER"]),
            link("both", "", &["winter", "wINTEr"]),
            json!({"longUrl": "https://example.org/offer?utm_source=mail", "customCode": "tracked"}),
        ],
    );
    assert_finds(&gateway);

    let is_indexed = || {
        let progress = sql(
            &gateway,
            "SELECT 'yes' FROM link_title_progress WHERE last_link = 267",
        );
        !progress.is_empty()
    };
    until("the titles are indexed", is_indexed);
    assert_finds(&gateway);
    assert_eq!(
        sql(&gateway, "SELECT 'some' FROM link_title_terms LIMIT 1"),
        ["some"]
    );

    // The first block has neither term so far, and is not next to the links that are still to come.
    retitle_as_0_1_0(&gateway, "phone", "新年快乐");
    gateway.admin("PATCH /api/links/sale", r#"{"title": "春节快乐"}"#);
    let assert_follows = || {
        assert_eq!(
            ["快乐", "新年", "促销"].map(|text| found(&gateway, &[("q", text)])),
            ["phone sale", "phone", ""]
        );
    };
    assert_follows();
    let unread_edits = if ENGINE.get() == Sql::Sqlite {
        "SELECT 'some' FROM link_title_terms WHERE term = 0"
    } else {
        "SELECT 'some' FROM link_changes WHERE serial_no > (SELECT last_change FROM link_title_progress)"
    };
    until("the edits are indexed", || {
        sql(&gateway, unread_edits).is_empty()
    });
    assert_follows();
}

on_every_database![links_are_found_once_each_before_and_after_their_titles_are_indexed];
