//! The state that drains the upstream's queue, to measure its latency without one.
//!
//! It sets a rate and not a concurrency. So it needs no idea of which calls in flight are queued and which are merely
//! long, and some calls are admitted however deep the backlog is.

use super::baseline::Baseline;
use super::call::{Bounds, Seconds};
use super::window::{Measurement, WindowPlan};

/// Shares of the upstream's capacity: while a backlog is known to be there, and afterwards.
const DRAINING_PACE: f64 = 0.25;
const MEASURING_PACE: f64 = 0.5;
/// Latency has fallen if it is under this share of what it was.
const FALL: f64 = 0.75;
/// How closely the baseline is measured.
const PRECISION: f64 = 0.13;
/// A probe may take this many windows, besides those in which a backlog plainly drains.
const MAX_DOUBTFUL_WINDOWS: u32 = 5;
/// An upstream that answers this many times its supposed capacity was not full.
const MORE_ROOM: f64 = 1.7;
/// Unless even its quick calls take this long.
const DEEP_QUEUE: Seconds = 0.5;
/// Calls may bunch up by this much, since timers are no finer.
const MAX_BUNCHING: Seconds = 0.004;

pub struct Probe {
    /// Calls a second: those that fill the upstream, and those that are admitted.
    pub capacity: f64,
    pub pace: f64,
    reason: ProbeReason,
    next_call: Seconds,
    /// Before this, the lighter load cannot show.
    measures_from: Seconds,
    is_first_window: bool,
    doubtful_windows: u32,
    /// Set once a window has been too small for how much latency varies.
    min_calls: usize,
    /// Latencies: the last that was seen, and the highest.
    last: Option<Seconds>,
    peak: Seconds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ProbeReason {
    /// Calls are piling up, so the answers so far have understated the backlog.
    Overrun,
    /// They have been taking this long.
    Slow(Seconds),
    /// Of so many calls, this share got no answer while later ones did.
    Starving {
        share: f64,
        calls: f64,
    },
    /// Under a limit, at this latency, the baseline may have risen, or it may have fallen.
    MaybeSlower(Seconds),
    MaybeFaster(Seconds),
}

pub enum ProbeFinding {
    Unsure,
    Queue,
    /// An unfair queue has shown itself, and needs no more proof.
    UnfairQueue,
    NoQueue,
}

impl Probe {
    pub fn new(reason: ProbeReason, capacity: f64, now: Seconds) -> Self {
        let (share, delay, last) = match reason {
            ProbeReason::Overrun | ProbeReason::Starving { .. } => (DRAINING_PACE, 0.0, None),
            ProbeReason::Slow(latency) => (DRAINING_PACE, 0.6 * latency, Some(latency)),
            ProbeReason::MaybeSlower(latency) | ProbeReason::MaybeFaster(latency) => {
                (MEASURING_PACE, 1.5 * latency, Some(latency))
            }
        };
        Self {
            capacity,
            pace: share * capacity,
            reason,
            next_call: now,
            measures_from: now + delay,
            is_first_window: true,
            doubtful_windows: 0,
            min_calls: 0,
            last,
            peak: last.unwrap_or(0.0),
        }
    }

    pub fn admits(&mut self, now: Seconds) -> bool {
        let is_due = now >= self.next_call;
        if is_due {
            let interval = 1.0 / self.pace.max(1.0);
            self.next_call = self.next_call.max(now - MAX_BUNCHING.max(interval / 2.0)) + interval;
        }
        is_due
    }

    pub fn has_seen_latency_fall(&self) -> bool {
        self.last.is_some_and(|last| last < FALL * self.peak)
    }

    pub fn plan(&self, baseline: &Baseline, bounds: Bounds, now: Seconds) -> WindowPlan {
        let is_draining = self.is_first_window
            && matches!(self.reason, ProbeReason::Overrun | ProbeReason::Slow(_));
        let (calls, max_span) = match self.reason {
            ProbeReason::Starving { share, .. } => ((10.0 / share) as usize, 1.5),
            _ if is_draining => (baseline.calls_for(0.2), 0.3),
            _ => (baseline.calls_for(PRECISION).max(self.min_calls), 0.6),
        };
        WindowPlan {
            opens_at: self.measures_from.max(now),
            calls,
            min_span: 0.02,
            max_span: f64::max(max_span, 2.0 * baseline.latency),
            min_wait: baseline.horizon(bounds),
            expects_late_calls: matches!(self.reason, ProbeReason::Starving { .. }),
        }
    }

