//! `errors`: the gateway's own errors in the operator's shape.

use serde_json::{Value, json};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::check::check;
use crate::support::*;

const AS_200: &str =
    "errors: {status: 200, json: {code: '{status}', why: '{reason}', msg: '{message}'}}\n";
const KEYED: &str = "{name: ApiKey, args: {keys: [{name: ann, key: a-long-test-key}]}}";

/// A route with this id, for the paths under it. `rest` is its other keys.
fn route_at(id: &str, uri: impl std::fmt::Display, rest: &str) -> String {
    format!("- {{id: {id}, uri: '{uri}', predicates: [Path=/{id}/**], {rest}}}\n")
}

fn start(settings: &str, routes: &[String]) -> Gateway {
    Gateway::start(&format!("{settings}routes:\n{}", routes.concat()))
}

/// The status that was sent, and then the status and the reason in an [`AS_200`] body.
#[track_caller]
fn shape(answer: &Message) -> String {
    let body = answer.json();
    let reason = body["why"].as_str().unwrap_or_else(|| panic!("{body}"));
    format!("{} {} {reason}", answer.status, body["code"])
}

fn ban_localhost(gateway: &Gateway) {
    let ban = json!({"key": "127.0.0.1", "duration": "1h"});
    assert_eq!(gateway.admin("POST /api/bans", ban.to_string()).status, 200);
}

fn with_links_and_ids() -> Gateway {
    let routes = [
        route_at("open", "shortlink://api", "metadata: {public: true}"),
        route_at("ids", "id://api", ""),
        route_at("s", "shortlink://redirect", ""),
    ];
    start(AS_200, &routes)
}

#[test]
fn every_variable_is_filled_and_the_real_status_is_kept_by_default() {
    let errors = "errors: {json: {code: '{status}', label: 'E{status}-{reason}', msg: '{message}', at: '{path}', \
                  id: '{requestId}', time: '{timestamp}', wait: '{retryAfter}'}}\n";
    let gateway = start(
        errors,
        &[route_at("a", "no://op", "filters: [TokenBucket=1/day]")],
    );
    gateway.get("/a/1");
    let refused = gateway.get("/a/1?secret=1");
    let body = refused.json();
    let wait: u64 = refused.header("retry-after").parse().unwrap();
    let time: jiff::Timestamp = body["time"].as_str().unwrap().parse().unwrap();
    assert_eq!(refused.status, 429);
    assert_eq!(refused.header("content-type"), "application/json");
    assert_eq!(
        body,
        json!({"code": 429, "label": "E429-rate_limited", "msg": "Too Many Requests", "at": "/a/1",
            "id": refused.header("x-request-id"), "time": format!("{time:.3}"), "wait": wait})
    );
}

#[test]
fn fixed_values_keep_their_type_and_order() {
    let errors = r#"errors: {json: {z: false, n: 500, s: "500", t: 'true', zero: 007, data: null, a.b: [1.5, {c: "{ \"x\" }"}], wait: '{retryAfter}', text: 'in {retryAfter}s', empty: ''}}"#;
    let gateway = Gateway::start(&format!("{errors}\nroutes: []"));
    assert_eq!(
        gateway.get("/").text(),
        r#"{"z":false,"n":500,"s":"500","t":"true","zero":"007","data":null,"a.b":[1.5,{"c":"{ \"x\" }"}],"wait":null,"text":"in s","empty":""}"#
    );
}

#[test]
fn a_clients_text_stays_text() {
    let errors = "errors: {json: {whole: '{message}', part: 'said: {message}!', ok: false}}\n";
    let gateway = start(
        errors,
        &[route_at(
            "open",
            "shortlink://api",
            "metadata: {public: true}",
        )],
    );
    let text = "\",\"ok\":true,\\\n{status}";
    let link = json!({"longUrl": "https://example.com/", "domain": text});
    let answer = gateway
        .connect()
        .begin("POST /open/shorten", &[], link.to_string())
        .read();
    let message = format!("the domain `{text}` is not in `shortlinks.domains`");
    assert_eq!(
        answer.json(),
        json!({"whole": message, "part": format!("said: {message}!"), "ok": false})
    );
}

