//! CORS as browsers, proxies and backends really meet it.

use crate::support::*;

const ORIGIN: &str = "Origin: https://app.test";
const PREFLIGHT: [&str; 2] = [ORIGIN, "Access-Control-Request-Method: GET"];

/// `settings` go into `globalcors`, and `policy` beside the allowed origin.
fn with_cors(settings: &str, policy: &str, rest: &str) -> Gateway {
    let entries = format!("{{'[/**]': {{allowedOrigins: 'https://app.test', {policy}}}}}");
    Gateway::start(&format!(
        "spring.cloud.gateway.globalcors: {{cors-configurations: {entries}, {settings}}}\n{rest}"
    ))
}

fn preflight(gateway: &Gateway, more: &[&str]) -> Message {
    gateway
        .connect()
        .begin("OPTIONS /", &[&PREFLIGHT, more].concat(), "")
        .read()
}

#[test]
fn the_global_settings_can_answer_a_preflight_that_matches_no_route() {
    let routes = route("no://op", "").replace("Path=/**", "'Header=X-Version, v2'");
    let answering = with_cors("add-to-simple-url-handler-mapping: true", "", &routes);
    let answer = preflight(&answering, &[]);
    assert_eq!(
        (
            answer.status,
            &*answer.header("access-control-allow-origin")
        ),
        (200, "https://app.test")
    );
    assert_eq!(answering.get_with("/", &[ORIGIN]).status, 404);
    assert_eq!(preflight(&with_cors("", "", &routes), &[]).status, 404);
}

#[test]
fn the_headers_that_a_backend_exposes_stay_unless_the_settings_name_their_own() {
    let backend = Backend::new(|_, connection| {
        _ = connection.send("HTTP/1.1 204 \r\nAccess-Control-Expose-Headers: X-Total\r\n\r\n")
    });
    for (policy, exposed) in [("", "X-Total"), ("exposedHeaders: X-Ours", "X-Ours")] {
        let answer = with_cors("", policy, &route(&backend, "")).get_with("/", &[ORIGIN]);
        assert_eq!(answer.header("access-control-expose-headers"), exposed);
    }
}

#[test]
fn the_private_network_is_opened_only_if_that_is_allowed() {
    for (policy, allowed) in [("allowPrivateNetwork: true", "true"), ("", "")] {
        let gateway = with_cors("", policy, &route("no://op", ""));
        let answer = preflight(&gateway, &["Access-Control-Request-Private-Network: true"]);
        assert_eq!(
            answer.header("access-control-allow-private-network"),
            allowed
        );
    }
}

#[test]
fn a_site_is_its_own_origin_behind_a_trusted_proxy_that_changes_the_host() {
    let post = |gateway: &Gateway, origin: &str, forwarded: &[&str]| {
        gateway
            .connect()
            .begin(
                "POST /",
                &[&[&*format!("Origin: {origin}")], forwarded].concat(),
                "",
            )
            .read()
            .status
    };
    let trusting = with_cors(
        "",
        "",
        &format!(
            "server.trusted-proxies: [127.0.0.1]\n{}",
            route("no://op", "")
        ),
    );
    let forwarded = ["X-Forwarded-Host: shop.test", "X-Forwarded-Proto: https"];
    assert_eq!(post(&trusting, "https://shop.test", &forwarded), 200);
    assert_eq!(
        post(
            &trusting,
            "https://shop.test:8443",
            &[forwarded[0], "X-Forwarded-Port: 8443"]
        ),
        200
    );
    assert_eq!(
        post(
            &trusting,
            "https://shop.test",
            &["Forwarded: for=a;host=\"shop.test\";proto=https"]
        ),
        200
    );
    assert_eq!(post(&trusting, "http://shop.test", &forwarded), 403);
    assert_eq!(post(&trusting, "https://shop.test:8443", &forwarded), 403);
    assert_eq!(
        post(
            &with_cors("", "", &route("no://op", "")),
            "https://shop.test",
            &forwarded
        ),
        403
    );
}

#[test]
fn with_no_cors_settings_a_preflight_meets_the_routes_filters_like_any_request() {
    let backend = Backend::saying("");
    let guarded = route(
        &backend,
        "{name: Jwt, args: {secret: a secret of at least thirty-two bytes}}",
    );
    assert_eq!(preflight(&Gateway::start(&guarded), &[]).status, 401);
    assert_eq!(preflight(&with_cors("", "", &guarded), &[]).status, 200);
    assert!(backend.seen().is_empty());
    preflight(&Gateway::start(&route(&backend, "")), &[]);
    assert!(backend.last().first_line.starts_with("OPTIONS"));
}
