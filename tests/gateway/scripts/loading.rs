//! Scripts in `check` and `explain`, in included files and shared routes, and across reloads.

use serde_json::json;

use super::*;

fn own_file() -> String {
    format!("scripts: {{Own: own.lua}}\n{}", route("no://op", "Own"))
}

fn check_own(source: &str) -> Output {
    let files = [
        ("gateway.yaml", &*own_file()),
        ("own.lua", source),
        ("lib/broken.lua", "\n\nlocal = 1"),
    ];
    run_with_files(&files, &["check"])
}

#[test]
fn check_shows_a_mistake_in_a_script_with_its_file_and_line() {
    for (source, problem) in [
        (
            "-- chian\nreturn function(_, chain) return chian() end",
            "own.lua:2: error: `chian` is not defined",
        ),
        (
            "return function()\nngx.exit(1) end",
            "own.lua:2: error: `ngx` is not defined",
        ),
        ("local a = 1\nlocal b = = 2", "own.lua:2: error: Expected"),
        ("require('lib.broken')", "lib/broken.lua:3: error: Expected"),
        (
            "\nreturn function() require('absent') end",
            "own.lua:2: error: cannot read absent.lua",
        ),
        (
            "require('../outside')",
            "own.lua:1: error: a module must be in the script's folder",
        ),
        (
            "\nfunction helper() end",
            "own.lua:2: error: attempt to modify a readonly table; globals",
        ),
        (
            "return {}",
            "own.lua: error: it must end with `return function",
        ),
        (
            "redis.call('PING')",
            "own.lua:1: error: Redis and HTTP can be called only inside",
        ),
        (
            "while true do end",
            "own.lua:1: error: it has used more than its 100ms",
        ),
    ] {
        let output = check_own(source);
        assert_says(&output, 2, problem);
        assert_says(&output, 2, "1 error");
    }
}

#[test]
fn check_shows_a_mistake_in_the_settings_of_a_script() {
    for (scripts, problem) in [
        ("{Own: absent.lua}", "cannot read absent.lua"),
        (
            "{Own: own.lua, retry: own.lua}",
            "there is a filter `Retry` already",
        ),
        (
            "{Own: {file: own.lua, authenticate: true}}",
            "did you mean `authenticates`?",
        ),
        ("{Own: {file: own.lua, timeout: 0}}", "from 25ms to 10s"),
        (
            "{Own: {file: own.lua, args: {secret: '${NOT_SET}'}}}",
            "which is not set",
        ),
    ] {
        let file = format!("scripts: {scripts}\n{}", route("no://op", "Own"));
        let files = [
            ("gateway.yaml", &*file),
            ("own.lua", &script("return chain()")),
        ];
        assert_says(&run_with_files(&files, &["check"]), 2, problem);
    }
}

#[test]
fn a_variable_that_no_script_sets_is_still_a_mistake() {
    let file = format!(
        "scripts: {{Own: own.lua}}\n{}",
        route("no://op", "Own, 'TokenBucket=1/s, 1, var:tenent'")
    );
    let source = script("request:set_variable('tenant', 'a') return chain()");
    let output = run_with_files(&[("gateway.yaml", &file), ("own.lua", &source)], &["check"]);
    assert_says(&output, 2, "did you mean `tenant`?");
}

