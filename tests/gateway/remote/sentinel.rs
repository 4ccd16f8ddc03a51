//! Sentinel's gateway rules.

use serde_json::json;

use super::mock_nacos::MockNacos;
use super::*;

const ROUTES: &str = "routes:\n\
    - {id: a, uri: 'no://op', predicates: [Path=/a/**], filters: [Respond=200]}\n\
    - {id: b, uri: 'no://op', predicates: [Path=/b/**], filters: [Respond=200]}\n";
const SOURCES: &str = "spring.cloud.sentinel.datasource:\n  \
    flow.file: {file: 'classpath: flow.json', rule-type: gw-flow}\n  \
    groups.file: {file: groups.json, rule-type: GW_API_GROUP}\n";

fn start(yaml: &str, rules: Value) -> Gateway {
    let groups = json!([{"apiName": "reports", "predicateItems": [
        {"pattern": "/*/reports/**", "matchStrategy": 1},
        {"pattern": "/a/summary"},
        {"pattern": "/b/\\d+", "matchStrategy": 2},
    ]}]);
    Gateway::start_with(|directory, _| {
        let write = |name, text| std::fs::write(directory.join(name), text).unwrap();
        write("gateway.yaml", Gateway::file(&format!("{SOURCES}{yaml}")));
        write("flow.json", rules.to_string());
        write("groups.json", groups.to_string());
    })
}

/// `count` requests an hour.
fn rule(resource: &str, count: u32) -> Value {
    json!({"resource": resource, "count": count, "intervalSec": 3600, "limitApp": "default"})
}

fn with(mut rule: Value, field: &str, value: Value) -> Value {
    rule[field] = value;
    rule
}

#[test]
fn a_route_admits_count_plus_burst() {
    let rules = json!([rule("a", 2), with(rule("b", 1), "burst", json!(2))]);
    let gateway = start(ROUTES, rules);
    assert_eq!(gateway.statuses("/a", 3), [200, 200, 429]);
    assert_eq!(gateway.statuses("/b", 4), [200, 200, 200, 429]);
}

#[test]
fn a_count_of_zero_refuses_everything() {
    let gateway = start(ROUTES, json!([with(rule("a", 0), "burst", json!(5))]));
    assert_eq!(gateway.get("/a").status, 429);
}

#[test]
fn an_api_group_counts_its_paths_across_routes() {
    let gateway = start(
        ROUTES,
        json!([with(rule("reports", 3), "resourceMode", json!(1))]),
    );
    let status = |path| gateway.get(path).status;
    assert_eq!(["/a/reports/1", "/a/summary", "/b/7"].map(status), [200; 3]);
    assert_eq!(["/b/reports", "/a/%73ummary"].map(status), [429; 2]);
    assert_eq!(["/a/summary/1", "/b/7x"].map(status), [200; 2]);
}

#[test]
fn each_value_that_matches_the_pattern_has_its_own_count() {
    let item = json!({"parseStrategy": 2, "fieldName": "X-Plan", "pattern": "free-.*", "matchStrategy": 2});
    let gateway = start(ROUTES, json!([with(rule("a", 1), "paramItem", item)]));
    let status = |plan| gateway.get_with("/a", &[&format!("X-Plan: {plan}")]).status;
    assert_eq!(["free-1", "free-2", "free-1"].map(status), [200, 200, 429]);
    assert_eq!(["paid", "paid"].map(status), [200, 200]);
    assert_eq!(gateway.statuses("/a", 2), [200, 200]);
}

#[test]
fn repeating_a_parameter_does_not_escape_its_limit() {
    let item = json!({"parseStrategy": 3, "fieldName": "user"});
    let gateway = start(ROUTES, json!([with(rule("a", 1), "paramItem", item)]));
    assert_eq!(gateway.get("/a?user=1&user=ann").status, 200);
    assert_eq!(gateway.get("/a?user=2&user=ann").status, 429);
}

#[test]
fn grade_zero_limits_the_requests_in_flight() {
    let backend = Backend::manual();
    let routes = route(format!("http://127.0.0.1:{}", backend.port), "");
    let gateway = start(&routes, json!([with(rule("api", 1), "grade", json!(0))]));
    let mut first = gateway.connect();
    first.begin("GET /", &[], "");
    let mut held = backend.take_request();
    assert_eq!(gateway.get("/").status, 429);
    held.answer(200, "");
    assert_eq!(first.read().status, 200);
}

