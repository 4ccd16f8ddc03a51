//! What a seed decides: the limit, the fleet, the load and the failures. Times are microseconds since the start.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::config::Rate;
use crate::limit::algorithm::{
    AlgorithmKind, Concurrency, LeakyBucket, Limit, Period, Quota, SlidingWindow, TokenBucket,
};
use crate::limit::{Amount, Micros};

pub const SECOND: f64 = Micros::SECOND.0;
/// Half past an hour, so that no quota's period ends meanwhile.
pub const EPOCH: f64 = 1_798_763_400.0 * SECOND;
pub const TIMEOUT: f64 = 0.25 * SECOND;
/// By then the gateways have counted each other.
pub const LOAD_BEGINS: f64 = SECOND;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Redis refuses connections until it starts.
    Stop,
    Start(Restart),
    FreezeUntil(f64),
    /// Redis saves a snapshot, or a replica stops following it.
    Save,
    Flush,
    Evict,
    /// This part of the calls is lost on the way there or back.
    LoseCalls(f64),
    Reload(usize),
    StopGateway(usize),
    KillGateway(usize),
    StartGateway(usize),
    /// The load is dealt out anew.
    Reweigh([f64; 5]),
}

#[derive(Clone, Copy, Debug)]
pub enum Restart {
    WithItsData,
    FromTheSave,
    Empty,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub kind: AlgorithmKind,
    /// The burst, the places, the limit or the slots.
    pub capacity: f64,
    /// What it lets through in a second, in the long run. For a quota, over the scenario.
    pub rate: f64,
}

impl Terms {
    /// The time in which all of the capacity comes back: a bucket's refill, a window, or the life of a request.
    pub fn turnover(self) -> f64 {
        (self.capacity / self.rate * SECOND).round()
    }

    pub fn limit(self) -> Limit {
        let rate = Rate::per_second(self.rate);
        let capacity = Amount(self.capacity);
        match self.kind {
            AlgorithmKind::TokenBucket => Arc::new(TokenBucket::new(rate, capacity)),
            AlgorithmKind::LeakyBucket => Arc::new(LeakyBucket {
                rate,
                places: capacity,
            }),
            AlgorithmKind::SlidingWindow => Arc::new(SlidingWindow {
                limit: capacity,
                window: Duration::from_micros(self.turnover() as u64),
            }),
            AlgorithmKind::Quota => {
                Arc::new(Quota::new(capacity, Period::Hour, jiff::tz::TimeZone::UTC))
            }
            AlgorithmKind::Concurrency => Arc::new(Concurrency { max: capacity }),
        }
    }
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub terms: Terms,
    pub gateways: usize,
    /// Requests a second, for the whole fleet.
    pub load: f64,
    /// The gateways take turns, each as often as its weight says.
    pub weights: [f64; 5],
    pub round_trip: f64,
    pub changes: Vec<(f64, Change)>,
    pub end: f64,
    pub random: SmallRng,
}