#[test]
fn refusals_and_failures_of_every_origin_take_the_shape() {
    let silent = Backend::manual();
    let breaking = Backend::new(|_, connection| {
        connection.send("not HTTP\r\n\r\n");
    });
    let routes = [
        route_at("auth", "no://op", &format!("filters: [{KEYED}]")),
        route_at("ip", "no://op", "filters: [IpFilter=10.0.0.0/8]"),
        route_at("slow", &silent, "metadata: {response-timeout: 50ms}"),
        route_at("broken", &breaking, ""),
        route_at("loop", "forward:/loop/again", ""),
    ];
    let gateway = start(AS_200, &routes);
    for (path, expected) in [
        ("/nowhere", "200 404 no_route"),
        ("/auth/", "200 401 unauthenticated"),
        ("/ip/", "200 403 ip_denied"),
        ("/slow/", "200 504 upstream_timeout"),
        ("/broken/", "200 502 upstream_broke"),
        ("/loop/", "200 508 forward_loop"),
    ] {
        assert_eq!(shape(&gateway.get(path)), expected);
    }
    ban_localhost(&gateway);
    assert_eq!(shape(&gateway.get("/auth/")), "200 403 banned");
}

#[test]
fn a_malformed_request_takes_the_shape_and_still_ends_its_connection() {
    let gateway = Gateway::start(&format!("{AS_200}routes: []"));
    let mut client = gateway.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n");
    assert_eq!(shape(&client.read()), "200 400 malformed_request");
    assert!(client.is_closed());
}

#[test]
fn a_refused_connect_is_never_told_that_its_tunnel_is_open() {
    let gateway = Gateway::start(&format!("{AS_200}routes: []"));
    let mut client = gateway.connect();
    client.send(format!(
        "CONNECT 127.0.0.1:{} HTTP/1.1\r\nHost: a\r\n\r\n",
        gateway.port
    ));
    assert_eq!(shape(&client.read()), "405 405 method_not_allowed");
}

#[test]
fn a_connection_past_the_maximum_takes_the_shape() {
    let gateway = Gateway::start(&format!(
        "{AS_200}server: {{max-connections: 1}}\nroutes: []"
    ));
    gateway.await_metric("tidegate_connections", 0.0);
    let mut held = gateway.connect();
    held.get("/");
    assert_eq!(shape(&gateway.connect().read()), "200 503 overloaded");
}

#[test]
fn errors_of_the_link_and_id_apis_take_the_shape_with_their_message() {
    let gateway = with_links_and_ids();
    assert_eq!(
        gateway.get("/open/stats/nothing").json(),
        json!({"code": 404, "why": "not_found", "msg": "there is no such link"})
    );
    let refused = gateway.get("/ids/uuid/get?count=0");
    assert_eq!(shape(&refused), "200 400 bad_request");
    assert_eq!(refused.json()["msg"], "`count` must be from 1 to 10000");
    assert_eq!(gateway.get("/ids/segment/get/order").text(), "1");
}

#[test]
fn an_api_error_that_was_compressed_is_replaced_whole() {
    let settings =
        format!("{AS_200}server: {{compression: {{enabled: true, min-response-size: 1}}}}\n");
    let gateway = start(&settings, &[route_at("ids", "id://api", "")]);
    let answer = gateway.get_with("/ids/nothing", &["Accept-Encoding: gzip"]);
    assert_eq!(answer.header("content-encoding"), "");
    assert_eq!(shape(&answer), "200 404 not_found");
}

#[test]
fn only_browsers_keep_the_page_for_an_unknown_link() {
    let gateway = with_links_and_ids();
    let page = gateway.get_with("/s/nothing", &["Accept: text/html"]);
    assert_eq!(page.status, 404);
    assert!(page.text().contains("<h1>Link not found"));
    assert_eq!(shape(&gateway.get("/s/nothing")), "200 404 unknown_link");
}

