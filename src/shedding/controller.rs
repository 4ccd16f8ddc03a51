//! Finds the concurrency at which an upstream is busy but not queueing. It is given the time.
//!
//! | State | Admits | Ends |
//! |---|---|---|
//! | watching | every call | when calls pile up, or latency stays well over the baseline |
//! | probing | a fraction of what the upstream has been answering | when latency stops falling, at the true baseline |
//! | limiting | calls up to a limit, steered to 1.5 times the baseline | when demand fits again |
//!
//! Latency alone cannot tell a queue from an upstream that is slower. So unless calls are plainly piling up, the
//! excess is held and not shed until the queue is proven: latency fell with less load, and rose again with more.
//!
//! Take four workers of 40 ms, which answer 100 calls a second, and 300 a second arriving:
//!
//! | Time | |
//! |---|---|
//! | 0.6 s | Even the quick calls are late, and over 50 more have piled up. Probing begins at 25 a second. |
//! | 2.3 s | The backlog has drained, and calls at 50 a second take 40 ms. The limit is 100 x 60 ms = 6. |
//! | 5 s | A long poll is admitted. It gives its slot back after 160 ms, and its latency is never counted. |
//! | 10 s | Demand falls to 60 a second. Within two seconds the clock shows that it fits, and the limit lifts. |

use super::backlog::Found;
use super::baseline::Baseline;
use super::call::{Admission, Bounds, Call, Cause, Ending, Seconds};
use super::endpoints::{Endpoint, Endpoints};
use super::limiting::{Adjustment, Demand, Limiting};
use super::probe::{Finding, Probe, Reason};
use super::slots::Slots;
use super::watching::Watching;
use super::window::{Measurement, Plan, Window};

/// A held call is shed after this long if there are signs of a queue. With none, it goes on after the longer time.
const MAX_HOLD: Seconds = 3.0;
const MAX_HOLD_IN_DOUBT: Seconds = 4.5;
/// If no call ends for this long beyond the horizon, there is nothing to steer by.
const MAX_SILENCE: Seconds = 2.0;
/// A client that gives up within this range has met a hang. Before it the client is hasty, and after it, polling.
const GIVING_UP: std::ops::Range<Seconds> = 0.5..10.0;

pub struct Controller {
    state: State,
    baseline: Option<Baseline>,
    window: Window,
    slots: Slots,
    endpoints: Endpoints,
    /// Every call that has not ended, however long it has lasted.
    in_flight: f64,
    /// Of the last window.
    latency: Seconds,
    last_answer: Seconds,
    last_ending: Seconds,
}

enum State {
    Watching(Watching),
    Probing(Probe, Demand),
    Limiting(Limiting, Demand),
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            state: State::Watching(Watching::default()),
            baseline: None,
            window: Window::new(Watching::plan(None, 0.0)),
            slots: Slots::default(),
            endpoints: Endpoints::default(),
            in_flight: 0.0,
            latency: 0.0,
            last_answer: 0.0,
            last_ending: 0.0,
        }
    }
}

impl Controller {
    /// `held_since` is set when a call that was held asks again. An admitted call must be given to `finish`.
    pub fn admit(
        &mut self,
        bounds: Bounds,
        endpoint: Endpoint,
        held_since: Option<Seconds>,
        now: Seconds,
    ) -> Admission {
        self.tick(bounds, now);
        if self.in_flight >= bounds.ceiling {
            return Admission::Shed(Cause::Ceiling);
        }
        let is_watching = matches!(self.state, State::Watching(_));
        if !is_watching && self.endpoints.is_bystander(endpoint, self.latency, now) {
            self.in_flight += 1.0;
            return Admission::Admit(Call {
                number: None,
                started: now,
                endpoint,
            });
        }
        let is_long = self.endpoints.is_long(endpoint);
        let held_for = held_since.map_or(0.0, |since| now - since);
        let is_in_doubt = matches!(&self.state, State::Probing(probe, demand) if !demand.is_proven && !probe.has_seen_latency_fall());
        let (has_room, demand) = match &mut self.state {
            State::Watching(watching) => {
                watching.admit(is_long, now);
                (true, None)
            }
            State::Probing(probe, demand) => {
                let is_let_go = is_in_doubt && held_for >= MAX_HOLD_IN_DOUBT;
                (
                    probe.admits(now) || self.in_flight < bounds.floor || is_let_go,
                    Some(demand),
                )
            }
            State::Limiting(limiting, demand) => {
                (self.slots.taken() < limiting.limit(bounds), Some(demand))
            }
        };
        if let Some(demand) = demand {
            demand.note(has_room, held_since.is_none(), now);
            if !has_room {
                let may_wait = is_in_doubt || (!demand.is_proven && held_for < MAX_HOLD);
                return if may_wait {
                    Admission::Hold
                } else {
                    Admission::Shed(Cause::Queue)
                };
            }
        }
        if !self.endpoints.admits(endpoint, bounds.floor, now) {
            return Admission::Shed(Cause::Hanging);
        }
        let call = Call {
            number: Some(self.slots.take(is_long, now)),
            started: now,
            endpoint,
        };
        self.in_flight += 1.0;
        self.window.admit(call, is_long);
        Admission::Admit(call)
    }

