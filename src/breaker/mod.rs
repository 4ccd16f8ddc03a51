//! The circuit breaker, with Resilience4j's rules. Open means that calls are refused.
//!
//! | State | Admits | Ends |
//! |---|---|---|
//! | closed | every call | when the calls in its window reach a rate, or too many fail in a row |
//! | open | none | after `open_for` |
//! | half-open | `trials` calls | as soon as those that are left cannot change the result |
//!
//! With ten trials and a failure rate of 50%, the fifth failure opens it again and the sixth success closes it.

mod time_limit;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::time_limit::run_within;
use crate::message::{Failure, UploadTimer};
use crate::telemetry::metrics::{BREAKER_CALLS, BREAKER_STATE};
use crate::telemetry::{Counters, Gauges};

/// How long a trial may keep other calls out while its client uploads, or while its answer streams.
const MAX_TRIAL_TRANSFER: Duration = Duration::from_secs(1);
/// The same while it waits for its answer, if other trials have passed.
const MAX_TRIAL_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub struct BreakerSettings {
    /// Shares from 0 to 1. The breaker opens when one is reached.
    pub failure_rate: Option<f64>,
    pub slow_rate: f64,
    pub consecutive_failures: Option<u32>,
    pub slow_after: Duration,
    /// Calls, or seconds if `is_time_based`.
    pub window: u32,
    pub is_time_based: bool,
    pub minimum_calls: u32,
    pub open_for: Duration,
    pub trials: u32,
    pub longest_half_open: Option<Duration>,
}

/// What an operator has made of a breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forced {
    #[default]
    Auto,
    Open,
    Closed,
}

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

#[derive(Clone, Copy, Debug, Default, Serialize, utoipa::ToSchema)]
#[schema(as = BreakerWindow)]
pub struct Tally {
    pub calls: u32,
    pub failures: u32,
    pub slow: u32,
}

#[derive(Default)]
struct Machine {
    phase: Phase,
    forced: Forced,
    /// Rises with each change of phase. A call that began in an earlier one says nothing about this one.
    round: u64,
    total: Tally,
    /// The parts of `total`, each with when it began: a call each, or a second each.
    window: VecDeque<(Instant, Tally)>,
    failures_in_a_row: u32,
    last_failure: Option<Failure>,
    /// Those that are under way.
    trials: Vec<Trial>,
    next_call: u64,
    /// Kept until it closes.
    opening: Option<Opening>,
}

struct Trial {
    call: u64,
    began: Instant,
    upload: Option<UploadTimer>,
    /// When a good head came, and how long it had taken.
    head: Option<(Instant, Duration)>,
}

/// Why and when a breaker last opened by its own rules.
#[derive(Clone, Serialize, utoipa::ToSchema)]
#[schema(as = BreakerOpening)]
pub struct Opening {
    pub cause: String,
    pub time: jiff::Timestamp,
}

pub struct Breaker {
    pub name: String,
    machine: Mutex<Machine>,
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
    pub window: Tally,
    /// Absent while it is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened: Option<Opening>,
}

/// Leave to make one call. Dropping it unreported frees its place among the trials.
pub struct Permit {
    breaker: Arc<Breaker>,
    round: u64,
    /// The number of its call, if that is a trial.
    trial: Option<u64>,
}

impl Breaker {
    pub fn new(name: &str) -> Self {
        let state = Gauges::new(&BREAKER_STATE, name);
        let calls = Counters::new(&BREAKER_CALLS, name);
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
                round: machine.round,
                trial,
            })
        });
        admitted.inspect_err(|_| self.calls.with(&["refused"]).inc())
    }

    pub fn force(&self, forced: Forced) {
        self.change(|machine| {
            machine.forced = forced;
            machine.enter(Phase::Closed);
        });
    }

    pub fn status(&self) -> BreakerStatus {
        let machine = self.machine.lock();
        BreakerStatus {
            name: self.name.clone(),
            state: machine.state().1,
            forced: machine.forced,
            window: machine.total,
            opened: machine.opening.clone(),
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let machine = &mut *self.machine.lock();
        let before = machine.state();
        let result = change(machine);
        let (level, state) = machine.state();
        if level != before.0 {
            self.state.with(&[]).set(level.into());
            match (machine.forced, machine.phase, &machine.opening) {
                (Forced::Open, ..) => log::warn!(
                    "circuit breaker `{}` is open: an operator holds it open",
                    self.name
                ),
                (_, Phase::Open { .. }, Some(opening)) => {
                    log::warn!("circuit breaker `{}` is open: {}", self.name, opening.cause);
                }
                _ => log::info!("circuit breaker `{}` is {state}", self.name),
            }
        }
        result
    }
}

