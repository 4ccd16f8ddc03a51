//! The promise of docs/guarantees.md, both ways: never over, and not needlessly under.

use super::bounds::{
    at_most, check_shortfall, excess, ideal, in_use, is_incident, is_loss,
    most_incidents_in_one_turnover, uncertainty,
};
use super::outcome::{Admission, Outcome};
use super::scenario::{Change, KINDS, Restart, SECOND, Scenario, TIMEOUT, Terms, rough};
use super::world::World;
use crate::limit::algorithm::AlgorithmKind;

/// Plays the scenario of each seed for each kind of limiter, and fails with the seeds that `check` rejects.
fn for_seeds(
    count: u64,
    kinds: &[AlgorithmKind],
    make: impl Fn(AlgorithmKind, u64) -> Scenario,
    check: impl Fn(&Scenario, &Outcome) -> Result<(), String>,
) {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(count), |seed| seed..seed + 1);
    let mut failures = Vec::new();
    for seed in seeds.filter(|seed| kinds.contains(&KINDS[*seed as usize % KINDS.len()])) {
        let scenario = make(KINDS[seed as usize % KINDS.len()], seed);
        let outcome = World::new(&scenario).play();
        let decided = outcome.admissions.len() + outcome.refusals + outcome.dropped;
        assert_eq!(
            decided,
            outcome.arrivals.len(),
            "SEED={seed}: a request was never decided"
        );
        if let Err(failure) = check(&scenario, &outcome) {
            let Scenario {
                seed,
                terms,
                gateways,
                load,
                round_trip,
                ..
            } = scenario;
            failures.push(format!(
                "SEED={seed}: {failure} ({terms:?}, {gateways} gateways, {load}/s, {round_trip} us)"
            ));
        }
    }
    assert!(
        failures.is_empty(),
        "{} seeds failed:\n{}",
        failures.len(),
        failures[..failures.len().min(25)].join("\n")
    );
}

#[test]
fn with_redis_up_any_load_gets_the_limit_and_no_more() {
    let make = |kind, seed| {
        let mut scenario = Scenario::calm(kind, seed);
        scenario.weights = scenario.uneven_weights();
        let weights = scenario.uneven_weights();
        scenario
            .changes
            .push((8.0 * SECOND, Change::Reweigh(weights)));
        scenario.add_reloads();
        scenario
    };
    for_seeds(500, &KINDS, make, |scenario, outcome| {
        let terms = scenario.terms;
        let leased = if terms.kind == AlgorithmKind::TokenBucket {
            terms.capacity / 20.0
        } else {
            0.0
        };
        // Replies do not all take equally long, and Redis cannot see when they arrive.
        let jitter = (scenario.load * scenario.round_trip / SECOND / 10.0).ceil();
        let is_timed = matches!(
            terms.kind,
            AlgorithmKind::TokenBucket | AlgorithmKind::LeakyBucket | AlgorithmKind::SlidingWindow
        );
        at_most(
            "the excess",
            excess(terms, 1.0, &outcome.admissions),
            leased + if is_timed { jitter } else { 0.0 },
        )?;
        check_shortfall(scenario, outcome, 0.0)
    });
}

#[test]
fn evenly_loaded_gateways_keep_each_limit_through_any_outage() {
    let make = |kind, seed| {
        let mut scenario = Scenario::calm(kind, seed);
        scenario.add_outages(scenario.end);
        scenario.add_reloads();
        if kind == AlgorithmKind::Quota {
            scenario.add_restarts(scenario.end, 0.02, false);
        }
        scenario
    };
    for_seeds(2000, &KINDS, make, |scenario, outcome| {
        let terms = scenario.terms;
        // Each incident blurs the count once, and requests that a frozen Redis has held up go on together.
        let is_frozen = scenario.count(|change| matches!(change, Change::FreezeUntil(_))) > 0.0;
        let held_up = if is_frozen && terms.kind != AlgorithmKind::Quota {
            terms.rate * TIMEOUT / SECOND
        } else {
            0.0
        };
        let allowed =
            (1.0 + most_incidents_in_one_turnover(scenario)) * uncertainty(scenario) + held_up;
        at_most(
            "the excess",
            excess(terms, 1.05, &outcome.admissions),
            allowed,
        )?;

        // A process that could not say that it left keeps its share for a while.
        let counted = outcome
            .admissions
            .iter()
            .map(|admission| f64::from(admission.nodes))
            .fold(1.0, f64::max);
        let unused_shares = terms.capacity * (1.0 - scenario.gateways as f64 / counted).max(0.0);
        // A slot that a gateway takes for another's stays unused for several requests.
        let uses = if terms.kind == AlgorithmKind::Concurrency {
            8.0 * SECOND / terms.turnover()
        } else {
            1.0
        };
        check_shortfall(
            scenario,
            outcome,
            scenario.count(is_incident) * uncertainty(scenario) * uses + unused_shares,
        )
    });
}

