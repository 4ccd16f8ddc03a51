//! Upstreams with long polls, slow uploads, and endpoints that hang or stand outside the queue.

use super::*;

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
                .with(CallKind::LongPoll(10.0), poll_share * world.arrivals)
                .with(CallKind::Upload(5.0), 0.05 * world.arrivals)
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
            .with(CallKind::Upload(15.0), uploads)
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
                world.with(CallKind::LongPoll(10.0), 50.0)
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
                    world.with(CallKind::Watch(8.0), 40.0)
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
        |now| overload(world, now).with(CallKind::Cached(0.002), overload(world, now).arrivals);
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
        .with(CallKind::Cached(0.02), 20.0)
    }) {
        run.assert_slowdown(22.0..30.0, 50, 3.0, world);
        assert!(
            run.log
                .shed
                .iter()
                .all(|(_, kind)| *kind == CallKind::Ordinary),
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
        .with(CallKind::Upload(0.5), overload(small(3.0), now).arrivals)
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
                    world.with(CallKind::Hanging(5.0), hanging_calls)
                }
            };
            for run in runs(30.0, world_at) {
                assert!(
                    run.log
                        .shed
                        .iter()
                        .all(|(_, kind)| *kind != CallKind::Ordinary),
                    "seed {}",
                    run.seed
                );
            }
        }
    }
}

#[test]
fn a_hanging_endpoint_gets_only_trial_calls() {
    let world = small(0.6).with(CallKind::Hanging(5.0), 40.0);
    for run in runs(20.0, |_| world) {
        let trials = run
            .log
            .admitted
            .iter()
            .filter(|(at, kind)| *at > 10.0 && *kind != CallKind::Ordinary)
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
        let hung = well
            .with_load(0.0)
            .with(CallKind::Hanging(1.0), well.arrivals);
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
fn a_changing_mix_of_fast_and_slow_endpoints_is_not_overload() {
    let mix = |now: f64| {
        let heavy = 400.0 * [0.01, 0.5, 0.05, 0.8, 0.0, 0.3][(now / 10.0) as usize % 6];
        World {
            arrivals: 400.0 - heavy,
            ..World::at(0.0, 10_000, 0.005)
        }
        .with(CallKind::Heavy, heavy)
    };
    for run in runs(60.0, mix) {
        run.assert_nothing_shed(0.0..60.0);
    }
}
