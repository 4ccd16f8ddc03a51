//! `server.ssl.acme`: certificates that are ordered and renewed by the gateway (RFC 8555).
//!
//! Each domain has a certificate of its own, so that one with no DNS record yet holds no other back. All that a fleet
//! knows of a domain is one record in the database, which is only ever replaced by its version:
//!
//! 1. The record is due: it has no certificate, or two thirds of its life are over, and no failure says to wait.
//! 2. Every gateway sees that, and tries to write an order into it. One succeeds, and so holds the lock.
//! 3. It adds the issuer's challenge to the order. Whichever gateway the issuer then calls reads the answer from there.
//! 4. It writes the certificate, or the failure and when to try again, and takes the order out.
//! 5. The others serve the new certificate within a second.
//!
//! The holder rewrites the record every few seconds. If it dies the version stands still, and another takes over. Each
//! gateway times that on its own clock.
//!
//! | File | Holds |
//! |---|---|
//! | `settings`, `record` | the section of the file; a domain's record, and when it is due |
//! | `client`, `order` | HTTP for instant-acme; one order, from the account to the certificate |
//! | `follow`, `renew` | reading the records and serving what they hold; taking the lock and ordering |
//! | `status` | health and metrics |

mod client;
mod follow;
mod order;
mod record;
mod renew;
mod settings;
mod status;

use std::sync::Arc;

use ahash::AHashMap;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use tokio::sync::{Notify, watch};

use self::follow::{Seen, Served};
pub use self::settings::AcmeSettings;
use self::status::Exported;
pub use self::status::health;
use crate::message::BoxFuture;
use crate::state_file::StateFile;
use crate::store::Database;
use crate::telemetry::OutageLog;
use crate::wire::ManagedCertificates;

pub struct Certificates {
    database: Arc<Database>,
    /// Those of the table in use.
    settings: watch::Sender<Option<Arc<AcmeSettings>>>,
    /// By domain.
    served: ArcSwap<AHashMap<String, Arc<Served>>>,
    /// By their names in the database.
    records: Mutex<AHashMap<String, Seen>>,
    /// Asks for the records to be read now.
    wake: Notify,
    /// Counts the times that they have been read.
    rounds: watch::Sender<u64>,
    /// For a start while a shared database is out of reach.
    copy: Option<StateFile>,
    outage: OutageLog,
    exported: Mutex<Exported>,
}

impl Certificates {
    /// Opens no file and no socket.
    pub fn new(database: Arc<Database>) -> Self {
        let tag = blake3::hash(database.settings.url.to_string().as_bytes()).to_hex();
        let name = format!("certificates-{}.json", &tag[..16]);
        Self {
            copy: database
                .is_shared()
                .then(|| StateFile::new(&name, "the certificates")),
            database,
            settings: watch::Sender::new(None),
            served: ArcSwap::default(),
            records: Mutex::default(),
            wake: Notify::new(),
            rounds: watch::Sender::new(0),
            outage: OutageLog::default(),
            exported: Mutex::default(),
        }
    }

    /// Call it when a table goes into use.
    pub fn configure(&self, settings: Option<Arc<AcmeSettings>>) {
        self.settings.send_replace(settings);
    }

    fn settings(&self) -> Option<Arc<AcmeSettings>> {
        self.settings.borrow().clone()
    }

    /// It never ends, and does nothing while the file has no `acme`.
    pub async fn keep_up(&self) {
        tokio::join!(self.follow(), self.keep_renewed());
    }
}

impl ManagedCertificates for Certificates {
    fn for_name(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        Some(self.served.load().get(name)?.identity.clone())
    }

    fn first(&self) -> Option<Arc<CertifiedKey>> {
        let settings = self.settings()?;
        let mut domains = settings.domains.iter();
        domains.find_map(|domain| self.for_name(&domain.name))
    }

    fn key_authorization<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            let record_name = self.settings()?.record_name(name);
            self.read_again().await;
            let records = self.records.lock();
            let order = records.get(&record_name)?.record.order.as_ref()?;
            order.key_authorization.clone()
        })
    }
}
