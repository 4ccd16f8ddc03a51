//! Whether an instance should get traffic, going by its calls and its checks. The time is passed in.
//!
//! | State | Share of its traffic | Ends |
//! |---|---|---|
//! | healthy | all | after `failures` in a row, or one failure to connect |
//! | ejected | none | after `ejection`, which doubles with each relapse |
//! | returning | from a tenth up to all | after `ramp-up` |
//! | down | none | when its active checks pass again |
//!
//! With the defaults, an instance that refuses a connection at 10 s is ejected until 15 s, gets half its traffic at
//! 20 s, and is healthy at 25 s. If it refuses one again at 30 s, it is ejected for 10 s.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http::StatusCode;

use super::check_spec::CheckSpec;
use super::time::Micros;
use crate::config::Section;
use crate::message::{Failure, Verdict};

/// The share of its traffic that an instance returns with.
const FIRST_SHARE: f64 = 0.1;

#[derive(Clone)]
pub struct HealthRules {
    failures: u32,
    statuses: Vec<StatusCode>,
    ejection: Micros,
    max_ejection: Micros,
    ramp_up: Micros,
    pub check: Option<CheckSpec>,
}

/// What one call shows of an instance.
#[derive(Clone, Copy, PartialEq)]
pub enum CallOutcome {
    Succeeded,
    Failed,
    Unreachable,
}

impl HealthRules {
    /// `from_spring` is the check that Spring's keys ask for.
    pub fn read(health: &Section, from_spring: Option<CheckSpec>) -> Self {
        let micros =
            |key, seconds| health.or(key, Duration::from_secs(seconds)).as_micros() as Micros;
        let default_statuses = [
            StatusCode::BAD_GATEWAY,
            StatusCode::SERVICE_UNAVAILABLE,
            StatusCode::GATEWAY_TIMEOUT,
        ];
        let ejection = micros("ejection", 5);
        Self {
            failures: health.optional("failures").map_or(5, NonZeroU32::get),
            statuses: health.or("statuses", default_statuses.into()),
            ejection,
            max_ejection: micros("max-ejection", 60).max(ejection),
            ramp_up: micros("ramp-up", 10),
            check: CheckSpec::read(health, from_spring),
        }
    }

    pub fn outcome_of(&self, verdict: Verdict) -> Option<CallOutcome> {
        match verdict {
            Verdict::Answered(status) if self.statuses.contains(&status) => {
                Some(CallOutcome::Failed)
            }
            Verdict::Answered(_) => Some(CallOutcome::Succeeded),
            Verdict::Failed(Failure::UpstreamUnreachable(_) | Failure::ConnectTimeout) => {
                Some(CallOutcome::Unreachable)
            }
            Verdict::Failed(_) => Some(CallOutcome::Failed),
            Verdict::Unknown => None,
        }
    }
}

#[derive(Default)]
pub struct Health {
    /// Zero until it is first ejected.
    returns_at: AtomicU64,
    ejected_at: AtomicU64,
    failures_in_a_row: AtomicU32,
    ejections_in_a_row: AtomicU32,
    /// Checks passed in a row, or if negative, failed.
    checks_in_a_row: AtomicI32,
    is_down: AtomicBool,
}

impl Health {
    /// How much of its usual traffic it should get, from 0 to 1.
    pub fn share(&self, rules: &HealthRules, now: Micros) -> f64 {
        let returns_at = self.returns_at.load(Relaxed);
        match now.checked_sub(returns_at) {
            _ if self.is_down(rules) => 0.0,
            None => 0.0,
            Some(back) if returns_at == 0 || back >= rules.ramp_up => 1.0,
            Some(back) => (back as f64 / rules.ramp_up as f64).max(FIRST_SHARE),
        }
    }

    /// Whether its last health check passed, if it has had one. A check with no path calls nothing.
    pub fn last_check(&self, rules: &HealthRules) -> Option<bool> {
        let is_checked = rules.check.as_ref()?.path.is_some() && !self.is_unchecked();
        is_checked.then(|| self.checks_in_a_row.load(Relaxed) > 0)
    }

    pub fn is_down(&self, rules: &HealthRules) -> bool {
        rules.check.is_some() && self.is_down.load(Relaxed)
    }

