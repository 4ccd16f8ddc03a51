//! The life of the process: load, bind, serve, hand over, drain.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::admin::{self, token};
use crate::gateway::{ConfigLocation, Gateway};
use crate::route;
use crate::server::takeover::{self, OtherProcess};
use crate::server::{Ports, Server};
use crate::telemetry::{Tracer, access_log};

/// Taken before anything else, since each would end the process until then.
struct Signals {
    reload: Signal,
    reopen: Signal,
    upgrade: Signal,
    /// A write past a limit on file size is then an error like a full disk.
    _file_too_large: Signal,
}

pub async fn run(source: ConfigLocation, takes_over: bool) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let signals = Signals {
        reload: signal(SignalKind::hangup())?,
        reopen: signal(SignalKind::user_defined1())?,
        upgrade: signal(SignalKind::user_defined2())?,
        _file_too_large: signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?,
    };
    // It may wait for a remote source.
    let gateway = tokio::select! {
        gateway = load(source, takes_over) => gateway?,
        _ = terminate.recv() => return Ok(()),
        _ = interrupt.recv() => return Ok(()),
    };
    let runtime = &gateway.runtime;
    let listen = &gateway.startup.listen;

    let mut ports = Ports {
        inherited: Vec::new(),
        in_use: Vec::new(),
    };
    let mut predecessor = None;
    if takes_over {
        let (other, sockets) = OtherProcess::take_sockets(listen.address).await?;
        runtime.database.begin_overlap();
        ports.inherited = sockets;
        predecessor = Some(other);
    }
    let mut server = Server::bind(gateway.clone(), &mut ports)?;
    let admin = bind_admin(&gateway, &mut ports)?;
    let address = server.address;
    let admin_address = admin.admin.local_addr()?;
    let sockets = ports.into_sockets_in_use();
    runtime.links.local_address.get_or_init(|| address);
    let (opened, (), ()) = tokio::join!(
        open_database(&gateway, takes_over),
        runtime.protection.start(listen.address, takes_over),
        runtime.instances.warm_up()
    );
    opened?;
    gateway.sync_drains().await;
    runtime.certificates.load().await;
    gateway.follow_locator().await;
    let stop_admin = admin.serve(&gateway)?;
    server.start()?;
    log_addresses(&gateway, &server, admin_address);
    sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]).ok();
    if let Some(predecessor) = &mut predecessor {
        predecessor.say_serving().await;
    }

    // It is dropped last, since that tells a successor that this process has gone.
    let mut successor = None;
    let stop = async {
        let delay = tokio::select! {
            _ = terminate.recv() => listen.shutdown_delay,
            _ = interrupt.recv() => Duration::ZERO,
            other = hand_over(&gateway, predecessor, address, sockets) => {
                successor = Some(other);
                Duration::ZERO
            }
        };
        let is_replaced = successor.is_some();
        if is_replaced {
            stop_admin.send(true).ok();
            log::info!("a new process has taken over; stopping");
        } else {
            gateway.fail_readiness();
            log::info!("stopping");
        }
        let drain = async {
            tokio::time::sleep(delay).await;
            let admin_calls = async {
                if is_replaced {
                    stop_admin.closed().await;
                }
            };
            let all_calls = async {
                tokio::join!(server.drain(is_replaced), admin_calls);
                runtime.sessions.finish_refreshes().await;
            };
            tokio::time::timeout(listen.drain_timeout, all_calls)
                .await
                .is_ok()
        };
        let is_drained = tokio::select! {
            is_drained = drain => is_drained,
            _ = interrupt.recv() => false,
        };
        if !is_drained {
            log::warn!(
                "cutting {}",
                route::count(server.connections(), "connection")
            );
        }
    };
    tokio::select! {
        () = stop => {}
        () = run_background_tasks(&gateway, signals) => {}
    }
    let _ = tokio::join!(
        runtime.protection.stop(),
        runtime.links.close(),
        runtime.usage.close(),
        runtime.consumers.close(),
        runtime.ids.snowflake.release(),
        gateway.unlist()
    );
    runtime.database.close().await;
    if let Some(tracer) = &gateway.tracer {
        tracer.stop();
    }
    Ok(())
}

async fn load(source: ConfigLocation, takes_over: bool) -> anyhow::Result<Arc<Gateway>> {
    let mut gateway = Gateway::load_first(source, !takes_over).await?;
    if let Some(settings) = gateway.startup.tracing.clone() {
        gateway.tracer = Some(Tracer::start(settings)?);
    }
    open_access_log(&gateway)?;
    gateway.announce(&gateway.table());
    Ok(Arc::new(gateway))
}

