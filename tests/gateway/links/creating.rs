//! Creating links, on the admin port and on a public route.

use serde_json::{Value, json};

use super::{file, start};
use crate::support::*;

#[test]
fn a_link_that_breaks_a_rule_is_refused_with_the_rule_and_nothing_is_stored() {
    let gateway = start("blocked-domains: [evil.example], domains: [go.example.org]");
    let url = "https://example.com/";
    let codes = ["a?b", "a#b", "/", "ab", "x23456789012345678901", "héllo"]
        .map(|code| (json!({"longUrl": url, "customCode": code}), "3 to 20"));
    let loops = [
        "https://s.example.com/s/abc",
        "http://S.example.com./x/../%61bc",
        "https://go.example.org/s/abc/",
        &format!("http://127.0.0.1:{}/s/abc", gateway.port),
    ]
    .map(|url| (json!({"longUrl": url}), "could loop"));
    let others = [
        (json!({"longUrl": url, "customCode": "AdMin"}), "reserved"),
        (
            json!({"longUrl": "javascript:alert(1)"}),
            "http:// or https://",
        ),
        (
            json!({"longUrl": format!("{url}{}", "é".repeat(400))}),
            "2,048 bytes",
        ),
        (
            json!({"longUrl": "https://good.example@www.EVIL.example./"}),
            "www.evil.example is blocked",
        ),
        (
            json!({"longUrl": url, "variants": [{"longUrl": "https://evil.example"}]}),
            "blocked",
        ),
        (
            json!({"longUrl": url, "expireTime": "2020-01-01"}),
            "in the past",
        ),
        (
            json!({"longUrl": url, "expireTime": "soon"}),
            "must be a time",
        ),
        (json!({"longUrl": url, "maxVisits": 0}), "at least 1"),
        (json!({"longUrl": url, "redirectStatus": 200}), "301, 302"),
        (
            json!({"longUrl": url, "domain": "other.example"}),
            "shortlinks.domains",
        ),
        (
            json!({"longUrl": url, "maxVisit": 1}),
            "unknown field `maxVisit`",
        ),
        (json!({}), "`longUrl` is missing"),
    ];
    for (link, rule) in codes.into_iter().chain(loops).chain(others) {
        let answer = gateway.shorten(link.clone());
        assert!(
            answer.status == 400 && answer.json()["message"].as_str().unwrap().contains(rule),
            "{link}: {}",
            answer.text()
        );
    }
    assert!(gateway.codes("").is_empty());
    gateway.link(json!({"longUrl": "https://s.example.com/shop/shoes"}));
}

fn racing_creates_have_one_winner() {
    let gateway = start("");
    let race = |link: &(dyn Fn(usize) -> Value + Sync)| {
        std::thread::scope(|scope| {
            let gateway = &gateway;
            let racers: Vec<_> = (0..8)
                .map(|n| {
                    scope.spawn(move || {
                        if n % 2 == 0 {
                            gateway.shorten(link(n))
                        } else {
                            gateway.shorten_in_public(link(n))
                        }
                    })
                })
                .collect();
            racers
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect::<Vec<_>>()
        })
    };
    let answers =
        race(&|n| json!({"longUrl": format!("https://example.com/{n}"), "customCode": "prize"}));
    let winners: Vec<_> = answers
        .iter()
        .filter(|answer| answer.status != 409)
        .collect();
    assert_eq!(
        (winners.len(), &winners[0].json()["longUrl"]),
        (1, &json!(gateway.visit("prize").header("location")))
    );
    let same = race(&|_| json!({"longUrl": "https://example.com/same"}));
    assert!(
        same.iter()
            .all(|answer| answer.status == 200 && answer.body == same[0].body)
    );
}

