//! One client's connection, from its accept to its close.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pingora::apps::ServerApp;
use pingora::server::ShutdownWatch;
use tokio::io::AsyncWriteExt;

use super::exchange;
use crate::gateway::Gateway;
use crate::message::Peer;
use crate::telemetry::metrics::{CONNECTIONS, CONNECTIONS_REFUSED};
use crate::wire::{
    self, Accepted, Ingress, Protocol, Stream, Tcp, Transport, http1, http2, proxy_protocol,
};

const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub struct Shared {
    pub gateway: Arc<Gateway>,
    pub ingress: Ingress,
    has_warned_of_proxy_header: AtomicBool,
}

impl Shared {
    pub fn new(gateway: Arc<Gateway>, ingress: Ingress) -> Self {
        Self {
            gateway,
            ingress,
            has_warned_of_proxy_header: AtomicBool::new(false),
        }
    }
}

/// Those of one listener.
pub struct Connections {
    pub shared: Arc<Shared>,
    pub is_tls: bool,
}

/// Counts a connection until it is dropped.
struct Open;

impl Open {
    fn new() -> Self {
        CONNECTIONS.inc();
        Self
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        CONNECTIONS.dec();
    }
}

#[async_trait::async_trait]
impl ServerApp for Connections {
    async fn process_new(
        self: &Arc<Self>,
        stream: pingora::protocols::Stream,
        stop: &ShutdownWatch,
    ) -> Option<pingora::protocols::Stream> {
        let _open = Open::new();
        let address = *stream.get_socket_digest()?.peer_addr()?.as_inet()?;
        let mut tcp = wire::tcp_of(stream)?;
        let Some((_slot, descriptor)) = self
            .shared
            .ingress
            .connections
            .take()
            .zip(wire::take_descriptor())
        else {
            CONNECTIONS_REFUSED.inc();
            let refusal = if self.is_tls { b"" } else { BUSY };
            tokio::time::timeout(Duration::from_millis(100), tcp.write_all(refusal))
                .await
                .ok();
            return None;
        };
        // Polled once, this wakes the task when the drain begins, at no cost to each request.
        let mut stop = stop.clone();
        let mut stopping = std::pin::pin!(tokio::task::unconstrained(stop.changed()));
        let _ = futures_util::poll!(stopping.as_mut());

        let settings = &self.shared.ingress.settings;
        let (stream, peer) = if self.is_tls || settings.takes_proxy_header {
            Box::pin(tokio::time::timeout(
                settings.header_timeout,
                self.handshake(tcp, address),
            ))
            .await
            .ok()??
        } else {
            (Stream::Plain(tcp), Peer::new(address, false))
        };
        self.serve(Accepted::new(
            Transport::new(stream, descriptor),
            peer,
            &self.shared.ingress,
        ))
        .await;
        None
    }
}

impl Connections {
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
                let mut client = http1::Client::new(accepted);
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
