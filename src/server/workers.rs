//! One thread a core, each with its own listener, runtime and pools.
//!
//! Each runs Pingora's listening service. Pingora's `Server::run` is not used, since it sleeps through its whole
//! grace period even when idle, and lives on after a failed bind.

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pingora::apps::ServerApp;
use pingora::listeners::{L4BufferSettings, ListenerConfig};
use pingora::protocols::Stream;
use pingora::server::{Fds, ShutdownWatch};
use pingora::services::Service as _;
use pingora::services::listening::Service;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::{Ports, exchange};
use crate::gateway::Gateway;
use crate::telemetry::metrics::{CONNECTIONS, CONNECTIONS_REFUSED};
use crate::wire::{self, Client, Drain, Transport};

/// For logs, Redis, the admin port and files.
const SPARE_DESCRIPTORS: usize = 64;
/// Lets a round of ready connections finish before more are taken in, so that their sends stay together.
const TASKS_BETWEEN_POLLS: u32 = 512;
const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

pub struct Server {
    pub address: SocketAddr,
    pub workers: usize,
    pub plain_address: Option<SocketAddr>,
    /// For each worker: its listeners, and whether each speaks TLS.
    listeners: Vec<Vec<(TcpListener, bool)>>,
    shared: Arc<Shared>,
    stop: watch::Sender<bool>,
}

struct Shared {
    gateway: Arc<Gateway>,
    max_connections: usize,
    connections: AtomicUsize,
    drain: Drain,
}

impl Server {
    pub fn bind(gateway: Arc<Gateway>, ports: &mut Ports) -> anyhow::Result<Self> {
        let settings = &gateway.startup.listen;
        let workers =
            settings.workers.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let main = ports.open(settings.address, Some(workers), "server.port")?;
        let bind_plain =
            |port| ports.open(SocketAddr::new(settings.address.ip(), port), Some(workers), "server.plain-port");
        let plain = settings.plain_port.map(bind_plain).transpose()?.unwrap_or_default();
        let (address, plain_address) = (main[0].local_addr()?, plain.first().map(TcpListener::local_addr).transpose()?);
        let mut listeners: Vec<_> = (0..workers).map(|_| Vec::new()).collect();
        for (sockets, is_tls) in [(main, settings.is_tls), (plain, false)] {
            sockets.into_iter().enumerate().for_each(|(at, socket)| listeners[at % workers].push((socket, is_tls)));
        }
        // Each client may need a second descriptor for its upstream.
        let affordable = (raise_descriptor_limit().saturating_sub(SPARE_DESCRIPTORS + 8 * workers) / 2).max(8);
        let max_connections = settings.max_connections.map_or(affordable, NonZeroUsize::get);
        let shared =
            Arc::new(Shared { gateway, max_connections, connections: AtomicUsize::new(0), drain: Drain::default() });
        Ok(Self { address, plain_address, workers, listeners, shared, stop: watch::Sender::new(false) })
    }

    pub fn start(&mut self) -> std::io::Result<()> {
        for (listeners, number) in self.listeners.drain(..).zip(1..) {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .event_interval(TASKS_BETWEEN_POLLS)
                .enable_all()
                .build()?;
            let work = work(listeners, self.shared.clone(), self.stop.subscribe());
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || runtime.block_on(work))?;
        }
        Ok(())
    }

    /// Stops accepting, and returns when the last connection has closed.
    pub async fn drain(&self, keeps_idle: bool) {
        self.shared.drain.begin(keeps_idle);
        self.stop.send_replace(true);
        loop {
            // The first pause lets a connection that has just been accepted be counted.
            tokio::time::sleep(Duration::from_millis(20)).await;
            if self.connections() == 0 {
                return;
            }
        }
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::Relaxed)
    }
}

fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).ok();
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Never returns, since the thread's connections outlive its listener.
async fn work(listeners: Vec<(TcpListener, bool)>, shared: Arc<Shared>, stop: ShutdownWatch) {
    let accept = |(listener, is_tls): (TcpListener, bool)| {
        let (mut service, stop) =
            (Service::new("gateway".to_owned(), Connections { shared: shared.clone(), is_tls }), stop.clone());
        let address = listener.local_addr().map(|address| address.to_string()).unwrap_or_default();
        // The sockets of `wire` do the buffering.
        service.add_listener(ListenerConfig::tcp(address.clone()).l4_buffer(L4BufferSettings::unbuffered()));
        let mut descriptors = Fds::new();
        descriptors.add(address, listener.into_raw_fd());
        async move { service.start_service(Some(Arc::new(descriptors.into())), stop, 1).await }
    };
    let accepting = futures_util::future::join_all(listeners.into_iter().map(accept));
    let sweep = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            wire::sweep_idle_connections();
        }
    };
    // As a task, it waits its turn behind the requests, which is what it measures.
    tokio::spawn(async move { shared.gateway.runtime.protection.adaptive.watch_lag().await });
    tokio::join!(accepting, sweep);
}

struct Connections {
    shared: Arc<Shared>,
    is_tls: bool,
}

/// Counts a connection until it is dropped.
struct Open<'a>(&'a Shared);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Ordering::Relaxed);
        CONNECTIONS.dec();
    }
}

#[async_trait::async_trait]
impl ServerApp for Connections {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, stop: &ShutdownWatch) -> Option<Stream> {
        let shared = &*self.shared;
        CONNECTIONS.inc();
        let (already_open, _open) = (shared.connections.fetch_add(1, Ordering::Relaxed), Open(shared));
        if already_open >= shared.max_connections {
            CONNECTIONS_REFUSED.inc();
            tokio::time::timeout(Duration::from_millis(100), stream.write_all(if self.is_tls { b"" } else { BUSY }))
                .await
                .ok();
            return None;
        }
        // Polled once, this wakes the task when the drain begins, at no cost to each request.
        let mut stop = stop.clone();
        let mut stopping = std::pin::pin!(tokio::task::unconstrained(stop.changed()));
        let _ = futures_util::poll!(stopping.as_mut());
        let (gateway, address) = (&*shared.gateway, *stream.get_socket_digest()?.peer_addr()?.as_inet()?);
        let settings = &gateway.startup.listen;
        let transport = match self.is_tls {
            true => tokio::time::timeout(settings.header_timeout, Box::pin(gateway.tls.load_full()?.accept(stream)))
                .await
                .ok()??,
            false => Transport::Left(stream),
        };
        let mut client = Client::new(transport, address, settings, &shared.drain);
        if client.speaks_http2().await? {
            let exchange =
                move |mut stream, incoming| async move { exchange::run(gateway, &mut stream, incoming).await };
            Box::pin(wire::http2::serve(client, exchange)).await;
            return None;
        }
        while let Some(incoming) = client.next_request().await {
            exchange::run(gateway, &mut client, incoming).await;
        }
        client.close().await;
        None
    }
}
