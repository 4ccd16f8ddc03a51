//! `RequestRateLimiter`, with Spring's arguments and headers.

use super::*;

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
