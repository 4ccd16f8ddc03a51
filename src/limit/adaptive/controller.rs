//! Finds the concurrency at which an upstream is busy but not queueing. Times are seconds.
//!
//! It watches, and limits nothing, until there is a standing queue: latency well above the baseline, the fastest
//! calls delayed too, and a backlog that is not draining. Then it holds concurrency where latency is 1.5 times
//! the baseline. While it sheds anyway, it now and then probes: it halves concurrency for as long as latency
//! follows it down, and takes what remains as the baseline. So lasting overload never becomes the norm, and an
//! upstream that has simply become slower is soon left alone.

use super::window::Window;

/// Multiples of the baseline: where a queue is suspected, and what limiting aims for.
const SUSPECT: f64 = 2.5;
const GOAL: f64 = 1.5;
/// Delays under this are noise on a fast upstream.
const JITTER: f64 = 0.005;
const FEWEST_SAMPLES: f64 = 16.0;
/// The samples that the usual latency is averaged over.
const MEMORY: f64 = 200.0;
/// Under this share of requests shed, the limit may itself be the cause.
const BARELY_OVER: f64 = 0.15;
/// The windows between probes.
const PROBE_EVERY: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub floor: f64,
    pub ceiling: f64,
    pub latency_target: Option<f64>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { floor: 2.0, ceiling: 100_000.0, latency_target: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Answered,
    TimedOut,
    /// The client left. The time that it waited counts if it was long.
    Abandoned,
    /// A quick failure says nothing about capacity.
    Failed,
}

#[derive(Default)]
pub struct Controller {
    in_flight: f64,
    last_change: f64,
    window: Window,
    /// The mean latency of the last window, and the share of it that is over the goal.
    latency: f64,
    excess: f64,
    normal: Option<Normal>,
    suspicion: Option<Suspicion>,
    limiting: Option<Limiting>,
}

/// The upstream's latency without a queue.
#[derive(Clone, Copy)]
struct Normal {
    /// The lowest that `usual` has been, so that a slow rise in load cannot carry it up.
    baseline: f64,
    usual: f64,
    fastest: f64,
    samples: f64,
    /// Seen for long, or found by a probe. What a node measures as it starts under overload is mostly queue.
    is_proven: bool,
}

/// A run of slow windows.
#[derive(Clone, Copy)]
struct Suspicion {
    since: f64,
    in_flight: f64,
    admitted: f64,
    windows: u32,
    /// Those in which the fastest calls were delayed too.
    delayed_windows: u32,
    /// Answers a second in the run before this one, if the backlog grew in it.
    growing_at: Option<f64>,
}

#[derive(Default)]
struct Limiting {
    limit: f64,
    /// After a cut, measuring waits for the requests from before it.
    settling: Option<Settling>,
    /// While probing: the latency before the last cut.
    probing_from: Option<f64>,
    /// Answers a second before the probe began.
    capacity: f64,
    until_probe: u32,
    is_timing_out: bool,
    /// When the present half second began, and the requests admitted and shed in it.
    demand: (f64, f64, f64),
    is_barely_over: bool,
}

#[derive(Clone, Copy)]
struct Settling {
    /// When the backlog had drained to the limit, and how many requests from before then remain.
    drained: Option<(f64, f64)>,
}

impl Controller {
    pub fn admit(&mut self, bounds: Bounds, now: f64) -> bool {
        let has_room = self.in_flight < self.limit(bounds);
        if has_room {
            self.count(1.0, now);
        }
        *(if has_room { &mut self.window.admitted } else { &mut self.window.shed }) += 1.0;
        has_room
    }

