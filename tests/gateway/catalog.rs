//! Spring's predicates and filters, CORS, compression and the response cache.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

/// Answers with these header lines and this body.
fn answering(lines: &'static str, body: impl Into<String>) -> Backend {
    let body = body.into();
    Backend::new(move |_, connection| {
        _ = connection.send(format!(
            "HTTP/1.1 200 OK\r\n{lines}Content-Length: {}\r\n\r\n{body}",
            body.len()
        ))
    })
}

#[test]
fn each_predicate_takes_and_leaves_the_right_requests() {
    let cloud_foundry = [
        "X-CF-Forwarded-Url: a",
        "X-CF-Proxy-Signature: b",
        "X-CF-Proxy-Metadata: c",
    ];
    let cases: [(&str, &[&str], u16); 16] = [
        ("Cookie=tier, gold|silver", &["Cookie: a=1; tier=gold"], 200),
        ("Cookie=tier, gold", &["Cookie: tier=golden"], 404),
        ("After=2020-05-01T08:00:00+02:00[Europe/Rome]", &[], 200),
        ("After=4102444800000", &[], 404),
        ("Before=2100-01-01T00:00:00Z", &[], 200),
        (
            "Between=2020-01-01T00:00:00Z, 2021-01-01T00:00:00Z",
            &[],
            404,
        ),
        (
            "Between=2020-01-01T00:00:00Z, 2100-01-01T00:00:00Z",
            &[],
            200,
        ),
        ("RemoteAddr=127.0.0.9/8", &[], 200),
        ("RemoteAddr=10.0.0.0/8", &["X-Forwarded-For: 10.0.0.1"], 404),
        (
            "XForwardedRemoteAddr=10.0.0.0/8",
            &["X-Forwarded-For: 10.0.0.1"],
            200,
        ),
        (
            "XForwardedRemoteAddr=10.0.0.0/8",
            &["X-Forwarded-For: 10.0.0.1, 192.0.2.1"],
            404,
        ),
        ("Version=1.2+", &["X-Version: v1.10"], 200),
        ("Version=1.2", &["X-Version: 1.3"], 404),
        ("Version=1.2", &[], 200),
        ("CloudFoundryRouteService=", &cloud_foundry, 200),
        ("CloudFoundryRouteService=", &cloud_foundry[1..], 404),
    ];
    let routes: String = cases
        .iter()
        .zip(0..)
        .map(|(case, n)| {
            format!(
                "- {{uri: 'no://op', predicates: [Path=/{n}, '{}']}}\n",
                case.0
            )
        })
        .collect();
    let gateway = Gateway::start(&format!(
        "spring.cloud.gateway: {{version.header-name: X-Version, trusted-proxies: '127\\..*'}}\nroutes:\n{routes}"
    ));
    for ((predicate, headers, status), n) in cases.into_iter().zip(0..) {
        assert_eq!(
            gateway.get_with(&format!("/{n}"), headers).status,
            status,
            "{predicate} {headers:?}"
        );
    }
}

#[test]
fn one_draw_picks_one_route_of_a_weight_group() {
    let route = |(status, weight)| {
        format!(
            "- {{id: r{status}, uri: 'no://op', predicates: ['Weight=g, {weight}'], filters: [SetStatus={status}]}}\n"
        )
    };
    let statuses = Gateway::start(&format!(
        "routes:\n{}",
        [(201, 8), (202, 0), (203, 2)].map(route).concat()
    ))
    .statuses("/", 1000);
    let [most, few] =
        [201, 203].map(|status| statuses.iter().filter(|seen| **seen == status).count());
    assert!(
        most + few == 1000 && (120..280).contains(&few),
        "{most} {few}"
    );
}

#[test]
fn request_filters_edit_the_query_and_headers_and_variables_stay_text() {
    let backend = Backend::obedient();
    let filters = "'AddRequestParameter=who, {v}', RemoveRequestParameter=drop, 'RewriteRequestParameter=c, x y', 'RewriteRequestParameter=absent, 1',
    'MapRequestHeader=X-Old, X-New', 'AddRequestHeadersIfNotPresent=X-A:1, X-A:2, X-Old:3', 'SetRequestHostHeader=inner.test', CacheRequestBody";
    let gateway = Gateway::start(&route(&backend, filters).replace("Path=/**", "'Path=/{v}'"));
    gateway
        .connect()
        .begin(
            "POST /a%26b=c?k=%7e+&dr%6fp=1&c=1&c=2",
            &["X-Old: v", "Transfer-Encoding: chunked"],
            "2\r\nhi\r\n0\r\n\r\n",
        )
        .read();
    let seen = backend.last();
    assert_eq!(seen.target(), "/a%26b=c?k=%7e+&who=a%26b%3Dc&c=x%20y");
    assert_eq!(
        ["x-new", "x-a", "x-old", "host", "content-length"].map(|name| seen.header(name)),
        ["v", "1|2", "v", "inner.test", "2"]
    );
}

