//! The promise of docs/limits.md, both ways: never over, and not needlessly under.

use super::scenario::{Change, EPOCH, Restart, Scenario, TIMEOUT, Terms};
use super::world::{Admission, Exchange, Outcome, World};
use crate::config::Report;
use crate::limit::algorithm::{AlgorithmKind, Usage};
use crate::limit::clock::SECOND;
use crate::limit::driver::monitor::REJOIN_TIME;
use crate::limit::driver::script::{self, Caller};
use crate::limit::shared::question::Answer;
use crate::limit::{BucketId, Now};

const KINDS: [AlgorithmKind; 5] = [
    AlgorithmKind::TokenBucket,
    AlgorithmKind::LeakyBucket,
    AlgorithmKind::SlidingWindow,
    AlgorithmKind::Quota,
    AlgorithmKind::Concurrency,
];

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

/// By how much `admissions` exceed `factor` times the limit, in the interval where that is worst.
fn excess(terms: Terms, factor: f64, admissions: &[Admission]) -> f64 {
    let mut times: Vec<_> = admissions
        .iter()
        .map(|admission| admission.departure)
        .collect();
    times.sort_by(f64::total_cmp);
    let most = match terms.kind {
        AlgorithmKind::Quota => times.len() as f64,
        AlgorithmKind::SlidingWindow => {
            let in_window = |(last, time): (usize, &f64)| {
                last + 1 - times.partition_point(|t| *t <= time - terms.turnover())
            };
            times.iter().enumerate().map(in_window).max().unwrap_or(0) as f64
        }
        AlgorithmKind::Concurrency => {
            let mut ends: Vec<_> = admissions.iter().map(|admission| admission.end).collect();
            ends.sort_by(f64::total_cmp);
            let in_flight = |(last, time): (usize, &f64)| {
                last as f64 + 1.0 - ends.partition_point(|end| end <= time) as f64
            };
            times.iter().enumerate().map(in_flight).fold(0.0, f64::max)
        }
        // The level of a bucket that has no top.
        AlgorithmKind::TokenBucket | AlgorithmKind::LeakyBucket => {
            let mut level = 0.0_f64;
            let mut highest = 0.0_f64;
            let mut before = 0.0;
            for time in times {
                level = (level - (time - before) / SECOND * terms.rate * factor).max(0.0) + 1.0;
                highest = highest.max(level);
                before = time;
            }
            highest
        }
    };
    most - factor
        * if terms.kind == AlgorithmKind::LeakyBucket {
            1.0
        } else {
            terms.capacity
        }
}

/// What one limiter in memory would admit of requests at these times.
fn ideal(terms: Terms, arrivals: impl IntoIterator<Item = f64>) -> f64 {
    // Requests that all last equally long hold their slots as they would places in a window.
    let kind = if terms.kind == AlgorithmKind::Concurrency {
        AlgorithmKind::SlidingWindow
    } else {
        terms.kind
    };
    let limit = Terms { kind, ..terms }.limit();
    let mut usage = Usage::default();
    let passes = |time: &f64| {
        let time = limit.time(Now {
            steady: *time,
            wall: EPOCH + time,
        });
        limit.take(&mut usage, time, 1.0).0.is_some()
    };
    arrivals.into_iter().filter(passes).count() as f64
}

fn at_most(what: &str, value: f64, bound: f64) -> Result<(), String> {
    if value <= bound + 1e-6 {
        Ok(())
    } else {
        Err(format!("{what} is {value:.1}, and may be {bound:.1}"))
    }
}

fn is_incident(change: Change) -> bool {
    matches!(
        change,
        Change::Stop | Change::FreezeUntil(_) | Change::Flush | Change::Evict
    )
}

/// An incident is still felt when the next begins within the limit's memory and the time that recovery takes.
fn most_incidents_in_one_turnover(scenario: &Scenario) -> f64 {
    let times = || {
        scenario
            .changes
            .iter()
            .filter(|(_, change)| is_incident(*change))
            .map(|(time, _)| *time)
    };
    let span = scenario.terms.turnover() + REJOIN_TIME;
    times()
        .map(|first| {
            times()
                .filter(|time| (first..first + span).contains(time))
                .count()
        })
        .max()
        .unwrap_or(0) as f64
}

fn is_loss(change: Change) -> bool {
    matches!(
        change,
        Change::Start(Restart::Empty | Restart::FromTheSave) | Change::Flush | Change::Evict
    )
}

/// What no gateway can know: one request of each, since shares are whole numbers, and those of one round trip.
fn blur(scenario: &Scenario) -> f64 {
    scenario.gateways as f64 + scenario.load * scenario.round_trip / SECOND
}

