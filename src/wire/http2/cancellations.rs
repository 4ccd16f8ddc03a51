//! A bound on the streams that one client cancels before their answer.
//!
//! A reset frees its stream at once while the upstream works on, which would lift the cap on streams. Past the
//! bound new streams are refused. Those that are open go on, so no healthy call is ever cut.

use std::time::Instant;

const BURST: f64 = 1000.0;
const PER_SECOND: f64 = 100.0;

pub struct Cancellations {
    debt: f64,
    at: Instant,
}

impl Cancellations {
    pub fn new(now: Instant) -> Self {
        Self { debt: 0.0, at: now }
    }

    pub fn add(&mut self, now: Instant) {
        self.debt = self.debt_at(now) + 1.0;
        self.at = now;
    }

    pub fn are_too_many(&self, now: Instant) -> bool {
        self.debt_at(now) >= BURST
    }

    fn debt_at(&self, now: Instant) -> f64 {
        (self.debt - PER_SECOND * now.saturating_duration_since(self.at).as_secs_f64()).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_is_forgiven_with_time() {
        let start = Instant::now();
        let mut cancellations = Cancellations::new(start);
        for _ in 0..1050 {
            cancellations.add(start);
        }
        assert!(cancellations.are_too_many(start + Duration::from_millis(400)));
        assert!(!cancellations.are_too_many(start + Duration::from_millis(600)));
    }
}
