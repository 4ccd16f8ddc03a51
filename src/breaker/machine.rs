//! The breaker's states and the steps between them. It is given the time, and has no lock, metric or log.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::settings::{BreakerSettings, Forced};
use super::window::{CallCounts, CallWindow, calls_in_words};
use crate::message::{Failure, UploadTimer};

/// How long a trial may keep other calls out while its client uploads, or while its answer streams.
const MAX_TRIAL_TRANSFER: Duration = Duration::from_secs(1);
/// The same while it waits for its answer, if other trials have passed.
const MAX_TRIAL_WAIT: Duration = Duration::from_secs(2);

/// The numbers are those of the metric.
#[derive(Clone, Copy, PartialEq)]
pub enum BreakerState {
    Closed = 0,
    HalfOpen = 1,
    Open = 2,
}

impl BreakerState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::HalfOpen => "half-open",
            Self::Open => "open",
        }
    }
}

/// Where its own rules have put it. While it is forced, this stays `Closed`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Closed,
    Open {
        since: Instant,
    },
    HalfOpen {
        since: Instant,
    },
}

#[derive(Clone, Default)]
pub struct StateMachine {
    phase: Phase,
    pub forced: Forced,
    /// Rises with each change of phase. A call that began in an earlier one says nothing about this one.
    pub generation: u64,
    /// Only calls of the present phase.
    pub window: CallWindow,
    failures_in_a_row: u32,
    last_failure: Option<Failure>,
    /// Those that are under way.
    trials: Vec<Trial>,
    next_call: u64,
    /// Kept until it closes.
    pub opening: Option<Opening>,
}

#[derive(Clone)]
struct Trial {
    call: u64,
    began: Instant,
    upload: Option<UploadTimer>,
    head: Option<GoodHead>,
}

/// The head of a response whose body is still to come.
#[derive(Clone, Copy)]
struct GoodHead {
    came_at: Instant,
    took: Duration,
}

/// Why and when a breaker last opened by its own rules.
#[derive(Clone, Serialize, utoipa::ToSchema)]
#[schema(as = BreakerOpening)]
pub struct Opening {
    pub cause: String,
    pub time: jiff::Timestamp,
    /// The first call after this is a trial.
    pub until: jiff::Timestamp,
}

