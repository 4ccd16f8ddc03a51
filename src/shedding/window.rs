//! A sample of the upstream's latency: some calls that were admitted one after another, each followed to its end.
//!
//! Going by admission, and not by the order of the answers, keeps the quick calls from being over-counted, and
//! shows the calls that get no answer at all.

use super::call::{AdmittedCall, CallEnding, Endpoint, Seconds};

const MIN_CALLS: usize = 4;
const MAX_CALLS: usize = 512;
/// An endpoint is long if this share of its calls is late, while at most that share of the others' is.
const LATE_IF_LONG: f64 = 0.75;
const MAX_LATE_OF_OTHERS: f64 = 0.3;
/// The quick calls are this share of the answers.
pub const QUICK_SHARE: f64 = 0.1;
/// Among calls of which some are long, one that takes this many times the median is long too.
const MAX_MEDIANS: f64 = 8.0;
/// So many answers to later calls show that a window's own are not merely waiting their turn.
const OVERTAKEN_BY: u32 = 16;

/// When a window has taken in enough calls, and how long it waits for them.
#[derive(Clone, Copy)]
pub struct WindowPlan {
    pub opens_at: Seconds,
    pub calls: usize,
    pub min_span: Seconds,
    /// After this long, a few calls are enough.
    pub max_span: Seconds,
    pub min_wait: Seconds,
    /// It then waits no longer for them, however few are answered.
    pub expects_late_calls: bool,
}

pub struct Window {
    plan: WindowPlan,
    first: Option<AdmittedCall>,
    closed_at: Option<Seconds>,
    samples: Vec<SampledCall>,
    awaited: usize,
    /// Of its own calls and later ones, but for those to long endpoints.
    durations: LatencyStats,
    own_answers: usize,
    later_answers: u32,
    /// Answers to any call since it opened, but for those from long endpoints.
    answers: f64,
}

struct SampledCall {
    endpoint: Endpoint,
    is_awaited: bool,
    ending: Option<CallEnding>,
    /// Of its time, what the client took.
    upload: Seconds,
}

/// The count, mean and deviation of some latencies.
#[derive(Clone, Copy, Debug, Default)]
pub struct LatencyStats {
    pub count: f64,
    sum: f64,
    sum_of_squares: f64,
}

/// What a window found.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// Of the calls that were answered in time.
    pub latencies: LatencyStats,
    /// A queue delays the quick calls too, and a greater share of slow endpoints does not.
    pub quick_latency: Seconds,
    /// Calls with no answer in time, to endpoints that do answer.
    pub overtaken: f64,
    /// For each call to an endpoint that seldom answers in time while the others do: that endpoint.
    pub long_calls: Vec<Endpoint>,
    pub answers_per_second: f64,
    /// The median. It is nothing unless most calls are slow uploads.
    pub upload: Seconds,
}

impl Window {
    pub fn new(plan: WindowPlan) -> Self {
        Self {
            plan,
            first: None,
            closed_at: None,
            samples: Vec::new(),
            awaited: 0,
            durations: LatencyStats::default(),
            own_answers: 0,
            later_answers: 0,
            answers: 0.0,
        }
    }

    /// A call to an endpoint that is known to be long is not waited for.
    pub fn admit(&mut self, call: AdmittedCall, is_long: bool) {
        if self.closed_at.is_some() || call.started < self.plan.opens_at {
            return;
        }
        let span = call.started - self.first.get_or_insert(call).started;
        self.samples.push(SampledCall {
            endpoint: call.endpoint,
            is_awaited: !is_long,
            ending: None,
            upload: 0.0,
        });
        if !is_long {
            self.awaited += 1;
        }
        let count = self.samples.len();
        let has_enough = count >= self.plan.calls && span >= self.plan.min_span;
        if has_enough || count == MAX_CALLS || (count >= MIN_CALLS && span >= self.plan.max_span) {
            self.closed_at = Some(call.started);
        }
    }

    pub fn finish(&mut self, call: AdmittedCall, ending: CallEnding, is_long: bool, now: Seconds) {
        let Some(first) = self.first else { return };
        let latency = match ending {
            CallEnding::Answered { latency } if !is_long => Some(latency),
            _ => None,
        };
        if latency.is_some() {
            self.answers += 1.0;
        }
        let took = now - call.started;
        let Some(index) = call
            .number
            .zip(first.number)
            .and_then(|(own, first)| own.checked_sub(first))
        else {
            return;
        };
        if latency.is_some() && (self.durations.count < MIN_CALLS as f64 || took <= self.wait()) {
            self.durations.add(took);
        }
        match self.samples.get_mut(index as usize) {
            Some(sample) => {
                sample.ending = Some(ending);
                sample.upload = latency.map_or(0.0, |latency| took - latency);
                self.awaited -= usize::from(sample.is_awaited);
                self.own_answers += usize::from(latency.is_some());
            }
            None => self.later_answers += u32::from(latency.is_some()),
        }
    }

    /// `None` while calls are to be taken in or waited for.
    pub fn measure(&self, now: Seconds) -> Option<Measurement> {
        let (first, closed_at) = self.first.zip(self.closed_at)?;
        let has_ended = self.awaited == 0 && (self.own_answers > 0 || self.has_all_endings());
        let is_overtaken = self.plan.expects_late_calls
            || self.later_answers >= OVERTAKEN_BY
            || self.own_answers > self.awaited;
        let is_complete = has_ended || (is_overtaken && now - closed_at > self.wait());
        is_complete.then(|| self.summarize(self.wait(), now - first.started))
    }

