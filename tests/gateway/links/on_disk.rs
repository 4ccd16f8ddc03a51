//! Links in a SQLite file.

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;

use super::{sql, start};
use crate::support::*;

#[test]
fn an_answered_create_survives_a_crash_and_a_full_disk_corrupts_nothing() {
    let mut gateway = start("");
    let create = |gateway: &Gateway, n: usize| {
        gateway.shorten(json!({"longUrl": format!("https://example.com/{n}/{}", "x".repeat(1500))}))
    };
    let mut answered: Vec<_> = (0..20).map(|n| create(&gateway, n).json()).collect();
    gateway.crash_and_restart();

    let size = std::fs::metadata(gateway.path("data/tidegate.db-wal"))
        .unwrap()
        .len();
    let limit_files = |gateway: &Gateway, bytes| {
        prlimit(
            Some(gateway.pid()),
            Resource::Fsize,
            Rlimit {
                current: bytes,
                maximum: None,
            },
        )
        .unwrap()
    };
    limit_files(&gateway, Some(size + 300_000));
    let refusal = (20..1000).map(|n| create(&gateway, n)).find(|answer| {
        answered.extend((answer.status == 200).then(|| answer.json()));
        answer.status != 200
    });
    assert_eq!(
        (
            refusal.as_ref().unwrap().status,
            &refusal.unwrap().json()["message"]
        ),
        (
            507,
            &json!("the database cannot be written: its disk is full")
        )
    );
    assert_eq!(
        gateway
            .visit(answered[0]["shortCode"].as_str().unwrap())
            .status,
        302
    );
    assert_eq!(create(&gateway, 1000).status, 507);
    limit_files(&gateway, None);
    answered.push(create(&gateway, 1001).json());
    assert_eq!(gateway.admin("GET /api/stats", "").json()["pv"], 1);

    gateway.crash_and_restart();
    assert_eq!(gateway.codes("limit=1000").len(), answered.len());
    assert!(answered.iter().all(|link| {
        gateway
            .visit(link["shortCode"].as_str().unwrap())
            .header("location")
            == link["longUrl"]
    }));
    assert_eq!(sql(&gateway, "PRAGMA integrity_check"), ["ok"]);
}

#[test]
fn a_second_gateway_on_the_same_database_is_refused() {
    let first = start("");
    let second = run(first.directory.path(), &["run"]);
    assert!(
        second.code == 1
            && second.text.contains("data/tidegate.db: ")
            && second.text.contains("another gateway is using it"),
        "{}",
        second.text
    );
}