    pub fn finish(&mut self, bounds: Bounds, call: Call, ending: Ending, now: Seconds) {
        self.in_flight -= 1.0;
        if let Some(number) = call.number {
            self.last_ending = now;
            self.slots.release(number);
            self.window
                .finish(call, ending, self.endpoints.is_long(call.endpoint), now);
        }
        let waited = now - call.started;
        let found = match ending {
            Ending::Answered { latency } => self.note_answer(bounds, call, latency, now),
            Ending::TimedOut | Ending::Abandoned => self.note_no_answer(call, ending, waited, now),
            Ending::Other => None,
        };
        if let Some(Found { capacity, latency }) = found {
            self.baseline
                .get_or_insert_with(|| Baseline::first(&self.window.measure_now()));
            self.latency = self.latency.max(latency);
            let probe = Probe::new(Reason::Overrun, capacity, now);
            self.enter(
                State::Probing(probe, Demand::new(capacity, true, now)),
                bounds,
                now,
            );
        }
        self.tick(bounds, now);
    }

    /// Does what is due by the clock. Nothing waits for a call that may never end.
    pub fn tick(&mut self, bounds: Bounds, now: Seconds) {
        let horizon = self.horizon(bounds);
        self.slots.expire(now - horizon);
        if let State::Probing(_, demand) | State::Limiting(_, demand) = &mut self.state
            && (demand.fits(self.latency, now) || now - self.last_ending > MAX_SILENCE + horizon)
        {
            let watching = Watching::after_limiting(demand, now);
            self.enter(State::Watching(watching), bounds, now);
        }
        if let State::Limiting(limiting, demand) = &self.state
            && let Some(probe) = limiting.recheck(demand, self.latency, now)
        {
            self.enter(State::Probing(probe, *demand), bounds, now);
        }
        if let Some(measured) = self.window.measure(now) {
            let next = self.judge(bounds, &measured, now);
            match next {
                Some(state) => self.enter(state, bounds, now),
                None => self.window = Window::new(self.plan(bounds, now)),
            }
        }
    }

    /// The calls that may be in flight.
    pub fn limit(&self, bounds: Bounds, now: Seconds) -> f64 {
        let limit = match (&self.state, &self.baseline) {
            _ if self.is_hanging(now) => bounds.floor,
            (State::Probing(probe, _), Some(baseline)) => {
                (probe.pace * baseline.latency).round().max(bounds.floor)
            }
            (State::Limiting(limiting, _), _) => limiting.limit(bounds),
            _ => bounds.ceiling,
        };
        limit.min(bounds.ceiling)
    }

    /// From 0 to 1: how much of its load the upstream can bear.
    pub fn health(&self, bounds: Bounds, now: Seconds) -> f64 {
        match &self.baseline {
            _ if self.is_hanging(now) => 0.0,
            Some(baseline) if self.latency > baseline.suspect(bounds) => {
                baseline.goal(bounds) / self.latency
            }
            _ => 1.0,
        }
    }

