//! Runs active health checks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use http::Method;
use tokio::sync::Semaphore;

use super::Service;
use super::backend::Backend;
use super::check_spec::{CheckPath, CheckSpec};
use super::time::now;
use crate::config::Timeouts;
use crate::message::{Failure, Headers, Request};
use crate::upstream::address::Address;
use crate::upstream::call::CallSettings;
use crate::upstream::tasks::{BackgroundTask, Schedule};

/// Each check takes a descriptor. One service gets only part of them, so that its timeouts do not hold up the rest.
const MAX_CHECKS: usize = 128;
const MAX_CHECKS_OF_SERVICE: usize = 64;
const MAX_RESPONSE_SIZE: usize = 64 << 10;

enum CheckOutcome {
    Passed,
    /// With what happened in place of a 2xx response.
    Failed(String),
    /// The gateway had no descriptor for it.
    Skipped,
}

impl CheckSpec {
    async fn run(&self, backend: &Backend, service: &Service) -> CheckOutcome {
        static RUNNING: Semaphore = Semaphore::const_new(MAX_CHECKS);
        let dialer = &service.dialer;
        let Some(CheckPath(path)) = &self.path else {
            return CheckOutcome::Passed;
        };
        let host = match self.port {
            Some(port) => {
                dialer
                    .discovered_host(&Address {
                        port: port.get(),
                        ..backend.host.address.clone()
                    })
                    .await
            }
            None => backend.host.clone(),
        };
        let timeouts = Timeouts {
            connect: self.timeout,
            response: None,
        };
        let caller = CallSettings {
            dialer: dialer.clone(),
            timeouts,
            uses_http2: dialer.uses_http2,
        };
        let probe = async {
            let mut request = Request::for_own_call(Method::GET, path.clone(), Headers::default());
            let mut response = caller.send_and_close(&host, &mut request).await?;
            response.body.discard(MAX_RESPONSE_SIZE).await;
            Ok(response.status)
        };
        let _permit = RUNNING.acquire().await;
        match tokio::time::timeout(self.timeout, probe).await {
            Ok(Ok(status)) if status.is_success() => CheckOutcome::Passed,
            Ok(Ok(status)) => CheckOutcome::Failed(format!("status {}", status.as_u16())),
            Ok(Err(Failure::Overloaded)) => CheckOutcome::Skipped,
            Ok(Err(failure)) => CheckOutcome::Failed(failure.to_string()),
            Err(_) => CheckOutcome::Failed("no answer in time".to_owned()),
        }
    }
}

#[async_trait]
impl BackgroundTask for Service {
    fn schedule(&self) -> &Schedule {
        &self.checks
    }

    fn is_awaited(&self) -> bool {
        self.backends()
            .iter()
            .any(|backend| backend.instance.health.is_unchecked())
    }

    async fn run_once(self: Arc<Self>) -> Duration {
        let Some(check) = &self.spec.health.check else {
            return Duration::from_hours(1);
        };
        let service = &*self;
        let check_one = |backend: Arc<Backend>| async move {
            let name = &service.name;
            let address = &backend.host.address;
            let health = &backend.instance.health;
            match check.run(&backend, service).await {
                CheckOutcome::Passed => {
                    log::debug!("service {name}: a health check of {address} passed");
                    if health.note_check(true, check, now()) {
                        log::info!("service {name}: {address} passes its health check again");
                    }
                }
                CheckOutcome::Failed(why) => {
                    log::debug!("service {name}: a health check of {address} failed: {why}");
                    if health.note_check(false, check, now()) {
                        service.meter.ejections.with(&[]).inc();
                        log::warn!("service {name}: {address} fails its health check: {why}");
                    }
                }
                CheckOutcome::Skipped => {
                    log::debug!(
                        "service {name}: there is no descriptor for a health check of {address}"
                    );
                }
            }
        };
        futures_util::stream::iter(self.backends())
            .for_each_concurrent(MAX_CHECKS_OF_SERVICE, check_one)
            .await;
        check.interval
    }
}
