//! A failed call keeps its cause for the log, while the client is told only the reason.

use std::time::Duration;

use super::*;

/// The reason and the cause that are logged for the gateway's only request.
fn logged_failure(gateway: &Gateway) -> String {
    let line = gateway.logged(|_| true);
    format!("{} {}", line["reason"], line["cause"]).replace('"', "")
}

/// What is logged when an upstream reads a request, does `misbehave`, and closes.
fn failure_after(misbehave: impl FnOnce(&mut Connection)) -> String {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(&backend, ""));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    let mut upstream = backend.take_request();
    misbehave(&mut upstream);
    drop(upstream);
    logged_failure(&gateway)
}

#[test]
fn a_close_before_the_head_is_connection_closed() {
    assert_eq!(failure_after(|_| {}), "upstream_broke connection_closed");
}

#[test]
fn a_reset_is_connection_reset() {
    let failure = failure_after(|upstream| {
        let socket = socket2::SockRef::from(upstream.0.get_ref());
        socket.set_linger(Some(Duration::ZERO)).unwrap();
    });
    assert_eq!(failure, "upstream_broke connection_reset");
}

#[test]
fn garbage_is_bad_response() {
    let failure = failure_after(|upstream| {
        upstream.send("garbage\r\n\r\n");
    });
    assert_eq!(failure, "upstream_broke bad_response");
}

#[test]
fn a_body_that_ends_early_is_body_cut() {
    let failure = failure_after(|upstream| {
        upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nabc");
    });
    assert_eq!(failure, "upstream_broke body_cut");
}

#[test]
fn a_closed_port_is_connection_refused_and_the_client_is_not_told() {
    let gateway = Gateway::start(&route(format!("http://127.0.0.1:{}", free_port()), ""));
    assert!(!gateway.get("/").text().contains("refused"));
    assert_eq!(
        logged_failure(&gateway),
        "upstream_unreachable connection_refused"
    );
}

#[test]
fn a_failed_handshake_is_tls() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(format!("https://127.0.0.1:{}", backend.port), ""));
    let mut client = gateway.connect();
    client.begin("GET /", &[], "");
    backend.accept().answer(400, "this port speaks plain HTTP");
    assert_eq!(logged_failure(&gateway), "upstream_unreachable tls");
}
