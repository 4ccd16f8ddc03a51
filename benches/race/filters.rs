//! Each filter, beside what nginx does for the same job.

use crate::contender::{nginx, nginx_with, tidegate};
use crate::races::{PROXY, Race, one_route, pool};

const SECURE_HEADERS: &str = "add_header X-Xss-Protection '1 ; mode=block'; add_header Strict-Transport-Security max-age=631138519; \
    add_header X-Frame-Options DENY; add_header X-Content-Type-Options nosniff; add_header Referrer-Policy no-referrer; \
    add_header Content-Security-Policy \"default-src 'self' https:; font-src 'self' https: data:; img-src 'self' https: data:\"; \
    add_header X-Download-Options noopen; add_header X-Permitted-Cross-Domain-Policies none;";
const REDIRECT_WITH_VARIABLE: &str = "routes: [{uri: 'no://op', predicates: ['Path=/api/{rest}'], filters: ['RedirectTo=302, https://example.com/{rest}']}]";
const OWN_ERRORS: &str =
    "errors: {json: {code: '{status}', msg: '{message}', traceId: '{requestId}'}}";
const REFUSAL: &str = r#"location @refused { default_type application/json; return 429 '{"code":429,"msg":"Too Many Requests","traceId":"$request_id"}'; }"#;

