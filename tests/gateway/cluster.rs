//! Several gateways on one database.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::links::{file, start_on};
use crate::support::*;

pub fn fleet<const N: usize>(url: &str, more: &str) -> [Gateway; N] {
    [(); N].map(|()| start_on(url, &(file("click-log: {enabled: true}") + more)))
}

pub fn to(code: &str, path: &str) -> Value {
    json!({"customCode": code, "longUrl": format!("https://example.com/{path}")})
}

pub fn retarget(gateway: &Gateway, code: &str, path: &str) {
    let edit = json!({"longUrl": format!("https://example.com/{path}")});
    assert_eq!(
        gateway
            .admin(&format!("PATCH /api/links/{code}"), edit.to_string())
            .status,
        200
    );
}

pub fn leads_to(gateway: &Gateway, code: &str) -> String {
    let answer = gateway.visit(code);
    answer
        .header("location")
        .strip_prefix("https://example.com/")
        .map_or(answer.status.to_string(), str::to_owned)
}

#[test]
fn a_new_link_works_everywhere_at_once_edits_follow_and_counts_add_up() {
    for engine in [
        Sql::Postgres,
        Sql::PgBouncer,
        Sql::MariaDb,
        Sql::MySql8,
        Sql::Spider,
    ] {
        let nodes: [_; 3] = fleet(&new_database(engine), "");
        for round in 0..10 {
            let code = format!("new{round}");
            assert!(nodes.iter().all(|node| leads_to(node, &code) == "404"));
            nodes[round % 3].link(to(&code, "first"));
            assert!(
                nodes.iter().all(|node| leads_to(node, &code) == "first"),
                "{engine:?}"
            );
        }
        retarget(&nodes[0], "new0", "second");
        nodes[1].admin("DELETE /api/links/new1", "");
        until("all follow", || {
            nodes
                .iter()
                .all(|node| [leads_to(node, "new0"), leads_to(node, "new1")] == ["second", "404"])
        });
        nodes[2].link(to("new1", "again"));
        assert_eq!(leads_to(&nodes[0], "new1"), "again");

        nodes[0]
            .link(json!({"longUrl": "https://example.com/", "customCode": "ten", "maxVisits": 10}));
        let mut crowd: Vec<_> = nodes
            .iter()
            .cycle()
            .take(45)
            .map(Gateway::connect)
            .collect();
        for client in crowd.iter_mut() {
            client.begin("GET /s/ten", &[BROWSER], "");
        }
        assert_eq!(
            crowd
                .iter_mut()
                .filter_map(|client| (client.read().status == 302).then_some(()))
                .count(),
            10
        );
        until("the counts are in", || {
            nodes[1].admin("GET /api/stats/ten", "").json()["total"]["pv"] == 10
        });
        assert_eq!(
            nodes[2].admin("GET /api/stats/ten", "").json()["total"]["uv"],
            1
        );

        let race = |link: Value| {
            let racers = std::thread::scope(|scope| {
                nodes
                    .each_ref()
                    .map(|node| scope.spawn(|| node.link(link.clone())))
                    .map(|racer| racer.join().unwrap())
            });
            assert!(
                racers.iter().all(|code| *code == racers[0]),
                "{engine:?} {racers:?}"
            );
        };
        for n in 0..10 {
            race(
                json!({"longUrl": format!("https://example.com/race{n}"), "externalId": format!("id{n}")}),
            );
        }
        assert_eq!(nodes[0].codes("q=race3").len(), 1);
    }
}

#[test]
fn redis_serves_a_cold_node_and_never_an_old_target() {
    let redis = Redis::start();
    let url = new_database(Sql::Postgres);
    let [first] = fleet(&url, &redis.section(""));
    for code in ["kept", "edited"] {
        first.link(to(code, "old"));
    }
    first.catch_up();
    // A prefetch is not counted, so the next gateway does not warm its cache with these.
    for path in ["/s/kept", "/s/edited"].iter() {
        first.get_with(path, &["Purpose: prefetch"]);
    }
    until("both are in Redis", || {
        redis.call::<Vec<String>>("KEYS *:link:*").len() == 2
    });
    retarget(&first, "edited", "new");
    let [cold] = fleet(&url, &redis.section(""));
    assert_eq!(
        [leads_to(&cold, "kept"), leads_to(&cold, "edited")],
        ["old", "new"]
    );
    assert_eq!(
        [
            "tidegate_link_redis_hits_total",
            "tidegate_link_queries_total"
        ]
        .map(|name| cold.metric(name, &[])),
        [1.0, 1.0]
    );
}

