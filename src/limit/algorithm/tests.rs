use std::time::Duration;

use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{FromText, Rate};

const SECOND: Micros = Micros::SECOND;
const MILLISECOND: Micros = Micros(1000.0);
const START: Micros = Micros::ZERO;

fn rate(text: &str) -> Rate {
    Rate::parse(text).unwrap()
}

fn at(time: &str) -> Micros {
    Micros(time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as f64)
}

fn token_bucket(text: &str, burst: u32) -> TokenBucket {
    TokenBucket::new(rate(text), burst.into())
}

fn leaky_bucket(text: &str, places: u32) -> LeakyBucket {
    LeakyBucket {
        rate: rate(text),
        places: places.into(),
    }
}

fn take_one(limit: &dyn Algorithm, usage: &mut Usage, now: Micros) -> Attempt {
    limit.take(usage, now, Amount::ONE)
}

fn passes(limit: &dyn Algorithm, usage: &mut Usage, now: Micros) -> bool {
    take_one(limit, usage, now).stamp.is_some()
}

fn refused_for(wait: Micros) -> Attempt {
    let left = Amount::ZERO;
    Attempt {
        stamp: None,
        remaining: Remaining { left, wait },
    }
}

#[test]
fn a_rate_under_one_a_second_says_when_to_come_back() {
    let bucket = token_bucket("0.1/s", 1);
    let usage = &mut Usage::default();
    assert!(passes(&bucket, usage, START));
    assert_eq!(
        take_one(&bucket, usage, SECOND * 5.0),
        refused_for(SECOND * 5.0)
    );
    assert!(passes(&bucket, usage, SECOND * 10.1));
}

#[test]
fn many_small_refills_add_up_to_a_whole_token() {
    let bucket = token_bucket("1/s", 1);
    let usage = &mut Usage::default();
    let passed = (0..=30).filter(|&tenth| passes(&bucket, usage, SECOND / 10.0 * f64::from(tenth)));
    assert_eq!(passed.collect::<Vec<_>>(), [0, 10, 20, 30]);
}

#[test]
fn a_changed_limit_applies_at_once_and_forgives_nothing() {
    let usage = &mut Usage::default();
    token_bucket("2/h", 2).take(usage, START, Amount(2.0));
    let under_more = take_one(&token_bucket("5/h", 5), usage, START);
    assert_eq!(under_more.remaining.left, Amount(2.0));
    assert!(!passes(&token_bucket("3/h", 3), usage, START));
}

#[test]
fn what_is_added_beyond_the_burst_is_kept_as_debt() {
    let bucket = token_bucket("1/s", 2);
    let usage = &mut Usage::default();
    bucket.add(usage, START, Amount(5.0));
    assert_eq!(bucket.in_use(usage, START), Amount(5.0));
    // Each payment after an outage is a call of its own, and the bucket is advanced between them.
    bucket.advance(usage, SECOND);
    bucket.add(usage, SECOND, Amount(3.0));
    bucket.advance(usage, SECOND);
    assert_eq!(bucket.in_use(usage, SECOND), Amount(7.0));
    assert_eq!(bucket.time_until(usage, SECOND, Amount::ZERO), SECOND * 7.0);
}

#[test]
fn what_is_given_back_to_a_bucket_in_debt_pays_the_debt_first() {
    let bucket = token_bucket("1/s", 2);
    let usage = &mut Usage::default();
    let stamp = bucket.add(usage, START, Amount(5.0));
    bucket.remove(usage, START, Mark::new(stamp, Amount(4.0)));
    assert_eq!(bucket.left(usage), Amount::ONE);
}

#[test]
fn a_bucket_in_debt_refills_only_once_that_is_paid() {
    let bucket = token_bucket("1/s", 2);
    let usage = &mut Usage::default();
    bucket.add(usage, START, Amount(5.0));
    assert_eq!(take_one(&bucket, usage, SECOND), refused_for(SECOND * 3.0));
    assert!(passes(&bucket, usage, SECOND * 4.0));
}

fn departure(bucket: &LeakyBucket, usage: &mut Usage, millis: f64) -> Option<f64> {
    let stamp = take_one(bucket, usage, MILLISECOND * millis).stamp?;
    Some(stamp / MILLISECOND)
}

#[test]
fn a_leaky_bucket_spaces_departures() {
    let bucket = leaky_bucket("10/s", 3);
    let usage = &mut Usage::default();
    let departures: Vec<_> = (0..5).map(|_| departure(&bucket, usage, 0.0)).collect();
    assert_eq!(
        departures,
        [Some(0.0), Some(100.0), Some(200.0), Some(300.0), None]
    );
}

