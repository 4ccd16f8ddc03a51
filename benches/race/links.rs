//! Short links: counted redirects beside the peers, and a store of ten million.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::contender::{Contender, Running, nginx, nginx_lua, tidegate};
use crate::process::{call, status_of};
use crate::races::{REDIS, Race};

const LINKS: u32 = 100_000;
const MILLION: u32 = 1_000_000;
pub const CONFIG: &str = "shortlinks: {base-url: 'https://s.example.com/s/'}\nroutes: [{id: links, uri: 'shortlink://redirect', predicates: ['Path=/s/{code}']}]";

pub fn long_url(number: u32) -> String {
    format!("https://shop.example.com/offers/spring?recipient=r{number}&utm_source=sms")
}

pub fn import(gateway: &Running, header: &str, rows: impl Iterator<Item = String>) -> Result<()> {
    let csv: String = std::iter::once(format!("{header}\n")).chain(rows).collect();
    let answer = call(gateway.admin_port, "POST /api/links/import", csv.as_bytes())?;
    ensure!(
        answer.contains("\"existing\":0,\"failed\":0"),
        "the import failed: {answer:.500}"
    );
    Ok(())
}

/// A gateway that has the links.
pub fn ours(settings: &str) -> Contender {
    let mut ours = tidegate(&format!("{CONFIG}\n---\n{settings}"));
    ours.prepare = |running| fill(running, 0..LINKS);
    ours
}

pub fn fill(gateway: &Running, numbers: std::ops::Range<u32>) -> Result<()> {
    import(
        gateway,
        "code,url",
        numbers.map(|number| format!("c{number},{}\n", long_url(number))),
    )
}

/// Asks for every link once, so that the rounds time cached redirects and not the filling of the cache.
fn fill_and_cache(gateway: &Running) -> Result<()> {
    fill(gateway, 0..LINKS)?;
    let mut clients: Vec<_> = (0..8)
        .map(|_| TcpStream::connect(("127.0.0.1", gateway.server.port)).map(BufReader::new))
        .collect::<Result<_, _>>()?;
    for first in (0..LINKS).step_by(800) {
        for (client, first) in clients.iter_mut().zip((first..).step_by(100)) {
            let requests: String = (first..first + 100)
                .map(|n| format!("HEAD /s/c{n} HTTP/1.1\r\nHost: s\r\n\r\n"))
                .collect();
            client.get_mut().write_all(requests.as_bytes())?;
        }
        for client in &mut clients {
            ensure!(
                client
                    .lines()
                    .map_while(Result::ok)
                    .filter(String::is_empty)
                    .nth(99)
                    .is_some(),
                "a connection ended"
            );
        }
    }
    Ok(())
}

pub fn races() -> Vec<Race> {
    let race = |name: &str, agents| {
        let mut lua = nginx_lua(
            "",
            "location ~ ^/s/(.+) { content_by_lua_block { require('nginx_gateway').redirect(@REDIS@, ngx.var[1]) } }",
        );
        lua.prepare = |running| {
            let pairs: Vec<_> = (0..LINKS)
                .map(|number| (format!("url:c{number}"), long_url(number)))
                .collect();
            running.fill_redis(pairs)
        };
        let entries: String = (0..LINKS)
            .map(|number| format!("/s/c{number} {};\n", long_url(number)))
            .collect();
        let map = format!(
            "map_hash_max_size 524288; map_hash_bucket_size 128; map $uri $target {{ {entries} }}"
        );
        let contenders = vec![
            lua,
            nginx(&map, "location / { return 302 $target; }").named("nginx map, counting nothing"),
            ours(""),
        ];
        (contenders, agents, name.to_owned())
    };
    let fleet = |pays_for_database, name| {
        let mut contender = ours(&format!("{REDIS}database: '@DATABASE@'")).named(name);
        contender.pays_for_database = pays_for_database;
        contender
    };
    let mut in_a_fleet = vec![
        ours("").named("One node, on SQLite"),
        fleet(false, "In a fleet, on PostgreSQL and Redis"),
        fleet(true, "The same, with PostgreSQL's CPU"),
    ];
    for contender in in_a_fleet.iter_mut() {
        contender.prepare = fill_and_cache;
    }
    let (mut uncached, ..) = race("", 1);
    uncached.truncate(1);
    uncached.push(ours("shortlinks.cache-size: 1MB"));
    let all = [
        race("Counted redirect, one visitor", 1),
        race("Counted redirect, many visitors", 50_000),
    ];
    let others = [
        (in_a_fleet, 1, "Cached redirect in a fleet".to_owned()),
        (uncached, 1, "Uncached redirect".to_owned()),
    ];
    let race = |(contenders, agents, name): (_, _, String)| Race {
        path: "/s/c%d",
        paths: LINKS,
        agents,
        status: 302,
        settle: Duration::from_millis(3500),
        ..Race::new(&name, contenders)
    };
    all.into_iter().chain(others).map(race).collect()
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    work().map(|result| (started.elapsed().as_secs_f64(), result))
}