#[test]
fn response_filters_edit_the_status_headers_and_json() {
    let lines = "Location: https://inner:8443/v2/a\r\nX-U: a?password=1&b\r\nX-D: 1\r\nX-D: 2\r\nX-D: 1\r\nX-Frame-Options: SAMEORIGIN\r\nContent-Type: application/json\r\n";
    let backend = answering(
        lines,
        r#"{"z":1.10,"password":1,"a":[{"p\u0061ssword":2,"n":123456789012345678901}]}"#,
    );
    let filters = "RewriteLocationResponseHeader, 'RewriteResponseHeader=X-U, password=[^&]+, password=*', 'DedupeResponseHeader=X-D, RETAIN_UNIQUE',
    SetStatus=ACCEPTED, {name: SecureHeaders, args: {disable: x-download-options}}, 'RemoveJsonAttributesResponseBody=password, true'";
    let gateway = Gateway::start(&route(&backend, filters));
    let answer = gateway.get("/a");
    assert_eq!(
        (answer.status, &*answer.text()),
        (202, r#"{"z":1.10,"a":[{"n":123456789012345678901}]}"#)
    );
    let names = [
        "location",
        "x-u",
        "x-d",
        "x-frame-options",
        "x-content-type-options",
        "x-download-options",
    ];
    assert_eq!(
        names.map(|name| answer.header(name)),
        [
            "https://gateway.test/a",
            "a?password=*&b",
            "1|2",
            "SAMEORIGIN",
            "nosniff",
            ""
        ]
    );
    gateway.reload(&route(answering(lines, r#"{"password":"#), filters));
    assert_eq!(gateway.get("/").failure(), "502 upstream_broke");
}

#[test]
fn oversized_bodies_and_headers_are_refused() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(&backend, "RequestSize=1KB, RequestHeaderSize=40"));
    let post =
        |headers: &[&str], body: String| gateway.connect().begin("POST /", headers, body).read();
    assert_eq!(post(&[], "x".repeat(1024)).status, 200);
    assert!(
        post(&[], "x".repeat(2000))
            .header("errormessage")
            .ends_with("is 2.0 kB where permissible limit is 1.0 kB")
    );
    assert_eq!(
        post(
            &["Transfer-Encoding: chunked"],
            format!("401\r\n{}\r\n0\r\n\r\n", "x".repeat(1025))
        )
        .failure(),
        "413 body_too_large"
    );
    assert_eq!(
        (
            gateway
                .get_with("/", &[&format!("X-A: {}", "x".repeat(38))])
                .status,
            backend.seen().len()
        ),
        (431, 1)
    );
}

#[test]
fn a_request_is_redirected_or_sent_only_where_it_may_go() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(
        "no://op",
        "'RedirectTo=301, https://example.com/?a#top, true'",
    ));
    assert_eq!(
        gateway.get("/?b=1").header("location"),
        "https://example.com/?a&b=1#top"
    );
    gateway.reload(
        &route(
            "no://op",
            &format!("'SetRequestUri={backend}/u/{{v}}?q={{v}}', 'AddRequestHeader=X-A, 1'"),
        )
        .replace("Path=/**", "'Path=/{v}'"),
    );
    gateway.get("/a&b");
    assert_eq!(
        (backend.last().target(), &*backend.last().header("x-a")),
        ("/u/a&b?q=a%26b", "1")
    );
    gateway.reload(&route(
        "no://op",
        &format!(
            "'RequestHeaderToRequestUri=X-To, 127.0.0.1:{}'",
            backend.port
        ),
    ));
    assert_eq!(
        gateway
            .get_with("/", &[&format!("X-To: {backend}/201")])
            .status,
        201
    );
    assert_eq!(
        gateway
            .get_with("/", &[&format!("X-To: {}/", Backend::obedient())])
            .failure(),
        "403 forbidden"
    );
}

