//! The settings of active health checks.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use crate::config::{FromText, Section};
use crate::message::PathAndQuery;

const MIN_INTERVAL: Duration = Duration::from_millis(10);
const DEFAULT: CheckSpec = CheckSpec {
    path: None,
    port: None,
    interval: Duration::from_secs(5),
    timeout: Duration::from_secs(2),
    unhealthy_after: 2,
    healthy_after: 2,
};

#[derive(Clone)]
pub struct CheckSpec {
    pub path: Option<CheckPath>,
    pub port: Option<NonZeroU16>,
    pub interval: Duration,
    pub timeout: Duration,
    pub unhealthy_after: u32,
    pub healthy_after: u32,
}

#[derive(Clone)]
pub struct CheckPath(pub PathAndQuery);

impl FromText for CheckPath {
    const EXPECTED: &str = "a path such as /actuator/health";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if text.contains("://") {
            return Err(Some("leave out the scheme and the host".to_owned()));
        }
        format!("/{}", text.trim().trim_start_matches('/'))
            .parse()
            .map(Self)
            .map_err(|_| None)
    }
}

impl CheckSpec {
    /// There are checks if `health` has a `path`, or Spring's keys ask for them.
    pub fn read(health: &Section, from_spring: Option<Self>) -> Option<Self> {
        let base = from_spring.unwrap_or(DEFAULT);
        let count = |key, default| health.optional(key).map_or(default, NonZeroU32::get);
        let check = Self {
            path: health.optional("path").or(base.path.clone()),
            timeout: duration(health, "timeout", base.timeout),
            unhealthy_after: count("unhealthy-after", base.unhealthy_after),
            healthy_after: count("healthy-after", base.healthy_after),
            ..base.with_timing(health)
        };
        let keys = [
            "port",
            "interval",
            "timeout",
            "unhealthy-after",
            "healthy-after",
        ];
        let given = keys.into_iter().find(|key| health.has(key));
        if let Some(key) = given
            && check.path.is_none()
            && !health.has("path")
        {
            health
                .error(
                    key,
                    format!("`{key}` is for active checks, which need a `path`"),
                )
                .hint("add `path: /health`");
        }
        check.path.is_some().then_some(check)
    }

    /// From `spring.cloud.loadbalancer.health-check`, and the same under `clients.NAME`.
    pub fn of_spring(balancer: &Section, service: &str) -> Self {
        let path = CheckPath::parse("/actuator/health").ok();
        let mut check = Self {
            path,
            interval: Duration::from_secs(25),
            unhealthy_after: 1,
            healthy_after: 1,
            ..DEFAULT
        };
        for layer in [balancer, &balancer.section("clients").section(service)] {
            let settings = layer.section("health-check");
            let paths = settings.section("path");
            let path = paths
                .optional(service)
                .or_else(|| paths.optional("default"))
                .or(check.path.clone());
            check = Self {
                path,
                ..check.with_timing(&settings)
            };
        }
        check
    }

    fn with_timing(&self, settings: &Section) -> Self {
        let port = settings.optional("port").or(self.port);
        let interval = duration(settings, "interval", self.interval);
        Self {
            port,
            interval,
            ..self.clone()
        }
    }
}

fn duration(settings: &Section, key: &str, default: Duration) -> Duration {
    let duration = settings.or(key, default);
    if duration < MIN_INTERVAL {
        settings
            .error(key, format!("`{key}` must be at least 10ms"))
            .hint("a bare number is milliseconds; write `5s`");
    }
    duration
}
