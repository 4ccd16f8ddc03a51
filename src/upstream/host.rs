//! A place to connect to, and the resolving of its name in the background.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use http::HeaderValue;
use rustls::pki_types::ServerName;

use super::resolver::Lookup;
use super::tasks::{BackgroundTask, Schedule};
use super::{Address, Dialer};
use crate::message::headers;
use crate::telemetry::metrics::DISCOVERY_ERRORS;
use crate::wire::Origin;

const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Host {
    pub address: Address,
    pub origin: Origin,
    pub header: HeaderValue,
    lookup: Lookup,
    schedule: Schedule,
    lookup_is_failing: AtomicBool,
}

impl Dialer {
    pub(super) fn host(&self, address: &Address) -> Arc<Host> {
        if address.is_tls {
            self.tls.prepare();
        }
        self.instances
            .hosts
            .get_or_insert_with((address.clone(), self.resolver.clone()), || {
                // A name that no certificate can hold must fail the handshake, and never mean plain text.
                let name = ServerName::try_from(address.host.to_string())
                    .unwrap_or(address.ip().unwrap_or(IpAddr::from([0; 4])).into());
                let known = address.ip().map(|ip| SocketAddr::new(ip, address.port));
                Host {
                    address: address.clone(),
                    origin: Origin::new(
                        known.into_iter().collect(),
                        address.is_tls.then_some(name),
                    ),
                    header: headers::text_value(&address.authority()),
                    lookup: Lookup::new(self.resolver.clone()),
                    schedule: Schedule::default(),
                    lookup_is_failing: AtomicBool::new(false),
                }
            })
    }

    /// One that the file names. It is looked up when the file goes into use.
    pub(super) fn listed_host(&self, address: &Address) -> Arc<Host> {
        let host = self.host(address);
        if address.ip().is_none() {
            self.instances.tasks.register(&host);
        }
        host
    }

    /// One that is learnt of while running. It is looked up now, unless it has been.
    pub(super) async fn found_host(&self, address: &Address) -> Arc<Host> {
        let host = self.host(address);
        if address.ip().is_none() && self.dry_run.is_none() {
            self.instances.tasks.begin(host.clone()).await;
        }
        host
    }
}

#[async_trait]
impl BackgroundTask for Host {
    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// A failed lookup leaves the last addresses in use.
    async fn round(self: Arc<Self>) -> Duration {
        let name = self.address.host.to_string();
        let ending = if self.address.is_absolute { "." } else { "" };
        let found = self.lookup.addresses(&format!("{name}{ending}")).await;
        let was_failing = self
            .lookup_is_failing
            .swap(found.is_err(), Ordering::Relaxed);
        match found {
            Ok((ips, ttl)) => {
                self.origin.move_to(
                    ips.into_iter()
                        .map(|ip| SocketAddr::new(ip, self.address.port))
                        .collect(),
                );
                ttl
            }
            Err(error) => {
                DISCOVERY_ERRORS.with_label_values(&["dns"]).inc();
                if !was_failing {
                    log::warn!("cannot resolve upstream {name}: {error}");
                }
                REST_AFTER_FAILURE
            }
        }
    }
}
