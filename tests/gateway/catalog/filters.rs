//! The filters that edit, refuse or redirect a message.

use super::answering;
use crate::support::*;

#[test]
fn request_filters_edit_the_query_and_headers_and_variables_stay_text() {
    let backend = Backend::obedient();
    let filters = "'AddRequestParameter=who, {v}', RemoveRequestParameter=drop, 'RewriteRequestParameter=c, x y', 'RewriteRequestParameter=absent, 1',
    'MapRequestHeader=X-Old, X-New', 'AddRequestHeadersIfNotPresent=X-A:1, X-A:2, X-Old:3', 'SetRequestHostHeader=inner.test', CacheRequestBody";
    let gateway = Gateway::start(&route(&backend, filters).replace("Path=/**", "'Path=/{v}'"));
    gateway
        .connect()
        .begin(
            "POST /a%26b=c?k=%7e+&dr%6fp=1&c=1&c=2",
            &["X-Old: v", "Transfer-Encoding: chunked"],
            "2\r\nhi\r\n0\r\n\r\n",
        )
        .read();
    let seen = backend.last();
    assert_eq!(seen.target(), "/a%26b=c?k=%7e+&who=a%26b%3Dc&c=x%20y");
    assert_eq!(
        ["x-new", "x-a", "x-old", "host", "content-length"].map(|name| seen.header(name)),
        ["v", "1|2", "v", "inner.test", "2"]
    );
}

#[test]
fn response_filters_edit_the_status_headers_and_json() {
    let lines = "Location: https://inner:8443/v2/a\r\nX-U: a?password=1&b\r\nX-D: 1\r\nX-D: 2\r\nX-D: 1\r\nX-Frame-Options: SAMEORIGIN\r\nContent-Type: application/json\r\n";
    let backend = answering(
        lines,
        r#"{"z":1.10,"password":1,"a":[{"p\u0061ssword":2,"n":123456789012345678901}]}"#,
    );
    let filters = "RewriteLocationResponseHeader, 'RewriteResponseHeader=X-U, password=[^&]+, password=*', 'DedupeResponseHeader=X-D, RETAIN_UNIQUE',
    SetStatus=ACCEPTED, {name: SecureHeaders, args: {disable: x-download-options}}, 'RemoveJsonAttributesResponseBody=password, true'";
    let gateway = Gateway::start(&route(&backend, filters));
    let answer = gateway.get("/a");
    assert_eq!(
        (answer.status, &*answer.text()),
        (202, r#"{"z":1.10,"a":[{"n":123456789012345678901}]}"#)
    );
    let names = [
        "location",
        "x-u",
        "x-d",
        "x-frame-options",
        "x-content-type-options",
        "x-download-options",
    ];
    assert_eq!(
        names.map(|name| answer.header(name)),
        [
            "https://gateway.test/a",
            "a?password=*&b",
            "1|2",
            "SAMEORIGIN",
            "nosniff",
            ""
        ]
    );
}

#[test]
fn malformed_json_is_not_passed_on_with_its_attributes() {
    let backend = answering("Content-Type: application/json\r\n", r#"{"password":"#);
    let gateway = Gateway::start(&route(
        &backend,
        "'RemoveJsonAttributesResponseBody=password, true'",
    ));
    assert_eq!(gateway.get("/").failure(), "502 upstream_broke");
}

#[test]
fn an_oversized_body_is_refused_chunked_or_not() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(&backend, "RequestSize=1KB"));
    let post =
        |headers: &[&str], body: String| gateway.connect().begin("POST /", headers, body).read();
    assert_eq!(post(&[], "x".repeat(1024)).status, 200);
    assert!(
        post(&[], "x".repeat(2000))
            .header("errormessage")
            .ends_with("is 2.0 kB where permissible limit is 1.0 kB")
    );
    assert_eq!(
        post(
            &["Transfer-Encoding: chunked"],
            format!("401\r\n{}\r\n0\r\n\r\n", "x".repeat(1025))
        )
        .failure(),
        "413 body_too_large"
    );
    assert_eq!(backend.seen().len(), 1);
}

#[test]
fn an_oversized_header_is_refused() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(&backend, "RequestHeaderSize=40"));
    let line = format!("X-A: {}", "x".repeat(38));
    assert_eq!(gateway.get_with("/", &[&line]).status, 431);
    assert_eq!(backend.seen().len(), 0);
}

#[test]
fn a_redirect_adds_the_query_before_the_fragment() {
    let gateway = Gateway::start(&route(
        "no://op",
        "'RedirectTo=301, https://example.com/?a#top, true'",
    ));
    assert_eq!(
        gateway.get("/?b=1").header("location"),
        "https://example.com/?a&b=1#top"
    );
}

