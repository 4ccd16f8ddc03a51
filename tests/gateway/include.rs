//! Configurations of several files, and what one file may replace of another.

use std::io::Write;
use std::path::Path;

use crate::support::*;

const GUARD: &str = "{name: ApiKey, args: {keys: [{name: ann, key: key-a}]}}";

/// A route that answers `/ID` with its id.
fn saying(id: &str) -> String {
    format!(
        "{{id: {id}, uri: 'no://op', predicates: [Path=/{id}], filters: ['Respond=200, {id}']}}"
    )
}

fn routes(id: &str) -> String {
    format!("routes: [{}]\n", saying(id))
}

fn write(directory: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = directory.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}

/// Runs a command on the first file.
fn on_files(command: &str, files: &[(&str, &str)]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    write(directory.path(), files);
    run(directory.path(), &[command, "--config", files[0].0])
}

#[track_caller]
fn assert_check(files: &[(&str, &str)], code: i32, words: &str) {
    let output = on_files("check", files);
    assert!(
        output.code == code && output.text.contains(words),
        "{words}\n{}",
        output.text
    );
}

#[test]
fn included_files_add_their_routes_services_and_key_resolvers() {
    let backend = Backend::saying("shop");
    let shop = format!(
        "services: {{shop: {{instances: ['{backend}']}}}}
key-resolvers: {{byAddress: ip}}
routes:
- uri: lb://shop
  predicates: [Path=/shop]
  filters:
  - AddRequestHeader=X-Word, ${{x-word}}
  - {{name: RequestRateLimiter, args: {{key-resolver: '#{{@byAddress}}', redis-rate-limiter.replenishRate: 9}}}}"
    );
    let main = Gateway::file(&format!(
        "include: [teams/*.yaml, b.yaml]\nx-word: tide\n{}",
        routes("own")
    ));
    let gateway = Gateway::start_with(|directory, command| {
        let files = [
            ("gateway.yaml", &*main),
            ("teams/shop.yaml", &shop),
            ("teams/.shop.yaml", "{"),
            ("b.yaml", &routes("b")),
        ];
        write(&directory.join("etc"), &files);
        command.args(["--config", "etc/gateway.yaml"]);
    });
    assert_eq!(
        ["/own", "/shop", "/b"].map(|path| gateway.get(path).text()),
        ["own", "shop", "b"]
    );
    assert_eq!(backend.last().header("x-word"), "tide");
}

#[test]
fn a_pattern_is_watched_for_files_that_come_change_and_go() {
    let gateway = Gateway::start_with(|directory, _| {
        write(
            directory,
            &[
                ("gateway.yaml", &Gateway::file("include: [teams/*.yaml]")),
                ("teams/a.yaml", &routes("a")),
            ],
        );
    });
    write(gateway.directory.path(), &[("teams/b.yaml", &routes("b"))]);
    until("the new file is served", || gateway.get("/b").status == 200);
    write(gateway.directory.path(), &[("teams/b.yaml", &routes("c"))]);
    until("its edit is served", || gateway.get("/c").status == 200);
    std::fs::remove_file(gateway.path("teams/b.yaml")).unwrap();
    until("its route is gone", || gateway.get("/c").status == 404);
    assert_eq!(gateway.get("/a").status, 200);
}

