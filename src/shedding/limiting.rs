//! The state that holds concurrency where latency meets its goal, and the count that says when to stop.

use super::baseline::Baseline;
use super::call::{Bounds, Seconds};
use super::probe::{Probe, ProbeReason};
use super::window::{Measurement, WindowPlan};

/// Under this share of calls turned away, the limit may itself be the cause, and loosens.
const BARELY_OVER: f64 = 0.15;
/// Under this share it lifts.
const NOT_OVER: f64 = 0.03;
/// A change of throughput by this factor means that the upstream has changed, and maybe its baseline.
const CHANGE: f64 = 1.3;

/// Under this share of its throughput, the limit is more likely aiming at a latency that cannot be had.
const COLLAPSE: f64 = 0.55;
/// A queue is proven once it has stood this long under the doubled limit.
const MIN_PROOF: Seconds = 0.5;
/// The baseline is measured again this often, or after this many baselines.
const RECHECK_EVERY: Seconds = 16.0;
const RECHECK_BASELINES: f64 = 60.0;

/// Demand is judged in periods in which the upstream can answer about this many calls.
const CALLS_PER_PERIOD: f64 = 40.0;
const MIN_PERIOD: Seconds = 0.6;
const MAX_PERIOD: Seconds = 1.4;
/// How closely a window measures the latency.
const PRECISION: f64 = 0.08;
/// The weights of a new window in the moving averages.
const THROUGHPUT_WEIGHT: f64 = 0.3;
const MIX_WEIGHT: f64 = 0.2;
/// Latency over this multiple of the baseline includes some waiting.
const QUEUEING: f64 = 1.2;
/// Latency over this multiple of the goal, for so many windows in a row, means that steering does not help.
const OVER_GOAL: f64 = 1.12;
const MAX_WINDOWS_OVER_GOAL: u32 = 4;
/// One step changes the limit by a factor between these. The exponent damps it.
const MIN_STEP: f64 = 0.6;
const MAX_STEP: f64 = 1.5;
const DAMPING: f64 = 0.8;

/// What clients ask for while calls are being turned away, period by period.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The admissions a second that fill the upstream.
    pub capacity: f64,
    /// There is a queue, so calls are shed and not held.
    pub is_proven: bool,
    /// What led to the probe, for the case that there is none.
    pub suspected_latency: Seconds,
    pub is_barely_over: bool,
    pub last_refusal: Seconds,
    pub period: DemandPeriod,
}

#[derive(Clone, Copy, Default)]
pub struct DemandPeriod {
    since: Seconds,
    offered: f64,
    refused: f64,
}

impl DemandPeriod {
    fn starting(now: Seconds) -> Self {
        Self {
            since: now,
            ..Self::default()
        }
    }
}

impl Demand {
    /// A queue is suspected.
    pub fn unproven(capacity: f64, now: Seconds) -> Self {
        Self {
            capacity,
            is_proven: false,
            suspected_latency: 0.0,
            is_barely_over: false,
            last_refusal: now,
            period: DemandPeriod::starting(now),
        }
    }

    pub fn proven(capacity: f64, now: Seconds) -> Self {
        Self {
            is_proven: true,
            ..Self::unproven(capacity, now)
        }
    }

    pub fn note(&mut self, is_admitted: bool, is_new: bool, now: Seconds) {
        if !is_admitted {
            self.last_refusal = now;
        }
        // A call that is held asks many times, and counts once.
        if is_new {
            self.period.offered += 1.0;
            if !is_admitted {
                self.period.refused += 1.0;
            }
        }
    }

    /// Whether a period has ended in which the upstream could have taken every call.
    pub fn fits(&mut self, latency: Seconds, now: Seconds) -> bool {
        let length = now - self.period.since;
        if length < (CALLS_PER_PERIOD / self.capacity).clamp(MIN_PERIOD, MAX_PERIOD) {
            return false;
        }
        let DemandPeriod {
            since,
            offered,
            refused,
        } = self.period;
        self.period = DemandPeriod::starting(now);
        if !self.is_proven {
            // Clients that are being held send nothing more, so their number says nothing.
            return self.last_refusal < since;
        }
        let load = offered / length / self.capacity;
        // A limit that has just been raised refuses nothing until it has filled.
        let is_settled = load < 1.5 || now - self.last_refusal > 3.0 * latency;
        self.is_barely_over = is_settled && refused < BARELY_OVER * offered;
        let max_load = if self.is_barely_over { 1.0 } else { 0.95 };
        load < max_load || (is_settled && refused <= NOT_OVER * offered)
    }
}

pub struct Limiting {
    limit: f64,
    /// Answers a second: as the last probe expected, and as they have been of late.
    expected_throughput: f64,
    throughput: f64,
    /// Admissions for each answer that comes in time.
    calls_per_answer: f64,
    windows_over_goal: u32,
    adjusted_at: Seconds,
    /// While a queue is unproven: since when there has seemed to be one, and its latency then.
    queueing: Option<(Seconds, Seconds)>,
    recheck_at: Seconds,
}

pub enum Adjustment {
    Done,
    NoQueue,
    Remeasure(Probe),
}

