//! Sheds load when the upstream queues, or when the gateway itself is short of CPU or memory.

mod backlog;
mod baseline;
mod call;
mod cgroup;
mod collapse;
mod controller;
mod endpoints;
mod episode;
mod limiting;
mod overrun;
mod pressure;
mod probe;
mod slots;
mod watching;
mod window;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

pub use call::{Bounds, Ending};
pub use cgroup::Cgroup;
pub use endpoints::Endpoint;
pub use pressure::Thresholds;

use self::call::{Admission, Call, Cause, Seconds};
use self::controller::Controller;
use self::episode::Episode;
use self::pressure::{Pressure, Sample};
use crate::clock;
use crate::retained::Retained;
use crate::telemetry::Gauges;
use crate::telemetry::metrics::{ADAPTIVE, CPU_USAGE, MEMORY_USAGE};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// A worker whose timer runs this late has requests queueing.
const QUEUEING_LAG: Duration = Duration::from_millis(5);
/// How often the first of the held requests asks again.
const ASK_EVERY: Duration = Duration::from_millis(1);
/// Probes recur at powers of two seconds, and this is a multiple of those intervals.
const WALL_CLOCK_CYCLE: Seconds = 4096.0;

/// A steady clock whose round times are the wall clock's, so that gateways probe together.
fn now() -> Seconds {
    static OFFSET: LazyLock<Seconds> = LazyLock::new(|| {
        let wall = jiff::Timestamp::now().as_duration().as_secs_f64();
        wall % WALL_CLOCK_CYCLE - clock::monotonic().as_secs_f64()
    });
    *OFFSET + clock::monotonic().as_secs_f64()
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AdaptiveSettings {
    pub bounds: Bounds,
    pub thresholds: Thresholds,
    pub priority: i32,
    /// Nothing is held, and what would be shed goes on.
    pub dry_run: bool,
}

#[derive(Default)]
pub struct AdaptiveLimits {
    all: Retained<String, Adaptive>,
    /// The worst lag of a worker since the last sample, in microseconds.
    lag: AtomicU64,
}

pub struct Adaptive {
    state: Mutex<State>,
    /// Held requests line up here, so that only one of them is awake.
    turn: tokio::sync::Mutex<()>,
    gauges: Gauges,
}

pub enum ShedDecision {
    Admit(InFlight),
    Shed,
    /// In a dry run, a request that would have been held.
    Ignore,
}

/// A call, which counts as in flight until this is dropped.
pub struct InFlight {
    adaptive: Arc<Adaptive>,
    call: Call,
    ending: Ending,
}

#[derive(Default)]
struct State {
    /// Those of the latest request, so that a reload that is rejected changes nothing.
    settings: AdaptiveSettings,
    controller: Controller,
    pressure: Pressure,
    episode: Episode,
}

impl AdaptiveLimits {
    pub fn named(&self, name: &str) -> Arc<Adaptive> {
        self.all.get_or_insert_with(name.to_owned(), || Adaptive {
            state: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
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
        self.all
            .all()
            .iter()
            .map(|limiter| (limiter.gauges.owner.clone(), of(&limiter.gauges)))
            .collect()
    }

    /// Runs on each worker, and measures how long a ready task waits there.
    pub async fn watch_lag(&self) {
        loop {
            let due = tokio::time::Instant::now() + self.pause();
            tokio::time::sleep_until(due).await;
            self.lag
                .fetch_max(due.elapsed().as_micros() as u64, Ordering::Relaxed);
        }
    }

    fn pause(&self) -> Duration {
        if self.all.is_empty() {
            Duration::from_secs(1)
        } else {
            SAMPLE_EVERY
        }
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
            let is_queueing =
                Duration::from_micros(self.lag.swap(0, Ordering::Relaxed)) > QUEUEING_LAG;
            CPU_USAGE.set(cpu);
            MEMORY_USAGE.set(memory);
            let priorities: std::collections::BTreeSet<_> = all
                .iter()
                .map(|limiter| limiter.state.lock().settings.priority)
                .collect();
            for limiter in all {
                let state = &mut *limiter.state.lock();
                let rank = priorities.range(..state.settings.priority).count();
                state.pressure.update(
                    Sample {
                        cpu,
                        memory,
                        is_queueing,
                    },
                    state.settings.thresholds,
                    rank,
                    priorities.len(),
                );
                let now = now();
                state.controller.tick(state.settings.bounds, now);
                state.episode.end_if_quiet(&limiter.gauges.owner, now);
                let admitted_share = ("admitted_share", state.pressure.admitted_share());
                for (name, value) in state
                    .controller
                    .readings(state.settings.bounds, now)
                    .into_iter()
                    .chain([admitted_share])
                {
                    limiter.gauges.with(&[name]).set(value);
                }
            }
        }
    }
}

impl Adaptive {
    /// Returns at once, unless the upstream is being tested for a queue.
    pub async fn admit(
        self: &Arc<Self>,
        settings: AdaptiveSettings,
        endpoint: Endpoint,
    ) -> ShedDecision {
        match self.ask(settings, endpoint, None) {
            Some(decision) => decision,
            None if settings.dry_run => ShedDecision::Ignore,
            None => Box::pin(self.hold(settings, endpoint)).await,
        }
    }

    async fn hold(
        self: &Arc<Self>,
        settings: AdaptiveSettings,
        endpoint: Endpoint,
    ) -> ShedDecision {
        let since = now();
        let _turn = self.turn.lock().await;
        loop {
            if let Some(decision) = self.ask(settings, endpoint, Some(since)) {
                return decision;
            }
            tokio::time::sleep(ASK_EVERY).await;
        }
    }

    /// `None` if the request is to be held.
    fn ask(
        self: &Arc<Self>,
        settings: AdaptiveSettings,
        endpoint: Endpoint,
        held_since: Option<Seconds>,
    ) -> Option<ShedDecision> {
        let state = &mut *self.state.lock();
        let now = now();
        state.settings = settings;
        let admission = if held_since.is_some() || state.pressure.admits() {
            state
                .controller
                .admit(settings.bounds, endpoint, held_since, now)
        } else {
            Admission::Shed(Cause::Pressure)
        };
        match admission {
            Admission::Admit(call) => Some(ShedDecision::Admit(InFlight {
                adaptive: self.clone(),
                call,
                ending: Ending::Abandoned,
            })),
            Admission::Hold => None,
            Admission::Shed(cause) => {
                state
                    .episode
                    .note_shed(&self.gauges.owner, cause, settings.dry_run, now);
                Some(ShedDecision::Shed)
            }
        }
    }

    /// From 0 to 1: how much of a rate the upstream and the gateway can bear.
    pub fn health(&self) -> f64 {
        let state = self.state.lock();
        state
            .pressure
            .admitted_share()
            .min(state.controller.health(state.settings.bounds, now()))
    }
}

impl InFlight {
    /// `uploading` is how long the call waited for its client.
    pub fn answered(self, uploading: Duration) {
        let latency = (now() - self.call.started - uploading.as_secs_f64()).max(0.0);
        self.end(Ending::Answered { latency });
    }

    pub fn end(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let state = &mut *self.adaptive.state.lock();
        state
            .controller
            .finish(state.settings.bounds, self.call, self.ending, now());
    }
}

#[cfg(test)]
mod simulation;
