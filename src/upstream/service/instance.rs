//! One instance of a service, and the load on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::health::Health;
use super::meter::ServiceMeter;
use super::stats::CallStats;
use super::time::{Micros, now};

/// How quickly a latency is forgotten, in microseconds.
const DECAY_TIME: f64 = 5e6;
/// What a failed call counts as at least, so that failing fast draws no traffic.
const FAILURE_LATENCY: Micros = 1_000_000;

pub struct Instance {
    pub id: u64,
    pub health: Health,
    pub load: Load,
    pub stats: CallStats,
    meter: Arc<ServiceMeter>,
}

impl Instance {
    pub fn new(meter: Arc<ServiceMeter>) -> Self {
        Self {
            id: rand::random(),
            health: Health::default(),
            load: Load::default(),
            stats: CallStats::default(),
            meter,
        }
    }
}

/// Racing updates may lose a sample of latency, which an average can bear.
#[derive(Default)]
pub struct Load {
    in_flight: AtomicU32,
    /// The bits of an `f64`.
    latency: AtomicU64,
    observed_at: AtomicU64,
}

impl Load {
    pub fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// The peak EWMA in microseconds. It fades while there are no calls, so a slow instance is tried again.
    pub fn latency(&self, now: Micros) -> f64 {
        match f64::from_bits(self.latency.load(Relaxed)) * self.decay(now) {
            // Until its first answer, an instance gets one call at a time.
            0.0 if self.in_flight() > 0 => FAILURE_LATENCY as f64,
            latency => latency,
        }
    }

    /// A slower call counts at once, and faster ones only over time.
    pub fn observe(&self, took: Micros, now: Micros) {
        let before = f64::from_bits(self.latency.load(Relaxed));
        let took = took as f64;
        let decay = self.decay(now);
        let average = before * decay + took * (1.0 - decay);
        self.latency.store(took.max(average).to_bits(), Relaxed);
        self.observed_at.store(now, Relaxed);
    }

    /// The weight that the last latency still has, from 1 down to 0.
    fn decay(&self, now: Micros) -> f64 {
        (now.saturating_sub(self.observed_at.load(Relaxed)) as f64 / -DECAY_TIME).exp()
    }
}

/// One call, which counts as in flight until it is dropped.
pub struct InFlightGuard {
    instance: Arc<Instance>,
    pub started: Micros,
    is_timed: bool,
}

impl InFlightGuard {
    pub fn begin(instance: Arc<Instance>, now: Micros) -> Self {
        instance.load.in_flight.fetch_add(1, Relaxed);
        instance.stats.began();
        instance.meter.in_flight.with(&[]).inc();
        Self {
            instance,
            started: now,
            is_timed: false,
        }
    }

    /// Its latency runs to the answer's head.
    pub fn answered(&mut self, now: Micros) {
        self.is_timed = true;
        self.instance
            .load
            .observe(now.saturating_sub(self.started).max(1), now);
    }

    pub fn failed(&self, now: Micros) {
        self.instance.load.observe(FAILURE_LATENCY, now);
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        // A call that was given up on took at least this long.
        if !self.is_timed {
            self.answered(now());
        }
        self.instance.load.in_flight.fetch_sub(1, Relaxed);
        self.instance.meter.in_flight.with(&[]).dec();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_jumps_to_a_peak_and_fades_with_time() {
        let load = Load::default();
        load.observe(1_000, 1);
        load.observe(50_000, 2);
        load.observe(1_000, 3);
        assert!(load.latency(3) > 49_000.0);
        assert!(load.latency(30_000_000) < 1_000.0);
    }
}