#[test]
fn a_paced_request_waits_for_its_turn() {
    let paced =
        json!({"resource": "a", "count": 5, "controlBehavior": 2, "maxQueueingTimeoutMs": 1000});
    let gateway = start(ROUTES, json!([paced]));
    let began = std::time::Instant::now();
    assert_eq!(gateway.statuses("/a", 3), [200; 3]);
    assert!(began.elapsed().as_millis() >= 390);
}

#[test]
fn the_fallback_is_the_response_to_a_refusal() {
    let fallback = "spring.cloud.sentinel.scg.fallback: {mode: response, response-status: 503, response-body: busy}\n";
    let gateway = start(&format!("{ROUTES}{fallback}"), json!([rule("a", 0)]));
    let refused = gateway.get("/a");
    assert_eq!((refused.status, refused.text().as_str()), (503, "busy"));
}

#[test]
fn each_node_counts_for_itself_unless_the_rules_are_shared() {
    let redis = Redis::start();
    for (is_shared, second_status) in [(false, 200), (true, 429)] {
        let yaml = format!(
            "{ROUTES}{}spring.cloud.sentinel.shared: {is_shared}\n",
            redis.section("")
        );
        let nodes = [(); 2].map(|()| start(&yaml, json!([rule("a", 1)])));
        assert_eq!(nodes[0].statuses("/a", 2), [200, 429]);
        assert_eq!(nodes[1].get("/a").status, second_status);
    }
}

#[test]
fn rules_in_nacos_are_live_and_have_a_copy() {
    let nacos = MockNacos::with("flow", "[]");
    let source = format!(
        "spring.cloud.sentinel.datasource.ds1.nacos: {{server-addr: '{}', data-id: flow, rule-type: gw-flow}}\n",
        nacos.address()
    );
    nacos.publish("gateway.yml", &format!("{ROUTES}{source}"));
    let mut gateway = Gateway::start(&nacos.file("nacos:gateway.yml"));
    assert_eq!(gateway.get("/a").status, 200);
    nacos.publish("flow", &json!([rule("a", 0)]).to_string());
    until("the rule applies", || gateway.get("/a").status == 429);
    nacos.set_down(true);
    restart(&mut gateway);
    assert_eq!(gateway.get("/a").status, 429);
}

#[test]
fn rules_that_cannot_be_applied_are_errors_until_acknowledged() {
    for source in [
        "file: {file: a.json, rule-type: degrade}",
        "apollo: {rule-type: gw-flow}",
        "file: {file: a.xml, data-type: xml, rule-type: gw-flow}",
    ] {
        let file = format!("{ROUTES}spring.cloud.sentinel.datasource.ds.{source}\n");
        let output = run_on(&file, &["check"]);
        assert!(output.text.contains("would be lost"), "{}", output.text);
        assert_eq!(output.code, 2);
        let acknowledged = file + "acknowledge: [spring.cloud.sentinel.datasource.ds]\n";
        assert_eq!(run_on(&acknowledged, &["check"]).code, 0);
    }
}

#[test]
fn a_rule_for_an_unknown_resource_gets_a_warning() {
    let gateway = start(ROUTES, json!([rule("c", 1)]));
    assert!(
        gateway
            .log()
            .contains("flow.json:1: warning: no route or API group is named `c`")
    );
}

#[test]
fn a_field_that_was_meant_as_the_interval_gets_a_warning() {
    for field in ["intervalSecs", "interval"] {
        let gateway = start(ROUTES, json!([{"resource": "a", "count": 2, field: 60}]));
        assert!(
            gateway.log().contains("did you mean `intervalSec`?"),
            "{field}"
        );
    }
}

#[test]
fn a_rule_keeps_its_count_when_another_is_put_before_it() {
    let gateway = start(ROUTES, json!([rule("a", 1)]));
    assert_eq!(gateway.get("/a").status, 200);
    let rules = json!([{"resource": "a", "count": 100}, rule("a", 1)]);
    std::fs::write(gateway.path("flow.json"), rules.to_string()).unwrap();
    assert_eq!(gateway.admin("POST /api/reload", "").status, 200);
    assert_eq!(gateway.get("/a").status, 429);
}
