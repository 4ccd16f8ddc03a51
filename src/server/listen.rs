//! Binds ports before anything runs, so that a busy one is a prompt, clear error.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

const BACKLOG: i32 = 65_535;

fn bind(address: SocketAddr, joins_others: bool) -> std::io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_address(true)?;
    socket.set_reuse_port(joins_others)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn listen(socket: Socket) -> std::io::Result<TcpListener> {
    // Connections inherit this. It is what ends a silent stream whose client has vanished.
    socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(std::time::Duration::from_mins(1)))?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

fn cannot_listen(address: SocketAddr, setting: &str) -> String {
    format!("cannot listen on {address} (set by `{setting}`)")
}

pub fn bind_alone(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    bind(address, false).and_then(listen).with_context(|| cannot_listen(address, setting))
}

/// One socket a worker, among which the kernel spreads connections evenly. The first is bound without
/// `SO_REUSEPORT`, so it fails if another gateway holds the port.
pub fn bind_shared(address: SocketAddr, count: usize, setting: &str) -> anyhow::Result<Vec<TcpListener>> {
    let bind_all = || {
        let first = bind(address, false)?;
        first.set_reuse_port(true)?;
        let first = listen(first)?;
        let address = first.local_addr()?;
        std::iter::once(Ok(first))
            .chain((1..count).map(|_| bind(address, true).and_then(listen)))
            .collect::<std::io::Result<_>>()
    };
    bind_all().with_context(|| cannot_listen(address, setting))
}
