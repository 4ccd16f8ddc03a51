//! A database that is in the middle of a restore, is empty when it should not be, or is taken from under its gateway.

use serde_json::json;

use super::{create, ids, stop};
use crate::cluster::{fleet, leads_to, to};
use crate::links::start;
use crate::support::*;

/// A gateway with a link that it has never served and a shared route that guards `/s/admin`, and a dump of the two.
fn guarded(url: &str) -> (Gateway, String) {
    let [gateway] = fleet(url, "");
    gateway.link(to("promo", "printed"));
    let guard = json!({"uri": "no://op", "order": -1, "predicates": ["Path=/s/admin"], "filters": ["Respond=403"]});
    assert_eq!(
        gateway
            .admin("POST /actuator/gateway/routes/guard", guard.to_string())
            .status,
        201
    );
    ids(&gateway, "segment/get/order");
    (gateway, dump(url))
}

/// A dump of PostgreSQL in its three stages: the tables, their rows, and their keys.
fn stages(dump: &str) -> [String; 3] {
    // psql's commands come in pairs, which the stages would part.
    let dump: String = dump
        .split_inclusive('\n')
        .filter(|line| !line.contains("restrict "))
        .collect();
    let rows = dump.find("COPY public.").unwrap();
    let keys = rows + dump[rows..].find("ALTER TABLE ONLY").unwrap();
    [&dump[..rows], &dump[rows..keys], &dump[keys..]].map(str::to_owned)
}

fn health(gateway: &Gateway) -> serde_json::Value {
    gateway.admin("GET /actuator/health", "").json()["components"]["db"]["status"].clone()
}

/// Its reads of the log, the shared routes and the counters all fail meanwhile, about eight a second.
fn let_it_look(gateway: &Gateway) {
    let failures = || gateway.metric("tidegate_database_errors_total", &[]);
    let before = failures();
    until("its own work has failed for a while", || {
        failures() >= before + 12.0
    });
}

#[test]
fn in_the_middle_of_a_restore_nothing_is_written_opened_or_called_unknown() {
    let url = new_database(Sql::Postgres);
    let (gateway, dump) = guarded(&url);
    let [tables, rows, keys] = stages(&dump);

    restore(&url, &tables);
    assert_eq!(gateway.shorten(to("promo", "other")).status, 503);
    assert_eq!(leads_to(&gateway, "promo"), "503");
    let_it_look(&gateway);
    assert_eq!(leads_to(&gateway, "admin"), "403");
    assert_eq!(health(&gateway), "DOWN");
    let [_started_meanwhile] = fleet(&url, "");

    restore(&url, &rows);
    assert!(
        gateway
            .shorten(to("new", "new"))
            .text()
            .contains("lack their primary keys")
    );
    // This fails if a gateway has written a row with a key that the dump has too.
    restore(&url, &keys);
    assert_eq!(leads_to(&gateway, "promo"), "printed");
    create(&gateway, "new");
    assert_eq!(health(&gateway), "UP");
}

#[test]
fn links_that_a_restore_brings_are_found_though_the_log_shows_no_change() {
    for engine in [Sql::Postgres, Sql::MariaDb] {
        let url = new_database(engine);
        let (gateway, dump) = guarded(&url);
        gateway.await_metric("tidegate_link_filter_ready", 1.0);
        assert_eq!(leads_to(&gateway, "other"), "404");
        let second = jiff::Timestamp::now().as_second();
        until("MariaDB can tell the new table from the old", || {
            jiff::Timestamp::now().as_second() > second
        });
        // Both spellings of the code: MariaDB's dump has it in hexadecimal.
        restore(
            &url,
            &dump
                .replace("\tpromo\t", "\tother\t")
                .replace("0x70726F6D6F,", "0x6F74686572,"),
        );
        until("the link is found", || {
            leads_to(&gateway, "other") == "printed"
        });
    }
}

#[test]
fn a_gateway_that_starts_before_the_dump_is_loaded_waits_for_it() {
    let url = new_database(Sql::Postgres);
    let (mut gateway, dump) = guarded(&url);
    stop(&mut gateway);
    query(&url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    gateway.restart();
    assert_eq!(leads_to(&gateway, "admin"), "403");
    assert!(
        gateway
            .admin("GET /api/segment/get/order", "")
            .text()
            .contains("it is empty")
    );
    restore(&url, &dump);
    until("it has its links", || {
        leads_to(&gateway, "promo") == "printed"
    });
    assert!(ids(&gateway, "segment/get/order")[0] > 1000);
}

#[test]
fn a_file_that_has_gone_is_made_anew_only_when_the_operator_says_so() {
    let mut gateway = start("");
    ids(&gateway, "segment/get/order");
    stop(&mut gateway);
    std::fs::remove_file(gateway.path("data/tidegate.db")).unwrap();
    let refusal = run(gateway.directory.path(), &["run"]).text;
    let marker = refusal
        .split_once("or remove ")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap();
    std::fs::remove_file(gateway.path(marker)).unwrap();
    gateway.restart();
    assert_eq!(ids(&gateway, "segment/get/order"), [1]);
}

#[test]
fn no_write_is_answered_once_the_file_has_been_replaced() {
    let gateway = start("");
    assert_eq!(
        run(gateway.directory.path(), &["db", "backup", "backup.db"]).code,
        0
    );
    std::fs::rename(gateway.path("backup.db"), gateway.path("data/tidegate.db")).unwrap();
    assert!(
        gateway
            .shorten(to("lost", "lost"))
            .text()
            .contains("removed or replaced")
    );
    assert_eq!(health(&gateway), "DOWN");
}
