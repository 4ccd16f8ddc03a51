//! The controller against simulated upstreams. Each test plays several seeds, and a failure names its own.

mod world;

use std::ops::Range;

use self::world::{Kind, Log, Order, World, simulate};
use super::call::{Bounds, Seconds};

const SEEDS: u64 = 6;
/// When `overload` has its overload.
const OVERLOAD: Range<Seconds> = 4.0..20.0;

/// One seed's result.
struct Run {
    seed: u64,
    log: Log,
}

fn runs(seconds: Seconds, world_at: impl Fn(Seconds) -> World) -> impl Iterator<Item = Run> {
    (0..SEEDS).map(move |seed| Run {
        seed,
        log: simulate(seed, seconds, &world_at),
    })
}

impl Run {
    #[track_caller]
    fn assert_goodput(&self, span: Range<Seconds>, world: World) {
        let goodput = self.log.goodput(&span, world);
        assert!(
            goodput >= 0.9,
            "seed {}, {span:?}: goodput {goodput:.2} in {world:?}",
            self.seed
        );
    }

    /// The upstream is kept busy, and 99% of the calls take at most three times as long as they would with no queue.
    #[track_caller]
    fn assert_protected(&self, span: Range<Seconds>, world: World) {
        self.assert_goodput(span.clone(), world);
        self.assert_slowdown(span, 99, 3.0, world);
    }

    #[track_caller]
    fn assert_slowdown(&self, span: Range<Seconds>, percentile: usize, max: f64, world: World) {
        let slowdown = self.log.slowdown(&span, percentile, world);
        assert!(
            slowdown <= max,
            "seed {}, {span:?}: p{percentile} is {slowdown:.1} x in {world:?}",
            self.seed
        );
    }

    #[track_caller]
    fn assert_nothing_shed(&self, span: Range<Seconds>) {
        assert_eq!(
            self.log.shed_in(span.clone()),
            0,
            "seed {}, {span:?}",
            self.seed
        );
    }
}

/// Four workers of 40 ms.
fn small(load: f64) -> World {
    World::at(load, 4, 0.04)
}

fn overload(world: World, now: Seconds) -> World {
    if OVERLOAD.contains(&now) {
        world
    } else {
        world.with_load(0.6)
    }
}

/// Workers, service time, and the stretch of time that is long for such an upstream.
const UPSTREAMS: [(usize, Seconds, Seconds); 4] = [
    (4, 0.002, 2.0),
    (8, 0.02, 4.0),
    (100, 0.1, 4.0),
    (100, 2.0, 60.0),
];

fn upstreams(load: f64) -> impl Iterator<Item = (World, Seconds)> {
    let both = move |(workers, service, long)| {
        [false, true].map(|is_erratic| {
            (
                World {
                    is_erratic,
                    ..World::at(load, workers, service)
                },
                long,
            )
        })
    };
    UPSTREAMS.into_iter().flat_map(both)
}

#[test]
fn below_capacity_nothing_is_shed() {
    for (world, long) in upstreams(0.75) {
        for run in runs(8.0 * long, |_| world) {
            run.assert_nothing_shed(0.0..8.0 * long);
        }
    }
}

#[test]
fn overload_from_the_first_request_is_soon_under_control_and_never_becomes_normal() {
    for (world, long) in upstreams(3.0) {
        for run in runs(7.0 * long, |_| world) {
            run.assert_protected(long.max(4.0)..4.0 * long, world);
            run.assert_protected(4.0 * long..7.0 * long, world);
        }
    }
    for run in runs(10.0, |_| small(3.0)) {
        run.assert_protected(3.5..10.0, small(3.0));
    }
}

#[test]
fn nothing_is_shed_from_three_seconds_after_the_overload() {
    for (world, long) in upstreams(3.0) {
        let world_at = |now| {
            if (long..5.0 * long).contains(&now) {
                world
            } else {
                world.with_load(0.6)
            }
        };
        for run in runs(7.0 * long, world_at) {
            run.assert_protected(2.5 * long..5.0 * long, world);
            run.assert_nothing_shed(0.0..long);
            run.assert_nothing_shed(5.0 * long + 3.0..7.0 * long);
        }
    }
}

