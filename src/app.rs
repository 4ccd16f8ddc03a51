//! The life of the process: load, bind, serve, drain.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::admin::{self, token};
use crate::config::Secret;
use crate::gateway::{ConfigFile, Gateway};
use crate::route;
use crate::server::{Server, bind_alone};

pub async fn run(mut file: ConfigFile) -> anyhow::Result<()> {
    let (hangup, mut terminate, mut interrupt) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A write past a limit on file size is then an error like a full disk, and does not end the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let (report, bytes) = file.read();
    let compiled = route::load(report, bytes, &file.profiles, None)?;
    compiled.warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let gateway = Arc::new(Gateway::new(compiled, file));
    let (runtime, listen) = (&gateway.runtime, &gateway.startup.listen);

    let mut server = Server::bind(gateway.clone())?;
    runtime.links.local_address.get_or_init(|| server.address);
    if gateway.table().link_policy.serves_redirects() {
        runtime.links.open().await.map_err(|error| anyhow::anyhow!(error.message))?;
    }
    let admin_address = serve_admin(&gateway)?;
    tokio::join!(runtime.protection.join_fleet(), runtime.instances.warm_up());
    server.start()?;
    let (routes, workers) =
        (route::count(gateway.table().routes.len(), "route"), route::count(server.workers, "worker"));
    let scheme = if listen.is_tls { "https" } else { "http" };
    server.plain_address.iter().for_each(|address| log::info!("also on http://{address}"));
    log::info!("serving {routes} on {scheme}://{} with {workers}; admin on http://{admin_address}", server.address);

    let stop = async {
        let delay = tokio::select! {
            _ = terminate.recv() => listen.shutdown_delay,
            _ = interrupt.recv() => Duration::ZERO,
        };
        gateway.fail_readiness();
        log::info!("stopping");
        let drain = async {
            tokio::time::sleep(delay).await;
            tokio::time::timeout(listen.drain_timeout, server.drain()).await.is_ok()
        };
        let is_drained = tokio::select! {
            is_drained = drain => is_drained,
            _ = interrupt.recv() => false,
        };
        if !is_drained {
            log::warn!("cutting {}", route::count(server.connections(), "connection"));
        }
    };
    tokio::select! {
        () = stop => {}
        () = keep_up(&gateway, hangup) => {}
    }
    let (_, (), ()) =
        tokio::join!(runtime.links.ids.snowflake.release(), runtime.protection.leave_fleet(), runtime.links.close());
    runtime.links.database.close().await;
    Ok(())
}

/// The work in the background. It never ends.
async fn keep_up(gateway: &Gateway, mut hangup: Signal) {
    let reload_on_hangup = async {
        while hangup.recv().await.is_some() {
            gateway.reload().await;
        }
    };
    let runtime = &gateway.runtime;
    tokio::join!(
        reload_on_hangup,
        gateway.reload_on_change(),
        runtime.instances.keep_up(),
        runtime.protection.keep_up()
    );
}

/// On a thread of its own, so that a long answer cannot hold up the heartbeat.
fn serve_admin(gateway: &Arc<Gateway>) -> anyhow::Result<SocketAddr> {
    let settings = &gateway.startup.admin;
    let listener = bind_alone(settings.address, "admin.port")?;
    let probe_address = settings.probe_port.map(|port| SocketAddr::new(gateway.startup.listen.address.ip(), port));
    let probes = probe_address.map(|address| bind_alone(address, "admin.probe-port")).transpose()?;
    let address = listener.local_addr()?;
    let api = admin::api(gateway.clone(), &settings.token.clone().unwrap_or_else(stored_token));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = |listener: TcpListener, router: axum::Router| async move {
        axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await
    };
    if let Some(listener) = probes {
        log::info!("health and metrics on http://{}", listener.local_addr()?);
        runtime.spawn(serve(listener, admin::probes(gateway.clone())));
    }
    std::thread::Builder::new().name("admin".to_owned()).spawn(move || runtime.block_on(serve(listener, api)))?;
    Ok(address)
}

fn stored_token() -> Secret {
    token::read_or_generate().unwrap_or_else(|error| {
        log::warn!("the admin API is locked: cannot keep a token in {} ({error}); set `admin.token`", token::FILE);
        token::random()
    })
}
