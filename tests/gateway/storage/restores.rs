//! Files that are copied, backups that are restored, and databases that go back under their gateways.

use std::collections::HashSet;
use std::path::Path;

use rustix::process::Signal;

use super::{create, ids, stop};
use crate::cluster::{fleet, leads_to};
use crate::links::{file, sql, start};
use crate::support::*;

/// A gateway in a new folder that has nothing but a copy of this SQLite file.
fn on_new_machine(database: &Path, more: &str) -> Gateway {
    Gateway::start_with(|directory, _| {
        std::fs::create_dir(directory.join("data")).unwrap();
        std::fs::copy(database, directory.join("data/tidegate.db")).unwrap();
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&(file("") + more)),
        )
        .unwrap();
    })
}

fn back_up(gateway: &Gateway) {
    assert_eq!(
        run(gateway.directory.path(), &["db", "backup", "backup.db"]).code,
        0
    );
}

/// What a gateway gave out after the backup was taken.
struct Lost {
    codes: Vec<String>,
    last_order: i64,
    last_invoice: i64,
}

impl Lost {
    fn give_out(gateway: &Gateway) -> Self {
        Self {
            codes: (0..5)
                .map(|number| create(gateway, format!("lost/{number}")))
                .collect(),
            last_order: ids(gateway, "segment/get/order?count=10000")[9999],
            last_invoice: ids(gateway, "segment/get/invoice?count=10")[9],
        }
    }

    #[track_caller]
    fn assert_no_code_repeats(&self, gateway: &Gateway) {
        for number in 0..10 {
            create(gateway, format!("new/{number}"));
        }
        for code in &self.codes {
            assert_eq!(leads_to(gateway, code), "404");
        }
    }

    #[track_caller]
    fn assert_no_id_repeats(&self, gateway: &Gateway) {
        assert!(ids(gateway, "segment/get/order")[0] > self.last_order);
        assert!(
            ids(gateway, "segment/get/invoice")[0] > self.last_invoice,
            "a key that the backup lacks"
        );
    }
}

#[test]
fn after_a_stop_the_file_is_whole_without_its_log() {
    let mut gateway = start("");
    let code = create(&gateway, "kept");
    assert_eq!(leads_to(&gateway, &code), "kept");
    assert_eq!(gateway.codes("").len(), 1);
    stop(&mut gateway);
    let moved = on_new_machine(&gateway.path("data/tidegate.db"), "");
    assert_eq!(
        moved.admin(&format!("GET /api/links/{code}"), "").json()["clicks"],
        1
    );
    assert!(!gateway.path("data/tidegate.db-wal").exists());
}

fn restored_file(more: &str) -> (Lost, Gateway) {
    let gateway = start("");
    ids(&gateway, "segment/get/order");
    back_up(&gateway);
    (
        Lost::give_out(&gateway),
        on_new_machine(&gateway.path("backup.db"), more),
    )
}

#[test]
fn no_code_repeats_after_a_file_is_restored_on_a_new_machine() {
    let (lost, restored) = restored_file("");
    lost.assert_no_code_repeats(&restored);
}

#[test]
fn no_id_repeats_after_a_file_is_restored_on_a_new_machine() {
    let (lost, restored) = restored_file("");
    lost.assert_no_id_repeats(&restored);
    restored.await_log("has been restored");
}

#[test]
fn the_skip_can_be_turned_off() {
    let (_, restored) = restored_file("ids: {restore-skip: 0}");
    assert_eq!(ids(&restored, "segment/get/order"), [1001]);
}

#[test]
fn no_id_repeats_after_a_backup_is_written_over_its_original_and_all_else_is_lost() {
    let mut gateway = start("");
    ids(&gateway, "segment/get/order");
    back_up(&gateway);
    let lost = Lost::give_out(&gateway);
    stop(&mut gateway);
    for entry in std::fs::read_dir(gateway.path("data")).unwrap().flatten() {
        if entry.file_name() != "tidegate.db" {
            std::fs::remove_file(entry.path()).unwrap();
        }
    }
    std::fs::copy(gateway.path("backup.db"), gateway.path("data/tidegate.db")).unwrap();
    gateway.restart();
    lost.assert_no_id_repeats(&gateway);
}

#[test]
fn a_backup_that_is_restored_after_a_crash_is_not_mixed_with_the_old_log() {
    let mut gateway = start("");
    let kept = create(&gateway, "kept");
    back_up(&gateway);
    let lost = Lost::give_out(&gateway);
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    std::fs::copy(gateway.path("backup.db"), gateway.path("data/tidegate.db")).unwrap();
    gateway.restart();
    assert_eq!(gateway.codes(""), [kept]);
    assert_eq!(sql(&gateway, "PRAGMA integrity_check"), ["ok"]);
    lost.assert_no_id_repeats(&gateway);
}

fn nothing_repeats_after_a_dump_is_restored(engine: Sql) {
    let url = new_database(engine);
    let [gateway] = fleet(&url, "");
    ids(&gateway, "segment/get/order");
    let backup = dump(&url);
    let lost = Lost::give_out(&gateway);
    drop(gateway);
    // MariaDB tells when a table was made only to the second.
    let second = jiff::Timestamp::now().as_second();
    until("the next second", || {
        jiff::Timestamp::now().as_second() > second
    });
    restore(&url, &backup);
    let [on_new_machine] = fleet(&url, "");
    lost.assert_no_code_repeats(&on_new_machine);
    lost.assert_no_id_repeats(&on_new_machine);
}

#[test]
fn nothing_repeats_after_a_dump_of_postgres_is_restored() {
    nothing_repeats_after_a_dump_is_restored(Sql::Postgres);
}