    pub fn finish(&mut self, bounds: Bounds, started: f64, ending: Ending, now: f64) {
        self.count(-1.0, now);
        let latency = now - started;
        let is_telling = match ending {
            Ending::Answered | Ending::TimedOut => true,
            Ending::Abandoned => self.normal.is_some_and(|normal| latency > normal.suspect(bounds)),
            Ending::Failed => false,
        };
        if self.is_settling(started, now) || !is_telling {
            return;
        }
        self.window.add(latency);
        self.window.timeouts += f64::from(u8::from(ending == Ending::TimedOut));
        if self.window_is_complete(now) {
            let mut window = std::mem::replace(&mut self.window, Window::starting(now));
            self.latency = window.mean();
            self.judge(bounds, &mut window, now);
        }
    }

    pub fn limit(&self, bounds: Bounds) -> f64 {
        self.limiting
            .as_ref()
            .map_or(bounds.ceiling, |limiting| limiting.limit.round().max(bounds.floor).min(bounds.ceiling))
    }

    pub fn health(&self) -> f64 {
        1.0 - self.excess
    }

    pub fn readings(&self, bounds: Bounds) -> [(&'static str, f64); 4] {
        let baseline = self.normal.map_or(0.0, |normal| normal.baseline);
        [
            ("limit", self.limit(bounds)),
            ("in_flight", self.in_flight),
            ("latency_seconds", self.latency),
            ("baseline_seconds", baseline),
        ]
    }

    fn count(&mut self, change: f64, now: f64) {
        self.window.occupancy += self.in_flight * (now - self.last_change).max(0.0);
        (self.in_flight, self.last_change) = (self.in_flight + change, now);
    }

    fn is_settling(&mut self, started: f64, now: f64) -> bool {
        let Some(limiting) = &mut self.limiting else { return false };
        let Some(settling) = &mut limiting.settling else { return false };
        match &mut settling.drained {
            None if self.in_flight <= limiting.limit.ceil() => settling.drained = Some((now, self.in_flight)),
            None => {}
            Some((at, remaining)) => *remaining -= f64::from(u8::from(started < *at)),
        }
        if settling.drained.is_some_and(|(at, remaining)| remaining <= 0.0 || now - at > (3.0 * self.latency).max(0.5))
        {
            (limiting.settling, self.window) = (None, Window::starting(now));
        }
        true
    }

    fn window_is_complete(&self, now: f64) -> bool {
        let (window, elapsed) = (&self.window, now - self.window.began);
        match &self.limiting {
            None => {
                let usual = self.normal.map_or(0.0, |normal| normal.usual);
                (window.samples >= FEWEST_SAMPLES && elapsed >= (usual / 4.0).max(0.02))
                    || (window.samples >= 4.0 && elapsed > 10.0)
            }
            Some(limiting) => {
                // Far under the goal, a rough figure is enough to raise the limit.
                let is_roomy = limiting.probing_from.is_none()
                    && self.normal.is_some_and(|normal| window.mean() < 1.15 * normal.baseline);
                let precision = if is_roomy { 0.12 } else { 0.06 };
                let is_precise = window.samples >= limiting.limit.clamp(2.0, FEWEST_SAMPLES)
                    && window.error() < precision * window.mean();
                elapsed >= window.mean().max(0.05) && (is_precise || elapsed >= (4.0 * window.mean()).max(1.0))
            }
        }
    }

    fn judge(&mut self, bounds: Bounds, window: &mut Window, now: f64) {
        let concurrency = window.occupancy / (now - window.began).max(1e-6);
        if window.timeouts * 2.0 >= window.samples {
            self.limiting = Some(Limiting { limit: bounds.floor, is_timing_out: true, ..Limiting::default() });
            (self.excess, self.suspicion) = (1.0, None);
            return;
        }
        let measured = Normal::of(window);
        let normal = self.normal.get_or_insert(measured);
        let is_slow = window.mean() - window.error() > normal.suspect(bounds);
        self.excess = if is_slow { 1.0 - normal.goal(bounds) / window.mean() } else { 0.0 };
        if let Some(limiting) = &mut self.limiting {
            if !limiting.adjust(bounds, normal, window, concurrency, now) {
                self.limiting = None;
            }
        } else if !is_slow {
            normal.learn(measured);
            self.suspicion = None;
        } else {
            let is_delayed = measured.fastest - normal.fastest > 0.4 * (window.mean() - normal.baseline)
                || bounds.latency_target.is_some();
            let suspicion = self.suspicion.get_or_insert(Suspicion::new(now, self.in_flight, None));
            let (limit, probing_from) = match suspicion.verdict(window, self.in_flight, is_delayed, now) {
                Verdict::Unsure => return,
                Verdict::SlowerMix => {
                    (*normal, self.suspicion) = (measured, None);
                    return;
                }
                Verdict::Overrun { answers_a_second } => {
                    // The first answers after a start are the quickest ones, so their mean may be far too low.
                    let latency = if normal.is_proven { normal.usual * GOAL } else { window.mean() };
                    (answers_a_second * latency, None)
                }
                Verdict::Queue => (concurrency / 2.0, Some(window.mean())),
            };
            let (limit, settling) = (limit.max(bounds.floor), Some(Settling { drained: None }));
            self.limiting =
                Some(Limiting { limit, settling, probing_from, demand: (now, 0.0, 0.0), ..Limiting::default() });
            self.suspicion = None;
        }
    }
}

impl Normal {
    fn of(window: &mut Window) -> Self {
        let mean = window.mean();
        Self { baseline: mean, usual: mean, fastest: window.fastest(), samples: window.samples, is_proven: false }
    }

