//! ForwardAuth.

use super::*;

/// Allows `/yes?a`, refuses `/no`, fails at `/broken`, and else says nothing.
fn auth_service() -> Backend {
    Backend::new(
        |request, connection| match &*request.header("x-forwarded-uri") {
            "/yes?a" => {
                connection.send("HTTP/1.1 204 OK\r\nX-User: ann\r\n\r\n");
            }
            "/no" => {
                connection.answer(401, "log in");
            }
            "/broken" => {
                connection.answer(500, "trace");
            }
            _ => {}
        },
    )
}

fn guarded(backend: &Backend, judge: &Backend, timeout: &str) -> Gateway {
    let args = format!(
        "uri: '{judge}/check', timeout: {timeout}, principal-header: X-User, response-headers: X-Role"
    );
    Gateway::start(&route(
        backend,
        &format!("{{name: ForwardAuth, args: {{{args}}}}}"),
    ))
}

#[test]
fn a_clients_headers_mislead_neither_the_service_nor_the_upstream() {
    let backend = Backend::obedient();
    let judge = auth_service();
    let gateway = guarded(&backend, &judge, "20s");
    gateway
        .connect()
        .begin(
            "POST /yes?a",
            &[
                "X-User: root",
                "X-Role: admin",
                "X-Forwarded-Uri: /no",
                "X-Original-Url: /no",
                "X_Original_Url: /no",
                "X_Forwarded_Uri: /no",
            ],
            "body",
        )
        .read();
    assert_eq!(
        [
            backend.last().header("x-user"),
            backend.last().header("x-role"),
            backend.last().text()
        ],
        ["ann", "", "body"]
    );
    assert_eq!(
        ["x-original-url", "x_original_url", "x_forwarded_uri"]
            .map(|name| judge.last().header(name)),
        [""; 3]
    );
}

#[test]
fn the_services_refusal_is_passed_on() {
    let backend = Backend::obedient();
    let gateway = guarded(&backend, &auth_service(), "20s");
    assert_eq!(gateway.get("/no").text(), "log in");
    assert!(backend.seen().is_empty());
}

#[test]
fn a_service_that_fails_lets_nobody_through() {
    let backend = Backend::obedient();
    let gateway = guarded(&backend, &auth_service(), "20s");
    assert_eq!(gateway.get("/broken").failure(), "503 auth_unavailable");
    gateway.await_log("ForwardAuth cannot check callers: the service answers 500");
    assert!(backend.seen().is_empty());
}

#[test]
fn a_service_that_is_silent_lets_nobody_through() {
    let backend = Backend::obedient();
    let gateway = guarded(&backend, &auth_service(), "50ms");
    assert_eq!(gateway.get("/silent").status, 503);
    gateway.await_log("does not answer within `timeout`");
    assert!(backend.seen().is_empty());
}

/// Knows the sessions `ann` and `bob`, and renews their cookies.
fn session_service() -> Backend {
    Backend::new(|request, connection| {
        let cookie = request.header("cookie");
        let (status, data) = match cookie.strip_prefix("sid=") {
            Some(name @ ("ann" | "bob")) => (
                200,
                json!({"sub": name, "plan": name == "ann", "roles": [name]}),
            ),
            Some("wrapped-refusal") => (200, json!(null)),
            _ => (401, json!(null)),
        };
        let body = if request.target() == "/wrapped?a" {
            json!({"data": data})
        } else {
            data
        }
        .to_string();
        connection.send(format!(
            "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\
             Set-Cookie: sid=renewed; HttpOnly\r\nSet-Cookie: own=1\r\n\r\n{body}",
            body.len()
        ));
    })
}

fn with_sessions(backend: &Backend, service: &Backend, args: &str, then: &str) -> Gateway {
    let filter = format!("{{name: ForwardAuth, args: {{timeout: 20s, {args}}}}}, {then}");
    let services = format!("services: {{sessions: {{instances: ['{service}']}}}}");
    Gateway::start(&(route(backend, &filter) + &services))
}

