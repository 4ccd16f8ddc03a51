//! What each limiter does on one gateway, with each store.

use std::time::Duration;

use crate::support::*;

/// Runs `test` on a gateway that keeps its limits in memory, and on one that keeps them in Redis.
fn in_each_store(yaml: &str, test: impl Fn(&Gateway)) {
    test(&Gateway::start(yaml));
    let redis = Redis::start();
    test(&Gateway::start(&(redis.section("") + yaml)));
    assert!(redis.limiter_calls() > 0);
}

fn statuses(gateway: &Gateway, headers: &[&str]) -> Vec<u16> {
    headers
        .iter()
        .map(|header| {
            gateway
                .get_with("/", &header.split('&').collect::<Vec<_>>())
                .status
        })
        .collect()
}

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
fn a_client_cannot_pick_its_bucket() {
    let forged = [
        "X-Forwarded-For: 1.1.1.1, 203.0.113.5, 10.0.0.1",
        "X-Forwarded-For: 2.2.2.2&X-Forwarded-For: 203.0.113.5:99",
        "X-Forwarded-For: junk, ::ffff:203.0.113.5",
    ];
    in_each_store(&route("no://op", "TokenBucket=2/h"), |gateway| {
        assert_eq!(
            statuses(
                gateway,
                &[
                    "X-Forwarded-For: 1.1.1.1",
                    "X-Client-ID: a",
                    "X-Real-IP: 3.3.3.3"
                ]
            ),
            [200, 200, 429]
        );
    });
    let trusting =
        "server: {trusted-proxies: [127.0.0.1, 10.0.0.0/8], client-id-header: X-Client-ID}\n";
    in_each_store(
        &format!("{trusting}{}", route("no://op", "TokenBucket=2/h")),
        |gateway| {
            assert_eq!(statuses(gateway, &forged), [200, 200, 429]);
            let ipv6 = [
                "2001:db8::1",
                "2001:db8::2",
                "[2001:db8::3]:80",
                "2001:db8:0:1::1",
            ]
            .map(|ip| format!("X-Forwarded-For: {ip}"));
            assert_eq!(
                statuses(gateway, &ipv6.each_ref().map(String::as_str)),
                [200, 200, 429, 200]
            );
            assert_eq!(
                statuses(
                    gateway,
                    &[
                        "X-Client-ID: a",
                        "X-Client-ID: a",
                        "X-Client-ID: a",
                        "X-Client-ID: b"
                    ]
                ),
                [200, 200, 429, 200]
            );
        },
    );
}

#[test]
fn keys_combine_and_names_share_buckets() {
    let yaml = "routes:
- {id: a, uri: 'no://op', predicates: ['Path=/a/{tenant}'], filters: [{name: TokenBucket, args: {rate: 1/h, key: ['var:tenant', 'cookie:sid|route']}}]}
- {id: b, uri: 'no://op', predicates: [Path=/b], filters: [{name: TokenBucket, args: {name: pool, rate: 5/h, cost: 3}}]}
- {id: c, uri: 'no://op', predicates: [Path=/c], filters: [{name: TokenBucket, args: {name: pool, rate: 5/h}}]}
server: {rate-limit-headers: false}";
    in_each_store(yaml, |gateway| {
        let calls = [
            ("/a/x", "X: 1"),
            ("/a/%78", "X: 1"),
            ("/a/y", "X: 1"),
            ("/a/x", "Cookie: sid=1"),
            ("/a/x", "Cookie: z=1; sid=1"),
        ];
        assert_eq!(
            calls.map(|(path, header)| gateway.get_with(path, &[header]).status),
            [200, 429, 200, 200, 429]
        );
        assert_eq!(
            ["/b", "/b", "/c", "/c", "/c"].map(|path| gateway.get(path).status),
            [200, 429, 200, 200, 429]
        );
        assert_eq!(gateway.get("/c").header("ratelimit"), "");
    });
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
                assert_eq!(gateway.get_with("/", &["K: b"]).status, 200);
                let last = gateway.get_with("/", &["K: c"]);
                assert_eq!(
                    (last.status, last.header("ratelimit-policy")),
                    (200, "\"api\";q=4;w=2592000".into())
                );
                assert_eq!(gateway.get_with("/", &["K: d"]).status, 429);
            },
        );
    }
}