#[test]
fn nothing_repeats_after_a_dump_of_mariadb_is_restored() {
    nothing_repeats_after_a_dump_is_restored(Sql::MariaDb);
}

#[test]
fn nothing_repeats_on_a_promoted_standby_that_was_behind() {
    let primary = Server::start(Sql::Postgres, &[]);
    let [gateway] = fleet(&primary.create("lagging"), "");
    ids(&gateway, "segment/get/order");
    let standby = primary.standby();
    query(&standby.url("lagging"), "SELECT pg_promote()::text");
    let lost = Lost::give_out(&gateway);
    let [on_new_machine] = fleet(&standby.url("lagging"), "");
    lost.assert_no_code_repeats(&on_new_machine);
    lost.assert_no_id_repeats(&on_new_machine);
}

#[test]
fn no_id_repeats_after_the_whole_folder_is_copied_back_over_itself() {
    let mut gateway = start("");
    ids(&gateway, "segment/get/order");
    stop(&mut gateway);
    tool(gateway.directory.path(), "cp", "-a data backup");
    gateway.restart();
    let lost = Lost::give_out(&gateway);
    stop(&mut gateway);
    tool(gateway.directory.path(), "cp", "-a backup/. data/");
    gateway.restart();
    lost.assert_no_id_repeats(&gateway);
}

#[test]
fn no_id_repeats_after_a_stopped_servers_files_are_put_back() {
    let mut server = Server::start(Sql::Postgres, &[]);
    let url = server.create("cold");
    let [mut gateway] = fleet(&url, "");
    ids(&gateway, "segment/get/order");
    stop(&mut gateway);
    server.while_stopped("cp -a data backup");
    gateway.restart();
    let lost = Lost::give_out(&gateway);
    assert_eq!(
        lost.last_invoice, 10,
        "a gateway that remembers skips nothing for a restart"
    );
    drop(gateway);
    server.while_stopped("rm -r data && mv backup data");
    let [on_new_machine] = fleet(&url, "");
    lost.assert_no_id_repeats(&on_new_machine);
}

#[test]
fn a_small_skip_still_covers_the_ranges_that_restarts_took() {
    let mut gateway = start("");
    back_up(&gateway);
    let mut last = 0;
    for _ in 0..3 {
        last = ids(&gateway, "segment/get/order")[0];
        gateway.crash_and_restart();
    }
    let restored = on_new_machine(&gateway.path("backup.db"), "ids: {restore-skip: 10}");
    assert!(ids(&restored, "segment/get/order")[0] > last);
}

fn a_restart_skips_only_the_range_in_hand() {
    let mut gateway = start("");
    assert_eq!(ids(&gateway, "segment/get/order"), [1]);
    gateway.crash_and_restart();
    assert_eq!(ids(&gateway, "segment/get/order"), [1001]);
}

on_every_database![a_restart_skips_only_the_range_in_hand];

#[test]
fn a_gateway_issues_no_id_twice_when_its_counter_goes_back() {
    let [gateway] = fleet(&new_database(Sql::Postgres), "");
    let mut all = ids(&gateway, "segment/get/order?count=10000");
    sql(&gateway, "UPDATE id_counters SET next_id = 1");
    for _ in 0..4 {
        all.extend(ids(&gateway, "segment/get/order?count=10000"));
    }
    assert!(all.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn a_gateway_that_restarts_issues_nothing_under_what_it_has_seen() {
    let mut gateway = start("");
    let segment = ids(&gateway, "segment/get/order")[0];
    // After a crash, Snowflake IDs run some seconds ahead of the clock.
    ids(&gateway, "snowflake/get/a");
    gateway.crash_and_restart();
    let snowflake = ids(&gateway, "snowflake/get/a")[0];
    gateway.signal(Signal::KILL);
    gateway.exit_code();
    sql(&gateway, "DELETE FROM id_counters");
    gateway.restart();
    assert!(ids(&gateway, "segment/get/order")[0] > segment);
    // Two crashes in a row may put its ceiling just over ten seconds ahead.
    until("the clock is near enough", || {
        gateway.admin("GET /api/snowflake/get/a", "").status == 200
    });
    assert!(ids(&gateway, "snowflake/get/a")[0] > snowflake);
}

#[test]
fn an_idle_gateway_raises_the_stored_ceilings_again() {
    let [gateway] = fleet(&new_database(Sql::MariaDb), "");
    ids(&gateway, "segment/get/order");
    sql(&gateway, "DELETE FROM id_counters");
    until("the ceiling is back", || {
        sql(&gateway, "SELECT next_id FROM id_counters") == ["1001"]
    });
}

#[test]
fn a_live_worker_id_is_not_given_out_after_a_restore() {
    let url = new_database(Sql::Postgres);
    let [running] = fleet(&url, "");
    // Only the worker id 0 is free, so a second gateway could take no other.
    sql(
        &running,
        "INSERT INTO id_counters SELECT 'snowflake 0 ' || n, 999999999999 FROM generate_series(1, 31) n",
    );
    let backup = dump(&url);
    ids(&running, "snowflake/get/a");
    restore(&url, &backup);
    let [new] = fleet(&url, "");
    let answer = new.admin("GET /api/snowflake/get/a", "");
    assert!(
        answer.text().contains("all 32 Snowflake worker ids"),
        "{}",
        answer.text()
    );
    assert_eq!(
        ids(&running, "snowflake/get/a?count=300")
            .iter()
            .collect::<HashSet<_>>()
            .len(),
        300
    );
}
