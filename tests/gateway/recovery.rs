//! A database that is locked, full of clients, restored, or fails in the middle of a change.

use serde_json::json;

use crate::cluster::{fleet, leads_to, retarget, to};
use crate::links::{file, start_on};
use crate::support::*;

#[test]
fn a_locked_row_holds_up_only_its_own_visits_and_none_that_failed_is_used_up() {
    let url = new_database(Sql::Postgres);
    let [a, b] = fleet(&url, "");
    a.link(json!({"longUrl": "https://example.com/", "customCode": "held", "maxVisits": 15}));
    a.link(to("other", "first"));
    assert_eq!(leads_to(&b, "other"), "first");
    while_holding(
        &url,
        "SELECT 1 FROM links WHERE code = 'held' FOR UPDATE",
        || {
            let mut crowd: Vec<_> = (0..14).map(|_| b.connect()).collect();
            for client in &mut crowd {
                client.begin("GET /s/held", &[BROWSER], "");
            }
            until("the visits wait", || waiting_for_locks(&url) == 6);
            retarget(&a, "other", "second");
            until("the edit arrives", || leads_to(&b, "other") == "second");
            assert_eq!(b.admin("GET /api/segment/get/order", "").status, 200);
            assert!(crowd.iter_mut().all(|client| client.read().status == 503));
            assert_eq!(waiting_for_locks(&url), 0);
        },
    );
    assert_eq!(
        query(
            &url,
            "SELECT visits_used::text FROM links WHERE code = 'held'"
        ),
        ["0"]
    );
    assert!(!b.log().contains("is unavailable"), "{}", b.log());
}

#[test]
fn a_create_that_failed_before_its_claim_leaves_no_second_link() {
    let url = new_database(Sql::Postgres);
    let [gateway] = fleet(&url, "");
    let link = |id: &str| json!({"longUrl": "https://example.com/", "externalId": id});
    while_holding(&url, "LOCK link_claims IN SHARE MODE", || {
        for id in ["early", "late"] {
            assert_eq!(
                gateway
                    .admin("POST /api/shorten", link(id).to_string())
                    .status,
                503
            );
        }
    });
    let early = gateway.link(link("early"));
    until("both are mended", || {
        ["link_claims", "links"]
            .map(|table| query(&url, &format!("SELECT code FROM {table}")).len())
            == [2, 2]
    });
    let late = gateway.link(link("late"));
    assert_eq!(
        query(&url, "SELECT code FROM links ORDER BY external_id"),
        [early, late]
    );
}

#[test]
fn after_a_restore_a_copy_in_redis_is_not_taken_for_the_new_link_with_its_code() {
    let redis = Redis::start();
    let url = new_database(Sql::Postgres);
    let [before] = fleet(&url, &redis.section(""));
    before.link(to("same", "lost"));
    until("Redis has a copy", || {
        retarget(&before, "same", "lost");
        leads_to(&before, "same") == "lost"
            && !redis.call::<Vec<String>>("KEYS *:link:*").is_empty()
    });
    drop(before);
    // The same positions in the log, with another history behind them.
    query(
        &url,
        "UPDATE links SET url = 'https://example.com/new'; UPDATE link_changes SET stamp = stamp # 1; DELETE FROM link_days",
    );
    let [after] = fleet(&url, &redis.section(""));
    assert_eq!(leads_to(&after, "same"), "new");
}

#[test]
fn a_server_with_no_connection_to_spare_does_not_stop_a_start() {
    let server = Server::start(Sql::MariaDb, &[]);
    let url = server.create("busy");
    query(
        &url,
        "CREATE USER busy@localhost WITH MAX_USER_CONNECTIONS -1; GRANT ALL ON busy.* TO busy@localhost; CREATE USER busy@'127.0.0.1' WITH MAX_USER_CONNECTIONS -1; GRANT ALL ON busy.* TO busy@'127.0.0.1'",
    );
    let gateway = start_on(&url.replace("root", "busy"), &file(""));
    gateway.await_log("wait for it");
}

#[test]
fn a_takeover_is_given_up_while_the_database_is_down() {
    let mut server = Server::start(Sql::Postgres, &[]);
    let url = server.create("taken");
    let gateway = Gateway::start(&format!("database: {url}\nroutes: []"));
    let route = json!({"uri": "no://op", "predicates": ["Path=/**"]}).to_string();
    assert_eq!(
        gateway
            .admin("POST /actuator/gateway/routes/kept", route)
            .status,
        201
    );
    server.kill();
    let own = format!(
        "server: {{address: 127.0.0.1, port: {}}}\nadmin.port: 0\ndatabase: {url}\nroutes: []",
        gateway.port
    );
    std::fs::write(gateway.path("next.yaml"), own).unwrap();
    let output = run(
        gateway.directory.path(),
        &["run", "-c", "next.yaml", "--takeover"],
    );
    assert!(
        output.code == 1 && output.text.contains("cannot open the database"),
        "{}",
        output.text
    );
    assert_eq!(gateway.get("/").status, 200);
}