#[test]
fn overrides_give_named_keys_their_own_limit_or_none() {
    let yaml = "server: {trusted-proxies: [127.0.0.1]}\nroutes:
- {id: a, uri: 'no://op', predicates: [Header=K], filters: [{name: SlidingWindow, args: {limit: 1, window: 1h, key: 'header:K', overrides: {gold: 3, inner: unlimited}}}]}
- {id: b, uri: 'no://op', predicates: [Header=User], filters: [{name: TokenBucket, args: {rate: 1/h, key: 'header:User', by: 'header:Plan', overrides: {pro: {rate: 2/h}}}}]}
- {id: c, uri: 'no://op', predicates: [Path=/], filters: [{name: TokenBucket, args: {rate: 1/h, overrides: {10.0.0.0/8: none, 10.0.0.7: {burst: 2}}}}]}";
    in_each_store(yaml, |gateway| {
        let admitted = |headers| {
            statuses(gateway, &[headers; 5])
                .iter()
                .filter(|&&status| status == 200)
                .count()
        };
        assert_eq!(
            [
                "K: plain",
                "K: gold",
                "K: inner",
                "User: a",
                "User: b&Plan: pro",
                "User: c&Plan: pro"
            ]
            .map(admitted),
            [1, 3, 5, 1, 2, 2]
        );
        assert_eq!(
            [
                "X-Forwarded-For: 11.0.0.1",
                "X-Forwarded-For: 10.1.1.1",
                "X-Forwarded-For: 10.0.0.7"
            ]
            .map(admitted),
            [1, 5, 2]
        );
    });
}

#[test]
fn switching_between_overrides_refills_nothing_and_a_reset_refills_each() {
    let limiter = "{name: TokenBucket, args: {rate: 1/h, burst: 1, by: 'header:Plan', overrides: {pro: {burst: 5}}}}";
    in_each_store(&route("no://op", limiter), |gateway| {
        assert_eq!(statuses(gateway, &["Plan: pro"; 5]), [200; 5]);
        assert_eq!(
            gateway.admin("GET /api/limits/api/127.0.0.1", "").json()["buckets"][0]["remaining"],
            0
        );
        assert_eq!(
            statuses(gateway, &["Plan: free", "Plan: free", "Plan: pro"]),
            [200, 429, 429]
        );
        gateway.admin("DELETE /api/limits/api/127.0.0.1", "");
        assert_eq!(statuses(gateway, &["Plan: pro", "Plan: free"]), [200; 2]);
    });
}

#[test]
fn switching_addresses_within_one_ipv6_key_refills_nothing() {
    let limiter = "{name: TokenBucket, args: {rate: 1/h, overrides: {'2001:db8::1': {burst: 2}}}}";
    let gateway = Gateway::start(&format!(
        "server: {{trusted-proxies: [127.0.0.1]}}\n{}",
        route("no://op", limiter)
    ));
    let [named, other] = [
        "X-Forwarded-For: 2001:db8::1",
        "X-Forwarded-For: 2001:db8::2",
    ];
    assert_eq!(
        statuses(&gateway, &[named, named, other, named]),
        [200, 200, 200, 429]
    );
}

#[test]
fn limiters_that_share_a_name_must_have_the_same_overrides() {
    let limiter =
        |more: &str| format!("{{name: TokenBucket, args: {{name: one, rate: 1/h, {more}}}}}");
    let check = |more| {
        crate::check::check(route(
            "no://op",
            &[limiter("overrides: {a: 5/h, b: none}"), limiter(more)].join(", "),
        ))
    };
    assert_eq!(check("overrides: {b: none, a: 5/h}").code, 0);
    for more in [
        "",
        "overrides: {a: 6/h, b: none}",
        "by: 'header:Plan', overrides: {a: 5/h, b: none}",
    ] {
        assert!(check(more).text.contains("has other `overrides`"), "{more}");
    }
    for pair in [
        ["grace: 1", "grace: 5"],
        ["ban: {after: 2, for: 1m}", "ban: {after: 9, for: 1m}"],
    ] {
        assert!(
            crate::check::check(route("no://op", &pair.map(limiter).join(", ")))
                .text
                .contains("another")
        );
    }
}