fn open_access_log(gateway: &Gateway) -> anyhow::Result<()> {
    let Some(path) = &gateway.startup.access_log_file else {
        return Ok(());
    };
    access_log::open(path)
        .with_context(|| format!("cannot open {} (set by `access-log.file`)", path.display()))
}

fn bind_admin(gateway: &Gateway, ports: &mut Ports) -> anyhow::Result<admin::Listeners> {
    let settings = &gateway.startup.admin;
    let mut probes = None;
    if let Some(port) = settings.probe_port {
        let address = SocketAddr::new(gateway.startup.listen.address.ip(), port);
        let listener = ports.open_one(address, "admin.probe-port")?;
        log::info!("health and metrics on http://{}", listener.local_addr()?);
        probes = Some(listener);
    }
    Ok(admin::Listeners {
        admin: ports.open_one(settings.address, "admin.port")?,
        probes,
    })
}

/// A file is made only when something needs it. A server that is out of reach does not end the start, unless this is
/// a takeover: the old process still has its shared routes and cached links.
async fn open_database(gateway: &Gateway, takes_over: bool) -> anyhow::Result<()> {
    let database = &gateway.runtime.database;
    let can_wait = || database.is_out_of_reach() && !takes_over;
    if database.is_needed_at_start().await {
        match gateway.load_shared_routes().await {
            Err(error) if can_wait() => {
                log::warn!("{error}; links, IDs and shared routes wait for it");
                return Ok(gateway.recall_shared_routes().await?);
            }
            result => result?,
        }
    }
    if gateway.table().takes_consumer_keys {
        match gateway.runtime.consumers.open().await {
            Err(_) if can_wait() => {}
            result => result?,
        }
    }
    if gateway.table().link_policy.serves_redirects() {
        match gateway.runtime.links.open().await {
            Ok(_) => {}
            Err(error) if can_wait() => log::warn!("{error}; links and IDs wait for it"),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn log_addresses(gateway: &Gateway, server: &Server, admin: SocketAddr) {
    let token = if gateway.startup.admin.token.is_some() {
        "`admin.token`".to_owned()
    } else {
        format!("the token in {}", token::FILE)
    };
    let host = if admin.ip().is_unspecified() {
        format!("localhost:{}", admin.port())
    } else {
        admin.to_string()
    };
    log::info!("the dashboard is at http://{host}/ and asks for {token}");
    if let Some(address) = server.plain_address {
        log::info!("also on http://{address}");
    }
    let routes = route::count(gateway.table().routes.len(), "route");
    let workers = route::count(server.workers, "worker");
    let scheme = if gateway.startup.listen.is_tls {
        "https"
    } else {
        "http"
    };
    log::info!(
        "serving {routes} on {scheme}://{} with {workers}; admin on http://{admin}",
        server.address
    );
}

/// Returns once a new process serves on `sockets`. If one fails before that, this one goes on.
async fn hand_over(
    gateway: &Gateway,
    mut other: Option<OtherProcess>,
    address: SocketAddr,
    sockets: Vec<TcpListener>,
) -> OtherProcess {
    loop {
        if let Some(other) = other {
            other.has_ended().await;
            gateway.runtime.protection.end_overlap().await;
            gateway.runtime.links.end_overlap().await.ok();
            // The other may have stored a route in a file, which nobody follows.
            if gateway.runtime.database.if_open().is_some() {
                gateway.load_shared_routes().await.ok();
            }
        }
        let mut successor = takeover::await_successor(address).await;
        gateway.runtime.database.begin_overlap();
        gateway.runtime.protection.begin_overlap().await;
        if successor.give_sockets(&sockets).await {
            return successor;
        }
        log::warn!("a new process did not manage to take over");
        other = Some(successor);
    }
}

/// It never ends.
async fn run_background_tasks(gateway: &Gateway, mut signals: Signals) {
    let obey_signals = async {
        loop {
            let result = tokio::select! {
                _ = signals.reload.recv() => {
                    // A reload logs its own outcome.
                    gateway.reload().await;
                    Ok(())
                }
                _ = signals.reopen.recv() => open_access_log(gateway),
                _ = signals.upgrade.recv() => takeover::start_successor(),
            };
            if let Err(error) = result {
                log::error!("{error:#}");
            }
        }
    };
    let runtime = &gateway.runtime;
    let reload = gateway.reload_on_change();
    tokio::join!(
        obey_signals,
        reload,
        gateway.follow_shared_routes(),
        gateway.keep_listed(),
        gateway.follow_drains(),
        runtime.certificates.keep_up(),
        runtime.ids.keep_up(),
        runtime.consumers.keep_up(),
        runtime.usage.keep_up(),
        runtime.instances.keep_up(),
        runtime.sessions.keep_up(),
        runtime.protection.keep_up()
    );
}
