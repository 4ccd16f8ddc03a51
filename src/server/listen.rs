//! Binds ports before anything runs, so that a busy one is a prompt, clear error.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

const BACKLOG: i32 = 65_535;
/// Else the system takes megabytes for a slow reader, and shows no progress until a third of them have gone.
const MAX_UNSENT: u32 = 256 << 10;

fn bind(address: SocketAddr, joins_others: bool, is_only_v6: bool) -> std::io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(joins_others)?;
    if is_only_v6 && address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen(socket: Socket) -> std::io::Result<TcpListener> {
    // Connections inherit these. Keep-alive is what ends a silent stream whose client has vanished.
    socket.set_tcp_keepalive(
        &socket2::TcpKeepalive::new().with_time(std::time::Duration::from_mins(1)),
    )?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(MAX_UNSENT)?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[derive(Default)]
pub struct Ports {
    /// From the gateway that this one takes over from.
    pub inherited: Vec<TcpListener>,
    /// A copy of each socket in use, for a successor.
    pub in_use: Vec<TcpListener>,
}

impl Ports {
    /// Closes those that were inherited and are no longer wanted.
    pub fn into_sockets_in_use(self) -> Vec<TcpListener> {
        self.in_use
    }

    pub fn open_one(&mut self, address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
        self.open(address, None, false, setting)?
            .pop()
            .context("no socket")
    }

    /// At least one socket a worker, among which the kernel spreads connections evenly. None that is inherited is
    /// closed, since connections may be waiting in it. `::` takes IPv4 connections too, unless it `is_only_v6`.
    pub fn open(
        &mut self,
        address: SocketAddr,
        workers: Option<usize>,
        is_only_v6: bool,
        setting: &str,
    ) -> anyhow::Result<Vec<TcpListener>> {
        let mut sockets: Vec<_> = self
            .inherited
            .extract_if(.., |socket| {
                socket.local_addr().is_ok_and(|own| own == address)
            })
            .collect();
        let mut fill = || {
            if sockets.is_empty() {
                // Bound without `SO_REUSEPORT`, so that it fails if another gateway holds the port.
                let first = bind(address, false, is_only_v6)?;
                first.set_reuse_port(workers.is_some())?;
                sockets.push(listen(first)?);
            }
            while sockets.len() < workers.unwrap_or(1) {
                sockets.push(listen(bind(sockets[0].local_addr()?, true, is_only_v6)?)?);
            }
            for socket in &sockets {
                self.in_use.push(socket.try_clone()?);
            }
            std::io::Result::Ok(())
        };
        fill().with_context(|| format!("cannot listen on {address} (set by `{setting}`)"))?;
        Ok(sockets)
    }
}
