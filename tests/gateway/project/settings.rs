//! Spring Boot's keys that change what routes do, and what `check` says of common files.

use super::*;

fn with_filter(filter: &str) -> String {
    ROUTES.replace("]}]", &format!("], filters: [{filter}]}}]"))
}

#[test]
fn routes_match_below_the_base_path_and_the_upstream_gets_all_of_it() {
    let servlet = ROUTES.replace("gateway.", "gateway.mvc.");
    for yaml in [
        format!("{ROUTES}spring.webflux.base-path: /shop/"),
        format!("{servlet}server.servlet.context-path: /shop"),
        ROUTES.replace("Path=/a/**", "Method=GET") + "spring.webflux.base-path: /shop",
    ] {
        let project = Project::with_application(&yaml);
        let text = project.prints("explain /shop/a/1", "Sent: GET http://127.0.0.1:9/shop/a/1");
        assert!(!text.contains("not used"), "{text}");
        assert!(
            project
                .run("explain /a/1")
                .text
                .contains("No route matches")
        );
    }
}

#[test]
fn the_reactive_gateway_ignores_a_servlet_context_path() {
    Project::with_application(&format!("{ROUTES}server.servlet.context-path: /shop"))
        .prints("explain /a/1", "Route: a");
}

#[test]
fn spring_boots_keys_say_where_the_api_version_is() {
    let routes = ROUTES.replace("Path=/a/**", "Version=2.0");
    let places = "{header: X-V, query-parameter: v, media-type-parameter: {'[text/csv]': v}}";
    let yaml = format!("{routes}spring.webflux.apiversion: {{required: true, use: {places}}}");
    let project = Project::with_application(&yaml);
    for request in ["-H X-V:2 /", "/?v=2", "-H Accept:text/csv;v=2 /"] {
        project.prints(&format!("explain {request}"), "Route: a");
    }
    assert!(project.run("explain /").text.contains("No route matches"));
}

#[test]
fn a_login_in_a_uri_is_dropped_with_a_warning() {
    let project = Project::with_application(&ROUTES.replace("//", "//ann:opensesame@"));
    project.prints("check", "the login in `uri` is not sent");
    let text = project.prints("explain /a/1", "Sent: GET http://127.0.0.1:9/a/1");
    assert!(!text.contains("opensesame") && !text.contains("authorization"));
}

#[test]
fn retry_takes_a_route_id() {
    Project::with_application(&with_filter("{name: Retry, args: {routeId: a}}"))
        .prints("check", "is valid");
}

#[test]
fn bundles_serve_and_verify_tls() {
    let keys = tempfile::tempdir().unwrap();
    tool(
        keys.path(),
        "openssl",
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    );
    let export = "pkcs12 -export -in cert.pem -inkey key.pem -out own.p12 -passout pass:changeit";
    tool(keys.path(), "openssl", export);
    let folder = keys.path().display();
    let bundles = format!(
        "spring.ssl.bundle.pem:
  own.keystore: {{certificate: 'file:{folder}/cert.pem', private-key: 'file:{folder}/key.pem'}}
  peers.truststore.certificate: {folder}/cert.pem
spring.ssl.bundle.jks.stored.keystore: {{location: {folder}/own.p12, password: changeit}}\n"
    );
    for bundle in ["own", "stored"] {
        let upstream = Gateway::start(&format!(
            "{bundles}server.ssl.bundle: {bundle}\n{}",
            route("no://op", "Respond=202")
        ));
        let gateway = Gateway::start(&format!(
            "{bundles}spring.cloud.gateway.httpclient.ssl.ssl-bundle: peers\n{}",
            route(format!("https://localhost:{}", upstream.port), "")
        ));
        assert_eq!(gateway.get("/").status, 202);
    }
}

#[test]
fn a_bundle_that_does_not_exist_is_named() {
    Project::with_application(&format!("{ROUTES}server.ssl.bundle: own"))
        .is_refused("there is no SSL bundle `own`");
}

#[test]
fn a_filter_with_a_java_name_gets_the_hint_for_java() {
    let text = Project::with_application(&with_filter("AuthFilter")).is_refused("a Java filter");
    assert!(!text.contains("did you mean"), "{text}");
}

#[test]
fn one_cause_on_many_routes_is_one_error() {
    for scheme in ["lb", "grayLb"] {
        let route =
            |id| format!("- {{id: s{id}, uri: '{scheme}://s{id}', predicates: [Path=/{id}]}}\n");
        let routes: String = (0..10).map(route).collect();
        let text =
            Project::with_application(&format!("routes:\n{routes}")).is_refused("`s8`, `s9`");
        assert!(text.ends_with("\n1 error\n"), "{text}");
    }
}

#[test]
fn explain_marks_an_acknowledged_filter_as_doing_nothing() {
    Project::with_application(&(with_filter("Captcha") + "acknowledge: [Captcha]"))
        .prints("explain /a/1", "Captcha (does nothing here)");
}

#[test]
fn weighted_routes_that_match_different_requests_get_a_warning() {
    let routes = "routes:
- {id: a, uri: 'no://op', predicates: [Path=/a, 'Weight=g, 1']}
- {id: b, uri: 'no://op', predicates: ['Weight=g, 1', Path=/a]}";
    let text = Project::with_application(routes).prints("check", "is valid");
    assert!(!text.contains("warning"), "{text}");
    Project::with_application(&routes.replace("Path=/a]", "Path=/a, Method=GET]")).prints(
        "check",
        "route `b`: its predicates differ from those of `a`",
    );
}

#[test]
fn a_breakers_shortcut_with_named_values_loads_as_in_spring() {
    Project::with_application(&with_filter("'CircuitBreaker=name=b,fallbackUri=/f'"))
        .prints("check", "the rest do nothing");
}
