//! The counts of one route, and of the whole gateway.

use std::sync::Arc;

use serde::Serialize;

use super::exposition::Family;
use super::histogram::{FineHistogram, Resolution};
use super::metrics::{FAILURES, MIRRORED, REQUESTS, RETRIES};
use super::{Counters, Ending, PerWorker, Series};
use crate::message::{Context, Failure};

/// Each then has 134 series of latency. All routes have the same buckets, or they could not be summed.
const MAX_FINELY_EXPORTED_ROUTES: usize = 200;

pub struct RouteMeter {
    requests: Counters,
    failures: Counters,
    traffic: TrafficMeter,
    pub retries: Counters,
    pub mirrored: Counters,
    pub spring: super::SpringTimer,
}

impl RouteMeter {
    pub fn new(route: &str) -> Self {
        Self {
            requests: Series::new(&REQUESTS, route),
            failures: Series::new(&FAILURES, route),
            traffic: TrafficMeter::default(),
            retries: Series::new(&RETRIES, route),
            mirrored: Series::new(&MIRRORED, route),
            spring: Default::default(),
        }
    }

    /// Empty for the requests that reached no route.
    pub fn route_id(&self) -> &str {
        &self.requests.owner
    }

    pub fn record(&self, ctx: &Context, ending: &Ending) {
        self.requests.with(&[ending.status.as_str()]).inc();
        self.traffic.record(ctx, ending);
        if let Some(failure) = ending.failure {
            self.failures.with(&[failure.reason()]).inc();
        }
        if let Some(refusal) = refusal_behind_fallback(ctx, ending) {
            self.failures.with(&[refusal.reason()]).inc();
        }
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic.read()
    }

    /// The latency of the routes that have had a request, in Prometheus's text format.
    pub fn render_latency(mut meters: Vec<Arc<Self>>, routes_in_use: usize) -> String {
        let resolution = if routes_in_use <= MAX_FINELY_EXPORTED_ROUTES {
            Resolution::Fine
        } else {
            Resolution::Coarse
        };
        let mut family = Family::new(
            "tidegate_request_duration_seconds",
            "histogram",
            "From the request's head to the response's end",
        );
        meters.sort_by(|a, b| a.route_id().cmp(b.route_id()));
        for meter in meters {
            let counts = meter.traffic.sum();
            if counts.requests > 0 {
                let latency = counts.latency.cumulative(resolution);
                family.add_histogram(&[("route", meter.route_id())], &latency);
            }
        }
        family.into_text()
    }
}

/// A request that a limiter turned away counts as refused, even if a fallback then served it.
fn refusal_behind_fallback(ctx: &Context, ending: &Ending) -> Option<Failure> {
    ctx.fallback_cause
        .filter(|cause| cause.is_refusal() && !ending.is_refusal())
}

#[derive(Default)]
pub struct TrafficMeter(PerWorker<Counts>);

#[derive(Default)]
struct Counts {
    requests: u64,
    errors: u64,
    refusals: u64,
    latency: FineHistogram,
}

impl TrafficMeter {
    pub fn record(&self, ctx: &Context, ending: &Ending) {
        let is_refusal = ending.is_refusal() || refusal_behind_fallback(ctx, ending).is_some();
        self.0.update(|counts| {
            counts.requests += 1;
            counts.errors += u64::from(ending.is_error());
            counts.refusals += u64::from(is_refusal);
            counts.latency.observe(ending.took);
        });
    }

    fn sum(&self) -> Counts {
        let mut sum = Counts::default();
        self.0.for_each(|part| {
            sum.requests += part.requests;
            sum.errors += part.errors;
            sum.refusals += part.refusals;
            sum.latency.add(&part.latency);
        });
        sum
    }

    pub fn read(&self) -> Traffic {
        let sum = self.sum();
        Traffic {
            requests: sum.requests,
            errors: sum.errors,
            refusals: sum.refusals,
            latency: sum.latency.counts.into(),
        }
    }
}

/// Counts since the start.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Traffic {
    requests: u64,
    /// Answers with a 5xx or a gRPC status that stands for one, and those that the upstream broke off.
    errors: u64,
    /// Requests that a limiter or a ban turned away.
    refusals: u64,
    /// How many requests fell in each bucket of latency.
    latency: Vec<u64>,
}
