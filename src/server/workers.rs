//! One thread a core, each with its own listener, runtime and pools.
//!
//! Pingora's `Server::run` is not used, since it sleeps through its whole
//! grace period even when idle, and lives on after a failed bind.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use pingora::protocols::l4::listener::Listener;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::watch;

use super::connection::{Connections, ServerState};
use super::{Ports, accept};
use crate::gateway::Gateway;
use crate::message::memory;
use crate::shedding::Cgroup;
use crate::telemetry::metrics::{BUFFER_MEMORY, CONNECTIONS};
use crate::wire::{self, DESCRIPTORS, Ingress};

/// For logs, Redis, the databases, the admin port and files.
const SPARE_DESCRIPTORS: usize = 96;
const SPARE_DESCRIPTORS_PER_WORKER: usize = 8;
/// Lets a round of ready connections finish before more are taken in, so that their sends stay together.
const TASKS_BETWEEN_POLLS: u32 = 512;

pub struct Server {
    pub address: SocketAddr,
    pub workers: usize,
    pub plain_address: Option<SocketAddr>,
    /// For each worker: its listeners, and whether each speaks TLS.
    listeners: Vec<Vec<(TcpListener, bool)>>,
    shared: Arc<ServerState>,
    stop: watch::Sender<bool>,
}

impl Server {
    pub fn bind(gateway: Arc<Gateway>, ports: &mut Ports) -> anyhow::Result<Self> {
        let settings = &gateway.startup.listen;
        let workers = settings
            .workers
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZeroUsize::get);
        let mut listeners: Vec<_> = (0..workers).map(|_| Vec::new()).collect();
        let ips: Vec<_> = [settings.address.ip()]
            .into_iter()
            .chain(settings.other_addresses.clone())
            .collect();
        let has_ipv4 = ips.iter().any(IpAddr::is_ipv4);
        let mut bind = |mut port, is_tls, setting| {
            for &ip in &ips {
                let sockets =
                    ports.open(SocketAddr::new(ip, port), Some(workers), has_ipv4, setting)?;
                // If the system picked the port, the other addresses get the same.
                port = sockets[0].local_addr()?.port();
                for (number, socket) in sockets.into_iter().enumerate() {
                    listeners[number % workers].push((socket, is_tls));
                }
            }
            anyhow::Ok(SocketAddr::new(ips[0], port))
        };
        let address = bind(settings.address.port(), settings.is_tls, "server.port")?;
        let plain_address = settings
            .plain_port
            .map(|port| bind(port, false, "server.plain-port"))
            .transpose()?;

        let spare = SPARE_DESCRIPTORS + SPARE_DESCRIPTORS_PER_WORKER * workers * ips.len();
        let descriptors = raise_descriptor_limit().saturating_sub(spare).max(16);
        DESCRIPTORS.set_limit(descriptors);
        // Each client may need a second descriptor for its upstream.
        let max_connections = settings
            .max_connections
            .map_or(descriptors / 2, NonZeroUsize::get);
        memory::set_budget(
            settings
                .max_buffer_memory
                .unwrap_or_else(default_buffer_memory),
        );
        let shared = Arc::new(ServerState::new(
            gateway.clone(),
            Ingress::new(settings.clone(), max_connections),
        ));
        Ok(Self {
            address,
            plain_address,
            workers,
            listeners,
            shared,
            stop: watch::Sender::new(false),
        })
    }

    pub fn start(&mut self) -> std::io::Result<()> {
        for (listeners, number) in self.listeners.drain(..).zip(1..) {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .event_interval(TASKS_BETWEEN_POLLS)
                .enable_all()
                .build()?;
            let inside_runtime = runtime.enter();
            let listeners = listeners
                .into_iter()
                .map(|(socket, is_tls)| Ok((accept::register(socket)?, is_tls)))
                .collect::<std::io::Result<_>>()?;
            drop(inside_runtime);
            let work = work(listeners, self.shared.clone(), self.stop.subscribe());
            std::thread::Builder::new()
                .name(format!("worker-{number}"))
                .spawn(move || runtime.block_on(work))?;
        }
        Ok(())
    }

    /// Stops accepting, and returns when the last connection has closed.
    pub async fn drain(&self, keeps_idle: bool) {
        self.shared.ingress.begin_drain(keeps_idle);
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
        CONNECTIONS.get() as usize
    }
}

fn default_buffer_memory() -> usize {
    let allowed = Cgroup::own().allowed_memory().unwrap_or(f64::MAX);
    ((allowed / 4.0) as usize).min(memory::MAX_DEFAULT_BUDGET)
}

fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    )
    .ok();
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| limit as usize)
}

/// Never returns, since the thread's connections outlive its listener.
async fn work(
    listeners: Vec<(Listener, bool)>,
    shared: Arc<ServerState>,
    stop: watch::Receiver<bool>,
) {
    for (listener, is_tls) in listeners {
        let connections = Arc::new(Connections {
            shared: shared.clone(),
            is_tls,
        });
        tokio::spawn(accept::run(listener, connections, stop.clone()));
    }
    // As a task, it waits its turn behind the requests, which is what it measures.
    tokio::spawn(async move { shared.gateway.runtime.protection.adaptive.watch_lag().await });
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        wire::sweep_idle_connections();
        BUFFER_MEMORY.set(memory::used() as i64);
        // The allocator gives memory back only while it is being called, which it is not after a burst.
        mimalloc::collect(false);
    }
}
