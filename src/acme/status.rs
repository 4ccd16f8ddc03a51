//! What health and metrics say of the certificates in use, those from files included.

use jiff::{Timestamp, Unit};
use serde::Serialize;
use serde_json::{Value, json};

use super::Certificates;
use super::record::Record;
use crate::telemetry::metrics::{CERTIFICATE_EXPIRY, CERTIFICATE_FAILURES};
use crate::wire::ServerTls;

const FILE: &str = "file";
const ACME: &str = "acme";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    domain: String,
    source: &'static str,
    /// `None` until the first certificate has come.
    expire_time: Option<Timestamp>,
    #[serde(flatten)]
    renewal: Option<Renewal>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Renewal {
    next_order_time: Timestamp,
    failures: u32,
    error: Option<String>,
}

/// The domain and source of each series that has a value.
pub type Exported = ahash::AHashSet<(String, &'static str)>;

impl Certificates {
    pub fn statuses(&self, tls: Option<&ServerTls>) -> Vec<Status> {
        let files = tls.into_iter().flat_map(ServerTls::files);
        let mut statuses = Vec::from_iter(files.map(|facts| Status {
            domain: facts.name,
            source: FILE,
            expire_time: Some(facts.not_after),
            renewal: None,
        }));
        let Some(settings) = self.settings() else {
            return statuses;
        };
        // The cause may name a host or a user, and health needs no token.
        let outage = self
            .outage
            .is_failing()
            .then(|| "the database cannot be read".to_owned());
        let served = self.served.load();
        let records = self.records.lock();
        let no_record = Record::default();
        for domain in &settings.domains {
            let record = records
                .get(&domain.record_name)
                .map_or(&no_record, |seen| &seen.record);
            let next_order = record.next_order(Timestamp::now());
            statuses.push(Status {
                domain: domain.name.clone(),
                source: ACME,
                expire_time: served
                    .get(&domain.name)
                    .map(|own| own.certificate.not_after()),
                renewal: Some(Renewal {
                    next_order_time: next_order.round(Unit::Second).unwrap_or(next_order),
                    failures: record.failures,
                    error: outage.clone().or_else(|| record.error.clone()),
                }),
            });
        }
        statuses
    }

    /// Brings the metrics up to date, and removes those of certificates that have gone.
    pub fn export(&self, tls: Option<&ServerTls>) {
        let mut exported = self.exported.lock();
        let mut current = Exported::new();
        for status in self.statuses(tls) {
            let labels = [&*status.domain, status.source];
            // Of two files for one name, the first is served.
            if !current.insert((status.domain.clone(), status.source)) {
                continue;
            }
            if let Some(end) = status.expire_time {
                CERTIFICATE_EXPIRY
                    .with_label_values(&labels)
                    .set(end.as_second() as f64);
            }
            if let Some(renewal) = &status.renewal {
                CERTIFICATE_FAILURES
                    .with_label_values(&labels[..1])
                    .set(renewal.failures.into());
            }
        }
        for (domain, source) in exported.difference(&current) {
            CERTIFICATE_EXPIRY
                .remove_label_values(&[domain.as_str(), *source])
                .ok();
            if *source == ACME {
                CERTIFICATE_FAILURES.remove_label_values(&[domain]).ok();
            }
        }
        *exported = current;
    }
}

/// The component of health, if there is any certificate.
pub fn health(statuses: &[Status]) -> Option<Value> {
    let now = Timestamp::now();
    let is_down = |status: &Status| {
        status.expire_time.is_some_and(|end| end < now)
            || status
                .renewal
                .as_ref()
                .is_some_and(|own| own.error.is_some())
    };
    let status = if statuses.iter().any(is_down) {
        "DOWN"
    } else if statuses.iter().any(|status| status.expire_time.is_none()) {
        "UNKNOWN"
    } else {
        "UP"
    };
    (!statuses.is_empty()).then(|| json!({"status": status, "details": {"certificates": statuses}}))
}
