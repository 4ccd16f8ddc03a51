//! Notices a queue that is served in order: slow answers come oldest first, each later than the last, while calls
//! pile up. Nothing else looks like that, so a few answers are enough, and quick calls beside them do not hide it.

use super::call::{AdmittedCall, Endpoint, Seconds};

/// With no baseline every answer counts as slow, so it takes twice as many.
const MIN_SLOW_ANSWERS: f64 = 8.0;
const MIN_ANSWERS_BEFORE_TIMEOUT: f64 = 3.0;
/// Latency must have risen by this much. Less may be a burst or a swing.
const MIN_RISE: Seconds = 0.35;
/// In seconds a second. Under twice the capacity, latency rises by a half.
const MIN_SLOPE: f64 = 0.3;

#[derive(Default)]
pub struct Backlog(Option<Box<SlowRun>>);

/// What has happened since a slow answer.
struct SlowRun {
    since: Seconds,
    first_latency: Seconds,
    last_latency: Seconds,
    /// A queue grows by degrees, and a pause or a slowdown comes at once.
    largest_step: Seconds,
    /// Workers that finish together make steps of a whole call.
    usual_step: Seconds,
    /// The start of the newest call that has been answered slowly.
    newest: Seconds,
    admitted: f64,
    long_calls: f64,
    slow_answers: f64,
    out_of_order: f64,
    endpoints: [EndpointAnswers; Endpoint::COUNT],
    quick_answers: f64,
}

#[derive(Clone, Copy, Default)]
struct EndpointAnswers {
    quick: u32,
    has_slow: bool,
}

/// A queue that has been found.
pub struct FoundQueue {
    /// The admissions a second that fill the upstream, leaving out endpoints that do not queue.
    pub capacity: f64,
    pub latency: Seconds,
}

impl Backlog {
    pub fn admit(&mut self, is_long: bool) {
        match &mut self.0 {
            Some(run) if is_long => run.long_calls += 1.0,
            Some(run) => run.admitted += 1.0,
            None => {}
        }
    }

    /// An answer is slow if it took longer than `delayed`.
    pub fn answer(
        &mut self,
        call: AdmittedCall,
        latency: Seconds,
        delayed: Seconds,
        now: Seconds,
    ) -> Option<FoundQueue> {
        let has_jumped_the_queue = self
            .0
            .as_ref()
            .is_some_and(|run| latency < run.last_latency / 4.0);
        self.0.take_if(|run| run.is_stale(latency, delayed, now));
        if latency <= delayed || has_jumped_the_queue {
            let run = self.0.as_mut()?;
            run.quick_answers += 1.0;
            run.endpoints[call.endpoint.index()].quick += 1;
            return None;
        }
        let run = self
            .0
            .get_or_insert_with(|| Box::new(SlowRun::new(latency, delayed, now)));
        run.note_slow(call.endpoint, latency, now);
        let has_baseline = delayed > 0.0;
        let needed = if has_baseline {
            MIN_SLOW_ANSWERS
        } else {
            2.0 * MIN_SLOW_ANSWERS
        };
        if run.slow_answers < needed {
            return None;
        }
        if !run.is_in_order() || run.growth() <= 0.0 || !run.is_gradual() {
            **run = SlowRun::new(latency, delayed, now);
            return None;
        }
        run.found(now)
            .filter(|_| run.rise() > MIN_RISE.max(0.4 * delayed))
    }

    /// Once calls time out no more answers will come, so what has been seen must do.
    pub fn timeout(&self, waited: Seconds, now: Seconds) -> Option<FoundQueue> {
        let run = self
            .0
            .as_ref()
            .filter(|run| run.slow_answers >= MIN_ANSWERS_BEFORE_TIMEOUT && run.is_in_order())?;
        run.found(now).filter(|_| run.last_latency > 0.7 * waited)
    }
}

impl SlowRun {
    fn new(latency: Seconds, delayed: Seconds, now: Seconds) -> Self {
        Self {
            since: now,
            first_latency: latency,
            last_latency: latency,
            largest_step: 0.0,
            usual_step: 2.0 * delayed,
            newest: now - latency,
            admitted: 0.0,
            long_calls: 0.0,
            slow_answers: 0.0,
            out_of_order: 0.0,
            endpoints: [EndpointAnswers::default(); Endpoint::COUNT],
            quick_answers: 0.0,
        }
    }

    fn note_slow(&mut self, endpoint: Endpoint, latency: Seconds, now: Seconds) {
        self.endpoints[endpoint.index()].has_slow = true;
        if now <= self.since {
            return;
        }
        // Workers side by side finish a little out of turn.
        let queued = now - latency;
        let tolerance = (0.25 * latency).min(self.usual_step + 0.1 * latency);
        if queued < self.newest - tolerance {
            self.out_of_order += 1.0;
        }
        self.newest = self.newest.max(queued);
        self.largest_step = self.largest_step.max(latency - self.last_latency);
        self.last_latency = latency;
        self.slow_answers += 1.0;
    }

    fn is_in_order(&self) -> bool {
        self.out_of_order <= 0.1 * self.slow_answers
    }

    /// Whether latency has had time to rise, and has not.
    fn is_stale(&self, latency: Seconds, delayed: Seconds, now: Seconds) -> bool {
        let length = now - self.since;
        length > delayed.max(0.05)
            && latency.max(self.last_latency) - self.first_latency < MIN_SLOPE / 2.0 * length
    }

    fn is_gradual(&self) -> bool {
        self.largest_step < (self.rise().max(MIN_RISE) / 2.0).max(self.usual_step)
    }

    fn rise(&self) -> Seconds {
        self.last_latency - self.first_latency
    }

    fn growth(&self) -> f64 {
        self.admitted - self.quick_answers - self.slow_answers
    }

    fn found(&self, now: Seconds) -> Option<FoundQueue> {
        let length = now - self.since;
        let queued_calls = self.admitted - self.quick_answers;
        // In deviations of the difference between two counts of random arrivals.
        let is_beyond_chance = self.growth() > 3.0 * (queued_calls + self.slow_answers).sqrt();
        let is_rising = self.rise() > MIN_SLOPE * length && self.is_gradual();
        if !is_beyond_chance || !is_rising {
            return None;
        }
        let bystanders: u32 = self
            .endpoints
            .iter()
            .filter(|answers| !answers.has_slow)
            .map(|answers| answers.quick)
            .sum();
        let calls_per_queued_call =
            (self.admitted + self.long_calls - f64::from(bystanders)) / queued_calls;
        Some(FoundQueue {
            capacity: calls_per_queued_call * self.slow_answers / length,
            latency: self.last_latency,
        })
    }
}
