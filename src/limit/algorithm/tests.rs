use std::time::Duration;

use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::{FromText, Rate};

const SECOND: f64 = 1e6;

fn rate(text: &str) -> Rate {
    Rate::parse(text).unwrap()
}

fn at(time: &str) -> f64 {
    time.parse::<jiff::Timestamp>().unwrap().as_microsecond() as f64
}

#[test]
fn a_rate_under_one_a_second_says_when_to_come_back() {
    let bucket = TokenBucket::new(rate("0.1/s"), 1.0);
    let usage = &mut Usage::default();
    assert!(bucket.take(usage, 0.0, 1.0).0.is_some());
    assert_eq!(
        bucket.take(usage, 5.0 * SECOND, 1.0),
        (
            None,
            Remaining {
                left: 0.0,
                wait: 5.0 * SECOND
            }
        )
    );
    assert!(bucket.take(usage, 10.1 * SECOND, 1.0).0.is_some());
    assert_eq!(bucket.policy(), "q=1;w=10");
}

#[test]
fn many_small_refills_add_up_to_a_whole_token() {
    let bucket = TokenBucket::new(rate("1/s"), 1.0);
    let usage = &mut Usage::default();
    let passed =
        (0..=30).filter(|&tenth| bucket.take(usage, f64::from(tenth) * 1e5, 1.0).0.is_some());
    assert_eq!(passed.collect::<Vec<_>>(), [0, 10, 20, 30]);
}

#[test]
fn a_changed_limit_applies_at_once_and_forgives_nothing() {
    let usage = &mut Usage::default();
    TokenBucket::new(rate("2/h"), 2.0).take(usage, 0.0, 2.0);
    assert_eq!(
        TokenBucket::new(rate("5/h"), 5.0)
            .take(usage, 0.0, 1.0)
            .1
            .left,
        2.0
    );
    assert!(
        TokenBucket::new(rate("3/h"), 3.0)
            .take(usage, 0.0, 1.0)
            .0
            .is_none()
    );
}

#[test]
fn a_leaky_bucket_spaces_departures_and_reuses_a_place_that_was_given_up() {
    let bucket = LeakyBucket {
        rate: rate("10/s"),
        places: 3.0,
    };
    let usage = &mut Usage::default();
    let departures: Vec<_> = (0..5).map(|_| bucket.take(usage, 0.0, 1.0).0).collect();
    assert_eq!(
        departures,
        [Some(0.0), Some(1e5), Some(2e5), Some(3e5), None]
    );
    bucket.remove(
        usage,
        0.0,
        Mark {
            stamp: 2e5,
            amount: 1.0,
        },
    );
    assert_eq!(bucket.take(usage, 5e4, 1.0).0, Some(2e5));
    assert_eq!(
        bucket.take(usage, 5e4, 1.0),
        (
            None,
            Remaining {
                left: 0.0,
                wait: 49_900.0
            }
        )
    );
    assert_eq!(bucket.take(usage, 1e5, 1.0).0, Some(4e5));
}

#[test]
fn a_window_of_a_million_keeps_a_short_log_and_is_late_by_a_hundredth_at_most() {
    let window = SlidingWindow {
        limit: 1e6,
        window: Duration::from_secs(100),
    };
    let usage = &mut Usage::default();
    for step in 0..100_000 {
        assert!(
            window
                .take(usage, f64::from(step) * 999.0 + 1.0, 10.0)
                .0
                .is_some()
        );
    }
    assert!(usage.marks.len() <= 101);
    assert!(window.take(usage, 100.0 * SECOND, 1.0).0.is_none());
    assert!(window.take(usage, 101.0 * SECOND, 1.0).0.is_some());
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
        let quota = Quota::new(1.0, period, TimeZone::get(zone).unwrap());
        let usage = &mut Usage::default();
        assert_eq!(
            quota.take(usage, at(now), 1.0).1.wait,
            at(end) - at(now),
            "{zone}"
        );
        assert!(quota.take(usage, at(end) - 1.0, 1.0).0.is_none());
        assert!(quota.take(usage, at(end), 1.0).0.is_some());
    }
}

#[test]
fn a_policy_holds_all_that_can_be_left() {
    let policy = |text, burst| TokenBucket::new(rate(text), burst).policy();
    assert_eq!(policy("100/s", 200.0), "q=200;w=2");
    assert_eq!(policy("100/s", 150.0), "q=200;w=2");
    assert_eq!(policy("100/s", 10.0), "q=100;w=1");
}

#[test]
fn a_bucket_in_debt_refills_only_once_that_is_paid() {
    let bucket = TokenBucket::new(rate("1/s"), 2.0);
    let usage = &mut Usage::default();
    bucket.add(usage, 0.0, 5.0);
    assert_eq!(
        bucket.take(usage, SECOND, 1.0),
        (
            None,
            Remaining {
                left: 0.0,
                wait: 3.0 * SECOND
            }
        )
    );
    assert!(bucket.take(usage, 4.0 * SECOND, 1.0).0.is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// A node repeats a refusal for as long as Redis said, so the wait must end when the room comes.
    #[test]
    fn a_leaky_bucket_has_room_when_its_wait_ends_and_not_before(gaps in prop::collection::vec(0..200_000_u32, 1..50)) {
        let bucket = LeakyBucket { rate: rate("4/s"), places: 2.0 };
        let usage = &mut Usage::default();
        let mut now = 0.0;
        for gap in gaps {
            now += f64::from(gap);
            if let (None, Remaining { wait, .. }) = bucket.take(usage, now, 1.0) {
                let passes_after = |time: f64| bucket.take(&mut usage.clone(), now + time, 1.0).0.is_some();
                prop_assert!(passes_after(wait + 1.0) && !passes_after(wait - 1.0));
            }
        }
    }

    #[test]
    fn a_small_window_is_exact(limit in 1..20_usize, gaps in prop::collection::vec(0..300_000_u32, 1..300)) {
        let window = SlidingWindow { limit: limit as f64, window: Duration::from_secs(1) };
        let usage = &mut Usage::default();
        let mut now = 0.0;
        let mut passed = Vec::new();
        for gap in gaps {
            now += f64::from(gap);
            let has_room = passed.iter().filter(|&&time| time + SECOND > now).count() < limit;
            prop_assert_eq!(window.take(usage, now, 1.0).0.is_some(), has_room);
            passed.extend(has_room.then_some(now));
        }
    }
}
