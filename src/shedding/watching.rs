//! The state in which nothing is limited: it learns the baseline, and looks for signs of a queue.

use super::backlog::{Backlog, FoundQueue};
use super::baseline::Baseline;
use super::call::{AdmittedCall, Bounds, Seconds};
use super::collapse::Collapse;
use super::limiting::Demand;
use super::overrun::{Flow, Overrun};
use super::probe::{Probe, ProbeReason};
use super::window::{Measurement, WindowPlan};

/// Slowness must last this long, and this many baselines, to be worth a probe. Bursts under capacity pass sooner.
const MIN_SLOWNESS: Seconds = 1.0;
const MIN_SLOW_BASELINES: f64 = 60.0;
/// Fewer overtaken calls than this, beyond the usual share, are taken for long polls.
const MIN_STARVED_SHARE: f64 = 0.25;
/// How long the last probe's result saves the next one.
const MEMORY: Seconds = 60.0;
/// Calls up to this long are a slow endpoint's ordinary work, and belong in the baseline.
const MAX_ORDINARY_CALL: Seconds = 1.0;

/// The calls in a window, and the answers that show slowness.
const MIN_CALLS: usize = 16;
/// Latency has changed if it has risen by this factor, or fallen by that one.
const RISE: f64 = 1.3;
const FALL: f64 = 0.7;

#[derive(Default)]
pub struct Watching {
    backlog: Backlog,
    /// An endpoint may be taken for long because it has a queue of its own.
    long_backlog: Backlog,
    collapse: Collapse,
    overrun: Overrun,
    slowness: Option<Slowness>,
    /// What the last probe found, and when.
    past_finding: Option<(PastFinding, Seconds)>,
}

/// A run of slow windows.
struct Slowness {
    flow: Flow,
    first: Seconds,
    peak: Seconds,
    /// Of its windows.
    calls: f64,
    overtaken: f64,
}

#[derive(Clone, Copy)]
enum PastFinding {
    /// The upstream has been this slow with no queue.
    SlowWithoutQueue(Seconds),
    /// It had a queue at this many calls a second.
    Capacity(f64),
}

impl Watching {
    pub fn after_false_alarm(demand: &Demand, now: Seconds) -> Self {
        Self {
            past_finding: Some((PastFinding::SlowWithoutQueue(demand.suspected_latency), now)),
            ..Self::default()
        }
    }

    pub fn after_limiting(demand: &Demand, now: Seconds) -> Self {
        if !demand.is_proven {
            return Self::after_false_alarm(demand, now);
        }
        Self {
            past_finding: Some((PastFinding::Capacity(demand.capacity), now)),
            ..Self::default()
        }
    }

    /// The first window is short, since under overload its later calls would be mostly queue.
    pub fn plan(horizon: Option<Seconds>, now: Seconds) -> WindowPlan {
        WindowPlan {
            opens_at: now,
            calls: MIN_CALLS,
            min_span: if horizon.is_some() { 0.02 } else { 0.0 },
            max_span: 10.0,
            min_wait: horizon.map_or(MAX_ORDINARY_CALL, |horizon| horizon.max(MAX_ORDINARY_CALL)),
            expects_late_calls: false,
        }
    }

    pub fn admit(&mut self, is_long: bool, now: Seconds) {
        self.backlog.admit(is_long);
        if is_long {
            self.long_backlog.admit(false);
        } else {
            self.collapse.admit();
        }
        self.overrun.admit(is_long, now);
        if let Some(slowness) = &mut self.slowness {
            slowness.flow.admit(is_long);
        }
    }

    pub fn answer(
        &mut self,
        call: AdmittedCall,
        latency: Seconds,
        baseline: Option<&Baseline>,
        bounds: Bounds,
        now: Seconds,
    ) -> Option<FoundQueue> {
        if let Some(slowness) = &mut self.slowness {
            slowness.flow.answered += 1.0;
        }
        self.collapse.answer(now);
        let delayed = baseline.map_or(0.0, |baseline| baseline.goal(bounds));
        let in_any_order = self
            .overrun
            .answer(latency, delayed, now)
            .map(|capacity| FoundQueue {
                capacity,
                latency: delayed,
            });
        self.backlog
            .answer(call, latency, delayed, now)
            .or(in_any_order)
    }

