//! Thousands of slow uploads and stalled readers on the starter file's `users` route, half of each over HTTP/2.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::contender::{Running, tidegate};
use crate::process::status_of;

/// Of uploads and of readers, over each protocol.
const EACH: usize = 2500;
const STREAMS: usize = 100;
const BODY: usize = 1 << 20;
const PIECE: &[u8] = &[b'x'; 32 << 10];
const BETWEEN_PIECES: Duration = Duration::from_secs(1);
/// A quarter of 512 MiB, as it would be by default under that cap.
const SETTINGS: &str =
    "server: {port: @PORT@, max-buffer-memory: 128MB, max-connections: 12000}\nadmin.port: @ADMIN@";

pub fn run() -> Result<()> {
    let hard = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    )?;
    ensure!(
        hard.is_none_or(|limit| limit >= 16_000),
        "the slow clients need a limit of 16,000 descriptors"
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = runtime.block_on(async { socket([127, 0, 0, 1].into())?.listen(4096) })?;
    let service = format!(
        "services: {{user-service: {{instances: ['http://{}']}}}}",
        listener.local_addr()?
    );
    let gateway = tidegate(&format!(
        "{}\n---\n{SETTINGS}\n{service}",
        include_str!("../../gateway.yaml")
    ))
    .start()?;
    let reached = Arc::new(AtomicUsize::new(0));
    runtime.spawn(backend(listener, reached.clone()));
    let slowest = runtime.block_on(load(&gateway))?;
    let held = gateway.server.resident_mib("VmRSS:");
    drop(runtime);
    std::thread::sleep(Duration::from_secs(10));

    println!(
        "\n| {} slow uploads of 1 MiB and as many stalled readers | |\n|---|--:|",
        2 * EACH
    );
    println!(
        "| Requests that reached the backend | {} |",
        reached.load(Relaxed)
    );
    println!(
        "| Peak resident MiB | {:.0} |",
        gateway.server.resident_mib("VmHWM:")
    );
    println!("| Resident MiB while all are open | {held:.0} |");
    println!(
        "| Resident MiB 10 s after they have gone | {:.0} |",
        gateway.server.resident_mib("VmRSS:")
    );
    println!(
        "| Slowest answer of another route meanwhile, ms | {} |",
        slowest.as_millis()
    );
    Ok(())
}

/// Small buffers keep what the system holds for the load's own sockets from mattering.
fn socket(address: Ipv4Addr) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(32 << 10)?;
    socket.set_send_buffer_size(32 << 10)?;
    socket.bind(SocketAddr::from((address, 0)))?;
    Ok(socket)
}

/// It reads an upload and never answers it, and sends a reader more than any buffer holds.
async fn backend(listener: TcpListener, reached: Arc<AtomicUsize>) {
    while let Ok((stream, _)) = listener.accept().await {
        let reached = reached.clone();
        tokio::spawn(async move {
            let mut stream = BufReader::new(stream);
            let mut line = String::new();
            stream.read_line(&mut line).await?;
            reached.fetch_add(1, Relaxed);
            if line.starts_with("POST") {
                return tokio::io::copy_buf(&mut stream, &mut tokio::io::sink()).await;
            }
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000000\r\n\r\n")
                .await?;
            loop {
                stream.write_all(PIECE).await?;
            }
        });
    }
}

/// Returns the slowest answer of a route that has nothing to do with them.
async fn load(gateway: &Running) -> Result<Duration> {
    let port = gateway.port;
    // Each client has an address of its own, and so stays within the route's rate limit.
    let mut addresses = (1..).map(|number| Ipv4Addr::from_bits(0x7f01_0000 + number));
    let mut connect = || {
        let address = addresses.next().unwrap_or(Ipv4Addr::LOCALHOST);
        async move {
            socket(address)?
                .connect(([127, 0, 0, 1], port).into())
                .await
        }
    };
    let mut slowest = Duration::ZERO;
    let mut ask_another_route = async || {
        let started = Instant::now();
        ensure!(
            tokio::task::spawn_blocking(move || status_of(port, "/fallback")).await?? == 503,
            "it lost its route"
        );
        slowest = slowest.max(started.elapsed());
        Ok(())
    };
    for _ in 0..EACH / STREAMS {
        for is_upload in [true, false] {
            tokio::spawn(over_http2(connect().await?, is_upload));
            for _ in 0..STREAMS {
                tokio::spawn(over_http1(connect().await?, is_upload));
            }
        }
        tokio::time::sleep(Duration::from_millis(400)).await;
        ask_another_route().await?;
    }
    for _ in 0..BODY / PIECE.len() {
        tokio::time::sleep(BETWEEN_PIECES).await;
        ask_another_route().await?;
    }
    Ok(slowest)
}

async fn over_http1(mut stream: TcpStream, is_upload: bool) -> Result<()> {
    if is_upload {
        let head =
            format!("POST /api/users/1 HTTP/1.1\r\nHost: bench\r\nContent-Length: {BODY}\r\n\r\n");
        stream.write_all(head.as_bytes()).await?;
        for _ in 1..BODY / PIECE.len() {
            stream.write_all(PIECE).await?;
            tokio::time::sleep(BETWEEN_PIECES).await;
        }
    } else {
        stream
            .write_all(b"GET /api/users/1 HTTP/1.1\r\nHost: bench\r\n\r\n")
            .await?;
    }
    std::future::pending().await
}

async fn over_http2(stream: TcpStream, is_upload: bool) -> Result<()> {
    let (mut requests, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    let mut streams = Vec::new();
    for _ in 0..STREAMS {
        let head = http::Request::builder().uri("http://bench/api/users/1");
        let head = if is_upload {
            head.method("POST").header("content-length", BODY)
        } else {
            head
        };
        streams.push(requests.send_request(head.body(())?, !is_upload)?);
    }
    for _ in (1..BODY / PIECE.len()).filter(|_| is_upload) {
        for (_, upload) in &mut streams {
            // The route may have shed it.
            upload.send_data(Bytes::from_static(PIECE), false).ok();
        }
        tokio::time::sleep(BETWEEN_PIECES).await;
    }
    std::future::pending().await
}
