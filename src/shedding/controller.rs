//! Finds the concurrency at which an upstream is busy but not queueing. It is given the time.
//!
//! | State | Admits | Goes on to |
//! |---|---|---|
//! | watching | every call | probing, when calls pile up or latency stays well over the baseline |
//! | probing | a quarter to a half of what the upstream has been answering | limiting, when latency has fallen to the true baseline; watching, if there was no queue |
//! | limiting | calls up to a limit, steered so that latency is 1.5 times the baseline | watching, when demand fits again; probing, now and then, to measure the baseline anew |
//!
//! In each state a [`Window`] samples some calls, and the state judges the result. `mod.rs` explains the words.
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

use super::backlog::FoundQueue;
use super::baseline::Baseline;
use super::call::{Admission, AdmittedCall, Bounds, CallEnding, Endpoint, Seconds, ShedCause};
use super::endpoints::Endpoints;
use super::limiting::{Adjustment, Demand, Limiting};
use super::probe::{Probe, ProbeFinding, ProbeReason};
use super::slots::Slots;
use super::watching::Watching;
use super::window::{Measurement, Window, WindowPlan};

/// A held call is shed after this long if there are signs of a queue. With none, it goes on after the longer time.
const MAX_HOLD: Seconds = 3.0;
const MAX_HOLD_IN_DOUBT: Seconds = 4.5;
/// If no call ends for this long beyond the horizon, there is nothing to steer by.
const MAX_SILENCE: Seconds = 2.0;
/// A client that gives up within this range has met a hang. Sooner, it had a short timeout; later, it was polling.
const GIVING_UP: std::ops::Range<Seconds> = 0.5..10.0;

