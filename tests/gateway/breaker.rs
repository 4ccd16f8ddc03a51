//! CircuitBreaker and Retry.

use serde_json::json;

use crate::support::*;

fn with_fallback(uri: impl std::fmt::Display, filters: &str, fallback: &Backend) -> String {
    let spare = format!(
        "routes:\n- {{id: spare, uri: '{fallback}', predicates: [Path=/spare], filters: [FallbackHeaders]}}\n"
    );
    route(uri, filters).replace("routes:\n", &spare)
}

#[test]
fn consecutive_failures_open_it_and_scattered_ones_do_not() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(
        &backend,
        "{name: CircuitBreaker, args: {consecutiveFailures: 3, slidingWindowSize: 4}}",
    ));
    assert_eq!(
        ["/500", "/200", "/500", "/500", "/502"].map(|path| gateway.get(path).text()),
        ["upstream"; 5]
    );
    let refused = gateway.get("/200");
    assert_eq!(
        (refused.failure(), backend.seen().len()),
        ("503 breaker_open".into(), 5)
    );
    assert!((1..=60).contains(&refused.header("retry-after").parse().unwrap()));
    assert_eq!(gateway.metric("tidegate_breaker_state", &["api"]), 2.0);
}

#[test]
fn a_trial_whose_client_leaves_does_not_block_the_breaker() {
    let backend = Gate::default().backend();
    let settings = "consecutiveFailures: 1, waitDurationInOpenState: 1ms, permittedNumberOfCallsInHalfOpenState: 1";
    let gateway = Gateway::start(&route(
        format!("http://127.0.0.1:{}", free_port()),
        &format!("{{name: CircuitBreaker, args: {{{settings}}}}}"),
    ));
    assert_eq!(gateway.get("/").status, 502);
    gateway.reload(&route(
        &backend,
        &format!("{{name: CircuitBreaker, args: {{{settings}}}}}"),
    ));
    let mut probe = gateway.connect();
    probe.begin("GET /hold", &[], "");
    until("the probe is under way", || backend.seen().len() == 1);
    assert_eq!(
        (
            gateway.get("/").status,
            &gateway.admin("GET /api/breakers/api", "").json()["state"]
        ),
        (503, &json!("half-open"))
    );
    drop(probe);
    until("a later probe passes", || gateway.get("/").status == 200);
    assert_eq!(
        gateway.admin("GET /api/breakers", "").json()[0]["state"],
        "closed"
    );
}

/// A breaker that replays up to 1KB to `spare`, and opens after three failures.
fn replaying(backend: &Backend, spare: &Backend) -> Gateway {
    let breaker = "{name: CircuitBreaker, args: {fallbackUri: 'forward:/spare', statusCodes: [BAD_GATEWAY], consecutiveFailures: 3, maxReplaySize: 1KB}}";
    let filters = format!("{breaker}, 'AddRequestHeader=X-Inner, 1'");
    Gateway::start(&with_fallback(backend, &filters, spare))
}

/// Posts with a cause of the client's own making.
fn post(gateway: &Gateway, path: &str, body: &str) -> Message {
    let headers = ["Execution-Exception-Type: forged"];
    let mut client = gateway.connect();
    client.begin(&format!("POST {path}"), &headers, body).read()
}

#[test]
fn the_fallback_gets_the_same_request_and_the_cause() {
    let backend = Backend::obedient();
    let spare = Backend::saying("spare");
    let gateway = replaying(&backend, &spare);
    assert_eq!(post(&gateway, "/500", "a").text(), "upstream");
    assert_eq!(post(&gateway, "/x?q=/502", "payload").text(), "spare");
    let seen = spare.last();
    assert_eq!(
        [&*seen.first_line, &seen.text(), &seen.header("x-inner")],
        ["POST /spare?q=/502 HTTP/1.1", "payload", ""]
    );
    assert_eq!(
        [
            seen.header("execution-exception-type"),
            seen.header("root-cause-exception-message")
        ],
        ["upstream_status", "502 Bad Gateway"]
    );
}

#[test]
fn a_body_over_the_replay_size_gets_the_fallback_only_if_it_was_not_sent() {
    let backend = Backend::obedient();
    let spare = Backend::saying("spare");
    let gateway = replaying(&backend, &spare);
    let large = "x".repeat(5000);
    assert_eq!(
        post(&gateway, "/502", &large).failure(),
        "502 upstream_status"
    );
    assert_eq!(backend.last().text(), large);
    // These open the breaker.
    for _ in 0..2 {
        post(&gateway, "/502", "");
    }
    assert_eq!(post(&gateway, "/200", &large).text(), "spare");
    assert_eq!(spare.last().text(), large);
    assert_eq!(
        spare.last().header("execution-exception-type"),
        "breaker_open"
    );
}

