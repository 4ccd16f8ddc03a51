//! Consumers: a keyed, limited and counted request, and a start, each with a million keys stored.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};

use crate::contender::{Contender, Running, tidegate};
use crate::process::{call, status_of};
use crate::races::{Race, one_route};

const STORED: u32 = 1_000_000;
const CALLING: u32 = 1000;
const FILTERS: &str = "ApiKey, 'TokenBucket=1000000/s, 1000000'";

/// A consumer for each key. The load's keys are too short to be imported as they are, so they go in as hashes.
pub fn import_keys(gateway: &Running, count: u32) -> Result<()> {
    let row = |number| {
        let hash = digest(&SHA256, format!("key-{number}").as_bytes());
        format!("customer-{number},pro,{}\n", hex::encode(hash))
    };
    let csv = format!(
        "consumer,plan,sha256\n{}",
        (0..count).map(row).collect::<String>()
    );
    let answer = call(
        gateway.admin_port,
        "POST /api/consumers/import",
        csv.as_bytes(),
    )?;
    ensure!(
        answer.contains(&format!("\"imported\":{count},")),
        "the import failed: {answer:.500}"
    );
    Ok(())
}

fn fill(gateway: &Running) -> Result<()> {
    import_keys(gateway, STORED)?;
    await_all_keys(gateway)
}

fn await_all_keys(gateway: &Running) -> Result<()> {
    let deadline = Instant::now() + Duration::from_mins(5);
    let count = format!("\ntidegate_consumer_keys {STORED}\n");
    let has_all = |metrics: String| {
        metrics.contains(&count) && metrics.contains("\ntidegate_consumer_keys_loaded 1\n")
    };
    while !has_all(call(gateway.admin_port, "GET /metrics", b"")?) {
        ensure!(
            Instant::now() < deadline,
            "the keys were never all in memory"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn with_keys(upstream: u16) -> [Contender; 2] {
    [
        ("On SQLite", ""),
        ("On PostgreSQL", "database: '@DATABASE@'\n"),
    ]
    .map(|(name, database)| {
        let mut contender = tidegate(&(one_route(upstream, FILTERS) + database)).named(name);
        contender.prepare = fill;
        contender
    })
}

pub fn races(upstream: u16) -> Vec<Race> {
    let mut contenders = vec![tidegate(&one_route(upstream, "")).named("Plain proxying")];
    contenders.extend(with_keys(upstream));
    vec![Race {
        keys: CALLING,
        afterwards: |contenders, running| time_starts(&contenders[1..], &mut running[1..]),
        settle: Duration::from_millis(3500),
        ..Race::new("A keyed, limited and counted request", contenders)
    }]
}

/// From a kill to the first request that a stored key gets through.
fn time_starts(contenders: &[Contender], running: &mut [Running]) -> Result<()> {
    for (contender, running) in contenders.iter().zip(running) {
        let started = Instant::now();
        running.server.restart()?;
        let status = status_of(running.port, "/api/items")?;
        let first_response = started.elapsed().as_secs_f64();
        ensure!(status == 200, "the first request got {status}");
        await_all_keys(running)?;
        let all_keys = started.elapsed().as_secs_f64();
        let resident = running.server.resident_mib("VmRSS:");
        println!(
            "|  | {}: first keyed response {first_response:.2} s after a start, all keys after {all_keys:.1} s | | | | | | {resident:.0} |",
            contender.name
        );
    }
    Ok(())
}
