//! One backend, and the resolving of its name in the background.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::StreamExt;
use http::HeaderValue;
use rustls::pki_types::ServerName;
use url::{Host, Url};

use super::Service;
use crate::config::FromText;
use crate::message::headers;
use crate::retained::Retained;
use crate::wire::Origin;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const LOOKUPS_AT_ONCE: usize = 32;

/// The host and port of a URI. Its path and query do not count, as in Spring.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    host: Host,
    port: u16,
    pub is_tls: bool,
}

impl FromText for Address {
    const EXPECTED: &str = "a URI such as http://10.0.0.5:8080";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if !text.contains("://") {
            return Err(Some("start it with `http://`".to_owned()));
        }
        let url = Url::parse(text.trim()).map_err(|error| Some(error.to_string()))?;
        if !matches!(url.scheme(), "http" | "https" | "ws" | "wss") {
            return Err(Some(format!("`{}://` upstreams are not supported", url.scheme())));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Some("send credentials with `SetRequestHeader=Authorization, ...`".to_owned()));
        }
        Ok(Self {
            is_tls: matches!(url.scheme(), "https" | "wss"),
            host: url.host().ok_or(None)?.to_owned(),
            port: url.port_or_known_default().ok_or(None)?,
        })
    }
}

impl Address {
    /// As in a `Host` header.
    pub fn authority(&self) -> String {
        let is_usual = self.port == if self.is_tls { 443 } else { 80 };
        if is_usual { self.host.to_string() } else { format!("{}:{}", self.host, self.port) }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "http{}://{}:{}", if self.is_tls { "s" } else { "" }, self.host, self.port)
    }
}

pub struct Instance {
    pub address: Address,
    pub origin: Origin,
    pub host_header: HeaderValue,
    lookup_is_failing: AtomicBool,
}

/// Every instance in use. They outlive a reload, and so do their pooled connections.
#[derive(Default)]
pub struct Instances {
    by_address: Retained<Address, Instance>,
    lone_services: Retained<Address, Service>,
    last_id: AtomicU64,
}

impl Instances {
    /// The service of one instance that a plain `uri` names.
    pub fn alone(&self, address: &Address) -> Arc<Service> {
        self.lone_services.get_or_insert_with(address.clone(), || Service::new(std::slice::from_ref(address), self))
    }

    pub fn at(&self, address: &Address) -> Arc<Instance> {
        self.by_address.get_or_insert_with(address.clone(), || {
            let literal = match address.host {
                Host::Domain(_) => None,
                Host::Ipv4(ip) => Some(IpAddr::V4(ip)),
                Host::Ipv6(ip) => Some(IpAddr::V6(ip)),
            };
            let addresses =
                ArcSwap::from_pointee(literal.map(|ip| SocketAddr::new(ip, address.port)).into_iter().collect());
            // A name that no certificate can hold must fail the handshake, and never mean plain text.
            let name = ServerName::try_from(address.host.to_string())
                .unwrap_or(literal.unwrap_or(IpAddr::from([0; 4])).into());
            let (id, tls_name) = (self.last_id.fetch_add(1, Ordering::Relaxed), address.is_tls.then_some(name));
            Instance {
                address: address.clone(),
                origin: Origin { id, addresses, tls_name, handshake_is_failing: AtomicBool::new(false) },
                host_header: headers::text_value(&address.authority()),
                lookup_is_failing: AtomicBool::new(false),
            }
        })
    }

    /// Looks up the names that have no address yet, or all of them.
    pub async fn resolve(&self, all: bool) {
        let due =
            self.by_address.all().into_iter().filter(|instance| all || instance.origin.addresses.load().is_empty());
        futures_util::stream::iter(due).for_each_concurrent(LOOKUPS_AT_ONCE, Instance::resolve).await;
    }
}

impl Instance {
    /// A failed lookup leaves the last addresses in use.
    pub(super) async fn resolve(self: Arc<Self>) {
        let Host::Domain(name) = &self.address.host else { return };
        let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((name.as_str(), self.address.port)));
        let found = lookup.await.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let was_failing = self.lookup_is_failing.swap(found.is_err(), Ordering::Relaxed);
        match found {
            Ok(addresses) => self.origin.addresses.store(Arc::new(addresses.collect())),
            Err(error) if !was_failing => log::warn!("cannot resolve upstream {name}: {error}"),
            Err(_) => {}
        }
    }
}
