//! The circuit breaker, with Resilience4j's rules. Open means that calls are refused.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::telemetry::metrics::{BREAKER_CALLS, BREAKER_STATE};
use crate::telemetry::{Counters, Gauges};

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
        admitted: u32,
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
}

pub struct Breaker {
    pub name: String,
    machine: Mutex<Machine>,
    state: Gauges,
    calls: Counters,
}

#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Breaker)]
pub struct Status {
    pub name: String,
    pub state: &'static str,
    pub forced: Forced,
    #[serde(flatten)]
    pub window: Tally,
}

/// Leave to make one call. Dropping it unreported frees its place among the trials.
pub struct Permit<'a> {
    breaker: &'a Breaker,
    round: Option<u64>,
}

impl Breaker {
    pub fn new(name: &str) -> Self {
        let (state, calls) = (Gauges::new(&BREAKER_STATE, name), Counters::new(&BREAKER_CALLS, name));
        state.with(&[]);
        Self { name: name.to_owned(), machine: Mutex::default(), state, calls }
    }

    /// The error is how long the breaker will stay open.
    pub fn admit(&self, settings: &BreakerSettings, now: Instant) -> Result<Permit<'_>, Duration> {
        let admitted = self.change(|machine| machine.admit(settings, now).map(|()| machine.round));
        admitted
            .map(|round| Permit { breaker: self, round: Some(round) })
            .inspect_err(|_| self.calls.with(&["refused"]).inc())
    }

    pub fn force(&self, forced: Forced) {
        self.change(|machine| {
            machine.forced = forced;
            machine.enter(Phase::Closed);
        });
    }

    pub fn status(&self) -> Status {
        let machine = self.machine.lock();
        Status { name: self.name.clone(), state: machine.state().1, forced: machine.forced, window: machine.total }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let machine = &mut *self.machine.lock();
        let before = machine.state();
        let result = change(machine);
        let (level, state) = machine.state();
        if level != before.0 {
            self.state.with(&[]).set(level.into());
            log::info!("circuit breaker `{}` is {state}", self.name);
        }
        result
    }
}

impl Permit<'_> {
    pub fn report(mut self, settings: &BreakerSettings, failed: bool, took: Duration, now: Instant) {
        self.breaker.calls.with(&[if failed { "failure" } else { "success" }]).inc();
        let round = self.round.take();
        self.breaker.change(|machine| {
            if round == Some(machine.round) {
                machine.record(settings, failed, took > settings.slow_after, now);
            }
        });
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let Some(round) = self.round else { return };
        let machine = &mut *self.breaker.machine.lock();
        if let (Phase::HalfOpen { admitted, .. }, true) = (&mut machine.phase, round == machine.round) {
            *admitted -= 1;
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
        *self = Self { phase, forced: self.forced, round: self.round + 1, ..Self::default() };
    }

    fn admit(&mut self, settings: &BreakerSettings, now: Instant) -> Result<(), Duration> {
        if let (Phase::HalfOpen { since, .. }, Some(longest)) = (self.phase, settings.longest_half_open)
            && now >= since + longest
        {
            self.enter(Phase::Open { since: since + longest });
        }
        if matches!(self.phase, Phase::Open { since } if now >= since + settings.open_for) {
            self.enter(Phase::HalfOpen { since: now, admitted: 0 });
        }
        match &mut self.phase {
            _ if self.forced == Forced::Open => Err(settings.open_for),
            Phase::Closed => Ok(()),
            Phase::Open { since } => Err(*since + settings.open_for - now),
            Phase::HalfOpen { admitted, .. } if *admitted >= settings.trials => Err(Duration::ZERO),
            Phase::HalfOpen { admitted, .. } => {
                *admitted += 1;
                Ok(())
            }
        }
    }

    fn record(&mut self, settings: &BreakerSettings, failed: bool, slow: bool, now: Instant) {
        let is_trial = self.phase != Phase::Closed;
        self.add(settings, Tally { calls: 1, failures: failed.into(), slow: slow.into() }, is_trial, now);
        self.failures_in_a_row = if failed { self.failures_in_a_row.saturating_add(1) } else { 0 };
        let enough_calls = match (is_trial, settings.is_time_based) {
            (true, _) => settings.trials,
            (false, true) => settings.minimum_calls,
            (false, false) => settings.minimum_calls.min(settings.window),
        };
        let Tally { calls, failures, slow } = self.total;
        let reaches = |count: u32, rate: f64| f64::from(count) >= rate * f64::from(calls) - 1e-9;
        let is_over_rate =
            settings.failure_rate.is_some_and(|rate| reaches(failures, rate)) || reaches(slow, settings.slow_rate);
        let is_run_too_long =
            settings.consecutive_failures.is_some_and(|most| self.failures_in_a_row >= if is_trial { 1 } else { most });
        if self.forced == Forced::Auto && (is_run_too_long || (calls >= enough_calls && is_over_rate)) {
            self.enter(Phase::Open { since: now });
        } else if is_trial && calls >= enough_calls {
            self.enter(Phase::Closed);
        }
    }

    fn add(&mut self, settings: &BreakerSettings, call: Tally, is_trial: bool, now: Instant) {
        let age = |part: &(Instant, Tally)| now.saturating_duration_since(part.0).as_secs();
        let (began, part) =
            self.window.pop_back_if(|last| settings.is_time_based && age(last) == 0).unwrap_or((now, Tally::default()));
        self.window.push_back((began, part.combine(call, u32::saturating_add)));
        self.total = self.total.combine(call, u32::saturating_add);
        let has_left = |oldest: &(Instant, Tally), total: Tally| match settings.is_time_based {
            true => age(oldest) >= settings.window.into(),
            false => total.calls > settings.window,
        };
        while let Some((_, oldest)) = self.window.pop_front_if(|oldest| !is_trial && has_left(oldest, self.total)) {
            self.total = self.total.combine(oldest, u32::saturating_sub);
        }
    }
}

