//! What an operator waits for, at a usual size and at ten times that.

use anyhow::{Result, ensure};

use crate::contender::{Running, nginx, tidegate};
use crate::links::{self, timed};
use crate::process::{call, status_of};
use crate::races::{pool, prefixed_locations, prefixed_routes};

const ROUTES: [u32; 2] = [1000, 10_000];

/// The median of five, in milliseconds.
pub fn median(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = (0..5)
        .map(|_| timed(&mut work).map(|(seconds, ())| seconds * 1e3))
        .collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[2])
}

pub fn time_call(gateway: &Running, request: &str) -> Result<f64> {
    median(|| {
        let answer = call(gateway.admin_port, request, b"")?;
        ensure!(
            answer.starts_with("HTTP/1.1 200"),
            "{request}: {answer:.300}"
        );
        Ok(())
    })
}

pub fn print(names: &[&str], [small, large]: [Vec<f64>; 2]) {
    for (name, (small, large)) in names.iter().zip(small.into_iter().zip(large)) {
        println!("| {name} | {small:.1} | {large:.1} |");
    }
}

pub fn run(upstream: u16) -> Result<()> {
    println!("\n| Milliseconds, with | 1,000 routes | 10,000 routes |\n|---|--:|--:|");
    let with_routes = |count: u32| -> Result<Vec<f64>> {
        let mut peer = nginx(&pool(upstream), &prefixed_locations(count)).start()?;
        let mut ours = tidegate(&prefixed_routes(upstream, count)).start()?;
        let start = |running: &mut Running| {
            median(|| {
                running
                    .server
                    .restart()
                    .and_then(|()| status_of(running.port, "/service-0/").map(drop))
            })
        };
        let mut times = vec![start(&mut peer)?, start(&mut ours)?];
        (0..count).try_for_each(|n| status_of(ours.port, &format!("/service-{n}/")).map(drop))?;
        for request in [
            "POST /api/reload",
            "GET /metrics",
            "GET /api/overview",
            "GET /api/routes?q=service-7",
        ] {
            times.push(time_call(&ours, request)?);
        }
        Ok(times)
    };
    let names = [
        "nginx: start to first answer",
        "Start to first answer",
        "Reload",
        "Metrics, every route used",
        "Overview",
        "Route search",
    ];
    print(&names, [with_routes(ROUTES[0])?, with_routes(ROUTES[1])?]);

    println!("\n| Milliseconds, with | 100,000 links | a million links |\n|---|--:|--:|");
    let calls = [
        "links?q=r4711",
        "links?limit=1000",
        "stats/c7",
        "stats",
        "links/export",
    ];
    let gateway = links::ours("").start()?;
    let with_links = |count: u32| -> Result<Vec<f64>> {
        (0..count)
            .step_by(10)
            .try_for_each(|n| status_of(gateway.port, &format!("/s/c{n}")).map(drop))?;
        std::thread::sleep(std::time::Duration::from_secs(4));
        calls
            .iter()
            .map(|call| time_call(&gateway, &format!("GET /api/{call}")))
            .collect()
    };
    let small = with_links(100_000)?;
    links::fill(&gateway, 100_000..1_000_000)?;
    print(
        &[
            "Word search",
            "A page of 1,000",
            "One link's counts",
            "All counts, a tenth visited",
            "Export",
        ],
        [small, with_links(1_000_000)?],
    );
    Ok(())
}