#[test]
fn long_polls_and_uploads_in_an_overload_neither_waste_capacity_nor_prolong_it() {
    for (has_one_endpoint, poll_share) in [(false, 0.05), (false, 0.3), (true, 0.05)] {
        let world = World {
            has_one_endpoint,
            client_timeout: Some(1.0),
            ..World::at(3.0, 8, 0.02)
        };
        let world_at = |now| {
            let world = overload(world, now);
            world
                .with(Kind::LongPoll(10.0), poll_share * world.arrivals)
                .with(Kind::Upload(5.0), 0.05 * world.arrivals)
        };
        for run in runs(30.0, world_at) {
            run.assert_goodput(7.0..OVERLOAD.end, world);
            run.assert_nothing_shed(OVERLOAD.end + 3.0..30.0);
        }
    }
}

#[test]
fn the_limit_lifts_whatever_is_in_flight() {
    for has_one_endpoint in [false, true] {
        let world_at = |now| {
            let load = if (5.0..7.0).contains(&now) { 3.0 } else { 0.5 };
            let uploads = if (4.0..5.0).contains(&now) {
                100.0
            } else {
                0.0
            };
            World {
                has_one_endpoint,
                ..World::at(load, 8, 0.04)
            }
            .with(Kind::Upload(15.0), uploads)
        };
        for run in runs(25.0, world_at) {
            assert!(run.log.shed_in(5.0..7.0) > 0, "seed {}", run.seed);
            run.assert_nothing_shed(9.0..25.0);
        }
    }
}

#[test]
fn long_polls_that_begin_under_capacity_shed_nothing() {
    for has_one_endpoint in [false, true] {
        let world = World {
            has_one_endpoint,
            ..small(0.6)
        };
        let world_at = |now| {
            if now < 5.0 {
                world
            } else {
                world.with(Kind::LongPoll(10.0), 50.0)
            }
        };
        for run in runs(40.0, world_at) {
            run.assert_nothing_shed(0.0..40.0);
        }
    }
}

#[test]
fn polls_of_any_length_shed_nothing_from_an_upstream_with_no_queue() {
    for has_one_endpoint in [false, true] {
        for began in [0.0, 8.0] {
            let world = World {
                has_one_endpoint,
                arrivals: 15.0,
                ..World::at(0.0, 1000, 0.03)
            };
            for run in runs(32.0, |now| {
                if now < began {
                    world
                } else {
                    world.with(Kind::Watch(8.0), 40.0)
                }
            }) {
                run.assert_nothing_shed(0.0..32.0);
            }
        }
    }
}

#[test]
fn a_queue_that_outgrows_the_timeouts_is_not_taken_for_a_hang() {
    for timeout in [0.3, 0.6, 1.0] {
        let world = World {
            client_timeout: Some(timeout),
            ..World::at(3.0, 4, 0.1)
        };
        for run in runs(30.0, |now| overload(world, now)) {
            run.assert_goodput(OVERLOAD.start + 4.0..OVERLOAD.end, world);
            run.assert_nothing_shed(OVERLOAD.end + 3.0..30.0);
        }
    }
}

#[test]
fn quick_calls_do_not_hide_a_queue() {
    let world = World {
        has_one_endpoint: true,
        ..World::at(3.0, 2, 0.1)
    };
    let world_at =
        |now| overload(world, now).with(Kind::Cached(0.002), overload(world, now).arrivals);
    for run in runs(20.0, world_at) {
        run.assert_goodput(11.0..20.0, world);
        run.assert_slowdown(11.0..20.0, 50, 4.0, world);
    }
}

#[test]
fn an_endpoint_outside_the_queue_is_not_shed() {
    let world = World::at(3.0, 2, 0.2);
    for run in runs(30.0, |now| {
        if now < 6.0 {
            world.with_load(0.5)
        } else {
            world
        }
        .with(Kind::Cached(0.02), 20.0)
    }) {
        run.assert_slowdown(22.0..30.0, 50, 3.0, world);
        assert!(
            run.log.shed.iter().all(|(_, kind)| *kind == Kind::Ordinary),
            "seed {}",
            run.seed
        );
    }
}

