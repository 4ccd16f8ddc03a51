//! Races the release binary against its peers, and prints one table. `docs/performance.md` has the method.

mod auth;
mod balancing;
mod campaigns;
mod chart;
mod chores;
mod consumers;
mod contender;
mod cost;
mod filters;
mod footprint;
mod json;
mod links;
mod login;
mod operations;
mod overload;
mod process;
mod protocols;
mod races;
mod scripts;
mod slow_clients;
mod spring;
#[allow(dead_code, unused_imports, unused_macros, clippy::unwrap_used)]
#[path = "../../tests/gateway/support/mod.rs"]
mod support;
mod traffic;
#[allow(clippy::unwrap_used)]
#[path = "../../tests/gateway/import/workbook.rs"]
mod workbook;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use chart::{Chart, Costs};
use contender::{Contender, Running};
use process::LOAD_CORE;
use races::Race;

#[derive(Clone, Copy)]
struct Figures {
    cpu_micros: f64,
    per_second: f64,
    p99_millis: f64,
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let is_wanted = |name: &str| {
        words.is_empty()
            || words
                .iter()
                .any(|word| name.to_lowercase().contains(&word.to_lowercase()))
    };
    let upstream = contender::upstream()?;
    println!(
        "| Race | Contender | CPU µs/request | spread | x first | requests/s | p99 ms | resident MiB |\n|---|---|--:|--:|--:|--:|--:|--:|"
    );
    let all = races::all(upstream.port)
        .into_iter()
        .chain(scripts::races(upstream.port))
        .chain(login::races(upstream.port))
        .chain(auth::races(upstream.port))
        .chain(cost::races(&upstream)?)
        .chain(json::races(&upstream)?)
        .chain(protocols::races(upstream.port)?)
        .chain(consumers::races(upstream.port))
        .chain(links::races());
    let wide = filters::races(upstream.port)
        .into_iter()
        .chain(traffic::races(upstream.port)?);
    let all = all
        .chain(spring::races(upstream.port))
        .chain(wide.map(|race| Race {
            is_brief: true,
            ..race
        }));
    let mut chart = Chart::default();
    for race in all.filter(|race| {
        is_wanted(&race.name) || (race.is_brief && words.contains(&"wide".to_owned()))
    }) {
        let costs = run(&race).with_context(|| race.name.clone())?;
        chart.add(&race.name, costs);
    }
    chart.save()?;
    if is_wanted("spring") {
        spring::time_to_first_answer(upstream.port)?;
    }
    if is_wanted("slow clients") {
        slow_clients::run()?;
    }
    if is_wanted("balancing") {
        balancing::run(upstream.port)?;
    }
    if is_wanted("overload") {
        overload::run()?;
    }
    if is_wanted("quick import") {
        links::quick_import()?;
    }
    if is_wanted("ten million links") {
        links::at_scale()?;
    }
    if is_wanted("campaign") {
        campaigns::run()?;
    }
    if is_wanted("chores") {
        chores::run(upstream.port)?;
    }
    if is_wanted("operations") {
        operations::run(upstream.port)?;
    }
    if is_wanted("footprint") {
        footprint::run(upstream.port)?;
    }
    Ok(())
}

fn run(race: &Race) -> Result<Costs> {
    let mut running: Vec<_> = race
        .contenders
        .iter()
        .map(Contender::start)
        .collect::<Result<_>>()?;
    let mut rounds = vec![Vec::new(); running.len()];
    let (count, seconds) = if race.is_brief { (5, 1) } else { (7, 2) };
    for (contender, running) in race.contenders.iter().zip(&running) {
        warm_up(race, running, contender.warm_up).context(contender.name.clone())?;
    }
    for _ in 0..count {
        for (contender, figures) in running.iter().zip(&mut rounds) {
            figures.push(measure(race, contender, seconds).context(contender.name.clone())?);
        }
    }
    let mut medians = Costs::new();
    for (number, (contender, figures)) in running.iter().zip(&rounds).enumerate() {
        let costs = sorted(figures.iter().map(|round| round.cpu_micros));
        let cost = costs[count / 2];
        let spread = (costs[count - 2] - costs[1]) / 2.0 / cost * 100.0;
        // The machine's speed drifts, so each round is compared with the first contender's of the same moment.
        let ratio = sorted(
            figures
                .iter()
                .zip(&rounds[0])
                .map(|(own, first)| own.cpu_micros / first.cpu_micros),
        )[count / 2];
        let per_second = sorted(figures.iter().map(|round| round.per_second))[count / 2];
        let p99 = sorted(figures.iter().map(|round| round.p99_millis))[count / 2];
        let p99 = if p99.is_nan() {
            "-".to_owned()
        } else {
            format!("{p99:.1}")
        };
        let title = if number == 0 { &*race.name } else { "" };
        let name = &contender.name;
        let resident = contender.server.resident_mib("VmRSS:");
        println!(
            "| {title} | {name} | {cost:.1} | ±{spread:.0}% | {ratio:.2} | {per_second:.0} | {p99} | {resident:.0} |"
        );
        medians.push((name.clone(), cost));
    }
    (race.afterwards)(&race.contenders, &mut running)?;
    Ok(medians)
}

