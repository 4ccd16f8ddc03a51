//! The admin and probe ports. They have a thread of their own, so that a long answer cannot hold up the heartbeat.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::{Semaphore, watch};

use super::token;
use crate::gateway::Gateway;

const MAX_CONNECTIONS: usize = 256;
/// Also how long a connection may be idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_SIZE: usize = 64 << 10;

/// After a failed accept, as when there is no descriptor left.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Lets a connection that has just been accepted send its call before it is closed.
const SHUTDOWN_DELAY: Duration = Duration::from_millis(300);

pub struct Listeners {
    pub admin: TcpListener,
    pub probes: Option<TcpListener>,
}

impl Listeners {
    /// Serves until `true` is sent. The sender is closed once the last call has been answered.
    pub fn serve(self, gateway: &Arc<Gateway>) -> std::io::Result<watch::Sender<bool>> {
        let stop = watch::Sender::new(false);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let token = gateway
            .startup
            .admin
            .token
            .clone()
            .unwrap_or_else(token::stored);
        let mut ports = vec![(self.admin, super::api(gateway.clone(), &token))];
        if let Some(listener) = self.probes {
            ports.push((listener, super::probes(gateway.clone())));
        }
        for (listener, router) in ports {
            let _inside = runtime.enter();
            runtime.spawn(accept(
                tokio::net::TcpListener::from_std(listener)?,
                router,
                stop.subscribe(),
            ));
        }
        std::thread::Builder::new()
            .name("admin".to_owned())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(stop)
    }
}

async fn accept(
    listener: tokio::net::TcpListener,
    router: Router,
    mut stop: watch::Receiver<bool>,
) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_SIZE);
    loop {
        let (permit, accepted) = tokio::select! {
            next = async { (permits.clone().acquire_owned().await, listener.accept().await) } => next,
            _ = stop.changed() => return,
        };
        let Ok((stream, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let connection = http.serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.clone()),
        );
        let mut stop = stop.clone();
        tokio::spawn(async move {
            let _permit = permit;
            let mut connection = std::pin::pin!(connection);
            let stopping = async {
                stop.changed().await.ok();
                tokio::time::sleep(SHUTDOWN_DELAY).await;
            };
            tokio::select! {
                _ = connection.as_mut() => return,
                _ = stopping => connection.as_mut().graceful_shutdown(),
            }
            connection.await.ok();
        });
    }
}
