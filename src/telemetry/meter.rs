//! One route's series.

use std::time::Duration;

use prometheus::HistogramVec;
use prometheus::core::Metric;
use serde::Serialize;

use super::access_log::Ending;
use super::metrics::{FAILURES, LATENCY, LATENCY_BUCKETS, MIRRORED, REQUESTS, RETRIES};
use super::{Counters, Series};
use crate::message::Failure;

pub struct RouteMeter {
    requests: Counters,
    failures: Counters,
    latency: Series<HistogramVec>,
    pub retries: Counters,
    pub mirrored: Counters,
    pub spring: super::SpringTimer,
}

impl RouteMeter {
    pub fn new(route: &str) -> Self {
        Self {
            requests: Series::new(&REQUESTS, route),
            failures: Series::new(&FAILURES, route),
            latency: Series::new(&LATENCY, route),
            retries: Series::new(&RETRIES, route),
            mirrored: Series::new(&MIRRORED, route),
            spring: Default::default(),
        }
    }

    /// Empty for the requests that reached no route.
    pub fn route_id(&self) -> &str {
        &self.requests.owner
    }

    pub fn record(&self, ending: &Ending, duration: Duration) {
        self.requests.with(&[ending.status.as_str()]).inc();
        self.latency.with(&[]).observe(duration.as_secs_f64());
        if let Some(failure) = ending.failure {
            self.failures.with(&[failure.reason()]).inc();
        }
    }

    /// A request that a limiter turned away counts as refused, even if a fallback then served it.
    pub fn record_fallback(&self, cause: Failure, ending: &Ending) {
        if cause.is_refusal() && !ending.failure.is_some_and(Failure::is_refusal) {
            self.failures.with(&[cause.reason()]).inc();
        }
    }

    pub fn add_to(&self, traffic: &mut Traffic) {
        for (status, count) in self.requests.all() {
            traffic.requests += count.get();
            if status.starts_with('5') {
                traffic.errors += count.get();
            }
        }
        let is_refusal = |reason: &str| {
            Failure::REFUSALS
                .iter()
                .any(|refusal| refusal.reason() == reason)
        };
        for (reason, count) in self.failures.all() {
            if is_refusal(reason) {
                traffic.refusals += count.get();
            }
        }
        for (_, latency) in self.latency.all() {
            let metric = latency.metric();
            let histogram = metric.get_histogram();
            // Prometheus's buckets are cumulative, and leave out the last, which has no upper end.
            let buckets = histogram
                .get_bucket()
                .iter()
                .map(|bucket| bucket.cumulative_count());
            let cumulative = buckets.chain([histogram.get_sample_count()]);
            let mut below = 0;
            for (total, up_to_here) in traffic.latency.iter_mut().zip(cumulative) {
                *total += up_to_here - below;
                below = up_to_here;
            }
        }
    }
}

/// Counts since the start.
#[derive(Default, Serialize, utoipa::ToSchema)]
pub struct Traffic {
    requests: u64,
    /// Answers with a 5xx.
    errors: u64,
    /// Requests that a limiter or a ban turned away.
    refusals: u64,
    /// How many requests fell in each bucket of latency.
    #[schema(value_type = Vec<u64>)]
    latency: [u64; LATENCY_BUCKETS.len() + 1],
}
