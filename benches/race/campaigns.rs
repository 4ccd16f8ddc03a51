//! A campaign of 100,000 links among a million, on SQLite and on PostgreSQL.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::contender::{Running, tidegate};
use crate::links::{CONFIG, import, long_url, timed};
use crate::process::call;
use crate::support::query;

const LINKS: u32 = 1_000_000;
/// Every tenth link is the campaign's, so that its rows do not lie together.
const CAMPAIGNS: u32 = 10;
/// Of each hundred links, in every campaign, those that are visited on each day. That is 35 of them in all.
const VISITED: [std::ops::Range<u32>; 7] = [0..20, 15..27, 24..31, 29..33, 32..35, 0..2, 2..4];
const PIPELINED: usize = 100;

fn row(number: u32) -> String {
    let url = long_url(number);
    let season = if number == 7 { "冬季" } else { "春季" };
    let campaign = number % CAMPAIGNS;
    format!(
        "c{number},{url},{season}促销 {},Sale-{campaign}\n",
        number % 977
    )
}

fn get(gateway: &Running, target: &str) -> Result<String> {
    call(gateway.admin_port, &format!("GET /api/{target}"), b"")
}

/// Returns how many visits it made, each by the link's own recipient.
fn visit(gateway: &Running, share: &std::ops::Range<u32>) -> Result<usize> {
    let mut client = BufReader::new(TcpStream::connect(("127.0.0.1", gateway.port))?);
    let links = Vec::from_iter((0..LINKS).filter(|link| share.contains(&(link / CAMPAIGNS % 100))));
    for links in links.chunks(PIPELINED) {
        let request = |link: &u32| {
            format!(
                "GET /s/c{link} HTTP/1.1\r\nHost: s\r\nUser-Agent: Mozilla/5.0 (iPhone) Mobile Safari/{link}\r\n\
                 Referer: https://site{}.example/\r\n\r\n",
                link % 37
            )
        };
        let requests: String = links.iter().map(request).collect();
        client.get_mut().write_all(requests.as_bytes())?;
        let lines = (&mut client).lines().map_while(Result::ok);
        let mut ends = lines.filter(String::is_empty);
        ends.nth(links.len() - 1).context("the connection ended")?;
    }
    Ok(links.len())
}

/// The visits are real, and are then moved to their day. Returns the campaign's.
fn visit_for_a_week(gateway: &Running) -> Result<usize> {
    let database = gateway.database_url();
    let today = Timestamp::now().in_tz("UTC")?.date();
    let mut visits = 0;
    for (share, days_ago) in VISITED.iter().zip((1..=7).rev()) {
        visits += visit(gateway, share)?;
        let written = "SELECT CAST(coalesce(sum(pv), 0) AS TEXT) FROM link_days";
        while query(&database, written) != [visits.to_string()] {
            std::thread::sleep(Duration::from_millis(500));
        }
        let [day, today] = [today - days_ago.days(), today].map(|date| date.strftime("%Y%m%d"));
        query(
            &database,
            &format!("UPDATE link_days SET day = {day} WHERE day >= {today}"),
        );
    }
    Ok(visits / CAMPAIGNS as usize)
}

fn measure(settings: &str) -> Result<Vec<(&'static str, f64)>> {
    let gateway = tidegate(&format!("{CONFIG}\n{settings}")).start()?;
    let mut figures = Vec::new();
    let (seconds, ()) = timed(|| import(&gateway, "code,url,title,tags", (0..LINKS).map(row)))?;
    figures.push(("Importing the million, with Chinese titles", seconds));
    let find_title = || {
        let words: String = form_urlencoded::byte_serialize("冬季".as_bytes()).collect();
        let (seconds, page) = timed(|| get(&gateway, &format!("links?search={words}")))?;
        ensure!(page.contains("\"c7\""), "it was not found: {page:.300}");
        Ok(seconds)
    };
    figures.push((
        "Finding part of one title, before it is indexed",
        find_title()?,
    ));

    let visits = visit_for_a_week(&gateway)?;
    let mut openings = Vec::new();
    for _ in 0..7 {
        let (seconds, page) = timed(|| get(&gateway, "stats?tag=sale-3"))?;
        let page: Value = serde_json::from_str(&page[page.find('{').unwrap_or(0)..])?;
        let totals = json!([page["links"], page["linksClicked"], page["pv"]]);
        ensure!(
            totals == json!([100_000, 35_000, visits]),
            "wrong totals: {totals}"
        );
        openings.push(seconds);
    }
    figures.push(("The campaign's page, the first time", openings[0]));
    openings.sort_by(f64::total_cmp);
    figures.push(("The same, the median of seven", openings[3]));

    let unindexed = format!("SELECT 'some' FROM link_title_progress WHERE last_link < {LINKS}");
    while !query(&gateway.database_url(), &unindexed).is_empty() {
        std::thread::sleep(Duration::from_millis(500));
    }
    figures.push((
        "Finding part of one title, once it is indexed",
        find_title()?,
    ));
    for (name, action) in [
        ("Tagging the campaign's links", "tag"),
        ("Deleting them", "delete"),
    ] {
        let change = json!({"action": action, "tag": "done", "matching": {"tag": "sale-3"}, "expected": 100_000}).to_string();
        let (seconds, report) = timed(|| {
            call(
                gateway.admin_port,
                "POST /api/bulk/links",
                change.as_bytes(),
            )
        })?;
        ensure!(report.contains("\"changed\":100000"), "{report:.300}");
        figures.push((name, seconds));
    }
    Ok(figures)
}

pub fn run() -> Result<()> {
    let on_sqlite = measure("")?;
    let on_postgres = measure("database: '@DATABASE@'")?;
    println!(
        "\n| A campaign of 100,000 links among a million | SQLite | PostgreSQL |\n|---|--:|--:|"
    );
    for ((name, sqlite), (_, postgres)) in on_sqlite.into_iter().zip(on_postgres) {
        println!("| {name} | {sqlite:.3} s | {postgres:.3} s |");
    }
    Ok(())
}
