//! The endpoints that behave unlike the rest of their upstream: those whose calls are long, those that hang, and those
//! that stand outside its queue.

use std::collections::BTreeMap;

use super::call::{Endpoint, Seconds};

/// An endpoint hangs once this many calls in a row have timed out, over at least this long.
const MIN_TIMEOUTS: u32 = 10;
const MIN_HANG: Seconds = 1.0;
/// A long poll may be answered at once by chance, but not this often in a row.
const QUICK_ANSWERS: u8 = 4;
const SLOWEST_MEMORY: Seconds = 5.0;
/// How long an endpoint's last answer speaks for it.
const CALM_MEMORY: Seconds = 1.5;
const BYSTANDER_MEMORY: Seconds = 15.0;
/// Timeouts are forgotten this long after another could have come.
const HANG_MEMORY: Seconds = 5.0;

/// An endpoint's slowest answer. It is forgotten after a few seconds in which none has come near it.
#[derive(Clone, Copy, Default)]
struct Slowest {
    latency: Seconds,
    seen_at: Seconds,
    valid_until: Seconds,
}

pub struct Endpoints {
    slowest: [Slowest; Endpoint::COUNT],
    /// For each that is long: the quick answers in a row that would show otherwise.
    long: [u8; Endpoint::COUNT],
    /// Those that have timed out since their last answer.
    timing_out: BTreeMap<Endpoint, Timeouts>,
}

impl Default for Endpoints {
    fn default() -> Self {
        Self {
            slowest: [Slowest::default(); Endpoint::COUNT],
            long: [0; Endpoint::COUNT],
            timing_out: BTreeMap::new(),
        }
    }
}

struct Timeouts {
    count: u32,
    first: Seconds,
    last: Seconds,
    forget_at: Seconds,
    next_trial: Seconds,
}

impl Timeouts {
    fn is_hanging(&self, now: Seconds) -> bool {
        self.count >= MIN_TIMEOUTS && self.last - self.first >= MIN_HANG && now < self.forget_at
    }
}

impl Endpoints {
    /// Whether its calls went on while those to other endpoints were answered.
    pub fn is_long(&self, endpoint: Endpoint) -> bool {
        self.long[endpoint.index()] > 0
    }

    pub fn set_long(&mut self, endpoint: Endpoint) {
        self.long[endpoint.index()] = QUICK_ANSWERS;
    }

    pub fn forget_long(&mut self) {
        self.long.fill(0);
    }

    /// An answer that came while the upstream had a queue says more, and for longer.
    pub fn note_latency(
        &mut self,
        endpoint: Endpoint,
        latency: Seconds,
        has_queue: bool,
        now: Seconds,
    ) {
        let slowest = &mut self.slowest[endpoint.index()];
        if now - slowest.seen_at > SLOWEST_MEMORY {
            slowest.latency = 0.0;
        }
        if latency > slowest.latency / 4.0 {
            slowest.latency = slowest.latency.max(latency);
            slowest.seen_at = now;
        }
        let memory = if has_queue {
            BYSTANDER_MEMORY
        } else {
            CALM_MEMORY
        };
        slowest.valid_until = now + memory;
    }

    /// Whether it answers so much faster than the calls that queue that it cannot be in their queue.
    pub fn is_bystander(&self, endpoint: Endpoint, queue_latency: Seconds, now: Seconds) -> bool {
        let slowest = self.slowest[endpoint.index()];
        now < slowest.valid_until
            && slowest.latency < queue_latency / 4.0
            && !self.is_long(endpoint)
    }

    pub fn note_answer(&mut self, endpoint: Endpoint, is_quick: bool) {
        if self.is_long(endpoint) {
            let needed = &mut self.long[endpoint.index()];
            *needed = if is_quick { *needed - 1 } else { QUICK_ANSWERS };
        }
        self.timing_out.remove(&endpoint);
    }

    pub fn note_timeout(&mut self, endpoint: Endpoint, waited: Seconds, now: Seconds) {
        let fresh = || Timeouts {
            count: 0,
            first: now,
            last: now,
            forget_at: now,
            next_trial: now,
        };
        let timeouts = self.timing_out.entry(endpoint).or_insert_with(fresh);
        if now > timeouts.forget_at {
            *timeouts = fresh();
        }
        timeouts.count = timeouts.count.saturating_add(1);
        timeouts.last = now;
        timeouts.forget_at = now + waited + HANG_MEMORY;
    }

    /// An endpoint that hangs gets a few calls a second, the first answer to which frees it.
    pub fn admits(&mut self, endpoint: Endpoint, trials_per_second: f64, now: Seconds) -> bool {
        let Some(timeouts) = self
            .timing_out
            .get_mut(&endpoint)
            .filter(|timeouts| timeouts.is_hanging(now))
        else {
            return true;
        };
        let is_due = now >= timeouts.next_trial;
        if is_due {
            timeouts.next_trial = now + 1.0 / trials_per_second;
        }
        is_due
    }

    /// Whether an endpoint hangs whose timeouts began after `time`.
    pub fn has_hung_since(&self, time: Seconds, now: Seconds) -> bool {
        self.timing_out
            .values()
            .any(|timeouts| timeouts.is_hanging(now) && timeouts.first >= time)
    }
}
