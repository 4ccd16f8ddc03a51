//! Reads the records, and serves the certificates that they hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use jiff::Timestamp;
use rustls::sign::CertifiedKey;

use super::record::{Certificate, RECORD_PREFIX, Record};
use super::{AcmeSettings, Certificates};
use crate::store::DatabaseError;
use crate::wire::identity_from_pem;

const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
/// Anyone can ask for a challenge, so this bounds the queries that they can cause.
const MIN_BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
const MAX_WAIT_FOR_ROUND: Duration = Duration::from_secs(5);

/// A record as this gateway last read it.
pub struct Seen {
    pub record: Record,
    pub version: i64,
    /// When this version was first read.
    pub since: Instant,
}

pub struct Served {
    pub identity: Arc<CertifiedKey>,
    pub certificate: Certificate,
}

impl Served {
    fn of(certificate: Certificate) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            identity: Arc::new(identity_from_pem(&certificate.chain, &certificate.key)?),
            certificate,
        }))
    }
}

impl Certificates {
    /// Call it before the port opens, so that no client meets a restarted gateway that has no certificate.
    pub async fn load(&self) {
        let Some(settings) = self.settings() else {
            return;
        };
        self.recall_copy();
        if self.served.load().is_empty() && self.database.outage().is_none() {
            self.round(&settings).await;
        }
    }

    fn recall_copy(&self) {
        let Some(file) = &self.copy else { return };
        match file.read::<BTreeMap<String, Certificate>>() {
            Ok(saved) => {
                let saved = saved.into_iter().flatten();
                let served = saved.filter_map(|(domain, own)| Some((domain, Served::of(own)?)));
                self.served.store(Arc::new(served.collect()));
            }
            Err(error) => log::warn!("cannot read {}: {error}", file.path().display()),
        }
    }

    pub(super) async fn follow(&self) {
        let mut changes = self.settings.subscribe();
        loop {
            let Some(settings) = self.settings() else {
                changes.changed().await.ok();
                continue;
            };
            self.round(&settings).await;
            tokio::time::sleep(MIN_BETWEEN_ROUNDS).await;
            let rest = BETWEEN_ROUNDS.saturating_sub(MIN_BETWEEN_ROUNDS);
            tokio::time::timeout(rest, self.wake.notified()).await.ok();
        }
    }

    /// Returns once the records are as they were at some time after this call.
    pub(super) async fn read_again(&self) {
        let mut rounds = self.rounds.subscribe();
        let two_rounds = async {
            // The first may have begun already.
            for _ in 0..2 {
                self.wake.notify_one();
                rounds.changed().await.ok();
            }
        };
        tokio::time::timeout(MAX_WAIT_FOR_ROUND, two_rounds)
            .await
            .ok();
    }

    async fn round(&self, settings: &AcmeSettings) {
        match self.read_records().await {
            Ok(()) => self
                .outage
                .succeeded("certificates can be read from the database again"),
            Err(error) => self.outage.failed(format_args!(
                "{error}; the certificates in use stay, and none is renewed"
            )),
        }
        self.serve_latest(settings).await;
        self.rounds.send_modify(|count| *count += 1);
    }

    async fn read_records(&self) -> Result<(), DatabaseError> {
        let store = self.database.open().await?;
        let versions = store.read().await?.setting_versions(RECORD_PREFIX).await?;
        let versions = AHashMap::from_iter(versions);
        self.records
            .lock()
            .retain(|name, _| versions.contains_key(name));
        for (name, latest) in versions {
            let known = self.records.lock().get(&name).map(|seen| seen.version);
            if known != Some(latest) {
                let (version, content) = store.setting(&name).await?;
                let seen = Seen {
                    record: Record::parse(&content),
                    version,
                    since: Instant::now(),
                };
                self.records.lock().insert(name, seen);
            }
        }
        Ok(())
    }

    /// A domain whose record has no certificate keeps the one that it has, as after a change of `directory`.
    /// So does one whose record has an expired one, as after a restore of the database.
    fn latest(&self, settings: &AcmeSettings) -> AHashMap<String, Arc<Served>> {
        let before = self.served.load();
        let records = self.records.lock();
        let now = Timestamp::now();
        let mut served = AHashMap::new();
        for domain in &settings.domains {
            let current = before.get(&domain.name);
            let stored = records
                .get(&domain.record_name)
                .and_then(|seen| seen.record.certificate.as_ref());
            let new = stored.filter(|stored| {
                current.is_none_or(|own| own.certificate != **stored && stored.not_after() > now)
            });
            let latest = new
                .cloned()
                .and_then(Served::of)
                .or_else(|| current.cloned());
            served.extend(latest.map(|latest| (domain.name.clone(), latest)));
        }
        served
    }

    async fn serve_latest(&self, settings: &AcmeSettings) {
        let served = Arc::new(self.latest(settings));
        let before = self.served.swap(served.clone());
        let is_kept = |(domain, own): (&String, &Arc<Served>)| {
            before
                .get(domain)
                .is_some_and(|earlier| Arc::ptr_eq(own, earlier))
        };
        if let Some(file) = &self.copy
            && (served.len() != before.len() || !served.iter().all(is_kept))
        {
            let saved = served
                .iter()
                .map(|(domain, own)| (domain.clone(), own.certificate.clone()));
            file.write(saved.collect::<BTreeMap<_, _>>()).await;
        }
    }
}
