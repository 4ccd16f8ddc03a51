//! Whom `LocalResponseCache` gives an answer to, and what it tells the caches in front of it.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

/// Answers with these header lines, and a body that counts its answers.
fn counting(lines: &'static str) -> Backend {
    let count = AtomicU32::new(0);
    Backend::new(move |_, connection| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        connection.send(format!(
            "HTTP/1.1 200 OK\r\n{lines}Content-Length: 1\r\n\r\n{number}"
        ));
    })
}

fn caching(backend: &Backend, filters: &str) -> Gateway {
    Gateway::start(&format!(
        "server.trusted-proxies: [127.0.0.1]\n{}",
        route(backend, filters)
    ))
}

#[test]
fn callers_that_differ_in_any_header_get_their_own_answers() {
    let gateway = caching(&counting(""), "LocalResponseCache");
    let lines = [
        "X-Session-Id: ann",
        "X-Session-Id: bob",
        "X-Session-Id: ann",
        "Sid: ann",
        "Accept-Language: de",
    ];
    assert_eq!(
        lines.map(|line| gateway.get_with("/", &[line]).text()),
        ["0", "1", "0", "2", "3"]
    );
}

#[test]
fn anonymous_browsers_share_an_answer() {
    let filters =
        "LocalResponseCache, 'AddRequestHeader=X-Gateway, edge', 'RequestId=uuid, X-Order-Id'";
    let gateway = caching(&counting(""), filters);
    let visit = |n: u8| {
        let lines = [
            format!("User-Agent: Mozilla/5.0 Chrome/{n}"),
            format!("Referer: https://site.test/{n}"),
            format!("Sec-Ch-Ua: \"Chromium\";v=\"{n}\""),
            format!(
                "Sec-Fetch-Site: {}",
                ["none", "same-origin"][usize::from(n % 2)]
            ),
            format!("Priority: u={n}"),
            format!("Traceparent: 00-{n:032}-{n:016}-01"),
            format!("X-Request-Id: {n}"),
            format!("X-Forwarded-For: 203.0.113.{n}"),
            format!("Forwarded: for=203.0.113.{n};proto=https"),
            "Accept: text/html".to_owned(),
            "Accept-Encoding: gzip, deflate, br, zstd".to_owned(),
            "Accept-Language: en-US,en;q=0.9".to_owned(),
            "Upgrade-Insecure-Requests: 1".to_owned(),
            "Connection: keep-alive".to_owned(),
        ];
        let answer = gateway.get_with("/", &lines.each_ref().map(String::as_str));
        (answer.text(), answer.header("cache-control"))
    };
    assert_eq!(
        [1, 2].map(visit),
        [(); 2].map(|()| ("0".to_owned(), "max-age=300, s-maxage=0".to_owned()))
    );
}

#[test]
fn only_public_or_s_maxage_shares_an_answer_between_callers() {
    for (lines, bodies) in [
        ("Cache-Control: max-age=60\r\n", ["0", "1"]),
        ("Cache-Control: public\r\n", ["0", "0"]),
        ("Cache-Control: s-maxage=60\r\n", ["0", "0"]),
        ("Cache-Control: public\r\nVary: Cookie\r\n", ["0", "1"]),
    ] {
        let gateway = caching(&counting(lines), "LocalResponseCache");
        let both = || {
            ["Cookie: sid=ann", "Cookie: sid=bob"].map(|line| gateway.get_with("/", &[line]).text())
        };
        assert_eq!([both(), both()], [bodies; 2], "{lines}");
    }
}

#[test]
fn the_key_is_made_from_what_the_upstream_gets() {
    let filters = "{name: LocalResponseCache, args: {ignoredHeaders: [X-Screen]}}, RemoveRequestHeader=Cookie, \
                   RemoveRequestParameter=utm";
    let gateway = caching(&counting(""), filters);
    let get = |target: &str, line: &str| gateway.get_with(target, &[line]).text();
    assert_eq!(
        [
            get("/?utm=1", "Cookie: a=1"),
            get("/?utm=2", "Cookie: a=2"),
            get("/", "X-Screen: 1")
        ],
        ["0"; 3]
    );
    assert_eq!(
        [
            get("/", "Forwarded: host=other.test"),
            get("/", "X-Forwarded-Prefix: /other")
        ],
        ["1", "2"]
    );
}

#[test]
fn an_answer_that_varies_by_a_header_of_the_gateways_is_kept_apart() {
    let gateway = Gateway::start(&route(
        counting("Vary: X-Forwarded-For\r\n"),
        "LocalResponseCache",
    ));
    let get_from = |last_byte: u8| {
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        socket
            .bind(&std::net::SocketAddr::from(([127, 0, 0, last_byte], 0)).into())
            .unwrap();
        socket
            .connect(&std::net::SocketAddr::from(([127, 0, 0, 1], gateway.port)).into())
            .unwrap();
        Connection::over(socket.into()).get("/").text()
    };
    assert_eq!([1, 2, 1].map(get_from), ["0", "1", "0"]);
}

#[test]
fn what_was_keyed_by_caller_is_private_for_a_cache_in_front() {
    let gateway = caching(&counting(""), "LocalResponseCache");
    for line in ["Cookie: sid=ann", "Cookie: sid=ann", "X-Session-Id: ann"] {
        assert_eq!(
            gateway.get_with("/", &[line]).header("cache-control"),
            "private, max-age=300"
        );
    }
    let anonymous = gateway.get_with("/", &["Accept-Language: de"]);
    assert_eq!(
        anonymous.header("vary"),
        "authorization, cookie, accept-language"
    );
}