fn metric(gateway: &Running, name: &str) -> Result<f64> {
    let text = call(gateway.admin_port, "GET /metrics", b"")?;
    Ok(text
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .context("no such metric")?
        .trim()
        .parse()?)
}

fn titled_row(number: u32) -> String {
    format!(
        "{},Spring offer {},sms|batch-{}\n",
        long_url(number),
        number % 977,
        number / 50_000
    )
}

fn recipient_row(number: u32) -> String {
    format!("Person {number},+49151{number:07},{}\n", long_url(number))
}

/// It uses only what release 0.1.0 has, so `TIDEGATE_BINARY` can name that.
pub fn quick_import() -> Result<()> {
    const ROWS: u32 = 200_000;
    const ROUNDS: usize = 3;
    println!("\n| Importing 200,000 rows into an empty file, median of {ROUNDS} | s |\n|---|--:|");
    let sheets = [
        ("url,title,tags", titled_row as fn(u32) -> String),
        ("name,phone,url", recipient_row),
    ];
    for (header, row) in sheets {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let gateway = tidegate(CONFIG).start()?;
            let rows: Vec<_> = (0..ROWS).map(row).collect();
            times.push(timed(|| import(&gateway, header, rows.into_iter()))?.0);
        }
        times.sort_by(f64::total_cmp);
        println!("| {header} | {:.2} |", times[ROUNDS / 2]);
    }
    Ok(())
}

pub fn at_scale() -> Result<()> {
    println!("\n| Ten million links, on one core | |\n|---|--:|");
    let mut gateway = tidegate(CONFIG).start()?;
    for million in 0..10 {
        let (seconds, ()) = timed(|| {
            import(
                &gateway,
                "url,title,tags",
                (million * MILLION..(million + 1) * MILLION).map(titled_row),
            )
        })?;
        if million == 0 || million == 9 {
            println!(
                "| Importing million number {}, with titles and tags | {seconds:.0} s |",
                million + 1
            );
        }
    }
    println!(
        "| Peak resident memory while importing | {:.0} MiB |",
        gateway.server.resident_mib("VmHWM:")
    );
    import(
        &gateway,
        "code,url",
        std::iter::once(format!("known,{}\n", long_url(7))),
    )?;
    let (seconds, status) = timed(|| {
        gateway
            .server
            .restart()
            .and_then(|()| status_of(gateway.port, "/s/known"))
    })?;
    ensure!(status == 302, "the first redirect got {status}");
    println!(
        "| From a start after kill -9 to the first redirect | {:.0} ms |",
        seconds * 1e3
    );
    while metric(&gateway, "tidegate_link_filter_ready")? == 0.0 {
        std::thread::sleep(Duration::from_millis(50));
    }
    let url: String = form_urlencoded::byte_serialize(long_url(5_432_100).as_bytes()).collect();
    for (name, target) in [
        ("The first page", "/api/links".to_owned()),
        (
            "A page in the middle",
            "/api/links?cursor=5000000".to_owned(),
        ),
        ("By code prefix", "/api/links?code=Ab".to_owned()),
        ("By exact URL", format!("/api/links?url={url}")),
        (
            "By a tag that all have, in the middle",
            "/api/links?tag=sms&cursor=5000000".to_owned(),
        ),
        ("By a rare word", "/api/links?q=r5432100".to_owned()),
        (
            "By a word that all have, in the middle",
            "/api/links?q=spring&cursor=5000000".to_owned(),
        ),
        ("By two words", "/api/links?q=offer+976".to_owned()),
        ("A link's stats", "/api/stats/known".to_owned()),
    ] {
        let (seconds, answer) = timed(|| call(gateway.admin_port, &format!("GET {target}"), b""))?;
        ensure!(
            answer.contains("\"shortCode\""),
            "{target} found nothing: {answer:.300}"
        );
        println!("| {name} | {:.1} ms |", seconds * 1e3);
    }
    let before = metric(&gateway, "tidegate_link_queries_total")?;
    scan(gateway.port)?;
    println!(
        "| Queries caused by a million unknown codes | {} |",
        metric(&gateway, "tidegate_link_queries_total")? - before
    );
    println!(
        "| Peak resident memory since the start | {:.0} MiB |",
        gateway.server.resident_mib("VmHWM:")
    );
    Ok(())
}

fn scan(port: u16) -> Result<()> {
    let stream = TcpStream::connect(("127.0.0.1", port))?;
    let mut writer = BufWriter::new(stream.try_clone()?);
    std::thread::spawn(move || {
        (0..MILLION).try_for_each(|number| {
            write!(
                writer,
                "GET /s/scan{number} HTTP/1.1\r\nHost: bench\r\n\r\n"
            )
        })
    });
    let statuses = BufReader::new(stream)
        .lines()
        .map_while(Result::ok)
        .filter(|line| line.contains("HTTP/1.1 "))
        .take(MILLION as usize);
    ensure!(
        statuses
            .filter(|line| line.ends_with("404 Not Found"))
            .count()
            == MILLION as usize,
        "not every unknown code got 404"
    );
    Ok(())
}