#[test]
fn cors_answers_preflights_and_marks_answers_and_refusals_once() {
    let backend = answering("Access-Control-Allow-Origin: *\r\n", "");
    let policy = "{allowedOriginPatterns: 'https://*.example.com:[*]', allowedMethods: [PUT], allowedHeaders: '*', allowCredentials: true}";
    let routes = route(&backend, "TokenBucket=1/day").replace("Path=/**", "Method=PUT");
    let gateway = Gateway::start(&format!(
        "spring.cloud.gateway.globalcors.cors-configurations: {{'[/**]': {policy}}}\n{routes}"
    ));
    let call = |method: &str, origin: &str| {
        let lines = [
            &*format!("Origin: {origin}"),
            "Access-Control-Request-Method: PUT",
            "Access-Control-Request-Headers: x-a",
        ];
        let answer = gateway
            .connect()
            .begin(&format!("{method} /a"), &lines, "")
            .read();
        format!(
            "{} {} {}",
            answer.status,
            answer.header("access-control-allow-origin"),
            answer.header("access-control-allow-headers")
        )
    };
    let ours = "https://a.example.com:8";
    assert_eq!(
        [call("OPTIONS", ours), call("PUT", ours), call("PUT", ours)],
        [
            format!("200 {ours} x-a"),
            format!("200 {ours} "),
            format!("429 {ours} ")
        ]
    );
    assert_eq!(
        (
            &*call("PUT", "https://a.example.com.evil.test"),
            backend.seen().len()
        ),
        ("403  ", 1)
    );
}

#[test]
fn the_cache_shares_one_fetch_keeps_callers_apart_and_still_limits() {
    let gate = Gate::default();
    let backend = gate.backend();
    let gateway = Gateway::start(&route(&backend, "LocalResponseCache=1h, TokenBucket=6/day"));
    let mut waiting = [(); 4].map(|()| gateway.connect());
    waiting
        .iter_mut()
        .for_each(|connection| _ = connection.begin("GET /hold", &[], ""));
    gateway.await_metric("tidegate_limiter_decisions_total", 4.0);
    gate.open();
    assert!(
        waiting
            .iter_mut()
            .all(|connection| connection.read().text() == "upstream")
            && backend.seen().len() == 1
    );
    gateway.get_with("/hold", &["Authorization: Bearer a"]);
    assert_eq!(
        (gateway.statuses("/hold", 2), backend.seen().len()),
        (vec![200, 429], 2)
    );
    for (lines, fetches) in [
        ("Vary: User-Agent\r\n", 2),
        ("Set-Cookie: a=1\r\n", 4),
        ("Cache-Control: private, max-age=9\r\n", 4),
        ("", 1),
    ] {
        let backend = answering(lines, "a");
        gateway.reload(&route(&backend, "LocalResponseCache"));
        [
            "User-Agent: a",
            "User-Agent: b",
            "User-Agent: a",
            "User-Agent: b",
        ]
        .iter()
        .for_each(|line| assert_eq!(gateway.get_with("/", &[line]).text(), "a"));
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
    let guarded = "{name: ApiKey, args: {header: X-Who, keys: [{name: ann, key: ann}]}}";
    let inner = format!(
        "- {{uri: '{backend}', order: -1, predicates: [Path=/inner], filters: [{guarded}]}}"
    );
    gateway.reload(&(route("forward:/inner", "LocalResponseCache") + &inner));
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
    clients
        .iter_mut()
        .for_each(|client| _ = client.begin("GET /", &[], ""));
    gateway.await_metric("tidegate_limiter_decisions_total", 4.0);
    backend.take_request().send("nonsense\r\n\r\n");
    [(); 3]
        .map(|()| backend.take_request())
        .iter_mut()
        .for_each(|upstream| _ = upstream.answer(200, ""));
    let mut statuses = clients.map(|mut client| client.read().status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 502]);
}

#[test]
fn json_attributes_are_removed_from_a_top_level_array_and_in_bounded_time() {
    let echo = Backend::new(|request, connection| {
        let body = request.text();
        let missing = usize::from(request.target() == "/stall");
        let length = body.len() + missing;
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        ));
    });
    let routes = route(&echo, "RemoveJsonAttributesResponseBody=password");
    let gateway = Gateway::start(&routes);
    let post = |path: &str, body: &str| {
        gateway
            .connect()
            .begin(&format!("POST {path}"), &[], body)
            .read()
    };
    for (given, cleaned) in [
        (r#"[{"password":"p"}]"#, "[{}]"),
        (
            r#" [ 1 , [ { "password" : [1] , "a" : "]," , "password" : 2 } ] , { } , [ ] ] "#,
            r#"[1,[{"a":"],"}],{},[]]"#,
        ),
        (
            r#"{"a":[{"password":1}],"password":null,"b":-1e3}"#,
            r#"{"a":[{"password":1}],"b":-1e3}"#,
        ),
        ("7", "7"),
    ] {
        assert_eq!(post("/", given).text(), cleaned);
    }
    assert_eq!(post("/", &("[".repeat(99) + &"]".repeat(99))).status, 502);
    gateway.reload(&format!("httpclient.response-timeout: 200ms\n{routes}"));
    assert_eq!(post("/stall", "{}").failure(), "504 upstream_timeout");
}

#[test]
fn the_reference_page_is_the_generated_one() {
    assert!(
        run(&std::env::temp_dir(), &["reference"]).text == include_str!("../../docs/reference.md"),
        "run `tidegate reference > docs/reference.md`"
    );
}
