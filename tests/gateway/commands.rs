//! The commands that need no gateway, the README's own, and the files for deploying.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn with_file(yaml: &str, arguments: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("gateway.yaml"), yaml).unwrap();
    run(directory.path(), arguments)
}

fn as_json(output: Output) -> Value {
    serde_json::from_str(&output.text).unwrap_or_else(|_| panic!("{}", output.text))
}

#[test]
fn the_readmes_commands_do_what_it_says() {
    let port = free_port().to_string();
    let admin_port = free_port().to_string();
    let gateway = Gateway::start_with(|directory, command| {
        assert!(run(directory, &["run"]).text.contains("tidegate init"));
        assert_eq!(
            [
                run(directory, &["init"]).code,
                run(directory, &["init"]).code
            ],
            [0, 1]
        );
        command
            .env("PORT", &port)
            .env("ADMIN_PORT", &admin_port)
            .env("SERVER_ADDRESS", "127.0.0.1");
    });
    let path = format!(
        "{}:{}",
        binary().parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let blocks = include_str!("../../README.md")
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let tried: Vec<_> = blocks
        .filter(|block| !block.contains("tidegate run") && !block.contains("make "))
        .collect();
    for block in &tried {
        let script = block.replace("8080", &port);
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", &script])
            .current_dir(&gateway.directory)
            .env("PATH", &path)
            .env("PORT", &port)
            .env("ADMIN_PORT", &admin_port);
        let output = shell.output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let mut promised = script.lines().filter_map(|line| line.strip_prefix("# "));
        assert!(
            output.status.success() && promised.all(|line| text.contains(line)),
            "{script}{output:?}"
        );
    }
    let token = std::fs::read_to_string(gateway.path("data/admin-token")).unwrap();
    assert!(
        tried.len() >= 2
            && gateway
                .log()
                .contains("asks for the token in data/admin-token")
            && !gateway.log().contains(token.trim())
    );
}

#[test]
fn config_prints_what_applies_and_masks_every_secret() {
    let yaml = "server: {port: 1, max_connections: 5}
admin: {token: 12345, tokens: {ann: {token: '${UNSET:literal-a}', access: links}}}
redis.url: redis://user:literal-b@cache.internal
database: postgres://me:${TEST_SECRET}@db.internal/links?password=literal-c
tracing: {endpoint: 'http://collector/${TEST_SECRET}/traces', headers: {x-team: literal-d}}
routes:
- uri: http://${UNSET:api.internal}
  predicates: ['Header=X-Api-Key, literal-e']
  filters:
  - AddRequestHeader=X-Pass, ${TEST_SECRET}
  - AddRequestHeader=X-Env, prod
  - {name: SetRequestHeader, args: {name: Authorization, value: literal-f}}
  - {name: ApiKey, args: {keys: [{name: ann, key: literal-g}]}}
  - {name: Jwt, args: {secret: literal-h-that-is-long-enough-for-hmac}}
---
spring.config.activate.on-profile: prod
server.port: ${UNSET:9000}";
    let printed = with_file(yaml, &["config", "--profile", "prod"]).text;
    assert!(
        ["literal-", "hunter2", "12345"]
            .iter()
            .all(|secret| !printed.contains(secret)),
        "{printed}"
    );
    let tree = as_json(with_file(yaml, &["config", "--profile", "prod", "--json"]));
    assert_eq!(tree["server"], json!({"port": 9000, "max_connections": 5}));
    assert_eq!(
        tree["redis"]["url"],
        json!("redis://user:***@cache.internal")
    );
    let route = &tree["routes"][0];
    assert_eq!(
        [&route["uri"], &route["filters"][0], &route["filters"][1]],
        [
            "http://api.internal",
            "AddRequestHeader=X-Pass, ${TEST_SECRET}",
            "AddRequestHeader=X-Env, prod"
        ]
    );
}

#[test]
fn the_schema_knows_settings_and_arguments() {
    let schema = as_json(with_file("", &["schema"]));
    for (place, words) in [
        (
            "/properties/redis/properties/on-failure/examples",
            "\"deny\"",
        ),
        (
            "/properties/server/properties/idle-timeout/description",
            "duration",
        ),
        (
            "/properties/services/additionalProperties/properties/health/properties",
            "\"path\"",
        ),
        (
            "/properties/services/additionalProperties/properties/shards/items",
            "\"replicas\"",
        ),
        ("/definitions/filter/anyOf/1/allOf", "\"burst\""),
        ("/definitions/filter/anyOf/1/allOf", "\"default\":\"1MB\""),
        ("/definitions/filter/anyOf/1/allOf", "client gets     202"),
        ("/definitions/route/properties/metadata", "\"public\""),
    ] {
        assert!(
            schema
                .pointer(place)
                .is_some_and(|found| found.to_string().contains(words)),
            "{place}"
        );
    }
}

#[test]
fn shells_get_completions() {
    for shell in ["bash", "zsh", "fish"] {
        let script = with_file("", &["completions", shell]).text;
        assert!(script.contains("takeover"), "{shell}");
    }
}

#[test]
fn commands_that_print_data_print_json() {
    let gateway = crate::links::start("");
    let printed = |words: &str| {
        as_json(gateway.command(&words.split(' ').chain(["--json"]).collect::<Vec<_>>()))
    };
    assert_eq!(
        printed("links add https://example.com/ --code demo")["shortCode"],
        "demo"
    );
    assert_eq!(printed("links list")["links"][0]["clicks"], json!(0));
    assert_eq!(printed("links stats demo")["trend"][6]["pv"], json!(0));
    assert_eq!(printed("limits show")["mostRefused"], json!([]));
    assert_eq!(printed("reload")["applied"], json!(true));
    let file = route("no://op", "");
    assert_eq!(
        as_json(with_file(&file, &["check", "--json"]))["routes"],
        json!(1)
    );
    assert_eq!(
        as_json(with_file(&file, &["explain", "/", "--json"]))["status"],
        json!(200)
    );
}

#[test]
fn the_board_and_the_alerts_use_only_metrics_that_exist() {
    let exported = concat!(
        include_str!("../../src/telemetry/metrics.rs"),
        include_str!("../../src/telemetry/meter.rs"),
        include_str!("../../src/upstream/metrics.rs"),
    );
    for text in [
        include_str!("../../deploy/grafana.json"),
        include_str!("../../deploy/alerts.yaml"),
    ] {
        let names: Vec<_> = text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("tidegate_"))
            .collect();
        assert!(names.len() > 8);
        for name in names {
            let family = name.trim_end_matches("_bucket");
            assert!(exported.contains(&format!("\"{family}\"")), "{name}");
        }
    }
}