#[test]
fn a_key_resolver_is_the_key_of_overrides_and_bans() {
    let file = |key: &str, more: &str| {
        let bucket = "redis-rate-limiter: {replenishRate: 1, burstCapacity: 0}";
        let limiter = format!("{{name: RequestRateLimiter, args: {{{bucket}, {more}}}}}");
        format!(
            "key-resolvers: {{bean: '{key}'}}\n{}",
            route("no://op", &limiter)
        )
    };
    let gateway = Gateway::start(&file("query:user", "overrides: {ann: unlimited}"));
    assert_eq!(
        ["/?user=ann", "/?user=bob"].map(|target| gateway.get(target).status),
        [200, 429]
    );
    assert!(
        crate::check::check(file("route", "ban: {after: 2, for: 1m}"))
            .text
            .contains("lock everyone out")
    );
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

#[test]
fn what_is_left_never_exceeds_the_policys_quota() {
    let answer = Gateway::start(&route("no://op", "'TokenBucket=100/s, 200'")).get("/");
    assert_eq!(answer.header("ratelimit-policy"), "\"api\";q=200;w=2");
    assert_eq!(answer.header("ratelimit"), "\"api\";r=199;t=1");
}

#[test]
fn springs_headers_describe_the_override_in_force() {
    let limiter = "{name: RequestRateLimiter, args: {key: 'header:K', redis-rate-limiter: {replenishRate: 1, burstCapacity: 60},
        overrides: {nested: {redis-rate-limiter: {replenishRate: 50, burstCapacity: 100}}, dotted: {redis-rate-limiter.burstCapacity: 7}, short: 30}}}";
    let gateway = Gateway::start(&route("no://op", limiter));
    let headers = |key: &str| {
        let answer = gateway.get_with("/", &[&format!("K: {key}")]);
        [
            "x-ratelimit-replenish-rate",
            "x-ratelimit-burst-capacity",
            "x-ratelimit-remaining",
            "ratelimit-policy",
        ]
        .map(|name| answer.header(name))
    };
    assert_eq!(headers("plain"), ["1", "60", "59", "\"api\";q=60;w=60"]);
    assert_eq!(headers("nested"), ["50", "100", "99", "\"api\";q=100;w=2"]);
    assert_eq!(headers("dotted"), ["1", "7", "6", "\"api\";q=7;w=7"]);
    assert_eq!(headers("short"), ["30", "60", "59", "\"api\";q=60;w=2"]);
}

#[test]
fn waiters_that_leave_a_leaky_bucket_free_their_places_however_much_they_have_sent() {
    in_each_store(&route("no://op", "'LeakyBucket=1/h, 10'"), |gateway| {
        let admitted = || gateway.metric("tidegate_limiter_decisions_total", &["allowed"]);
        assert_eq!(gateway.get("/").status, 200);
        let upload = |_| {
            let mut client = gateway.connect();
            client
                .0
                .get_ref()
                .set_write_timeout(Some(Duration::from_secs(2)))
                .unwrap();
            client.begin("POST /", &[], vec![b'x'; 1 << 20]);
            client
        };
        let leaving: Vec<_> = (0..10).map(upload).collect();
        until("they wait", || admitted() == 11.0);
        assert_eq!(gateway.get("/").status, 429);
        drop(leaving);
        until("they have left", || {
            gateway.metric("tidegate_requests_total", &["499"]) == 10.0
        });
        let _newcomers: Vec<_> = (0..10).map(upload).collect();
        until("their places are taken anew", || admitted() == 21.0);
    });
}

#[test]
fn a_body_that_was_read_while_it_waited_arrives_whole() {
    let backend = Backend::saying("ok");
    let gateway = Gateway::start(&format!(
        "server.max-buffer-memory: 16MB\n{}",
        route(&backend, "'LeakyBucket=2/s, 5'")
    ));
    gateway.get("/");
    // The second is more than the budget lets it read ahead.
    for length in [100_000, 12_000_000] {
        let body: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
        assert_eq!(
            gateway.connect().begin("POST /", &[], &body).read().status,
            200
        );
        assert!(backend.last().body == body);
    }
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
fn request_rate_limiter_speaks_spring() {
    let limiter = "{name: RequestRateLimiter, args: {key-resolver: '#{@userKeyResolver}', status-code: SERVICE_UNAVAILABLE,
        redis-rate-limiter.replenishRate: 1, redis-rate-limiter.burstCapacity: 6000, redis-rate-limiter: {requestedTokens: 4000}}}";
    in_each_store(
        &format!(
            "key-resolvers: {{userKeyResolver: 'query:user'}}\n{}",
            route("no://op", limiter)
        ),
        |gateway| {
            let names = [
                "remaining",
                "replenish-rate",
                "burst-capacity",
                "requested-tokens",
            ]
            .map(|name| format!("x-ratelimit-{name}"));
            let first = gateway.get("/?user=a");
            let second = gateway.get("/?user=a");
            assert_eq!(
                names.each_ref().map(|name| first.header(name)),
                ["2000", "1", "6000", "4000"]
            );
            assert_eq!(
                (second.failure(), second.header(&names[2])),
                ("503 rate_limited".into(), "6000".into())
            );
            assert_eq!(
                (gateway.get("/?user=b").status, gateway.get("/").failure()),
                (200, "403 no_key".into())
            );
        },
    );
}

