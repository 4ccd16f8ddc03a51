//! Answering visitors, from the cache where it can.

use rustix::process::Signal;
use serde_json::json;

use super::{sql, start};
use crate::support::*;

fn a_target_comes_back_byte_for_byte_in_a_redirect_that_is_not_cached() {
    let gateway = start("");
    let exact = "https://example.com/p?flag&q=a+b&x=1&x=2#top";
    let created = gateway.shorten(json!({"longUrl": exact})).json();
    let code = created["shortCode"].as_str().unwrap();
    assert_eq!(
        created,
        json!({"shortUrl": format!("https://s.example.com/s/{code}"), "shortCode": code, "longUrl": exact})
    );
    for path in [format!("/s/{code}?dropped=1"), format!("/{code}")] {
        let answer = gateway.get(&path);
        assert_eq!(
            (
                answer.status,
                answer.header("location"),
                answer.header("cache-control")
            ),
            (302, exact.into(), "no-cache, no-store".into())
        );
    }
    let foreign = gateway.link(json!({"longUrl": "https://bücher.example/é"}));
    assert_eq!(
        (code.len(), gateway.visit(&foreign).header("location")),
        (7, "https://xn--bcher-kva.example/%C3%A9".into())
    );
}

fn codes_are_case_sensitive_and_survive_the_punctuation_around_them() {
    let gateway = start("");
    for code in ["promo", "promo-", "aB1", "Ab1"] {
        gateway.link(json!({"longUrl": format!("https://example.com/{code}"), "customCode": code}));
    }
    for (given, found) in [
        ("promo.", "promo"),
        ("promo)", "promo"),
        ("promo/", "promo"),
        ("promo%E3%80%82", "promo"),
        ("promo_", "promo"),
        ("promo-.", "promo-"),
        ("aB1", "aB1"),
        ("Ab1", "Ab1"),
    ] {
        assert_eq!(
            gateway.visit(given).header("location"),
            format!("https://example.com/{found}"),
            "{given}"
        );
    }
    assert_eq!(
        (
            gateway.visit("ab1").failure(),
            gateway.visit("promo%C3%A9").status
        ),
        ("404 unknown_link".into(), 404)
    );
}

#[test]
fn a_browser_gets_a_page_for_an_unknown_code() {
    let gateway = start("");
    let page = gateway.get_with("/s/nothing", &["Accept: text/html,*/*"]);
    assert!(page.status == 404 && page.text().contains("<h1>Link not found"));
}

fn a_link_can_forward_the_query_with_a_status_of_its_own() {
    let gateway = start("");
    gateway.link(json!({"longUrl": "https://example.com/p?a=1#top", "customCode": "both", "forwardQuery": true, "redirectStatus": 308}));
    let answer = gateway.visit("both?b=%2F+&c");
    assert_eq!(
        (answer.status, answer.header("location")),
        (308, "https://example.com/p?a=1&b=%2F+&c#top".into())
    );
}

fn an_interstitial_on_another_domain_shows_its_values_as_text() {
    let templates = tempfile::tempdir().unwrap();
    let page = templates.path().join("page.html");
    std::fs::write(
        &page,
        "<h1>{{title}}</h1><a href=\"{{url}}\">{{host}}</a>{{other}}",
    )
    .unwrap();
    let gateway = start(&format!(
        "domains: [Go.Example.org], interstitial-template: {}",
        page.display()
    ));
    gateway.link(json!({"longUrl": "https://example.com/default", "customCode": "both"}));
    gateway.visit("both");
    let other = gateway.shorten(json!({"longUrl": "https://example.com/?\"><b>", "customCode": "both", "domain": "go.example.org", "interstitial": true, "title": "<i>{{url}}"}));
    assert_eq!(other.json()["shortUrl"], "https://go.example.org/s/both");
    let page = gateway
        .get_with("/s/both", &["Host: GO.example.org:443"])
        .text();
    assert_eq!(
        page,
        "<h1>&lt;i&gt;{{url}}</h1><a href=\"https://example.com/?&quot;&gt;&lt;b&gt;\">example.com</a>{{other}}"
    );
    assert_eq!(
        gateway
            .admin("GET /api/links/both?domain=go.example.org", "")
            .json()["clicks"],
        1
    );
}

fn the_cache_is_warmed_shares_misses_keeps_scans_off_the_database_and_outlives_it() {
    let mut gateway = start("");
    let [hot, cold, unread] = ["hot", "cold", "unread"]
        .map(|name| gateway.link(json!({"longUrl": format!("https://example.com/{name}")})));
    gateway.visit(&hot);
    gateway.signal(Signal::TERM);
    gateway.restart();
    gateway.await_metric("tidegate_link_filter_ready", 1.0);
    let queries = || gateway.metric("tidegate_link_queries_total", &[]);
    assert_eq!((gateway.visit(&hot).status, queries()), (302, 0.0));
    let mut clients: Vec<_> = (0..30).map(|_| gateway.connect()).collect();
    for client in &mut clients {
        client.begin(&format!("GET /s/{cold}"), &[], "");
    }
    assert!(clients.iter_mut().all(|client| client.read().status == 302) && queries() == 1.0);
    for round in 0..100 {
        for (n, client) in clients.iter_mut().enumerate() {
            client.begin(&format!("GET /s/scan{round}-{n}"), &[], "");
        }
        assert!(clients.iter_mut().all(|client| client.read().status == 404));
    }
    assert!(queries() < 30.0);

    sql(&gateway, "ALTER TABLE links RENAME TO broken");
    assert_eq!(
        [&hot, &cold, &unread].map(|code| gateway.visit(code).status),
        [302, 302, 503]
    );
}

on_every_database![
    a_target_comes_back_byte_for_byte_in_a_redirect_that_is_not_cached,
    codes_are_case_sensitive_and_survive_the_punctuation_around_them,
    a_link_can_forward_the_query_with_a_status_of_its_own,
    an_interstitial_on_another_domain_shows_its_values_as_text,
    the_cache_is_warmed_shares_misses_keeps_scans_off_the_database_and_outlives_it,
];
