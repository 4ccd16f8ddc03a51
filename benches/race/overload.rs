//! A backend with a fixed number of workers, under open-loop load, with and without AdaptiveLimit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::contender::tidegate;
use crate::races::one_route;

const WORKERS: usize = 8;
const SERVICE_TIME: Duration = Duration::from_millis(20);
/// An answer that takes longer is of no use to its client.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);
const ONSET: Duration = Duration::from_secs(2);
const STAGE: Duration = Duration::from_secs(12);
/// The mixed race has calm traffic, then the overload, then calm traffic again.
const CALM_LOAD: f64 = 0.6;
const BEFORE_OVERLOAD: Duration = Duration::from_secs(4);
const OVERLOAD: Duration = Duration::from_secs(20);
const AFTER_OVERLOAD: Duration = Duration::from_secs(8);
const POLL_TIME: Duration = Duration::from_secs(10);
/// An upload sends this many bytes, one a second.
const UPLOAD_BYTES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    LongPoll,
    Upload,
    /// It gets no answer, and the gateway gives up after `POLL_TIME` and a second.
    Hanging,
}

/// The calls of other kinds that come with each plain one. With `has_one_path` the gateway cannot tell them apart.
#[derive(Clone, Copy, Default)]
struct Mix {
    long_polls: f64,
    uploads: f64,
    hanging: f64,
    has_one_path: bool,
}

const LONG_CALLS: Mix = Mix {
    long_polls: 0.1,
    uploads: 0.03,
    hanging: 0.0,
    has_one_path: false,
};
const MIXES: [(&str, Mix); 3] = [
    ("10% long polls, 3% slow uploads", LONG_CALLS),
    (
        "The same, all at one path",
        Mix {
            has_one_path: true,
            ..LONG_CALLS
        },
    ),
    (
        "The same at their own paths, and 10% that hang",
        Mix {
            hanging: 0.1,
            ..LONG_CALLS
        },
    ),
];

struct Call {
    kind: Kind,
    sent: Instant,
    ended: Instant,
    /// `None` if its client gave up.
    status: Option<u16>,
}

pub fn run() -> Result<()> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let capacity = measure_capacity().await?;
            race_loads(capacity).await?;
            race_mixes(capacity).await
        })
}

async fn race_loads(capacity: f64) -> Result<()> {
    println!(
        "\n| Overload of a backend that serves {capacity:.0}/s | Load | Goodput, of capacity | Shed | p99 of served, ms |"
    );
    println!("|---|--:|--:|--:|--:|");
    for (name, filters) in [("No limiter", ""), ("AdaptiveLimit", "AdaptiveLimit")] {
        let gateway = tidegate(&one_route(backend().await?, filters)).start()?;
        for load in [0.1, 0.8, 3.0] {
            let counted_from = Instant::now() + ONSET;
            let mut calls =
                offer(gateway.port, &[(load * capacity, STAGE)], Mix::default()).await?;
            calls.retain(|call| call.sent >= counted_from);
            let served: Vec<_> = calls
                .iter()
                .filter(|call| call.status == Some(200))
                .collect();
            let goodput = 100.0 * served.len() as f64 / (STAGE - ONSET).as_secs_f64() / capacity;
            let shed = 100.0 * calls.iter().filter(|call| call.status == Some(503)).count() as f64
                / calls.len() as f64;
            println!(
                "| {name} | {load} x | {goodput:.0}% | {shed:.1}% | {} |",
                p99(&served)
            );
        }
    }
    Ok(())
}

async fn race_mixes(capacity: f64) -> Result<()> {
    println!(
        "\n| AdaptiveLimit at 3 x, with | Goodput, of capacity | p99 of served, ms | Last request shed, s after the overload |"
    );
    println!("|---|--:|--:|--:|");
    let calm = CALM_LOAD * capacity;
    let stages = [
        (calm, BEFORE_OVERLOAD),
        (3.0 * capacity, OVERLOAD),
        (calm, AFTER_OVERLOAD),
    ];
    for (name, mix) in MIXES {
        let timeout = format!(
            "httpclient.response-timeout: {}s\n",
            POLL_TIME.as_secs() + 1
        );
        let gateway =
            tidegate(&(timeout + &one_route(backend().await?, "AdaptiveLimit"))).start()?;
        let overload_began = Instant::now() + BEFORE_OVERLOAD;
        let overload_ended = overload_began + OVERLOAD;
        let calls = offer(gateway.port, &stages, mix).await?;
        let counted = overload_began + ONSET..overload_ended;
        let is_served = |call: &&Call| {
            call.kind != Kind::LongPoll && call.status == Some(200) && counted.contains(&call.ended)
        };
        let mut served: Vec<_> = calls.iter().filter(is_served).collect();
        let goodput = 100.0 * served.len() as f64 / (OVERLOAD - ONSET).as_secs_f64() / capacity;
        served.retain(|call| call.kind == Kind::Plain);
        // An endpoint that still hangs is rightly still shed.
        let shed = calls
            .iter()
            .filter(|call| call.status == Some(503) && call.kind != Kind::Hanging);
        let last_shed = shed
            .map(|call| call.ended.saturating_duration_since(overload_ended))
            .max()
            .unwrap_or_default();
        println!(
            "| {name} | {goodput:.0}% | {} | {:.1} |",
            p99(&served),
            last_shed.as_secs_f64()
        );
    }
    Ok(())
}