#[test]
fn a_client_cannot_forge_a_fallbacks_cause() {
    let spare = Backend::saying("spare");
    let gateway = replaying(&Backend::obedient(), &spare);
    post(&gateway, "/spare", "");
    assert_eq!(spare.last().header("execution-exception-type"), "");
}

#[test]
fn resilience4j_settings_apply_and_under_spring_a_server_error_is_a_success() {
    let backend = Backend::obedient();
    let hanging = Gate::default().backend();
    let gateway = Gateway::start(&format!(
        "
spring.cloud.gateway.routes:
- {{id: a, uri: '{hanging}', predicates: [Path=/hold], filters: [CircuitBreaker=shared]}}
- {{id: b, uri: '{backend}', predicates: [Path=/**], filters: [CircuitBreaker=shared]}}
resilience4j:
  circuitbreaker:
    configs: {{default: {{registerHealthIndicator: true}}, tight: {{sliding-window-size: 4, failureRateThreshold: 50}}}}
    instances.shared.baseConfig: tight
  timelimiter.instances.shared.timeoutDuration: 500ms"
    ));
    assert_eq!(gateway.statuses("/500", 6), [500; 6]);
    assert_eq!(
        ["/hold", "/hold", "/200"].map(|path| gateway.get(path).failure()),
        [
            "504 upstream_timeout",
            "504 upstream_timeout",
            "503 breaker_open"
        ]
    );
}

fn timed_service(backend: &Backend) -> Gateway {
    let services =
        format!("services: {{one: {{instances: ['{backend}'], health: {{failures: 1}}}}}}\n");
    let breaker = "{name: CircuitBreaker, args: {consecutiveFailures: 1, timeoutDuration: 1s}}";
    Gateway::start(&(services + &route("lb://one", breaker)))
}

#[test]
fn an_instance_that_outlasts_the_time_limit_is_ejected() {
    for body in [String::new(), "x".repeat(100_000)] {
        let gateway = timed_service(&Gate::default().backend());
        assert_eq!(
            gateway
                .connect()
                .begin("POST /hold", &[], body)
                .read()
                .failure(),
            "504 upstream_timeout"
        );
        assert_eq!(gateway.metric("tidegate_service_ejections_total", &[]), 1.0);
    }
}

#[test]
fn a_stalled_upload_counts_against_neither_the_breaker_nor_the_instance() {
    let gateway = timed_service(&Backend::obedient());
    assert_eq!(
        gateway
            .connect()
            .begin("POST /", &["Content-Length: 9"], "half")
            .read()
            .failure(),
        "408 client_timeout"
    );
    assert_eq!(gateway.metric("tidegate_service_ejections_total", &[]), 0.0);
    assert_eq!(
        gateway.admin("GET /api/breakers/api", "").json()["state"],
        "closed"
    );
}

#[test]
fn each_retry_goes_to_another_instance_with_the_same_request() {
    let bad = Backend::new(|_, connection| _ = connection.answer(503, "bad"));
    let good = Backend::saying("good");
    let services = format!(
        "services: {{trio: {{instances: ['{bad}', 'http://127.0.0.1:{}', '{good}']}}}}\n",
        free_port()
    );
    let retry = "{name: Retry, args: {retries: 2, methods: [GET, PUT], backoff: {firstBackoff: 1ms}, jitter.randomFactor: 0.5}}";
    let gateway = Gateway::start(
        &(services
            + &route(
                "lb://trio",
                &format!("{retry}, PrefixPath=/v1, 'AddRequestHeader=X-Once, 1'"),
            )),
    );
    for _ in 0..6 {
        assert_eq!(
            gateway
                .connect()
                .begin(
                    "PUT /a?b",
                    &["Transfer-Encoding: chunked"],
                    "2\r\nhi\r\n0\r\n\r\n"
                )
                .read()
                .text(),
            "good"
        );
        assert_eq!(
            [
                good.last().target(),
                &good.last().text(),
                &good.last().header("x-once")
            ],
            ["/v1/a?b", "hi", "1"]
        );
    }
}

#[test]
fn a_request_that_may_have_been_acted_on_is_resent_only_if_its_method_is_listed() {
    let backend = Backend::obedient();
    let services = format!(
        "services: {{pair: {{instances: ['http://127.0.0.1:{}', '{backend}']}}}}\n",
        free_port()
    );
    let gateway = Gateway::start(&(services + &route("lb://pair", "Retry=3")));
    for round in 1..=4 {
        assert_eq!(
            gateway
                .connect()
                .begin("POST /500", &[], "pay")
                .read()
                .status,
            500
        );
        assert_eq!(
            (backend.seen().len(), backend.last().text()),
            (round, "pay".into())
        );
    }
}

#[test]
fn statuses_series_and_the_replay_size_decide_what_is_retried() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(
        &backend,
        "{name: Retry, args: {retries: 2, statuses: [NOT_FOUND], series: , methods: PUT}}",
    ));
    let attempts = |path: &str, size: usize| {
        let before = backend.seen().len();
        gateway
            .connect()
            .begin(&format!("PUT {path}"), &[], vec![b'x'; size])
            .read();
        assert_eq!(backend.last().body.len(), size);
        backend.seen().len() - before
    };
    assert_eq!(
        [
            attempts("/404", 1 << 20),
            attempts("/404", (1 << 20) + 1),
            attempts("/500", 0)
        ],
        [3, 1, 1]
    );
}

#[test]
fn the_budget_stops_a_retry_storm() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(&backend, "Retry=5"));
    let started = std::time::Instant::now();
    assert_eq!(gateway.statuses("/500", 500), [500; 500]);
    let retries = backend.seen().len() as f64 - 500.0;
    assert!(
        retries >= 190.0 && retries <= 200.0 + 10.0 * started.elapsed().as_secs_f64(),
        "{retries}"
    );
    assert!(gateway.metric("tidegate_retries_total", &["out_of_budget"]) > 0.0);
}

#[test]
fn each_attempt_through_a_forward_starts_from_the_same_state() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&format!(
        "routes:
- {{id: inner, uri: '{backend}', predicates: [Path=/500]}}
- {{id: outer, uri: 'forward:/500', predicates: [Path=/], filters: [Retry=20]}}"
    ));
    assert_eq!((gateway.get("/").status, backend.seen().len()), (500, 21));
}

#[test]
fn a_half_open_breaker_does_not_wait_for_an_upload_among_its_trials() {
    for rule in ["slidingWindowSize: 1", "consecutiveFailures: 1"] {
        let backend = Backend::obedient();
        let breaker =
            format!("{{name: CircuitBreaker, args: {{{rule}, waitDurationInOpenState: 1ms}}}}");
        let gateway = Gateway::start(&route(&backend, &breaker));
        let state = || gateway.admin("GET /api/breakers/api", "").json()["state"].clone();
        gateway.get("/500");
        until("the first trial passes", || gateway.get("/").status == 200);
        let slow = Backend::manual();
        gateway.reload(&route(&slow, &breaker));
        let mut upload = gateway.connect();
        upload.begin("POST /", &["Content-Length: 9"], "half");
        let _receiving = slow.accept();
        gateway.reload(&route(&backend, &breaker));
        assert_eq!(state(), "half-open");
        assert_eq!(gateway.statuses("/", 20), [200; 20], "{rule}");
        assert_eq!(state(), "closed");
    }
}

#[test]
fn the_log_and_the_api_say_what_opened_a_breaker() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(
        &backend,
        "{name: CircuitBreaker, args: {slidingWindowSize: 4}}",
    ));
    for path in ["/200", "/500", "/200", "/503"] {
        gateway.get(path);
    }
    let cause = "2 of 4 calls failed; the last failure was status 503";
    assert_eq!(
        gateway.admin("GET /api/breakers/api", "").json()["opened"]["cause"],
        cause
    );
    gateway.await_log(&format!("circuit breaker `api` is open: {cause}"));
}

#[test]
fn the_time_that_a_client_takes_to_upload_is_not_taken_from_the_time_limit() {
    let backend = Backend::manual();
    let gateway = Gateway::start(&route(
        &backend,
        "{name: CircuitBreaker, args: {timeoutDuration: 4s}}",
    ));
    let mut client = gateway.connect();
    client.begin("POST /", &["Content-Length: 8"], "half");
    let mut upstream = backend.accept();
    std::thread::sleep(std::time::Duration::from_millis(2200));
    client.send("rest");
    upstream.read();
    std::thread::sleep(std::time::Duration::from_millis(2000));
    upstream.answer(200, "");
    assert_eq!(client.read().status, 200);
}
