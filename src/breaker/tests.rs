use super::*;

const SECOND: Duration = Duration::from_secs(1);
const RATE: BreakerSettings = BreakerSettings {
    failure_rate: Some(0.5),
    slow_rate: 1.0,
    consecutive_failures: None,
    slow_after: SECOND,
    window: 4,
    window_kind: WindowKind::Calls,
    minimum_calls: 100,
    open_for: Duration::from_secs(10),
    trials: 2,
    max_half_open: None,
};

/// Plays calls that are `f`ailed, `s`low or `o`k, and returns the state after them.
fn play(
    breaker: &Arc<Breaker>,
    settings: &BreakerSettings,
    now: Instant,
    calls: &str,
) -> &'static str {
    for call in calls.chars() {
        let took = if call == 's' {
            SECOND * 2
        } else {
            Duration::ZERO
        };
        let permit = breaker.admit(settings, None, now).unwrap();
        permit.report(
            settings,
            (call == 'f').then_some(Failure::UpstreamReset(2)),
            took,
            now,
        );
    }
    breaker.status().state
}

#[test]
fn it_opens_on_the_rate_in_its_window_and_says_for_how_long() {
    let breaker = Arc::new(Breaker::new("rate"));
    let start = Instant::now();
    assert_eq!(play(&breaker, &RATE, start, "fooofooof"), "closed");
    assert_eq!(play(&breaker, &RATE, start, "f"), "open");
    assert_eq!(
        breaker.admit(&RATE, None, start + SECOND).err(),
        Some(SECOND * 9)
    );
}

#[test]
fn failed_trials_open_it_again_and_good_ones_close_it() {
    let (breaker, now) = opened(&RATE);
    assert_eq!(play(&breaker, &RATE, now, "of"), "open");
    let later = now + RATE.open_for;
    assert_eq!(play(&breaker, &RATE, later, "o"), "half-open");
    assert_eq!(play(&breaker, &RATE, later, "o"), "closed");
}

#[test]
fn slow_calls_open_it_too() {
    let (breaker, now) = opened(&RATE);
    assert_eq!(play(&breaker, &RATE, now, "oo"), "closed");
    assert_eq!(play(&breaker, &RATE, now, "ssss"), "open");
}

#[test]
fn a_time_window_forgets_old_calls() {
    let breaker = Arc::new(Breaker::new("time"));
    let start = Instant::now();
    let settings = BreakerSettings {
        window_kind: WindowKind::Seconds,
        minimum_calls: 4,
        ..RATE
    };
    assert_eq!(play(&breaker, &settings, start, "fff"), "closed");
    assert_eq!(
        play(&breaker, &settings, start + SECOND * 4, "ooof"),
        "closed"
    );
    assert_eq!(play(&breaker, &settings, start + SECOND * 7, "ff"), "open");
}

#[test]
fn scattered_failures_are_not_consecutive() {
    let breaker = Arc::new(Breaker::new("run"));
    let now = Instant::now();
    let settings = BreakerSettings {
        failure_rate: None,
        consecutive_failures: Some(3),
        ..RATE
    };
    assert_eq!(play(&breaker, &settings, now, "foff"), "closed");
    assert_eq!(play(&breaker, &settings, now, "f"), "open");
}

#[test]
fn an_abandoned_trial_frees_its_place_and_a_hung_one_runs_out_of_time() {
    let breaker = Arc::new(Breaker::new("trial"));
    let start = Instant::now();
    let settings = BreakerSettings {
        trials: 1,
        max_half_open: Some(SECOND * 5),
        ..RATE
    };
    play(&breaker, &settings, start, "ffff");
    drop(breaker.admit(&settings, None, start + SECOND * 10).unwrap());
    let hung = breaker.admit(&settings, None, start + SECOND * 10).unwrap();
    assert_eq!(
        breaker.admit(&settings, None, start + SECOND * 11).err(),
        Some(Duration::ZERO)
    );
    assert_eq!(
        breaker.admit(&settings, None, start + SECOND * 16).err(),
        Some(SECOND * 9)
    );
    hung.report(&settings, None, Duration::ZERO, start + SECOND * 17);
    assert_eq!(breaker.status().state, "open");
}

/// One that has opened, and the time at which its trials begin.
fn opened(settings: &BreakerSettings) -> (Arc<Breaker>, Instant) {
    let breaker = Arc::new(Breaker::new("opened"));
    let start = Instant::now();
    while play(&breaker, settings, start, "f") != "open" {}
    (breaker, start + settings.open_for)
}

#[test]
fn trials_end_as_soon_as_the_rest_cannot_change_the_result() {
    let settings = BreakerSettings { trials: 10, ..RATE };
    for (undecided, last, state) in [
        ("ooooo", "o", "closed"),
        ("ffff", "f", "open"),
        ("ofofofofo", "o", "closed"),
    ] {
        let (breaker, now) = opened(&settings);
        assert_eq!(play(&breaker, &settings, now, undecided), "half-open");
        assert_eq!(play(&breaker, &settings, now, last), state);
    }
}

#[test]
fn a_slow_upload_gives_up_its_place_among_the_trials() {
    let settings = BreakerSettings { trials: 1, ..RATE };
    let (breaker, now) = opened(&settings);
    let upload = UploadTimer::default();
    upload.set_waiting(true, now);
    let _uploading = breaker.admit(&settings, Some(&upload), now).unwrap();
    assert!(breaker.admit(&settings, None, now + SECOND / 2).is_err());
    assert_eq!(play(&breaker, &settings, now + SECOND, "o"), "closed");
}

#[test]
fn long_polls_among_the_trials_give_way_once_others_have_passed() {
    let settings = BreakerSettings { trials: 10, ..RATE };
    let (breaker, now) = opened(&settings);
    let _polls: Vec<_> = (0..5)
        .map(|_| breaker.admit(&settings, None, now).unwrap())
        .collect();
    assert_eq!(play(&breaker, &settings, now, "ooooo"), "half-open");
    assert!(breaker.admit(&settings, None, now + SECOND).is_err());
    assert_eq!(play(&breaker, &settings, now + SECOND * 2, "o"), "closed");
}

#[test]
fn a_trial_whose_answer_goes_on_streaming_passes() {
    let settings = BreakerSettings { trials: 1, ..RATE };
    let (breaker, now) = opened(&settings);
    let streaming = breaker.admit(&settings, None, now).unwrap();
    streaming.note_head(Duration::ZERO, now);
    assert!(breaker.admit(&settings, None, now + SECOND / 2).is_err());
    assert!(breaker.admit(&settings, None, now + SECOND).is_ok());
    assert_eq!(breaker.status().state, "closed");
}