#[test]
fn in_fair_weather_any_load_gets_the_limit_and_no_more() {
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

/// Within 5% of what one limiter in memory admits, but for `allowed`.
fn check_shortfall(scenario: &Scenario, outcome: &Outcome, allowed: f64) -> Result<(), String> {
    let mut terms = scenario.terms;
    // A slot is taken from when its request asks until Redis hears that it has ended.
    if terms.kind == AlgorithmKind::Concurrency {
        terms.rate = terms.capacity / (terms.turnover() + 2.0 * scenario.round_trip) * SECOND;
    }
    let expected =
        ideal(terms, outcome.arrivals.iter().map(|(time, _)| *time)) - outcome.dropped as f64;
    at_most(
        "the shortfall",
        expected - outcome.admissions.len() as f64,
        0.05 * expected + blur(scenario) + allowed,
    )
}

#[test]
fn evenly_loaded_gateways_keep_each_limit_through_any_outage() {
    let make = |kind, seed| {
        let mut scenario = Scenario::calm(kind, seed);
        scenario.add_bad_weather(scenario.end);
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
        let allowed = (1.0 + most_incidents_in_one_turnover(scenario)) * blur(scenario) + held_up;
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
            scenario.count(is_incident) * blur(scenario) * uses + unused_shares,
        )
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
                0.05 * expected + blur(scenario),
            )
        },
    );
}

/// Uneven load that shifts, lost calls, and gateways that stop, die and start, until the last seconds.
fn rough(kind: AlgorithmKind, seed: u64) -> Scenario {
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
    scenario.add_bad_weather(calm_from - SECOND);
    scenario.add_reloads();
    scenario.add_restarts(calm_from, 3.0, true);
    scenario
}

#[test]
fn in_any_weather_each_gateway_keeps_to_its_share_and_redis_to_the_limit() {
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
            forgotten + blur(scenario),
        )?;
        let mut alone: Vec<_> = outcome
            .admissions
            .iter()
            .copied()
            .filter(|each| each.outage.is_some())
            .collect();
        if terms.kind == AlgorithmKind::SlidingWindow {
            alone
                .iter_mut()
                .for_each(|admission| admission.departure = admission.share_stamp);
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
            if is_alone { blur(scenario) } else { 0.0 },
        )?;
        // A request whose reply is lost may be charged twice, but a debt is not while its process lives.
        let unanswered = outcome.unanswered + outcome.dropped as f64;
        at_most(
            "what was charged in vain",
            outcome.counted - admitted,
            unanswered + scenario.terms.limit().leasable(),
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

/// How much of what the fleet had admitted by `seen_at` is still in use at `time`.
fn in_use(terms: Terms, admissions: &[Admission], seen_at: f64, time: f64) -> f64 {
    let seen = admissions
        .iter()
        .filter(|admission| admission.time <= seen_at);
    if terms.kind != AlgorithmKind::TokenBucket {
        return seen.count() as f64;
    }
    let limit = terms.limit();
    let mut usage = Usage::default();
    for admission in seen {
        limit.advance(&mut usage, admission.time);
        limit.add(&mut usage, admission.time, 1.0);
    }
    limit.advance(&mut usage, time);
    usage.count
}

/// A Redis server that is killed when this is dropped.
struct RealRedis(std::process::Child);

impl Drop for RealRedis {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[tokio::test]
async fn the_simulated_redis_answers_as_the_real_scripts_do() {
    let port = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let mut command = std::process::Command::new("redis-server");
    command
        .args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &port.to_string(),
        ])
        .stdout(std::process::Stdio::null());
    let mut real = RealRedis(
        command
            .spawn()
            .expect("redis-server is needed; `make test` installs it"),
    );
    while std::net::TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(real.0.try_wait().unwrap().is_none(), "Redis has exited");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    let yaml = format!("redis: {{host: 127.0.0.1, port: {port}, timeout: 30s}}\nroutes: []");
    let compiled = crate::route::load(
        Report::new("test"),
        Ok(yaml.into()),
        &[],
        &crate::route::Catalog::built_in(),
        None,
    )
    .unwrap();
    let redis = compiled.runtime.protection.limits.redis.clone().unwrap();
    let server = redis.masters().remove(0);

    for seed in 0..60 {
        let kind = KINDS[seed as usize % KINDS.len()];
        let outcome = World::new(&rough(kind, seed)).recorded().play();
        let mut lives = 0;
        for exchange in &outcome.exchanges {
            // A real server cannot be put back so easily.
            let Exchange::Answered {
                node,
                question,
                answer: expected,
                was_missing,
            } = exchange
            else {
                break;
            };
            lives += u32::from(*was_missing);
            let slot = BucketId {
                kind,
                limiter: seed.to_string().into(),
                key: lives.to_string().into(),
            };
            let caller = Caller {
                node: *node,
                time: Some(expected.time),
                deadline: None,
            };
            let actual = script::run(&redis, &server, caller, kind, &[(&slot, question.as_ref())])
                .await
                .unwrap()
                .remove(0);
            let numbers = |answer: &Answer| {
                let fixed = [
                    answer.granted,
                    answer.leased,
                    answer.left,
                    answer.in_use,
                    answer.leased_to_others,
                ];
                [
                    &fixed[..],
                    &[answer.next / SECOND, answer.clear / SECOND],
                    &answer.stamps,
                ]
                .concat()
            };
            let is_close = |(a, b): (f64, f64)| (a - b).abs() < 1e-3;
            let expected_numbers = numbers(expected);
            let actual_numbers = numbers(&actual);
            let is_alike = expected_numbers.len() == actual_numbers.len()
                && expected_numbers
                    .into_iter()
                    .zip(actual_numbers)
                    .all(is_close);
            assert!(
                is_alike,
                "seed {seed}: {question:?}\nsimulated: {expected:?}\nreal: {actual:?}"
            );
        }
    }
}
