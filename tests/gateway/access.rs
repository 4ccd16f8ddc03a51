//! Named tokens, the log of changes, and the calls that the dashboard reads.

use serde_json::json;

use crate::support::*;

const TOKENS: &str = "admin.tokens: {ann: {token: for-links, access: links}, bob: {token: for-reading, access: read-only}}\n";

fn call_as(gateway: &Gateway, token: &str, call: &str, body: &str) -> Message {
    let headers = [
        &*format!("Authorization: Bearer {token}"),
        "Content-Type: application/json",
    ];
    Connection::to(gateway.admin_port)
        .begin(call, &headers, body)
        .read()
}

fn limited_route() -> String {
    route("no://op", "'TokenBucket=1/h, 1, header:X-Key'")
}

fn with_tokens() -> Gateway {
    Gateway::start(&format!("{TOKENS}{}", limited_route()))
}

#[test]
fn a_named_token_reaches_only_its_calls() {
    let gateway = with_tokens();
    let described = gateway.admin("GET /openapi.json", "").json();
    for (path, calls) in described["paths"].as_object().unwrap() {
        for (method, call) in calls
            .as_object()
            .unwrap()
            .iter()
            .filter(|(_, call)| call["security"].is_array())
        {
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let is_refused = |token| call_as(&gateway, token, &request, "").status == 403;
            assert_eq!(
                call_as(&gateway, "wrong", &request, "").status,
                401,
                "{request}"
            );
            assert_eq!(
                is_refused("for-links"),
                call["tags"][0] != "links" && path != "/api/whoami",
                "{request}"
            );
            assert_eq!(
                is_refused("for-reading"),
                (method != "get"
                    && !["/api/explain", "/api/clients/lookup"].contains(&path.as_str()))
                    || path.contains("/get/"),
                "{request}"
            );
        }
    }
}

#[test]
fn the_calls_that_are_not_listed_check_the_token_too() {
    let gateway = with_tokens();
    let status = |token, call| call_as(&gateway, token, call, "").status;
    assert_eq!(status("wrong", "GET /openapi.json"), 401);
    assert_eq!(status("for-links", "GET /openapi.json"), 200);
    assert_eq!(status("wrong", "GET /api/links/export/"), 401);
    assert_eq!(status("for-reading", "GET /api/links/export/"), 404);
    assert_eq!(status("for-reading", "DELETE /api/links/export/"), 403);
    assert_eq!(status("for-links", "DELETE /api/links/export/"), 404);
}

#[test]
fn whoami_names_the_token_and_its_access() {
    let gateway = with_tokens();
    assert_eq!(
        call_as(&gateway, "for-links", "GET /api/whoami", "").json(),
        json!({"name": "ann", "access": "links"})
    );
}

#[test]
fn every_change_is_logged_with_its_tokens_name_and_no_secret() {
    let gateway = with_tokens();
    call_as(&gateway, "for-links", "GET /api/links", "");
    call_as(&gateway, "for-reading", "POST /api/reload", "");
    call_as(
        &gateway,
        "for-links",
        "POST /api/shorten",
        r#"{"longUrl":"https://example.com/"}"#,
    );
    gateway.admin("DELETE /api/limits/api/hunter2/more", "");
    for line in [
        "by ann: POST /api/shorten 200",
        "by bob: POST /api/reload 403",
        "by admin: DELETE /api/limits/api/… 200",
    ] {
        gateway.await_log(line);
    }
    assert!(
        ["hunter2", "for-links", "open-sesame", "GET /api"]
            .iter()
            .all(|word| !gateway.log().contains(word))
    );
}

#[test]
fn a_token_that_leaves_the_file_stops_working() {
    let gateway = with_tokens();
    gateway.reload(&limited_route());
    assert_eq!(
        call_as(&gateway, "for-links", "GET /api/links", "").status,
        401
    );
}

#[test]
fn two_names_cannot_share_a_token() {
    let twice = crate::check::check(format!(
        "routes: []\n{}",
        TOKENS.replace("for-reading", "for-links")
    ));
    assert!(
        twice.text.contains("the same as another") && !twice.text.contains("for-links"),
        "{}",
        twice.text
    );
}

#[test]
fn every_error_has_one_shape() {
    let gateway = Gateway::start("routes: []");
    std::fs::write(gateway.path("gateway.yaml"), "routes: nonsense").unwrap();
    let calls = [
        ("GET /nothing", ""),
        ("PUT /api/links", ""),
        ("POST /api/bans", "{"),
        ("GET /api/links?limit=x", ""),
        ("POST /api/reload", ""),
        ("GET /api/links/%ff", ""),
    ];
    for (call, body) in calls {
        let answer = gateway.admin(call, body);
        let fields = [
            "timestamp",
            "path",
            "error",
            "reason",
            "requestId",
            "message",
        ];
        assert!(
            answer.json()["status"] == answer.status
                && fields.iter().all(|field| answer.json()[field].is_string()),
            "{call}: {}",
            answer.text()
        );
    }
}

