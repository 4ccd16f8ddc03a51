//! The ways in which Spring's files are written.

use super::*;

const PROPERTIES: &str = r"# C:\users\ann
spring.cloud.gateway.routes[0].id=a
spring.cloud.gateway.routes[0].uri = lb://users
spring.cloud.gateway.routes[0].predicates[0].name: Path
spring.cloud.gateway.routes[0].predicates[0].args[pattern]=/a/**
spring.cloud.gateway.routes[0].filters[0]=AddRequestHeader=X-A, \
    \u0061b
spring.cloud.gateway.globalcors.cors-configurations.[/a/v1.0/**].allowed-origins=https://a.test
spring.cloud.gateway.globalcors.cors-configurations.[/a/v1.0/**].allowed-methods=GET
services.users.instances=http://127.0.0.1:9
logging.level.org=info
logging.level.org.web=debug
#---
spring.config.activate.on-profile=eu
services.users.instances=http://127.0.0.1:8
";

fn properties(text: &str) -> Project {
    Project::of(&[("application.properties", text)])
}

#[test]
fn a_properties_file_loads() {
    let text = properties(PROPERTIES).prints("explain /a/1", "Sent: GET http://127.0.0.1:9/a/1");
    assert!(text.contains("x-a: ab"), "{text}");
}

#[test]
fn a_properties_file_has_documents_for_profiles() {
    properties(&PROPERTIES.replace('\n', "\r\n"))
        .prints("explain --profile eu /a/1", "http://127.0.0.1:8/a/1");
}

#[test]
fn a_mistake_in_a_properties_file_has_its_line() {
    properties(&PROPERTIES.replace("AddRequest", "AdRequest"))
        .is_refused("application.properties:6: error");
}

#[test]
fn a_property_that_is_set_twice_is_named() {
    properties(
        "routes[0].uri=no://op\nroutes[0].predicates[0]=Path=/a\nroutes[0].predicates[0]=Path=/b",
    )
    .prints("check", "replaces its value on line 2");
}

#[test]
fn an_argument_may_be_written_with_a_dot_or_in_brackets() {
    for key in ["args.pattern", "args[pattern]"] {
        let predicate = format!("{{name: Path, '{key}': /b/**}}");
        Project::with_application(&ROUTES.replace("Path=/a/**", &predicate))
            .prints("explain /b/1", "Route: a");
    }
}

#[test]
fn the_locator_alone_is_enough() {
    Project::with_application(
        "spring.cloud.gateway.discovery.locator.enabled: true\neureka.client.service-url.defaultZone: http://127.0.0.1:9/eureka",
    )
    .prints("check", "is valid");
}

#[test]
fn a_maven_token_loads_where_its_value_is_not_used() {
    Project::with_application(&format!("{ROUTES}spring.application.name: @artifactId@"))
        .prints("check", "is valid");
}

#[test]
fn a_maven_token_is_named_where_its_value_is_used() {
    for key in ["server.port", "spring.profiles.active"] {
        Project::with_application(&format!("{ROUTES}{key}: @my.value@"))
            .is_refused("uses `@my.value@`, which only the Java build fills in");
    }
}

#[test]
fn the_environment_fills_a_maven_token() {
    Project::with_application(&format!("{ROUTES}server.port: @gateway.port@"))
        .env("GATEWAY_PORT", "9001")
        .prints("config", "port: 9001");
}

#[test]
fn text_between_two_at_signs_stays_in_a_file_that_maven_does_not_filter() {
    let routes = ROUTES.replace("]}]", "], filters: ['AddRequestHeader=X-A, @b@']}]");
    Project::with_application(&routes).prints("explain /a/1", "x-a: @b@");
}

#[test]
fn a_key_that_a_placeholder_reads_is_not_listed_as_unused() {
    let yaml = format!("{ROUTES}server.port: ${{app.port}}\napp: {{port: 9001, motto: hi}}");
    Project::with_application(&yaml).prints("check", "not used by Tidegate: `app.motto`\n");
}

#[test]
fn a_no_break_space_is_named() {
    for yaml in [
        "server:\n  port:\u{a0}9000",
        "server:\n  port:\u{a0}9000\n  workers: 2",
        "server:\n\u{a0}\u{a0}port: 9000",
    ] {
        Project::with_application(&format!("{ROUTES}{yaml}")).is_refused("a no-break space");
    }
}

#[test]
fn quotes_around_a_property_are_named() {
    properties(&format!("{PROPERTIES}word=\"a\""))
        .prints("check", "quotes are a part of the value");
}

#[test]
fn the_case_of_an_extension_does_not_count() {
    Project::of(&[("A.PROPERTIES", PROPERTIES)]).prints("check --config A.PROPERTIES", "1 route");
}

#[test]
fn a_password_that_is_not_set_is_named() {
    for value in ["${REDIS_PASSWORD}", "@redis.password@"] {
        let redis = format!("spring.data.redis:\n  host: 127.0.0.1\n  password: {value}");
        Project::with_application(&format!("{ROUTES}{redis}"))
            .is_refused(&format!("uses `{value}`"));
    }
}

#[test]
fn a_property_may_escape_an_emoji() {
    properties(&format!("word=\\ud83d\\ude80\n{PROPERTIES}")).prints("config", "word: 🚀");
}

#[test]
fn an_empty_property_is_empty_text_to_a_placeholder() {
    let routes = ROUTES.replace(
        "]}]",
        "], filters: ['PrefixPath=/x${app.prefix:/default}']}]",
    );
    Project::of(&[
        ("application.yml", &routes),
        ("application.properties", "app.prefix="),
    ])
    .prints("explain /a/1", "127.0.0.1:9/x/a/1");
}

#[test]
fn the_keys_of_other_programs_are_masked() {
    let yaml = format!("{ROUTES}jwt.key: sesame1\nencrypt: {{key: sesame2}}\noss.sk: sesame3");
    assert!(
        !Project::with_application(&yaml)
            .prints("config", "***")
            .contains("sesame")
    );
}
