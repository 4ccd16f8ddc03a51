//! Notices, from the answers as they come, that calls are arriving much faster than the upstream answers them,
//! in whatever order. That takes more answers than `backlog` needs.

use super::call::Seconds;
use super::window::{QUICK_SHARE, quantile};

const MIN_ANSWERS: usize = 16;
const MAX_KEPT_LATENCIES: usize = 256;
const MIN_PERIOD: Seconds = 0.05;
const MAX_PERIOD: Seconds = 0.5;
const MEMORY: Seconds = 1.5;
/// The backlog must have grown by this much of the upstream's time. A swing in latency also makes it grow, by as
/// much as the swing.
const MIN_BACKLOG: Seconds = 0.5;

#[derive(Default)]
pub struct Overrun {
    period_began: Option<Seconds>,
    latencies: Vec<Seconds>,
    admitted: f64,
    answers: f64,
    /// Of the last few periods.
    recent_answers: f64,
    recent_time: Seconds,
    /// The calls since most were first found delayed, and the latencies then.
    delay: Option<(Flow, Latencies)>,
    /// In a row.
    full_periods: u32,
}

#[derive(Clone, Copy)]
struct Latencies {
    quick: Seconds,
    median: Seconds,
}

#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub since: Seconds,
    pub admitted: f64,
    /// Those to long endpoints, which are left out of the other counts.
    pub long_calls: f64,
    pub answered: f64,
}

impl Flow {
    pub fn starting(now: Seconds) -> Self {
        Self {
            since: now,
            ..Self::default()
        }
    }

    pub fn admit(&mut self, is_long: bool) {
        if is_long {
            self.long_calls += 1.0;
        } else {
            self.admitted += 1.0;
        }
    }

    /// The admissions a second, long calls among them, that the answers kept up with.
    pub fn capacity(&self, now: Seconds) -> f64 {
        let calls_per_answer = 1.0 + self.long_calls / self.admitted.max(1.0);
        calls_per_answer * self.answered / (now - self.since).max(1e-6)
    }
}

impl Overrun {
    pub fn admit(&mut self, is_long: bool, now: Seconds) {
        self.period_began.get_or_insert(now);
        if !is_long {
            self.admitted += 1.0;
        }
        if let Some((flow, _)) = &mut self.delay {
            flow.admit(is_long);
        }
    }

    /// Returns the upstream's capacity if it is overrun. `delayed` is a latency that most calls stay under, or
    /// zero if none is known yet.
    pub fn answer(&mut self, latency: Seconds, delayed: Seconds, now: Seconds) -> Option<f64> {
        self.answers += 1.0;
        if self.latencies.len() < MAX_KEPT_LATENCIES {
            self.latencies.push(latency);
        }
        if let Some((flow, _)) = &mut self.delay {
            flow.answered += 1.0;
        }
        let length = now - *self.period_began.get_or_insert(now);
        let delay_length = self.delay.map_or(0.0, |(flow, _)| now - flow.since);
        if self.latencies.len() < MIN_ANSWERS
            || length < MIN_PERIOD.max(delay_length / 4.0).min(MAX_PERIOD)
        {
            return None;
        }
        let median = quantile(&mut self.latencies, 0.5);
        let quick = quantile(&mut self.latencies, QUICK_SHARE);
        let answers = std::mem::take(&mut self.answers);
        let admitted = std::mem::take(&mut self.admitted);
        self.latencies.clear();
        self.period_began = Some(now);
        let kept = (MEMORY / self.recent_time).min(1.0);
        self.recent_answers = self.recent_answers * kept + answers;
        self.recent_time = self.recent_time * kept + length;
        if median <= delayed {
            self.delay = None;
            return None;
        }
        let Some((flow, first)) = self
            .delay
            .filter(|_| admitted - answers > (admitted + answers).sqrt())
        else {
            self.delay = Some((Flow::starting(now), Latencies { quick, median }));
            self.full_periods = 0;
            return None;
        };
        let growth = flow.admitted - flow.answered;
        let answer_rate = flow.answered / delay_length;
        let usual_rate = self.recent_answers / self.recent_time;
        // In deviations of the difference between two counts of random arrivals.
        let is_beyond_chance = growth > 3.5 * (flow.admitted + flow.answered).sqrt();
        // Just after a start there is no usual rate, and the arrivals stand in for it.
        let is_new = self.recent_time < 1.0;
        let reference_rate = if is_new {
            0.65 * flow.admitted / delay_length
        } else {
            usual_rate
        };
        let is_deep = growth > MIN_BACKLOG * answer_rate.max(reference_rate);
        // While slower calls merely fill the pipe, answers come ever faster. Behind a queue they do not.
        let is_full = answers / length < 1.2 * answer_rate;
        self.full_periods = if is_full { self.full_periods + 1 } else { 0 };
        // With no baseline, or with fewer answers than before, it is more often an upstream that is just slow.
        let is_surely_full = match self.full_periods {
            0 => false,
            1 => delayed > 0.0 && answer_rate > 0.9 * usual_rate,
            2 => delayed > 0.0,
            _ => true,
        };
        // Long polls beside quick calls raise the median too, but leave the quick calls as they were.
        let quick_limit = if delayed > 0.0 {
            delayed
        } else {
            1.1 * first.quick
        };
        let are_quick_calls_delayed = quick > quick_limit;
        let is_rising = median > 1.3 * first.median && are_quick_calls_delayed;
        (is_beyond_chance && is_deep && is_surely_full && is_rising).then(|| flow.capacity(now))
    }
}