fn sorted(figures: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures
}

/// A JVM that is still compiling may time out, so only the end of a long warm-up must be sound.
fn warm_up(race: &Race, contender: &Running, seconds: u32) -> Result<()> {
    if seconds > 2 {
        load(race, contender, seconds - 2).ok();
    }
    measure(race, contender, if race.is_brief { 1 } else { 2 }).map(|_| ())
}

/// The requests that were answered, their rate, and their p99 in milliseconds.
fn load(race: &Race, contender: &Running, seconds: u32) -> Result<(f64, f64, f64)> {
    let url = format!("{}://127.0.0.1:{}", race.scheme, contender.port);
    if race.is_http2 {
        let requests = protocols::load_http2(&(url + race.path), seconds)?;
        return Ok((requests, requests / f64::from(seconds), f64::NAN));
    }
    let mut wrk = process::pinned(LOAD_CORE, "wrk");
    wrk.env("OPENSSL_CONF", "benches/race/openssl.cnf");
    wrk.env(
        "HEADER_LINES",
        contender.server.directory.path().join("header-lines"),
    );
    wrk.args([
        "-t1",
        "-c64",
        &format!("-d{seconds}s"),
        "-s",
        "benches/race/load.lua",
        &url,
        "--",
    ]);
    let output = wrk
        .arg(race.path)
        .args([race.paths, race.keys, race.agents].map(|count| count.to_string()))
        .args([race.upload, race.is_chunked.into()].map(|number| number.to_string()))
        .arg(&race.header)
        .arg(race.json)
        .output()?;
    let output = String::from_utf8_lossy(&output.stdout);
    let numbers = output
        .split_once("RESULT")
        .context("wrk gave no result")?
        .1
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<Vec<f64>, _>>()?;
    let [requests, micros, refused, socket_errors, p99] = numbers[..] else {
        anyhow::bail!("wrk's result is malformed")
    };
    // wrk tells only errors from the rest, so any other status than 200 is checked apart.
    let status = if race.status == 200 {
        200
    } else {
        process::status_of(contender.port, &race.path.replace("%d", "0"))?
    };
    let is_right = if race.status == 429 {
        refused > 0.99 * requests && [200, 429].contains(&status)
    } else {
        refused == 0.0 && status == race.status
    };
    ensure!(
        is_right && socket_errors == 0.0,
        "void: status {status}, {refused} of {requests} refused, {socket_errors} socket errors"
    );
    Ok((requests, requests / micros * 1e6, p99 / 1e3))
}

fn measure(race: &Race, contender: &Running, seconds: u32) -> Result<Figures> {
    let before = contender.cpu();
    let (requests, per_second, p99_millis) = load(race, contender, seconds)?;
    // Work that a contender puts off is charged to it.
    std::thread::sleep(if contender.defers_work {
        race.settle
    } else {
        Duration::ZERO
    });
    let mut spent = contender.cpu();
    loop {
        std::thread::sleep(Duration::from_millis(100));
        let now = contender.cpu();
        if now.saturating_sub(std::mem::replace(&mut spent, now)) < Duration::from_millis(3) {
            break;
        }
    }
    Ok(Figures {
        cpu_micros: (spent - before).as_secs_f64() * 1e6 / requests,
        per_second,
        p99_millis,
    })
}