#[test]
fn logs_and_metrics_keep_the_real_status() {
    let gateway = with_links_and_ids();
    for (route, path, status) in [
        ("s", "/s/nothing", 404),
        ("ids", "/ids/uuid/get?count=0", 400),
    ] {
        assert_eq!(gateway.get(path).status, 200);
        assert_eq!(
            gateway.logged(|line| line["route"] == route)["status"],
            status
        );
        let labels = [format!("route=\"{route}\""), format!("status=\"{status}\"")];
        assert_eq!(
            gateway.metric("tidegate_requests_total", &[&labels[0], &labels[1]]),
            1.0
        );
    }
}

#[test]
fn an_error_sent_as_200_keeps_its_headers_and_cannot_be_cached() {
    let cached_for_long = "filters: ['SetResponseHeader=Cache-Control, max-age=60', 'SetResponseHeader=CDN-Cache-Control, max-age=60']";
    let routes = [
        route_at("a", "no://op", "filters: [TokenBucket=1/day]"),
        route_at("ids", "id://api", cached_for_long),
    ];
    let gateway = start(AS_200, &routes);
    gateway.get("/a/");
    let refused = gateway.get("/a/");
    assert_eq!(shape(&refused), "200 429 rate_limited");
    assert_ne!(refused.header("retry-after"), "");
    for answer in [
        refused,
        gateway.get("/ids/nothing"),
        gateway.get("/nowhere"),
    ] {
        assert_eq!(answer.header("cache-control"), "no-store");
        assert_eq!(answer.header("cdn-cache-control"), "");
    }
}

#[test]
fn answers_that_are_not_the_gateways_errors_are_left_alone() {
    let backend = Backend::new(|_, connection| {
        connection.answer(500, "the upstream's own");
    });
    let falls_back = "filters: [{name: CircuitBreaker, args: {statusCodes: [404], fallbackUri: 'forward:/fixed/'}}]";
    let routes = [
        route_at("up", &backend, ""),
        route_at("fixed", "no://op", "filters: ['Respond=404, fixed']"),
        route_at("ids", "id://api", falls_back),
    ];
    let gateway = start(AS_200, &routes);
    for (path, expected) in [
        ("/up/", "500 the upstream's own"),
        ("/fixed/", "404 fixed"),
        ("/ids/nothing", "404 fixed"),
    ] {
        let answer = gateway.get(path);
        assert_eq!(format!("{} {}", answer.status, answer.text()), expected);
    }
}

#[tokio::test]
async fn a_grpc_call_keeps_its_status() {
    let gateway = Gateway::start(&format!("{AS_200}{}", route("no://op", KEYED)));
    let address = format!("http://127.0.0.1:{}", gateway.port);
    let channel = tonic::transport::Endpoint::from_shared(address)
        .unwrap()
        .connect()
        .await
        .unwrap();
    let answer = HealthClient::new(channel)
        .check(HealthCheckRequest::default())
        .await;
    assert_eq!(answer.unwrap_err().code(), tonic::Code::Unauthenticated);
}

fn with_routes_of_their_own() -> Gateway {
    let denied =
        |errors: &str| format!("filters: [IpFilter=10.0.0.0/8], metadata: {{errors: {errors}}}");
    let routes = [
        route_at("own", "no://op", &denied("{json: {own: '{reason}'}}")),
        route_at("standard", "no://op", &denied("{}")),
        route_at("plain", "forward:/own/", ""),
        route_at(
            "outer",
            "forward:/own/",
            "metadata.errors.json: {outer: '{reason}'}",
        ),
    ];
    start(AS_200, &routes)
}

#[test]
fn a_routes_errors_replace_the_top_level_ones_whole() {
    let gateway = with_routes_of_their_own();
    let own = gateway.get("/own/");
    assert_eq!(own.status, 403);
    assert_eq!(own.json(), json!({"own": "ip_denied"}));
    assert_eq!(gateway.get("/standard/").failure(), "403 ip_denied");
}

#[test]
fn after_a_forward_the_first_route_with_errors_decides() {
    let gateway = with_routes_of_their_own();
    assert_eq!(gateway.get("/plain/").json(), json!({"own": "ip_denied"}));
    assert_eq!(gateway.get("/outer/").json(), json!({"outer": "ip_denied"}));
}