    fn learn(&mut self, measured: Self) {
        let weight = measured.samples / (self.samples.min(MEMORY) + measured.samples);
        self.usual += (measured.usual - self.usual) * weight;
        self.fastest = (self.fastest + (measured.fastest - self.fastest) * weight).min(self.baseline);
        self.baseline = if self.samples < MEMORY { self.usual } else { self.baseline.min(self.usual) };
        self.samples += measured.samples;
        self.is_proven |= self.samples > 5.0 * MEMORY;
    }

    fn suspect(&self, bounds: Bounds) -> f64 {
        bounds
            .latency_target
            .map_or((self.baseline * SUSPECT).max(self.baseline + JITTER), |target| target.max(self.baseline * 1.3))
    }

    fn goal(&self, bounds: Bounds) -> f64 {
        bounds.latency_target.map_or((self.baseline * GOAL).max(self.baseline + JITTER / 5.0), |target| {
            (target * 0.9).max(self.baseline * 1.1)
        })
    }
}

enum Verdict {
    Unsure,
    /// More of the calls are to slow endpoints.
    SlowerMix,
    /// Requests arrive clearly faster than they are answered.
    Overrun {
        answers_a_second: f64,
    },
    /// The backlog is steady: a queue, or an upstream that has become slower. A cut will tell.
    Queue,
}

impl Suspicion {
    fn new(now: f64, in_flight: f64, growing_at: Option<f64>) -> Self {
        Self { since: now, in_flight, admitted: 0.0, windows: 0, delayed_windows: 0, growing_at }
    }

