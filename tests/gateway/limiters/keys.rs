//! Which bucket a request falls into, and who is banned.

use super::*;

#[test]
fn a_client_cannot_pick_its_bucket_with_a_header() {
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
}

/// A limit of two requests, behind a proxy that is trusted.
fn behind_a_proxy(test: impl Fn(&Gateway)) {
    let server =
        "server: {trusted-proxies: [127.0.0.1, 10.0.0.0/8], client-id-header: X-Client-ID}\n";
    let routes = route("no://op", "TokenBucket=2/h");
    in_each_store(&format!("{server}{routes}"), test);
}

#[test]
fn addresses_that_a_client_puts_before_its_own_do_not_change_its_bucket() {
    let forged = [
        "X-Forwarded-For: 1.1.1.1, 203.0.113.5, 10.0.0.1",
        "X-Forwarded-For: 2.2.2.2&X-Forwarded-For: 203.0.113.5:99",
        "X-Forwarded-For: junk, ::ffff:203.0.113.5",
    ];
    behind_a_proxy(|gateway| assert_eq!(statuses(gateway, &forged), [200, 200, 429]));
}

#[test]
fn the_addresses_of_one_ipv6_network_share_a_bucket() {
    let headers = [
        "X-Forwarded-For: 2001:db8::1",
        "X-Forwarded-For: 2001:db8::2",
        "X-Forwarded-For: [2001:db8::3]:80",
        "X-Forwarded-For: 2001:db8:0:1::1",
    ];
    behind_a_proxy(|gateway| assert_eq!(statuses(gateway, &headers), [200, 200, 429, 200]));
}

#[test]
fn a_trusted_proxy_may_name_the_client() {
    let headers = [
        "X-Client-ID: a",
        "X-Client-ID: a",
        "X-Client-ID: a",
        "X-Client-ID: b",
    ];
    behind_a_proxy(|gateway| assert_eq!(statuses(gateway, &headers), [200, 200, 429, 200]));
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