impl StateMachine {
    pub fn state(&self) -> BreakerState {
        if self.forced == Forced::Open {
            return BreakerState::Open;
        }
        match self.phase {
            Phase::Closed => BreakerState::Closed,
            Phase::Open { .. } => BreakerState::Open,
            Phase::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }

    pub fn force(&mut self, forced: Forced) {
        self.forced = forced;
        self.enter(Phase::Closed);
    }

    pub fn note_head(&mut self, call: u64, took: Duration, now: Instant) {
        if let Some(trial) = self.trials.iter_mut().find(|trial| trial.call == call) {
            trial.head = Some(GoodHead { came_at: now, took });
        }
    }

    /// Each phase begins with an empty window and no trials.
    fn enter(&mut self, phase: Phase) {
        *self = Self {
            phase,
            forced: self.forced,
            generation: self.generation + 1,
            next_call: self.next_call,
            opening: self.opening.take().filter(|_| phase != Phase::Closed),
            ..Self::default()
        };
    }

    fn open(&mut self, settings: &BreakerSettings, mut cause: String, since: Instant) {
        match self.last_failure {
            Some(Failure::UpstreamStatus(status)) => {
                cause += &format!("; the last failure was status {}", status.as_u16())
            }
            Some(failure) => cause += &format!("; the last failure was {}", failure.reason()),
            None => {}
        }
        let time = jiff::Timestamp::now();
        self.opening = Some(Opening {
            cause,
            time,
            until: time.checked_add(settings.open_for).unwrap_or(time),
        });
        self.enter(Phase::Open { since });
    }

    /// Returns the number of the call if it is a trial. The error is how long the breaker will stay open.
    pub fn admit(
        &mut self,
        settings: &BreakerSettings,
        upload: Option<&UploadTimer>,
        now: Instant,
    ) -> Result<Option<u64>, Duration> {
        self.pass_streaming_trials(settings, now);
        if let Phase::HalfOpen { since } = self.phase
            && let Some(max) = settings.max_half_open
            && now >= since + max
        {
            self.open(
                settings,
                format!("its trial calls took over {max:?}"),
                since + max,
            );
        }
        if let Phase::Open { since } = self.phase
            && now >= since + settings.open_for
        {
            self.enter(Phase::HalfOpen { since: now });
        }
        if self.forced == Forced::Open {
            return Err(settings.open_for);
        }
        match self.phase {
            Phase::Closed => Ok(None),
            Phase::Open { since } => Err(since + settings.open_for - now),
            Phase::HalfOpen { .. } if self.places_taken(settings, now) >= settings.trials => {
                Err(Duration::ZERO)
            }
            Phase::HalfOpen { .. } => {
                self.next_call += 1;
                self.trials.push(Trial {
                    call: self.next_call,
                    began: now,
                    upload: upload.cloned(),
                    head: None,
                });
                Ok(Some(self.next_call))
            }
        }
    }

    /// An answer may stream for hours, so a trial passes once its body has flowed for a while.
    fn pass_streaming_trials(&mut self, settings: &BreakerSettings, now: Instant) {
        let has_passed = |trial: &Trial| {
            trial
                .head
                .is_some_and(|head| now >= head.came_at + MAX_TRIAL_TRANSFER)
        };
        while let Some(position) = self.trials.iter().position(has_passed) {
            let trial = self.trials.swap_remove(position);
            let took = trial.head.map_or(Duration::ZERO, |head| head.took);
            self.record(settings, None, took, now);
        }
    }

    /// How many of the trials are finished or under way.
    fn places_taken(&self, settings: &BreakerSettings, now: Instant) -> u32 {
        // While most calls that end succeed, one that goes on and on is more likely a long poll than a failure.
        let is_answering = self.window.total.calls > 2 * self.window.total.failures;
        let gives_way = |trial: &Trial| {
            let is_slow_upload = trial
                .upload
                .as_ref()
                .is_some_and(|upload| upload.waited(now) >= MAX_TRIAL_TRANSFER);
            is_slow_upload || (is_answering && now >= trial.began + MAX_TRIAL_WAIT)
        };
        let under_way = self.trials.iter().filter(|trial| !gives_way(trial)).count();
        // Where any failure opens it again, nothing is certain before the last trial. A success then makes room for
        // another call, so that no one trial has to be waited for.
        let finished = if settings.consecutive_failures.is_some() {
            0
        } else {
            self.window.total.calls
        };
        finished + under_way as u32
    }

    /// Returns whether the trial was still awaited.
    pub fn end_trial(&mut self, call: u64) -> bool {
        let Some(position) = self.trials.iter().position(|trial| trial.call == call) else {
            return false;
        };
        self.trials.swap_remove(position);
        true
    }

    pub fn record(
        &mut self,
        settings: &BreakerSettings,
        failure: Option<Failure>,
        took: Duration,
        now: Instant,
    ) {
        let is_trial = self.phase != Phase::Closed;
        let call = CallCounts {
            calls: 1,
            failures: failure.is_some().into(),
            slow: (took > settings.slow_after).into(),
        };
        self.window.add(settings, call, now);
        // Every trial counts, however small the window is.
        if !is_trial {
            self.window.evict_old_calls(settings, now);
        }
        self.failures_in_a_row = if failure.is_some() {
            self.failures_in_a_row.saturating_add(1)
        } else {
            0
        };
        self.last_failure = failure.or(self.last_failure);
        if is_trial {
            self.judge_trials(settings, now);
        } else if self.forced == Forced::Auto {
            self.judge_window(settings, now);
        }
    }

    fn judge_window(&mut self, settings: &BreakerSettings, now: Instant) {
        if settings
            .consecutive_failures
            .is_some_and(|max| self.failures_in_a_row >= max)
        {
            let calls = calls_in_words(self.failures_in_a_row);
            self.open(settings, format!("{calls} in a row failed"), now);
        } else if self.window.has_enough_calls(settings)
            && let Some(cause) = self.window.total.rate_reached(settings)
        {
            self.open(settings, cause, now);
        }
    }

    /// Decides as soon as the trials that are left cannot change the result.
    fn judge_trials(&mut self, settings: &BreakerSettings, now: Instant) {
        let left = settings.trials.saturating_sub(self.window.total.calls);
        let at_best = CallCounts {
            calls: self.window.total.calls + left,
            ..self.window.total
        };
        let at_worst = CallCounts {
            failures: at_best.failures + left,
            slow: at_best.slow + left,
            ..at_best
        };
        let opens_again = |tally: CallCounts| match settings.consecutive_failures {
            Some(_) if tally.failures > 0 => Some("a call failed".to_owned()),
            _ => tally.rate_reached(settings),
        };
        if let Some(cause) = opens_again(at_best) {
            self.open(settings, format!("on trial, {cause}"), now);
        } else if opens_again(at_worst).is_none() {
            self.enter(Phase::Closed);
        }
    }
}