#[test]
fn a_client_that_leaves_a_leaky_bucket_frees_its_place() {
    in_each_store(&route("no://op", "'LeakyBucket=1/h, 2'"), |gateway| {
        let await_admitted = |count| {
            until("they wait", || {
                gateway.metric("tidegate_limiter_decisions_total", &["allowed"]) == count
            })
        };
        let wait = || {
            let mut client = gateway.connect();
            client.begin("GET /", &[], "");
            client
        };
        assert_eq!(gateway.get("/").status, 200);
        let leaving = wait();
        let _staying = wait();
        await_admitted(3.0);
        assert_eq!(gateway.get("/").failure(), "429 rate_limited");
        drop(leaving);
        gateway.logged(|line| line["status"] == 499);
        let _newcomer = wait();
        await_admitted(4.0);
        assert_eq!(gateway.get("/").status, 429);
    });
}

#[test]
fn a_concurrency_slot_is_held_until_the_body_ends_or_the_client_leaves() {
    let backend = Backend::manual();
    in_each_store(&route(&backend, "ConcurrencyLimit=1"), |gateway| {
        for (round, leaves) in [(1.0, false), (2.0, true), (3.0, false)] {
            let mut client = gateway.connect();
            client.begin("GET /", &[], "");
            let mut upstream = backend.take_request();
            upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\na");
            let head = client.read_head().unwrap();
            assert_eq!(gateway.get("/").failure(), "429 rate_limited");
            if leaves {
                drop(client);
            } else {
                upstream.send("b");
                assert_eq!(client.read_body(head).unwrap().text(), "ab");
            }
            gateway.await_metric("tidegate_requests_total", 2.0 * round);
        }
    });
}

#[test]
fn ip_filter_allows_and_denies_by_network() {
    let filter =
        "{name: IpFilter, args: {allow: [10.0.0.0/8, '2001:db8::/32'], deny: 10.6.6.0/24}}";
    let gateway = Gateway::start(&format!(
        "server: {{trusted-proxies: 127.0.0.1}}\n{}",
        route("no://op", filter)
    ));
    let from = |ip| {
        gateway
            .get_with("/", &[&format!("X-Forwarded-For: {ip}")])
            .status
    };
    assert_eq!(
        ["10.1.1.1", "2001:db8::5", "10.6.6.6", "11.0.0.1"].map(from),
        [200, 200, 403, 403]
    );
    assert_eq!(gateway.get("/").failure(), "403 ip_denied");
}

#[test]
fn an_adaptive_limit_sheds_over_its_ceiling_and_slows_its_rate_when_calls_time_out() {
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

    let timeout = "httpclient: {response-timeout: 10ms}\n";
    gateway.reload(&format!(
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

#[test]
fn a_key_that_keeps_hitting_a_limit_is_banned_for_a_while() {
    let filter =
        "{name: TokenBucket, args: {rate: 1/h, key: 'header:K', ban: {after: 2, for: 2s}}}";
    in_each_store(&route("no://op", filter), |gateway| {
        assert_eq!(
            statuses(gateway, &["K: a", "K: a", "K: a", "K: a", "K: b"]),
            [200, 429, 429, 403, 200]
        );
        let ban = &gateway.admin("GET /api/bans", "").json()[0];
        let until_time: jiff::Timestamp = ban["until"].as_str().unwrap().parse().unwrap();
        assert!(
            ban["limiter"] == "api"
                && until_time <= jiff::Timestamp::now() + Duration::from_secs(2)
        );
        until("the ban ends", || {
            gateway.get_with("/", &["K: a"]).status == 429
        });
    });
}