    pub fn readings(&self, bounds: Bounds, now: Seconds) -> [(&'static str, f64); 4] {
        [
            ("limit", self.limit(bounds, now)),
            ("in_flight", self.in_flight),
            ("latency_seconds", self.latency),
            (
                "baseline_seconds",
                self.baseline.map_or(0.0, |baseline| baseline.latency),
            ),
        ]
    }

    /// Whether calls time out, and no endpoint has answered since they began to.
    fn is_hanging(&self, now: Seconds) -> bool {
        self.endpoints.has_hung_since(self.last_answer, now)
    }

    /// How long a call keeps its slot.
    fn horizon(&self, bounds: Bounds) -> Seconds {
        let usual = self
            .baseline
            .map_or(0.0, |baseline| baseline.horizon(bounds));
        // A high `floor` can keep latency far over its goal.
        if matches!(self.state, State::Limiting(..)) {
            usual.max(2.0 * self.latency)
        } else {
            usual
        }
    }

    fn note_answer(
        &mut self,
        bounds: Bounds,
        call: Call,
        latency: Seconds,
        now: Seconds,
    ) -> Option<Found> {
        self.last_answer = now;
        let is_long = self.endpoints.is_long(call.endpoint);
        self.endpoints
            .note_answer(call.endpoint, now - call.started <= self.horizon(bounds));
        self.endpoints.note_latency(
            call.endpoint,
            latency,
            !matches!(self.state, State::Watching(_)),
            now,
        );
        let State::Watching(watching) = &mut self.state else {
            return None;
        };
        if !is_long {
            return watching.answer(call, latency, self.baseline.as_ref(), bounds, now);
        }
        let found = watching.long_answer(call, latency, self.baseline?.goal(bounds), now)?;
        self.endpoints.forget_long();
        Some(found)
    }

    fn note_no_answer(
        &mut self,
        call: Call,
        ending: Ending,
        waited: Seconds,
        now: Seconds,
    ) -> Option<Found> {
        // One client's impatience must not shut an endpoint, so it counts only while nobody is answered.
        if ending == Ending::TimedOut
            || (GIVING_UP.contains(&waited) && self.last_answer <= call.started)
        {
            self.endpoints.note_timeout(call.endpoint, waited, now);
        }
        if call.number.is_none() {
            self.endpoints
                .note_latency(call.endpoint, waited, true, now);
        }
        match &mut self.state {
            State::Watching(watching) if !self.endpoints.is_long(call.endpoint) => {
                watching.timeout(waited, now)
            }
            _ => None,
        }
    }

    fn enter(&mut self, state: State, bounds: Bounds, now: Seconds) {
        self.state = state;
        self.window = Window::new(self.plan(bounds, now));
    }

    fn plan(&self, bounds: Bounds, now: Seconds) -> Plan {
        match (&self.state, &self.baseline) {
            (State::Probing(probe, _), Some(baseline)) => probe.plan(baseline, bounds, now),
            (State::Limiting(limiting, _), Some(baseline)) => {
                limiting.plan(baseline, bounds, self.latency, now)
            }
            (_, baseline) => Watching::plan(baseline.map(|baseline| baseline.horizon(bounds)), now),
        }
    }

    /// Returns the next state, if there is a change.
    fn judge(&mut self, bounds: Bounds, measured: &Measurement, now: Seconds) -> Option<State> {
        let has_answers = measured.latencies.count > 0.0;
        if has_answers {
            self.latency = measured.latencies.mean();
        } else if !matches!(self.state, State::Probing(..)) {
            return None;
        }
        let Some(baseline) = &mut self.baseline else {
            self.baseline = Some(Baseline::first(measured));
            return None;
        };
        baseline.upload = measured.upload;
        if has_answers && measured.quick_latency <= baseline.suspect(bounds) {
            for &endpoint in &measured.long_calls {
                self.endpoints.set_long(endpoint);
            }
        }
        match &mut self.state {
            State::Watching(watching) => {
                let (probe, demand) = watching.judge(measured, baseline, bounds, now)?;
                Some(State::Probing(probe, demand))
            }
            State::Probing(probe, demand) => match probe.judge(measured, baseline, bounds) {
                // Calls are not held for an upstream that has slowed down of its own accord.
                Finding::Unsure if demand.is_proven || probe.capacity >= demand.capacity => None,
                Finding::Unsure | Finding::NoQueue => {
                    Some(State::Watching(Watching::after_false_alarm(demand, now)))
                }
                finding @ (Finding::Queue | Finding::UnfairQueue) => {
                    demand.is_proven |= matches!(finding, Finding::UnfairQueue);
                    demand.capacity = probe.capacity;
                    let limiting = Limiting::new(demand, measured, baseline, bounds, now);
                    Some(State::Limiting(limiting, *demand))
                }
            },
            State::Limiting(limiting, demand) => {
                match limiting.adjust(measured, baseline, bounds, demand, now) {
                    Adjustment::Done => None,
                    Adjustment::NoQueue => {
                        Some(State::Watching(Watching::after_false_alarm(demand, now)))
                    }
                    Adjustment::Remeasure(probe) => Some(State::Probing(probe, *demand)),
                }
            }
        }
    }
}
