//! A Spring team's files and tools, and `tidegate explain`.

use crate::check::check;
use crate::support::*;

#[test]
fn profiles_imports_indexed_keys_and_the_environment_are_layered_and_watched() {
    let backend = Backend::obedient();
    let main = "spring.profiles: {active: '${PROFILE:prod}', group.prod: [eu]}
spring.config.import: ['classpath:routes.yml', 'optional:file:absent.yml']
word: base
---
spring.config.activate.on-profile: 'eu & !(dev | test)'
spring.cloud.gateway.x-forwarded.host-enabled: false";
    let routes = "spring.cloud.gateway.server.webflux:\n  routes[0].id: a\n  routes[0].uri: lb://users\n  routes[0].predicates[0]: Path=/**\n  routes[0].filters[0]: AddRequestHeader=X-W, ${word}";
    let profile = |word: &str| {
        format!(
            "word: {word}\nspring.cloud.discovery.client.simple.instances.users: [{{uri: '{backend}'}}]"
        )
    };
    let gateway = Gateway::start_with(|directory, command| {
        for (name, text) in [
            ("gateway.yaml", &*Gateway::file(main)),
            ("routes.yml", routes),
            ("gateway-eu.yml", &profile("eu")),
        ] {
            std::fs::write(directory.join(name), text).unwrap();
        }
        command
            .env("SERVER_CLIENT_ID_HEADER", "X-C")
            .env("SERVER_SOFTWARE", "x")
            .env("SPRING_CLOUD_GATEWAY_XFORWARDED_PORTENABLED", "false");
    });
    gateway.get("/");
    assert_eq!(
        [
            "x-w",
            "x-forwarded-host",
            "x-forwarded-port",
            "x-forwarded-proto"
        ]
        .map(|name| backend.last().header(name)),
        ["eu", "", "", "http"]
    );
    until("it is timed", || {
        gateway.metric(
            "spring_cloud_gateway_requests_seconds_count",
            &[r#"routeId="a""#, r#"status="OK""#],
        ) == 1.0
    });
    assert_eq!(
        gateway
            .admin("GET /actuator/gateway/routedefinitions", "")
            .json()[0]["predicates"][0]["args"]["_genkey_0"],
        "/**"
    );
    std::fs::write(gateway.path("gateway-eu.yml"), profile("new")).unwrap();
    until("the profile's file is reloaded", || {
        gateway.get("/").status == 200 && backend.last().header("x-w") == "new"
    });
    std::fs::write(
        gateway.path("routes.yml"),
        routes.replace("AddRequest", "AdRequest"),
    )
    .unwrap();
    gateway.await_log("routes.yml:5: error");
    assert_eq!(
        gateway.admin("POST /actuator/gateway/refresh", "").status,
        422
    );
}

#[test]
fn the_servlet_variant_loads_with_its_own_arguments() {
    let file = "spring.cloud.gateway.mvc.routes-map:
  a: {uri: 'http://127.0.0.1:1', predicates: [Path=/a], filters: ['Retry=1, SERVER_ERROR, GET', 'CircuitBreaker=b, /down']}
  down: {uri: 'no://op', predicates: [Path=/down], filters: [Respond=202]}";
    assert_eq!(Gateway::start(file).get("/a").status, 202);
}

#[test]
fn nothing_that_guards_a_route_is_lost_in_silence() {
    let base = "springdoc: {a: 1}\nlogging: {b: 2}\nspring.cloud.gateway.routes: [{id: open, uri: 'no://op', predicates: [Path=/], filters: []}]\n";
    for (file, name) in [
        (
            format!("{base}app: {{security: {{ignore: [/a]}}}}"),
            "app.security",
        ),
        (
            format!("{base}spring.security.oauth2.resourceserver.jwt.issuer-uri: https://id.test"),
            "spring.security",
        ),
        (
            format!("{base}spring.config.import: optional:vault://a"),
            "spring.config.import",
        ),
        (
            base.replace("filters: []", "filters: [JsonToGrpc=]"),
            "JsonToGrpc",
        ),
    ] {
        let refused = check(&file);
        let accepted = check(format!("{file}\nacknowledge: [{name}]"));
        assert!(
            refused.code == 2 && refused.text.contains(&format!("acknowledge: [{name}]")),
            "{}",
            refused.text
        );
        assert!(
            accepted.code == 0 && accepted.text.contains("no authentication: open"),
            "{}",
            accepted.text
        );
        assert_eq!(accepted.text.matches("not used").count(), 1);
    }
    assert!(
        check(format!("{base}spring.cloud.gateway.enabled: false"))
            .text
            .contains("is turned off")
    );
}

#[test]
fn explain_shows_the_losers_the_filters_and_the_request_and_calls_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let backend = Backend::obedient();
    let routes = route(
        &backend,
        "StripPrefix=1, TokenBucket=1/s, 'SetRequestHeader=X-Key, ${TEST_SECRET}'",
    );
    let file = routes.replace(
        "routes:\n",
        "routes:\n- {id: early, uri: 'no://op', predicates: [Path=/**, Method=GET]}\n",
    );
    std::fs::write(directory.path().join("gateway.yaml"), file).unwrap();
    let text = run(
        directory.path(),
        &[
            "explain",
            "-X",
            "post",
            "-H",
            "X-A: 1",
            "https://a.test/x/../api/b?c",
        ],
    )
    .text;
    for line in [
        "early: Method=GET does not match",
        "Route: api",
        "1. StripPrefix=1",
        &format!("Sent: POST {backend}/b?c"),
        "x-a: 1",
        "x-key: ${TEST_SECRET}",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
    assert!(backend.seen().is_empty() && !text.contains("hunter2"));
}
