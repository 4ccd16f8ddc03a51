//! A client's HTTP/2 connection. All its streams run in the connection's task.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::SendResponse;
use h2::{Reason, RecvStream};

use super::batched::BatchedSocket;
use super::cancellations::Cancellations;
use super::stream::ClientStream;
use super::window::{Window, WindowGrant};
use super::{MAX_STREAMS, SEND_BUFFER};
use crate::message::{Failure, Peer};
use crate::wire::capacity::Slot;
use crate::wire::deadline::{Deadline, Stall};
use crate::wire::{Accepted, Incoming, Ingress, socket};

/// For an idle client to take note that the connection is closing.
const CLOSE_GRACE: Duration = Duration::from_secs(1);
/// What h2 may keep for small frames before it ends the connection. The streams take theirs long before that.
const FRAME_BUDGET: usize = 4 << 20;
/// Streams that a client opens and cancels before we have looked at them, as when the gateway is busy.
const MAX_UNSEEN_RESETS: usize = 1000;

pub async fn serve<F: Future<Output = ClientStream>>(
    accepted: Accepted<'_>,
    exchange: impl Fn(ClientStream, Incoming) -> F,
) {
    let Accepted {
        socket,
        peer,
        ingress,
        deadline,
    } = accepted;
    let socket = BatchedSocket::new(socket);
    let mut options = h2::server::Builder::new();
    options.max_concurrent_streams(MAX_STREAMS);
    options.max_header_list_size(ingress.settings.max_head_size as u32);
    options.max_send_buffer_size(SEND_BUFFER);
    options.data_frame_budget(FRAME_BUDGET);
    options.max_pending_accept_reset_streams(MAX_UNSEEN_RESETS);
    let handshake =
        tokio::time::timeout(ingress.settings.header_timeout, options.handshake(&socket));
    let Ok(Ok(connection)) = handshake.await else {
        return;
    };

    let now = Instant::now();
    let mut state = ClientConnection {
        inner: connection,
        peer,
        ingress,
        deadline,
        window: Window::default(),
        cancellations: Cancellations::new(now),
        admitted: 0,
        slots: Vec::new(),
        idle: Stall::default(),
        finished_streams: 0,
        is_closing: false,
        read_by: now,
    };
    let mut streams = FuturesUnordered::new();
    let run = |stream, incoming, grant| {
        let served = exchange(stream, incoming);
        async move {
            let mut stream = served.await;
            stream.discard_upload().await;
            (stream, grant)
        }
    };
    poll_fn(|cx| {
        let ended = state.poll(&mut streams, &run, &socket, cx);
        if matches!(socket.poll_send(cx), Poll::Ready(Err(_))) {
            Poll::Ready(())
        } else {
            ended
        }
    })
    .await;

    // The streams that are left now see that their client has gone.
    let ClientConnection {
        inner,
        mut deadline,
        read_by,
        ..
    } = state;
    drop(inner);
    streams.count().await;
    let until = read_by.max(Instant::now() + CLOSE_GRACE);
    poll_fn(|cx| {
        if deadline.has_passed(until, cx) {
            Poll::Ready(())
        } else {
            socket.poll_linger(cx)
        }
    })
    .await;
}

struct ClientConnection<'a> {
    inner: h2::server::Connection<&'a BatchedSocket, Bytes>,
    peer: Arc<Peer>,
    ingress: &'a Ingress,
    deadline: Deadline,
    window: Window,
    cancellations: Cancellations,
    /// The open streams that were not refused. The first has the connection's slot, and the others one of these.
    admitted: usize,
    slots: Vec<Slot<'a>>,
    idle: Stall,
    finished_streams: u64,
    is_closing: bool,
    /// When a slow client will have read the answers so far.
    read_by: Instant,
}

impl ClientConnection<'_> {
    /// Ready when the connection is over.
    fn poll<F: Future<Output = (ClientStream, WindowGrant)>>(
        &mut self,
        streams: &mut FuturesUnordered<F>,
        run: &impl Fn(ClientStream, Incoming, WindowGrant) -> F,
        socket: &BatchedSocket,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            while let Poll::Ready(Some((stream, grant))) = streams.poll_next_unpin(cx) {
                self.finish(&stream, grant);
            }
            let is_idle = streams.is_empty() && self.has_been_idle(socket, cx);
            if is_idle && self.is_closing {
                return Poll::Ready(());
            }
            if !self.is_closing && (is_idle || self.ingress.is_draining()) {
                self.inner.graceful_shutdown();
                self.is_closing = true;
                self.idle = Stall::default();
                continue;
            }
            self.window.announce(&mut self.inner);
            let before = streams.len();
            while let Poll::Ready(accepted) = self.inner.poll_accept(cx) {
                let Some(Ok((request, respond))) = accepted else {
                    return Poll::Ready(());
                };
                if let Some((stream, incoming, grant)) = self.admit(request, respond) {
                    streams.push(run(stream, incoming, grant));
                }
            }
            let has_more_input = socket.begin_turn();
            if streams.len() == before && !has_more_input {
                return Poll::Pending;
            }
        }
    }

    /// The last frames of an answer may wait in h2 after its exchange has ended.
    fn has_been_idle(&mut self, socket: &BatchedSocket, cx: &mut Context<'_>) -> bool {
        let settings = &self.ingress.settings;
        let (timeout, progress) = match (self.is_closing, self.inner.has_streams()) {
            (true, true) => (settings.stall_timeout, socket.total_sent()),
            (true, false) => (CLOSE_GRACE, self.finished_streams),
            (false, _) => (settings.idle_timeout, self.finished_streams),
        };
        let mut until = self.idle.began(progress) + timeout;
        if self.is_closing {
            until = until.max(self.read_by);
        }
        self.deadline.has_passed(until, cx)
    }

    fn admit(
        &mut self,
        request: http::Request<RecvStream>,
        mut respond: SendResponse<Bytes>,
    ) -> Option<(ClientStream, Incoming, WindowGrant)> {
        let (head, upload) = request.into_parts();
        let has_upload = !upload.is_end_stream();
        if self.cancellations.are_too_many(Instant::now()) {
            respond.send_reset(Reason::REFUSED_STREAM);
            return None;
        }
        let (mut stream, mut incoming) =
            ClientStream::begin(head, upload, respond, &self.peer, &self.ingress.settings);
        if self.admitted > 0 {
            self.slots.extend(self.ingress.connections.take());
        }
        stream.is_admitted = self.slots.len() == self.admitted;
        if stream.is_admitted {
            self.admitted += 1;
        } else {
            incoming.flaw = Some(Failure::Overloaded);
        }
        let grant = if has_upload && incoming.flaw.is_none() {
            self.window.allow(incoming.request.body.length())
        } else {
            WindowGrant::default()
        };
        Some((stream, incoming, grant))
    }

    fn finish(&mut self, stream: &ClientStream, grant: WindowGrant) {
        self.finished_streams += 1;
        self.window.release(grant);
        if stream.is_admitted {
            self.admitted -= 1;
            self.slots.pop();
        }
        if stream.was_abandoned {
            self.cancellations.add(Instant::now());
        }
        if let Some(to_read) = socket::time_to_read(stream.bytes_sent) {
            let now = Instant::now();
            self.read_by =
                (self.read_by.max(now) + to_read).min(now + self.ingress.settings.stall_timeout);
        }
    }
}
