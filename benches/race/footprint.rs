//! Peak resident memory, under work that could make it grow.

use std::io::{BufRead, BufReader, Read, Write, copy, repeat, sink};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::contender::{Running, nginx, tidegate};
use crate::process::status_of;
use crate::races::{one_route, pool, prefixed_locations, prefixed_routes};

const GIB: u64 = 1 << 30;
const CONNECTIONS: usize = 900;
const ROUTES: u32 = 100_000;
const KEYS: u32 = 10_000_000;

pub fn run(upstream: u16) -> Result<()> {
    println!("\n| Footprint | Peak resident MiB |\n|---|--:|");
    let report = |name: &str, gateway: Running| {
        println!("| {name} | {:.0} |", gateway.server.resident_mib("VmHWM:"))
    };
    let idle = tidegate(&one_route(upstream, "")).start()?;
    std::thread::sleep(Duration::from_secs(1));
    let cpu = idle.cpu();
    let resident = idle.server.resident_mib("VmRSS:");
    std::thread::sleep(Duration::from_secs(10));
    println!(
        "| Idle, using {:.2}% of a core | {resident:.0} |",
        (idle.cpu() - cpu).as_secs_f64() * 10.0
    );
    let connections = (0..CONNECTIONS)
        .map(|_| answered_once(idle.port))
        .collect::<Result<Vec<_>>>()?;
    let each = (idle.server.resident_mib("VmRSS:") - resident) * 1024.0 / connections.len() as f64;
    report(
        &format!("{CONNECTIONS} idle connections, at {each:.1} KiB each"),
        idle,
    );
    let locations = prefixed_locations(ROUTES);
    report(
        "100,000 routes in nginx",
        nginx(&pool(upstream), &locations).start()?,
    );
    let routed = tidegate(&prefixed_routes(upstream, ROUTES)).start()?;
    status_of(routed.port, "/service-0/")?;
    std::thread::sleep(Duration::from_secs(2));
    let settled = routed.server.resident_mib("VmRSS:");
    report(
        &format!("100,000 routes, which take {settled:.0} MiB once loaded"),
        routed,
    );
    report("1 GiB up, then 1 GiB down", transfer()?);
    report(
        "Ten million keys, with the drained one still refused",
        flood_with_keys()?,
    );
    Ok(())
}

fn skip_head(stream: &TcpStream) -> BufReader<&TcpStream> {
    let mut reader = BufReader::new(stream);
    reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .find(String::is_empty);
    reader
}

fn answered_once(port: u16) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")?;
    skip_head(&stream);
    Ok(stream)
}

fn transfer() -> Result<Running> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let gateway = tidegate(&one_route(listener.local_addr()?.port(), "")).start()?;
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        let received = copy(&mut skip_head(&stream).take(GIB), &mut sink())?;
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: {received}\r\n\r\n"
        )?;
        copy(&mut repeat(b'x').take(received), &mut stream)
    });
    let mut stream = TcpStream::connect(("127.0.0.1", gateway.port))?;
    write!(
        stream,
        "POST / HTTP/1.1\r\nHost: bench\r\nConnection: close\r\nContent-Length: {GIB}\r\n\r\n"
    )?;
    copy(&mut repeat(b'x').take(GIB), &mut stream)?;
    ensure!(
        copy(&mut skip_head(&stream), &mut sink())? == GIB,
        "the download was cut short"
    );
    Ok(gateway)
}

fn flood_with_keys() -> Result<Running> {
    let gateway = tidegate("routes: [{id: api, uri: 'no://op', predicates: [Path=/**], filters: ['TokenBucket=5/day, 5, header:X-Api-Key']}]").start()?;
    while status_of(gateway.port, "/")? == 200 {}
    let stream = TcpStream::connect(("127.0.0.1", gateway.port))?;
    let mut writer = std::io::BufWriter::with_capacity(1 << 16, stream.try_clone()?);
    std::thread::spawn(move || {
        for key in 1..=KEYS {
            write!(
                writer,
                "GET / HTTP/1.1\r\nHost: bench\r\nX-Api-Key: key-{key}\r\n{}\r\n",
                if key == KEYS {
                    "Connection: close\r\n"
                } else {
                    ""
                }
            )?;
        }
        writer.flush()
    });
    let admitted = BufReader::with_capacity(1 << 16, stream)
        .lines()
        .map_while(Result::ok)
        .filter(|line| line.starts_with("HTTP/1.1 200"))
        .count();
    ensure!(
        admitted == KEYS as usize,
        "only {admitted} new keys were admitted"
    );
    ensure!(
        status_of(gateway.port, "/")? == 429,
        "the flood refilled a drained bucket"
    );
    Ok(gateway)
}
