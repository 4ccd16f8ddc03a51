//! The races. In each, the first contender is the one that the others are measured against.

use std::time::Duration;

use crate::contender::{Contender, Running, haproxy, nginx, nginx_lua, tidegate, traefik};

pub const REDIS: &str = "redis: {host: 127.0.0.1, port: @REDIS@}\n";
pub const PROXY: &str = "proxy_pass http://upstream;";

pub struct Race {
    pub name: String,
    pub contenders: Vec<Contender>,
    /// With `%d` for one of `paths` numbers.
    pub path: &'static str,
    pub paths: u32,
    pub keys: u32,
    pub agents: u32,
    pub status: u16,
    pub scheme: &'static str,
    pub is_http2: bool,
    /// A further line for each request.
    pub header: String,
    /// A POST of this many bytes, if any. With `is_chunked` it goes in chunks of 1 KiB.
    pub upload: u32,
    pub is_chunked: bool,
    /// A POST of this body, if any.
    pub json: &'static str,
    /// One of many: it gets fewer, shorter rounds.
    pub is_brief: bool,
    /// How long after the load Tidegate may still have work to do.
    pub settle: Duration,
    /// Measures more on contenders that took long to fill.
    pub afterwards: fn(&[Contender], &mut [Running]) -> anyhow::Result<()>,
}

impl Race {
    pub fn new(name: &str, contenders: Vec<Contender>) -> Self {
        Self {
            name: name.to_owned(),
            contenders,
            path: "/api/items",
            paths: 1,
            keys: 1,
            agents: 1,
            status: 200,
            scheme: "http",
            is_http2: false,
            header: String::new(),
            upload: 0,
            is_chunked: false,
            json: "",
            is_brief: false,
            settle: Duration::ZERO,
            afterwards: |_, _| Ok(()),
        }
    }
}

pub fn one_route(upstream: u16, filters: &str) -> String {
    format!(
        "routes: [{{id: api, uri: 'http://127.0.0.1:{upstream}', predicates: [Path=/**], filters: [{filters}]}}]\n"
    )
}

pub fn pool(upstream: u16) -> String {
    format!(
        "upstream upstream {{ server 127.0.0.1:{upstream}; keepalive 128; keepalive_requests 100000000; }}"
    )
}

/// `count` routes, with each `#` in the predicate as the route's number.
pub fn many_routes(upstream: u16, count: u32, predicate: &str, filters: &str) -> String {
    let route = |n: u32| {
        let predicate = predicate.replace('#', &n.to_string());
        format!(
            "- {{id: r{n}, uri: 'http://127.0.0.1:{upstream}', predicates: ['{predicate}'], filters: [{filters}]}}\n"
        )
    };
    format!("routes:\n{}", (0..count).map(route).collect::<String>())
}

pub fn prefixed_routes(upstream: u16, count: u32) -> String {
    many_routes(upstream, count, "Path=/service-#/**", "StripPrefix=1")
}

pub fn prefixed_locations(count: u32) -> String {
    (0..count)
        .map(|n| format!("location /service-{n}/ {{ proxy_pass http://upstream/; }}\n"))
        .collect()
}

/// With those of every request, they make 14 lines and 1.6 KB.
fn browser_headers() -> String {
    let cookies: Vec<_> = (0..12)
        .map(|number| format!("cookie_{number}={}", "a1b2c3d4".repeat(10)))
        .collect();
    let lines = [
        &format!("Cookie: {}", cookies.join("; ")),
        "Referer: https://shop.example.com/catalogue/outdoor/tents?sort=price&page=2",
        "Connection: keep-alive",
        "Upgrade-Insecure-Requests: 1",
        "Sec-Fetch-Dest: document",
        "Sec-Fetch-Mode: navigate",
        "Sec-Fetch-Site: same-origin",
        "Priority: u=0, i",
    ];
    lines.map(|line| format!("{line}\r\n")).concat()
}

