//! A backend with a fixed number of workers, under open-loop load, with and without AdaptiveLimit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::contender::tidegate;
use crate::races::one_route;

const WORKERS: usize = 8;
const SERVICE_TIME: Duration = Duration::from_millis(20);
/// An answer that takes longer is of no use to its client.
const PATIENCE: Duration = Duration::from_secs(1);
const ONSET: Duration = Duration::from_secs(2);
const STAGE: Duration = Duration::from_secs(12);

pub fn run() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let capacity = measure_capacity().await?;
        println!("\n| Overload of a backend that serves {capacity:.0}/s | Load | Goodput, of capacity | Shed | p99 of served, ms |\n|---|--:|--:|--:|--:|");
        for (name, filters) in [("No limiter", ""), ("AdaptiveLimit", "AdaptiveLimit")] {
            let gateway = tidegate(&one_route(backend().await?, filters)).start()?;
            for load in [0.1, 0.8, 3.0] {
                let results = offer(gateway.port, load * capacity).await?;
                let mut served: Vec<_> = results.iter().filter(|(status, _)| *status == 200).map(|(_, latency)| *latency).collect();
                served.sort();
                let p99 = served.get(served.len() * 99 / 100).map_or("-".to_owned(), |latency| format!("{:.0}", latency.as_secs_f64() * 1e3));
                let goodput = 100.0 * served.len() as f64 / (STAGE - ONSET).as_secs_f64() / capacity;
                let shed = 100.0 * results.iter().filter(|(status, _)| *status == 503).count() as f64 / results.len() as f64;
                println!("| {name} | {load} x | {goodput:.0}% | {shed:.1}% | {p99} |");
            }
        }
        Ok(())
    })
}

/// Like most servers, it finishes a queued request even when the client has left.
async fn backend() -> Result<u16> {
    let (listener, workers) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(Semaphore::new(WORKERS)));
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let workers = workers.clone();
            tokio::spawn(async move {
                while stream.read(&mut [0; 2048]).await.is_ok_and(|read| read > 0) {
                    let _worker = workers.acquire().await;
                    sleep(SERVICE_TIME).await;
                    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await.ok();
                }
            });
        }
    });
    Ok(port)
}

async fn get(port: u16) -> Option<u16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n").await.ok()?;
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.ok()?;
    str::from_utf8(&line[9..]).ok()?.parse().ok()
}

async fn measure_capacity() -> Result<f64> {
    let (port, started, calls) = (backend().await?, Instant::now(), 100 * WORKERS);
    futures_util::future::join_all((0..calls / 25).map(|_| async {
        for _ in 0..25 {
            get(port).await;
        }
    }))
    .await;
    Ok(calls as f64 / started.elapsed().as_secs_f64())
}

/// Random arrivals. Returns the status and latency of those after the onset, with 0 for one that was given up.
async fn offer(port: u16, per_second: f64) -> Result<Vec<(u16, Duration)>> {
    let (started, mut offset, mut calls) = (Instant::now(), Duration::ZERO, Vec::new());
    while offset < STAGE {
        offset += Duration::from_secs_f64(-rand::random::<f64>().max(1e-9).ln() / per_second);
        sleep_until(started + offset).await;
        let call = tokio::spawn(async move {
            let sent = Instant::now();
            (timeout(PATIENCE, get(port)).await.ok().flatten().unwrap_or(0), sent.elapsed())
        });
        calls.extend((offset >= ONSET).then_some(call));
    }
    Ok(futures_util::future::try_join_all(calls).await?)
}