#[test]
fn an_overload_of_slow_uploads_is_shed_too() {
    let world_at = |now| {
        World {
            arrivals: 0.0,
            ..small(0.0)
        }
        .with(Kind::Upload(0.5), overload(small(3.0), now).arrivals)
    };
    for run in runs(20.0, world_at) {
        run.assert_slowdown(10.0..20.0, 50, 3.0, small(3.0));
        assert!(
            run.log.goodput(&(10.0..20.0), small(3.0)) > 0.85,
            "seed {}",
            run.seed
        );
    }
}

#[test]
fn a_hanging_endpoint_takes_no_healthy_call_with_it() {
    for has_one_endpoint in [false, true] {
        for hanging_calls in [40.0, 240.0] {
            let world = World {
                has_one_endpoint,
                ..World::at(0.3, 8, 0.04)
            };
            let world_at = |now| {
                if now < 3.0 {
                    world
                } else {
                    world.with(Kind::Hanging(5.0), hanging_calls)
                }
            };
            for run in runs(30.0, world_at) {
                assert!(
                    run.log.shed.iter().all(|(_, kind)| *kind != Kind::Ordinary),
                    "seed {}",
                    run.seed
                );
            }
        }
    }
}

#[test]
fn a_hanging_endpoint_gets_only_trial_calls() {
    let world = small(0.6).with(Kind::Hanging(5.0), 40.0);
    for run in runs(20.0, |_| world) {
        let trials = run
            .log
            .admitted
            .iter()
            .filter(|(at, kind)| *at > 10.0 && *kind != Kind::Ordinary)
            .count();
        assert!((15..=20).contains(&trials), "seed {}: {trials}", run.seed);
    }
}

#[test]
fn when_every_call_times_out_the_limit_falls_to_its_floor_until_one_is_answered() {
    for began in [0.0, 5.0] {
        let well = World {
            has_one_endpoint: true,
            ..World::at(0.5, 40, 0.05)
        };
        let hung = well.with_load(0.0).with(Kind::Hanging(1.0), well.arrivals);
        for run in runs(25.0, |now| {
            if (began..15.0).contains(&now) {
                hung
            } else {
                well
            }
        }) {
            let mut limits = run
                .log
                .limits
                .iter()
                .filter(|(at, _)| (began + 2.5..15.0).contains(at));
            assert!(
                limits.all(|(_, limit)| *limit == Bounds::default().floor),
                "seed {}",
                run.seed
            );
            run.assert_nothing_shed(16.0..25.0);
        }
    }
}

#[test]
fn an_upstream_need_not_serve_its_queue_in_order() {
    for order in [
        Order::Oldest,
        Order::Overtaking,
        Order::Random,
        Order::Newest,
    ] {
        let world = World {
            order,
            ..small(3.0)
        };
        for run in runs(30.0, |now| overload(world, now)) {
            run.assert_goodput(OVERLOAD.start..OVERLOAD.end, world);
            run.assert_slowdown(7.5..10.0, 50, 3.5, world);
            run.assert_slowdown(10.0..OVERLOAD.end, 90, 4.0, world);
            run.assert_nothing_shed(OVERLOAD.end + 3.0..30.0);
            let longest_gap = run
                .log
                .admitted
                .windows(2)
                .map(|pair| pair[1].0 - pair[0].0)
                .fold(0.0, f64::max);
            assert!(
                longest_gap < 0.3,
                "seed {}: nothing was admitted for {longest_gap}s in {order:?}",
                run.seed
            );
        }
    }
}

#[test]
fn a_steady_queue_of_clients_that_wait_their_turn_is_found() {
    for order in [Order::Oldest, Order::Overtaking] {
        let looping = World {
            order,
            arrivals: 0.0,
            looping_clients: 200,
            ..small(0.0)
        };
        for run in runs(25.0, |now| if now < 4.0 { small(0.5) } else { looping }) {
            run.assert_goodput(15.0..25.0, looping);
            run.assert_slowdown(15.0..25.0, 50, 2.5, looping);
        }
    }
}

