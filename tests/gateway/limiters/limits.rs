//! When a limiter refuses, and what it reports.

use super::*;

#[test]
fn each_limiter_refuses_at_its_limit_and_says_so_in_headers() {
    for (filter, policy, longest_wait) in [
        ("'TokenBucket=0.01/s, 2'", "q=2;w=200", 100),
        ("'RateLimit=2, 3600000'", "q=2;w=3600", 1800),
        ("'SlidingWindow=2, 1h'", "q=2;w=3600", 3600),
        (
            "{name: Quota, args: {limit: 2, period: month, timezone: Asia/Shanghai}}",
            "q=2;w=2592000",
            31 * 86_400,
        ),
    ] {
        let backend = Backend::saying("ok");
        in_each_store(&route(&backend, filter), |gateway| {
            let [first, second, third] = [(); 3].map(|()| gateway.get("/"));
            assert_eq!(
                first.header("ratelimit-policy"),
                format!("\"api\";{policy}")
            );
            assert!(
                first.header("ratelimit").starts_with("\"api\";r=1;t=")
                    && second.header("ratelimit").starts_with("\"api\";r=0;t=")
            );
            assert_eq!(
                (third.failure(), third.header("ratelimit")),
                (
                    "429 rate_limited".into(),
                    format!("\"api\";r=0;t={}", third.header("retry-after"))
                )
            );
            assert!(
                (1..=longest_wait).contains(&third.header("retry-after").parse().unwrap()),
                "{filter}"
            );
        });
        assert_eq!(backend.seen().len(), 4);
    }
}

#[test]
fn stacked_limiters_report_the_tightest_and_a_refused_request_costs_nothing() {
    for between in ["", "StripPrefix=0,"] {
        in_each_store(
            &route(
                "no://op",
                &format!("'Quota=4, month, route', {between} 'TokenBucket=2/h, 2, header:K'"),
            ),
            |gateway| {
                assert_eq!(
                    gateway.get_with("/", &["K: a"]).header("ratelimit-policy"),
                    "\"api\";q=2;w=3600"
                );
                assert_eq!(
                    statuses(gateway, &["K: a"; 6]),
                    [200, 429, 429, 429, 429, 429]
                );
                // What a refused request took may still be on its way back to Redis.
                until("b is admitted", || statuses(gateway, &["K: b"]) == [200]);
                let mut policy = String::new();
                until("c is admitted", || {
                    let answer = gateway.get_with("/", &["K: c"]);
                    policy = answer.header("ratelimit-policy");
                    answer.status == 200
                });
                assert_eq!(policy, "\"api\";q=4;w=2592000");
                assert_eq!(gateway.get_with("/", &["K: d"]).status, 429);
            },
        );
    }
}

#[test]
fn what_is_left_never_exceeds_the_policys_quota() {
    let answer = Gateway::start(&route("no://op", "'TokenBucket=100/s, 200'")).get("/");
    assert_eq!(answer.header("ratelimit-policy"), "\"api\";q=200;w=2");
    assert_eq!(answer.header("ratelimit"), "\"api\";r=199;t=1");
}

#[test]
fn a_dry_run_only_reports() {
    in_each_store(
        &route(
            "no://op",
            "{name: LeakyBucket, args: {rate: 1/h, capacity: 1, dry-run: true}}",
        ),
        |gateway| {
            assert_eq!(
                (
                    gateway.statuses("/", 4),
                    gateway.get("/").header("ratelimit")
                ),
                (vec![200; 4], String::new())
            );
            assert_eq!(
                gateway.metric("tidegate_limiter_decisions_total", &["would_refuse"]),
                3.0
            );
            assert_eq!(
                gateway.logged(|line| line["refused"]["dryRun"] == true)["status"],
                200
            );
        },
    );
}

#[test]
fn an_adaptive_limit_sheds_over_its_ceiling() {
    let backend = Gate::default().backend();
    let gateway = Gateway::start(&route(
        &backend,
        "{name: AdaptiveLimit, args: {ceiling: 1}}",
    ));
    let mut holder = gateway.connect();
    holder.begin("GET /hold", &[], "");
    until("the place is taken", || backend.seen().len() == 1);
    assert_eq!(
        (
            gateway.get("/").failure(),
            gateway.get("/").header("retry-after")
        ),
        ("503 overloaded".into(), "1".into())
    );
    drop(holder);
    until("the place is free", || gateway.get("/").status == 200);
}

#[test]
fn an_adaptive_limit_slows_its_rate_when_calls_time_out() {
    let backend = Gate::default().backend();
    let timeout = "httpclient: {response-timeout: 10ms}\n";
    let gateway = Gateway::start(&format!(
        "{timeout}{}",
        route(
            &backend,
            "{name: AdaptiveLimit, args: {rate: 1000/h, key: route, floor: 3}}"
        )
    ));
    until("the limit is at its floor", || {
        gateway.get("/hold").status == 504
            && gateway.metric("tidegate_adaptive", &["\"limit\""]) == 3.0
    });
    gateway.get("/hold");
    assert_eq!(
        gateway.admin("GET /api/limits/api/route", "").json()["buckets"][0]["limit"],
        "100/h, burst 1000"
    );
}
