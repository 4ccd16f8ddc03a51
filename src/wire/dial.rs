//! Opens connections to upstreams.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use pingora::connectors::TransportConnector;
use pingora::upstreams::peer::HttpPeer;
use rustls::pki_types::ServerName;

use super::tls::{ClientTls, Transport};
use crate::config::Timeouts;
use crate::message::Failure;

static CONNECTOR: LazyLock<TransportConnector> = LazyLock::new(|| TransportConnector::new(None));

/// A place to connect to.
pub struct Origin {
    /// Names its pooled connections.
    id: AtomicU64,
    /// Tried in order.
    addresses: ArcSwap<Vec<SocketAddr>>,
    /// What its certificate must be valid for, if it speaks TLS.
    pub(super) tls_name: Option<ServerName<'static>>,
    handshake_is_failing: AtomicBool,
}

impl Origin {
    pub fn new(addresses: Vec<SocketAddr>, tls_name: Option<ServerName<'static>>) -> Self {
        let (id, addresses) = (AtomicU64::new(rand::random()), ArcSwap::from_pointee(addresses));
        Self { id, addresses, tls_name, handshake_is_failing: AtomicBool::new(false) }
    }

    /// If an address has gone, so do the pooled connections, which steady traffic would keep open for ever.
    pub fn move_to(&self, addresses: Vec<SocketAddr>) {
        let has_lost_one = self.addresses.load().iter().any(|old| !addresses.contains(old));
        self.addresses.store(Arc::new(addresses));
        if has_lost_one {
            self.id.store(rand::random(), Ordering::Release);
        }
    }
}

/// An origin, and how one route calls it.
#[derive(Clone, Copy)]
pub struct Dial<'a> {
    pub origin: &'a Origin,
    pub tls: &'a ClientTls,
    pub timeouts: Timeouts,
}

impl Dial<'_> {
    pub(super) fn pool(&self) -> u64 {
        self.origin.id.load(Ordering::Acquire) ^ if self.origin.tls_name.is_some() { self.tls.fingerprint } else { 0 }
    }

    pub(super) async fn connect(&self, is_http2: bool) -> Result<Transport, Failure> {
        let addresses = self.origin.addresses.load_full();
        let mut failure = Failure::UpstreamUnreachable;
        for address in addresses.iter() {
            match tokio::time::timeout(self.timeouts.connect / addresses.len() as u32, self.open(address, is_http2))
                .await
            {
                Ok(Some(transport)) => return Ok(transport),
                Ok(None) => {}
                Err(_) => failure = Failure::ConnectTimeout,
            }
        }
        Err(failure)
    }

    async fn open(&self, address: &SocketAddr, is_http2: bool) -> Option<Transport> {
        let stream = CONNECTOR.new_stream(&HttpPeer::new(address, false, String::new())).await.ok()?;
        let Some(name) = &self.origin.tls_name else { return Some(Transport::Left(stream)) };
        let secured = self.tls.connect(name.clone(), stream, is_http2).await;
        if let (false, Err(error)) =
            (self.origin.handshake_is_failing.swap(secured.is_err(), Ordering::Relaxed), &secured)
        {
            log::warn!("TLS with upstream {} at {address} failed: {error}", name.to_str());
        }
        secured.ok()
    }
}