#[test]
fn latency_that_swings_with_no_queue_sheds_next_to_nothing() {
    let shapes: [fn(f64) -> f64; 2] = [
        |turn| turn.fract().round(),
        |turn| 0.5 - 0.5 * (turn * std::f64::consts::TAU).cos(),
    ];
    for shape in shapes {
        for period in [0.6, 2.0, 4.0, 10.0] {
            let world_at = |now: f64| World {
                workers: 10_000,
                service: 0.002 + 0.298 * shape(now / period),
                ..small(1.0)
            };
            let shed: usize = runs(40.0, world_at).map(|run| run.log.shed.len()).sum();
            assert!(
                shed < SEEDS as usize * 4000 / 200,
                "{shed} with a period of {period}s"
            );
        }
    }
}

#[test]
fn the_limit_follows_capacity_down_and_up() {
    let full = World::at(3.0, 16, 0.02);
    let halved = [
        World { workers: 8, ..full },
        World {
            service: 0.04,
            ..full
        },
    ];
    let doubled = [
        World {
            workers: 32,
            ..full
        },
        World {
            service: 0.01,
            ..full
        },
    ];
    for changed in halved.into_iter().chain(doubled) {
        for run in runs(24.0, |now| {
            if (6.0..15.0).contains(&now) {
                changed
            } else {
                full
            }
        }) {
            run.assert_protected(9.0..15.0, changed);
            run.assert_protected(18.0..24.0, full);
        }
    }
}

#[test]
fn gateways_that_share_an_upstream_do_not_take_each_others_load_for_its_baseline() {
    let world = World {
        gateways: 5,
        ..World::at(3.0, 32, 0.08)
    };
    for run in runs(100.0, |now| {
        if now < 4.0 {
            world.with_load(0.5)
        } else {
            world
        }
    }) {
        run.assert_protected(70.0..100.0, world);
    }
}

#[test]
fn a_slow_rise_in_load_does_not_carry_the_baseline_up() {
    let rising = |now: f64| World::at((0.5 + now / 40.0).min(2.0), 8, 0.02);
    for run in runs(80.0, rising) {
        run.assert_protected(60.0..80.0, rising(80.0));
    }
}

#[test]
fn a_changing_mix_of_fast_and_slow_endpoints_is_not_overload() {
    let mix = |now: f64| {
        let heavy = 400.0 * [0.01, 0.5, 0.05, 0.8, 0.0, 0.3][(now / 10.0) as usize % 6];
        World {
            arrivals: 400.0 - heavy,
            ..World::at(0.0, 10_000, 0.005)
        }
        .with(Kind::Heavy, heavy)
    };
    for run in runs(60.0, mix) {
        run.assert_nothing_shed(0.0..60.0);
    }
}

#[test]
fn a_pause_sheds_nothing() {
    let paused = |now| World {
        paused_until: if now > 5.0 { 6.0 } else { 0.0 },
        ..World::at(0.6, 8, 0.01)
    };
    for run in runs(15.0, paused) {
        run.assert_nothing_shed(0.0..15.0);
    }
}

#[test]
fn an_upstream_that_is_slower_but_not_full_is_only_held_up_once() {
    let slower = |now| World {
        workers: 10_000,
        service: if now > 5.0 { 0.1 } else { 0.01 },
        ..World::at(1.0, 5, 0.01)
    };
    for run in runs(30.0, slower) {
        run.assert_nothing_shed(0.0..30.0);
        assert!(run.log.held < 250, "seed {}: {}", run.seed, run.log.held);
    }
}

#[test]
fn a_latency_target_and_bounds_are_kept() {
    let mean_latency = |bounds| {
        let latencies = simulate(1, 20.0, |_| World {
            bounds,
            ..World::at(3.0, 16, 0.02)
        })
        .latencies(&(10.0..20.0));
        latencies.iter().sum::<f64>() / latencies.len() as f64
    };
    assert!((0.06..0.1).contains(&mean_latency(Bounds {
        latency_target: Some(0.1),
        ..Bounds::default()
    })));
    assert!(
        mean_latency(Bounds {
            floor: 80.0,
            ..Bounds::default()
        }) > 0.09
    );
    assert!(
        mean_latency(Bounds {
            ceiling: 8.0,
            ..Bounds::default()
        }) < 0.021
    );
}