pub struct Controller {
    state: ControllerState,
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

enum ControllerState {
    Watching(Watching),
    Probing(Probe, Demand),
    Limiting(Limiting, Demand),
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            state: ControllerState::Watching(Watching::default()),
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
            return Admission::Shed(ShedCause::Ceiling);
        }
        let is_watching = matches!(self.state, ControllerState::Watching(_));
        if !is_watching && self.endpoints.is_bystander(endpoint, self.latency, now) {
            self.in_flight += 1.0;
            return Admission::Admit(AdmittedCall {
                number: None,
                started: now,
                endpoint,
            });
        }
        let is_long = self.endpoints.is_long(endpoint);
        if let Some(refusal) = self.ask_state(bounds, is_long, held_since, now) {
            return refusal;
        }
        if !self.endpoints.admits(endpoint, bounds.floor, now) {
            return Admission::Shed(ShedCause::Hanging);
        }
        let call = AdmittedCall {
            number: Some(self.slots.take(is_long, now)),
            started: now,
            endpoint,
        };
        self.in_flight += 1.0;
        self.window.admit(call, is_long);
        Admission::Admit(call)
    }

    /// `None` if the present state has room for a call. Otherwise the call is held or shed.
    fn ask_state(
        &mut self,
        bounds: Bounds,
        is_long: bool,
        held_since: Option<Seconds>,
        now: Seconds,
    ) -> Option<Admission> {
        let held_for = held_since.map_or(0.0, |since| now - since);
        // Whether there is no sign of a queue yet, but for the slowness.
        let mut is_in_doubt = false;
        let (has_room, demand) = match &mut self.state {
            ControllerState::Watching(watching) => {
                watching.admit(is_long, now);
                return None;
            }
            ControllerState::Probing(probe, demand) => {
                is_in_doubt = !demand.is_proven && !probe.has_seen_latency_fall();
                let has_waited_enough = is_in_doubt && held_for >= MAX_HOLD_IN_DOUBT;
                let has_room =
                    probe.admits(now) || self.in_flight < bounds.floor || has_waited_enough;
                (has_room, demand)
            }
            ControllerState::Limiting(limiting, demand) => {
                (self.slots.taken() < limiting.limit(bounds), demand)
            }
        };
        let is_new = held_since.is_none();
        demand.note(has_room, is_new, now);
        if has_room {
            None
        } else if is_in_doubt || (!demand.is_proven && held_for < MAX_HOLD) {
            Some(Admission::Hold)
        } else {
            Some(Admission::Shed(ShedCause::Queue))
        }
    }

    pub fn finish(&mut self, bounds: Bounds, call: AdmittedCall, ending: CallEnding, now: Seconds) {
        self.in_flight -= 1.0;
        if let Some(number) = call.number {
            self.last_ending = now;
            self.slots.release(number);
            self.window
                .finish(call, ending, self.endpoints.is_long(call.endpoint), now);
        }
        let waited = now - call.started;
        let found = match ending {
            CallEnding::Answered { latency } => self.note_answer(bounds, call, latency, now),
            CallEnding::TimedOut | CallEnding::Abandoned => {
                self.note_no_answer(call, ending, waited, now)
            }
            CallEnding::Other => None,
        };
        if let Some(FoundQueue { capacity, latency }) = found {
            self.baseline
                .get_or_insert_with(|| Baseline::first(&self.window.measure_now()));
            self.latency = self.latency.max(latency);
            let probe = Probe::new(ProbeReason::Overrun, capacity, now);
            let demand = Demand::proven(capacity, now);
            self.enter(ControllerState::Probing(probe, demand), bounds, now);
        }
        self.tick(bounds, now);
    }

    /// Does what is due by the clock. Nothing waits for a call that may never end.
    pub fn tick(&mut self, bounds: Bounds, now: Seconds) {
        let horizon = self.horizon(bounds);
        self.slots.expire(now - horizon);
        if let ControllerState::Probing(_, demand) | ControllerState::Limiting(_, demand) =
            &mut self.state
            && (demand.fits(self.latency, now) || now - self.last_ending > MAX_SILENCE + horizon)
        {
            let watching = Watching::after_limiting(demand, now);
            self.enter(ControllerState::Watching(watching), bounds, now);
        }
        if let ControllerState::Limiting(limiting, demand) = &self.state
            && let Some(probe) = limiting.recheck(demand, self.latency, now)
        {
            self.enter(ControllerState::Probing(probe, *demand), bounds, now);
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
            (ControllerState::Probing(probe, _), Some(baseline)) => {
                (probe.pace * baseline.latency).round().max(bounds.floor)
            }
            (ControllerState::Limiting(limiting, _), _) => limiting.limit(bounds),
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
        if matches!(self.state, ControllerState::Limiting(..)) {
            usual.max(2.0 * self.latency)
        } else {
            usual
        }
    }

    fn note_answer(
        &mut self,
        bounds: Bounds,
        call: AdmittedCall,
        latency: Seconds,
        now: Seconds,
    ) -> Option<FoundQueue> {
        self.last_answer = now;
        let is_long = self.endpoints.is_long(call.endpoint);
        let is_quick = now - call.started <= self.horizon(bounds);
        let has_queue = !matches!(self.state, ControllerState::Watching(_));
        self.endpoints.note_answer(call.endpoint, is_quick);
        self.endpoints
            .note_latency(call.endpoint, latency, has_queue, now);
        let ControllerState::Watching(watching) = &mut self.state else {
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
        call: AdmittedCall,
        ending: CallEnding,
        waited: Seconds,
        now: Seconds,
    ) -> Option<FoundQueue> {
        // One client that gives up must not shut an endpoint, so it counts only while nobody is answered.
        if ending == CallEnding::TimedOut
            || (GIVING_UP.contains(&waited) && self.last_answer <= call.started)
        {
            self.endpoints.note_timeout(call.endpoint, waited, now);
        }
        if call.number.is_none() {
            self.endpoints
                .note_latency(call.endpoint, waited, true, now);
        }
        match &mut self.state {
            ControllerState::Watching(watching) if !self.endpoints.is_long(call.endpoint) => {
                watching.timeout(waited, now)
            }
            _ => None,
        }
    }

    fn enter(&mut self, state: ControllerState, bounds: Bounds, now: Seconds) {
        self.state = state;
        self.window = Window::new(self.plan(bounds, now));
    }

    fn plan(&self, bounds: Bounds, now: Seconds) -> WindowPlan {
        match (&self.state, &self.baseline) {
            (ControllerState::Probing(probe, _), Some(baseline)) => {
                probe.plan(baseline, bounds, now)
            }
            (ControllerState::Limiting(limiting, _), Some(baseline)) => {
                limiting.plan(baseline, bounds, self.latency, now)
            }
            (_, baseline) => Watching::plan(baseline.map(|baseline| baseline.horizon(bounds)), now),
        }
    }

    /// Returns the next state, if there is a change.
    fn judge(
        &mut self,
        bounds: Bounds,
        measured: &Measurement,
        now: Seconds,
    ) -> Option<ControllerState> {
        let has_answers = measured.latencies.count > 0.0;
        if has_answers {
            self.latency = measured.latencies.mean();
        } else if !matches!(self.state, ControllerState::Probing(..)) {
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
            ControllerState::Watching(watching) => {
                let (probe, demand) = watching.judge(measured, baseline, bounds, now)?;
                Some(ControllerState::Probing(probe, demand))
            }
            ControllerState::Probing(probe, demand) => {
                match probe.judge(measured, baseline, bounds) {
                    // Calls are not held for an upstream that has slowed down of its own accord.
                    ProbeFinding::Unsure
                        if demand.is_proven || probe.capacity >= demand.capacity =>
                    {
                        None
                    }
                    ProbeFinding::Unsure | ProbeFinding::NoQueue => Some(
                        ControllerState::Watching(Watching::after_false_alarm(demand, now)),
                    ),
                    finding @ (ProbeFinding::Queue | ProbeFinding::UnfairQueue) => {
                        demand.is_proven |= matches!(finding, ProbeFinding::UnfairQueue);
                        demand.capacity = probe.capacity;
                        let limiting = Limiting::new(demand, measured, baseline, bounds, now);
                        Some(ControllerState::Limiting(limiting, *demand))
                    }
                }
            }
            ControllerState::Limiting(limiting, demand) => {
                match limiting.adjust(measured, baseline, bounds, demand, now) {
                    Adjustment::Done => None,
                    Adjustment::NoQueue => Some(ControllerState::Watching(
                        Watching::after_false_alarm(demand, now),
                    )),
                    Adjustment::Remeasure(probe) => Some(ControllerState::Probing(probe, *demand)),
                }
            }
        }
    }
}