#[test]
fn a_failed_reload_shows_in_the_overview_and_the_metrics() {
    let gateway = Gateway::start("routes: []");
    std::fs::write(gateway.path("gateway.yaml"), "routes: nonsense").unwrap();
    gateway.admin("POST /api/reload", "");
    let failed = gateway.admin("GET /api/overview", "").json()["lastReload"].clone();
    assert_eq!(failed["applied"], json!(false));
    assert_eq!(failed["problems"][0]["line"], json!(1));
    assert_eq!(gateway.metric("tidegate_last_reload_failed", &[]), 1.0);
}

/// A route with secrets in its filters, after one good, one failed and one refused request.
fn after_traffic() -> (Gateway, Backend) {
    let backend = Backend::new(|request, connection| {
        let status = if request.target().contains("500") {
            500
        } else {
            200
        };
        connection.answer(status, "");
    });
    let filters = "TokenBucket=2/h, CircuitBreaker, 'SetRequestHeader=Authorization, Bearer written-out', 'AddRequestParameter=k, ${TEST_SECRET}'";
    let gateway = Gateway::start(&route(&backend, filters));
    assert_eq!(
        ["/200", "/500", "/200"].map(|path| gateway.get(path).status),
        [200, 500, 429]
    );
    gateway.await_metric("tidegate_request_duration_seconds_count", 3.0);
    (gateway, backend)
}

#[test]
fn explaining_calls_nothing_and_changes_no_metric() {
    let (gateway, backend) = after_traffic();
    let series = || {
        gateway
            .admin("GET /metrics", "")
            .text()
            .lines()
            .filter(|line| line.contains("=\""))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let before = series();
    let explained = gateway.admin(
        "POST /api/explain",
        json!({"url": "/a?token=mine", "method": "put", "from": "192.0.2.1"}).to_string(),
    );
    assert_eq!(
        explained.json()["calls"][0]["url"],
        format!("{backend}/a?token=mine&k=${{TEST_SECRET}}")
    );
    assert_eq!(explained.json()["route"]["id"], json!("api"));
    assert_eq!(series(), before);
    assert_eq!(backend.seen().len(), 2);
}

#[test]
fn traffic_is_summed_for_a_route_and_for_the_gateway() {
    let (gateway, _backend) = after_traffic();
    let listed = gateway.admin("GET /api/routes?q=PATH", "");
    let traffic = &listed.json()["routes"][0]["traffic"];
    assert_eq!(
        [
            &traffic["requests"],
            &traffic["errors"],
            &traffic["refusals"]
        ],
        [3, 1, 1]
    );
    assert_eq!(
        traffic["latency"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|count| count.as_u64())
            .sum::<u64>(),
        3
    );
    assert_eq!(
        &gateway.admin("GET /api/overview", "").json()["traffic"],
        traffic
    );
}

#[test]
fn no_view_of_a_route_shows_its_secrets() {
    let (gateway, backend) = after_traffic();
    for answer in [
        gateway.admin(
            "POST /api/explain",
            r#"{"url": "/a?token=mine", "from": "192.0.2.1"}"#,
        ),
        gateway.admin("GET /api/routes", ""),
        gateway.admin("GET /actuator/gateway/routedefinitions", ""),
    ] {
        assert!(
            !answer.text().contains("written-out") && !answer.text().contains("hunter2"),
            "{}",
            answer.text()
        );
    }
    assert_eq!(backend.last().header("authorization"), "Bearer written-out");
}

#[test]
fn explaining_shows_no_secret_in_a_path_or_escaped() {
    let file = Gateway::file(&route(
        "http://127.0.0.1:9",
        "'SetPath=/bot${BOT}/send', 'AddRequestParameter=q, ${MAPS}'",
    ));
    let gateway = Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("gateway.yaml"), &file).unwrap();
        command.env("BOT", "hunter2").env("MAPS", "abc+def/ghi==");
    });
    let explained = gateway.admin("POST /api/explain", json!({"url": "/"}).to_string());
    assert_eq!(
        explained.json()["calls"][0]["url"],
        "http://127.0.0.1:9/bot${BOT}/send?q=${MAPS}"
    );
}

#[test]
fn the_trend_of_all_links_counts_a_visitor_once() {
    let gateway = crate::links::start("");
    for code in ["one", "two"] {
        gateway.link(json!({"longUrl": "https://example.com/", "customCode": code}));
        gateway.visit(code);
    }
    let sum = |name: &str| {
        gateway
            .admin("GET /api/trend", "")
            .json()
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|day| day[name].as_u64())
            .sum::<u64>()
    };
    until("both are counted", || sum("pv") == 2 && sum("uv") == 1);
}

#[test]
fn a_links_error_page_speaks_the_visitors_language() {
    let gateway = crate::links::start("");
    let page = |languages: &str| {
        gateway
            .get_with(
                "/s/none",
                &[
                    "Accept: text/html",
                    &format!("Accept-Language: {languages}"),
                ],
            )
            .text()
    };
    assert!(
        page("de, zh-CN;q=0.9, en;q=0.8").contains("链接不存在")
            && page("en-GB, zh").contains("Link not found")
    );
}
