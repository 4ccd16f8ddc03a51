//! The ways to balance: their latency with one slow instance, and their cost with many instances.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::contender::{Contender, tidegate};
use crate::process::status_of;
use crate::races::Race;

const SERVICE_MILLIS: [u64; 3] = [5, 5, 50];
const CLIENTS: usize = 8;
const STAGE: Duration = Duration::from_secs(4);

pub fn run(upstream_port: u16) -> Result<()> {
    for balance in [
        "round-robin",
        "least-requests",
        "peak-ewma",
        "consistent-hash, key: 'header:X-Api-Key'",
    ] {
        // Every name is the same server, but has its own health, load and connections.
        let among = |count: usize| {
            let instances =
                (0..count).map(|number| format!("http://i{number}.localhost:{upstream_port}"));
            gateway(balance, instances).named(&format!("{count} instances"))
        };
        let name = format!(
            "Balancing, {}",
            balance.split(',').next().unwrap_or_default()
        );
        crate::run(&Race {
            keys: 100_000,
            ..Race::new(&name, vec![among(2), among(1000)])
        })?;
    }
    let instances = SERVICE_MILLIS
        .into_iter()
        .map(backend)
        .collect::<Result<Vec<_>>>()?;
    println!(
        "\n| Instances that take {SERVICE_MILLIS:?} ms | requests/s | p50 ms | p90 ms | p99 ms |\n|---|--:|--:|--:|--:|"
    );
    for balance in ["round-robin", "least-requests", "peak-ewma"] {
        let running = gateway(balance, instances.iter().cloned()).start()?;
        let latencies = latencies(running.port)?;
        let [p50, p90, p99] =
            [50, 90, 99].map(|rank| latencies[latencies.len() * rank / 100].as_secs_f64() * 1e3);
        let per_second = latencies.len() as f64 / STAGE.as_secs_f64();
        println!("| {balance} | {per_second:.0} | {p50:.1} | {p90:.1} | {p99:.1} |");
    }
    Ok(())
}

fn gateway(balance: &str, instances: impl Iterator<Item = String>) -> Contender {
    let instances = instances.collect::<Vec<_>>().join("', '");
    tidegate(&format!(
        "services: {{api: {{balance: {balance}, instances: ['{instances}']}}}}\n\
         routes: [{{id: api, uri: 'lb://api', predicates: [Path=/**]}}]\n"
    ))
}

fn backend(millis: u64) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let uri = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            thread::spawn(move || {
                while let Ok(1..) = stream.read(&mut [0; 2048]) {
                    thread::sleep(Duration::from_millis(millis));
                    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").ok();
                }
            });
        }
    });
    Ok(uri)
}

/// In order. Each client sends its next request when it has an answer.
fn latencies(port: u16) -> Result<Vec<Duration>> {
    let end = Instant::now() + STAGE;
    let client = move || {
        let mut latencies = Vec::new();
        while let Some(sent) = Some(Instant::now()).filter(|now| *now < end) {
            ensure!(status_of(port, "/")? == 204, "void: a request failed");
            latencies.push(sent.elapsed());
        }
        Ok(latencies)
    };
    let mut all = Vec::new();
    for client in [(); CLIENTS].map(|()| thread::spawn(client)) {
        all.extend(client.join().expect("a client does not panic")?);
    }
    all.sort();
    Ok(all)
}