#[test]
fn a_burst_keeps_its_limit_when_redis_keeps_coming_back_empty_for_a_moment() {
    let make = |kind, seed| {
        let mut scenario = Scenario::calm(kind, seed);
        scenario.terms.capacity = 300.0;
        scenario.terms.rate = 30.0;
        scenario.gateways = 3;
        scenario.load = 120.0;
        scenario.round_trip = 200.0;
        let mut time = scenario.seconds(1.1..2.0);
        for _ in 0..5 {
            let start = time + scenario.seconds(0.05..0.8);
            scenario.changes.push((time, Change::Stop));
            scenario
                .changes
                .push((start, Change::Start(Restart::Empty)));
            time = start + scenario.seconds(0.1..0.7);
        }
        scenario
    };
    let kinds = [
        AlgorithmKind::TokenBucket,
        AlgorithmKind::SlidingWindow,
        AlgorithmKind::Quota,
    ];
    for_seeds(500, &kinds, make, |scenario, outcome| {
        let excess = excess(scenario.terms, 1.05, &outcome.admissions);
        at_most("the excess", excess, 0.0)?;
        check_shortfall(scenario, outcome, 0.0)
    });
}

#[test]
fn shares_of_a_small_limit_add_up_over_a_long_outage() {
    let make = |kind, seed| {
        let mut scenario = Scenario::calm(kind, seed);
        scenario.terms.capacity = [1.0, 2.0, 4.0, 10.0][seed as usize / KINDS.len() % 4];
        scenario.terms.rate = scenario.terms.capacity / 2.0;
        scenario.load = 40.0;
        scenario.round_trip = 200.0;
        scenario.end = 60.0 * SECOND;
        scenario.changes.push((SECOND, Change::Stop));
        scenario
    };
    for_seeds(
        100,
        &[AlgorithmKind::TokenBucket, AlgorithmKind::SlidingWindow],
        make,
        |scenario, outcome| {
            let expected = ideal(
                scenario.terms,
                outcome.arrivals.iter().map(|(time, _)| *time),
            );
            let distance = (outcome.admissions.len() as f64 - expected).abs();
            at_most(
                "the distance from the limit",
                distance,
                0.05 * expected + uncertainty(scenario),
            )
        },
    );
}

#[test]
fn through_any_failure_each_gateway_keeps_to_its_share_and_redis_to_the_limit() {
    for_seeds(1000, &KINDS, rough, |scenario, outcome| {
        let terms = scenario.terms;
        let by_redis: Vec<_> = outcome
            .admissions
            .iter()
            .copied()
            .filter(|admission| !admission.is_in_share)
            .collect();
        // What Redis has lost, it may hand out once more. A leaky bucket's queue then overlaps the one before.
        let forgotten = scenario.count(is_loss) * terms.capacity;
        at_most(
            "the excess in Redis",
            excess(terms, 1.05, &by_redis),
            forgotten + uncertainty(scenario),
        )?;
        let mut alone: Vec<_> = outcome
            .admissions
            .iter()
            .copied()
            .filter(|each| each.outage.is_some())
            .collect();
        if terms.kind == AlgorithmKind::SlidingWindow {
            for admission in &mut alone {
                admission.departure = admission.share_stamp;
            }
        }
        alone.sort_by_key(|admission| (admission.node, admission.outage));
        for own in alone.chunk_by(|a, b| (a.node, a.outage) == (b.node, b.outage)) {
            let nodes = f64::from(
                own.iter()
                    .map(|admission| admission.nodes)
                    .min()
                    .unwrap_or(1),
            );
            let share = Terms {
                capacity: terms.capacity / nodes,
                rate: terms.rate / nodes,
                ..terms
            };
            at_most(
                "the excess of a share",
                excess(share, 1.0, own),
                2.0 + share.rate * TIMEOUT / SECOND,
            )?;
        }
        let last_alone = alone
            .iter()
            .map(|admission| admission.time)
            .fold(0.0, f64::max);
        at_most(
            "the second of the last decision alone",
            last_alone / SECOND,
            10.0,
        )
    });
}

