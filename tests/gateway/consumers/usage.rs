//! Counting and reporting on one gateway, and what that may cost a gateway that never asked for it.

use rustix::process::Signal;

use super::*;

/// Callers with keys from the file, as release 0.1.0 had them.
const LISTED: &str = "
default-filters: [{name: ApiKey, args: {keys: [{name: '=1+1;@a;b', key: first-key}, {name: bob, key: second-key}]}}]
routes:
- {id: closed, uri: 'no://op', predicates: [Path=/closed], filters: [Authorize=ADMIN]}
- {id: failing, uri: 'no://op', predicates: [Path=/failing], filters: ['Respond=500, broken']}
- {id: api, uri: 'no://op', predicates: [Path=/**]}
";

fn start_in(folder: &std::path::Path, yaml: &str) -> Gateway {
    Gateway::start_with(|directory, _| {
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(yaml)).unwrap();
        std::os::unix::fs::symlink(folder, directory.join("data")).unwrap();
    })
}

#[test]
fn every_principal_is_reported_by_day_and_route() {
    let gateway = Gateway::start(&file("sqlite://data/tidegate.db", LISTED));
    for (path, key, status) in [
        ("/", "first-key", 200),
        ("/", "second-key", 200),
        ("/failing", "second-key", 500),
        ("/closed", "second-key", 403),
        ("/", "wrong-key", 401),
    ] {
        assert_eq!(get(&gateway, path, key).status, status);
    }
    assert_eq!(
        rows(&gateway, "?consumer=&from=&to=&by="),
        json!([row("=1+1;@a;b", 1, 0), row("bob", 2, 1)])
    );
    assert_eq!(rows(&gateway, "?consumer=bob"), json!([row("bob", 2, 1)]));
    assert_eq!(rows(&gateway, "?month=2020-02"), json!([]));

    let day = rows(&gateway, "?by=day")[0]["day"]
        .as_str()
        .unwrap()
        .to_owned();
    let csv = gateway.admin(
        &format!("GET /api/usage?by=route,day&from={day}&to={day}&format=csv"),
        "",
    );
    let expected = format!(
        "\u{feff}consumer,day,route,requests,refused,cost\n'=1+1;'@a;b,{day},api,1,0,0\n\
         bob,{day},api,1,0,0\nbob,{day},closed,0,1,0\nbob,{day},failing,1,0,0\n"
    );
    assert_eq!(csv.text(), expected);
}

#[test]
fn callers_are_told_their_own_usage() {
    let gateway = start();
    let key = sign_up(&gateway, "ann");
    let other = sign_up(&gateway, "bob");
    for key in [&key, &other, &other, &other] {
        get(&gateway, "/scarce", &key.text);
    }
    let answer = get(&gateway, "/usage", &key.text);
    let own = answer.json();
    assert_eq!(
        (&own["consumer"], &own["plan"], &own["requests"]),
        (&json!("ann"), &json!("pro"), &json!(1))
    );
    assert_eq!(
        own["today"],
        json!({"requests": 1, "refused": 0, "cost": 0})
    );
    assert_eq!(own["limits"].as_array().unwrap().len(), 1);
    assert_eq!(
        [
            &own["limits"][0]["capacity"],
            &own["limits"][0]["remaining"]
        ],
        [2, 1]
    );
    assert!(answer.header("cache-control").contains("no-store"));
    assert_eq!(gateway.get("/usage").status, 401);
    assert_eq!(
        rows(&gateway, ""),
        json!([row("ann", 1, 0), row("bob", 2, 1)])
    );
}

#[test]
fn a_stream_is_counted_when_it_begins_and_its_cost_when_it_ends() {
    let backend = Backend::manual();
    let filters = "ApiKey, {name: Quota, args: {limit: 1000, period: month, cost: bytes}}";
    let gateway = Gateway::start(&file(
        "sqlite://data/tidegate.db",
        &route(&backend, filters),
    ));
    let key = sign_up(&gateway, "ann");
    let mut client = gateway.connect();
    client.begin("GET /", &[&format!("X-Api-Key: {}", key.text)], "");
    let mut upstream = backend.take_request();
    upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n");
    let head = client.read_head().unwrap();
    assert_eq!(rows(&gateway, ""), json!([row("ann", 1, 0)]));
    upstream.send("4\r\ndefg\r\n0\r\n\r\n");
    assert_eq!(client.read_body(head).unwrap().text(), "abcdefg");
    let billed = json!([{"consumer": "ann", "requests": 1, "refused": 0, "cost": 7}]);
    until("the cost is in the report", || rows(&gateway, "") == billed);
}

#[test]
fn a_name_that_no_column_can_hold_is_still_counted_apart() {
    let script = "return function(request, chain) request:set_principal(string.rep('é', 200) .. request.path) return chain() end";
    let yaml = format!(
        "scripts: {{Named: {{file: named.lua, authenticates: true}}}}\n{}",
        route("no://op", "Named")
    );
    let gateway = Gateway::start_with(|directory, _| {
        std::fs::write(directory.join("named.lua"), script).unwrap();
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&file(&new_database(Sql::MySql8), &yaml)),
        )
        .unwrap();
    });
    assert_eq!(
        ["/a", "/b", "/b"].map(|path| gateway.get(path).status),
        [200; 3]
    );
    assert_eq!(rows(&gateway, "").as_array().unwrap().len(), 2);
    assert_eq!(
        rows(&gateway, &format!("?consumer={}/b", "%C3%A9".repeat(200)))[0]["requests"],
        2
    );
}

#[test]
fn what_was_written_outlives_a_kill_and_old_days_go_when_told() {
    let mut gateway = Gateway::start(&format!("usage.keep-days: 30\n{LISTED}"));
    assert_eq!(status(&gateway, "second-key"), 200);
    let url = gateway.database_url(&new_database(Sql::Sqlite));
    // No report is asked for, since that would write the counts itself.
    until("the count is written", || {
        try_query(&url, "SELECT consumer FROM consumer_usage").is_ok_and(|names| names == ["bob"])
    });
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    query(
        &url,
        "INSERT INTO consumer_usage VALUES ('old', 20200131, 'api', 1, 1, 5, 0, 0)",
    );
    gateway.restart();
    until("the old day has gone", || {
        rows(&gateway, "?from=2020-01-01") == json!([row("bob", 1, 0)])
    });
}

#[test]
fn with_nothing_to_count_there_is_no_database() {
    for yaml in [
        route("no://op", ""),
        format!("usage.enabled: false\n{LISTED}"),
    ] {
        let mut gateway = Gateway::start(&yaml);
        assert_eq!(status(&gateway, "first-key"), 200);
        assert_eq!(rows(&gateway, ""), json!([]));
        assert_eq!(gateway.admin("GET /api/consumers", "").json()["total"], 0);
        gateway.signal(Signal::TERM);
        gateway.exit_code();
        assert!(!gateway.path("data/tidegate.db").exists());
    }
}

#[test]
fn a_gateway_that_cannot_make_its_file_serves_as_it_did_and_says_so() {
    // Unlike a folder's permissions, this stops root too.
    let not_a_folder = tempfile::NamedTempFile::new().unwrap();
    let mut gateway = start_in(not_a_folder.path(), LISTED);
    assert_eq!(status(&gateway, "first-key"), 200);
    gateway.await_log("usage is not counted");
    assert_eq!(status(&gateway, "first-key"), 200);
    assert!(
        !gateway
            .admin("GET /actuator/health", "")
            .text()
            .contains("DOWN")
    );
    assert_eq!(gateway.admin("GET /api/usage", "").status, 503);
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code(), Some(0));
    assert_eq!(
        gateway.log().matches("usage").count(),
        2,
        "one warning, which names the setting"
    );
}

#[test]
fn a_file_with_only_usage_keeps_no_second_gateway_from_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let first = start_in(folder.path(), LISTED);
    assert_eq!(status(&first, "second-key"), 200);
    assert_eq!(rows(&first, "?from=2020-01-01"), json!([row("bob", 1, 0)]));
    let mut second = start_in(folder.path(), LISTED);
    assert_eq!(status(&second, "second-key"), 200);
    second.await_log("usage is not counted");

    // From here on the file may hold what guards a route.
    sign_up(&first, "ann");
    second.signal(Signal::TERM);
    second.exit_code();
    let refused = run(second.directory.path(), &["run"]);
    assert!(
        refused.text.contains("another gateway is using it"),
        "{}",
        refused.text
    );
}

#[test]
fn a_takeover_loses_no_count() {
    let gate = Gate::default();
    let backend = gate.backend();
    let ports = format!(
        "server.port: {}\nadmin.port: {}\n",
        free_port(),
        free_port()
    );
    let yaml = file(
        "sqlite://data/tidegate.db",
        &(ports + &route(&backend, "ApiKey")),
    );
    let mut old = Gateway::start(&yaml);
    let key = sign_up(&old, "ann");
    let revoked = sign_up(&old, "bob");
    let mut held = old.connect();
    held.begin("GET /hold", &[&format!("X-Api-Key: {}", key.text)], "");
    until("the request is held", || backend.seen().len() == 1);
    assert_eq!(status(&old, &key.text), 200);

    let new = Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(&yaml)).unwrap();
        std::os::unix::fs::symlink(old.path("data"), directory.join("data")).unwrap();
        command.arg("--takeover");
    });
    old.await_log("a new process has taken over");
    succeeded(new.admin(&format!("DELETE {}", revoked.path), ""));
    assert_eq!(
        [&key, &revoked].map(|key| status(&new, &key.text)),
        [200, 401]
    );
    gate.open();
    assert_eq!(held.read().status, 200);
    drop(held);
    assert_eq!(old.exit_code(), Some(0));
    assert_eq!(rows(&new, ""), json!([row("ann", 3, 0)]));
}
