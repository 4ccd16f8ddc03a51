//! `make soak`: three gateways under mixed load, while they reload and all that they depend on is killed and frozen.

#![allow(clippy::unwrap_used)]

mod clients;
#[path = "../common/mod.rs"]
mod common;
mod consumers;
mod leaks;
mod limits;
#[allow(dead_code)]
#[path = "../../tests/gateway/remote/mock_nacos.rs"]
mod mock_nacos;
mod scripts;
mod sessions;
mod streams;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;
mod usage;
mod world;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clients::Clients;
use common::{Load, Report};
use leaks::Level;
use support::*;
use world::World;

/// From one fault to the next.
const TURN: Duration = Duration::from_secs(12);

type Fleet = [Gateway; 3];

fn main() -> ExitCode {
    let minutes = std::env::args()
        .find_map(|word| word.parse().ok())
        .unwrap_or(20);
    assert!(minutes >= 3, "a soak takes three minutes or more");
    let provider = Provider::start();
    provider.state().lifetime = sessions::TOKEN_SECONDS;
    let mut world = World::start(&provider);
    let nodes = [(); 3].map(|()| Gateway::start(&world.file(0)));
    // A share is of the last known size of the fleet.
    for node in &nodes {
        node.await_metric("tidegate_fleet_nodes", 3.0);
    }

    let mut report = Report::default();
    let ledger = Ledger::default();
    let run = Duration::from_mins(minutes);
    let early = std::thread::scope(|scope| {
        let clients = Clients::start(scope, &nodes, &provider, &ledger);
        let early = make_trouble(&mut world, &nodes, &clients.load, run);
        clients.finish(&mut report, &nodes, &provider, &world, run);
        early
    });
    let (links, ids) = ledger.audit(&nodes);
    report.check(
        links > 0 && ids > 0,
        format!("all {links} confirmed links hold, and none of {ids} IDs repeats"),
    );
    for (node, early) in nodes.iter().zip(early.unwrap()) {
        leaks::check(&mut report, node, early);
    }
    report.exit_code()
}

/// Each turn has a reload, an edit in Nacos and a fault. Returns the gateways' levels once they are warm.
fn make_trouble(
    world: &mut World,
    nodes: &Fleet,
    load: &Load,
    run: Duration,
) -> Option<[Level; 3]> {
    let start = Instant::now();
    let mut early = None;
    for turn in (0..).take_while(|_| start.elapsed() + TURN < run && !load.is_over()) {
        let next = Instant::now() + TURN;
        for node in nodes {
            node.reload(&world.file(turn));
        }
        world.publish(turn);
        world.fault(turn);
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        for node in nodes {
            let served = node.get("/remote").text();
            assert_eq!(served, turn.to_string(), "an edit in Nacos is not served");
        }
        if turn % 12 == 11 {
            let levels = nodes.each_ref().map(Level::of);
            println!("{:4} s: {levels:?}", start.elapsed().as_secs());
            early.get_or_insert(levels);
        }
    }
    if !load.is_over() {
        std::thread::sleep(run.saturating_sub(start.elapsed()));
    }
    early
}
