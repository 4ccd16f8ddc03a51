//! Measures an outcome against what the limit allows.

use super::outcome::{Admission, Outcome};
use super::scenario::{Change, EPOCH, Restart, SECOND, Scenario, Terms};
use crate::limit::algorithm::{AlgorithmKind, Usage};
use crate::limit::driver::monitor::REJOIN_TIME;
use crate::limit::{Amount, Micros, Now};

/// By how much `admissions` exceed `factor` times the limit, in the interval where that is worst.
pub fn excess(terms: Terms, factor: f64, admissions: &[Admission]) -> f64 {
    let mut times: Vec<_> = admissions
        .iter()
        .map(|admission| admission.departure)
        .collect();
    times.sort_by(f64::total_cmp);
    let most = match terms.kind {
        AlgorithmKind::Quota => times.len() as f64,
        AlgorithmKind::SlidingWindow => {
            let in_window = |(last, time): (usize, &f64)| {
                last + 1 - times.partition_point(|t| *t <= time - terms.turnover())
            };
            times.iter().enumerate().map(in_window).max().unwrap_or(0) as f64
        }
        AlgorithmKind::Concurrency => {
            let mut ends: Vec<_> = admissions.iter().map(|admission| admission.end).collect();
            ends.sort_by(f64::total_cmp);
            let in_flight = |(last, time): (usize, &f64)| {
                last as f64 + 1.0 - ends.partition_point(|end| end <= time) as f64
            };
            times.iter().enumerate().map(in_flight).fold(0.0, f64::max)
        }
        // The level of a bucket that has no top.
        AlgorithmKind::TokenBucket | AlgorithmKind::LeakyBucket => {
            let mut level = 0.0_f64;
            let mut highest = 0.0_f64;
            let mut before = 0.0;
            for time in times {
                level = (level - (time - before) / SECOND * terms.rate * factor).max(0.0) + 1.0;
                highest = highest.max(level);
                before = time;
            }
            highest
        }
    };
    let allowed = if terms.kind == AlgorithmKind::LeakyBucket {
        1.0
    } else {
        terms.capacity
    };
    most - factor * allowed
}

/// What one limiter in memory would admit of requests at these times.
pub fn ideal(terms: Terms, arrivals: impl IntoIterator<Item = f64>) -> f64 {
    // Requests that all last equally long hold their slots as they would places in a window.
    let kind = if terms.kind == AlgorithmKind::Concurrency {
        AlgorithmKind::SlidingWindow
    } else {
        terms.kind
    };
    let limit = Terms { kind, ..terms }.limit();
    let mut usage = Usage::default();
    let passes = |time: &f64| {
        let time = limit.time(Now {
            steady: Micros(*time),
            wall: Micros(EPOCH + time),
        });
        limit.take(&mut usage, time, Amount::ONE).stamp.is_some()
    };
    arrivals.into_iter().filter(passes).count() as f64
}

pub fn at_most(what: &str, value: f64, bound: f64) -> Result<(), String> {
    if value <= bound + 1e-6 {
        Ok(())
    } else {
        Err(format!("{what} is {value:.1}, and may be {bound:.1}"))
    }
}

pub fn is_incident(change: Change) -> bool {
    matches!(
        change,
        Change::Stop | Change::FreezeUntil(_) | Change::Flush | Change::Evict
    )
}

/// An incident is still felt when the next begins within the limit's memory and the time that recovery takes.
pub fn most_incidents_in_one_turnover(scenario: &Scenario) -> f64 {
    let times = || {
        scenario
            .changes
            .iter()
            .filter(|(_, change)| is_incident(*change))
            .map(|(time, _)| *time)
    };
    let span = scenario.terms.turnover() + REJOIN_TIME.0;
    times()
        .map(|first| {
            times()
                .filter(|time| (first..first + span).contains(time))
                .count()
        })
        .max()
        .unwrap_or(0) as f64
}

pub fn is_loss(change: Change) -> bool {
    matches!(
        change,
        Change::Start(Restart::Empty | Restart::FromTheSave) | Change::Flush | Change::Evict
    )
}

/// What no gateway can know: one request of each, since shares are whole numbers, and those of one round trip.
pub fn uncertainty(scenario: &Scenario) -> f64 {
    scenario.gateways as f64 + scenario.load * scenario.round_trip / SECOND
}

/// Within 5% of what one limiter in memory admits, but for `allowed`.
pub fn check_shortfall(scenario: &Scenario, outcome: &Outcome, allowed: f64) -> Result<(), String> {
    let mut terms = scenario.terms;
    // A slot is taken from when its request asks until Redis hears that it has ended.
    if terms.kind == AlgorithmKind::Concurrency {
        terms.rate = terms.capacity / (terms.turnover() + 2.0 * scenario.round_trip) * SECOND;
    }
    let expected =
        ideal(terms, outcome.arrivals.iter().map(|(time, _)| *time)) - outcome.dropped as f64;
    at_most(
        "the shortfall",
        expected - outcome.admissions.len() as f64,
        0.05 * expected + uncertainty(scenario) + allowed,
    )
}

/// How much of what the fleet had admitted by `seen_at` is still in use at `time`.
pub fn in_use(terms: Terms, admissions: &[Admission], seen_at: f64, time: f64) -> f64 {
    let seen = admissions
        .iter()
        .filter(|admission| admission.time <= seen_at);
    if terms.kind != AlgorithmKind::TokenBucket {
        return seen.count() as f64;
    }
    let limit = terms.limit();
    let mut usage = Usage::default();
    for admission in seen {
        limit.advance(&mut usage, Micros(admission.time));
        limit.add(&mut usage, Micros(admission.time), Amount::ONE);
    }
    limit.advance(&mut usage, Micros(time));
    usage.count.0
}