fn p99(calls: &[&Call]) -> String {
    let mut latencies: Vec<_> = calls.iter().map(|call| call.ended - call.sent).collect();
    latencies.sort();
    latencies
        .get(latencies.len() * 99 / 100)
        .map_or("-".to_owned(), |latency| latency.as_millis().to_string())
}

async fn backend() -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    let workers = Arc::new(Semaphore::new(WORKERS));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(BufReader::new(stream), workers.clone()));
        }
    });
    Ok(port)
}

/// Like most servers, it finishes a queued request even when the client has left. Only work takes a worker.
async fn serve(mut stream: BufReader<TcpStream>, workers: Arc<Semaphore>) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream
                .read_line(&mut head)
                .await
                .ok()
                .filter(|&read| read > 0)?;
        }
        if head.contains("?upload") {
            stream.read_exact(&mut [0; UPLOAD_BYTES]).await.ok()?;
        }
        if head.contains("?hang") {
            return stream.read_u8().await.ok().map(drop);
        } else if head.contains("?poll") {
            sleep(POLL_TIME).await;
        } else {
            let _worker = workers.acquire().await;
            sleep(SERVICE_TIME).await;
        }
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            .await
            .ok()?;
    }
}

async fn call(port: u16, kind: Kind, has_one_path: bool) -> Option<u16> {
    let (name, length) = match kind {
        Kind::Plain => ("work", 0),
        Kind::LongPoll => ("poll", 0),
        Kind::Upload => ("upload", UPLOAD_BYTES),
        Kind::Hanging => ("hang", 0),
    };
    let path = if has_one_path { "" } else { name };
    let (mut reader, mut writer) = TcpStream::connect(("127.0.0.1", port))
        .await
        .ok()?
        .into_split();
    let head =
        format!("POST /{path}?{name} HTTP/1.1\r\nHost: bench\r\nContent-Length: {length}\r\n\r\n");
    writer.write_all(head.as_bytes()).await.ok()?;
    for _ in 0..length {
        // A refusal ends the upload.
        if timeout(Duration::from_secs(1), reader.peek(&mut [0]))
            .await
            .is_ok()
        {
            break;
        }
        writer.write_all(b"x").await.ok()?;
    }
    let mut line = [0; 12];
    let allowed = if matches!(kind, Kind::Plain | Kind::Upload) {
        CLIENT_TIMEOUT
    } else {
        2 * POLL_TIME
    };
    timeout(allowed, reader.read_exact(&mut line))
        .await
        .ok()?
        .ok()?;
    str::from_utf8(&line[9..]).ok()?.parse().ok()
}

async fn measure_capacity() -> Result<f64> {
    const CLIENTS: usize = 4 * WORKERS;
    const CALLS_EACH: usize = 25;
    let port = backend().await?;
    let started = Instant::now();
    let client = async |_| {
        for _ in 0..CALLS_EACH {
            call(port, Kind::Plain, false).await;
        }
    };
    join_all((0..CLIENTS).map(client)).await;
    Ok((CLIENTS * CALLS_EACH) as f64 / started.elapsed().as_secs_f64())
}

/// Random arrivals, in stages of so many plain calls a second for so long.
async fn offer(port: u16, stages: &[(f64, Duration)], mix: Mix) -> Result<Vec<Call>> {
    let calls_for_each = 1.0 + mix.long_polls + mix.uploads + mix.hanging;
    let mut calls = Vec::new();
    let mut due = Instant::now();
    for &(a_second, length) in stages {
        let end = due + length;
        while due < end {
            due += Duration::from_secs_f64(
                -rand::random::<f64>().max(1e-9).ln() / (a_second * calls_for_each),
            );
            sleep_until(due).await;
            let kind = match rand::random_range(0.0..calls_for_each) {
                draw if draw < mix.long_polls => Kind::LongPoll,
                draw if draw < mix.long_polls + mix.uploads => Kind::Upload,
                draw if draw < mix.long_polls + mix.uploads + mix.hanging => Kind::Hanging,
                _ => Kind::Plain,
            };
            calls.push(tokio::spawn(async move {
                let sent = Instant::now();
                let status = call(port, kind, mix.has_one_path).await;
                Call {
                    kind,
                    sent,
                    ended: Instant::now(),
                    status,
                }
            }));
        }
    }
    Ok(try_join_all(calls).await?)
}
