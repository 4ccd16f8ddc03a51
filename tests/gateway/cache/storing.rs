//! What the cache stores, under which key, and for how long.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::catalog::answering;
use crate::support::*;

#[test]
fn the_cache_shares_one_fetch_keeps_callers_apart_and_still_limits() {
    let gate = Gate::default();
    let backend = gate.backend();
    let gateway = Gateway::start(&route(&backend, "LocalResponseCache=1h, TokenBucket=6/day"));
    let mut waiting = [(); 4].map(|()| gateway.connect());
    for connection in &mut waiting {
        connection.begin("GET /hold", &[], "");
    }
    gateway.await_metric("tidegate_limiter_decisions_total", 4.0);
    gate.open();
    for connection in &mut waiting {
        assert_eq!(connection.read().text(), "upstream");
    }
    assert_eq!(backend.seen().len(), 1);
    gateway.get_with("/hold", &["Authorization: Bearer a"]);
    assert_eq!(
        (gateway.statuses("/hold", 2), backend.seen().len()),
        (vec![200, 429], 2)
    );
}

#[test]
fn the_headers_of_a_response_decide_who_shares_it() {
    let gateway = Gateway::start("routes: []");
    for (lines, fetches) in [
        ("Vary: User-Agent\r\n", 2),
        ("Set-Cookie: a=1\r\n", 4),
        ("Cache-Control: private, max-age=9\r\n", 4),
        ("", 1),
    ] {
        let backend = answering(lines, "a");
        gateway.reload(&route(&backend, "LocalResponseCache"));
        for line in ["User-Agent: a", "User-Agent: b"].repeat(2) {
            assert_eq!(gateway.get_with("/", &[line]).text(), "a");
        }
        assert_eq!(backend.seen().len(), fetches, "{lines}");
    }
}

/// Answers with the header lines and the status that the request asks for, and a body that counts its answers.
fn counting() -> Backend {
    let count = AtomicU32::new(0);
    Backend::new(move |request, connection| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        let status = request.header("x-status");
        let lines: String = request
            .header("x-answer")
            .split_terminator('|')
            .map(|line| format!("{line}\r\n"))
            .collect();
        let status = if status.is_empty() { "200" } else { &status };
        connection.send(format!(
            "HTTP/1.1 {status} OK\r\n{lines}Content-Length: 3\r\n\r\n{number:03}"
        ));
    })
}

#[test]
fn the_cache_key_holds_credentials_and_what_picks_the_upstream() {
    let backend = counting();
    let other = Backend::saying("other");
    let judge = Backend::obedient();
    let filters = format!(
        "LocalResponseCache, 'MapRequestHeader=X-Site, Host', 'RequestHeaderToRequestUri=X-To, 127.0.0.1:{}'",
        other.port
    );
    let gateway = Gateway::start(&route(&backend, &filters));
    let get = |line: &str| gateway.get_with("/", &[line]).text();
    assert_eq!(
        [
            get(&format!("X-To: {other}/")),
            get("Referer: /1"),
            get("Referer: /2")
        ],
        ["other", "000", "000"]
    );
    let lines = [
        "X-Api-Key: ann",
        "X-Api-Key: bob",
        "X-Api-Key: ann",
        "X-Auth-Token: ann",
        "X-Site: a.test",
    ];
    assert_eq!(lines.map(get), ["001", "002", "001", "003", "004"]);
    gateway.reload(&route(
        &backend,
        &format!("ForwardAuth={judge}, LocalResponseCache"),
    ));
    assert_eq!(["X-Who: ann", "X-Who: bob"].map(get), ["005", "006"]);
}

