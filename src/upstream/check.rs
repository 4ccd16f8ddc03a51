//! Active health checks: their settings, and one round of them.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use http::Method;
use tokio::sync::Semaphore;

use super::balance::Seat;
use super::instance::now;
use super::tasks::{BackgroundTask, Schedule};
use super::{Address, Caller, Service};
use crate::config::{FromText, Section, Timeouts};
use crate::message::{Failure, Headers, PathAndQuery, Request};

/// Each check takes a descriptor. One service gets only part of them, so that its timeouts do not hold up the rest.
const MAX_CHECKS: usize = 128;
const MAX_CHECKS_OF_SERVICE: usize = 64;
const MAX_RESPONSE_SIZE: usize = 64 << 10;
const MIN_INTERVAL: Duration = Duration::from_millis(10);
const USUAL: Check = Check {
    path: None,
    port: None,
    interval: Duration::from_secs(5),
    timeout: Duration::from_secs(2),
    unhealthy_after: 2,
    healthy_after: 2,
};

#[derive(Clone)]
pub struct Check {
    path: Option<CheckPath>,
    port: Option<NonZeroU16>,
    interval: Duration,
    timeout: Duration,
    pub unhealthy_after: u32,
    pub healthy_after: u32,
}

enum Finding {
    Passed,
    /// With what happened in place of a 2xx answer.
    Failed(String),
    /// The gateway had no descriptor for it.
    NotMade,
}

#[derive(Clone)]
struct CheckPath(PathAndQuery);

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

impl Check {
    /// There are checks if `health` has a `path`, or Spring's keys ask for them.
    pub fn read(health: &Section, springs: Option<Self>) -> Option<Self> {
        let base = springs.unwrap_or(USUAL);
        let count = |key, usual| health.optional(key).map_or(usual, NonZeroU32::get);
        let check = Self {
            path: health.optional("path").or(base.path.clone()),
            timeout: duration(health, "timeout", base.timeout),
            unhealthy_after: count("unhealthy-after", base.unhealthy_after),
            healthy_after: count("healthy-after", base.healthy_after),
            ..base.with_timing(health)
        };
        let mut keys = [
            "port",
            "interval",
            "timeout",
            "unhealthy-after",
            "healthy-after",
        ]
        .into_iter();
        if let Some(key) = keys
            .find(|key| health.has(key))
            .filter(|_| check.path.is_none() && !health.has("path"))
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
            ..USUAL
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

    async fn run(&self, seat: &Seat, service: &Service) -> Finding {
        static UNDER_WAY: Semaphore = Semaphore::const_new(MAX_CHECKS);
        let (dialer, Some(CheckPath(path))) = (&service.dialer, &self.path) else {
            return Finding::Passed;
        };
        let host = match self.port {
            Some(port) => {
                dialer
                    .found_host(&Address {
                        port: port.get(),
                        ..seat.host.address.clone()
                    })
                    .await
            }
            None => seat.host.clone(),
        };
        let timeouts = Timeouts {
            connect: self.timeout,
            response: None,
        };
        let caller = Caller {
            dialer: dialer.clone(),
            timeouts,
            uses_http2: dialer.uses_http2,
        };
        let ask = async {
            let mut request = Request::of_our_own(Method::GET, path.clone(), Headers::default());
            let mut answer = caller.send_and_close(&host, &mut request).await?;
            answer.body.discard(MAX_RESPONSE_SIZE).await;
            Ok(answer.status)
        };
        let _place = UNDER_WAY.acquire().await;
        match tokio::time::timeout(self.timeout, ask).await {
            Ok(Ok(status)) if status.is_success() => Finding::Passed,
            Ok(Ok(status)) => Finding::Failed(format!("status {}", status.as_u16())),
            Ok(Err(Failure::Overloaded)) => Finding::NotMade,
            Ok(Err(failure)) => Finding::Failed(failure.reason().to_owned()),
            Err(_) => Finding::Failed("no answer in time".to_owned()),
        }
    }
}

fn duration(settings: &Section, key: &str, usual: Duration) -> Duration {
    let duration = settings.or(key, usual);
    if duration < MIN_INTERVAL {
        settings
            .error(key, format!("`{key}` must be at least 10ms"))
            .hint("a bare number is milliseconds; write `5s`");
    }
    duration
}

#[async_trait]
impl BackgroundTask for Service {
    fn schedule(&self) -> &Schedule {
        &self.checks
    }

    fn is_awaited(&self) -> bool {
        self.seats()
            .iter()
            .any(|seat| seat.instance.health.is_unchecked())
    }

    async fn round(self: Arc<Self>) -> Duration {
        let Some(check) = &self.spec.health.check else {
            return Duration::from_hours(1);
        };
        let service = &*self;
        let check_one = |seat: Arc<Seat>| async move {
            let name = &service.name;
            let address = &seat.host.address;
            let health = &seat.instance.health;
            match check.run(&seat, service).await {
                Finding::Passed => {
                    if health.note_check(true, check, now()) {
                        log::info!("service {name}: {address} passes its health check again");
                    }
                }
                Finding::Failed(why) => {
                    if health.note_check(false, check, now()) {
                        service.meter.ejections.with(&[]).inc();
                        log::warn!("service {name}: {address} fails its health check: {why}");
                    }
                }
                Finding::NotMade => {}
            }
        };
        futures_util::stream::iter(self.seats())
            .for_each_concurrent(MAX_CHECKS_OF_SERVICE, check_one)
            .await;
        check.interval
    }
}