#[test]
fn a_set_uri_escapes_its_variables_and_comes_after_the_other_filters() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(
        &route(
            "no://op",
            &format!("'SetRequestUri={backend}/u/{{v}}?q={{v}}', 'AddRequestHeader=X-A, 1'"),
        )
        .replace("Path=/**", "'Path=/{v}'"),
    );
    gateway.get("/a&b");
    assert_eq!(
        (backend.last().target(), &*backend.last().header("x-a")),
        ("/u/a&b?q=a%26b", "1")
    );
}

#[test]
fn a_header_sends_a_request_only_to_an_allowed_host() {
    let backend = Backend::obedient();
    let gateway = Gateway::start(&route(
        "no://op",
        &format!(
            "'RequestHeaderToRequestUri=X-To, 127.0.0.1:{}'",
            backend.port
        ),
    ));
    assert_eq!(
        gateway
            .get_with("/", &[&format!("X-To: {backend}/201")])
            .status,
        201
    );
    assert_eq!(
        gateway
            .get_with("/", &[&format!("X-To: {}/", Backend::obedient())])
            .failure(),
        "403 forbidden"
    );
}

#[test]
fn cors_answers_preflights_and_marks_answers_and_refusals_once() {
    let backend = answering("Access-Control-Allow-Origin: *\r\n", "");
    let policy = "{allowedOriginPatterns: 'https://*.example.com:[*]', allowedMethods: [PUT], allowedHeaders: '*', allowCredentials: true}";
    let routes = route(&backend, "TokenBucket=1/day").replace("Path=/**", "Method=PUT");
    let gateway = Gateway::start(&format!(
        "spring.cloud.gateway.globalcors.cors-configurations: {{'[/**]': {policy}}}\n{routes}"
    ));
    let call = |method: &str, origin: &str| {
        let lines = [
            &*format!("Origin: {origin}"),
            "Access-Control-Request-Method: PUT",
            "Access-Control-Request-Headers: x-a",
        ];
        let answer = gateway
            .connect()
            .begin(&format!("{method} /a"), &lines, "")
            .read();
        format!(
            "{} {} {}",
            answer.status,
            answer.header("access-control-allow-origin"),
            answer.header("access-control-allow-headers")
        )
    };
    let ours = "https://a.example.com:8";
    assert_eq!(
        [call("OPTIONS", ours), call("PUT", ours), call("PUT", ours)],
        [
            format!("200 {ours} x-a"),
            format!("200 {ours} "),
            format!("429 {ours} ")
        ]
    );
    assert_eq!(
        (
            &*call("PUT", "https://a.example.com.evil.test"),
            backend.seen().len()
        ),
        ("403  ", 1)
    );
}

/// Responds with the body of the request as JSON. For `/stall` it promises one byte more.
fn echoing_json() -> Backend {
    Backend::new(|request, connection| {
        let body = request.text();
        let missing = usize::from(request.target() == "/stall");
        let length = body.len() + missing;
        connection.send(format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        ));
    })
}

#[test]
fn json_attributes_are_removed_from_a_top_level_array() {
    let gateway = Gateway::start(&route(
        echoing_json(),
        "RemoveJsonAttributesResponseBody=password",
    ));
    let post = |body: &str| gateway.connect().begin("POST /", &[], body).read();
    for (given, cleaned) in [
        (r#"[{"password":"p"}]"#, "[{}]"),
        (
            r#" [ 1 , [ { "password" : [1] , "a" : "]," , "password" : 2 } ] , { } , [ ] ] "#,
            r#"[1,[{"a":"],"}],{},[]]"#,
        ),
        (
            r#"{"a":[{"password":1}],"password":null,"b":-1e3}"#,
            r#"{"a":[{"password":1}],"b":-1e3}"#,
        ),
        ("7", "7"),
    ] {
        assert_eq!(post(given).text(), cleaned);
    }
    assert_eq!(post(&("[".repeat(99) + &"]".repeat(99))).status, 502);
}

#[test]
fn json_that_stalls_is_given_up_at_the_response_timeout() {
    let routes = route(echoing_json(), "RemoveJsonAttributesResponseBody=password");
    let gateway = Gateway::start(&format!("httpclient.response-timeout: 200ms\n{routes}"));
    let response = gateway.connect().begin("POST /stall", &[], "{}").read();
    assert_eq!(response.failure(), "504 upstream_timeout");
}