#[test]
fn whatever_calls_are_lost_redis_ends_up_with_a_quotas_true_count() {
    let make = |kind, seed| {
        let mut scenario = rough(kind, seed);
        for (_, change) in &mut scenario.changes {
            *change = match *change {
                Change::Start(_) => Change::Start(Restart::WithItsData),
                Change::Flush | Change::Evict => Change::Save,
                Change::KillGateway(index) => Change::StopGateway(index),
                other => other,
            };
        }
        scenario
    };
    for_seeds(1500, &[AlgorithmKind::Quota], make, |scenario, outcome| {
        let admitted = outcome.admissions.len() as f64;
        // A lone gateway tells by the count whether a lost call was applied, and a call that overtakes can mislead it.
        let is_alone = outcome
            .admissions
            .iter()
            .any(|admission| admission.nodes == 1);
        at_most(
            "what was never charged",
            admitted - outcome.counted,
            if is_alone { uncertainty(scenario) } else { 0.0 },
        )?;
        // A request whose reply is lost may be charged twice, but a debt is not while its process lives.
        let unanswered = outcome.unanswered + outcome.dropped as f64;
        at_most(
            "what was charged in vain",
            outcome.counted - admitted,
            unanswered + scenario.terms.limit().leasable().0,
        )
    });
}

/// The formula of the manual: in an outage a gateway admits `min(D, (L - S) / N)`.
#[test]
fn in_an_outage_uneven_load_adds_and_withholds_what_the_manual_says() {
    const BEGINS: f64 = 6.0 * SECOND;
    let make = |kind, seed| {
        let mut scenario = Scenario::calm(kind, seed);
        scenario.round_trip = 200.0;
        // All of what is taken before the outage is still in use at its end.
        if kind == AlgorithmKind::SlidingWindow {
            scenario.terms.capacity = scenario.terms.rate * 16.0;
        }
        scenario.weights = scenario.uneven_weights();
        for time in [3.0 * SECOND, BEGINS] {
            let weights = scenario.uneven_weights();
            scenario.changes.push((time, Change::Reweigh(weights)));
        }
        scenario.changes.push((BEGINS, Change::Stop));
        scenario
    };
    for_seeds(
        1000,
        &[
            AlgorithmKind::TokenBucket,
            AlgorithmKind::SlidingWindow,
            AlgorithmKind::Quota,
        ],
        make,
        |scenario, outcome| {
            let terms = scenario.terms;
            let nodes = scenario.gateways as f64;
            let length = (scenario.end - BEGINS) / SECOND;
            let whole = terms.capacity
                + if terms.kind == AlgorithmKind::TokenBucket {
                    terms.rate * length
                } else {
                    0.0
                };
            for gateway in 0..scenario.gateways {
                let demand = outcome
                    .arrivals
                    .iter()
                    .filter(|(time, index)| *index == gateway && *time >= BEGINS)
                    .count() as f64;
                let seen = in_use(
                    terms,
                    &outcome.admissions,
                    outcome.answered_at[gateway],
                    BEGINS,
                );
                let expected = demand.min((whole - seen) / nodes);
                let is_counted = |admission: &&Admission| {
                    admission.gateway == gateway && admission.time >= BEGINS
                };
                let admitted = outcome.admissions.iter().filter(is_counted).count() as f64;
                at_most(
                    "the distance from the formula",
                    (admitted - expected).abs(),
                    0.05 * whole / nodes + 2.0,
                )?;
            }
            Ok(())
        },
    );
}