pub fn races(upstream: u16) -> Vec<Race> {
    // nginx's settings for the whole server and for the location, and then the filters, each raced alone.
    let race = |name: &str, http: &str, location: &str, filters: &[&str]| {
        let helper = "location = /helper { internal; proxy_pass http://upstream; }";
        let peer = nginx(
            &format!("{} {http}", pool(upstream)),
            &format!("location / {{ {location} {PROXY} }} {helper}"),
        );
        let ours = filters.iter().map(|filter| {
            let name = filter
                .trim_start_matches("{name: ")
                .split(['=', ','])
                .next();
            let quote = if filter.starts_with('{') { "" } else { "'" };
            let filter = format!("{quote}{filter}{quote}")
                .replace("@UPSTREAM@", &format!("http://127.0.0.1:{upstream}"));
            tidegate(&one_route(upstream, &filter)).named(name.unwrap_or_default())
        });
        Race {
            path: "/api/items/%d?page=2&debug=1",
            paths: 1000,
            ..Race::new(name, std::iter::once(peer).chain(ours).collect())
        }
    };
    let with_setting = |name: &str, location: &str, setting: &str| {
        let mut race = race(name, "", location, &[]);
        race.contenders
            .push(tidegate(&(one_route(upstream, "") + setting)));
        race
    };
    let path_edits = [
        "StripPrefix=1",
        "PrefixPath=/v1",
        "SetPath=/users",
        r"RewritePath=/api/(?<rest>.*), /v2/$\{rest}",
        "SetRequestUri=@UPSTREAM@/users",
    ];
    let query_edits = [
        "AddRequestParameter=user, ann",
        "RemoveRequestParameter=debug",
        "RewriteRequestParameter=page, 1",
    ];
    let request_edits = [
        "AddRequestHeader=X-Env, prod",
        "AddRequestHeadersIfNotPresent=X-Color:blue, X-Size:large",
        "SetRequestHeader=X-Env, prod",
        "RemoveRequestHeader=Accept-Language",
        "MapRequestHeader=X-Api-Key, X-Key",
        "PreserveHostHeader",
        "SetRequestHostHeader=api.internal",
        "FallbackHeaders",
    ];
    let response_edits = [
        "AddResponseHeader=X-Served-By, edge",
        "SetResponseHeader=Cache-Control, no-store",
        "RemoveResponseHeader=Server",
        "RewriteResponseHeader=Server, [0-9.]+, x",
        "DedupeResponseHeader=Vary Server",
        "RewriteLocationResponseHeader=AS_IN_REQUEST",
        "SetStatus=200",
    ];
    let checks = [
        "IpFilter=127.0.0.0/8",
        "RequestSize=5MB",
        "RequestHeaderSize=8KB",
        "{name: ApiKey, args: {keys: [{name: ann, key: key-0}]}}",
    ];
    let springs_limiter = "{name: RequestRateLimiter, args: {redis-rate-limiter: {replenishRate: 1000000, burstCapacity: 1000000}}}";
    let cors = "spring.cloud.gateway.globalcors.cors-configurations: {'[/**]': {allowedOrigins: 'https://app.example.com', allowedMethods: GET}}";
    let compressed = |name: &str, accepted: &str| Race {
        header: format!("Accept-Encoding: {accepted}\r\n"),
        path: "/files/users.json",
        ..with_setting(
            &format!("{name} on 10 KiB"),
            "gzip on; gzip_types *;",
            "server.compression.enabled: true",
        )
    };
    // The same job is brotli at our level. nginx's gzip stays beside it, as what a client would get in its place.
    let mut brotli = compressed("brotli", "br, gzip");
    let location = format!(
        "location / {{ brotli on; brotli_comp_level 2; brotli_window 128k; brotli_types *; {PROXY} }}"
    );
    let with_module = nginx_with(
        &["ngx_http_brotli_filter_module"],
        &pool(upstream),
        &location,
    );
    brotli.contenders[0].name = "nginx, with gzip".to_owned();
    brotli
        .contenders
        .insert(0, with_module.named("nginx, with brotli"));
    vec![
        race(
            "Editing the path",
            "",
            "rewrite ^/api/(.*) /v2/$1 break;",
            &path_edits,
        ),
        race(
            "Editing the query",
            "",
            "set $args $args&user=ann;",
            &query_edits,
        ),
        race(
            "Editing request headers",
            "proxy_set_header X-Env prod;",
            "",
            &request_edits,
        ),
        race(
            "Editing response headers",
            "",
            "add_header X-Served-By edge;",
            &response_edits,
        ),
        race(
            "Browser-protecting headers",
            "",
            SECURE_HEADERS,
            &["SecureHeaders"],
        ),
        race(
            "Stamping an ID",
            "proxy_set_header X-Request-Id $request_id;",
            "",
            &["RequestId=snowflake"],
        ),
        race(
            "Checking the caller",
            "",
            "allow 127.0.0.0/8; deny all; if ($http_x_api_key != key-0) { return 401; }",
            &checks,
        ),
        race(
            "Spring's limiters",
            "limit_req_zone $binary_remote_addr zone=keys:1m rate=1000000r/s;",
            "limit_req zone=keys burst=1000000 nodelay;",
            &["RateLimit=1000000", springs_limiter],
        ),
        Race {
            header: "Authorization: Basic YW5uOmV4YW1wbGU=\r\n".to_owned(),
            ..race(
                "A password",
                "",
                "auth_basic users; auth_basic_user_file users;",
                &["{name: BasicAuth, args: {users: [{name: ann, password: example}]}}"],
            )
        },
        race(
            "A second call",
            "",
            "mirror /helper;",
            &["Mirror=@UPSTREAM@", "ForwardAuth=@UPSTREAM@/check"],
        ),
        race(
            "A cached answer",
            "proxy_cache_path cache keys_zone=cache:8m;",
            "proxy_cache cache; proxy_cache_valid 5m;",
            &["LocalResponseCache=5m, 64MB"],
        ),
        race("A fixed answer", "", "return 200 ok;", &["Respond=200, ok"]),
        Race {
            status: 302,
            ..race(
                "A fixed redirect",
                "",
                "return 302 https://example.com/new;",
                &["RedirectTo=302, https://example.com/new"],
            )
        },
        Race {
            status: 302,
            ..Race::new(
                "A redirect with a variable",
                vec![
                    nginx(
                        "",
                        "location ~ ^/api/(.*) { return 302 https://example.com/$1; }",
                    ),
                    tidegate(REDIRECT_WITH_VARIABLE),
                ],
            )
        },
        Race {
            status: 429,
            ..Race::new(
                "A refusal with a body of your own",
                vec![
                    nginx(
                        &format!(
                            "{} limit_req_zone $binary_remote_addr zone=keys:1m rate=10r/s;",
                            pool(upstream)
                        ),
                        &format!(
                            "location / {{ limit_req zone=keys; limit_req_log_level info; error_page 503 = @refused; {PROXY} }} {REFUSAL}"
                        ),
                    ),
                    tidegate(&(one_route(upstream, "TokenBucket=10/s") + OWN_ERRORS)),
                ],
            )
        },
        Race {
            upload: 10 << 10,
            ..race(
                "Holding a 10 KiB upload",
                "",
                "client_body_buffer_size 64k;",
                &["CacheRequestBody", "Retry=1, BAD_GATEWAY, POST"],
            )
        },
        Race {
            header: "Origin: https://app.example.com\r\n".to_owned(),
            ..with_setting(
                "CORS",
                "add_header Access-Control-Allow-Origin $http_origin; add_header Vary Origin;",
                cors,
            )
        },
        compressed("gzip", "gzip"),
        brotli,
        compressed("zstd, beside nginx's gzip,", "zstd, gzip"),
    ]
}