    fn verdict(&mut self, window: &Window, in_flight: f64, is_delayed: bool, now: f64) -> Verdict {
        if now <= self.since {
            return Verdict::Unsure;
        }
        (self.admitted, self.windows) = (self.admitted + window.admitted, self.windows + 1);
        self.delayed_windows += u32::from(is_delayed);
        let is_delayed = self.windows >= 3 && 4 * self.delayed_windows >= 3 * self.windows;
        let growth = in_flight - self.in_flight;
        let answered = self.admitted - growth;
        let answers_a_second = answered / (now - self.since);
        // Four deviations of the difference between two counts of random arrivals.
        let is_growing = growth > (4.0 * (self.admitted + answered).sqrt()).max(0.2 * answered);
        if is_growing && is_delayed {
            return Verdict::Overrun { answers_a_second };
        }
        if now - self.since < 1.0 || self.windows < 3 {
            return Verdict::Unsure;
        }
        let last = std::mem::replace(self, Self::new(now, in_flight, is_growing.then_some(answers_a_second)));
        match () {
            // While slow calls merely fill the pipe, answers come ever faster. Behind a queue they do not.
            () if is_growing && last.growing_at.is_some_and(|rate| answers_a_second < 1.05 * rate) => {
                Verdict::Overrun { answers_a_second }
            }
            () if is_growing || in_flight < 0.95 * last.in_flight => Verdict::Unsure,
            () if is_delayed => Verdict::Queue,
            () => Verdict::SlowerMix,
        }
    }
}

impl Limiting {
    /// Returns whether to go on limiting.
    fn adjust(&mut self, bounds: Bounds, normal: &mut Normal, window: &mut Window, concurrency: f64, now: f64) -> bool {
        let latency = window.mean();
        if self.is_timing_out || !self.is_needed(window, latency <= normal.suspect(bounds), now) {
            return false;
        }
        let goal = |normal: &Normal| if self.is_barely_over { normal.suspect(bounds) } else { normal.goal(bounds) };
        // By Little's law. It leads the measured latency while a raised limit is filling up.
        let expected = latency.max(window.occupancy / window.samples);
        let is_faster = latency + 3.0 * window.error() < 0.9 * normal.baseline;
        let (has_found_baseline, should_probe) = match self.probing_from {
            Some(before) => {
                let could_be_lower = latency > 1.15 * normal.baseline || !normal.is_proven;
                let is_still_queueing = latency < 0.75 * before && could_be_lower && self.limit > bounds.floor;
                (!is_still_queueing, is_still_queueing || is_faster)
            }
            None => {
                let is_due = self.until_probe == 0
                    && window.shed > BARELY_OVER * (window.admitted + window.shed)
                    && !self.is_barely_over
                    && (bounds.latency_target.is_none() || !normal.is_proven);
                (
                    is_faster,
                    latency - window.error() > 1.3 * goal(normal) || (is_due && latency > 1.3 * normal.baseline),
                )
            }
        };
        if has_found_baseline {
            *normal = Normal { samples: MEMORY, is_proven: true, ..Normal::of(window) };
        }
        let limit = match (should_probe, latency <= goal(normal)) {
            (true, _) if !normal.is_proven => (concurrency / 2.0).floor(),
            (true, _) => (concurrency * (0.8 * normal.baseline / latency).max(0.5)).floor(),
            (false, _) if self.probing_from.is_some() => self.capacity.max(concurrency / latency) * goal(normal),
            (false, true) if window.shed > 0.0 => self.limit * (goal(normal) / expected).max(1.0),
            (false, true) => (concurrency * goal(normal) / latency).max(self.limit),
            (false, false) => concurrency * goal(normal) / latency,
        };
        self.limit = limit.max(bounds.floor);
        if self.probing_from.is_none() {
            self.capacity = concurrency / latency;
        }
        self.probing_from = should_probe.then_some(expected);
        self.until_probe = if should_probe { PROBE_EVERY } else { self.until_probe.saturating_sub(1) };
        self.settling =
            (should_probe || (self.limit / concurrency - 1.0).abs() > 0.15).then_some(Settling { drained: None });
        true
    }

    /// Bursts under capacity get shed too by a tight limit, so the limit loosens, and then lifts, as shedding falls.
    fn is_needed(&mut self, window: &Window, is_healthy: bool, now: f64) -> bool {
        let (since, admitted, shed) = (self.demand.0, self.demand.1 + window.admitted, self.demand.2 + window.shed);
        if now - since < 0.5 {
            self.demand = (since, admitted, shed);
            return true;
        }
        let shed_share = shed / (admitted + shed).max(1.0);
        (self.demand, self.is_barely_over) = ((now, 0.0, 0.0), shed_share < BARELY_OVER);
        shed_share >= 0.03 || !is_healthy
    }
}
