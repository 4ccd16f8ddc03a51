//! Takes the lock of a domain that is due, orders its certificate, and writes down what came of it.

use std::time::Duration;

use jiff::Timestamp;

use super::follow::Seen;
use super::order::{OrderError, Orderer};
use super::record::{self, Certificate, OrderUnderWay, Record};
use super::settings::Domain;
use super::{AcmeSettings, Certificates};
use crate::store::DatabaseError;
use crate::telemetry::OutageLog;
use crate::telemetry::metrics::CERTIFICATE_ORDERS;

const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(4);
/// A lock whose record has not changed for this long has lost its holder.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const ORDER_TIMEOUT: Duration = Duration::from_mins(5);
const AFTER_DATABASE_FAILURE: Duration = Duration::from_secs(2);

fn is_due(seen: &Seen, now: Timestamp) -> bool {
    let is_locked = seen.record.order.is_some() && seen.since.elapsed() < LOCK_TIMEOUT;
    !is_locked && seen.record.next_order(now) <= now
}

impl Certificates {
    /// One order at a time.
    pub(super) async fn keep_renewed(&self) {
        let mut rounds = self.rounds.subscribe();
        let outage = OutageLog::default();
        while rounds.changed().await.is_ok() {
            let Some(settings) = self.settings().filter(|_| !self.outage.is_failing()) else {
                continue;
            };
            let Some((domain, version)) = self.find_due(&settings) else {
                continue;
            };
            match Box::pin(self.renew(&settings, domain, version)).await {
                Ok(()) => outage.succeeded("certificates can be ordered again"),
                Err(error) => {
                    outage.failed(format_args!("no certificate can be ordered: {error}"));
                    tokio::time::sleep(AFTER_DATABASE_FAILURE).await;
                }
            }
            self.wake.notify_one();
        }
    }

    /// With the version of its record. The fewest failures go first, so that domains that keep failing starve no other.
    fn find_due<'a>(&self, settings: &'a AcmeSettings) -> Option<(&'a Domain, i64)> {
        let now = Timestamp::now();
        let records = self.records.lock();
        let due =
            settings
                .domains
                .iter()
                .filter_map(|domain| match records.get(&domain.record_name) {
                    None => Some((0, domain, 0)),
                    Some(seen) => {
                        is_due(seen, now).then_some((seen.record.failures, domain, seen.version))
                    }
                });
        let (_, domain, version) = due.min_by_key(|(failures, ..)| *failures)?;
        Some((domain, version))
    }

    /// Does nothing if another gateway has changed the record since `due_version`.
    async fn renew(
        &self,
        settings: &AcmeSettings,
        domain: &Domain,
        due_version: i64,
    ) -> Result<(), DatabaseError> {
        let holder = rand::random();
        let take_lock = |record: &mut Record, version| {
            record.order = Some(OrderUnderWay {
                holder,
                key_authorization: None,
            });
            version == due_version
        };
        if !record::update(&self.database, &domain.record_name, take_lock).await? {
            return Ok(());
        }
        log::info!("ordering a certificate for {}", domain.name);
        let orderer = Orderer {
            database: &self.database,
            settings,
            domain,
            holder,
        };
        let outcome = tokio::select! {
            outcome = orderer.run() => outcome,
            () = tokio::time::sleep(ORDER_TIMEOUT) => Err(OrderError::new("the order took too long")),
            never = self.keep_lock(domain, holder) => never,
        };
        match outcome {
            Ok(certificate) => {
                self.store_certificate(domain, certificate).await;
                Ok(())
            }
            Err(error) => self.store_failure(domain, holder, &error).await,
        }
    }

    /// An order goes on without its lock, since a certificate that is nearly issued is worth having.
    async fn keep_lock<T>(&self, domain: &Domain, holder: u64) -> T {
        loop {
            tokio::time::sleep(BETWEEN_HEARTBEATS).await;
            let touch = |record: &mut Record, _| record.is_held_by(holder);
            record::update(&self.database, &domain.record_name, touch)
                .await
                .ok();
        }
    }

    /// It waits out an outage of the database, since issuers limit how often a domain gets a certificate.
    async fn store_certificate(&self, domain: &Domain, certificate: Certificate) {
        CERTIFICATE_ORDERS.with_label_values(&["issued"]).inc();
        let succeed = |record: &mut Record, _| {
            record.succeed(certificate.clone(), Timestamp::now());
            true
        };
        while record::update(&self.database, &domain.record_name, &succeed)
            .await
            .is_err()
        {
            tokio::time::sleep(AFTER_DATABASE_FAILURE).await;
        }
        let (name, end) = (&domain.name, certificate.not_after());
        log::info!("got a certificate for {name}, which is valid until {end}");
    }

    async fn store_failure(
        &self,
        domain: &Domain,
        holder: u64,
        error: &OrderError,
    ) -> Result<(), DatabaseError> {
        CERTIFICATE_ORDERS.with_label_values(&["failed"]).inc();
        log::warn!(
            "cannot get a certificate for {}: {}",
            domain.name,
            error.message
        );
        let fail = |record: &mut Record, _| {
            let is_ours = record.is_held_by(holder);
            record.fail(&error.message, error.is_refusal, Timestamp::now());
            is_ours
        };
        record::update(&self.database, &domain.record_name, fail).await?;
        Ok(())
    }
}
