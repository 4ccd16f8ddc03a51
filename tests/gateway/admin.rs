//! The admin port, metrics and the access log.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn only_health_and_metrics_need_no_token() {
    let probe_port = free_port();
    let gateway = Gateway::start(&format!(
        "admin: {{probe-port: {probe_port}}}\n{}",
        route("no://op", "")
    ));
    for port in [gateway.admin_port, probe_port] {
        for path in [
            "/metrics",
            "/actuator/prometheus",
            "/actuator/health",
            "/actuator/health/liveness",
            "/actuator/health/readiness",
        ] {
            assert_eq!(Connection::to(port).get(path).status, 200, "{path}");
        }
    }
    assert_eq!(Connection::to(probe_port).get("/api/bans").status, 404);
    for request in [
        "GET /actuator/gateway/routes",
        "POST /api/reload",
        "GET /api/limits/api/x",
        "POST /api/bans",
        "GET /api/breakers",
    ] {
        assert_eq!(
            Connection::to(gateway.admin_port)
                .begin(request, &["Authorization: Bearer wrong"], "")
                .read()
                .failure(),
            "401 unauthorized"
        );
    }
}

#[test]
fn routes_are_listed_in_springs_form_with_placeholders_unfilled() {
    let gateway = Gateway::start(&route(
        "no://op",
        "'AddRequestHeader=X-Key, ${TEST_SECRET}'",
    ));
    let listed = json!([{"route_id": "api", "uri": "no://op", "order": 0, "predicate": "Path=/**", "filters": ["AddRequestHeader=X-Key, ${TEST_SECRET}"]}]);
    assert_eq!(
        gateway.admin("GET /actuator/gateway/routes", "").json(),
        listed
    );
    assert_eq!(
        gateway
            .admin("GET /actuator/gateway/routes/other", "")
            .failure(),
        "404 not_found"
    );
}

#[test]
fn a_token_is_generated_once_when_the_file_has_none_or_names_an_unset_variable() {
    let file = "server: {port: 0}\nadmin: {port: 0, token: '${NOT_SET_ANYWHERE}'}\nroutes: []";
    let mut gateway = Gateway::start_with(|directory, _| {
        std::fs::write(directory.join("gateway.yaml"), file).unwrap()
    });
    let token = std::fs::read_to_string(gateway.path("data/admin-token")).unwrap();
    assert_eq!(
        std::fs::metadata(gateway.path("data/admin-token"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(
        gateway
            .command(&["reload", "--token", "${NOT_SET_ANYWHERE}"])
            .code,
        1
    );
    gateway.signal(rustix::process::Signal::TERM);
    gateway.restart();
    assert_eq!(gateway.command(&["reload"]).code, 0);
    assert_eq!(
        gateway.command(&["reload", "--token", token.trim()]).code,
        0
    );
    assert!(!gateway.log().contains(token.trim()));
}

#[test]
fn a_refusal_is_logged_with_who_which_limit_and_which_store_but_no_secret() {
    let gateway = Gateway::start(&route("no://op", "'TokenBucket=1/h, 1, query:key'"));
    gateway.statuses("/a\"b;jsessionid=hunter2?key=hunter2&hunter2", 2);
    let line = gateway.logged(|line| line["status"] == 429);
    let key = line["refused"]["key"].as_str().unwrap();
    assert_eq!(
        line["refused"],
        json!({"key": key, "limiter": "api", "limit": "1/h, burst 1", "store": "memory"})
    );
    assert_eq!(
        [
            &line["route"],
            &line["reason"],
            &line["client"],
            &line["query"]
        ],
        [
            &json!("api"),
            &json!("rate_limited"),
            &json!("127.0.0.1"),
            &json!(["key"])
        ]
    );
    assert!(!line.to_string().contains("hunter2"));
    assert_eq!(
        gateway
            .admin(&format!("GET /api/limits/api/{key}"), "")
            .json()["buckets"][0]["remaining"],
        0
    );
}

#[test]
fn metrics_have_bounded_labels_and_go_with_their_route() {
    let gateway = Gateway::start(&route("no://op", "TokenBucket=2/h").replace("/**", "/api/**"));
    for n in 0..30 {
        gateway.get(&format!("/api/{n}"));
        gateway.get(&format!("/other/{n}"));
    }
    gateway.await_metric("tidegate_request_duration_seconds_count", 60.0);
    assert_eq!(
        gateway.metric("tidegate_requests_total", &[r#"route="api""#, "429"]),
        28.0
    );
    assert_eq!(
        gateway.metric("tidegate_limiter_decisions_total", &["allowed", "memory"]),
        2.0
    );
    until("failures are counted", || {
        gateway.metric("tidegate_failures_total", &["no_route"]) == 30.0
    });
    assert_eq!(
        gateway
            .admin("GET /metrics", "")
            .text()
            .matches("\ntidegate_requests_total")
            .count(),
        3
    );
    gateway.reload("routes: []");
    until("the route's series go", || {
        !gateway.admin("GET /metrics", "").text().contains("\"api\"")
    });
}

#[test]
fn an_access_log_that_nobody_reads_blocks_no_request() {
    let _turn = alone();
    let gateway = Gateway::start_with(|directory, command| {
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&route("no://op", "")),
        )
        .unwrap();
        command.stdout(std::process::Stdio::piped());
    });
    assert!(
        gateway
            .statuses("/", 18_000)
            .iter()
            .all(|&status| status == 200)
    );
    assert!(gateway.metric("tidegate_log_lines_dropped_total", &[]) > 0.0);
}

#[test]
fn a_body_that_stalls_or_is_announced_as_too_large_is_refused() {
    let gateway = Gateway::start("server.stall-timeout: 200ms\nroutes: []");
    let begin = |path: &str, length: u64| {
        let headers = [
            "Authorization: Bearer open-sesame",
            "Content-Type: application/json",
            &format!("Content-Length: {length}"),
        ];
        let mut connection = Connection::to(gateway.admin_port);
        connection.begin(&format!("POST /api/{path}"), &headers, "{");
        connection
    };
    let paths = ["explain", "links/import", "consumers/import"];
    for mut connection in paths.map(|path| begin(path, 100)) {
        let response = connection.read();
        assert_eq!(response.status, 408, "{}", response.text());
        assert!(response.text().contains("server.stall-timeout"));
        assert!(connection.is_closed());
    }
    until("the change is logged with that status", || {
        gateway.log().contains("POST /api/links/import 408")
    });
    for path in ["links/import", "consumers/import"] {
        assert_eq!(begin(path, 5 << 30).read().status, 413);
    }
}