#[test]
fn a_lagging_replica_hides_no_new_link_and_brings_back_no_old_target() {
    let primary = Server::start(Sql::Postgres, &[]);
    let url = primary.create("links");
    let mut standby = primary.standby();
    let replica = standby.url("links");
    let [writer, reader] = fleet(&url, &format!("database-replicas: [{replica}]"));
    for code in ["still", "edited", "later"].iter() {
        writer.link(to(code, "old"));
    }
    let log = "SELECT max(serial_no) FROM link_changes";
    until("the replica has it", || {
        try_query(&replica, log).ok() == Some(query(&url, log))
    });
    query(&replica, "SELECT pg_wal_replay_pause()");
    until("it is paused", || {
        query(&replica, "SELECT pg_get_wal_replay_pause_state()") == ["paused"]
    });
    retarget(&writer, "edited", "new");
    writer.link(to("fresh", "new"));
    assert_eq!(
        ["fresh", "edited", "still"].map(|code| leads_to(&reader, code)),
        ["new", "new", "old"]
    );
    assert_eq!(
        (
            reader.metric("tidegate_link_replica_hits_total", &[]),
            reader.codes("q=new").len()
        ),
        (1.0, 2)
    );
    standby.kill();
    assert_eq!(leads_to(&reader, "later"), "old");
}

#[test]
fn with_the_database_frozen_or_down_cached_links_redirect_and_counts_wait() {
    let mut server = Server::start(Sql::MariaDb, &[]);
    let url = server.create("links");
    let [node] = fleet(&url, "");
    for code in ["hot", "cold"].iter() {
        node.link(to(code, "there"));
    }
    node.catch_up();
    assert_eq!(leads_to(&node, "hot"), "there");
    server.signal(Signal::STOP);
    assert_eq!(
        ["hot", "unknown", "cold"].map(|code| leads_to(&node, code)),
        ["there", "503", "503"]
    );
    let conversion = node.admin("POST /api/stats/hot/conversions", "");
    assert_eq!(conversion.status, 200);
    assert_eq!(
        node.admin("GET /actuator/health", "").json()["components"]["db"]["status"],
        "DOWN"
    );
    server.kill();
    let [late] = fleet(&url, "");
    assert_eq!(
        [leads_to(&node, "hot"), leads_to(&late, "hot")],
        ["there", "503"]
    );
    server.restart();
    until("the counts are in", || {
        let total = &node.admin("GET /api/stats/hot", "").json()["total"];
        total["pv"] == 3 && total["conversions"] == 1
    });
    until("the late one serves", || leads_to(&late, "cold") == "there");
}

#[test]
fn a_write_of_counts_that_is_tried_again_counts_once() {
    let url = new_database(Sql::Postgres);
    let [node] = fleet(&url, "");
    let links: Vec<_> = (0..600).map(|n| to(&format!("link{n}"), "")).collect();
    node.admin("POST /api/shorten/batch", json!(links).to_string());
    // The first statement of the batch goes in, and the second fails.
    query(
        &url,
        "ALTER TABLE link_days ADD CONSTRAINT refused CHECK (code != 'link599')",
    );
    let mut client = node.connect();
    for n in 0..600 {
        client
            .begin(&format!("GET /s/link{n}"), &[BROWSER], "")
            .read();
    }
    node.await_log("counts of short links are waiting");
    node.admin("GET /api/stats", "");
    query(&url, "ALTER TABLE link_days DROP CONSTRAINT refused");
    until("the rest is in", || {
        query(&url, "SELECT count(*) FROM link_days") == ["600"]
    });
    assert_eq!(
        query(
            &url,
            "SELECT sum(pv) FROM link_days UNION ALL SELECT count(*) FROM link_clicks"
        ),
        ["600", "600"]
    );
}

