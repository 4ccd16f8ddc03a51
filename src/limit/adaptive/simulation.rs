//! The controller against simulated upstreams, on a simulated clock with seeded arrivals.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::controller::{Bounds, Controller, Ending};

/// The conditions at one moment.
#[derive(Clone, Copy)]
struct World {
    arrivals_a_second: f64,
    workers: usize,
    service: f64,
    /// Service times are exponential, not within a tenth of their mean.
    is_erratic: bool,
    /// The share of calls that take a hundred times as long.
    slow_share: f64,
    paused_until: f64,
    times_out_after: Option<f64>,
}

impl World {
    fn at(load: f64, workers: usize, service: f64) -> Self {
        let arrivals_a_second = load * workers as f64 / service;
        Self {
            arrivals_a_second,
            workers,
            service,
            is_erratic: false,
            slow_share: 0.0,
            paused_until: 0.0,
            times_out_after: None,
        }
    }
}

#[derive(Default)]
struct Log {
    /// When each answer came, and its latency.
    served: Vec<(f64, f64)>,
    shed: Vec<f64>,
    limits: Vec<(f64, f64)>,
}

impl Log {
    fn shed_in(&self, span: Range<f64>) -> usize {
        self.shed.iter().filter(|at| span.contains(at)).count()
    }

    #[track_caller]
    fn assert_protected(&self, span: Range<f64>, world: World) {
        let mut latencies: Vec<_> =
            self.served.iter().filter(|(at, _)| span.contains(at)).map(|(_, latency)| *latency).collect();
        latencies.sort_by(f64::total_cmp);
        let goodput = latencies.len() as f64 / (span.end - span.start) / (world.workers as f64 / world.service);
        let unloaded_p99 = world.service * if world.is_erratic { 4.6 } else { 1.0 };
        let slowdown = latencies[latencies.len() * 99 / 100] / unloaded_p99;
        assert!(
            goodput >= 0.9 && slowdown <= 3.0,
            "{span:?}, {} x {}s: goodput {goodput:.2}, p99 {slowdown:.2}x",
            world.workers,
            world.service
        );
    }
}

fn simulate_with(bounds: Bounds, seed: u64, seconds: f64, world_at: impl Fn(f64) -> World) -> Log {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut controller, mut log) = (Controller::default(), Log::default());
    let (mut queue, mut running) = (VecDeque::new(), BinaryHeap::<Reverse<(u64, u64, bool)>>::new());
    let mut next_arrival = 0.0;
    while next_arrival < seconds {
        let now = running.peek().map_or(next_arrival, |Reverse((end, ..))| f64::from_bits(*end).min(next_arrival));
        let world = world_at(now);
        if now < next_arrival {
            let Reverse((_, started, timed_out)) = running.pop().unwrap();
            let started = f64::from_bits(started);
            if now < world.paused_until {
                running.push(Reverse((world.paused_until.to_bits(), started.to_bits(), timed_out)));
                continue;
            }
            controller.finish(bounds, started, if timed_out { Ending::TimedOut } else { Ending::Answered }, now);
            log.served.extend((!timed_out).then_some((now, now - started)));
            log.limits.push((now, controller.limit(bounds)));
        } else {
            next_arrival += -random.random::<f64>().ln() / world.arrivals_a_second;
            match (controller.admit(bounds, now), world.times_out_after) {
                (false, _) => log.shed.push(now),
                (true, Some(timeout)) => running.push(Reverse(((now + timeout).to_bits(), now.to_bits(), true))),
                (true, None) => queue.push_back(now),
            }
        }
        while let Some(started) = queue.pop_front_if(|_| running.len() < world.workers) {
            let spread = if world.is_erratic { -random.random::<f64>().ln() } else { random.random_range(0.9..1.1) };
            let service = world.service * spread * if random.random_bool(world.slow_share) { 100.0 } else { 1.0 };
            running.push(Reverse(((now + service).to_bits(), started.to_bits(), false)));
        }
    }
    log
}

fn simulate(seconds: f64, world_at: impl Fn(f64) -> World, check: impl Fn(Log)) {
    (0..12).for_each(|seed| check(simulate_with(Bounds::default(), seed, seconds, &world_at)));
}

/// Workers, service time, and the stretch of time that is long for such an upstream.
const UPSTREAMS: [(usize, f64, f64); 4] = [(4, 0.001, 2.0), (8, 0.02, 4.0), (200, 0.1, 4.0), (100, 2.0, 60.0)];

fn upstreams(load: f64) -> impl Iterator<Item = (World, f64)> {
    let both = move |(workers, service, long)| {
        [false, true].map(|is_erratic| (World { is_erratic, ..World::at(load, workers, service) }, long))
    };
    UPSTREAMS.into_iter().flat_map(both)
}

