//! Load and capacity that rise and fall, and slowness that is no overload.

use super::*;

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
fn an_upstream_need_not_serve_its_queue_in_order() {
    for order in [
        QueueOrder::Oldest,
        QueueOrder::Overtaking,
        QueueOrder::Random,
        QueueOrder::Newest,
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
    for order in [QueueOrder::Oldest, QueueOrder::Overtaking] {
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