#[test]
fn an_answer_from_behind_a_guard_is_private_even_if_the_upstream_calls_it_public() {
    let backend = counting("Cache-Control: public\r\n");
    for guard in [
        "{name: ApiKey, args: {query: k, keys: [{name: ann, key: key-a}]}}",
        "IpFilter=127.0.0.1",
    ] {
        let gateway = caching(&backend, &format!("{guard}, LocalResponseCache"));
        assert_eq!(
            gateway.get("/?k=key-a").header("cache-control"),
            "private, max-age=300",
            "{guard}"
        );
    }
}

#[test]
fn every_answer_from_behind_a_guard_is_private_whether_it_is_stored_or_not() {
    let backend =
        counting("Cache-Control: public, max-age=60, s-maxage=90\r\nX-Accel-Expires: 60\r\n");
    let judge = Backend::obedient();
    let keyed = "{name: ApiKey, args: {query: k, keys: [{name: ann, key: key-a}]}}";
    let gateway = Gateway::start("routes: []");
    for filters in [
        keyed.to_owned(),
        format!("'SetResponseHeader=Cache-Control, max-age=60', {keyed}, LocalResponseCache"),
        format!("ForwardAuth={judge}, LocalResponseCache"),
        "IpFilter=127.0.0.1".to_owned(),
    ] {
        gateway.reload(&route(&backend, &filters));
        let answer = gateway.get("/?k=key-a");
        assert_eq!(
            [
                answer.header("cache-control"),
                answer.header("x-accel-expires")
            ],
            ["private, max-age=60", ""]
        );
    }
    gateway.reload(&route(
        &backend,
        "{name: ApiKey, args: {keys: [], except: [/**]}}",
    ));
    assert_eq!(
        gateway.get("/").header("cache-control"),
        "public, max-age=60, s-maxage=90"
    );
}

#[test]
fn one_callers_answer_that_cannot_be_stored_is_private_too() {
    let gateway = caching(&Backend::obedient(), "LocalResponseCache");
    assert_eq!(
        gateway
            .get_with("/302", &["Cookie: sid=ann"])
            .header("cache-control"),
        "private"
    );
    assert_eq!(gateway.get("/302").header("cache-control"), "");
}

#[test]
fn public_does_not_share_an_answer_between_principals() {
    let keyed = "{name: ApiKey, args: {keys: [{name: ann, key: key-a}, {name: bob, key: key-b}]}}";
    let gateway = caching(
        &counting("Cache-Control: public\r\n"),
        &format!("{keyed}, LocalResponseCache"),
    );
    let lines = ["X-Api-Key: key-a", "X-Api-Key: key-b", "X-Api-Key: key-a"];
    assert_eq!(
        lines.map(|line| gateway.get_with("/", &[line]).text()),
        ["0", "1", "0"]
    );
}

#[test]
fn credentials_cannot_be_ignored() {
    let output = crate::check::check(route(
        "no://op",
        "{name: LocalResponseCache, args: {ignoredHeaders: [Cookie]}}",
    ));
    assert!(
        output.code == 2 && output.text.contains("RemoveRequestHeader=cookie"),
        "{}",
        output.text
    );
}

#[test]
fn a_hit_tells_its_age_against_the_whole_lifetime() {
    let gateway = caching(
        &counting("Cache-Control: max-age=200\r\nAge: 100\r\n"),
        "LocalResponseCache",
    );
    assert_eq!(gateway.get("/").header("age"), "100");
    until("the answer has aged", || {
        gateway.get("/").header("age") != "100"
    });
    let hit = gateway.get("/");
    assert_eq!(
        (&*hit.text(), &*hit.header("cache-control")),
        ("0", "max-age=200")
    );
    assert!((101..200).contains(&hit.header("age").parse::<u32>().unwrap()));
}

#[test]
fn a_hit_keeps_the_date_of_its_answer() {
    let gateway = caching(
        &counting("Date: Fri, 01 Jan 2021 00:00:00 GMT\r\n"),
        "LocalResponseCache",
    );
    gateway.get("/");
    let hit = gateway.get("/");
    assert_eq!(
        (&*hit.text(), &*hit.header("date")),
        ("0", "Fri, 01 Jan 2021 00:00:00 GMT")
    );
}

#[test]
fn a_client_that_has_the_answer_gets_a_304() {
    let backend = counting("ETag: \"v1\"\r\nLast-Modified: Fri, 01 Jan 2021 00:00:00 GMT\r\n");
    let gateway = caching(&backend, "LocalResponseCache");
    gateway.get("/");
    let unchanged = "If-Modified-Since: Fri, 01 Jan 2021 00:00:00 GMT";
    for (lines, status) in [
        (&["If-None-Match: \"v0\", W/\"v1\""][..], 304),
        (&["If-None-Match: *"], 304),
        (&[unchanged], 304),
        (&["If-None-Match: \"v0\"", unchanged], 200),
        (&["If-Modified-Since: Thu, 31 Dec 2020 00:00:00 GMT"], 200),
    ] {
        let answer = gateway.get_with("/", lines);
        assert_eq!(
            (answer.status, &*answer.header("etag")),
            (status, "\"v1\""),
            "{lines:?}"
        );
    }
    assert_eq!(backend.seen().len(), 1);
}