#[test]
fn an_open_route_may_not_hide_one_whose_script_authenticates() {
    for (authenticates, code) in [(true, 2), (false, 0)] {
        let file = format!(
            "scripts: {{Own: {{file: own.lua, authenticates: {authenticates}}}}}
routes:
- {{uri: 'no://op', predicates: [Path=/**]}}
- {{uri: 'no://op', predicates: [Path=/admin/**], filters: [Own]}}"
        );
        let files = [
            ("gateway.yaml", &*file),
            ("own.lua", &script("return chain()")),
        ];
        assert_says(&run_with_files(&files, &["check"]), code, "");
    }
}

#[test]
fn a_spring_route_keeps_the_name_of_its_java_filter() {
    let gateway = start_with_files(
        "scripts: {AuthFilter: auth.lua}
spring.cloud.gateway.routes:
- {id: a, uri: 'no://op', predicates: [Path=/**], filters: [AuthFilter]}",
        &[("auth.lua", &script("return {error = 'forbidden'}"))],
    );
    assert_eq!(gateway.get("/").failure(), "403 forbidden");
}

#[test]
fn an_included_file_brings_the_scripts_beside_it() {
    let gateway = start_with_files(
        "include: [teams/*.yaml]",
        &[
            ("teams/a.yaml", &own_file()),
            ("teams/own.lua", &script("return {status = 202}")),
        ],
    );
    assert_eq!(gateway.get("/").status, 202);
}

fn start_with_module() -> Gateway {
    let own = script("return {status = require('status')}");
    start_with_files(
        &own_file(),
        &[("own.lua", &own), ("status.lua", "return 201")],
    )
}

#[test]
fn a_change_to_a_required_file_applies_by_itself() {
    let gateway = start_with_module();
    assert_eq!(gateway.get("/").status, 201);
    write_files(gateway.directory.path(), &[("status.lua", "return 202")]);
    until("the new module runs", || gateway.get("/").status == 202);
}

#[test]
fn a_broken_script_leaves_the_old_one_serving() {
    let gateway = start_with_module();
    write_files(gateway.directory.path(), &[("own.lua", "return function(")]);
    gateway.await_log("own.lua:1: error");
    assert_eq!(gateway.get("/").status, 201);
}

#[test]
fn the_cache_lasts_until_its_script_changes() {
    let counting = script(
        "local count = (cache.get('n') or 0) + 1 cache.set('n', count, 3600) return {status = 200, json = count}",
    );
    let gateway = start_with_files(&own_file(), &[("own.lua", &counting)]);
    assert_eq!(gateway.get("/").json(), json!(1));
    assert_eq!(gateway.admin("POST /api/reload", "").status, 200);
    assert_eq!(gateway.get("/").json(), json!(2));
    write_files(
        gateway.directory.path(),
        &[("own.lua", &counting.replace("3600", "60"))],
    );
    until("the count starts again", || {
        gateway.get("/").json() == json!(1)
    });
}

fn add_shared_route(gateway: &Gateway, mut route: serde_json::Value) -> u16 {
    route["uri"] = "no://op".into();
    route["predicates"] = json!(["Path=/shared"]);
    gateway
        .admin("POST /actuator/gateway/routes/shared", route.to_string())
        .status
}

#[test]
fn a_shared_route_may_name_a_script() {
    let gateway = start_own("", "routes: []", "return {status = 200, body = args[1]}");
    assert!(add_shared_route(&gateway, json!({"filters": ["Own=hello"]})) < 300);
    assert_eq!(gateway.get("/shared").text(), "hello");
}

#[test]
fn a_shared_route_cannot_bring_a_script() {
    let gateway = start_own("", "routes: []", "return {status = 200}");
    let route = json!({"scripts": {"New": "own.lua"}, "filters": ["New"]});
    assert!((400..500).contains(&add_shared_route(&gateway, route)));
    assert_eq!(gateway.get("/shared").status, 404);
}

#[test]
fn explain_runs_a_script_up_to_its_first_call_and_says_so() {
    let source = script(
        "request:set_header('X-Before', 'yes')
        pcall(redis.call, 'GET', 'a')
        request:set_header('X-After', 'yes')
        return chain()",
    );
    let file = format!(
        "scripts: {{Own: own.lua}}\n{}",
        route("http://127.0.0.1:9", "Own")
    );
    let output = run_with_files(
        &[("gateway.yaml", &file), ("own.lua", &source)],
        &["explain", "/"],
    );
    assert_says(
        &output,
        0,
        "own.lua:3: it stops here, before its first call out (Redis GET)",
    );
    assert_says(&output, 0, "x-before: yes");
    assert!(!output.text.contains("x-after"));
}

#[test]
fn a_guard_that_computes_a_headers_name_must_list_its_identity_headers() {
    let source = script("request:set_header(args[1], 'ann') return chain()");
    for (settings, code, text) in [
        ("", 2, "a client could then forge"),
        ("identity-headers: [X-User]", 0, ""),
        ("identity-headers: []", 0, ""),
    ] {
        let file = format!(
            "scripts: {{Own: {{file: own.lua, authenticates: true, {settings}}}}}\n{}",
            route("no://op", "Own=X-User")
        );
        let files = [("gateway.yaml", &*file), ("own.lua", &source)];
        assert_says(&run_with_files(&files, &["check"]), code, text);
    }
}

fn run_with_guard(body: &str, arguments: &[&str]) -> Output {
    let file = format!(
        "scripts: {{Own: {{file: own.lua, authenticates: true}}}}\n{}",
        route("no://op", "Own")
    );
    run_with_files(
        &[("gateway.yaml", &file), ("own.lua", &script(body))],
        arguments,
    )
}

#[test]
fn a_guard_that_reads_a_header_that_it_sets_must_list_its_identity_headers() {
    let body =
        "request:set_header('X-User', 'ann') log.info(request:header('x-user')) return chain()";
    assert_says(
        &run_with_guard(body, &["check"]),
        2,
        "both reads and sets `X-User`",
    );
}

#[test]
fn explain_names_an_identity_header_that_is_removed() {
    let body = "request:set_header('X-User', 'ann') return chain()";
    let output = run_with_guard(body, &["explain", "/", "-H", "X-User: root"]);
    assert_says(&output, 0, "`x-user` is removed");
}

#[test]
fn the_schema_has_the_keys_of_a_script() {
    let schema: serde_json::Value =
        serde_json::from_str(&run_with_files(&[], &["schema"]).text).unwrap();
    let keys = &schema["properties"]["scripts"]["additionalProperties"]["properties"];
    for key in [
        "file",
        "authenticates",
        "identity-headers",
        "memory",
        "redis",
    ] {
        assert!(keys[key].is_object(), "{key}");
    }
}
