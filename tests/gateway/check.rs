//! `tidegate check`, and the files that load.

use crate::support::*;

pub fn check(content: impl AsRef<[u8]>) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("gateway.yaml"), content).unwrap();
    let output = run(directory.path(), &["check"]);
    assert!(!directory.path().join("data").exists());
    output
}

#[test]
fn every_mistake_is_shown_in_one_run_with_its_line_route_and_fix() {
    let output = check(
        "server:
  prot: 8080
services:
  users: {instances: [localhost:9001]}
default-filters:
  - AddRequestHeder=X-A, 1
routes:
  - id: one
    uri: lb://user
    predicates:
      - Path=api/**
      - Hots=example.com
    filters:
      - StripPrefix=1, 2
      - name: TokenBucket
        args:
          rate: 100
          brust: 5
          key: heder:X-Key
  - id: one
    uri: http://127.0.0.1:1
    predicates: [Path=/b]
    filters:
      - SetPath=/{id}
      - SetRequestHeader=Authorization, ${NOT_SET_ANYWHERE}
      - name: RequestRateLimiter
        args: {key-resolver: '#{@userKeyResolver}', redis-rate-limiter.replenishRate: 1}
      - SlidingWindow=10, 60
      - TokenBucket=${TEST_SECRET}
",
    );
    let problems: Vec<_> = output.text.split("gateway.yaml:").skip(1).collect();
    let expected = [
        (
            "2: error: server: unknown key `prot`",
            "did you mean `port`?",
        ),
        (
            "4: error: services.users: `instances`",
            "start it with `http://`",
        ),
        (
            "6: error: route `one`: unknown filter",
            "did you mean `AddRequestHeader`?",
        ),
        (
            "9: error: route `one`: there is no service `user`",
            "did you mean `users`?",
        ),
        ("11: error: route `one`: Path:", "start it with `/`"),
        (
            "12: error: route `one`: unknown predicate",
            "did you mean `Host`?",
        ),
        (
            "14: error: route `one`: StripPrefix:",
            "`StripPrefix=parts`",
        ),
        ("17: error: route `one`: TokenBucket: `rate`", "`100/s`"),
        (
            "18: error: route `one`: TokenBucket: unknown key",
            "did you mean `burst`?",
        ),
        (
            "19: error: route `one`: TokenBucket: `key`",
            "did you mean `header:`?",
        ),
        (
            "20: error: the id `one` is already used on line 8",
            "its own id",
        ),
        ("24: error: route `one`: SetPath:", "Path=/users/{id}"),
        (
            "25: error: route `one`: SetRequestHeader:",
            "set NOT_SET_ANYWHERE",
        ),
        (
            "27: error: route `one`: RequestRateLimiter:",
            "key-resolvers: {userKeyResolver: ",
        ),
        ("28: error: route `one`: SlidingWindow:", "`60s` or `60ms`"),
        (
            "29: error: route `one`: TokenBucket: `rate`",
            "${TEST_SECRET}",
        ),
    ];
    assert_eq!(
        (output.code, problems.len()),
        (2, expected.len()),
        "{}",
        output.text
    );
    for (problem, (start, fix)) in problems.iter().zip(expected) {
        assert!(
            problem.starts_with(start) && problem.contains(fix),
            "{problem}"
        );
    }
    assert!(!output.text.contains("hunter2"));
}

#[test]
fn files_load_as_people_save_them() {
    let yaml = "x-base: &base\n  uri: no://op\n  FILTERS: [\"Respond=${CODE:${app.code}}, ${TEST_SECRET} é\"]\napp.code: 201\n\nRoutes:\n- <<: *base\n  id: a\n  predicates: Path=/a\n- {<<: [*base], id: b, predicates: [{name: Path, args: {pattern: /b}}], FILTERS: []}\n- c=no://op, Path=/c\n";
    let yaml = Gateway::file(yaml);
    let utf16: Vec<u8> = format!("\u{feff}{yaml}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [
        yaml.clone().into_bytes(),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into_bytes(),
        utf16,
    ] {
        let gateway = Gateway::start_with(|directory, _| {
            std::fs::write(directory.join("gateway.yaml"), bytes).unwrap()
        });
        assert_eq!(
            (gateway.get("/a").status, gateway.get("/a").text()),
            (201, "hunter2 é".into())
        );
        assert_eq!(
            (gateway.get("/b").status, gateway.get("/c").status),
            (200, 200)
        );
    }
}

#[test]
fn files_that_cannot_be_meant_are_refused_with_the_cause() {
    let bomb: String = (1..12)
        .map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect();
    for (content, cause) in [
        (b"".to_vec(), "there are no `routes`"),
        (b"routes:\n\t- id: a".to_vec(), ":2: error: not valid YAML"),
        (
            b"routes: []\nroutes: []".to_vec(),
            ":2: error: `routes` is already set on line 1",
        ),
        (
            b"routes: []\n# caf\xe9\n".to_vec(),
            ":2: error: this line is not UTF-8",
        ),
        (
            b"routes: []\nrediss: {host: a}".to_vec(),
            "did you mean `redis`?",
        ),
        (b"routes: []\nx-a: ${x-a}".to_vec(), "refer to themselves"),
        (
            b"routes: []\nspring.security.user.name: a".to_vec(),
            "acknowledge: [spring.security]",
        ),
        (
            b"routes: []\nredis: {url: 'http://u:hunter2@host'}".to_vec(),
            "`url` must look like",
        ),
        (
            route("no://op", "'SetRequestHeader=Content-Length, 1'").into(),
            "end-to-end header",
        ),
        (
            route("no://op", "{name: TokenBucket, args: {rate: 5/s, cost: 6}}").into(),
            "no request could pass",
        ),
        (
            format!("x-0: &a0 x\n{bomb}routes: []").into(),
            "not valid YAML",
        ),
        (
            format!("routes: {}", "[".repeat(500) + &"]".repeat(500)).into(),
            "not valid YAML",
        ),
    ] {
        let output = check(content);
        assert!(
            output.code == 2 && output.text.contains(cause) && !output.text.contains("hunter2"),
            "{cause}: {}",
            output.text
        );
    }
}

#[test]
fn a_small_file_cannot_take_much_memory_or_time() {
    let repeated = |value: &str, item: &str, times| {
        format!(
            "routes: []\nx-a: &a {value}\nx-b: [{}]\n",
            item.repeat(times)
        )
    };
    let text = "x".repeat(200_000);
    let number = format!("0.{}", "1".repeat(200_000));
    for (content, cause) in [
        (repeated(&text, "*a,", 1000), "more than 64 MiB"),
        (repeated(&text, "{*a : 1},", 1000), "more than 64 MiB"),
        (repeated(&number, "*a,", 1000), "more than 64 MiB"),
        (
            repeated(&text, "'${x-a}',", 1000),
            ":3: error: aliases and placeholders add more than 64 MiB",
        ),
        (
            format!("routes: []\nx-a: {}", "[".repeat(80_000)),
            ":2: error: not valid YAML: brackets nest more than 128",
        ),
        (
            format!("x-a: it's\nx-b: &b {}", "[ ']', {\"a\\\"}\":".repeat(9000)),
            "brackets nest more than 128",
        ),
    ] {
        let output = check(content);
        assert!(
            output.code == 2 && output.text.contains(cause),
            "{cause}: {}",
            output.text
        );
    }
    let open = "[".repeat(200);
    for content in [
        format!(
            "routes: []\nx-a: '{open}' # {open}\nx-b: a{open}\nx-c: |\n  {open}\nx-d: [\"{open}\"]"
        ),
        // What is under `spring` is filled, and charged, only once.
        repeated(&text, "'${x-a}',", 200).replace("x-b", "spring.application.x-b"),
        route(
            "no://op",
            &format!(
                "'RemoveJsonAttributesResponseBody=${{TEST_SECRET}}{}'",
                ",${UNSET:a}b".repeat(900) + &",c".repeat(200_000)
            ),
        ),
    ] {
        let output = check(content);
        assert_eq!(output.code, 0, "{}", output.text);
    }
}

#[test]
fn the_printed_configuration_hides_secrets_in_lists_queries_and_keys() {
    let directory = tempfile::tempdir().unwrap();
    let yaml = "
x-url: http://auth.test/check?Access-Token=hidden-a
services:
  directory: {instances: ['http://127.0.0.1:1']}
x-shards: {directory: {hidden-b: big}, directory.hidden-c: big}
routes:
- uri: no://op
  predicates: [Path=/**]
  filters:
  - AddRequestHeadersIfNotPresent=X-A:b, Authorization:Bearer hidden-d
  - AddRequestHeadersIfNotPresent=X-Token:${TEST_SECRET}
  - {name: AddRequestHeadersIfNotPresent, args: {keyValues: ['X-B:c', 'Authorization:Bearer hidden-e']}}
  - ForwardAuth=http://auth.test/check?api_key=hidden-f&page=1
  - {name: ForwardAuth, args: {uri: 'http://auth.test/?page=2&key=hidden-g'}}
  - {name: ForwardAuth, args: {uri: 'http://auth.test/?t=${TEST_SECRET}'}}
  - {name: TokenBucket, args: {rate: 1/s, key: 'header:X-Key', overrides: {hidden-h: 2/s, 10.0.0.0/8: none}}}
";
    std::fs::write(directory.path().join("gateway.yaml"), yaml).unwrap();
    let Output { code, text } = run(directory.path(), &["config"]);
    assert!(
        code == 0 && !text.contains("hidden") && !text.contains("hunter2"),
        "{text}"
    );
    for open in [
        "X-A:b, Authorization:***",
        "X-Token:${TEST_SECRET}",
        "X-B:c",
        "api_key=***&page=1",
        "page=2",
        "10.0.0.0/8",
        "instances",
    ] {
        assert!(text.contains(open), "{open}: {text}");
    }
}

#[test]
fn a_spring_file_loads_and_limits_as_written() {
    let backend = Backend::saying("ok");
    let redis = Redis::start();
    let gateway = Gateway::start(&format!(
        "
spring:
  cloud:
    gateway:
      routes:
        - id: user-service
          uri: lb://user-service
          predicates: [Path=/api/users/**]
          filters:
            - name: RateLimit
              args: {{permits: 100, timeout: 1000}}
redis: {{host: localhost, port: {}, database: 0, timeout: 2000ms}}
management: {{endpoints: {{web: {{exposure: {{include: \"health,info,metrics,prometheus\"}}}}}}}}
services: {{user-service: {{instances: ['{backend}']}}}}",
        redis.port
    ));
    assert_eq!(
        gateway.get("/api/users/1").header("ratelimit-policy"),
        "\"user-service\";q=100;w=1"
    );
    assert!(
        gateway
            .statuses("/api/users/1", 99)
            .iter()
            .all(|&status| status == 200)
    );
    until("a request is refused", || {
        gateway.statuses("/api/users/1", 200).contains(&429)
    });
    assert!(redis.limiter_calls() > 0 && !gateway.log().contains("WARN"));
}

#[test]
fn the_checked_in_file_serves_with_nothing_else_running() {
    let gateway = Gateway::start_with(|directory, command| {
        std::fs::copy(
            concat!(env!("CARGO_MANIFEST_DIR"), "/gateway.yaml"),
            directory.join("gateway.yaml"),
        )
        .unwrap();
        command.env("PORT", "0").env("ADMIN_PORT", "0");
    });
    assert_eq!(
        gateway.statuses("/hello", 7),
        [200, 200, 200, 200, 200, 429, 429]
    );
    let short_url = gateway
        .command(&["links", "add", "https://example.com/", "--code", "demo"])
        .text;
    assert!(
        short_url.ends_with("/s/demo\n")
            && gateway.get("/s/demo").header("location") == "https://example.com/"
    );
    assert!(
        gateway
            .command(&["links", "stats", "demo"])
            .text
            .contains("all days    1   1")
    );
}

pub fn manual() -> Vec<(String, String)> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = std::fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|page| page.unwrap().path())
        .chain([root.join("README.md")]);
    let pages = pages.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages
        .map(|page| {
            (
                page.display().to_string(),
                std::fs::read_to_string(page).unwrap(),
            )
        })
        .collect()
}

#[test]
fn every_yaml_example_in_the_manual_loads() {
    let variable = fancy_regex::Regex::new(r"\$\{([A-Z_]+)\}").unwrap();
    for (page, text) in manual() {
        for example in text
            .split("```yaml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
        {
            let is_filter_list = example.starts_with("- ");
            let indented: String = example
                .lines()
                .map(|line| format!("    {line}\n"))
                .collect();
            let as_filters = format!(
                "routes:\n- uri: no://op\n  predicates: ['Path=/{{id}}']\n  filters:\n{indented}"
            );
            let file = if is_filter_list {
                as_filters
            } else if example.starts_with("  - id:") {
                format!("{}{example}", include_str!("../../gateway.yaml"))
            } else {
                format!("routes: []\n---\n{example}").replace("routes: []\n---\nspring", "spring")
            };
            // The reader writes the script, and sets the variables that hold secrets.
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/scripts/session.lua");
            let file = file.replace("scripts/auth.lua", script);
            let output = check(variable.replace_all(&file, "a-secret-of-$1").as_bytes());
            assert_eq!(output.code, 0, "{page}:\n{example}\n{}", output.text);
        }
    }
}

#[test]
fn the_manual_names_every_predicate_filter_and_metric() {
    let catalog = tidegate::internals::route::Catalog::built_in();
    let text: String = manual().into_iter().map(|(_, text)| text).collect();
    let source = include_str!("../../src/telemetry/metrics.rs");
    let metrics = source
        .split('"')
        .filter(|word| word.starts_with("tidegate_"));
    for name in catalog.predicate_names().chain(catalog.filter_names()) {
        assert!(text.contains(&format!("\n### {name}\n")), "{name}");
    }
    for name in metrics {
        assert!(text.contains(&format!("`{name}`")), "{name}");
    }
}
