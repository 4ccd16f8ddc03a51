//! A new process takes the listening sockets of a running one, so that no connection is refused or reset.
//!
//! Both use an abstract Unix socket that is named after the port. For a gateway with two listening sockets:
//!
//! | The old process | The new process |
//! |---|---|
//! | **Serving.** Waits in [`await_successor`] | Connects, in [`OtherProcess::take_sockets`] |
//! | **Handing over.** Sends a byte with each socket, and then a byte with none | Holds both sockets, and loads its file |
//! | Still accepts, and waits for an answer | Accepts too, and sends a byte: [`OtherProcess::say_serving`] |
//! | **Draining.** Stops accepting, and exits after its last request | Sees the connection close, and waits for a successor of its own |
//!
//! If the new process ends before its byte, the old one sees the close and is serving again. A connection that waits
//! in a socket's backlog is taken by whichever process accepts next, so none is lost.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};

const TIMEOUT: Duration = Duration::from_secs(10);

fn socket_name(address: SocketAddr) -> String {
    format!("\0tidegate {address}")
}

/// Anyone can reach an abstract socket, so each side looks at who the other is.
fn is_same_user(other: &UnixStream) -> bool {
    other
        .peer_cred()
        .is_ok_and(|other| other.uid() == rustix::process::geteuid().as_raw())
}

/// The other process of a takeover.
pub struct OtherProcess(UnixStream);

impl OtherProcess {
    /// Asks the gateway that listens on `address` for all its sockets.
    pub async fn take_sockets(address: SocketAddr) -> anyhow::Result<(Self, Vec<TcpListener>)> {
        let nobody = || {
            format!(
                "no gateway on {address} can be taken over; there is none, or it is in a takeover already"
            )
        };
        let stream = UnixStream::connect(socket_name(address)).await;
        let old = Self(stream.with_context(nobody)?);
        let mut sockets = Vec::new();
        ensure!(
            is_same_user(&old.0),
            "the gateway on {address} runs as another user"
        );
        loop {
            let received = tokio::time::timeout(TIMEOUT, old.receive()).await;
            match received.with_context(nobody)?.with_context(nobody)? {
                Some(socket) => sockets.push(socket),
                None => return Ok((old, sockets)),
            }
        }
    }

    async fn receive(&self) -> std::io::Result<Option<TcpListener>> {
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let mut byte = [0];
            let mut data = [IoSliceMut::new(&mut byte)];
            let received =
                rustix::net::recvmsg(&self.0, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)?;
            if received.bytes == 0 {
                return Err(std::io::ErrorKind::UnexpectedEof.into());
            }
            let socket = control.drain().find_map(|message| {
                if let RecvAncillaryMessage::ScmRights(mut all) = message {
                    all.next()
                } else {
                    None
                }
            });
            Ok(socket.map(TcpListener::from))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    /// Returns whether the new process went on to serve.
    pub async fn give_sockets(&mut self, sockets: &[TcpListener]) -> bool {
        for socket in sockets.iter().map(Some).chain([None]) {
            let send = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let descriptor = socket.map(AsFd::as_fd);
                let mut control = SendAncillaryBuffer::new(&mut space);
                if descriptor.is_some() {
                    control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
                }
                Ok(rustix::net::sendmsg(
                    &self.0,
                    &[IoSlice::new(&[0])],
                    &mut control,
                    SendFlags::NOSIGNAL,
                )?)
            };
            if self.0.async_io(Interest::WRITABLE, send).await.is_err() {
                return false;
            }
        }
        self.0.read_u8().await.is_ok()
    }

    pub async fn say_serving(&mut self) {
        self.0.write_u8(0).await.ok();
    }

    pub async fn has_ended(mut self) {
        self.0.read_u8().await.ok();
    }
}

/// Waits for one successor. The name is then free, so there is one takeover at a time.
pub async fn await_successor(address: SocketAddr) -> OtherProcess {
    loop {
        if let Ok(listener) = UnixListener::bind(socket_name(address)) {
            while let Ok((stream, _)) = listener.accept().await {
                if is_same_user(&stream) {
                    return OtherProcess(stream);
                }
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Runs this command again, under the name that it was started by, which may be a newer binary by now.
pub fn start_successor() -> anyhow::Result<()> {
    let mut words = std::env::args_os().filter(|word| word != "--takeover");
    let mut command = std::process::Command::new(words.next().unwrap_or_default());
    let mut successor = command
        .args(words)
        .arg("--takeover")
        .spawn()
        .context("cannot start a new process")?;
    std::thread::Builder::new().spawn(move || successor.wait())?;
    Ok(())
}
