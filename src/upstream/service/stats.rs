//! What has been seen of one instance's calls, for metrics and the admin API. The balancer goes by `health` and `load`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use super::time::Micros;
use crate::message::{Failure, MIN_STALL, Verdict};
use crate::telemetry::PerWorker;
use crate::telemetry::histogram::CoarseHistogram;

/// So many failures among the last 16 calls make an instance flaky, whatever its last call did.
const FLAKY_FAILURES: u32 = 3;

#[derive(Default)]
pub struct CallStats {
    counts: PerWorker<CallCounts>,
    /// A bit for each of the last calls of all workers, which is set if it failed. While all succeed it is only read.
    recent: AtomicU16,
}

/// Times are zero for what has never happened.
#[derive(Default)]
pub struct CallCounts {
    pub requests: u64,
    /// Calls that count against its health.
    pub failures: u64,
    pub server_errors: u64,
    /// Calls that the client gave up on before the response's head.
    pub abandoned: u64,
    pub causes: BTreeMap<&'static str, u64>,
    /// To the response's head, or to the end of a stall.
    pub latency: CoarseHistogram,
    pub last_latency: Duration,
    pub answered_at: Micros,
    pub succeeded_at: Micros,
    /// Of the last 5xx or failed call.
    pub failed_at: Micros,
    pub flaky_at: Micros,
}

impl CallStats {
    pub fn began(&self) {
        self.counts.update(|counts| counts.requests += 1);
    }

    pub fn answered(&self, took: Micros, now: Micros) {
        let took = Duration::from_micros(took);
        self.counts.update(|counts| {
            counts.latency.observe(took);
            counts.last_latency = took;
            counts.answered_at = now;
        });
    }

    /// A pooled connection broke, and the request went again on a new one. That says nothing of the instance's
    /// health, since it may only have closed an idle connection.
    pub fn resent(&self, failure: Option<Failure>) {
        self.counts.update(|counts| {
            counts.requests += 1;
            counts.count_cause(failure);
        });
    }

    /// Without these, an instance that hangs on most calls would look as quick as its few answers.
    pub fn timed_out(&self, waited: Micros) {
        let waited = Duration::from_micros(waited);
        self.counts.update(|counts| counts.latency.observe(waited));
    }

    /// One client that tires of waiting proves little, so only several make the instance flaky.
    pub fn abandoned(&self, waited: Micros, now: Micros) {
        self.counts.update(|counts| counts.abandoned += 1);
        if Duration::from_micros(waited) >= MIN_STALL {
            self.timed_out(waited);
            self.note_recent(true, now);
        }
    }

    fn note_recent(&self, has_failed: bool, now: Micros) {
        let shifted = |recent: u16| recent << 1 | u16::from(has_failed);
        let if_changed = |recent: u16| (has_failed || recent != 0).then(|| shifted(recent));
        if let Ok(before) = self.recent.fetch_update(Relaxed, Relaxed, if_changed)
            && has_failed
            && shifted(before).count_ones() >= FLAKY_FAILURES
        {
            self.counts.update(|counts| counts.flaky_at = now);
        }
    }

    pub fn ended(&self, verdict: Verdict, counts_against_health: bool, now: Micros) {
        let (is_server_error, failure) = match verdict {
            Verdict::Answered(status) => (status.is_server_error(), None),
            Verdict::Failed(failure) => (false, Some(failure)),
            Verdict::Unknown => return,
        };
        let has_failed = counts_against_health || is_server_error;
        self.note_recent(has_failed, now);
        self.counts.update(|counts| {
            if !has_failed {
                counts.succeeded_at = now;
                return;
            }
            counts.failed_at = now;
            counts.failures += u64::from(counts_against_health);
            counts.server_errors += u64::from(is_server_error);
            counts.count_cause(failure);
        });
    }

    /// The sum over all workers.
    pub fn read(&self) -> CallCounts {
        let mut sum = CallCounts::default();
        self.counts.for_each(|part| sum.add(part));
        sum
    }
}

impl CallCounts {
    fn count_cause(&mut self, failure: Option<Failure>) {
        if let Some(cause) = failure.and_then(Failure::cause) {
            *self.causes.entry(cause.name()).or_default() += 1;
        }
    }

    fn add(&mut self, part: &Self) {
        self.requests += part.requests;
        self.failures += part.failures;
        self.server_errors += part.server_errors;
        self.abandoned += part.abandoned;
        for (cause, count) in &part.causes {
            *self.causes.entry(cause).or_default() += count;
        }
        self.latency.add(&part.latency);
        if part.answered_at > self.answered_at {
            self.answered_at = part.answered_at;
            self.last_latency = part.last_latency;
        }
        self.succeeded_at = self.succeeded_at.max(part.succeeded_at);
        self.failed_at = self.failed_at.max(part.failed_at);
        self.flaky_at = self.flaky_at.max(part.flaky_at);
    }
}