#[test]
fn below_capacity_nothing_is_shed() {
    for (world, long) in upstreams(0.75) {
        simulate(8.0 * long, |_| world, |log| assert_eq!(log.shed.len(), 0, "{} x {}s", world.workers, world.service));
    }
}

#[test]
fn lasting_overload_from_a_cold_start_never_becomes_normal() {
    for (world, long) in upstreams(3.0) {
        simulate(
            12.0 * long,
            |_| world,
            |log| {
                log.assert_protected(2.0 * long..6.0 * long, world);
                log.assert_protected(8.0 * long..12.0 * long, world);
            },
        );
    }
}

#[test]
fn shedding_ends_soon_after_the_overload() {
    for (world, long) in upstreams(3.0) {
        let calm = World { arrivals_a_second: world.arrivals_a_second / 5.0, ..world };
        simulate(
            9.0 * long,
            |now| if (long..6.0 * long).contains(&now) { world } else { calm },
            |log| {
                log.assert_protected(2.5 * long..6.0 * long, world);
                assert_eq!(log.shed_in(0.0..long) + log.shed_in(6.75 * long..9.0 * long), 0);
            },
        );
    }
}

#[test]
fn the_limit_follows_capacity_down_and_up() {
    let full = World::at(3.0, 32, 0.02);
    let halved = [World { workers: 16, ..full }, World { service: 0.04, ..full }];
    let doubled = [World { workers: 64, ..full }, World { service: 0.01, ..full }];
    for changed in halved.into_iter().chain(doubled) {
        simulate(
            30.0,
            |now| if (10.0..20.0).contains(&now) { changed } else { full },
            |log| {
                log.assert_protected(13.0..20.0, changed);
                log.assert_protected(23.0..30.0, full);
            },
        );
    }
}

#[test]
fn a_slow_rise_in_load_does_not_carry_the_baseline_up() {
    let rising = |now: f64| World::at((0.5 + now / 40.0).min(2.0), 16, 0.02);
    simulate(80.0, rising, |log| log.assert_protected(60.0..80.0, rising(80.0)));
}

#[test]
fn a_changing_mix_of_fast_and_slow_endpoints_is_not_overload() {
    let shares = [0.01, 0.5, 0.05, 0.8, 0.0, 0.3];
    let mix =
        |now: f64| World { workers: 10_000, slow_share: shares[(now / 10.0) as usize % 6], ..World::at(1.0, 2, 0.005) };
    simulate(60.0, mix, |log| assert_eq!(log.shed.len(), 0));
}

#[test]
fn a_pause_sheds_nothing() {
    let paused = |now| World { paused_until: if now > 5.0 { 6.0 } else { 0.0 }, ..World::at(0.6, 8, 0.01) };
    simulate(15.0, paused, |log| assert_eq!(log.shed.len(), 0));
}

#[test]
fn an_upstream_that_is_slower_but_not_full_is_soon_left_alone() {
    let slower =
        |now| World { workers: 10_000, service: if now > 5.0 { 0.1 } else { 0.01 }, ..World::at(1.0, 5, 0.01) };
    simulate(30.0, slower, |log| assert!(log.shed.len() < 250 && log.shed_in(12.0..30.0) == 0, "{}", log.shed.len()));
}

#[test]
fn when_every_call_times_out_the_limit_falls_to_its_floor_and_then_recovers() {
    for began in [0.0, 5.0] {
        let hung =
            |now| World { times_out_after: (began..15.0).contains(&now).then_some(1.0), ..World::at(0.5, 40, 0.05) };
        simulate(25.0, hung, |log| {
            assert!(
                log.limits
                    .iter()
                    .filter(|(at, _)| (began + 2.0..15.0).contains(at))
                    .all(|(_, limit)| *limit == Bounds::default().floor)
            );
            assert_eq!(log.shed_in(18.0..25.0), 0);
        });
    }
}

#[test]
fn a_latency_target_and_bounds_are_kept() {
    let world = World::at(3.0, 16, 0.02);
    let mean_latency = |bounds| {
        let late: Vec<_> =
            simulate_with(bounds, 1, 20.0, |_| world).served.into_iter().filter(|(at, _)| *at > 10.0).collect();
        late.iter().map(|(_, latency)| latency).sum::<f64>() / late.len() as f64
    };
    assert!((0.06..0.1).contains(&mean_latency(Bounds { latency_target: Some(0.1), ..Bounds::default() })));
    assert!(mean_latency(Bounds { floor: 80.0, ..Bounds::default() }) > 0.09);
    assert!(mean_latency(Bounds { ceiling: 8.0, ..Bounds::default() }) < 0.021);
}
