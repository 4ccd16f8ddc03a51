//! The share of requests that the gateway can afford, from its own CPU and memory.

/// One spike sheds nothing.
const SAMPLES_BEFORE_SHEDDING: u32 = 3;
/// How far one priority is cut before the next is touched: to a twentieth.
const BAND: f64 = 3.0;
/// The part of the needed correction that each sample makes. Making all of it would swing.
const GAIN: f64 = 0.4;
/// The easing at each sample in which the CPU is busy but nothing queues.
const CREEP: f64 = 0.01;

/// Shares of the cgroup's allowance.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub cpu: f64,
    pub memory: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            cpu: 0.9,
            memory: 0.9,
        }
    }
}

#[derive(Clone, Copy)]
pub struct LoadSample {
    pub cpu: f64,
    pub memory: f64,
    pub is_queueing: bool,
}

#[derive(Default)]
pub struct Pressure {
    /// The logarithm of how many times too much work there is, summed over the priorities that are cut.
    level: f64,
    busy_samples: u32,
    shed_share: f64,
    /// Spreads the shedding evenly over requests.
    debt: f64,
}

impl Pressure {
    /// `rank` counts the priorities below this limiter's, of `ranks` in all.
    pub fn update(
        &mut self,
        sample: LoadSample,
        thresholds: Thresholds,
        rank: usize,
        ranks: usize,
    ) {
        let load = sample.cpu.max(0.01) / thresholds.cpu;
        self.busy_samples = if load > 1.0 && sample.is_queueing {
            self.busy_samples + 1
        } else {
            0
        };
        self.level += match self.busy_samples {
            // A CPU that is flat out hides how much too much there is.
            busy if busy >= SAMPLES_BEFORE_SHEDDING && sample.cpu > 0.98 => {
                (GAIN * load.ln()).max(0.1)
            }
            busy if busy >= SAMPLES_BEFORE_SHEDDING => GAIN * load.ln(),
            0 if load > 1.0 => -CREEP,
            0 => GAIN * load.ln(),
            _ => 0.0,
        };
        let deepest = BAND * ranks as f64;
        self.level = self.level.clamp(0.0, deepest);
        // Memory does not fall as soon as requests do, so it is answered in proportion, not step by step.
        let memory_level =
            deepest * (sample.memory - thresholds.memory) / (1.0 - thresholds.memory).max(0.01);
        // The priorities below this one take the first bands of the cut.
        let own_level = self.level.max(memory_level) - BAND * rank as f64;
        self.shed_share = 1.0 - (-own_level.clamp(0.0, BAND)).exp();
    }

    pub fn admitted_share(&self) -> f64 {
        1.0 - self.shed_share
    }

    pub fn admits(&mut self) -> bool {
        self.debt += self.shed_share;
        let is_shed = self.debt >= 1.0;
        self.debt = self.debt.fract();
        !is_shed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The admitted shares over 30 s, for routes in rising priority that each offer `loads` CPUs of work.
    fn run(loads: &[f64]) -> Vec<Vec<f64>> {
        let mut limiters: Vec<_> = loads.iter().map(|_| Pressure::default()).collect();
        let step = |_| {
            let work: f64 = loads
                .iter()
                .zip(&limiters)
                .map(|(load, limiter)| load * limiter.admitted_share())
                .sum();
            let sample = LoadSample {
                cpu: work.min(1.0),
                memory: 0.5,
                is_queueing: work > 0.95,
            };
            for (rank, limiter) in limiters.iter_mut().enumerate() {
                limiter.update(sample, Thresholds::default(), rank, loads.len());
            }
            limiters.iter().map(Pressure::admitted_share).collect()
        };
        (0..300).map(step).collect()
    }

    #[test]
    fn at_twice_capacity_a_steady_share_is_admitted() {
        assert!(
            run(&[2.0])[20..]
                .iter()
                .all(|shares| (0.42..0.52).contains(&shares[0]))
        );
    }

    #[test]
    fn low_priority_is_shed_first() {
        assert!(
            run(&[1.0, 0.6])[30..]
                .iter()
                .all(|shares| shares[0] < 0.45 && shares[1] == 1.0)
        );
    }

    #[test]
    fn a_spike_or_a_busy_cpu_with_no_queue_sheds_nothing() {
        let mut pressure = Pressure::default();
        for step in 0..100 {
            pressure.update(
                LoadSample {
                    cpu: 1.0,
                    memory: 0.5,
                    is_queueing: step % 10 < 2,
                },
                Thresholds::default(),
                0,
                1,
            );
            assert!(pressure.admits() && pressure.admitted_share() == 1.0);
        }
    }

    #[test]
    fn memory_over_its_threshold_sheds_until_it_falls() {
        let mut pressure = Pressure::default();
        for (memory, admitted) in [(0.89, 100..=100), (0.95, 20..=25), (0.5, 100..=100)] {
            pressure.update(
                LoadSample {
                    cpu: 0.1,
                    memory,
                    is_queueing: false,
                },
                Thresholds::default(),
                0,
                1,
            );
            assert!(
                admitted.contains(&(0..100).filter(|_| pressure.admits()).count()),
                "{memory}"
            );
        }
    }
}
