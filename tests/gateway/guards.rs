//! A guard that cannot decide refuses: no request may fall through to a route that is open.

use serde_json::{Value, json};

use crate::support::*;

const KEYED: &str = "{name: ApiKey, args: {keys: [{name: ann, key: key-a}]}}";
const HARD: &str = r".*admin(?!-docs).*\.(?!txt).*";

/// A route with these predicates and filters, and then one that is open to all.
fn before_an_open_route(backend: &Backend, predicates: &str, filters: &str) -> String {
    format!(
        "routes:\n- {{id: first, uri: '{backend}', predicates: [{predicates}], filters: [{filters}]}}\n\
         - {{id: open, uri: '{backend}', predicates: [Path=/**]}}\n"
    )
}

/// It matches `HARD`, after much backtracking.
fn hard_text(repeats: usize) -> String {
    format!("admin.php{}", "admin".repeat(repeats))
}

#[test]
fn a_predicate_whose_regex_gives_up_refuses_the_request() {
    let backend = Backend::obedient();
    let gateway = Gateway::start("routes: []");
    for (predicate, target, line) in [
        (format!("'Query=f, {HARD}'"), "/?f=TEXT", "X-A: 1"),
        (format!("'Header=X-F, {HARD}'"), "/", "X-F: TEXT"),
        (format!("'Cookie=f, {HARD}'"), "/", "Cookie: f=TEXT"),
        (format!("'Path=/{{f:{HARD}}}'"), "/TEXT", "X-A: 1"),
    ] {
        gateway.reload(&before_an_open_route(&backend, &predicate, KEYED));
        let get = |text: &str| {
            gateway.get_with(
                &target.replace("TEXT", text),
                &[&line.replace("TEXT", text)],
            )
        };
        assert_eq!(
            [get("admin.txt").status, get(&hard_text(30)).status],
            [200, 401],
            "{predicate}"
        );
        assert_eq!(get(&hard_text(300)).status, 400, "{predicate}");
    }
}

#[test]
fn a_regex_that_gives_up_on_a_route_that_cannot_match_refuses_nothing() {
    let file = before_an_open_route(
        &Backend::obedient(),
        &format!("'Query=f, {HARD}', Method=POST"),
        KEYED,
    );
    assert_eq!(
        Gateway::start(&file)
            .get(&format!("/?f={}", hard_text(300)))
            .status,
        200
    );
}

#[test]
fn the_regexes_of_one_request_share_a_budget() {
    let gateway = Gateway::start(&before_an_open_route(
        &Backend::obedient(),
        &format!("'Query=f, {HARD}'"),
        KEYED,
    ));
    let miss = format!("f={}&", "admin".repeat(100));
    assert_eq!(gateway.get(&format!("/?{miss}")).status, 200);
    assert_eq!(gateway.get(&format!("/?{}", miss.repeat(20))).status, 400);
}

#[test]
fn a_filter_whose_regex_gives_up_refuses_the_request() {
    let text = hard_text(300);
    let answer = format!("HTTP/1.1 200 OK\r\nX-F: {text}\r\nContent-Length: 0\r\n\r\n");
    let backend = Backend::new(move |_, connection| _ = connection.send(&answer));
    let gateway = Gateway::start("routes: []");
    let excepting = format!("{{name: ApiKey, args: {{keys: [], except: ['/{{f:{HARD}}}']}}}}");
    let compressing =
        format!("server.compression: {{enabled: true, excluded-user-agents: ['{HARD}']}}\n");
    let with_cors = format!(
        "spring.cloud.gateway.globalcors.cors-configurations: {{'[/{{f:{HARD}}}]': {{}}}}\n"
    );
    for (settings, filter, status) in [
        ("", &*format!("'RewritePath={HARD}, /denied'"), 400),
        (
            "",
            &format!("'RewriteResponseHeader=X-F, {HARD}, hidden'"),
            502,
        ),
        ("", &excepting, 400),
        (&compressing, "", 400),
        (&with_cors, "", 400),
    ] {
        gateway.reload(&format!("{settings}{}", route(&backend, filter)));
        let answer = gateway.get_with(
            &format!("/{text}"),
            &[&format!("User-Agent: {text}"), "Accept-Encoding: gzip"],
        );
        assert_eq!(answer.status, status, "{settings}{filter}");
        assert_eq!(answer.json()["reason"], "regex_limit");
    }
}

