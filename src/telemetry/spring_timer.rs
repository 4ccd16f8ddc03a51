//! Spring's `spring_cloud_gateway_requests_seconds`, for the dashboards that are built on it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use http::{Method, StatusCode};

use super::PerWorker;
use super::exposition::escape_label;

const NAME: &str = "spring_cloud_gateway_requests_seconds";
/// As in Micrometer, the maximum is that of the last few minutes.
const MAX_WINDOW: Duration = Duration::from_mins(2);
const METHODS: [&str; 8] = [
    "GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "TRACE",
];
const OUTCOMES: [&str; 5] = [
    "INFORMATIONAL",
    "SUCCESSFUL",
    "REDIRECTION",
    "CLIENT_ERROR",
    "SERVER_ERROR",
];

type Timings = BTreeMap<(&'static str, StatusCode), Timing>;

/// One route's. Each worker has a part of its own.
#[derive(Default)]
pub struct SpringTimer(PerWorker<Timings>);

#[derive(Default)]
struct Timing {
    count: u64,
    sum: Duration,
    max: Option<(Duration, Instant)>,
}

impl Timing {
    fn max_at(&self, now: Instant) -> Duration {
        self.max
            .filter(|(_, seen)| now - *seen < MAX_WINDOW)
            .map_or(Duration::ZERO, |(max, _)| max)
    }

    fn add(&mut self, count: u64, sum: Duration, max: Duration, now: Instant) {
        self.count += count;
        self.sum += sum;
        if max >= self.max_at(now) {
            self.max = Some((max, now));
        }
    }
}

impl SpringTimer {
    pub fn record(&self, method: &Method, status: StatusCode, started: Instant, took: Duration) {
        // The client picks the method, so unknown ones share a label.
        let method = METHODS
            .into_iter()
            .find(|known| *known == method.as_str())
            .unwrap_or("UNKNOWN");
        self.0.update(|timings| {
            let timing = timings.entry((method, status)).or_default();
            timing.add(1, took, took, started + took);
        });
    }

    /// The parts of all workers.
    fn merged(&self, now: Instant) -> Timings {
        let mut all = Timings::new();
        self.0.for_each(|part| {
            for (key, timing) in part {
                let total = all.entry(*key).or_default();
                total.add(timing.count, timing.sum, timing.max_at(now), now);
            }
        });
        all
    }

    /// In the text format, given each route's id, URI and timer.
    pub fn render<'a>(
        routes: impl ExactSizeIterator<Item = (&'a str, &'a str, &'a Self)>,
    ) -> String {
        let now = Instant::now();
        let count = routes.len();
        let mut summary = format!("# TYPE {NAME} summary\n");
        let mut maxima = format!("# TYPE {NAME}_max gauge\n");
        for (id, uri, timer) in routes {
            for ((method, status), timing) in timer.merged(now) {
                let labels = labels(id, uri, method, status);
                let sum = timing.sum.as_secs_f64();
                let max = timing.max_at(now).as_secs_f64();
                writeln!(summary, "{NAME}_count{labels} {}", timing.count).ok();
                writeln!(summary, "{NAME}_sum{labels} {sum}").ok();
                writeln!(maxima, "{NAME}_max{labels} {max}").ok();
            }
        }
        format!(
            "{summary}{maxima}# TYPE spring_cloud_gateway_routes_count gauge\nspring_cloud_gateway_routes_count {count}\n"
        )
    }
}

fn labels(route_id: &str, uri: &str, method: &str, status: StatusCode) -> String {
    let id = escape_label(route_id);
    let uri = escape_label(uri);
    let code = status.as_str();
    let reason = status.canonical_reason().unwrap_or(code);
    let name = reason.to_uppercase().replace([' ', '-'], "_");
    let class = usize::from(status.as_u16() / 100);
    let outcome = OUTCOMES.get(class - 1).unwrap_or(&"CUSTOM");
    format!(
        r#"{{httpMethod="{method}",httpStatusCode="{code}",outcome="{outcome}",routeId="{id}",routeUri="{uri}",status="{name}"}}"#
    )
}
