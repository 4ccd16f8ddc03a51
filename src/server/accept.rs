//! Takes connections from one listening socket, and gives each a task.
//!
//! It calls Pingora's listener directly. Pingora's listening service would add a system call, a timer and two boxed
//! futures to each connection, for options that ours inherit from the listening socket.

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use pingora::protocols::l4::listener::Listener;
use tokio::sync::watch;

use super::connection::Connections;

/// A lack of descriptors or memory does not pass at once, and until it does every accept fails without waiting.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

/// Call it inside the runtime that will accept.
pub fn register(socket: TcpListener) -> io::Result<Listener> {
    socket.set_nonblocking(true)?;
    Ok(tokio::net::TcpListener::from_std(socket)?.into())
}

/// Returns, and closes the listener, when the drain begins.
pub async fn run(listener: Listener, connections: Arc<Connections>, stop: watch::Receiver<bool>) {
    let mut own_stop = stop.clone();
    tokio::select! {
        biased;
        _ = own_stop.wait_for(|&is_stopping| is_stopping) => {}
        () = accept_for_ever(&listener, &connections, &stop) => {}
    }
}

async fn accept_for_ever(
    listener: &Listener,
    connections: &Arc<Connections>,
    stop: &watch::Receiver<bool>,
) {
    loop {
        match listener.accept().await {
            Ok(stream) => {
                tokio::spawn(connections.clone().run(Box::new(stream), stop.clone()));
            }
            // The client gave up while it waited in the backlog.
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                log::error!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
