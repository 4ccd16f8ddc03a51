//! Sheds load when the upstream queues, or when the gateway itself is short of CPU or memory.
//!
//! Each `AdaptiveLimit` is an [`Adaptive`]. It asks `pressure` whether the gateway can afford a request, and then
//! `controller` whether the upstream can. **Start with `controller`**, which has the states and an example.
//! This file gives both the time and a lock, and holds the requests that must wait.
//!
//! | Module | Job |
//! |---|---|
//! | `watching`, `probe`, `limiting` | the controller's three states |
//! | `backlog`, `overrun`, `collapse` | three signs of a queue, which `watching` looks for |
//! | `window`, `baseline` | a sample of latency; the latency without a queue |
//! | `call`, `slots`, `endpoints` | one call; those that count against the limit; endpoints that are unlike the rest |
//! | `pressure`, `cgroup` | shedding by CPU and memory; reading those |
//! | `episode` | the log lines |
//!
//! | Word | Meaning |
//! |---|---|
//! | baseline | the upstream's latency when nothing queues |
//! | capacity | the calls a second that keep the upstream full |
//! | horizon | how long an ordinary call can last. One that lasts longer stops counting against the limit |
//! | long endpoint | one whose calls pass the horizon while others are answered, such as a long poll |
//! | bystander | an endpoint so much quicker than the queue that it cannot be in it. It is never shed for that queue |
//! | overtaken | a call that got no answer in time, while later ones did |
//! | hold, shed | make a request wait and ask again; refuse it |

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

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

pub use call::{Bounds, CallEnding, Endpoint};
pub use cgroup::Cgroup;

pub use pressure::Thresholds;

use self::call::{Admission, AdmittedCall, Seconds, ShedCause};
use self::controller::Controller;
use self::episode::Episode;
use self::pressure::{LoadSample, Pressure};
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
    state: Mutex<AdaptiveState>,
    /// Held requests line up here, so that only one of them is awake.
    turn: tokio::sync::Mutex<()>,
    gauges: Gauges,
}

pub enum ShedDecision {
    Admit(InFlightCall),
    Shed,
    /// In a dry run, a request that would have been held.
    Ignore,
}

/// A call, which counts as in flight until this is dropped.
pub struct InFlightCall {
    adaptive: Arc<Adaptive>,
    call: AdmittedCall,
    ending: CallEnding,
}

#[derive(Default)]
struct AdaptiveState {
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

    pub fn is_shedding(&self, name: &String) -> bool {
        let limiter = self.all.get(name);
        limiter.is_some_and(|limiter| limiter.state.lock().episode.is_under_way())
    }

    /// What each limiter's gauges say, its ceiling, and as 1 or 0 whether it is shedding and is a dry run.
    pub fn readings(&self) -> BTreeMap<String, BTreeMap<String, f64>> {
        let mut readings = BTreeMap::new();
        for limiter in self.all.all() {
            let values = limiter
                .gauges
                .all()
                .map(|(name, gauge)| (name.to_owned(), gauge.get()));
            let mut finite: BTreeMap<_, _> =
                values.filter(|(_, value)| value.is_finite()).collect();
            let state = limiter.state.lock();
            finite.insert("ceiling".to_owned(), state.settings.bounds.ceiling);
            finite.insert("shedding".to_owned(), state.episode.is_under_way().into());
            finite.insert("dry_run".to_owned(), state.settings.dry_run.into());
            readings.insert(limiter.gauges.owner.clone(), finite);
        }
        readings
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

    /// Samples the CPU and memory, and gives each limiter its turn by the clock.
    pub async fn watch_pressure(&self) {
        let mut group = None;
        loop {
            tokio::time::sleep(self.pause()).await;
            let all = self.all.all();
            if all.is_empty() {
                continue;
            }
            let (cpu, memory) = group.get_or_insert_with(cgroup::Cgroup::own).usage();
            CPU_USAGE.set(cpu);
            MEMORY_USAGE.set(memory);
            let lag = Duration::from_micros(self.lag.swap(0, Ordering::Relaxed));
            let sample = LoadSample {
                cpu,
                memory,
                is_queueing: lag > QUEUEING_LAG,
            };
            let priorities: BTreeSet<_> = all
                .iter()
                .map(|limiter| limiter.state.lock().settings.priority)
                .collect();
            for limiter in all {
                limiter.on_sample(sample, &priorities);
            }
        }
    }
}

impl Adaptive {
    /// `priorities` are those of all limiters.
    fn on_sample(&self, sample: LoadSample, priorities: &BTreeSet<i32>) {
        let state = &mut *self.state.lock();
        let settings = state.settings;
        let rank = priorities.range(..settings.priority).count();
        state
            .pressure
            .update(sample, settings.thresholds, rank, priorities.len());
        let now = now();
        state.controller.tick(settings.bounds, now);
        state.episode.end_if_quiet(&self.gauges.owner, now);
        for (name, value) in state.controller.readings(settings.bounds, now) {
            self.gauges.with(&[name]).set(value);
        }
        let admitted_share = state.pressure.admitted_share();
        self.gauges.with(&["admitted_share"]).set(admitted_share);
    }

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
            Admission::Shed(ShedCause::Pressure)
        };
        match admission {
            Admission::Admit(call) => Some(ShedDecision::Admit(InFlightCall {
                adaptive: self.clone(),
                call,
                ending: CallEnding::Abandoned,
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
        let of_upstream = state.controller.health(state.settings.bounds, now());
        state.pressure.admitted_share().min(of_upstream)
    }
}

impl InFlightCall {
    /// `uploading` is how long the call waited for its client.
    pub fn answered(self, uploading: Duration) {
        let latency = (now() - self.call.started - uploading.as_secs_f64()).max(0.0);
        self.end(CallEnding::Answered { latency });
    }

    pub fn end(mut self, ending: CallEnding) {
        self.ending = ending;
    }
}

impl Drop for InFlightCall {
    fn drop(&mut self) {
        let state = &mut *self.adaptive.state.lock();
        state
            .controller
            .finish(state.settings.bounds, self.call, self.ending, now());
    }
}

#[cfg(test)]
mod simulation;
