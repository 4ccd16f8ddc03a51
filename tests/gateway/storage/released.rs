//! What release 0.1.0 stored opens whole. Every later migration is held to this.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{create, ids};
use crate::cluster::leads_to;
use crate::links::{file, start_on};
use crate::support::*;

/// The counts must not be tidied away as the fixtures age.
const SETTINGS: &str =
    "domains: [go.example.com], daily-counts-days: 36500, click-log: {enabled: true, days: 36500}";
/// The latest of the three databases' ceilings for worker 7, to the second.
const SNOWFLAKE_CEILING: SignedDuration = SignedDuration::from_secs(63_207_393);

fn fixture(name: &str) -> String {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/gateway/storage/released-0.1.0"
    );
    std::fs::read_to_string(format!("{folder}/{name}")).unwrap()
}

/// Later releases may add fields.
fn holds(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, expected)| {
                actual
                    .get(key)
                    .is_some_and(|actual| holds(actual, expected))
            })
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual
                    .iter()
                    .zip(expected)
                    .all(|(actual, expected)| holds(actual, expected))
        }
        _ => actual == expected,
    }
}

fn opens_whole(url: &str, engine: &str) {
    query(url, &fixture(&format!("{engine}.sql")));
    // With this epoch, the stored ceiling is an hour ahead of the clock.
    let epoch = Timestamp::now() - SNOWFLAKE_CEILING + SignedDuration::from_hours(1);
    let routes = file(SETTINGS).replace(",/{code}", "");
    let gateway = start_on(
        url,
        &format!("{routes}ids: {{worker: 7, epoch: {epoch:.0}}}"),
    );

    let answers: Value = serde_json::from_str(&fixture(&format!("{engine}.json"))).unwrap();
    for (call, expected) in answers.as_object().unwrap() {
        let actual = gateway.admin(&format!("GET /api/{call}"), "").json();
        assert!(holds(&actual, expected), "{call}\n{actual}\n{expected}");
    }
    for search in ["tag=SPRING", "q=%E6%98%A5", "search=s.example.com/s/Sale"] {
        assert_eq!(gateway.codes(search), ["Sale"], "{search}");
    }
    assert_links_work(&gateway, &answers);
    assert_eq!(gateway.get("/hello").text(), "shared");
    assert_eq!(ids(&gateway, "segment/get/order"), [2001]);
    assert!(
        gateway
            .admin("GET /api/snowflake/get/a", "")
            .text()
            .contains("behind IDs that may exist")
    );
    let taken = gateway
        .connect()
        .begin(
            "POST /open/shorten",
            &[],
            crate::cluster::to("gone", "new").to_string(),
        )
        .read();
    assert_eq!(taken.status, 409, "a deleted code stays taken");
    let new = create(&gateway, "new");
    assert_eq!(gateway.codes("limit=2"), [new, "old".to_owned()]);
}

fn assert_links_work(gateway: &Gateway, answers: &Value) {
    let reused = answers["links"]["links"][8]["shortCode"].as_str().unwrap();
    for (code, target) in [
        (reused, "reused"),
        ("Sale", "sale?a=1&b=%20#top"),
        ("old", "old"),
        ("sale", "limited"),
        ("sale", "410"),
        ("page", "200"),
        ("off", "410"),
        ("held", "410"),
        ("gone", "404"),
    ] {
        assert_eq!(leads_to(gateway, code), target, "{code}");
    }
    assert!(["a", "b"].contains(&&*leads_to(gateway, "split")));
    assert_eq!(
        gateway.link(json!({"longUrl": "https://example.com/reused"})),
        reused
    );
    assert_eq!(
        gateway
            .shorten(json!({"longUrl": "https://example.com/other", "externalId": "order-1"}))
            .status,
        409
    );
}

#[test]
fn a_sqlite_file_opens_whole() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tidegate.db");
    std::fs::File::create(&path).unwrap();
    opens_whole(&format!("sqlite://{}", path.display()), "sqlite");
}

#[test]
fn a_postgres_database_opens_whole() {
    opens_whole(&new_database(Sql::Postgres), "postgres");
}

#[test]
fn a_mariadb_database_opens_whole() {
    opens_whole(&new_database(Sql::MariaDb), "mariadb");
}

#[test]
fn an_export_imports_whole() {
    let gateway = start_on(&new_database(Sql::Sqlite), &file(SETTINGS));
    let report = gateway.admin("POST /api/links/import", fixture("export.csv"));
    assert_eq!(report.status, 200, "{}", report.text());
    let answers: Value = serde_json::from_str(&fixture("sqlite.json")).unwrap();
    let links = gateway.admin("GET /api/links", "").json();
    assert!(
        holds(&links, &answers["links"]),
        "{links}\n{}",
        answers["links"]
    );
    assert_links_work(&gateway, &answers);
}