#[test]
fn an_empty_placeholder_does_not_switch_a_check_off() {
    let jwt =
        "{name: Jwt, args: {secret: 0123456789abcdef0123456789abcdef, audiences: '${UNSET:}'}}";
    for (file, words) in [
        (
            "routes: [{uri: 'no://op', predicates: ['Header=X-Key, ${UNSET:}']}]",
            "any value would match",
        ),
        (&route("no://op", jwt), "`audiences` is missing"),
        (
            &route("no://op", &jwt.replace("audiences", "scopes")),
            "the placeholder of `scopes` is empty",
        ),
        (
            &route(
                "no://op",
                "{name: IpFilter, args: {allow: '${UNSET:}', deny: [10.0.0.1]}}",
            ),
            "`allow` is empty",
        ),
    ] {
        let output = crate::check::check(file);
        assert!(
            output.code == 2 && output.text.contains(words),
            "{}",
            output.text
        );
    }
}

#[test]
fn springs_audiences_are_not_dropped_for_a_jwt_with_its_own_key() {
    let jwt = route(
        "no://op",
        "{name: Jwt, args: {secret: 0123456789abcdef0123456789abcdef}}",
    );
    let output = crate::check::check(format!(
        "spring.security.oauth2.resourceserver.jwt.audiences: [shop]\n{jwt}"
    ));
    assert!(
        output.code == 2 && output.text.contains("would not apply"),
        "{}",
        output.text
    );
}

#[test]
fn a_guard_that_an_open_route_hides_is_an_error() {
    let guarded = format!("- {{uri: 'no://op', predicates: [Path=/admin/**], filters: [{KEYED}]}}");
    let output = crate::check::check(route("no://op", "") + &guarded);
    assert!(
        output.code == 2 && output.text.contains("no request can reach it"),
        "{}",
        output.text
    );
}

#[test]
fn a_host_too_long_to_match_is_refused() {
    let gateway = Gateway::start(&before_an_open_route(
        &Backend::obedient(),
        "'Host=**.admin.test'",
        KEYED,
    ));
    let status = |labels: usize| {
        gateway
            .get_with("/", &[&format!("Host: {}admin.test", "a.".repeat(labels))])
            .status
    };
    assert_eq!([1, 125].map(status), [401, 400]);
}

