//! The promise about shared limits. One client asks the gateways in turn, so they are evenly loaded.

use std::time::Duration;

use crate::common::{Admissions, Report, Span};
use crate::support::Connection;
use crate::world::Outages;

// These are the limits in gateway.yaml.
const RATE: f64 = 30.0;
const BURST: f64 = 100.0;
const WINDOW: Duration = Duration::from_secs(10);
const WINDOW_LIMIT: f64 = 300.0;
const QUOTA: f64 = 600.0;
/// Each client of the quota sends this many, and then the next begins.
const TRIES: usize = 900;

#[derive(Default)]
pub struct Limits {
    bucket: Admissions,
    window: Admissions,
    /// What each client of the quota was given.
    quotas: Vec<f64>,
}

pub fn is_within_5_percent(seen: f64, due: f64) -> bool {
    (seen - due).abs() <= 0.05 * due
}

/// Checks what each client was given, but for the last, who was cut short.
pub fn check_allowances(report: &mut Report, what: &str, given: &[f64], limit: f64) {
    let finished = &given[..given.len() - 1];
    let least = finished.iter().copied().fold(f64::MAX, f64::min);
    let most = finished.iter().copied().fold(0.0, f64::max);
    let clients = finished.len();
    report.check(
        is_within_5_percent(least, limit) && is_within_5_percent(most, limit),
        format!("{what} of {limit} gave each of {clients} clients {least} to {most}"),
    );
}

impl Limits {
    pub fn work(&mut self, node: &mut Connection, round: usize) {
        self.bucket.record(|| node.get("/bucket").status);
        self.window.record(|| node.get("/window").status);
        let client = round / TRIES;
        let header = format!("X-Client: {client}");
        let status = node.begin("GET /quota", &[&header], "").read().status;
        self.quotas.resize(client + 1, 0.0);
        self.quotas[client] += f64::from(status == 200);
    }

    pub fn check(&self, report: &mut Report, outages: &Outages, run: Duration) {
        self.check_bucket(report, outages, run);
        self.check_window(report, run);
        check_allowances(report, "Quota", &self.quotas, QUOTA);
    }

    fn check_bucket(&self, report: &mut Report, outages: &Outages, run: Duration) {
        let admitted = &self.bucket.0;
        let due = (BURST + RATE * run.as_secs_f64()).round();
        report.check(
            is_within_5_percent(admitted.len() as f64, due),
            format!("TokenBucket admitted {} of {due} due", admitted.len()),
        );
        let excess = admitted
            .chunk_by(|a, b| outages.touch(*a) == outages.touch(*b))
            .filter(|stretch| !outages.touch(stretch[0]))
            .map(|stretch| Admissions(stretch.to_vec()).worst_excess(RATE))
            .fold(0.0, f64::max);
        report.check(
            excess <= 1.05 * BURST,
            format!(
                "with Redis up, it was at most {excess:.1} over its rate, for a burst of {BURST}"
            ),
        );
        let excess = Admissions(admitted.clone()).worst_excess(1.05 * RATE);
        report.check(
            excess <= 1.05 * BURST,
            format!(
                "through {} outages, it was at most {excess:.1} over its rate and 5%",
                outages.0.len()
            ),
        );
    }

    fn check_window(&self, report: &mut Report, run: Duration) {
        let admitted = &self.window.0;
        let in_window_from = |(number, first): (usize, &Span)| {
            admitted[number..].partition_point(|span| span.to < first.from + WINDOW)
        };
        let fullest = admitted.iter().enumerate().map(in_window_from).max();
        let fullest = fullest.unwrap_or_default();
        report.check(
            is_within_5_percent(fullest as f64, WINDOW_LIMIT),
            format!("SlidingWindow of {WINDOW_LIMIT} admitted at most {fullest} in any window"),
        );
        let due = WINDOW_LIMIT * run.div_duration_f64(WINDOW).floor();
        report.check(
            admitted.len() as f64 >= 0.95 * due,
            format!(
                "it admitted {} in all, of at least {due} due",
                admitted.len()
            ),
        );
    }
}
