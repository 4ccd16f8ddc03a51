//! Notices an overload whose queue outgrew the timeouts before there were slow answers to show it: the answers stop,
//! and far more calls arrive than were being answered. In a hang, they arrive as before.

use std::collections::VecDeque;

use super::call::Seconds;

/// The answers that the upstream's last pace is taken from.
const ANSWERS: usize = 10;
const MIN_TIMEOUTS: u32 = 6;
/// In the times between those answers.
const MIN_SILENCE: f64 = 6.0;
const MIN_OVERLOAD: f64 = 2.0;

#[derive(Default)]
pub struct Collapse {
    answered_at: VecDeque<Seconds>,
    /// Since the last answer.
    admitted: f64,
    timeouts: u32,
}

impl Collapse {
    pub fn admit(&mut self) {
        self.admitted += 1.0;
    }

    pub fn answer(&mut self, now: Seconds) {
        if self.answered_at.len() == ANSWERS {
            self.answered_at.pop_front();
        }
        self.answered_at.push_back(now);
        self.admitted = 0.0;
        self.timeouts = 0;
    }

    /// Returns the upstream's capacity if it has collapsed.
    pub fn timeout(&mut self, waited: Seconds, now: Seconds) -> Option<f64> {
        self.timeouts = self.timeouts.saturating_add(1);
        let first = self.answered_at.front()?;
        let last = self.answered_at.get(ANSWERS - 1)?;
        let capacity = (ANSWERS - 1) as f64 / (last - first).max(1e-6);
        let silence = now - last;
        let is_silent =
            self.timeouts >= MIN_TIMEOUTS && silence > (MIN_SILENCE / capacity).max(waited / 4.0);
        let is_overloaded = self.admitted > MIN_OVERLOAD * capacity * silence;
        // After an idle time, the last answers say nothing of what the upstream can do.
        (is_silent && is_overloaded && silence < 2.0 * waited).then_some(capacity)
    }
}