#[test]
fn a_leaky_bucket_reuses_a_place_that_was_given_up() {
    let bucket = leaky_bucket("10/s", 3);
    let usage = &mut Usage::default();
    while passes(&bucket, usage, START) {}
    bucket.remove(usage, START, Mark::new(MILLISECOND * 200.0, Amount::ONE));
    assert_eq!(departure(&bucket, usage, 50.0), Some(200.0));
    assert_eq!(
        take_one(&bucket, usage, MILLISECOND * 50.0),
        refused_for(Micros(49_900.0))
    );
    assert_eq!(departure(&bucket, usage, 100.0), Some(400.0));
}

#[test]
fn a_window_of_a_million_keeps_a_short_log_and_is_late_by_a_hundredth_at_most() {
    let window = SlidingWindow {
        limit: Amount(1e6),
        window: Duration::from_secs(100),
    };
    let usage = &mut Usage::default();
    for step in 0..100_000 {
        let now = Micros(f64::from(step) * 999.0 + 1.0);
        assert!(window.take(usage, now, Amount(10.0)).stamp.is_some());
    }
    assert!(usage.marks.len() <= 101);
    assert!(!passes(&window, usage, SECOND * 100.0));
    assert!(passes(&window, usage, SECOND * 101.0));
}

#[test]
fn quotas_follow_the_local_calendar() {
    for (period, zone, now, end) in [
        (
            Period::Hour,
            "Asia/Kolkata",
            "2027-01-02T10:10:00Z",
            "2027-01-02T10:30:00Z",
        ),
        (
            Period::Day,
            "Asia/Shanghai",
            "2027-01-02T15:59:59Z",
            "2027-01-02T16:00:00Z",
        ),
        (
            Period::Day,
            "Europe/Berlin",
            "2027-03-27T23:00:00Z",
            "2027-03-28T22:00:00Z",
        ),
        (
            Period::Month,
            "UTC",
            "2028-02-01T00:00:00Z",
            "2028-03-01T00:00:00Z",
        ),
    ] {
        let quota = Quota::new(Amount::ONE, period, TimeZone::get(zone).unwrap());
        let usage = &mut Usage::default();
        let first = take_one(&quota, usage, at(now));
        assert_eq!(first.remaining.wait, at(end) - at(now), "{zone}");
        assert!(!passes(&quota, usage, at(end) - Micros::ONE));
        assert!(passes(&quota, usage, at(end)));
    }
}

#[test]
fn a_policy_is_in_whole_numbers() {
    assert_eq!(token_bucket("0.1/s", 1).policy(), "q=1;w=10");
}

#[test]
fn a_policy_holds_all_that_can_be_left() {
    assert_eq!(token_bucket("100/s", 200).policy(), "q=200;w=2");
    assert_eq!(token_bucket("100/s", 150).policy(), "q=200;w=2");
    assert_eq!(token_bucket("100/s", 10).policy(), "q=100;w=1");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// A node repeats a refusal for as long as Redis said, so the wait must end when the room comes.
    #[test]
    fn a_leaky_bucket_has_room_when_its_wait_ends_and_not_before(gaps in prop::collection::vec(0..200_000_u32, 1..50)) {
        let bucket = leaky_bucket("4/s", 2);
        let usage = &mut Usage::default();
        let mut now = START;
        for gap in gaps {
            now += Micros(gap.into());
            let attempt = take_one(&bucket, usage, now);
            if attempt.stamp.is_none() {
                let wait = attempt.remaining.wait;
                let passes_after = |time: Micros| passes(&bucket, &mut usage.clone(), now + time);
                prop_assert!(passes_after(wait + Micros::ONE));
                prop_assert!(!passes_after(wait - Micros::ONE));
            }
        }
    }

    #[test]
    fn a_small_window_is_exact(limit in 1..20_usize, gaps in prop::collection::vec(0..300_000_u32, 1..300)) {
        let window = SlidingWindow { limit: Amount(limit as f64), window: Duration::from_secs(1) };
        let usage = &mut Usage::default();
        let mut now = START;
        let mut passed = Vec::new();
        for gap in gaps {
            now += Micros(gap.into());
            let has_room = passed.iter().filter(|&&time| time + SECOND > now).count() < limit;
            prop_assert_eq!(passes(&window, usage, now), has_room);
            passed.extend(has_room.then_some(now));
        }
    }
}