    pub fn judge(
        &mut self,
        measured: &Measurement,
        baseline: &mut Baseline,
        bounds: Bounds,
    ) -> ProbeFinding {
        let has_shown_more_room = measured.calls_per_second() > MORE_ROOM * self.capacity;
        match self.reason {
            ProbeReason::Overrun if has_shown_more_room && measured.quick_latency > DEEP_QUEUE => {
                self.capacity = measured.calls_per_second();
                self.judge_latency(measured, baseline, bounds)
            }
            ProbeReason::Overrun | ProbeReason::Starving { .. } if has_shown_more_room => {
                ProbeFinding::NoQueue
            }
            ProbeReason::Starving { share, calls } => {
                self.judge_starving(share, calls, measured, baseline, bounds)
            }
            _ if measured.latencies.count == 0.0 => ProbeFinding::Unsure,
            _ => self.judge_latency(measured, baseline, bounds),
        }
    }

    /// Whether the upstream answers far more than it is sent.
    fn finds_backlog(&self, measured: &Measurement) -> bool {
        measured.calls_per_second() > self.pace + 0.4 * (self.capacity - self.pace)
    }

    /// Under a light load an unfair queue works off its old calls and answers the new. Long polls stay as they were.
    fn judge_starving(
        &mut self,
        share: f64,
        calls: f64,
        measured: &Measurement,
        baseline: &mut Baseline,
        bounds: Bounds,
    ) -> ProbeFinding {
        let usual = baseline.overtaken_share();
        let has_backlog = measured.calls_per_second() > 0.8 * self.capacity;
        let remaining = (measured.overtaken_share() - usual) / (share - usual);
        if has_backlog
            && remaining < 0.5
            && measured.latencies.mean() < 2.0 * baseline.suspect(bounds)
        {
            return ProbeFinding::UnfairQueue;
        }
        self.doubtful_windows += 1;
        if has_backlog && remaining < 0.8 && self.doubtful_windows < MAX_DOUBTFUL_WINDOWS {
            return ProbeFinding::Unsure;
        }
        baseline.accept_overtaken(share, calls);
        ProbeFinding::NoQueue
    }

    /// Once latency has stopped falling, it is the new baseline.
    fn judge_latency(
        &mut self,
        measured: &Measurement,
        baseline: &mut Baseline,
        bounds: Bounds,
    ) -> ProbeFinding {
        let latency = measured.latencies.mean();
        let error = measured.latencies.error();
        let last = self.last.replace(latency).unwrap_or(f64::INFINITY);
        let is_first = self.is_first_window;
        self.is_first_window = false;
        self.peak = self.peak.max(latency);
        let has_fallen = latency < FALL * self.peak;
        let is_falling = latency + error < FALL * last;
        let is_rising = FALL * (latency - 2.0 * error) > last;
        let is_starving = measured.overtaken_share() > baseline.overtaken_share() + 0.15;
        let is_delayed = latency - error > baseline.goal(bounds) || is_starving;
        let has_backlog = self.finds_backlog(measured);
        let is_keeping_up = measured.calls_per_second() > 0.8 * self.pace;
        self.pace = MEASURING_PACE * self.capacity;

        if matches!(self.reason, ProbeReason::Slow(_)) && !has_fallen {
            baseline.replace_latency(measured);
            return ProbeFinding::NoQueue;
        }
        if is_delayed && has_backlog && measured.overtaken > 0.0 {
            // Only the lucky calls were timed, so there is nothing to compare the next window with.
            self.last = None;
            self.pace = DRAINING_PACE * self.capacity;
            return ProbeFinding::Unsure;
        }
        if is_delayed && has_backlog && is_falling {
            return ProbeFinding::Unsure;
        }
        self.doubtful_windows += 1;
        let has_windows_left = self.doubtful_windows < MAX_DOUBTFUL_WINDOWS;
        if is_delayed && is_rising && has_windows_left && !is_keeping_up {
            // Capacity has fallen so far that even this pace fills the upstream.
            self.capacity = measured.calls_per_second();
            self.pace = MEASURING_PACE * self.capacity;
            return ProbeFinding::Unsure;
        }
        if is_delayed && has_backlog && has_windows_left {
            return ProbeFinding::Unsure;
        }
        if is_delayed && is_rising && !is_first {
            // Latency is moving for reasons of its own.
            return ProbeFinding::NoQueue;
        }
        if !has_backlog && !is_falling && baseline.starved_share(measured) > 0.0 {
            baseline.accept_overtaken(measured.overtaken_share(), measured.calls());
        }
        let is_no_faster =
            matches!(self.reason, ProbeReason::MaybeFaster(_)) && latency > baseline.latency;
        if is_no_faster || baseline.agrees_with(measured) {
            return ProbeFinding::Queue;
        }
        let is_rough =
            error > 0.15 * latency && measured.latencies.count < 24.0 && self.min_calls == 0;
        if is_rough {
            self.min_calls = measured.latencies.calls_for(PRECISION);
        }
        if has_windows_left && (is_falling || is_rising || is_rough) {
            return ProbeFinding::Unsure;
        }
        let is_only_slower = self.reason == ProbeReason::Overrun
            && !has_fallen
            && latency > baseline.suspect(bounds);
        baseline.replace_latency(measured);
        if is_only_slower {
            ProbeFinding::NoQueue
        } else {
            ProbeFinding::Queue
        }
    }
}
