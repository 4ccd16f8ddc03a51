//! The recent calls that a breaker goes by.

use std::collections::VecDeque;
use std::time::Instant;

use serde::Serialize;

use super::settings::{BreakerSettings, WindowKind};

#[derive(Clone, Copy, Debug, Default, Serialize, utoipa::ToSchema)]
#[schema(as = BreakerWindow)]
pub struct CallCounts {
    pub calls: u32,
    pub failures: u32,
    pub slow: u32,
}

#[derive(Clone, Default)]
pub struct CallWindow {
    pub total: CallCounts,
    /// The parts of `total`, oldest first: a call each, or a second each.
    parts: VecDeque<Part>,
}

#[derive(Clone)]
struct Part {
    began: Instant,
    counts: CallCounts,
}

impl Part {
    fn age_in_seconds(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.began).as_secs()
    }
}

impl CallWindow {
    pub fn add(&mut self, settings: &BreakerSettings, call: CallCounts, now: Instant) {
        self.total.add(call);
        if settings.window_kind == WindowKind::Seconds
            && let Some(last) = self.parts.back_mut()
            && last.age_in_seconds(now) == 0
        {
            last.counts.add(call);
        } else {
            self.parts.push_back(Part {
                began: now,
                counts: call,
            });
        }
    }

    pub fn evict_old_calls(&mut self, settings: &BreakerSettings, now: Instant) {
        while let Some(oldest) = self.parts.front() {
            let has_left = match settings.window_kind {
                WindowKind::Calls => self.total.calls > settings.window,
                WindowKind::Seconds => oldest.age_in_seconds(now) >= settings.window.into(),
            };
            if !has_left {
                break;
            }
            self.total.subtract(oldest.counts);
            self.parts.pop_front();
        }
    }

    pub fn has_enough_calls(&self, settings: &BreakerSettings) -> bool {
        let needed = match settings.window_kind {
            WindowKind::Calls => settings.minimum_calls.min(settings.window),
            WindowKind::Seconds => settings.minimum_calls,
        };
        self.total.calls >= needed
    }
}

impl CallCounts {
    /// If a rate that opens the breaker is reached, says which, in words.
    pub fn rate_reached(self, settings: &BreakerSettings) -> Option<String> {
        // The slack absorbs the rounding of the product.
        let reaches =
            |count: u32, rate: f64| f64::from(count) >= rate * f64::from(self.calls) - 1e-9;
        if let Some(rate) = settings.failure_rate
            && reaches(self.failures, rate)
        {
            return Some(format!(
                "{} of {} failed",
                self.failures,
                calls_in_words(self.calls)
            ));
        }
        if reaches(self.slow, settings.slow_rate) {
            let calls = calls_in_words(self.calls);
            let slow_after = settings.slow_after;
            return Some(format!("{} of {calls} took over {slow_after:?}", self.slow));
        }
        None
    }

    fn add(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.failures = self.failures.saturating_add(other.failures);
        self.slow = self.slow.saturating_add(other.slow);
    }

    fn subtract(&mut self, other: Self) {
        self.calls = self.calls.saturating_sub(other.calls);
        self.failures = self.failures.saturating_sub(other.failures);
        self.slow = self.slow.saturating_sub(other.slow);
    }
}

pub fn calls_in_words(count: u32) -> String {
    if count == 1 {
        "1 call".to_owned()
    } else {
        format!("{count} calls")
    }
}