#[test]
fn a_node_catches_up_after_a_gap_in_the_log_and_after_another_died_in_mid_change() {
    let url = new_database(Sql::Postgres);
    let [writer, sleeper] = fleet(&url, "");
    writer.link(to("moved", "first"));
    assert_eq!(leads_to(&sleeper, "moved"), "first");
    sleeper.signal(Signal::STOP);
    retarget(&writer, "moved", "second");
    for code in ["one", "two"].iter() {
        writer.link(to(code, "new"));
    }
    query(
        &url,
        "DELETE FROM link_changes WHERE serial_no < (SELECT max(serial_no) FROM link_changes)",
    );
    sleeper.signal(Signal::CONT);
    until("it has caught up", || {
        [leads_to(&sleeper, "one"), leads_to(&sleeper, "moved")] == ["new", "second"]
    });

    query(
        &url,
        "INSERT INTO link_changes SELECT max(serial_no) + 1, 0, max(time), NULL, 'moved' FROM link_changes",
    );
    query(
        &url,
        "UPDATE links SET url = 'https://example.com/third' WHERE code = 'moved'",
    );
    until("the change is settled for it", || {
        leads_to(&sleeper, "moved") == "third"
    });
}

#[test]
fn nodes_that_share_redis_but_not_their_database_refuse_writes() {
    let redis = Redis::start();
    let [first, mut second] = fleet("sqlite://data/tidegate.db", &redis.section(""));
    first.await_metric("tidegate_fleet_nodes", 2.0);
    let route = json!({"uri": "no://op", "predicates": ["Path=/new"]}).to_string();
    for answer in [
        first.shorten(to("link", "")),
        first.admin("GET /api/segment/get/a", ""),
        first.admin("POST /actuator/gateway/routes/new", route),
    ] {
        assert!(
            answer.status == 409 && answer.text().contains("would drift apart"),
            "{}",
            answer.text()
        );
    }
    until("both are listed", || {
        first.admin("GET /api/fleet", "").json()["nodes"]
            .as_array()
            .unwrap()
            .len()
            == 2
    });
    drop(first);
    second.crash_and_restart();
    second.link(to("link", ""));
}

fn survives_crashes_in_turn(engine: Sql) {
    let _turn = alone();
    let mut server = Server::start(engine, &[]);
    let mut redis = Redis::start();
    let mut nodes: [_; 3] = fleet(&server.create("fleet"), &redis.section("timeout: 1s"));
    let ports = RwLock::new(nodes.each_ref().map(|node| (node.port, node.admin_port)));
    let ledger = Ledger::default();
    let is_done = AtomicBool::new(false);
    let successes = [0; 3].map(AtomicUsize::new);
    let deadline = std::time::Instant::now() + 6 * TIMEOUT;
    std::thread::scope(|scope| {
        for (at, successes) in successes.iter().enumerate() {
            let ports = &ports;
            let ledger = &ledger;
            let is_done = &is_done;
            scope.spawn(move || {
                while !is_done.load(Relaxed) && std::time::Instant::now() < deadline {
                    let (port, admin_port) = ports.read().unwrap()[at];
                    match ledger.work(port, admin_port) {
                        Some(()) => _ = successes.fetch_add(1, Relaxed),
                        None => std::thread::sleep(std::time::Duration::from_millis(20)),
                    }
                }
            });
        }
        for turn in [0, 1, 2, 3, 4, 5] {
            let before = successes.each_ref().map(|count| count.load(Relaxed));
            until("every node works", || {
                successes
                    .iter()
                    .zip(before)
                    .all(|(count, before)| count.load(Relaxed) > before + 10)
            });
            match turn {
                0..3 => {
                    nodes[turn].crash_and_restart();
                    ports.write().unwrap()[turn] = (nodes[turn].port, nodes[turn].admin_port);
                }
                3 => redis.restart(),
                4 => {
                    server.kill();
                    server.restart();
                }
                _ => is_done.store(true, Relaxed),
            }
        }
    });
    let (links, ids) = ledger.audit(&nodes);
    assert!(links > 180 && ids > 20_000, "{links} links, {ids} IDs");
}

#[test]
fn on_postgres_no_answered_write_is_lost_and_no_id_repeats_while_everything_crashes_in_turn() {
    survives_crashes_in_turn(Sql::Postgres);
}

#[test]
fn on_mariadb_no_answered_write_is_lost_and_no_id_repeats_while_everything_crashes_in_turn() {
    survives_crashes_in_turn(Sql::MariaDb);
}