#[test]
fn an_escaped_slash_that_leads_to_a_later_guard_is_refused() {
    let gateway = Gateway::start(&format!(
        "routes:
- {{uri: 'no://op', predicates: ['Path=/files/{{name}}']}}
- {{uri: 'forward:/files/{{name}}', predicates: ['Path=/short/{{name}}']}}
- {{uri: 'no://op', predicates: [Path=/files/private/**], filters: [{KEYED}]}}"
    ));
    let targets = [
        "/files/private%2Fa",
        "/files/private%5ca",
        "/short/private%2Fa",
        "/files/public%2Fa",
    ];
    assert_eq!(
        targets.map(|target| gateway.get(target).status),
        [400, 400, 400, 200]
    );
}

#[test]
fn an_escaped_slash_does_not_slip_past_an_earlier_limiter_or_block() {
    let backend = Backend::obedient();
    for filter in ["TokenBucket=5/min", "Respond=403"] {
        let gateway = Gateway::start(&before_an_open_route(&backend, "Path=/api/login", filter));
        assert_eq!(
            ["/api%2Flogin", "/api%2Fother"].map(|target| gateway.get(target).status),
            [400, 200],
            "{filter}"
        );
    }
}

#[test]
fn an_escaped_slash_does_not_widen_an_exception() {
    let gateway = Gateway::start(&route(
        "no://op",
        "{name: ApiKey, args: {keys: [], except: [/docs/*, /open/**]}}",
    ));
    assert_eq!(
        ["/docs/a", "/docs/a%2Fb", "/open/a%2Fb"].map(|target| gateway.get(target).status),
        [200, 401, 200]
    );
}

fn share(gateway: &Gateway, id: &str, route: &Value) -> Message {
    gateway.admin(
        &format!("POST /actuator/gateway/routes/{id}"),
        route.to_string(),
    )
}

/// A shared route that guards `/admin/**` with these arguments of `ApiKey`.
fn admin_route(args: Value) -> Value {
    json!({"uri": "no://op", "order": -1, "predicates": ["Path=/admin/**"], "filters": [{"name": "ApiKey", "args": args}]})
}

fn open_to_all(database: &str) -> String {
    format!("database: {database}\n{}", route("no://op", ""))
}

fn readiness(gateway: &Gateway) -> u16 {
    gateway.admin("GET /actuator/health/readiness", "").status
}

fn shared_health(gateway: &Gateway) -> Value {
    gateway.admin("GET /actuator/health", "").json()["components"]["sharedRoutes"].clone()
}

#[test]
fn a_start_without_the_database_serves_the_last_shared_routes_or_nothing() {
    let mut server = Server::start(Sql::Postgres, &[]);
    let file = open_to_all(&server.create("guards"));
    let mut veteran = Gateway::start(&file);
    assert_eq!(
        share(&veteran, "admin", &admin_route(json!({"keys": []}))).status,
        201
    );
    server.kill();
    veteran.crash_and_restart();
    let newcomer = Gateway::start(&file);
    let state = |gateway: &Gateway| {
        [
            readiness(gateway),
            gateway.get("/admin/x").status,
            gateway.get("/x").status,
        ]
    };
    assert_eq!(
        [state(&veteran), state(&newcomer)],
        [[200, 401, 200], [503, 503, 503]]
    );
    assert_eq!(shared_health(&veteran)["details"]["source"], "disk");
    until("it is counted", || {
        newcomer.metric("tidegate_failures_total", &["route_unavailable"]) == 2.0
    });
    newcomer.reload(&file);
    assert_eq!(state(&newcomer), [503; 3]);

    server.restart();
    until("the newcomer has them", || {
        state(&newcomer) == [200, 401, 200]
    });
    until("the copy has given way", || {
        shared_health(&veteran)["details"]["source"] == "database"
    });
}

#[test]
fn shared_routes_that_a_restore_has_changed_under_the_same_version_are_noticed() {
    let url = new_database(Sql::Postgres);
    let gateway = Gateway::start(&open_to_all(&url));
    assert_eq!(
        share(
            &gateway,
            "sale",
            &json!({"uri": "no://op", "predicates": ["Path=/sale"]})
        )
        .status,
        201
    );
    let restored = json!([admin_route(json!({"keys": []}))]);
    query(
        &url,
        &format!("UPDATE gateway_settings SET content = '{restored}' WHERE name = 'routes'"),
    );
    until("the restored guard runs", || {
        gateway.get("/admin/x").status == 401
    });
}

#[test]
fn a_database_that_has_lost_the_shared_routes_opens_nothing() {
    let url = new_database(Sql::Postgres);
    let mut gateway = Gateway::start(&open_to_all(&url));
    assert_eq!(
        share(&gateway, "admin", &admin_route(json!({"keys": []}))).status,
        201
    );
    query(&url, "DELETE FROM gateway_settings WHERE name = 'routes'");
    until("the loss is noticed", || {
        shared_health(&gateway)["status"] == "UNKNOWN"
    });
    assert_eq!(gateway.get("/admin/x").status, 401);
    gateway.crash_and_restart();
    assert_eq!(gateway.get("/admin/x").status, 401);

    // The next change stores them again.
    assert_eq!(
        share(
            &gateway,
            "sale",
            &json!({"uri": "no://op", "predicates": ["Path=/sale"]})
        )
        .status,
        201
    );
    assert_eq!(
        Gateway::start(&open_to_all(&url)).get("/admin/x").status,
        401
    );
}

#[test]
fn a_copy_of_the_shared_routes_counts_only_for_its_own_database() {
    let mut gateway = Gateway::start(&open_to_all(&new_database(Sql::Postgres)));
    let other = open_to_all(&format!("postgres://root@127.0.0.1:{}/other", free_port()));
    std::fs::write(gateway.path("gateway.yaml"), Gateway::file(&other)).unwrap();
    gateway.crash_and_restart();
    assert_eq!(gateway.get("/").status, 503);
}

#[test]
fn a_gateway_that_takes_no_shared_routes_neither_waits_for_them_nor_serves_them() {
    let alone = |database: &str| {
        Gateway::start(&format!("shared-routes: false\n{}", open_to_all(database)))
    };
    let without_database = alone(&format!("postgres://root@127.0.0.1:{}/absent", free_port()));
    assert_eq!(
        [
            readiness(&without_database),
            without_database.get("/").status
        ],
        [200, 200]
    );

    let url = new_database(Sql::Postgres);
    let route = admin_route(json!({"keys": []}));
    assert_eq!(
        share(&Gateway::start(&open_to_all(&url)), "admin", &route).status,
        201
    );
    let gateway = alone(&url);
    assert_eq!(
        [
            gateway.get("/admin/x").status,
            share(&gateway, "other", &route).status
        ],
        [200, 409]
    );
}

#[test]
fn a_shared_route_that_does_not_compile_keeps_its_predicates_and_answers_503() {
    let file = open_to_all(&new_database(Sql::Postgres));
    let with_keys = Gateway::start_with(|directory, command| {
        let versions = "spring.cloud.gateway.version.header-name: X-Version\n";
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&format!("{versions}{file}")),
        )
        .unwrap();
        command.env("ADMIN_KEYS", "[{name: ann, key: key-a}]");
    });
    let mut without = Gateway::start(&file);
    let versioned =
        json!({"uri": "no://op", "order": -1, "predicates": ["Path=/v/**", "Version=2"]});
    assert_eq!(share(&with_keys, "versioned", &versioned).status, 201);
    assert_eq!(
        share(
            &with_keys,
            "admin",
            &admin_route(json!({"env": "ADMIN_KEYS"}))
        )
        .status,
        201
    );
    without.await_log("version 2");
    for _ in 0..2 {
        assert_eq!(
            ["/admin/x", "/v/x", "/admin%2Fx", "/x"].map(|path| without.get(path).status),
            [503, 503, 400, 200]
        );
        let health = shared_health(&without);
        assert_eq!(
            (&health["status"], &health["details"]["broken"]),
            (&json!("DOWN"), &json!(["versioned", "admin"]))
        );
        // A route that was broken already does not keep the file from changing.
        without.reload(&file);
        without.crash_and_restart();
    }
    assert_eq!(readiness(&without), 200);
}

#[test]
fn a_shared_route_whose_id_the_file_has_taken_answers_503() {
    let mut gateway = Gateway::start("routes: []");
    assert_eq!(
        share(&gateway, "api", &admin_route(json!({"keys": []}))).status,
        201
    );
    std::fs::write(
        gateway.path("gateway.yaml"),
        Gateway::file(&route("no://op", "")),
    )
    .unwrap();
    gateway.crash_and_restart();
    assert_eq!(
        ["/admin/x", "/x"].map(|path| gateway.get(path).status),
        [503, 200]
    );
}

#[test]
fn a_shared_guard_that_no_request_could_reach_is_refused() {
    let gateway = Gateway::start(&route("no://op", ""));
    let mut route = admin_route(json!({"keys": []}));
    route["order"] = 0.into();
    let answer = share(&gateway, "admin", &route);
    assert!(
        answer.status == 400 && answer.text().contains("lower `order`"),
        "{}",
        answer.text()
    );
}
