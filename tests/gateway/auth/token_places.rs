//! Tokens in cookies and queries, and writes from other sites.

use super::*;

fn token() -> String {
    ann_with(json!({})).replace("Authorization: Bearer ", "")
}

#[test]
fn a_token_is_taken_from_the_first_place_that_has_one() {
    let backend = Backend::obedient();
    let args = "token: 'header:Authorization|header:X-Token|cookie:at|query:access_token', optional: true, principal-header: X-User";
    let gateway = Gateway::start(&route(&backend, &jwt(args)));
    let token = token();
    let caller = |target: &str, headers: &[&str]| match gateway.get_with(target, headers).status {
        200 => backend.last().header("x-user"),
        status => status.to_string(),
    };
    let cookie = format!("Cookie: a=b; at={token}");
    assert_eq!(caller("/", &[&cookie]), "ann");
    assert_eq!(caller("/", &[&format!("X-Token: {token}")]), "ann");
    assert_eq!(caller("/", &[&cookie, "Authorization: Basic YTpi"]), "ann");
    assert_eq!(caller("/", &[&cookie, "Authorization: Bearer bad"]), "401");
    assert_eq!(caller("/", &[&cookie, "Cookie: at=other"]), "401");
    assert_eq!(caller("/?access_token=bad", &[]), "401");
    assert_eq!(caller("/", &["Cookie: at=", "X-User: root"]), "");

    assert_eq!(
        caller(&format!("/events?a=%20&access_token={token}&b"), &[]),
        "ann"
    );
    assert_eq!(backend.last().target(), "/events?a=%20&b");
    assert_eq!(
        backend.last().header("authorization"),
        format!("Bearer {token}")
    );
    let line = gateway.logged(|line| line["path"] == "/events").to_string();
    assert!(!line.contains(&token) && !gateway.log().contains(&token));

    let shown = run(gateway.directory.path(), &["config"]).text;
    assert!(
        shown.contains("token: header:Authorization") && !shown.contains(SECRET),
        "{shown}"
    );
    assert_refused(&route("no://op", &jwt("token: ip")), "must name a header");
}

#[test]
fn a_cookie_does_not_open_the_route_to_other_sites() {
    let backend = Backend::obedient();
    let filter =
        jwt("token: 'header:Authorization|cookie:at', trusted-origins: 'https://Named.test:443/'");
    let cors = |origins| {
        format!("metadata: {{cors: {{{origins}, allowedMethods: '*', allowCredentials: true}}}}")
    };
    let gateway = Gateway::start(&format!(
        "routes:
- {{uri: 'forward:/plain', predicates: [Path=/forwarded]}}
- {{uri: '{backend}', predicates: [Path=/plain], filters: [{filter}]}}
- {{uri: '{backend}', predicates: [Path=/cors], filters: [{filter}], {}}}
- {{uri: '{backend}', predicates: [Path=/any], filters: [{filter}], {}}}",
        cors("allowedOriginPatterns: 'https://*.app.test'"),
        cors("allowedOriginPatterns: '*'"),
    ));
    let cookie = format!("Cookie: at={}", token());
    let cross = "Sec-Fetch-Site: cross-site";
    let other = "Origin: https://other.test";
    let upgrade =
        "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: MDEyMzQ1Njc4OWFiY2RlZg==";
    let cases: [(&str, &[&str], bool); 15] = [
        ("POST /plain", &[], true),
        (
            "POST /plain",
            &["Sec-Fetch-Site: same-origin", "Origin: https://outer.test"],
            true,
        ),
        ("POST /plain", &["Origin: http://gateway.test"], true),
        ("POST /plain", &[cross, "Origin: https://named.test"], true),
        ("POST /plain", &[cross, other, &ann_with(json!({}))], true),
        ("GET /plain", &[cross, other], true),
        ("PUT /cors", &[cross, "Origin: https://a.app.test"], true),
        ("POST /plain", &[cross], false),
        (
            "POST /plain",
            &["Sec-Fetch-Site: same-site", "Origin: http://a.gateway.test"],
            false,
        ),
        ("DELETE /plain", &[other], false),
        ("POST /plain", &["Origin: null"], false),
        (
            "POST /plain",
            &[other, "X-Forwarded-Host: other.test"],
            false,
        ),
        ("GET /plain", &[other, upgrade], false),
        ("POST /forwarded", &[other], false),
        ("POST /any", &[cross, other], false),
    ];
    for (request, headers, passes) in cases {
        let response = send(&gateway, request, &[&[&*cookie], headers].concat());
        if passes {
            assert_eq!(response.status, 200, "{request} {headers:?}");
        } else {
            assert_eq!(
                response.failure(),
                "403 cross_site",
                "{request} {headers:?}"
            );
        }
    }
}