/// A mount of one file goes on showing the old one once an editor has replaced it.
#[test]
fn compose_mounts_the_folder_of_the_file() {
    let compose: Value = serde_yaml::from_str(include_str!("../../deploy/compose.yaml")).unwrap();
    let mount = compose["services"]["gateway"]["volumes"][0]
        .as_str()
        .unwrap();
    let folder = mount.strip_suffix(":/etc/tidegate:ro").unwrap();
    let deploy = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy");
    assert!(deploy.join(folder).join("gateway.yaml").is_file());
}

fn kubernetes_object(kind: &str) -> Value {
    include_str!("../../deploy/kubernetes.yaml")
        .split("\n---")
        .map(|text| serde_yaml::from_str::<Value>(text).unwrap())
        .find(|object| object["kind"] == kind)
        .unwrap()
}

#[test]
fn the_file_in_the_kubernetes_manifest_loads() {
    let map = kubernetes_object("ConfigMap");
    let checked = crate::check::check(
        map["data"]["gateway.yaml"]
            .as_str()
            .unwrap()
            .replace("${DATABASE_URL}", "postgres://db/gateway"),
    );
    assert_eq!(checked.code, 0, "{}", checked.text);
}

#[test]
fn the_kubernetes_pods_are_restricted_and_others_cannot_read_their_keys() {
    let pod = &kubernetes_object("Deployment")["spec"]["template"]["spec"];
    let context = &pod["securityContext"];
    assert_eq!(context["runAsNonRoot"], true);
    assert_eq!(context["seccompProfile"]["type"], "RuntimeDefault");
    assert_eq!(context["fsGroup"], context["runAsGroup"]);
    for container in pod["containers"].as_array().unwrap() {
        let context = &container["securityContext"];
        assert_eq!(context["allowPrivilegeEscalation"], false);
        assert_eq!(context["capabilities"], json!({"drop": ["ALL"]}));
    }
    for volume in pod["volumes"].as_array().unwrap() {
        let kinds = ["configMap", "emptyDir", "secret"];
        assert!(
            kinds.iter().any(|kind| volume[kind].is_object()),
            "{volume}"
        );
        if volume["secret"].is_object() {
            assert_eq!(volume["secret"]["defaultMode"], 0o440);
        }
    }
}
