//! The circuit breaker, with Resilience4j's rules. Open means that calls are refused.
//!
//! | State | Admits | Goes on to |
//! |---|---|---|
//! | closed | every call | open, when the calls in its window reach a rate, or too many fail in a row |
//! | open | none | half-open, with the first call after `open_for` |
//! | half-open | `trials` calls | closed or open, as soon as the trials that are left cannot change the result |
//!
//! Take a window of 20 calls, a failure rate of 50%, 30 s open, and ten trials:
//!
//! | Time | What happens | State |
//! |---|---|---|
//! | 0 s | The tenth of the last 20 calls fails | open |
//! | 1 s | A call that began before then succeeds. It is of an earlier generation, and is not counted | open |
//! | 12 s | A call is refused, and told to come back in 18 s | open |
//! | 30 s | Ten calls are admitted as trials. The eleventh is refused | half-open |
//! | 31 s | The sixth trial succeeds, so at most four in ten can fail. A fifth failure would have opened it again | closed |
//!
//! An operator can force it open or closed, and it then stays so whatever the calls do.
//!
//! This file gives the states in `machine` a lock, metrics and a log. `window` counts the calls, `settings` has the
//! thresholds, and `time_limit` ends a call that takes too long.

mod machine;
mod settings;
#[cfg(test)]
mod tests;
mod time_limit;
mod window;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use self::machine::{BreakerState, Opening, StateMachine};
pub use self::settings::{BreakerSettings, Forced, WindowKind};
pub use self::time_limit::run_within;
use self::window::CallCounts;
use crate::message::{Failure, UploadTimer};
use crate::telemetry::metrics::{BREAKER_CALLS, BREAKER_STATE};
use crate::telemetry::{Counters, Gauges};

pub struct Breaker {
    pub name: String,
    machine: Mutex<StateMachine>,
    state: Gauges,
    calls: Counters,
}

#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Breaker)]
pub struct BreakerStatus {
    pub name: String,
    pub state: &'static str,
    pub forced: Forced,
    #[serde(flatten)]
    pub window: CallCounts,
    /// Absent while it is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened: Option<Opening>,
}

/// Permission to make one call. Dropping it unreported frees its place among the trials.
pub struct Permit {
    breaker: Arc<Breaker>,
    generation: u64,
    /// The number of its call, if that is a trial.
    trial: Option<u64>,
}

impl Breaker {
    pub fn new(name: &str) -> Self {
        let state = Gauges::new(&BREAKER_STATE, name);
        let calls = Counters::new(&BREAKER_CALLS, name);
        // The gauge shows from the start.
        state.with(&[]);
        Self {
            name: name.to_owned(),
            machine: Mutex::default(),
            state,
            calls,
        }
    }

    /// The error is how long the breaker will stay open.
    pub fn admit(
        self: &Arc<Self>,
        settings: &BreakerSettings,
        upload: Option<&UploadTimer>,
        now: Instant,
    ) -> Result<Permit, Duration> {
        let admitted = self.change(|machine| {
            let trial = machine.admit(settings, upload, now)?;
            Ok(Permit {
                breaker: self.clone(),
                generation: machine.generation,
                trial,
            })
        });
        if admitted.is_err() {
            self.calls.with(&["refused"]).inc();
        }
        admitted
    }

    /// How long it will stay open, if it would refuse a call now. It changes nothing.
    pub fn would_refuse(&self, settings: &BreakerSettings, now: Instant) -> Option<Duration> {
        let mut copy = self.machine.lock().clone();
        copy.admit(settings, None, now).err()
    }

    pub fn force(&self, forced: Forced) {
        self.change(|machine| machine.force(forced));
    }

    pub fn status(&self) -> BreakerStatus {
        let machine = self.machine.lock();
        BreakerStatus {
            name: self.name.clone(),
            state: machine.state().name(),
            forced: machine.forced,
            window: machine.window.total,
            opened: machine.opening.clone(),
        }
    }

    /// Runs a step of the machine, and reports a new state.
    fn change<T>(&self, change: impl FnOnce(&mut StateMachine) -> T) -> T {
        let machine = &mut *self.machine.lock();
        let before = machine.state();
        let result = change(machine);
        if machine.state() != before {
            self.report_state(machine);
        }
        result
    }

    fn report_state(&self, machine: &StateMachine) {
        let name = &self.name;
        let state = machine.state();
        self.state.with(&[]).set(f64::from(state as u8));
        if machine.forced == Forced::Open {
            log::warn!("circuit breaker `{name}` is open: an operator holds it open");
        } else if state == BreakerState::Open
            && let Some(opening) = &machine.opening
        {
            log::warn!("circuit breaker `{name}` is open: {}", opening.cause);
        } else {
            log::info!("circuit breaker `{name}` is {}", state.name());
        }
    }
}

impl Permit {
    /// The answer's head is good, and its body is still to come.
    pub fn note_head(&self, took: Duration, now: Instant) {
        if let Some(call) = self.trial {
            self.breaker.machine.lock().note_head(call, took, now);
        }
    }

    pub fn report(
        mut self,
        settings: &BreakerSettings,
        failure: Option<Failure>,
        took: Duration,
        now: Instant,
    ) {
        let result = if failure.is_some() {
            "failure"
        } else {
            "success"
        };
        self.breaker.calls.with(&[result]).inc();
        let trial = self.trial.take();
        self.breaker.change(|machine| {
            let counts = match trial {
                Some(call) => machine.end_trial(call),
                None => self.generation == machine.generation,
            };
            if counts {
                machine.record(settings, failure, took, now);
            }
        });
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(call) = self.trial {
            self.breaker.machine.lock().end_trial(call);
        }
    }
}
