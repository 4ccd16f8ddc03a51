//! What the upstream did in a stretch of time. Times are seconds.

/// Enough to find the fast end of the latencies.
const KEPT_LATENCIES: usize = 256;

#[derive(Default)]
pub struct Window {
    pub began: f64,
    pub admitted: f64,
    pub shed: f64,
    pub timeouts: f64,
    /// Calls that were timed, timeouts included.
    pub samples: f64,
    /// Requests in flight, summed over time.
    pub occupancy: f64,
    sum: f64,
    sum_of_squares: f64,
    latencies: Vec<f64>,
}

impl Window {
    pub fn starting(now: f64) -> Self {
        Self { began: now, ..Self::default() }
    }

    pub fn add(&mut self, latency: f64) {
        self.samples += 1.0;
        self.sum += latency;
        self.sum_of_squares += latency * latency;
        if self.latencies.len() < KEPT_LATENCIES {
            self.latencies.push(latency);
        }
    }

    pub fn mean(&self) -> f64 {
        (self.sum / self.samples.max(1.0)).max(1e-6)
    }

    /// The standard error of the mean.
    pub fn error(&self) -> f64 {
        ((self.sum_of_squares / self.samples - self.mean().powi(2)).max(0.0) / self.samples).sqrt()
    }

    /// The fifth percentile. A queue delays even the fastest calls, and a greater share of slow endpoints does not.
    pub fn fastest(&mut self) -> f64 {
        let rank = self.latencies.len() / 20;
        if self.latencies.is_empty() { 0.0 } else { *self.latencies.select_nth_unstable_by(rank, f64::total_cmp).1 }
    }
}