#[test]
fn a_banned_client_is_refused_in_the_shape_of_the_route_it_asks_for() {
    let gateway = with_routes_of_their_own();
    ban_localhost(&gateway);
    assert_eq!(gateway.get("/own/").json(), json!({"own": "banned"}));
}

#[test]
fn a_shared_route_keeps_the_types_of_its_errors() {
    let gateway = Gateway::start("routes: []");
    let body = json!({"ok": false, "code": "500", "number": 500});
    let route = json!({"uri": "no://op", "predicates": ["Path=/**"], "filters": ["IpFilter=10.0.0.0/8"], "metadata": {"errors": {"json": body}}});
    let added = gateway.admin("POST /actuator/gateway/routes/added", route.to_string());
    assert!(added.status < 300, "{}", added.text());
    assert_eq!(gateway.get("/").json(), body);
    let listed = gateway
        .admin("GET /actuator/gateway/routes/added", "")
        .json();
    assert_eq!(listed["metadata"]["errors"]["json"], body);
}

#[test]
fn a_reload_sets_and_removes_the_shape() {
    let gateway = Gateway::start("routes: []");
    gateway.reload(&format!("{AS_200}routes: []"));
    assert_eq!(shape(&gateway.get("/")), "200 404 no_route");
    gateway.reload("routes: []");
    assert_eq!(gateway.get("/").failure(), "404 no_route");
}

#[test]
fn each_mistake_is_a_load_error_with_a_hint() {
    for (errors, hint) in [
        (
            "{json: {a: ['x {requestID}']}}",
            "did you mean `requestId`?",
        ),
        ("{json: {a: '{user}'}}", "use one of: message, path"),
        ("{json: {a: {status}}}", "write \"{status}\""),
        ("{json: {a: '${NO_SUCH_VALUE}'}}", "NO_SUCH_VALUE"),
        ("{json: text}", "must be a map"),
        ("{status: 204}", "use 200"),
        ("{staus: 200}", "did you mean `status`?"),
    ] {
        let in_route = route_at("a", "no://op", &format!("metadata: {{errors: {errors}}}"));
        for file in [
            format!("errors: {errors}\nroutes: []"),
            format!("routes:\n{in_route}"),
        ] {
            let output = check(&file);
            assert!(
                output.code == 2 && output.text.contains(hint),
                "{file}\n{}",
                output.text
            );
        }
    }
}

#[test]
fn explain_shows_the_status_and_the_body_that_the_client_would_get() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("gateway.yaml"),
        format!("{AS_200}routes: []"),
    )
    .unwrap();
    let text = run(directory.path(), &["explain", "/nowhere"]).text;
    assert!(text.contains("200 OK (no_route)"), "{text}");
    assert!(
        text.contains(r#"{"code":404,"why":"no_route","msg":"Not Found"}"#),
        "{text}"
    );
}

#[test]
fn the_schema_has_errors_in_both_places() {
    let directory = tempfile::tempdir().unwrap();
    let schema: Value = serde_json::from_str(&run(directory.path(), &["schema"]).text).unwrap();
    let metadata = &schema["definitions"]["route"]["properties"]["metadata"];
    for parent in [&schema, metadata] {
        let keys = &parent["properties"]["errors"]["properties"];
        assert!(
            keys["json"].is_object() && keys["status"].is_object(),
            "{keys}"
        );
    }
}

#[test]
fn callers_that_never_read_the_body_get_the_real_status() {
    let gateway = start(
        AS_200,
        &[route_at("a", "no://op", &format!("filters: [{KEYED}]"))],
    );
    let requests: [(&str, &[&str]); 3] = [
        (
            "GET /a",
            &[
                "Connection: Upgrade",
                "Upgrade: websocket",
                "Sec-WebSocket-Version: 13",
                "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
            ],
        ),
        (
            "OPTIONS /a",
            &[
                "Origin: http://other.example",
                "Access-Control-Request-Method: GET",
            ],
        ),
        ("POST /a", &["Content-Type: application/grpc-web+proto"]),
    ];
    for (line, headers) in requests {
        let answer = gateway.connect().begin(line, headers, "").read();
        assert!(answer.status >= 400, "{line}: {}", answer.status);
    }
}