#[test]
fn the_loaded_files_still_compile_once_the_main_one_is_gone() {
    let gateway = Gateway::start_with(|directory, command| {
        write(
            directory,
            &[
                ("application.yml", &Gateway::file("include: ['*.yml']")),
                ("a.yml", &routes("a")),
            ],
        );
        command.args(["--config", "application.yml"]);
    });
    std::fs::remove_file(gateway.path("application.yml")).unwrap();
    assert_eq!(
        gateway
            .admin("POST /api/explain", r#"{"url": "/a"}"#)
            .json()["route"]["id"],
        "a"
    );
}

#[test]
fn a_new_file_is_not_read_before_its_writer_has_added_the_guard() {
    let gateway = Gateway::start_with(|directory, _| {
        write(
            directory,
            &[
                ("gateway.yaml", &Gateway::file("include: [teams/*.yaml]")),
                ("teams/README", ""),
            ],
        );
    });
    assert_eq!(gateway.admin("POST /api/reload", "").status, 200);
    let mut file = std::fs::File::create(gateway.path("teams/a.yaml")).unwrap();
    file.write_all(b"routes:\n- uri: no://op\n  predicates: [Path=/a]\n")
        .unwrap();
    assert!(
        gateway
            .admin("POST /api/reload", "")
            .text()
            .contains("still being written")
    );
    writeln!(file, "  filters: [{GUARD}]").unwrap();
    drop(file);
    until("it is served", || gateway.get("/a").status == 401);
}

#[test]
fn an_included_file_can_replace_nothing() {
    let main = format!(
        "include: [a.yaml]\nservices.shop: {{instances: ['http://127.0.0.1:9']}}\n{}",
        routes("own")
    );
    for (included, words) in [
        (
            &*routes("own"),
            "a.yaml:1: error: the id `own` is already used on line 3 of gateway.yaml",
        ),
        (
            "services: {shop: {dns: 'http://a'}}",
            "the service `shop` is already defined on line 2 of gateway.yaml",
        ),
        (
            "default-filters: []",
            "a.yaml:1: error: `default-filters` cannot be set in an included file",
        ),
        (
            "include: [b.yaml]",
            "`include` cannot be set in an included file",
        ),
    ] {
        assert_check(&[("gateway.yaml", &main), ("a.yaml", included)], 2, words);
    }
}

#[test]
fn a_missing_file_or_folder_is_an_error() {
    assert_check(
        &[("gateway.yaml", "include: [a.yaml]")],
        2,
        "cannot read a.yaml",
    );
    assert_check(
        &[("gateway.yaml", "include: [teams/*.yaml]")],
        2,
        "cannot list `teams/*.yaml`",
    );
}

#[test]
fn an_included_route_that_no_request_can_reach_is_an_error() {
    let main = format!("include: [a.yaml]\n{}", route("no://op", ""));
    assert_check(
        &[("gateway.yaml", &main), ("a.yaml", &routes("a"))],
        2,
        "`api` comes first and takes all its paths",
    );
    assert_check(
        &[
            ("gateway.yaml", &(main + "  order: 1")),
            ("a.yaml", &routes("a")),
        ],
        0,
        "2 routes",
    );
}

#[test]
fn the_printed_configuration_has_the_included_routes() {
    let main = format!("include: [a.yaml]\n{}", routes("own"));
    let text = on_files(
        "config",
        &[("gateway.yaml", &main), ("a.yaml", &routes("a"))],
    )
    .text;
    assert!(
        text.contains("- id: own") && text.contains("- id: a"),
        "{text}"
    );
}

#[test]
fn an_import_that_would_drop_top_level_routes_is_an_error() {
    let main = format!("spring.config.import: [a.yaml, b.yaml]\n{}", routes("own"));
    let files = [
        ("gateway.yaml", &*main),
        ("a.yaml", &routes("a")),
        ("b.yaml", &routes("b")),
    ];
    assert_check(
        &files,
        2,
        "b.yaml:1: error: these `routes` replace those on line 2 of gateway.yaml: `own`",
    );
    assert_check(&files, 2, "line 1 of a.yaml: `a`");
}

#[test]
fn check_names_the_routes_that_an_import_or_a_profile_replaces() {
    let springs = |id: &str| format!("spring.cloud.gateway.{}", routes(id));
    let main = format!("spring.config.import: a.yaml\n{}", springs("own"));
    assert_check(
        &[("gateway.yaml", &main), ("a.yaml", &springs("a"))],
        0,
        "line 2 of gateway.yaml: `own`",
    );
    let main = format!("spring.profiles.active: eu\n{}", routes("own"));
    assert_check(
        &[("gateway.yaml", &main), ("gateway-eu.yaml", &routes("a"))],
        0,
        "line 2 of gateway.yaml: `own`",
    );
}

#[test]
fn top_level_routes_beside_springs_are_an_error() {
    let file = format!("{}spring.cloud.gateway.{}", routes("own"), routes("a"));
    assert_check(
        &[("gateway.yaml", &file)],
        2,
        "these routes would not be served",
    );
}

#[test]
fn top_level_default_filters_and_springs_both_run() {
    let defaults = format!(
        "default-filters: ['AddResponseHeader=X-A, 1']\nspring.cloud.gateway.default-filters: [{GUARD}]"
    );
    let gateway = Gateway::start(&format!("{defaults}\n{}", routes("a")));
    assert_eq!(gateway.get("/a").status, 401);
    assert_eq!(
        gateway.get_with("/a", &["X-Api-Key: key-a"]).header("x-a"),
        "1"
    );
}

#[test]
fn a_list_that_replaces_a_default_guard_is_an_error_until_it_is_acknowledged() {
    for (earlier, later) in [
        ("", "---\ndefault-filters: [PreserveHostHeader]"),
        ("", "---\ndefault-filters:"),
        (
            "spring.cloud.gateway.",
            "spring.cloud.gateway.server.webflux.default-filters: [PreserveHostHeader]",
        ),
    ] {
        let file = format!(
            "{}{earlier}default-filters: [{GUARD}]\n{later}\n",
            routes("a")
        );
        assert_check(
            &[("gateway.yaml", &file)],
            2,
            "`ApiKey` on line 2 would not run",
        );
        assert_check(
            &[("gateway.yaml", &(file + "acknowledge: [default-filters]"))],
            0,
            "is valid",
        );
    }
}

#[test]
fn check_warns_of_a_path_in_a_uri() {
    assert_check(
        &[("gateway.yaml", &route("http://127.0.0.1:9/public", ""))],
        0,
        "the path in `uri` is not used",
    );
    assert!(
        !on_files(
            "check",
            &[("gateway.yaml", &route("http://127.0.0.1:9/", ""))]
        )
        .text
        .contains("warning")
    );
}

#[test]
fn a_later_list_that_drops_a_routes_guard_is_an_error_until_it_is_acknowledged() {
    let guarded = route("no://op", GUARD);
    for later in [route("http://127.0.0.1:9", ""), routes("other")] {
        let file = format!("{guarded}---\n{later}");
        assert_check(
            &[("gateway.yaml", &file)],
            2,
            "`ApiKey` on line 5 would not run",
        );
        assert_check(
            &[("gateway.yaml", &(file + "acknowledge: [routes]"))],
            0,
            "is valid",
        );
    }
    assert_check(
        &[(
            "gateway.yaml",
            &format!("{guarded}---\n{}", route("http://127.0.0.1:9", GUARD)),
        )],
        0,
        "is valid",
    );
}

#[test]
fn a_guard_that_is_replaced_by_a_weaker_one_is_reported() {
    for (earlier, later, code, words) in [
        (
            "IpFilter=10.0.0.0/8",
            "{name: IpFilter, args: {deny: [10.0.0.1]}}",
            2,
            "would lose its `allow`",
        ),
        (
            GUARD,
            "{name: ApiKey, args: {keys: [], except: [/**]}}",
            0,
            "would get another `except`",
        ),
        (
            GUARD,
            "{name: ApiKey, args: {keys: [], optional: true}}",
            2,
            "would become optional",
        ),
    ] {
        let file = format!(
            "{}default-filters: [{earlier}]\n---\ndefault-filters: [{later}]",
            routes("a")
        );
        assert_check(&[("gateway.yaml", &file)], code, words);
    }
}

#[test]
fn an_empty_included_file_is_an_error() {
    assert_check(
        &[
            ("gateway.yaml", "include: [teams/*.yaml]"),
            ("teams/a.yaml", ""),
        ],
        2,
        "teams/a.yaml is empty",
    );
}

#[test]
fn check_warns_of_a_file_that_misses_a_pattern_by_its_extension() {
    let files = [
        ("gateway.yaml", "include: [teams/*.yaml]"),
        ("teams/a.yaml", &routes("a")),
        ("teams/b.yml", &routes("b")),
    ];
    assert_check(&files, 0, "teams/b.yml is not read");
}

#[test]
fn filters_with_the_wrong_indent_are_an_error() {
    for key in ["filters", "spring.cloud.default-filters"] {
        let file = format!("{}{key}: [{GUARD}]", routes("a"));
        assert_check(
            &[("gateway.yaml", &file)],
            2,
            &format!("`{key}` is not read here"),
        );
    }
}

#[test]
fn check_warns_of_a_profile_that_nothing_is_for() {
    let directory = tempfile::tempdir().unwrap();
    let main = routes("a") + "---\nspring.config.activate.on-profile: '!dev'";
    write(
        directory.path(),
        &[("gateway.yaml", &main), ("gateway-prod.yaml", "x-a: 1")],
    );
    let warns = |profile| {
        run(directory.path(), &["check", "--profile", profile])
            .text
            .contains("no file or document")
    };
    assert_eq!(["prd", "prod", "dev"].map(warns), [true, false, false]);
}
