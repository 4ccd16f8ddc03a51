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
    assert!(backend.seen().is_empty());
}

#[test]
fn a_service_that_is_silent_lets_nobody_through() {
    let backend = Backend::obedient();
    let gateway = guarded(&backend, &auth_service(), "50ms");
    assert_eq!(gateway.get("/silent").status, 503);
    assert!(backend.seen().is_empty());
}
