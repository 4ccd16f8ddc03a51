//! Histograms of latency: a fine one for routes, and a coarse one for instances, of which there may be thousands.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Each is at most a tenth above the one before, so the middle of a bucket is within 5% of all that is in it.
const STEPS_OF_DECADE: [u32; 27] = [
    110, 120, 130, 140, 150, 165, 180, 195, 210, 230, 250, 275, 300, 330, 360, 390, 425, 460, 500,
    550, 600, 660, 720, 780, 850, 920, 1000,
];
/// From 0.1 ms to 100 s.
const DECADES: usize = 6;
const FINE_COUNT: usize = 1 + DECADES * STEPS_OF_DECADE.len();

/// The upper ends of buckets, in microseconds.
pub const FINE_BOUNDS: [u32; FINE_COUNT] = {
    let mut bounds = [100; FINE_COUNT];
    let mut at = 0;
    while at + 1 < FINE_COUNT {
        let decade = (at / STEPS_OF_DECADE.len()) as u32;
        bounds[at + 1] = STEPS_OF_DECADE[at % STEPS_OF_DECADE.len()] * 10_u32.pow(decade);
        at += 1;
    }
    bounds
};

/// All of them are among the fine ones.
const COARSE_BOUNDS: [u32; 17] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 15_000_000, 30_000_000, 60_000_000,
];

/// Every bucket is a series in Prometheus, so fine ones are exported only from a millisecond to a minute.
const FINELY_EXPORTED: RangeInclusive<u32> = 1_000..=60_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Resolution {
    Fine,
    Coarse,
}

/// A histogram as Prometheus takes it.
#[derive(Debug, PartialEq)]
pub struct Cumulative {
    /// Each bound, and how many took no longer.
    pub buckets: Vec<(u32, u64)>,
    pub count: u64,
    pub sum: Duration,
}

pub type FineHistogram = Histogram<{ FINE_COUNT + 1 }>;
pub type CoarseHistogram = Histogram<{ COARSE_BOUNDS.len() + 1 }>;

#[derive(Clone)]
pub struct Histogram<const BUCKETS: usize> {
    /// The last bucket has no upper end.
    pub counts: [u64; BUCKETS],
    pub sum: Duration,
}

impl<const BUCKETS: usize> Default for Histogram<BUCKETS> {
    fn default() -> Self {
        Self {
            counts: [0; BUCKETS],
            sum: Duration::ZERO,
        }
    }
}

impl<const BUCKETS: usize> Histogram<BUCKETS> {
    pub fn add(&mut self, other: &Self) {
        for (own, more) in self.counts.iter_mut().zip(&other.counts) {
            *own += more;
        }
        self.sum += other.sum;
    }

    fn observe_within(&mut self, bounds: &[u32], took: Duration) {
        let micros = u32::try_from(took.as_micros()).unwrap_or(u32::MAX);
        self.counts[bucket_of(micros, bounds)] += 1;
        self.sum += took;
    }

    fn cumulative_within(&self, bounds: &[u32]) -> Cumulative {
        let totals = self.counts.iter().scan(0, |total: &mut u64, count| {
            *total += count;
            Some(*total)
        });
        Cumulative {
            buckets: bounds.iter().copied().zip(totals).collect(),
            count: self.counts.iter().sum(),
            sum: self.sum,
        }
    }
}

impl FineHistogram {
    pub fn observe(&mut self, took: Duration) {
        self.observe_within(&FINE_BOUNDS, took);
    }

    pub fn cumulative(&self, resolution: Resolution) -> Cumulative {
        let mut cumulative = self.cumulative_within(&FINE_BOUNDS);
        cumulative.buckets.retain(|(bound, _)| {
            COARSE_BOUNDS.contains(bound)
                || (resolution == Resolution::Fine && FINELY_EXPORTED.contains(bound))
        });
        cumulative
    }
}

impl CoarseHistogram {
    pub fn observe(&mut self, took: Duration) {
        self.observe_within(&COARSE_BOUNDS, took);
    }

    pub fn cumulative(&self) -> Cumulative {
        self.cumulative_within(&COARSE_BOUNDS)
    }
}

fn bucket_of(micros: u32, bounds: &[u32]) -> usize {
    bounds.partition_point(|bound| *bound < micros)
}

pub fn in_seconds(micros: u32) -> f64 {
    f64::from(micros) / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fine_histogram_exports_what_a_coarse_one_would_have_counted() {
        let mut fine = FineHistogram::default();
        let mut coarse = CoarseHistogram::default();
        for bound in FINE_BOUNDS.into_iter().chain(COARSE_BOUNDS) {
            for micros in [bound - 1, bound, bound + 1] {
                fine.observe(Duration::from_micros(micros.into()));
                coarse.observe(Duration::from_micros(micros.into()));
            }
        }
        assert_eq!(fine.cumulative(Resolution::Coarse), coarse.cumulative());
    }
}