#[test]
fn a_json_answer_gives_the_claims() {
    let backend = Backend::obedient();
    let service = session_service();
    for args in [
        "uri: 'lb://sessions'",
        "uri: 'lb://sessions/wrapped?a', claims-path: data",
    ] {
        let args = format!("{args}, optional: true, claim-headers: {{plan: X-Paid}}");
        let rules =
            "{name: Authorize, args: {rules: [{path: /open, allow: anyone}, {roles: ann}]}}";
        let gateway = with_sessions(&backend, &service, &args, rules);
        let ann = ["Cookie: sid=ann", "Accept-Encoding: gzip"];
        assert_eq!(gateway.get_with("/", &ann).status, 200);
        assert_eq!(backend.last().header("x-paid"), "true");
        assert_eq!(service.last().header("accept-encoding"), "");
        assert_eq!(gateway.get_with("/", &["Cookie: sid=bob"]).status, 403);
        assert_eq!(gateway.get_with("/open", &["Cookie: sid=eve"]).status, 401);
        assert_eq!(
            [gateway.get("/open").status, gateway.get("/").status],
            [200, 401]
        );
        if args.contains("claims-path") {
            assert_eq!(
                gateway
                    .get_with("/open", &["Cookie: sid=wrapped-refusal"])
                    .status,
                401
            );
        }
    }
    assert_refused(&route("no://op", "ForwardAuth=lb://nobody/check"), "nobody");
}

#[test]
fn a_renewed_cookie_reaches_the_client_unless_the_upstream_sets_it() {
    let backend = Backend::new(|request, connection| {
        let cookie = if request.target() == "/logout" {
            "sid="
        } else {
            "theme=dark"
        };
        connection.send(format!("HTTP/1.1 204 X\r\nSet-Cookie: {cookie}\r\n\r\n"));
    });
    let args = "uri: 'lb://sessions', response-cookies: sid";
    let gateway = with_sessions(&backend, &session_service(), args, "Authorize=ann");
    let cookies = |path, session| gateway.get_with(path, &[session]).header("set-cookie");
    assert_eq!(
        cookies("/", "Cookie: sid=ann"),
        "theme=dark|sid=renewed; HttpOnly"
    );
    assert_eq!(cookies("/logout", "Cookie: sid=ann"), "sid=");
    assert_eq!(cookies("/", "Cookie: sid=bob"), "sid=renewed; HttpOnly");
}

#[test]
fn a_verdict_is_remembered_for_its_key_and_method_alone() {
    let backend = Backend::obedient();
    let service = session_service();
    let args = "uri: 'lb://sessions', cache: {key: 'cookie:sid', time-to-live: 1h}, response-cookies: sid, claim-headers: {sub: X-User}";
    let gateway = with_sessions(&backend, &service, args, "");
    let cases: [(&str, &[&str], u16, bool); 9] = [
        ("GET /a", &["Cookie: sid=ann"], 200, true),
        ("GET /a", &["Cookie: sid=bob"], 200, true),
        ("GET /b", &["Cookie: sid=ann"], 200, false),
        ("POST /a", &["Cookie: sid=ann"], 200, true),
        (
            "POST /a",
            &["Cookie: sid=ann", "Origin: https://other.test"],
            200,
            true,
        ),
        (
            "GET /a",
            &["Cookie: sid=ann", "Host: other.test"],
            200,
            true,
        ),
        ("GET /a", &["Cookie: sid=eve"], 401, true),
        ("GET /a", &["Cookie: sid=eve"], 401, true),
        ("GET /a", &[], 401, true),
    ];
    for (request, headers, status, is_asked) in cases {
        let calls = service.seen().len();
        let response = send(&gateway, request, headers);
        let seen = (response.status, service.seen().len() > calls);
        assert_eq!(seen, (status, is_asked), "{request} {headers:?}");
        if !is_asked {
            assert_eq!(response.header("set-cookie"), "");
            assert_eq!(backend.last().header("x-user"), "ann");
        }
    }
    for cache in [
        "{key: path}",
        "{key: ip}",
        "{key: 'cookie:sid|path'}",
        "{time-to-live: 1m}",
    ] {
        let filter = format!("{{name: ForwardAuth, args: {{uri: '{service}', cache: {cache}}}}}");
        assert_refused(&route("no://op", &filter), "must tell callers apart");
    }
}
