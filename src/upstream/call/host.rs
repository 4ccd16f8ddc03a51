//! A place to connect to, and the resolving of its name in the background.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use compact_str::{CompactString, ToCompactString};
use http::HeaderValue;
use rustls::pki_types::ServerName;

use crate::message::headers;
use crate::retained::Retained;
use crate::telemetry::OutageLog;
use crate::telemetry::metrics::DISCOVERY_ERRORS;
use crate::upstream::address::Address;
use crate::upstream::dns::{Lookup, Resolver};
use crate::upstream::tasks::{BackgroundTask, BackgroundTasks, Schedule};
use crate::wire::Origin;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The hosts in use. A reload finds them here, and so keeps their addresses and connections.
#[derive(Default)]
pub struct HostTable {
    hosts: Retained<(Address, Resolver), Host>,
    pub(in crate::upstream) tasks: Arc<BackgroundTasks>,
}

impl HostTable {
    pub(super) fn get(&self, address: &Address, resolver: &Resolver) -> Arc<Host> {
        let key = (address.clone(), resolver.clone());
        self.hosts
            .get_or_insert_with(key, || Host::new(address, resolver))
    }

    /// Repeats the lookups, and the discovery and health checks that lead to these hosts. It never ends.
    pub async fn keep_resolving(&self) {
        self.tasks.repeat_all().await;
    }
}

pub struct Host {
    pub address: Address,
    /// The address as logs show it.
    pub name: CompactString,
    pub origin: Origin,
    /// Its `Host` header.
    pub header: HeaderValue,
    lookup: Lookup,
    schedule: Schedule,
    outage: OutageLog,
}

impl Host {
    fn new(address: &Address, resolver: &Resolver) -> Self {
        // A name that no certificate can hold must fail the handshake, and never mean plain text.
        let stand_in = address.ip().unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
        let tls_name = ServerName::try_from(address.host.to_string()).unwrap_or(stand_in.into());
        let known = address.ip().map(|ip| SocketAddr::new(ip, address.port));
        Self {
            address: address.clone(),
            name: address.to_compact_string(),
            origin: Origin::new(Vec::from_iter(known), address.is_tls.then_some(tls_name)),
            header: headers::text_value(&address.authority()),
            lookup: Lookup::new(resolver.clone()),
            schedule: Schedule::default(),
            outage: OutageLog::default(),
        }
    }
}

#[async_trait]
impl BackgroundTask for Host {
    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// A failed lookup leaves the last addresses in use.
    async fn run_once(self: Arc<Self>) -> Duration {
        let name = self.address.host.to_string();
        let ending = if self.address.is_absolute { "." } else { "" };
        match self.lookup.addresses(&format!("{name}{ending}")).await {
            Ok((ips, ttl)) => {
                log::debug!("upstream {name} resolves to {ips:?}; the next lookup is in {ttl:?}");
                let with_port = |ip| SocketAddr::new(ip, self.address.port);
                self.origin
                    .move_to(ips.into_iter().map(with_port).collect());
                self.outage
                    .succeeded(format_args!("upstream {name} resolves again"));
                ttl
            }
            Err(error) => {
                log::debug!("the lookup of upstream {name} failed: {error}");
                DISCOVERY_ERRORS.with_label_values(&["dns"]).inc();
                self.outage
                    .failed(format_args!("cannot resolve upstream {name}: {error}"));
                RETRY_INTERVAL
            }
        }
    }
}
