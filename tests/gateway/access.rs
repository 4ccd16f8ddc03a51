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

#[test]
fn a_named_token_reaches_only_its_calls_and_every_change_is_logged_with_its_name() {
    let routes = route("no://op", "'TokenBucket=1/h, 1, header:X-Key'");
    let gateway = Gateway::start(&format!("{TOKENS}{routes}"));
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
                (method != "get" && path != "/api/explain") || path.contains("/get/"),
                "{request}"
            );
        }
    }
    assert_eq!(
        call_as(&gateway, "for-links", "GET /api/whoami", "").json(),
        json!({"name": "ann", "access": "links"})
    );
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
    gateway.reload(&routes);
    assert_eq!(
        call_as(&gateway, "for-links", "GET /api/links", "").status,
        401
    );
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
    let failed = gateway.admin("GET /api/overview", "").json()["lastReload"].clone();
    assert_eq!(
        (
            &failed["applied"],
            &failed["problems"][0]["line"],
            gateway.metric("tidegate_last_reload_failed", &[])
        ),
        (&json!(false), &json!(1), 1.0)
    );
}

#[test]
fn traffic_is_summed_and_explaining_changes_none_of_it_and_shows_no_secret() {
    let backend = Backend::new(|request, connection| {
        _ = connection.answer(
            if request.target().contains("500") {
                500
            } else {
                200
            },
            "",
        )
    });
    let filters = "TokenBucket=2/h, CircuitBreaker, 'SetRequestHeader=Authorization, Bearer written-out', 'AddRequestParameter=k, ${TEST_SECRET}'";
    let gateway = Gateway::start(&route(&backend, filters));
    assert_eq!(
        ["/200", "/500", "/200"].map(|path| gateway.get(path).status),
        [200, 500, 429]
    );
    gateway.await_metric("tidegate_request_duration_seconds_count", 3.0);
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
        json!({"url": "/a?token=mine", "method": "put"}).to_string(),
    );
    assert_eq!(
        explained.json()["calls"][0]["url"],
        format!("{backend}/a?token=mine&k=${{TEST_SECRET}}")
    );
    assert_eq!(
        (
            &explained.json()["route"]["id"],
            series(),
            backend.seen().len()
        ),
        (&json!("api"), before, 2)
    );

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
    for answer in [
        explained,
        listed,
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
fn the_trend_of_all_links_counts_a_visitor_once_and_pages_speak_the_visitors_language() {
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