impl Tally {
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
    fn play(breaker: &Breaker, settings: &BreakerSettings, now: Instant, calls: &str) -> &'static str {
        for call in calls.chars() {
            let took = if call == 's' { SECOND * 2 } else { Duration::ZERO };
            breaker.admit(settings, now).unwrap().report(settings, call == 'f', took, now);
        }
        breaker.status().state
    }

    #[test]
    fn it_opens_on_the_rate_in_its_window_and_trials_decide_what_follows() {
        let (breaker, start) = (Breaker::new("rate"), Instant::now());
        assert_eq!(play(&breaker, &RATE, start, "fooofooof"), "closed");
        assert_eq!(play(&breaker, &RATE, start, "f"), "open");
        assert_eq!(breaker.admit(&RATE, start + SECOND).err(), Some(SECOND * 9));
        assert_eq!(play(&breaker, &RATE, start + SECOND * 10, "of"), "open");
        assert_eq!(play(&breaker, &RATE, start + SECOND * 20, "o"), "half-open");
        assert_eq!(play(&breaker, &RATE, start + SECOND * 20, "o"), "closed");
        assert_eq!(play(&breaker, &RATE, start + SECOND * 20, "ssss"), "open");
    }

    #[test]
    fn a_time_window_forgets_old_calls() {
        let (breaker, start) = (Breaker::new("time"), Instant::now());
        let settings = BreakerSettings { is_time_based: true, minimum_calls: 4, ..RATE };
        assert_eq!(play(&breaker, &settings, start, "fff"), "closed");
        assert_eq!(play(&breaker, &settings, start + SECOND * 4, "ooof"), "closed");
        assert_eq!(play(&breaker, &settings, start + SECOND * 7, "ff"), "open");
    }

    #[test]
    fn scattered_failures_are_not_consecutive() {
        let (breaker, now) = (Breaker::new("run"), Instant::now());
        let settings = BreakerSettings { failure_rate: None, consecutive_failures: Some(3), ..RATE };
        assert_eq!(play(&breaker, &settings, now, "foff"), "closed");
        assert_eq!(play(&breaker, &settings, now, "f"), "open");
    }

    #[test]
    fn an_abandoned_trial_frees_its_place_and_a_hung_one_runs_out_of_time() {
        let (breaker, start) = (Breaker::new("trial"), Instant::now());
        let settings = BreakerSettings { trials: 1, longest_half_open: Some(SECOND * 5), ..RATE };
        play(&breaker, &settings, start, "ffff");
        drop(breaker.admit(&settings, start + SECOND * 10).unwrap());
        let hung = breaker.admit(&settings, start + SECOND * 10).unwrap();
        assert_eq!(breaker.admit(&settings, start + SECOND * 11).err(), Some(Duration::ZERO));
        assert_eq!(breaker.admit(&settings, start + SECOND * 16).err(), Some(SECOND * 9));
        hung.report(&settings, false, Duration::ZERO, start + SECOND * 17);
        assert_eq!(breaker.status().state, "open");
    }
}