#[test]
fn a_hit_cannot_skip_the_guard_of_a_route_that_is_forwarded_to() {
    let backend = counting();
    let guarded = "{name: ApiKey, args: {header: X-Who, keys: [{name: ann, key: ann}]}}";
    let inner = format!(
        "- {{uri: '{backend}', order: -1, predicates: [Path=/inner], filters: [{guarded}]}}"
    );
    let gateway = Gateway::start(&(route("forward:/inner", "LocalResponseCache") + &inner));
    assert_eq!(
        ["X-Who: ann", "X-Who: bob"].map(|line| gateway.get_with("/", &[line]).status),
        [200, 401]
    );
}

#[test]
fn the_cache_keeps_an_answer_no_longer_than_the_upstream_allows() {
    let gateway = Gateway::start(&route(counting(), "LocalResponseCache=1h"));
    let get = |path: &str, lines: &str| gateway.get_with(path, &[&format!("X-Answer: {lines}")]);
    let cases = [
        ("Cache-Control: no-cache, max-age=0", None),
        ("Cache-Control: No-Cache", None),
        ("Cache-Control: max-age=0", None),
        ("Cache-Control: max-age=soon", None),
        ("Cache-Control: max-age=600, s-maxage=0", None),
        ("Cache-Control: max-age=600|Age: 600", None),
        ("Expires: 0", None),
        (
            "Date: Fri, 01 Jan 2027 00:00:00 GMT|Expires: Fri, 01 Jan 2027 00:10:00 GMT",
            Some("private, max-age=600"),
        ),
        (
            "Cache-Control: public, max-age=\"600\"|Age: 100",
            Some("public, max-age=600"),
        ),
        (
            "Cache-Control: max-age=0, s-maxage=600",
            Some("max-age=0, s-maxage=600"),
        ),
        ("Cache-Control: max-age=9999", Some("private, max-age=3600")),
    ];
    for ((lines, stored_as), number) in cases.into_iter().zip(0..) {
        let [first, second] = [(); 2].map(|()| get(&format!("/{number}"), lines));
        assert_eq!(
            (first.body == second.body)
                .then(|| first.header("cache-control"))
                .as_deref(),
            stored_as,
            "{lines}"
        );
    }
    let first = get("/short", "Cache-Control: max-age=1");
    until("the answer expires", || {
        get("/short", "Cache-Control: max-age=1").body != first.body
    });
}

#[test]
fn a_successful_write_outdates_every_answer_for_its_url() {
    let backend = counting();
    let writes = format!(
        "- {{uri: '{backend}', order: -1, predicates: [Method=PUT], filters: [LocalResponseCache]}}"
    );
    let gateway = Gateway::start(&(route(&backend, "LocalResponseCache") + &writes));
    let read = || {
        [
            ("/a", "Cookie: ann"),
            ("/a", "Cookie: bob"),
            ("/b", "Cookie: ann"),
        ]
        .map(|(path, line)| gateway.get_with(path, &[line]).text())
    };
    for (method, status, outdates) in [
        ("POST", 500, false),
        ("OPTIONS", 200, false),
        ("POST", 200, true),
        ("PUT", 303, true),
    ] {
        let before = read();
        gateway
            .connect()
            .begin(
                &format!("{method} /a"),
                &[&format!("X-Status: {status}")],
                "",
            )
            .read();
        let changed: Vec<_> = read()
            .iter()
            .zip(&before)
            .map(|(now, before)| now != before)
            .collect();
        assert_eq!(changed, [outdates, outdates, false], "{method} {status}");
    }
}

#[test]
fn those_who_wait_for_a_fetch_that_fails_go_on_together() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, "LocalResponseCache, TokenBucket=9/day"));
    let mut clients = [(); 4].map(|()| gateway.connect());
    for client in &mut clients {
        client.begin("GET /", &[], "");
    }
    gateway.await_metric("tidegate_limiter_decisions_total", 4.0);
    backend.take_request().send("nonsense\r\n\r\n");
    let mut upstreams = [(); 3].map(|()| backend.take_request());
    for upstream in &mut upstreams {
        upstream.answer(200, "");
    }
    drop(upstreams);
    let mut statuses = clients.map(|mut client| client.read().status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 502]);
}
