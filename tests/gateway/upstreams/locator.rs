//! Spring's discovery locator.

use serde_json::json;

use super::registries::*;
use super::*;

fn file(registry: &str, locator: &str, routes: &str) -> String {
    format!(
        "{registry}spring.cloud.gateway: {{discovery.locator: {{enabled: true, {locator}}}, routes: [{routes}]}}\n"
    )
}

fn routes_come_and_go(registry: &impl Registry) {
    let backend = Backend::obedient();
    let written =
        "{id: own, uri: 'no://op', predicates: [Path=/users/own], filters: [SetStatus=202]}";
    let gateway = Gateway::start(&file(
        &registry.keys(),
        "lower-case-service-id: true",
        written,
    ));
    assert_eq!(gateway.get("/users/7").status, 404);
    // The routes follow the file that was loaded, whatever has become of it.
    std::fs::write(gateway.path("gateway.yaml"), "routes: [").unwrap();
    registry.add("users", backend.port);
    until("the service has a route", || {
        gateway.get("/users/7?a").status == 200
    });
    assert_eq!(backend.last().target(), "/7?a");
    assert_eq!(gateway.get("/users/own").status, 202);
    registry.remove("users", backend.port);
    gateway.await_log("lists no instance");
    assert_eq!(gateway.get("/users/200").status, 200);
    // The route goes early once its last instance is ejected.
    until("its route is gone", || {
        gateway.get("/users/503").status == 404
    });
}

#[test]
fn routes_come_and_go_with_consul() {
    routes_come_and_go(&Consul::start());
}

#[test]
fn routes_come_and_go_with_nacos() {
    routes_come_and_go(&Nacos::start());
}

#[test]
fn routes_come_and_go_with_eureka() {
    routes_come_and_go(&Eureka::start());
}

#[test]
fn expressions_pick_services_and_shape_their_routes_and_a_name_stays_text() {
    let eureka = Eureka::start();
    let backend = Backend::obedient();
    for (name, edge) in [
        ("a.b", "true"),
        ("inner", "false"),
        ("*", "true"),
        ("{x}", "true"),
    ] {
        eureka.register(name, backend.port, "UP", json!({"edge": edge}));
    }
    let locator = r#"route-id-prefix: found-, include-expression: "metadata['edge'] == 'true'",
  predicates: [{name: Path, args: {pattern: "'/svc/' + serviceId.toLowerCase() + '/**'"}}],
  filters: [{name: RewritePath, args: {regexp: "'/' + serviceId.toLowerCase() + '(?<rest>/[^/]*)'", replacement: "'${rest}'"}}]"#;
    let gateway = Gateway::start(&file(&eureka.keys(), locator, ""));
    until("the service has a route", || {
        gateway.get("/svc/a.b/1/axb/c").status == 200
    });
    assert_eq!(backend.last().target(), "/svc/1/axb/c");
    let routes = gateway.admin("GET /actuator/gateway/routes", "").json();
    assert_eq!(routes.as_array().unwrap().len(), 1);
    assert_eq!(routes[0]["route_id"], json!("found-A.B"));
}

#[test]
fn a_way_round_authentication_must_be_acknowledged() {
    let eureka = Eureka::start();
    let backend = Backend::obedient();
    let guard = "{name: ApiKey, args: {keys: [{name: ann, key: a-key}]}}";
    let guarded =
        format!("{{id: own, uri: 'lb://users', predicates: [Path=/own], filters: [{guard}]}}");
    let open = file(&eureka.keys(), "", &guarded);
    assert_refused(&open, "acknowledge: [open-locator]");
    assert_eq!(check(format!("{open}acknowledge: [open-locator]")).code, 0);
    eureka.add("users", backend.port);
    let gateway = Gateway::start(&format!("{open}default-filters: [{guard}]"));
    until("the service has a route", || {
        gateway.get("/USERS/").status != 404
    });
    assert_eq!(gateway.get("/USERS/").status, 401);
}

#[test]
fn mistakes_show_and_routes_are_explained_with_no_registry_running() {
    let registry = "eureka.client.enabled: true\n";
    assert_refused(&file("", "", ""), "there is none");
    assert_refused(
        &file(registry, "predicates: [Path=/a/**]", ""),
        "cannot be read",
    );
    assert_refused(
        &file(registry, "include-expression: 'port > 1'", ""),
        "`port` is not known",
    );
    assert_refused(
        &file(registry, "filters: [StripPrefx=1]", ""),
        "did you mean `StripPrefix`",
    );
    assert_refused(
        &file(registry, "lower-case-service: true", ""),
        "unknown key",
    );
    let explained = offline(
        &[("gateway.yaml", &file(registry, "", ""))],
        &["explain", "/users/7"],
    );
    assert!(explained.contains("Sent: GET lb://users/7"), "{explained}");
}
