//! What the admin API says of a service. An instance is called healthy only on fresh evidence.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Service;
use super::backend::Backend;
use super::health::{Health, HealthRules};
use super::stats::CallCounts;
use super::time::{Micros, now};
use crate::upstream::status::{InstanceHealth, InstanceStatus, ServiceStatus};

/// How long a call says anything about its instance.
const FRESH_FOR: Micros = 10_000_000;

impl Service {
    pub(in crate::upstream) fn status(&self) -> ServiceStatus {
        let feed = self.feed.as_ref();
        ServiceStatus::Balanced {
            name: self.name.clone(),
            source: feed.map_or("static", |feed| feed.source()),
            error: feed.and_then(|feed| feed.error()),
            hint: feed.and_then(|feed| feed.hint()),
            balance: self.spec.balance.name(),
            instances: self.instance_statuses(),
        }
    }

    pub(in crate::upstream) fn instance_statuses(&self) -> Vec<InstanceStatus> {
        let membership = self.membership.load_full();
        let now = now();
        let status = |backend: &Arc<Backend>| {
            let instance = &backend.instance;
            let counts = instance.stats.read();
            let is_shown = |(name, _): &(String, String)| self.spec.shows(name);
            let has_answered = counts.answered_at != 0;
            InstanceStatus {
                uri: backend.host.name.to_string(),
                weight: backend.weight,
                priority: backend.priority.into(),
                metadata: backend
                    .metadata
                    .clone()
                    .into_iter()
                    .filter(is_shown)
                    .collect(),
                health: observed_health(&instance.health, &self.spec.health, &counts, now),
                drained: membership.drained.contains(&instance.id),
                in_flight: instance.load.in_flight().into(),
                requests: counts.requests,
                failures: counts.failures,
                server_errors: counts.server_errors,
                abandoned: counts.abandoned,
                latency_ms: has_answered.then(|| counts.last_latency.as_micros() as f64 / 1e3),
                last_answer: wall_time(counts.answered_at, now),
                last_failure: wall_time(counts.failed_at.max(counts.flaky_at), now),
                causes: counts.causes,
                latency: counts.latency,
            }
        };
        membership.backends.iter().map(status).collect()
    }
}

fn observed_health(
    health: &Health,
    rules: &HealthRules,
    counts: &CallCounts,
    now: Micros,
) -> InstanceHealth {
    let is_fresh = |time: Micros| time != 0 && now.saturating_sub(time) < FRESH_FOR;
    let last_call_failed = counts.failed_at > counts.succeeded_at;
    let has_served = is_fresh(counts.succeeded_at) && !last_call_failed;
    let has_failed = is_fresh(counts.flaky_at) || (last_call_failed && is_fresh(counts.failed_at));
    let last_check = health.last_check(rules);
    let share = health.share(rules, now);
    if health.is_down(rules) {
        InstanceHealth::Down
    } else if share == 0.0 {
        InstanceHealth::Ejected
    } else if has_failed || last_check == Some(false) {
        InstanceHealth::Failing
    } else if !has_served && last_check.is_none() {
        InstanceHealth::Unconfirmed
    } else if share < 1.0 {
        InstanceHealth::Returning
    } else {
        InstanceHealth::Healthy
    }
}

fn wall_time(moment: Micros, now: Micros) -> Option<Timestamp> {
    let age = Duration::from_micros(now.saturating_sub(moment));
    (moment != 0).then(|| Timestamp::now() - age)
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::super::stats::CallStats;
    use super::*;
    use crate::config::{Report, Section};
    use crate::message::Verdict;

    const SECOND: Micros = 1_000_000;

    /// The health at `second`, after calls with these statuses in the first second.
    fn health_after(statuses: &[u16], second: Micros) -> InstanceHealth {
        let rules = HealthRules::read(&Section::empty("", 0, &Report::new("")), None);
        let stats = CallStats::default();
        for (time, status) in (1..).zip(statuses) {
            let status = StatusCode::from_u16(*status).unwrap();
            stats.ended(Verdict::Answered(status), false, time);
        }
        observed_health(&Health::default(), &rules, &stats.read(), second * SECOND)
    }

    #[test]
    fn only_a_fresh_success_confirms_an_instance() {
        assert_eq!(health_after(&[], 1), InstanceHealth::Unconfirmed);
        assert_eq!(health_after(&[200], 9), InstanceHealth::Healthy);
        assert_eq!(health_after(&[200], 11), InstanceHealth::Unconfirmed);
        assert_eq!(health_after(&[200, 500], 11), InstanceHealth::Unconfirmed);
    }

    #[test]
    fn a_success_makes_up_for_one_failure_but_not_for_many() {
        assert_eq!(health_after(&[200, 500], 1), InstanceHealth::Failing);
        assert_eq!(health_after(&[500, 200], 1), InstanceHealth::Healthy);
        let flaky = [500, 200].repeat(3);
        assert_eq!(health_after(&flaky, 1), InstanceHealth::Failing);
    }
}
