//! The usage report must equal what the clients saw.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::common::Report;
use crate::support::{Gateway, TIMEOUT};

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub struct Usage {
    pub requests: u64,
    pub refused: u64,
    pub cost: u64,
}

/// By the caller's name.
pub type Totals = BTreeMap<String, Usage>;

fn differences(node: &Gateway, seen: &Totals) -> Vec<String> {
    let report = node.admin("GET /api/usage", "").json();
    let rows = report["rows"].as_array().unwrap();
    let difference = |(name, seen): (&String, &Usage)| {
        let row = rows.iter().find(|row| row["consumer"] == **name);
        let reported = row.map_or_else(Usage::default, |row| Usage::deserialize(row).unwrap());
        (reported != *seen).then(|| format!("{name} saw {seen:?}, and has {reported:?}"))
    };
    seen.iter().filter_map(difference).collect()
}

pub fn check(report: &mut Report, node: &Gateway, seen: &Totals) {
    // The last counts are written within 3 s.
    let deadline = Instant::now() + TIMEOUT;
    while !differences(node, seen).is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(500));
    }
    let sum = |part: fn(&Usage) -> u64| seen.values().map(part).sum::<u64>();
    report.check_none(
        &differences(node, seen),
        format!(
            "the usage report has what {} callers saw: {} requests, {} refused, cost {}",
            seen.len(),
            sum(|usage| usage.requests),
            sum(|usage| usage.refused),
            sum(|usage| usage.cost),
        ),
    );
}
