//! Which route wins, and what the upstream gets.

use crate::support::*;

/// Routes that answer with their own id, from pairs of an id and its predicates.
fn answering(routes: &[(&str, &str)]) -> String {
    let route = |(id, predicates): &(&str, &str)| {
        format!(
            "- {{id: {id}, uri: 'no://op', predicates: [{predicates}], filters: ['Respond=200, {id}']}}\n"
        )
    };
    format!("routes:\n{}", routes.iter().map(route).collect::<String>())
}

#[test]
fn the_first_route_in_order_that_matches_wins() {
    let routes = answering(&[
        ("tenant", "'Host={tenant}.Example.com'"),
        ("port", "'Host=**.example.org:8443'"),
        ("write", "'Method=POST,put', Path=/**"),
        ("beta", r"'Header=X-Version, v\d+'"),
        ("exact", "'Header=X-Channel, canary'"),
        ("debug", "Query=debug"),
        ("red", "'Query=colour, dark red'"),
        ("wide", "Path=/api/**"),
        ("narrow", "Path=/api/users"),
        ("strict", "'Path=/strict,false'"),
    ]);
    let gateway = Gateway::start(&format!(
        "{routes}- {{id: early, order: -1, uri: 'no://op', predicates: [Path=/api/early], filters: ['Respond=200, early']}}"
    ));
    for (request, header, winner) in [
        ("GET /api/users", "X: 1", "wide"),
        ("GET /api/early/", "X: 1", "early"),
        ("GET /api/users", "Host: ACME.example.COM.:8080", "tenant"),
        ("GET /", "Host: a.b.example.org:8443", "port"),
        ("PUT /api/users", "X: 1", "write"),
        ("GET /", "X-Version: old, v12", "beta"),
        ("GET /", "X-Channel: stable, canary", "exact"),
        ("GET /?a&debug", "X: 1", "debug"),
        ("GET /?colour=blue&colour=dark+red", "X: 1", "red"),
        ("GET /strict", "X: 1", "strict"),
    ] {
        assert_eq!(
            gateway
                .connect()
                .begin(request, &[header], "")
                .read()
                .text(),
            winner,
            "{request} {header}"
        );
    }
    for (target, header) in [
        ("/", "Host: a.b.example.com"),
        ("/", "Host: example.org"),
        ("/", "X-Version: v1x"),
        ("/strict/", "X: 1"),
    ] {
        assert_eq!(
            gateway.get_with(target, &[header]).failure(),
            "404 no_route",
            "{target} {header}"
        );
    }
}

#[test]
fn no_spelling_of_a_path_gets_past_its_route() {
    let backend = Backend::saying("open");
    let guard = answering(&[("guard", "Path=/admin/**")]);
    let gateway = Gateway::start(&format!(
        "{guard}- {{id: rest, uri: '{backend}', predicates: [Path=/**]}}"
    ));
    for path in [
        "//admin",
        "/x/../admin/",
        "/x/%2e%2e/admin",
        "/x/.%2E/admin",
        "/./admin",
        "/admin;x=1/y",
        "/%61dmin",
        "/../admin",
        "/x//..//admin",
    ] {
        assert_eq!(gateway.get(path).text(), "guard", "{path}");
    }
    for path in [
        "/x/..;/admin",
        "/x/..%2fadmin",
        "/;/admin",
        "/x\\..\\admin",
        "/x/%2e%2e%5cadmin",
    ] {
        assert_eq!(gateway.get(path).failure(), "400 bad_path", "{path}");
    }
    assert_eq!(backend.seen().len(), 0);
}

#[test]
fn a_target_reaches_the_upstream_byte_for_byte() {
    let backend = Backend::saying("ok");
    let gateway = Gateway::start(&route(&backend, ""));
    let exact = "/a%2Fb/%7Ec%c3%a9;v=1/é?b=1&a=%20+x&b=[2]&flag&c=d=e&&u=/../%";
    assert_eq!(gateway.get(exact).status, 200);
    assert_eq!(backend.last().target(), exact);
}