fn a_single_plain_create_is_reused_and_a_batch_makes_a_link_a_row() {
    for scheme in ["sequence", "hash"] {
        let gateway = start(&format!("codes: {scheme}"));
        let url = "https://example.com/File";
        let plain = |url: &str| json!({"longUrl": url});
        let first = gateway.link(plain(url));
        assert_eq!(gateway.link(plain(url)), first);
        assert_eq!(
            start(&format!("codes: {scheme}")).link(plain(url)) == first,
            scheme == "hash"
        );
        let others = [
            plain("https://example.com/file"),
            json!({"longUrl": url, "reuse": false}),
            json!({"longUrl": url, "title": "t"}),
        ]
        .map(|link| gateway.link(link));
        let batch = json!([plain(url), plain(url), plain("nonsense"), {"longUrl": url, "reuse": true}, 7, {"longUrl": url, "customCode": first}]);
        let rows = gateway
            .admin("POST /api/shorten/batch", batch.to_string())
            .json();
        let codes: std::collections::HashSet<_> = others
            .iter()
            .map(String::as_str)
            .chain([0, 1].map(|row| rows[row]["shortCode"].as_str().unwrap()))
            .collect();
        assert!(
            codes.len() == 5 && !codes.contains(&*first) && rows[3]["shortCode"] == first,
            "{rows}"
        );
        assert_eq!(
            [2, 4, 5].map(|row| (rows[row]["error"].is_string(), rows[row]["status"].as_u64())),
            [400, 400, 409].map(|status| (true, Some(status)))
        );

        gateway.admin(
            &format!("PATCH /api/links/{first}"),
            json!({"enabled": false}).to_string(),
        );
        assert_ne!(gateway.link(plain(url)), first);
    }
}

fn a_batch_takes_ten_thousand_links_and_no_more() {
    let gateway = start("");
    let link = json!({"longUrl": "https://example.com/"});
    let largest = gateway
        .admin(
            "POST /api/shorten/batch",
            json!(vec![&link; 10_000]).to_string(),
        )
        .json();
    assert_eq!(
        gateway
            .visit(largest[9999]["shortCode"].as_str().unwrap())
            .status,
        302
    );
    assert_eq!(
        gateway
            .admin(
                "POST /api/shorten/batch",
                json!(vec![&link; 10_001]).to_string()
            )
            .status,
        400
    );
}

fn a_public_route_creates_and_counts_but_neither_lists_nor_edits() {
    let scanner = Backend::new(|request, connection| {
        let body = request.text();
        let status = if body.contains("malware") {
            403
        } else if body.contains("crash") {
            500
        } else {
            204
        };
        connection.answer(status, "");
    });
    let gateway = start(&format!(
        "review: true, allowed-domains: [example.com], check-url: '{scanner}/scan'"
    ));
    let create = |url: &str| gateway.shorten_in_public(json!({"longUrl": url}));
    assert_eq!(
        [
            "https://example.com/malware",
            "https://example.com/crash",
            "https://example.org/"
        ]
        .map(|url| create(url).status),
        [400, 503, 400]
    );
    let held = create("https://www.example.com/").json();
    let code = held["shortCode"].as_str().unwrap();
    assert_eq!(
        (
            &held["state"],
            gateway.visit(code).status,
            scanner.last().json()
        ),
        (
            &json!("review"),
            410,
            json!({"url": "https://www.example.com/"})
        )
    );
    assert_ne!(
        gateway.link(json!({"longUrl": "https://www.example.com/"})),
        code
    );
    assert_eq!(
        gateway
            .admin(
                &format!("PATCH /api/links/{code}"),
                r#"{"longUrl":"https://example.com/malware"}"#
            )
            .status,
        400
    );
    gateway.admin(&format!("PATCH /api/links/{code}"), r#"{"enabled":true}"#);
    assert_eq!(gateway.visit(code).status, 302);
    let stats = gateway.get(&format!("/open/stats/{code}"));
    assert!(stats.json()["pv"] == 1 && !stats.text().contains("example.com"));
    for call in [
        "GET /open/links",
        "GET /open/stats",
        &format!("DELETE /open/links/{code}"),
        &format!("GET /open/stats/{code}/clicks"),
    ] {
        assert_eq!(
            gateway.connect().begin(call, &[], "").read().status,
            404,
            "{call}"
        );
    }
}

#[test]
fn an_unguarded_link_api_must_say_that_it_is_public() {
    assert!(
        crate::check::check(file("").replace("public: true", ""))
            .text
            .contains("metadata: {public: true}")
    );
}

on_every_database![
    racing_creates_have_one_winner,
    a_single_plain_create_is_reused_and_a_batch_makes_a_link_a_row,
    a_batch_takes_ten_thousand_links_and_no_more,
    a_public_route_creates_and_counts_but_neither_lists_nor_edits,
];