impl Limiting {
    /// `measured` had no queue. Until a queue is proven the limit is doubled, to see whether one forms.
    pub fn new(
        demand: &Demand,
        measured: &Measurement,
        baseline: &Baseline,
        bounds: Bounds,
        now: Seconds,
    ) -> Self {
        let overtaken = baseline.overtaken_share().min(measured.overtaken_share());
        // By Little's law.
        let slot_time = (1.0 - overtaken) * (baseline.goal(bounds) + baseline.upload)
            + overtaken * baseline.horizon(bounds);
        let throughput = demand.capacity / measured.calls_per_answer();
        let limit = throughput * slot_time;
        // Gateways that share an upstream see it without a queue only if they all probe at once, so this goes by
        // round times on the clock.
        let seconds = RECHECK_EVERY.max(RECHECK_BASELINES * baseline.latency) as u64;
        let interval = seconds.next_power_of_two() as f64;
        Self {
            limit: if demand.is_proven { limit } else { 2.0 * limit },
            expected_throughput: throughput,
            throughput,
            calls_per_answer: measured.calls_per_answer(),
            windows_over_goal: 0,
            adjusted_at: now,
            queueing: None,
            recheck_at: (now / interval + 0.25).ceil() * interval,
        }
    }

    pub fn recheck(&self, demand: &Demand, latency: Seconds, now: Seconds) -> Option<Probe> {
        let is_due = now >= self.recheck_at && demand.is_proven && !demand.is_barely_over;
        let has_shrunk = self.throughput * CHANGE < self.expected_throughput;
        let reason = if has_shrunk {
            ProbeReason::MaybeSlower(latency)
        } else {
            ProbeReason::MaybeFaster(latency)
        };
        is_due.then(|| Probe::new(reason, demand.capacity, now))
    }

    pub fn limit(&self, bounds: Bounds) -> f64 {
        self.limit.round().max(bounds.floor)
    }

    pub fn plan(
        &self,
        baseline: &Baseline,
        bounds: Bounds,
        latency: Seconds,
        now: Seconds,
    ) -> WindowPlan {
        WindowPlan {
            opens_at: now + latency + baseline.upload,
            calls: baseline.calls_for(PRECISION),
            min_span: latency.max(0.05),
            max_span: (3.0 * latency).max(1.0),
            min_wait: baseline.horizon(bounds).max(2.0 * latency),
            expects_late_calls: false,
        }
    }

    pub fn adjust(
        &mut self,
        measured: &Measurement,
        baseline: &mut Baseline,
        bounds: Bounds,
        demand: &mut Demand,
        now: Seconds,
    ) -> Adjustment {
        let latency = baseline.latency_of(measured, bounds);
        let error = measured.latencies.error();
        let goal = if demand.is_barely_over {
            baseline.suspect(bounds)
        } else {
            baseline.goal(bounds)
        };
        let is_full = demand.last_refusal > self.adjusted_at;
        self.adjusted_at = now;
        if !demand.is_proven {
            return self.prove(measured, baseline.goal(bounds), demand, now);
        }
        self.throughput += THROUGHPUT_WEIGHT * (measured.answers_per_second - self.throughput);
        self.calls_per_answer += MIX_WEIGHT * (measured.calls_per_answer() - self.calls_per_answer);
        let is_queueing = latency > QUEUEING * baseline.latency;
        let calls_per_second = measured.answers_per_second * self.calls_per_answer;
        if calls_per_second > demand.capacity || (is_queueing && is_full && !demand.is_barely_over)
        {
            demand.capacity += THROUGHPUT_WEIGHT * (calls_per_second - demand.capacity);
        }
        self.windows_over_goal = if latency - error > OVER_GOAL * goal {
            self.windows_over_goal + 1
        } else {
            0
        };
        let mean = measured.latencies.mean();
        let can_cut = self.limit > bounds.floor;
        let has_collapsed = latency > goal && self.throughput < COLLAPSE * self.expected_throughput;
        let reason = if can_cut && mean - 2.0 * error > 2.0 * goal {
            ProbeReason::Overrun
        } else if (can_cut && self.windows_over_goal >= MAX_WINDOWS_OVER_GOAL) || has_collapsed {
            ProbeReason::MaybeSlower(mean)
        } else if is_queueing && self.throughput > CHANGE * self.expected_throughput {
            ProbeReason::MaybeFaster(mean)
        } else {
            if is_full || latency > goal {
                let slot_time = (latency - error + baseline.upload).max(1e-6);
                self.steer((goal + baseline.upload) / slot_time, bounds);
            }
            return Adjustment::Done;
        };
        Adjustment::Remeasure(Probe::new(reason, calls_per_second, now))
    }

    /// `room` is the time that a call should keep its slot, over the time that it does.
    fn steer(&mut self, room: f64, bounds: Bounds) {
        // Of several gateways, this favours the one with the least, so that their shares even out.
        let fairness = 0.1 * self.limit.sqrt();
        self.limit = (self.limit * room.powf(DAMPING).clamp(MIN_STEP, MAX_STEP) + fairness)
            .max(bounds.floor);
    }

    /// An upstream that is full answers no faster under the doubled limit, and its latency rises to a steady level.
    fn prove(
        &mut self,
        measured: &Measurement,
        goal: Seconds,
        demand: &mut Demand,
        now: Seconds,
    ) -> Adjustment {
        let mean = measured.latencies.mean();
        let error = measured.latencies.error();
        let (since, first_mean) = *self.queueing.get_or_insert((now, mean));
        let is_raised = mean + error > goal && mean - error < 4.0 * goal;
        let is_steady = (mean - first_mean).abs() < 0.3 * first_mean + 3.0 * error;
        let has_kept_up =
            measured.answers_per_second * self.calls_per_answer > 1.5 * demand.capacity;
        let are_calls_held = now - demand.last_refusal < 0.02;
        if !is_raised || !is_steady || has_kept_up || !are_calls_held {
            return Adjustment::NoQueue;
        }
        if now - since >= MIN_PROOF {
            *demand = Demand::proven(demand.capacity, now);
            self.limit /= 2.0;
        }
        Adjustment::Done
    }
}