impl Scenario {
    /// An evenly loaded fleet, and no change.
    pub fn calm(kind: AlgorithmKind, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed * 5 + kind as u64);
        let mut pick = |choices: &[f64]| *choices.choose(&mut random).unwrap();
        let end = 16.0 * SECOND;
        let rate = pick(&[6.0, 12.0, 20.0]);
        let capacity = match kind {
            AlgorithmKind::Quota => rate * end / SECOND,
            AlgorithmKind::Concurrency | AlgorithmKind::LeakyBucket => rate * pick(&[1.0, 2.0]),
            _ => rate * pick(&[1.0, 3.0, 6.0]),
        };
        Self {
            seed,
            terms: Terms {
                kind,
                capacity,
                rate,
            },
            gateways: pick(&[1.0, 2.0, 3.0, 3.0, 5.0]) as usize,
            load: rate * pick(&[0.5, 1.2, 2.0, 3.0]),
            weights: [1.0; 5],
            round_trip: pick(&[200.0, 200.0, 20_000.0, 150_000.0]),
            changes: Vec::new(),
            end,
            random,
        }
    }

    pub fn seconds(&mut self, range: std::ops::Range<f64>) -> f64 {
        (self.random.random_range(range) * SECOND).round()
    }

    pub fn uneven_weights(&mut self) -> [f64; 5] {
        let mut weights =
            [(); 5].map(|()| *[0.0, 0.1, 1.0, 1.0, 10.0].choose(&mut self.random).unwrap());
        weights[self.random.random_range(0..self.gateways)] += 1.0;
        weights
    }

    /// Until `end`, Redis stops, freezes, flaps, fails over and loses its data, for all gateways alike.
    pub fn add_outages(&mut self, end: f64) {
        let is_flapping = self.random.random_bool(0.3);
        let mut time = LOAD_BEGINS + self.seconds(0.5..4.0);
        while time < end {
            let length = self
                .seconds(if is_flapping { 0.9..1.1 } else { 0.9..6.0 })
                .min(end + SECOND - time);
            let restart = match self.random.random_range(0..6) {
                0 => Some(Restart::WithItsData),
                1 => Some(Restart::Empty),
                2 => {
                    let lag = self.seconds(0.0..0.5);
                    self.changes.push((time - lag, Change::Save));
                    Some(Restart::FromTheSave)
                }
                choice => {
                    let changes = [
                        Change::FreezeUntil(time + length),
                        Change::Flush,
                        Change::Evict,
                    ];
                    self.changes.push((time, changes[choice - 3]));
                    None
                }
            };
            if let Some(restart) = restart {
                self.changes.extend([
                    (time, Change::Stop),
                    (time + length, Change::Start(restart)),
                ]);
            }
            time += length + self.seconds(if is_flapping { 0.6..1.2 } else { 1.0..5.0 });
        }
    }

    pub fn add_reloads(&mut self) {
        for gateway in 0..self.gateways {
            let time = self.seconds(1.0..15.0);
            self.changes.push((time, Change::Reload(gateway)));
        }
    }

    /// Some gateways stop or are killed, and start again within `longest` seconds.
    pub fn add_restarts(&mut self, end: f64, longest: f64, kills: bool) {
        for gateway in 0..self.gateways {
            if self.random.random_bool(0.4) {
                let time = self.seconds(2.0..end / SECOND - longest);
                let is_killed = kills && self.random.random_bool(0.5);
                let stop = if is_killed {
                    Change::KillGateway(gateway)
                } else {
                    Change::StopGateway(gateway)
                };
                let pause = self.seconds(0.01..longest);
                self.changes
                    .extend([(time, stop), (time + pause, Change::StartGateway(gateway))]);
            }
        }
    }

    pub fn count(&self, is_wanted: impl Fn(Change) -> bool) -> f64 {
        self.changes
            .iter()
            .filter(|(_, change)| is_wanted(*change))
            .count() as f64
    }
}

pub const KINDS: [AlgorithmKind; 5] = [
    AlgorithmKind::TokenBucket,
    AlgorithmKind::LeakyBucket,
    AlgorithmKind::SlidingWindow,
    AlgorithmKind::Quota,
    AlgorithmKind::Concurrency,
];

/// Uneven load that shifts, lost calls, and gateways that stop, die and start, until the last seconds.
pub fn rough(kind: AlgorithmKind, seed: u64) -> Scenario {
    let mut scenario = Scenario::calm(kind, seed);
    let calm_from = 9.0 * SECOND;
    scenario.weights = scenario.uneven_weights();
    let weights = scenario.uneven_weights();
    let lossy_from = scenario.seconds(1.0..9.0);
    scenario
        .changes
        .push((5.0 * SECOND, Change::Reweigh(weights)));
    scenario.changes.extend([
        (lossy_from, Change::LoseCalls(0.05)),
        (calm_from, Change::LoseCalls(0.0)),
    ]);
    scenario.add_outages(calm_from - SECOND);
    scenario.add_reloads();
    scenario.add_restarts(calm_from, 3.0, true);
    scenario
}