#[test]
fn path_filters_keep_escapes_and_variables_stay_in_their_place() {
    let backend = Backend::saying("ok");
    let gateway = Gateway::start(&format!(
        r#"
        routes:
        - {{id: strip, uri: '{backend}/ignored', predicates: [Path=/strip/**], filters: [StripPrefix=2, PrefixPath=/v1]}}
        - {{id: set, uri: '{backend}', predicates: ['Path=/set/{{id}}/{{*rest}}'], filters: ['SetPath=/a b/{{id}}{{rest}}', 'AddRequestHeader=X-Id, {{id}}']}}
        - {{id: part, uri: '{backend}', predicates: ['Path=/part/x{{name}}'], filters: ['SetPath=/files/{{name}}/raw']}}
        - {{id: rewrite, uri: '{backend}', predicates: [Path=/old/**], filters: ['RewritePath=/old/(?<rest>.*), /new/$\{{rest}}']}}
        - {{id: group, uri: '{backend}', predicates: [Path=/swap/**], filters: ['RewritePath=/swap/(?<path>\w+)/(?!no)(\w+), /$2x/${{path}}']}}"#
    ));
    for (sent, arrived) in [
        ("/strip/a/b%2Fc/?q=%2F+", "/v1/b%2Fc/?q=%2F+"),
        ("/strip", "/v1/"),
        ("/part/xa%2Fb%3Fc", "/files/a%2Fb%3Fc/raw"),
        ("/old/a%20b?x", "/new/a%20b?x"),
        ("/%6fld;x/a", "/new/a"),
        ("/swap/a/b", "/bx/a"),
        (
            "/set/x%2Fy%0D%0AEvil:%201/r/s",
            "/a%20b/x%2Fy%0D%0AEvil:%201/r/s",
        ),
    ] {
        assert_eq!(gateway.get(sent).status, 200);
        assert_eq!(backend.last().target(), arrived);
    }
    assert_eq!(backend.last().header("x-id"), "x/y%0D%0AEvil: 1");
    assert_eq!(backend.last().header("evil"), "");
    assert_eq!(gateway.get("/part/x..").failure(), "400 bad_path");
}

#[test]
fn header_filters_run_in_order_and_back() {
    let backend = Backend::new(|_, connection| {
        connection.send("HTTP/1.1 200 OK\r\nServer: inner\r\nX-A: 0\r\nContent-Length: 0\r\n\r\n");
    });
    let filters = "'AddRequestHeader=X-A, 1', 'SetRequestHeader=X-B, 1.10', RemoveRequestHeader=Cookie, PreserveHostHeader, \
        'AddResponseHeader=X-A, 2', 'AddResponseHeader=X-A, 1', 'AddResponseHeader=X-A, no, false', 'SetResponseHeader=X-B, b', RemoveResponseHeader=Server";
    let answer = Gateway::start(&route(&backend, filters))
        .get_with("/", &["X-A: 0", "X-B: forged", "Cookie: a=b"]);
    assert_eq!(
        ["x-a", "x-b", "cookie", "host"].map(|name| backend.last().header(name)),
        ["0|1", "1.10", "", "gateway.test"]
    );
    assert_eq!(
        ["x-a", "x-b", "server"].map(|name| answer.header(name)),
        ["0|1|2", "b", ""]
    );
}

#[test]
fn default_filters_lead_at_the_top_level_take_turns_under_spring_and_are_skipped_by_a_forward() {
    let backend = Backend::saying("ok");
    let routes = format!(
        "{{default-filters: ['AddRequestHeader=X-Seq, d1', 'AddRequestHeader=X-Seq, d2'], routes: [
            {{id: outer, uri: 'forward:/inner', predicates: [Path=/outer], filters: ['AddRequestHeader=X-Seq, r1', 'AddRequestHeader=X-Seq, r2']}},
            {{id: inner, uri: '{backend}', predicates: [Path=/inner], filters: ['AddRequestHeader=X-Seq, i1']}},
            {{id: loop, uri: 'forward:/loop', predicates: [Path=/loop]}}]}}"
    );
    for (yaml, order) in [
        (routes.clone(), "d1|d2|r1|r2|i1"),
        (format!("spring.cloud.gateway: {routes}"), "d1|r1|d2|r2|i1"),
    ] {
        let gateway = Gateway::start(&yaml);
        gateway.get("/outer?q=1");
        assert_eq!(backend.last().header("x-seq"), order);
        assert_eq!(backend.last().target(), "/inner?q=1");
        assert_eq!(gateway.get("/loop").failure(), "508 forward_loop");
    }
}

#[test]
fn a_service_takes_its_instances_in_turn_and_names_resolve() {
    let a = Backend::saying("a");
    let b = Backend::saying("b");
    let gateway = Gateway::start(&format!(
        "services: {{pair: {{instances: ['{a}', 'http://localhost:{}']}}}}\n{}",
        b.port,
        route("lb://pair", "")
    ));
    assert_eq!(
        (0..4).map(|_| gateway.get("/").text()).collect::<String>(),
        "abab"
    );
}

#[test]
fn forwarding_headers_are_believed_only_from_trusted_proxies() {
    let backend = Backend::saying("ok");
    let claims = [
        "X-Forwarded-For: 203.0.113.9",
        "X-Forwarded-Proto: https",
        "Forwarded: for=evil",
        "X-Real-IP: 1.1.1.1",
        "X_Forwarded_For: 2.2.2.2",
        "X-Request-Id: abc-1",
    ];
    let names = [
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-prefix",
        "forwarded",
        "x-real-ip",
        "x-request-id",
    ];
    let gateway = Gateway::start(&route(&backend, "StripPrefix=1"));
    // Twice, since the warning must come only once.
    gateway.get_with("/api/x", &claims);
    gateway.get_with("/api/x", &claims);
    assert_eq!(
        names.map(|name| backend.last().header(name)),
        [
            "127.0.0.1",
            "http",
            "gateway.test",
            "80",
            "/api",
            "",
            "",
            "abc-1"
        ]
    );
    assert_eq!(backend.last().header("x_forwarded_for"), "");

    gateway.reload(&format!(
        "server: {{trusted-proxies: [127.0.0.0/8]}}\n{}",
        route(&backend, "")
    ));
    gateway.get_with("/", &claims);
    assert_eq!(
        names.map(|name| backend.last().header(name)),
        [
            "203.0.113.9, 127.0.0.1",
            "https",
            "gateway.test",
            "443",
            "",
            "for=evil",
            "1.1.1.1",
            "abc-1"
        ]
    );
    gateway.await_log("reloaded");
    assert_eq!(
        gateway
            .log()
            .matches(r#"trusted-proxies: ["127.0.0.1/32"]"#)
            .count(),
        1
    );
}

#[test]
fn a_malformed_request_id_is_replaced() {
    let backend = Backend::saying("ok");
    let gateway = Gateway::start(&route(&backend, ""));
    let id = gateway
        .get_with("/", &["X-Request-Id: <script>"])
        .header("x-request-id");
    assert_eq!(id.len(), 32);
    assert_eq!(id, backend.last().header("x-request-id"));
}
