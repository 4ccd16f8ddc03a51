//! Keys that have a limit of their own.

use super::*;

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
