//! `make upgrade`: the released build and this one share a Redis and a database, and the old gateways are replaced under load.

#![allow(clippy::unwrap_used)]

#[allow(unused_imports)]
#[path = "../common/mod.rs"]
mod common;
mod examples;
mod fleet;
mod limits;
mod shared;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use common::{Load, Report, noon_zone};
use fleet::{Address, Way};
use limits::{Allowances, Leases, Slots};
use shared::Shared;
use support::*;

/// How long each mix of old and new gateways serves. Counts are written every 3 s.
const STAGE: Duration = Duration::from_millis(3500);
/// The ledger takes 100 of each of three kinds.
const IDS_IN_A_ROUND: usize = 300;

fn main() -> ExitCode {
    let path = |name| PathBuf::from(std::env::var_os(name).expect("run this with `make upgrade`"));
    let old = path("TIDEGATE_OLD_BINARY");
    let mut report = Report::default();
    examples::check(&mut report, &path("TIDEGATE_OLD_SOURCE"));
    for engine in [Sql::Postgres, Sql::MariaDb] {
        let server = Server::start(engine, &[]);
        for way in [Way::Takeover, Way::RollingRestart] {
            println!("\n{way:?} of three gateways on {engine:?}");
            let database = server.create(&format!("{way:?}").to_lowercase());
            upgrade(&mut report, &old, &database, 3, way);
        }
    }
    for way in [Way::Takeover, Way::RollingRestart] {
        println!("\n{way:?} of one gateway on SQLite");
        upgrade(&mut report, &old, "sqlite://data/tidegate.db", 1, way);
    }
    report.exit_code()
}

fn upgrade(report: &mut Report, old: &Path, database: &str, size: usize, way: Way) {
    let redis = Redis::start();
    let slots = Slots::start();
    let yaml = include_str!("gateway.yaml")
        .replace("@DATABASE@", database)
        .replace("@BACKEND@", &slots.backend.to_string())
        .replace("@ZONE@", &noon_zone())
        + &redis.section("");
    let mut nodes: Vec<_> = (0..size).map(|_| fleet::start_old(old, &yaml)).collect();
    let addresses: Vec<_> = nodes.iter().map(Address::of).collect();
    let in_turn = |round: usize| addresses[round % size];
    let ledger = Ledger::default();
    shared::give_orders(addresses[0], &addresses, 0);

    let rounds = std::thread::scope(|scope| {
        let load = Load::new(scope);
        let allowances = load.repeat(20, |state: &mut Allowances, round| {
            state.work(in_turn(round), round)
        });
        let leases = load.repeat(5, |state: &mut Leases, round| {
            state.work(in_turn(round), round)
        });
        let shared = load.repeat(20, |state: &mut Shared, round| {
            state.check_orders(in_turn(round), 0);
            state.pass_link(in_turn(round), in_turn(round + 1), round);
        });
        let rounds = load.repeat(20, |rounds: &mut usize, round| {
            ledger.work(in_turn(round + 1).port, in_turn(round).admin_port);
            *rounds += 1;
        });
        for _ in 0..4 {
            load.repeat(20, |(): &mut (), round| {
                _ = in_turn(round).get("/slots", &[])
            });
        }

        std::thread::sleep(STAGE);
        for (number, node) in nodes.iter_mut().enumerate() {
            fleet::replace(node, way);
            // Through the new gateway, and through the next, which is old until the last step.
            shared::give_orders(in_turn(number), &addresses, 2 * number + 1);
            shared::give_orders(in_turn(number + 1), &addresses, 2 * number + 2);
            std::thread::sleep(STAGE);
        }
        drop(load);

        let allowances = allowances.join().unwrap();
        nodes.iter().for_each(fleet::join_plans);
        allowances.check(report, &addresses);
        leases.join().unwrap().check(report);
        slots.check(report);
        let mut shared = shared.join().unwrap();
        for node in &addresses {
            (0..=2 * size).for_each(|number| shared.check_orders(*node, number));
        }
        shared.check(report, way);
        rounds.join().unwrap()
    });

    let (links, ids) = ledger.audit(&nodes);
    let is_all_served = links == rounds && ids == IDS_IN_A_ROUND * rounds;
    report.check(
        links > 0 && ids > 0 && (is_all_served || way == Way::RollingRestart),
        format!("all {links} links of {rounds} tries hold, and none of {ids} IDs repeats"),
    );
}
