//! The controller against simulated upstreams. Each test plays several seeds, and a failure names its own.

mod mixed_calls;
mod overload;
mod world;

use std::ops::Range;

use self::world::{CallKind, Log, QueueOrder, World, simulate};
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
