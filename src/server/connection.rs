//! One client's connection, from its accept to its close.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pingora::protocols::GetSocketDigest;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::exchange;
use crate::gateway::{self, Gateway};
use crate::message::Peer;
use crate::telemetry::metrics::{CONNECTIONS, CONNECTIONS_REFUSED};
use crate::wire::{
    self, Accepted, Ingress, Protocol, Stream, Tcp, Transport, http1, http2, proxy_protocol,
};

const REFUSAL_TIMEOUT: Duration = Duration::from_millis(100);

pub struct ServerState {
    pub gateway: Arc<Gateway>,
    pub ingress: Ingress,
    has_warned_of_proxy_header: AtomicBool,
}

impl ServerState {
    pub fn new(gateway: Arc<Gateway>, ingress: Ingress) -> Self {
        Self {
            gateway,
            ingress,
            has_warned_of_proxy_header: AtomicBool::new(false),
        }
    }
}

/// What the connections of one listener have in common.
pub struct Connections {
    pub shared: Arc<ServerState>,
    pub is_tls: bool,
}

/// Counts a connection until it is dropped.
struct OpenGuard;

impl OpenGuard {
    fn new() -> Self {
        CONNECTIONS.inc();
        Self
    }
}

impl Drop for OpenGuard {
    fn drop(&mut self) {
        CONNECTIONS.dec();
    }
}

impl Connections {
    /// Serves one connection until it closes.
    pub async fn run(self: Arc<Self>, tcp: Tcp, mut stop: watch::Receiver<bool>) {
        let _open = OpenGuard::new();
        let Some(address) = peer_address(&tcp) else {
            return;
        };
        let ingress = &self.shared.ingress;
        let connection_slot = ingress.connections.take();
        let Some((_slot, descriptor)) = connection_slot.zip(wire::take_descriptor()) else {
            return Box::pin(self.refuse(tcp)).await;
        };
        // Polled once, this wakes the task when the drain begins, at no cost to each request.
        let mut stopping = std::pin::pin!(tokio::task::unconstrained(stop.changed()));
        let _ = futures_util::poll!(stopping.as_mut());

        let settings = &ingress.settings;
        let (stream, peer) = if self.is_tls || settings.takes_proxy_header {
            let handshake = timeout(settings.header_timeout, self.handshake(tcp, address));
            let Ok(Some(ready)) = Box::pin(handshake).await else {
                return;
            };
            ready
        } else {
            (Stream::Plain(tcp), Peer::new(address, false))
        };
        let transport = Transport::new(stream, descriptor);
        self.serve(Accepted::new(transport, peer, ingress)).await;
    }

    async fn refuse(&self, mut tcp: Tcp) {
        CONNECTIONS_REFUSED.inc();
        if !self.is_tls {
            let response = gateway::busy_response(&self.shared.gateway.table().settings);
            timeout(REFUSAL_TIMEOUT, tcp.write_all(response.as_bytes()))
                .await
                .ok();
        }
    }

    /// The PROXY header and then TLS, where each is expected.
    async fn handshake(&self, mut tcp: Tcp, address: SocketAddr) -> Option<(Stream, Peer)> {
        let gateway = &self.shared.gateway;
        let mut peer = Peer::new(address, self.is_tls);
        if self.shared.ingress.settings.takes_proxy_header
            && gateway.table().settings.trusts(peer.address.ip())
        {
            match proxy_protocol::read(&mut tcp)
                .await
                .inspect_err(|error| self.warn_of(error, address))
                .ok()?
            {
                Some(client) => peer = Peer::new(client, self.is_tls),
                None => peer.is_anonymous = true,
            }
        }
        let stream = if self.is_tls {
            gateway.tls.load_full()?.accept(tcp).await?
        } else {
            Stream::Plain(tcp)
        };
        Some((stream, peer))
    }

    fn warn_of(&self, error: &anyhow::Error, address: SocketAddr) {
        let is_bare_connect = error.is::<proxy_protocol::Closed>() || error.is::<std::io::Error>();
        if !is_bare_connect
            && !self
                .shared
                .has_warned_of_proxy_header
                .swap(true, Ordering::Relaxed)
        {
            log::warn!(
                "{} is a trusted proxy, so its connections must begin with a PROXY header, but {error}",
                address.ip()
            );
        }
    }

    async fn serve(&self, mut accepted: Accepted<'_>) {
        let gateway = &*self.shared.gateway;
        match accepted.protocol().await {
            Some(Protocol::Http1) => {
                let mut client = http1::ClientConnection::new(accepted);
                while let Some(mut incoming) = client.next_request().await {
                    exchange::run(gateway, &mut client, &mut incoming).await;
                }
                client.close().await;
            }
            Some(Protocol::Http2) => {
                let exchange = move |mut stream, mut incoming| async move {
                    exchange::run(gateway, &mut stream, &mut incoming).await;
                    stream
                };
                Box::pin(http2::serve(accepted, exchange)).await;
            }
            None => {}
        }
    }
}

fn peer_address(tcp: &Tcp) -> Option<SocketAddr> {
    let digest = tcp.get_socket_digest()?;
    digest.peer_addr()?.as_inet().copied()
}
