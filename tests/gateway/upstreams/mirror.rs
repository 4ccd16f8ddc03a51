//! `Mirror`

use super::node::Node;
use super::*;

fn await_result(gateway: &Gateway, result: &str, count: f64) {
    until(result, || {
        gateway.metric("tidegate_mirrored_total", &[result]) == count
    });
}

#[test]
fn the_mirror_gets_once_what_the_upstream_gets() {
    let backend = Backend::obedient();
    let shadow = Backend::obedient();
    let filters = "Mirror=lb://shadow, PrefixPath=/v1, TokenBucket=3/day, Retry=2";
    let gateway = Gateway::start(&format!(
        "services.shadow: {{{}}}\n{}",
        instances(&[&shadow]),
        route(&backend, filters)
    ));
    gateway
        .connect()
        .begin(
            "POST /a?b",
            &["Transfer-Encoding: chunked"],
            "1\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
        )
        .read();
    await_result(&gateway, "sent", 1.0);
    let original = backend.last();
    let copy = shadow.last();
    assert_eq!(
        [copy.target(), &copy.text(), &original.text()],
        ["/v1/a?b", "hi", "hi"]
    );
    assert_eq!(copy.header("x-request-id"), original.header("x-request-id"));
    assert_eq!(post(&gateway, "/", &"x".repeat(300_000)).status, 200);
    await_result(&gateway, "body_too_large", 1.0);
    assert_eq!(gateway.statuses("/500", 2), [500, 429]);
    await_result(&gateway, "failed", 1.0);
    assert_eq!(backend.seen().len(), 5);
    assert_eq!(shadow.seen().len(), 2);
}

#[test]
fn a_mirror_that_hangs_or_is_dead_is_bounded_and_harms_nothing() {
    let backend = Backend::obedient();
    let gate = Gate::default();
    let stuck = format!(
        "{{name: Mirror, args: {{uri: '{}', maxInFlight: 3, timeout: 1h}}}}",
        gate.backend()
    );
    let gateway = Gateway::start(&route(&backend, &stuck));
    assert!((0..10).all(|_| post(&gateway, "/hold", "body").status == 200));
    await_result(&gateway, "dropped", 7.0);
    gate.open();
    await_result(&gateway, "sent", 3.0);
    gateway.reload(&route(
        &backend,
        &format!("'Mirror=http://127.0.0.1:{}'", free_port()),
    ));
    assert_eq!(gateway.get("/").status, 200);
    await_result(&gateway, "failed", 1.0);
}

#[test]
fn only_a_share_is_copied() {
    let shadow = Backend::obedient();
    let gateway = Gateway::start(&route("no://op", &format!("'Mirror={shadow}, 10%'")));
    gateway.statuses("/", 1000);
    until("the copies arrive", || shadow.seen().len() > 50);
    assert!(shadow.seen().len() < 160);
}

#[test]
fn retries_to_a_url_that_a_filter_set_make_one_copy() {
    let backend = Backend::obedient();
    let shadow = Backend::obedient();
    let filters = format!("Retry=2, 'Mirror={shadow}', 'SetRequestUri={backend}/500'");
    let gateway = Gateway::start(&route("no://op", &filters));
    assert_eq!(gateway.get("/").status, 500);
    assert_eq!(backend.seen().len(), 3);
    // This copy leaves after any of the first request's.
    gateway.reload(&route("no://op", &format!("'Mirror={shadow}'")));
    gateway.get("/last");
    until("the last copy arrives", || {
        shadow.seen().iter().any(|copy| copy.target() == "/last")
    });
    await_result(&gateway, "sent", 2.0);
    assert_eq!(shadow.seen().len(), 2);
}

#[test]
fn a_body_that_the_first_attempt_left_unread_is_copied_by_a_later_one() {
    let port = free_port();
    let shadow = Backend::obedient();
    let retry =
        "{name: Retry, args: {retries: 100, backoff: {firstBackoff: 10ms, maxBackoff: 300ms}}}";
    let gateway = Gateway::start(&route(
        format!("http://127.0.0.1:{port}"),
        &format!("{retry}, 'Mirror={shadow}'"),
    ));
    let mut client = gateway.connect();
    client.begin("POST /", &[], "pay");
    until("an attempt has failed", || {
        gateway.metric("tidegate_retries_total", &["retried"]) > 0.0
    });
    let _started_late = Node::at(([127, 0, 0, 1], port).into());
    assert_eq!(client.read().status, 200);
    await_result(&gateway, "sent", 1.0);
    assert_eq!(shadow.last().text(), "pay");
}
