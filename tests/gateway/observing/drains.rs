//! Draining an instance: alone, through Redis, and through a database.

use rustix::process::Signal;
use serde_json::json;

use super::*;

/// The distinct bodies of a few answers.
fn served_by(gateway: &Gateway) -> String {
    let mut connection = gateway.connect();
    let mut bodies: Vec<_> = (0..6).map(|_| connection.get("/").text()).collect();
    bodies.sort();
    bodies.dedup();
    bodies.concat()
}

fn order(gateway: &Gateway, method: &str, backend: &Backend) -> Value {
    let call = format!("{method} /api/drains/api/127.0.0.1:{}", backend.port);
    let answer = gateway.admin(&call, "");
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.json()
}

fn await_fleet(gateway: &Gateway, size: usize) {
    until("the fleet is listed", || {
        let fleet = gateway.admin("GET /api/fleet", "").json();
        fleet["nodes"]
            .as_array()
            .is_some_and(|nodes| nodes.len() == size)
    });
}

#[test]
fn a_lone_gateway_keeps_a_drain_across_a_reload_and_a_crash() {
    let [a, b] = ["a", "b"].map(Backend::saying);
    let file = service(&[&a, &b], "");
    let mut gateway = Gateway::start(&file);
    let done = gateway.command(&["services", "drain", "api", &format!("{a}/")]);
    assert_eq!(done.code, 0, "{}", done.text);
    assert!(
        done.text
            .contains("is drained on this gateway, which shares no Redis")
    );
    assert_eq!(served_by(&gateway), "b");
    assert_eq!(
        gateway.metric("tidegate_instance_drained", &[&label(&a)]),
        1.0
    );
    gateway.reload(&file);
    assert_eq!(served_by(&gateway), "b");
    gateway.signal(Signal::KILL);
    gateway.restart();
    assert_eq!(served_by(&gateway), "b");

    let last = gateway.command(&["services", "drain", "api", &b.to_string()]);
    assert!(
        last.code == 1 && last.text.contains("the last instance"),
        "{}",
        last.text
    );
    assert_eq!(served_by(&gateway), "b");
    let forced = gateway.command(&["services", "drain", "api", &b.to_string(), "--force"]);
    assert!(
        forced.text.contains("its requests get 503"),
        "{}",
        forced.text
    );
    assert_eq!(gateway.get("/").failure(), "503 no_instance");

    gateway.reload(&service(&[&b], ""));
    assert!(
        gateway
            .command(&["services"])
            .text
            .contains("drained, no longer listed")
    );
    for backend in [&a, &b] {
        let arguments = ["services", "undrain", "api", &backend.to_string()];
        let done = gateway.command(&arguments);
        assert!(
            done.code == 0 && done.text.contains("is put back on"),
            "{}",
            done.text
        );
    }
    gateway.reload(&file);
    assert_eq!(served_by(&gateway), "ab");

    for (service, words) in [("apj", "did you mean `api`"), ("api", "it has 127.0.0.1:")] {
        let output = gateway.command(&["services", "drain", service, "127.0.0.1:1"]);
        assert!(
            output.code == 1 && output.text.contains(words),
            "{}",
            output.text
        );
    }
    assert_eq!(gateway.admin("GET /api/drains", "").json(), json!([]));
}

#[test]
fn a_drained_instance_finishes_its_calls_and_is_no_last_resort() {
    let gate = Gate::default();
    let held = gate.backend();
    let dead = format!("http://127.0.0.1:{}", free_port());
    let gateway = Gateway::start(&service(&[&held, &dead], ""));
    let mut client = gateway.connect();
    client.begin("GET /hold", &[], "");
    until("the call has arrived", || held.seen().len() == 1);
    assert_eq!(order(&gateway, "PUT", &held)["inFlight"], 1);
    assert_eq!(gateway.statuses("/", 3), [502; 3]);
    assert_eq!(order(&gateway, "PUT", &held)["remainingFailing"], 1);
    gate.open();
    assert_eq!(client.read().status, 200);
    assert_eq!(held.seen().len(), 1);
}

/// Drains on one gateway, and sees it on another, on a new one, and put back from a third.
fn drain_a_fleet(sharing: &str) {
    let [a, b] = ["a", "b"].map(Backend::saying);
    let file = format!("{sharing}{}", service(&[&a, &b], ""));
    let [first, mut second] = [(); 2].map(|()| Gateway::start(&file));
    await_fleet(&first, 2);
    until("both have confirmed it", || {
        order(&first, "PUT", &a)["everyNode"] == true
    });
    assert_eq!(served_by(&second), "b");
    let newcomer = Gateway::start(&file);
    assert_eq!(served_by(&newcomer), "b");

    // Its disk says drained, and must not undo the later order.
    second.signal(Signal::TERM);
    second.exit_code();
    order(&newcomer, "DELETE", &a);
    second.restart();
    assert_eq!(served_by(&second), "ab");
    until("the first has it back", || served_by(&first) == "ab");
}

#[test]
fn a_drain_reaches_a_fleet_through_redis() {
    let redis = Redis::start();
    drain_a_fleet(&redis.section(""));
}

#[test]
fn a_drain_reaches_a_fleet_through_postgresql() {
    drain_a_fleet(&format!("database: '{}'\n", new_database(Sql::Postgres)));
}

#[test]
fn a_drain_reaches_a_fleet_through_mariadb() {
    drain_a_fleet(&format!("database: '{}'\n", new_database(Sql::MariaDb)));
}

#[test]
fn the_answer_says_where_a_drain_has_not_arrived() {
    let mut redis = Redis::start();
    let [a, b] = ["a", "b"].map(Backend::saying);
    let file = redis.section("") + &service(&[&a, &b], "");
    let [first, second] = [(); 2].map(|()| Gateway::start(&file));
    await_fleet(&first, 2);
    redis.kill();
    let cut_off = first.command(&["services", "drain", "api", &a.to_string()]);
    assert_eq!(cut_off.code, 1);
    for words in [
        "on this gateway; the list of the others cannot be read",
        "Redis could not take it",
    ] {
        assert!(cut_off.text.contains(words), "{}", cut_off.text);
    }
    assert_eq!([served_by(&first), served_by(&second)], ["b", "ab"]);
    redis.restart();
    until("it has been passed on", || served_by(&second) == "b");

    // A gateway of a release that cannot drain reports no drains.
    let mut old = first.admin("GET /api/fleet", "").json()["nodes"][0].clone();
    old.as_object_mut().unwrap().remove("drains");
    old["id"] = "7".into();
    old["host"] = "old".into();
    redis.call::<()>("ZADD tidegate:{fleet}:nodes 9000000000000000 7");
    redis.call::<()>(&format!("SET tidegate:{{fleet}}:node:7 {old}"));
    await_fleet(&first, 3);
    let outcome = order(&first, "PUT", &a);
    assert_eq!(outcome["everyNode"], false);
    let message = outcome["message"].as_str().unwrap();
    assert!(
        message.contains("of 3 gateways") && message.contains("old (127.0.0.1:"),
        "{message}"
    );
}
