//! When a limiter admitted requests.

use std::time::Instant;

/// A stretch of time, such as from a request to its response.
#[derive(Clone, Copy)]
pub struct Span {
    pub from: Instant,
    pub to: Instant,
}

impl Span {
    pub fn since(from: Instant) -> Self {
        let to = Instant::now();
        Self { from, to }
    }
}

/// Of one client, so they are in order. Each was decided somewhere within its span.
#[derive(Default)]
pub struct Admissions(pub Vec<Span>);

impl Admissions {
    pub fn record(&mut self, request: impl FnOnce() -> u16) {
        let sent = Instant::now();
        if request() == 200 {
            self.0.push(Span::since(sent));
        }
    }

    /// The most by which any stretch passed this many a second.
    pub fn worst_excess(&self, rate: f64) -> f64 {
        let mut lowest = f64::MAX;
        let mut worst = 0.0_f64;
        for (before, span) in self.0.iter().enumerate() {
            let due = |time: Instant| rate * (time - self.0[0].from).as_secs_f64();
            lowest = lowest.min(before as f64 - due(span.from));
            worst = worst.max(before as f64 + 1.0 - due(span.to) - lowest);
        }
        worst
    }
}
