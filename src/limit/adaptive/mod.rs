//! Sheds load when the upstream queues, or when the gateway itself is short of CPU or memory.

mod cgroup;
mod controller;
mod pressure;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

pub use cgroup::Cgroup;
pub use controller::{Bounds, Ending};
pub use pressure::Thresholds;

use self::controller::Controller;
use self::pressure::{Pressure, Sample};
use crate::retained::Retained;
use crate::telemetry::Gauges;
use crate::telemetry::metrics::{ADAPTIVE, CPU_USAGE, MEMORY_USAGE};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// A worker whose timer runs this late has requests queueing.
const QUEUEING_LAG: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default)]
pub struct AdaptiveSettings {
    pub bounds: Bounds,
    pub thresholds: Thresholds,
    pub priority: i32,
}

#[derive(Default)]
pub struct AdaptiveLimits {
    all: Retained<String, Adaptive>,
    /// The worst lag of a worker since the last sample, in microseconds.
    lag: AtomicU64,
}

pub struct Adaptive {
    state: Mutex<State>,
    gauges: Gauges,
}

#[derive(Default)]
struct State {
    /// Those of the latest request, so that a reload that is rejected changes nothing.
    settings: AdaptiveSettings,
    controller: Controller,
    pressure: Pressure,
}

impl AdaptiveLimits {
    pub fn named(&self, name: &str) -> Arc<Adaptive> {
        self.all.get_or_insert_with(name.to_owned(), || Adaptive {
            state: Mutex::default(),
            gauges: Gauges::new(&ADAPTIVE, name),
        })
    }

    /// What each limiter's gauges say.
    pub fn readings(&self) -> BTreeMap<String, BTreeMap<String, f64>> {
        let of = |gauges: &Gauges| {
            gauges
                .all()
                .map(|(name, gauge)| (name.to_owned(), gauge.get()))
                .filter(|(_, value)| value.is_finite())
                .collect()
        };
        self.all.all().iter().map(|limiter| (limiter.gauges.owner.clone(), of(&limiter.gauges))).collect()
    }

    /// Runs on each worker, and measures how long a ready task waits there.
    pub async fn watch_lag(&self) {
        loop {
            let due = tokio::time::Instant::now() + self.pause();
            tokio::time::sleep_until(due).await;
            self.lag.fetch_max(due.elapsed().as_micros() as u64, Ordering::Relaxed);
        }
    }

    fn pause(&self) -> Duration {
        if self.all.is_empty() { Duration::from_secs(1) } else { SAMPLE_EVERY }
    }

    pub async fn watch_pressure(&self) {
        let mut group = None;
        loop {
            tokio::time::sleep(self.pause()).await;
            let all = self.all.all();
            if all.is_empty() {
                continue;
            }
            let (cpu, memory) = group.get_or_insert_with(cgroup::Cgroup::own).usage();
            let is_queueing = Duration::from_micros(self.lag.swap(0, Ordering::Relaxed)) > QUEUEING_LAG;
            CPU_USAGE.set(cpu);
            MEMORY_USAGE.set(memory);
            let priorities: std::collections::BTreeSet<_> =
                all.iter().map(|limiter| limiter.state.lock().settings.priority).collect();
            for limiter in all {
                let state = &mut *limiter.state.lock();
                let rank = priorities.range(..state.settings.priority).count();
                state.pressure.update(
                    Sample { cpu, memory, is_queueing },
                    state.settings.thresholds,
                    rank,
                    priorities.len(),
                );
                let admitted_share = ("admitted_share", state.pressure.admitted_share());
                for (name, value) in
                    state.controller.readings(state.settings.bounds).into_iter().chain([admitted_share])
                {
                    limiter.gauges.with(&[name]).set(value);
                }
            }
        }
    }
}

impl Adaptive {
    /// Whether a request may go on. If so, `finish` must follow. Times are in seconds.
    pub fn admit(&self, settings: AdaptiveSettings, now: f64) -> bool {
        let state = &mut *self.state.lock();
        state.settings = settings;
        state.pressure.admits() && state.controller.admit(settings.bounds, now)
    }

    pub fn finish(&self, started: f64, ending: Ending, now: f64) {
        let state = &mut *self.state.lock();
        state.controller.finish(state.settings.bounds, started, ending, now);
    }

    /// From 0 to 1: how much of a rate the upstream and the gateway can bear.
    pub fn health(&self) -> f64 {
        let state = self.state.lock();
        state.pressure.admitted_share().min(state.controller.health())
    }
}

#[cfg(test)]
mod simulation;