pub fn all(upstream: u16) -> Vec<Race> {
    let pool = pool(upstream);
    let plain = || tidegate(&one_route(upstream, ""));
    let plain_nginx = || nginx(&pool, &format!("location / {{ {PROXY} }}"));
    let in_redis = |filter: &str| tidegate(&(one_route(upstream, filter) + REDIS));
    let lua_bucket = |rate: u32, burst: u32| {
        nginx_lua(
            &pool,
            &format!(
                "location / {{ access_by_lua_block {{ require('nginx_gateway').limit(@REDIS@, {rate}, {burst}) }} {PROXY} }}"
            ),
        )
    };
    let bucket = |name: &str, rate: u32, burst: u32, keys: u32, status: u16| {
        let limit = format!(
            "{{rateLimit: {{average: {rate}, burst: {burst}, sourceCriterion: {{requestHeaderName: X-Api-Key}}, redis: {{endpoints: ['127.0.0.1:@REDIS@']}}}}}}"
        );
        let ours = in_redis(&format!(
            "'TokenBucket={rate}/s, {burst}, header:X-Api-Key'"
        ));
        Race {
            keys,
            status,
            settle: Duration::from_secs(2),
            ..Race::new(
                name,
                vec![
                    lua_bucket(rate, burst),
                    traefik(upstream, Some(&limit)),
                    ours,
                ],
            )
        }
    };
    let prefixed = |count| prefixed_routes(upstream, count);
    let locations = prefixed_locations(10_000);
    let one_prefix =
        tidegate(&prefixed(1).replace("/service-0/", "/*/")).named("Tidegate, one route");
    let routes = vec![
        one_prefix,
        tidegate(&prefixed(10_000)),
        nginx(&pool, &locations),
    ];

    let limiters = [
        "TokenBucket=1000/s, 2000",
        "LeakyBucket=1000/s, 1000",
        "SlidingWindow=1000, 10s",
        "Quota=1000000, day",
        "ConcurrencyLimit=100",
    ];
    let each_limiter = |peer: Contender, make: &dyn Fn(&str) -> Contender| {
        let ours = limiters.iter().map(|limiter| {
            make(&format!("'{limiter}, header:X-Api-Key'"))
                .named(limiter.split('=').next().unwrap_or_default())
        });
        std::iter::once(peer).chain(ours).collect()
    };
    let zone = format!("{pool} limit_req_zone $http_x_api_key zone=keys:16m rate=1000r/s;");
    let limit_req = nginx(
        &zone,
        &format!("location / {{ limit_req zone=keys burst=2000 nodelay; {PROXY} }}"),
    )
    .named("nginx limit_req");
    let in_memory = each_limiter(limit_req, &|filter| tidegate(&one_route(upstream, filter)));
    let guards = ["AdaptiveLimit", "CircuitBreaker", "Retry"]
        .map(|filter| tidegate(&one_route(upstream, filter)).named(filter));
    let servers = format!("server 127.0.0.1:{upstream}; server 127.0.0.2:{upstream};");
    let nginx_with_fallback = nginx(
        &pool.replace(&format!("server 127.0.0.1:{upstream};"), &servers),
        &format!(
            "location / {{ {PROXY} error_page 502 504 = @fallback; }} location @fallback {{ return 503; }}"
        ),
    );
    let with_fallback = tidegate(&format!(
        "services: {{api: {{instances: ['http://127.0.0.1:{upstream}', 'http://127.0.0.2:{upstream}']}}}}
routes:
- {{id: fallback, uri: 'no://op', predicates: [Path=/fallback], filters: [SetStatus=503]}}
- id: api
  uri: lb://api
  predicates: [Path=/**]
  filters: [{{name: CircuitBreaker, args: {{name: api, fallbackUri: 'forward:/fallback'}}}}, Retry=1]"
    ));

    vec![
        Race::new(
            "Plain proxy",
            vec![
                plain_nginx(),
                haproxy(upstream),
                traefik(upstream, None),
                plain(),
            ],
        ),
        Race {
            header: browser_headers(),
            ..Race::new(
                "Plain proxy, a browser's headers",
                vec![plain_nginx(), haproxy(upstream), plain()],
            )
        },
        bucket("Redis token bucket, hot key", 1_000_000, 1_000_000, 1, 200),
        bucket("Redis token bucket, 10,000 keys", 100, 200, 10_000, 200),
        bucket("Refused flood", 10, 10, 1, 429),
        Race {
            path: "/service-%d/items",
            paths: 10_000,
            ..Race::new("10,000 routes", routes)
        },
        Race {
            keys: 10_000,
            ..Race::new("Each limiter in memory", in_memory)
        },
        Race {
            keys: 10_000,
            settle: Duration::from_secs(2),
            ..Race::new(
                "Each limiter in Redis",
                each_limiter(lua_bucket(1000, 2000), &in_redis),
            )
        },
        Race::new(
            "A service of two instances, with Retry and a fallback",
            vec![nginx_with_fallback, with_fallback],
        ),
        Race::new(
            "Guards",
            std::iter::once(plain().named("No filter"))
                .chain(guards)
                .collect(),
        ),
    ]
}
