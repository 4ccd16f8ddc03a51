//! The upstream's latency without a queue, and the marks that follow from it.

use super::call::{Bounds, Seconds};
use super::window::{LatencyStats, Measurement};

/// Multiples of the baseline: where a queue is suspected, and what limiting aims for.
const SUSPECT: f64 = 2.5;
const GOAL: f64 = 1.5;
/// Delays under this are noise on a fast upstream.
const JITTER: Seconds = 0.005;
/// The calls that the usual latency is averaged over.
const MEMORY: f64 = 400.0;
const TRUSTED_WINDOWS: u32 = 4;
const MIN_HORIZON: Seconds = 0.025;

#[derive(Clone, Copy, Debug)]
pub struct Baseline {
    /// The lowest that the usual latency has been, so that a slow rise in load cannot carry it up.
    pub latency: Seconds,
    pub quick_latency: Seconds,
    /// How long the last window's typical call waited for its client, which it did in its slot.
    pub upload: Seconds,
    usual: LatencyStats,
    /// Of the recent calls to endpoints that answer, those that were overtaken.
    calls: f64,
    overtaken: f64,
    /// The windows that it rests on. What is measured at a start under overload is mostly queue.
    windows: u32,
}

impl Baseline {
    /// A start may fall into an overload, so the calls that the first window lost are not taken for usual.
    pub fn first(measured: &Measurement) -> Self {
        Self {
            latency: upper_bound(measured.latencies),
            quick_latency: measured.quick_latency,
            upload: measured.upload,
            usual: measured.latencies,
            calls: measured.calls(),
            overtaken: 0.0,
            windows: 1,
        }
    }

    pub fn replace_latency(&mut self, measured: &Measurement) {
        self.latency = measured.latencies.mean() + measured.latencies.error();
        self.quick_latency = measured.quick_latency;
        self.usual = measured.latencies;
        self.windows = TRUSTED_WINDOWS;
    }

    pub fn learn_overtaken(&mut self, measured: &Measurement) {
        let kept = (MEMORY / self.calls).min(1.0);
        self.calls = self.calls * kept + measured.calls();
        self.overtaken = self.overtaken * kept + measured.overtaken;
    }

    pub fn learn_latency(&mut self, measured: &Measurement) {
        self.windows = self.windows.saturating_add(1);
        self.usual.absorb(measured.latencies, MEMORY);
        let weight = measured.latencies.count / self.usual.count;
        self.quick_latency += (measured.quick_latency - self.quick_latency) * weight;
        let lowest = if self.is_trusted() {
            self.latency.min(upper_bound(self.usual))
        } else {
            upper_bound(self.usual)
        };
        // A run of calls that happened to miss a slow endpoint must not pin it for ever.
        self.latency = lowest.max(self.usual.mean() / SUSPECT);
    }

    /// Whether a measurement with no queue found the same, so that what has been learnt can stay.
    pub fn agrees_with(&self, measured: &Measurement) -> bool {
        let tolerance =
            0.15 * self.latency + 2.0 * measured.latencies.error().min(0.2 * self.latency);
        let is_same = (measured.latencies.mean() - self.latency).abs() < tolerance;
        is_same && self.is_trusted()
    }

    fn is_trusted(&self) -> bool {
        self.windows >= TRUSTED_WINDOWS
    }

    pub fn overtaken_share(&self) -> f64 {
        self.overtaken / self.calls
    }

    pub fn accept_overtaken(&mut self, share: f64, calls: f64) {
        self.calls = calls;
        self.overtaken = share * calls;
    }

    /// The mean latency, with a charge for the calls that an unfair queue never got to.
    pub fn latency_of(&self, measured: &Measurement, bounds: Bounds) -> Seconds {
        let starved = self.starved_share(measured);
        measured.latencies.mean() * (1.0 - starved)
            + 3.0 * (self.horizon(bounds) - self.upload) * starved
    }

    /// The share of overtaken calls beyond what is usual and what chance explains. Long polls that share an endpoint
    /// with quick calls are overtaken at any load.
    pub fn starved_share(&self, measured: &Measurement) -> f64 {
        let pooled = (self.overtaken + measured.overtaken) / (self.calls + measured.calls());
        let chance = (pooled * (1.0 - pooled) * (1.0 / self.calls + 1.0 / measured.calls())).sqrt();
        (measured.overtaken_share() - self.overtaken_share() - 2.5 * chance).max(0.0)
    }

    pub fn suspect(&self, bounds: Bounds) -> Seconds {
        match bounds.latency_target {
            Some(target) => target.max(self.latency * 1.3),
            None => (self.latency * SUSPECT).max(self.latency + JITTER),
        }
    }

    pub fn goal(&self, bounds: Bounds) -> Seconds {
        match bounds.latency_target {
            Some(target) => (target * 0.9).max(self.latency * 1.1),
            None => (self.latency * GOAL).max(self.latency + JITTER / 5.0),
        }
    }

    /// How long an ordinary call can last under a limit.
    pub fn horizon(&self, bounds: Bounds) -> Seconds {
        (2.5 * self.goal(bounds) + 6.0 * self.usual.deviation()).max(MIN_HORIZON)
            + 1.5 * self.upload
    }

    pub fn calls_for(&self, precision: f64) -> usize {
        self.usual.calls_for(precision)
    }
}

/// A few lucky calls must not set the baseline.
fn upper_bound(latencies: LatencyStats) -> Seconds {
    latencies.mean() + 2.0 * latencies.error()
}