    /// From the answers that there are.
    pub fn measure_now(&self) -> Measurement {
        self.summarize(f64::INFINITY, f64::INFINITY)
    }

    /// This grows as long as answers keep coming, and so cuts off only calls of quite another kind.
    fn wait(&self) -> Seconds {
        self.plan
            .min_wait
            .max(1.25 * self.durations.mean() + 6.0 * self.durations.deviation())
    }

    fn has_all_endings(&self) -> bool {
        self.samples
            .iter()
            .rev()
            .all(|sample| sample.ending.is_some())
    }

    fn summarize(&self, wait: Seconds, age: Seconds) -> Measurement {
        let has_only_long_calls = self.samples.iter().all(|sample| !sample.is_awaited);
        let mut calls: Vec<(Endpoint, Option<Seconds>)> = Vec::new();
        for sample in &self.samples {
            match sample.ending {
                Some(CallEnding::Other) => {}
                Some(CallEnding::Answered { latency })
                    if (sample.is_awaited && latency <= wait) || has_only_long_calls =>
                {
                    calls.push((sample.endpoint, Some(latency)));
                }
                _ => calls.push((sample.endpoint, None)),
            }
        }
        calls.sort_by_key(|(endpoint, _)| *endpoint);
        let mut long_calls = Vec::new();
        let mut others = Vec::new();
        for group in calls.chunk_by(|one, other| one.0 == other.0) {
            if late_share(group) >= LATE_IF_LONG {
                long_calls.extend(group.iter().map(|(endpoint, _)| *endpoint));
            } else {
                others.extend_from_slice(group);
            }
        }
        // An unfair queue makes every endpoint late, and some by chance more than others.
        if others.len() < MIN_CALLS || late_share(&others) > MAX_LATE_OF_OTHERS {
            long_calls.clear();
            others = calls;
        }
        let mut uploads: Vec<_> = self.samples.iter().map(|sample| sample.upload).collect();
        let mut in_time: Vec<_> = others.iter().filter_map(|(_, latency)| *latency).collect();
        if in_time.len() < others.len() {
            // Long polls share an endpoint with the quick calls, and a few of them happened to end early.
            let max_latency = MAX_MEDIANS * quantile(&mut in_time, 0.5).max(0.005);
            in_time.retain(|&latency| latency <= max_latency);
        }
        Measurement {
            latencies: in_time.iter().copied().collect(),
            quick_latency: quantile(&mut in_time, QUICK_SHARE),
            overtaken: (others.len() - in_time.len()) as f64,
            long_calls,
            upload: quantile(&mut uploads, 0.5),
            answers_per_second: self.answers / age.max(1e-6),
        }
    }
}

fn late_share(calls: &[(Endpoint, Option<Seconds>)]) -> f64 {
    let late = calls.iter().filter(|(_, latency)| latency.is_none());
    late.count() as f64 / calls.len() as f64
}

pub fn quantile(latencies: &mut [Seconds], share: f64) -> Seconds {
    let rank = (latencies.len() as f64 * share) as usize;
    if rank < latencies.len() {
        *latencies.select_nth_unstable_by(rank, f64::total_cmp).1
    } else {
        0.0
    }
}

impl LatencyStats {
    pub fn add(&mut self, latency: Seconds) {
        self.count += 1.0;
        self.sum += latency;
        self.sum_of_squares += latency * latency;
    }

    /// Adds `other`, after fading its own to the weight of `memory` samples.
    pub fn absorb(&mut self, other: Self, memory: f64) {
        let kept = (memory / self.count).min(1.0);
        self.count = self.count * kept + other.count;
        self.sum = self.sum * kept + other.sum;
        self.sum_of_squares = self.sum_of_squares * kept + other.sum_of_squares;
    }

    pub fn mean(&self) -> Seconds {
        (self.sum / self.count.max(1.0)).max(1e-6)
    }

    pub fn deviation(&self) -> Seconds {
        (self.sum_of_squares / self.count.max(1.0) - self.mean().powi(2))
            .max(0.0)
            .sqrt()
    }

    /// The calls that it takes to measure the mean to within this share of it.
    pub fn calls_for(&self, precision: f64) -> usize {
        (self.deviation() / self.mean() / precision)
            .powi(2)
            .clamp(12.0, 200.0) as usize
    }

    /// The standard error of the mean.
    pub fn error(&self) -> Seconds {
        self.deviation() / self.count.max(1.0).sqrt()
    }
}

impl FromIterator<Seconds> for LatencyStats {
    fn from_iter<I: IntoIterator<Item = Seconds>>(latencies: I) -> Self {
        let mut spread = Self::default();
        for latency in latencies {
            spread.add(latency);
        }
        spread
    }
}

impl Measurement {
    /// All calls, for each that goes to an endpoint that answers.
    pub fn calls_per_answer(&self) -> f64 {
        1.0 + self.long_calls.len() as f64 / self.calls().max(1.0)
    }

    /// The admissions a second, long calls among them, that the answers kept up with.
    pub fn calls_per_second(&self) -> f64 {
        self.answers_per_second * self.calls_per_answer()
    }

    pub fn overtaken_share(&self) -> f64 {
        self.overtaken / self.calls().max(1.0)
    }

    /// The calls to endpoints that answer.
    pub fn calls(&self) -> f64 {
        self.latencies.count + self.overtaken
    }
}
