//! Opens connections to upstreams.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use pingora::connectors::TransportConnector;
use pingora::protocols::TcpKeepalive;
use pingora::upstreams::peer::HttpPeer;
use rustix::io::Errno;
use rustls::pki_types::ServerName;

use super::capacity::{DESCRIPTORS, Slot};
use super::http1;
use super::tls::ClientTls;
use super::transport::{Stream, Transport, tcp_of};
use crate::config::Timeouts;
use crate::message::{Failure, FailureCause};
use crate::telemetry::OutageLog;

static CONNECTOR: LazyLock<TransportConnector> = LazyLock::new(|| TransportConnector::new(None));

/// Ends a call whose upstream has vanished in the middle of a body, which has no time limit.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive {
    idle: Duration::from_secs(30),
    interval: Duration::from_secs(10),
    count: 3,
    user_timeout: Duration::ZERO,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum UpstreamProtocol {
    Http1,
    Http2,
    /// Only a client's word says that the origin speaks it.
    Http2Unconfirmed,
}

/// A place to connect to.
pub struct Origin {
    /// Names its pooled connections.
    id: AtomicU64,
    /// Tried in order.
    addresses: ArcSwap<Vec<SocketAddr>>,
    /// What its certificate must be valid for, if it speaks TLS.
    pub(super) tls_name: Option<ServerName<'static>>,
    handshake_outage: OutageLog,
    pub(super) speaks_http2: AtomicBool,
}

impl Origin {
    pub fn new(addresses: Vec<SocketAddr>, tls_name: Option<ServerName<'static>>) -> Self {
        let id = AtomicU64::new(rand::random());
        let addresses = ArcSwap::from_pointee(addresses);
        Self {
            id,
            addresses,
            tls_name,
            handshake_outage: OutageLog::default(),
            speaks_http2: AtomicBool::new(false),
        }
    }

    /// If an address has gone, so do the pooled connections, which steady traffic would keep open for ever.
    pub fn move_to(&self, addresses: Vec<SocketAddr>) {
        let has_lost_one = self
            .addresses
            .load()
            .iter()
            .any(|old| !addresses.contains(old));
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
    /// If not, the connection is closed after the call.
    pub keeps_connection: bool,
}

impl Dial<'_> {
    pub(super) fn pool(&self) -> u64 {
        let id = self.origin.id.load(Ordering::Acquire);
        match self.origin.tls_name {
            Some(_) => id ^ self.tls.fingerprint,
            None => id,
        }
    }

    /// Tries each address in turn. They share the connect timeout.
    pub(super) async fn connect(&self, protocol: UpstreamProtocol) -> Result<Transport, Failure> {
        let addresses = self.origin.addresses.load_full();
        // An origin has no address only while its name has never resolved.
        let mut failure = Failure::UpstreamUnreachable(FailureCause::Dns);
        for address in addresses.iter() {
            let timeout = self.timeouts.connect / addresses.len() as u32;
            match tokio::time::timeout(timeout, self.open(address, protocol)).await {
                Ok(Err(unreachable @ Failure::UpstreamUnreachable(_))) => {
                    // A timeout has kept the client waiting, so it is the one to report.
                    if failure != Failure::ConnectTimeout {
                        failure = unreachable;
                    }
                }
                Ok(opened) => return opened,
                Err(_) => failure = Failure::ConnectTimeout,
            }
        }
        Err(failure)
    }

    async fn open(
        &self,
        address: &SocketAddr,
        protocol: UpstreamProtocol,
    ) -> Result<Transport, Failure> {
        let descriptor = take_descriptor().ok_or(Failure::Overloaded)?;
        let mut peer = HttpPeer::new(address, false, String::new());
        peer.options.tcp_keepalive = Some(KEEP_ALIVE);
        let stream = CONNECTOR
            .new_stream(&peer)
            .await
            .map_err(|error| connect_failure(&error))?;
        let tcp =
            tcp_of(stream).ok_or(Failure::UpstreamUnreachable(FailureCause::ConnectFailed))?;
        let Some(name) = &self.origin.tls_name else {
            return Ok(Transport::new(Stream::Plain(tcp), descriptor));
        };
        let secured = self
            .tls
            .connect(name.clone(), tcp, protocol != UpstreamProtocol::Http1)
            .await;
        let secured = secured.map(|stream| Transport::new(stream, descriptor));
        if protocol == UpstreamProtocol::Http2Unconfirmed {
            return secured.map_err(|_| Failure::NotGrpc);
        }
        let name = name.to_str();
        let outage = &self.origin.handshake_outage;
        match &secured {
            Ok(_) => outage.succeeded(format_args!("TLS with upstream {name} works again")),
            Err(error) => outage.failed(format_args!(
                "TLS with upstream {name} at {address} failed: {error}"
            )),
        }
        secured.map_err(|_| Failure::UpstreamUnreachable(FailureCause::Tls))
    }
}

fn connect_failure(error: &pingora::Error) -> Failure {
    let errno = error
        .root_cause()
        .downcast_ref()
        .and_then(Errno::from_io_error);
    match errno {
        // A lack of our own is no reason to eject an instance or open a breaker.
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => Failure::Overloaded,
        _ if *error.root_etype() == pingora::ErrorType::ConnectRefused => {
            Failure::UpstreamUnreachable(FailureCause::ConnectionRefused)
        }
        _ => Failure::UpstreamUnreachable(FailureCause::ConnectFailed),
    }
}

/// Idle connections give way to one that is needed.
pub fn take_descriptor() -> Option<Slot<'static>> {
    DESCRIPTORS.take().or_else(|| {
        http1::pool::close_all();
        DESCRIPTORS.take()
    })
}