impl Permit {
    /// The answer's head is good, and its body is still to come.
    pub fn note_head(&self, took: Duration, now: Instant) {
        let Some(call) = self.trial else { return };
        if let Some(trial) = self
            .breaker
            .machine
            .lock()
            .trials
            .iter_mut()
            .find(|trial| trial.call == call)
        {
            trial.head = Some((now, took));
        }
    }

    pub fn report(
        mut self,
        settings: &BreakerSettings,
        failure: Option<Failure>,
        took: Duration,
        now: Instant,
    ) {
        self.breaker
            .calls
            .with(&[if failure.is_some() {
                "failure"
            } else {
                "success"
            }])
            .inc();
        let trial = self.trial.take();
        self.breaker.change(|machine| {
            let counts = match trial {
                Some(call) => machine.end_trial(call),
                None => self.round == machine.round,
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

impl Machine {
    /// As the metric and as a word.
    fn state(&self) -> (u8, &'static str) {
        match (self.forced, self.phase) {
            (Forced::Open, _) | (_, Phase::Open { .. }) => (2, "open"),
            (_, Phase::HalfOpen { .. }) => (1, "half-open"),
            (_, Phase::Closed) => (0, "closed"),
        }
    }

    fn enter(&mut self, phase: Phase) {
        *self = Self {
            phase,
            forced: self.forced,
            round: self.round + 1,
            next_call: self.next_call,
            opening: self.opening.take().filter(|_| phase != Phase::Closed),
            ..Self::default()
        };
    }

    fn open(&mut self, mut cause: String, since: Instant) {
        match self.last_failure {
            Some(Failure::UpstreamStatus(status)) => {
                cause += &format!("; the last failure was status {}", status.as_u16())
            }
            Some(failure) => cause += &format!("; the last failure was {}", failure.reason()),
            None => {}
        }
        self.opening = Some(Opening {
            cause,
            time: jiff::Timestamp::now(),
        });
        self.enter(Phase::Open { since });
    }

    /// Returns the number of the call if it is a trial.
    fn admit(
        &mut self,
        settings: &BreakerSettings,
        upload: Option<&UploadTimer>,
        now: Instant,
    ) -> Result<Option<u64>, Duration> {
        self.pass_streaming_trials(settings, now);
        if let (Phase::HalfOpen { since }, Some(longest)) = (self.phase, settings.longest_half_open)
            && now >= since + longest
        {
            self.open(
                format!("its trial calls took over {longest:?}"),
                since + longest,
            );
        }
        if matches!(self.phase, Phase::Open { since } if now >= since + settings.open_for) {
            self.enter(Phase::HalfOpen { since: now });
        }
        match self.phase {
            _ if self.forced == Forced::Open => Err(settings.open_for),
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
                .is_some_and(|(at, _)| now >= at + MAX_TRIAL_TRANSFER)
        };
        while let Some(position) = self.trials.iter().position(has_passed) {
            let took = self
                .trials
                .swap_remove(position)
                .head
                .map_or(Duration::ZERO, |(_, took)| took);
            self.record(settings, None, took, now);
        }
    }

    fn places_taken(&self, settings: &BreakerSettings, now: Instant) -> u32 {
        // While most calls that end succeed, one that goes on and on is more likely a long poll than a failure.
        let is_answering = self.total.calls > 2 * self.total.failures;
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
            self.total.calls
        };
        finished + under_way as u32
    }

    /// Returns whether the trial was still awaited.
    fn end_trial(&mut self, call: u64) -> bool {
        let position = self.trials.iter().position(|trial| trial.call == call);
        position
            .map(|position| self.trials.swap_remove(position))
            .is_some()
    }

    fn record(
        &mut self,
        settings: &BreakerSettings,
        failure: Option<Failure>,
        took: Duration,
        now: Instant,
    ) {
        let is_trial = self.phase != Phase::Closed;
        let call = Tally {
            calls: 1,
            failures: failure.is_some().into(),
            slow: (took > settings.slow_after).into(),
        };
        self.add(settings, call, is_trial, now);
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
        let enough_calls = if settings.is_time_based {
            settings.minimum_calls
        } else {
            settings.minimum_calls.min(settings.window)
        };
        if settings
            .consecutive_failures
            .is_some_and(|max| self.failures_in_a_row >= max)
        {
            self.open(
                format!("{} in a row failed", calls(self.failures_in_a_row)),
                now,
            );
        } else if self.total.calls >= enough_calls
            && let Some(cause) = self.total.rate_reached(settings)
        {
            self.open(cause, now);
        }
    }

    fn judge_trials(&mut self, settings: &BreakerSettings, now: Instant) {
        let left = settings.trials.saturating_sub(self.total.calls);
        let at_best = Tally {
            calls: self.total.calls + left,
            ..self.total
        };
        let at_worst = Tally {
            failures: at_best.failures + left,
            slow: at_best.slow + left,
            ..at_best
        };
        let opens_again = |tally: Tally| match settings.consecutive_failures {
            Some(_) if tally.failures > 0 => Some("a call failed".to_owned()),
            _ => tally.rate_reached(settings),
        };
        if let Some(cause) = opens_again(at_best) {
            self.open(format!("on trial, {cause}"), now);
        } else if opens_again(at_worst).is_none() {
            self.enter(Phase::Closed);
        }
    }

    fn add(&mut self, settings: &BreakerSettings, call: Tally, is_trial: bool, now: Instant) {
        let age = |part: &(Instant, Tally)| now.saturating_duration_since(part.0).as_secs();
        let (began, part) = self
            .window
            .pop_back_if(|last| settings.is_time_based && age(last) == 0)
            .unwrap_or((now, Tally::default()));
        self.window
            .push_back((began, part.combine(call, u32::saturating_add)));
        self.total = self.total.combine(call, u32::saturating_add);
        let has_left = |oldest: &(Instant, Tally), total: Tally| match settings.is_time_based {
            true => age(oldest) >= settings.window.into(),
            false => total.calls > settings.window,
        };
        while let Some((_, oldest)) = self
            .window
            .pop_front_if(|oldest| !is_trial && has_left(oldest, self.total))
        {
            self.total = self.total.combine(oldest, u32::saturating_sub);
        }
    }
}

fn calls(count: u32) -> String {
    if count == 1 {
        "1 call".to_owned()
    } else {
        format!("{count} calls")
    }
}

impl Tally {
    /// In words, the rate that opens a breaker.
    fn rate_reached(self, settings: &BreakerSettings) -> Option<String> {
        let reaches =
            |count: u32, rate: f64| f64::from(count) >= rate * f64::from(self.calls) - 1e-9;
        if settings
            .failure_rate
            .is_some_and(|rate| reaches(self.failures, rate))
        {
            Some(format!("{} of {} failed", self.failures, calls(self.calls)))
        } else if reaches(self.slow, settings.slow_rate) {
            Some(format!(
                "{} of {} took over {:?}",
                self.slow,
                calls(self.calls),
                settings.slow_after
            ))
        } else {
            None
        }
    }

    fn combine(self, other: Self, with: fn(u32, u32) -> u32) -> Self {
        Self {
            calls: with(self.calls, other.calls),
            failures: with(self.failures, other.failures),
            slow: with(self.slow, other.slow),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RATE: BreakerSettings = BreakerSettings {
        failure_rate: Some(0.5),
        slow_rate: 1.0,
        consecutive_failures: None,
        slow_after: SECOND,
        window: 4,
        is_time_based: false,
        minimum_calls: 100,
        open_for: Duration::from_secs(10),
        trials: 2,
        longest_half_open: None,
    };

    /// Plays calls that are `f`ailed, `s`low or `o`k, and returns the state after them.
    fn play(
        breaker: &Arc<Breaker>,
        settings: &BreakerSettings,
        now: Instant,
        calls: &str,
    ) -> &'static str {
        for call in calls.chars() {
            let took = if call == 's' {
                SECOND * 2
            } else {
                Duration::ZERO
            };
            breaker.admit(settings, None, now).unwrap().report(
                settings,
                (call == 'f').then_some(Failure::UpstreamReset(2)),
                took,
                now,
            );
        }
        breaker.status().state
    }

    #[test]
    fn it_opens_on_the_rate_in_its_window_and_trials_decide_what_follows() {
        let breaker = Arc::new(Breaker::new("rate"));
        let start = Instant::now();
        assert_eq!(play(&breaker, &RATE, start, "fooofooof"), "closed");
        assert_eq!(play(&breaker, &RATE, start, "f"), "open");
        assert_eq!(
            breaker.admit(&RATE, None, start + SECOND).err(),
            Some(SECOND * 9)
        );
        assert_eq!(play(&breaker, &RATE, start + SECOND * 10, "of"), "open");
        assert_eq!(play(&breaker, &RATE, start + SECOND * 20, "o"), "half-open");
        assert_eq!(play(&breaker, &RATE, start + SECOND * 20, "o"), "closed");
        assert_eq!(play(&breaker, &RATE, start + SECOND * 20, "ssss"), "open");
    }

    #[test]
    fn a_time_window_forgets_old_calls() {
        let breaker = Arc::new(Breaker::new("time"));
        let start = Instant::now();
        let settings = BreakerSettings {
            is_time_based: true,
            minimum_calls: 4,
            ..RATE
        };
        assert_eq!(play(&breaker, &settings, start, "fff"), "closed");
        assert_eq!(
            play(&breaker, &settings, start + SECOND * 4, "ooof"),
            "closed"
        );
        assert_eq!(play(&breaker, &settings, start + SECOND * 7, "ff"), "open");
    }

    #[test]
    fn scattered_failures_are_not_consecutive() {
        let breaker = Arc::new(Breaker::new("run"));
        let now = Instant::now();
        let settings = BreakerSettings {
            failure_rate: None,
            consecutive_failures: Some(3),
            ..RATE
        };
        assert_eq!(play(&breaker, &settings, now, "foff"), "closed");
        assert_eq!(play(&breaker, &settings, now, "f"), "open");
    }

    #[test]
    fn an_abandoned_trial_frees_its_place_and_a_hung_one_runs_out_of_time() {
        let breaker = Arc::new(Breaker::new("trial"));
        let start = Instant::now();
        let settings = BreakerSettings {
            trials: 1,
            longest_half_open: Some(SECOND * 5),
            ..RATE
        };
        play(&breaker, &settings, start, "ffff");
        drop(breaker.admit(&settings, None, start + SECOND * 10).unwrap());
        let hung = breaker.admit(&settings, None, start + SECOND * 10).unwrap();
        assert_eq!(
            breaker.admit(&settings, None, start + SECOND * 11).err(),
            Some(Duration::ZERO)
        );
        assert_eq!(
            breaker.admit(&settings, None, start + SECOND * 16).err(),
            Some(SECOND * 9)
        );
        hung.report(&settings, None, Duration::ZERO, start + SECOND * 17);
        assert_eq!(breaker.status().state, "open");
    }

    /// One that has opened, and the time at which its trials begin.
    fn opened(settings: &BreakerSettings) -> (Arc<Breaker>, Instant) {
        let breaker = Arc::new(Breaker::new("opened"));
        let start = Instant::now();
        while play(&breaker, settings, start, "f") != "open" {}
        (breaker, start + settings.open_for)
    }

    #[test]
    fn trials_end_as_soon_as_the_rest_cannot_change_the_result() {
        let settings = BreakerSettings { trials: 10, ..RATE };
        for (undecided, last, state) in [
            ("ooooo", "o", "closed"),
            ("ffff", "f", "open"),
            ("ofofofofo", "o", "closed"),
        ] {
            let (breaker, now) = opened(&settings);
            assert_eq!(play(&breaker, &settings, now, undecided), "half-open");
            assert_eq!(play(&breaker, &settings, now, last), state);
        }
    }

    #[test]
    fn a_slow_upload_gives_up_its_place_among_the_trials() {
        let settings = BreakerSettings { trials: 1, ..RATE };
        let (breaker, now) = opened(&settings);
        let upload = UploadTimer::default();
        upload.set_waiting(true, now);
        let _uploading = breaker.admit(&settings, Some(&upload), now).unwrap();
        assert!(breaker.admit(&settings, None, now + SECOND / 2).is_err());
        assert_eq!(play(&breaker, &settings, now + SECOND, "o"), "closed");
    }

    #[test]
    fn long_polls_among_the_trials_give_way_once_others_have_passed() {
        let settings = BreakerSettings { trials: 10, ..RATE };
        let (breaker, now) = opened(&settings);
        let _polls: Vec<_> = (0..5)
            .map(|_| breaker.admit(&settings, None, now).unwrap())
            .collect();
        assert_eq!(play(&breaker, &settings, now, "ooooo"), "half-open");
        assert!(breaker.admit(&settings, None, now + SECOND).is_err());
        assert_eq!(play(&breaker, &settings, now + SECOND * 2, "o"), "closed");
    }

    #[test]
    fn a_trial_whose_answer_goes_on_streaming_passes() {
        let settings = BreakerSettings { trials: 1, ..RATE };
        let (breaker, now) = opened(&settings);
        let streaming = breaker.admit(&settings, None, now).unwrap();
        streaming.note_head(Duration::ZERO, now);
        assert!(breaker.admit(&settings, None, now + SECOND / 2).is_err());
        assert!(breaker.admit(&settings, None, now + SECOND).is_ok());
        assert_eq!(breaker.status().state, "closed");
    }
}
