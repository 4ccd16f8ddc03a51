//! What serves a request that is over the limit.

use super::*;

/// A limiter of one request an hour, whose fallback goes to `uri` through `filters`.
fn with_fallback(uri: impl std::fmt::Display, filters: &str) -> Gateway {
    let gateway = Gateway::start(&format!(
        "routes:
- {{id: api, uri: 'no://op', predicates: [Path=/], filters: [{{name: TokenBucket, args: {{rate: 1/h, fallbackUri: 'forward:/cheap'}}}}]}}
- {{id: cheap, uri: '{uri}', predicates: [Path=/cheap], filters: [{filters}]}}"
    ));
    assert_eq!(gateway.get("/").header("retry-after"), "");
    gateway
}

#[test]
fn grace_then_the_fallback_serve_what_is_over_the_limit() {
    let backend = Backend::saying("full");
    let limited = route(
        &backend,
        "{name: TokenBucket, args: {rate: 1/h, grace: 2, fallbackUri: 'forward:/cheap'}}",
    )
    .replace("/**", "/");
    in_each_store(
        &format!(
            "{limited}- {{id: cheap, uri: 'no://op', predicates: [Path=/cheap], filters: ['Respond=200, cheap']}}"
        ),
        |gateway| {
            let call = || {
                (
                    gateway
                        .get_with("/", &["X-RateLimit-Degraded: forged"])
                        .text(),
                    backend.last().header("x-ratelimit-degraded"),
                )
            };
            assert_eq!(
                [(); 4].map(|()| call()).map(|(text, mark)| text + &mark),
                ["full", "fulltrue", "fulltrue", "cheaptrue"]
            );
        },
    );
}

#[test]
fn a_fallbacks_answer_says_when_to_come_back() {
    let answer = with_fallback("no://op", "").get("/");
    assert_eq!(answer.status, 200);
    assert!((3500..=3600).contains(&answer.header("retry-after").parse().unwrap()));
}

#[test]
fn a_request_that_a_fallback_serves_counts_as_refused() {
    let gateway = with_fallback("no://op", "");
    assert_eq!(gateway.statuses("/", 2), [200; 2]);
    gateway.await_metric("tidegate_requests_total", 3.0);
    until("both are counted", || {
        gateway.metric("tidegate_failures_total", &["rate_limited"]) == 2.0
    });
    assert_eq!(
        gateway.admin("GET /api/overview", "").json()["traffic"]["refusals"],
        2
    );
}

#[test]
fn retry_works_on_the_route_that_a_limiter_falls_back_to() {
    let backend = Backend::new(|_, connection| _ = connection.answer(500, ""));
    assert_eq!(with_fallback(&backend, "Retry=2").get("/").status, 500);
    assert_eq!(backend.seen().len(), 3);
}
