//! Routes that are added through the API.

use serde_json::{Value, json};

use crate::cluster::fleet;
use crate::links::file;
use crate::support::*;

#[test]
fn routes_added_through_the_api_are_checked_reach_every_node_and_outlive_a_restart() {
    let services = "services: {shop: {instances: ['http://127.0.0.1:9']}}\n";
    let [first, mut second] = fleet(&new_database(Sql::Postgres), services);
    let post = |id: &str, route: Value| {
        first.admin(
            &format!("POST /actuator/gateway/routes{id}"),
            route.to_string(),
        )
    };
    let saying = |text: &str| json!({"uri": "no://op", "order": -1, "predicates": [{"name": "Path", "args": {"_genkey_0": "/sale"}}], "filters": [format!("Respond=200, {text}")]});
    let created = post("/sale", saying("${TEST_SECRET:none}"));
    assert_eq!(
        (
            created.status,
            created.header("location"),
            first.get("/sale").text()
        ),
        (
            201,
            "/actuator/gateway/routes/sale".into(),
            "${TEST_SECRET:none}".into()
        )
    );
    assert_eq!(post("/sale", saying("on")).status, 201);
    until("the other serves it", || second.get("/sale").text() == "on");

    let shop = json!({"id": "shop", "uri": "lb://shop", "predicates": ["Path=/shop/**"]});
    let misspelt = json!({"id": "bad", "uri": "no://op", "predicates": ["Path=/bad"], "filters": ["StripPrefx=1"]});
    for (answer, status, words) in [
        (
            post("", json!([shop, misspelt])),
            400,
            "did you mean `StripPrefix`",
        ),
        (
            post("/bad", json!({"uri": "no://op"})),
            400,
            "`predicates` is missing",
        ),
        (post("", json!([saying("x")])), 400, "needs an `id`"),
        (post("/links", saying("x")), 409, "is the file's"),
        (
            first.admin("DELETE /actuator/gateway/routes/links", ""),
            404,
            "changed in the file",
        ),
        (
            first.admin("GET /actuator/gateway/routes/shop", ""),
            404,
            "no route",
        ),
    ] {
        assert!(
            answer.status == status && answer.text().contains(words),
            "{}",
            answer.text()
        );
    }

    // A broken file on disk does not keep a node from following.
    std::fs::write(second.path("gateway.yaml"), "routes: nonsense").unwrap();
    second.await_log("not reloaded");
    assert_eq!(post("", json!([shop])).status, 200);
    let listed = |field: &str| {
        first.admin("GET /api/fleet", "").json()["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node[field].clone())
            .collect::<Vec<_>>()
    };
    until("both have it", || {
        listed("sharedRoutesVersion") == [3, 3] && listed("lastReloadFailed") == [false, true]
    });
    assert_eq!(listed("configuration")[0], listed("configuration")[1]);

    std::fs::write(second.path("gateway.yaml"), Gateway::file(&file(""))).unwrap();
    assert!(
        second
            .admin("POST /api/reload", "")
            .text()
            .contains("route `shop`: there is no service")
    );
    second.crash_and_restart();
    assert_eq!(
        (
            second.get("/sale").text(),
            second.log().contains("route `shop`: there is no service")
        ),
        ("on".into(), true)
    );
    assert_eq!(
        second
            .admin("DELETE /actuator/gateway/routes/sale", "")
            .status,
        200
    );
    until("it is gone", || first.get("/sale").status == 404);
}

#[test]
fn a_route_added_on_sqlite_outlives_a_restart() {
    let mut gateway = Gateway::start("routes: []");
    let route = json!({"uri": "no://op", "predicates": ["Path=/new"]}).to_string();
    assert_eq!(
        gateway
            .admin("POST /actuator/gateway/routes/new", route)
            .status,
        201
    );
    gateway.reload("routes: []");
    gateway.crash_and_restart();
    assert_eq!(gateway.get("/new").status, 200);
}

#[test]
fn a_file_that_a_shared_route_names_is_checked_and_watched() {
    let gateway = Gateway::start("routes: []");
    let write_keys = |keys: &str| std::fs::write(gateway.path("keys.yaml"), keys).unwrap();
    let add = |file: &str| {
        let filter = json!({"name": "ApiKey", "args": {"file": file}});
        let route = json!({"uri": "no://op", "predicates": ["Path=/**"], "filters": [filter]});
        gateway.admin("POST /actuator/gateway/routes/keyed", route.to_string())
    };
    let status = |key: &str| {
        gateway
            .get_with("/", &[&format!("X-Api-Key: {key}")])
            .status
    };
    std::fs::write(gateway.path("bad.yaml"), "- name: ada").unwrap();
    let refused = add("bad.yaml");
    assert!(
        refused.status == 400 && refused.text().contains("bad.yaml"),
        "{}",
        refused.text()
    );

    write_keys("- {name: ada, key: first-key-0123456789}");
    assert_eq!(
        (add("keys.yaml").status, status("first-key-0123456789")),
        (201, 200)
    );
    write_keys("- {name: ada, key: other-key-0123456789}");
    until("the first key is revoked", || {
        status("first-key-0123456789") == 401
    });
    write_keys("- name: ada");
    gateway.await_log("not reloaded");
    assert_eq!(status("other-key-0123456789"), 200);
}

#[test]
fn a_change_whose_caller_leaves_is_applied_as_well_as_stored() {
    let url = new_database(Sql::Postgres);
    let gateway = Gateway::start(&format!("database: {url}\nroutes: []"));
    let route = json!({"uri": "no://op", "predicates": ["Path=/**"]}).to_string();
    assert_eq!(
        gateway
            .admin("POST /actuator/gateway/routes/gone", route)
            .status,
        201
    );
    while_holding(&url, "SELECT 1 FROM gateway_settings FOR UPDATE", || {
        let mut caller = Connection::to(gateway.admin_port);
        caller.begin(
            "DELETE /actuator/gateway/routes/gone",
            &["Authorization: Bearer open-sesame"],
            "",
        );
        until("the change waits", || waiting_for_locks(&url) == 1);
    });
    gateway.await_log("DELETE /actuator/gateway/routes/gone 200");
    assert_eq!(gateway.get("/").status, 404);
}