    /// Notes how a call ended. If that ejects the instance, returns for how long.
    pub fn note_call(
        &self,
        outcome: CallOutcome,
        rules: &HealthRules,
        started: Micros,
        now: Micros,
    ) -> Option<Duration> {
        let returns_at = self.returns_at.load(Relaxed);
        // A call from before the ejection is old news.
        if started < self.ejected_at.load(Relaxed) {
            return None;
        }
        if outcome == CallOutcome::Succeeded {
            if self.failures_in_a_row.load(Relaxed) != 0 {
                self.failures_in_a_row.store(0, Relaxed);
            }
            if now < returns_at {
                self.returns_at.store(now, Relaxed);
            }
            return None;
        }
        let failures = self
            .failures_in_a_row
            .fetch_add(1, Relaxed)
            .saturating_add(1);
        if now < returns_at
            || rules.ejection == 0
            || (outcome == CallOutcome::Failed && failures < rules.failures)
        {
            return None;
        }
        let is_relapse = returns_at != 0 && now - returns_at < rules.ramp_up + rules.max_ejection;
        let earlier = if is_relapse {
            self.ejections_in_a_row.load(Relaxed)
        } else {
            0
        };
        let length = rules
            .ejection
            .saturating_mul(2_u64.saturating_pow(earlier))
            .min(rules.max_ejection);
        self.returns_at
            .compare_exchange(returns_at, now + length, Relaxed, Relaxed)
            .ok()?;
        self.ejected_at.store(now, Relaxed);
        self.ejections_in_a_row
            .store(earlier.saturating_add(1), Relaxed);
        self.failures_in_a_row.store(0, Relaxed);
        Some(Duration::from_micros(length))
    }

    pub fn failures_in_a_row(&self) -> u32 {
        self.failures_in_a_row.load(Relaxed)
    }

    pub fn clear_ejections(&self) {
        self.returns_at.store(0, Relaxed);
        self.failures_in_a_row.store(0, Relaxed);
    }

    pub fn is_unchecked(&self) -> bool {
        self.checks_in_a_row.load(Relaxed) == 0
    }

    /// Notes a check, and returns whether it turned the instance up or down. The first one settles it alone.
    pub fn note_check(&self, has_passed: bool, check: &CheckSpec, now: Micros) -> bool {
        let before = self.checks_in_a_row.load(Relaxed);
        let run = if has_passed {
            before.max(0).saturating_add(1)
        } else {
            before.min(0).saturating_sub(1)
        };
        self.checks_in_a_row.store(run, Relaxed);
        let needed = if has_passed {
            check.healthy_after
        } else {
            check.unhealthy_after
        };
        let is_settled = before == 0 || run.unsigned_abs() >= needed;
        if !is_settled {
            return false;
        }
        let was_up = !self.is_down.swap(!has_passed, Relaxed);
        if has_passed && !was_up {
            self.returns_at.store(now, Relaxed);
        }
        has_passed != was_up
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Report;

    const SECOND: Micros = 1_000_000;

    fn default_rules() -> HealthRules {
        HealthRules::read(&Section::empty("", 0, &Report::new("")), None)
    }

    #[test]
    fn only_failures_in_a_row_eject() {
        let health = Health::default();
        let rules = default_rules();
        let calls = [
            [CallOutcome::Failed; 4].as_slice(),
            &[CallOutcome::Succeeded],
            &[CallOutcome::Failed; 5],
        ]
        .concat();
        let first = calls
            .iter()
            .position(|&outcome| health.note_call(outcome, &rules, SECOND, SECOND).is_some());
        assert_eq!(first, Some(9));
    }

    #[test]
    fn ejections_double_up_to_the_maximum_and_start_over_after_a_quiet_time() {
        let health = Health::default();
        let rules = default_rules();
        let mut now = SECOND;
        let mut eject_after = |quiet: Micros| {
            now += quiet;
            let length = health
                .note_call(CallOutcome::Unreachable, &rules, now, now)
                .unwrap();
            assert_eq!(
                health.note_call(CallOutcome::Unreachable, &rules, now, now + 1),
                None
            );
            now += length.as_micros() as Micros;
            length.as_secs()
        };
        assert_eq!(
            [0, 0, 0, 0, 0, 0, 100 * SECOND].map(&mut eject_after),
            [5, 10, 20, 40, 60, 60, 5]
        );
    }

    #[test]
    fn an_instance_returns_gradually_and_an_old_success_does_not_bring_it_back() {
        let health = Health::default();
        let rules = default_rules();
        health.note_call(CallOutcome::Unreachable, &rules, 10 * SECOND, 10 * SECOND);
        health.note_call(CallOutcome::Succeeded, &rules, 9 * SECOND, 11 * SECOND);
        assert_eq!(
            [14, 15, 20, 25].map(|second| health.share(&rules, second * SECOND)),
            [0.0, 0.1, 0.5, 1.0]
        );
    }
}