    pub fn long_answer(
        &mut self,
        call: AdmittedCall,
        latency: Seconds,
        delayed: Seconds,
        now: Seconds,
    ) -> Option<FoundQueue> {
        self.long_backlog.answer(call, latency, delayed, now)
    }

    pub fn timeout(&mut self, waited: Seconds, now: Seconds) -> Option<FoundQueue> {
        let collapse = self
            .collapse
            .timeout(waited, now)
            .map(|capacity| FoundQueue {
                capacity,
                latency: 0.0,
            });
        self.backlog.timeout(waited, now).or(collapse)
    }

    /// Returns a probe if the upstream has been slow for a while, and a queue could be why.
    pub fn judge(
        &mut self,
        measured: &Measurement,
        baseline: &mut Baseline,
        bounds: Bounds,
        now: Seconds,
    ) -> Option<(Probe, Demand)> {
        let latency = measured.latencies.mean();
        let error = measured.latencies.error();
        let is_slow = latency - error > baseline.suspect(bounds);
        if !is_slow {
            baseline.learn_latency(measured);
        }
        if !is_slow && baseline.starved_share(measured) == 0.0 {
            baseline.learn_overtaken(measured);
            self.slowness = None;
            return None;
        }
        // After a pause the backlog drains by itself.
        self.slowness
            .take_if(|slowness| is_slow && latency + error < FALL * slowness.peak);
        let slowness = self.slowness.get_or_insert(Slowness {
            flow: Flow::starting(now),
            first: latency,
            peak: 0.0,
            calls: 0.0,
            overtaken: 0.0,
        });
        slowness.peak = slowness.peak.max(latency - error);
        slowness.calls += measured.calls();
        slowness.overtaken += measured.overtaken;
        let is_mild =
            is_slow && latency < 3.0 * baseline.suspect(bounds) && slowness.overtaken == 0.0;
        let needed = if is_mild {
            MIN_SLOWNESS.max(MIN_SLOW_BASELINES * baseline.latency)
        } else {
            MIN_SLOWNESS
        };
        if now - slowness.flow.since < needed || slowness.flow.answered < MIN_CALLS as f64 {
            return None;
        }
        let Slowness {
            flow,
            first,
            calls,
            overtaken,
            ..
        } = self.slowness.take()?;
        let capacity = flow.capacity(now);
        let share = overtaken / calls;
        let are_quick_calls_delayed =
            measured.quick_latency - baseline.quick_latency > 0.05 * (latency - baseline.latency);
        if is_slow && (are_quick_calls_delayed || bounds.latency_target.is_some()) {
            let reason = if latency - error > RISE * first {
                ProbeReason::Overrun
            } else {
                ProbeReason::Slow(latency)
            };
            return self.probe_slowness(reason, latency, capacity, now);
        }
        if share > baseline.overtaken_share() + MIN_STARVED_SHARE {
            let probe = Probe::new(ProbeReason::Starving { share, calls }, capacity, now);
            return Some((probe, Demand::unproven(capacity, now)));
        }
        let is_piling_up = flow.admitted > 1.5 * flow.answered;
        if is_slow && !is_piling_up {
            // More of the calls are to slow endpoints.
            baseline.replace_latency(measured);
        }
        baseline.accept_overtaken(share, calls);
        None
    }

    fn probe_slowness(
        &self,
        reason: ProbeReason,
        latency: Seconds,
        capacity: f64,
        now: Seconds,
    ) -> Option<(Probe, Demand)> {
        let is_proven = match self
            .past_finding
            .filter(|(_, learnt)| now - learnt < MEMORY)
        {
            Some((PastFinding::SlowWithoutQueue(known), _)) if latency < RISE * known => {
                return None;
            }
            Some((PastFinding::Capacity(known), _)) => (capacity / known - 1.0).abs() < 0.1,
            _ => false,
        };
        let demand = Demand {
            suspected_latency: latency,
            is_proven,
            ..Demand::unproven(capacity, now)
        };
        Some((Probe::new(reason, capacity, now), demand))
    }
}
