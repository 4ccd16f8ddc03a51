//! A client's HTTP/1 connection: requests in, responses out.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::{Method, StatusCode};
use parking_lot::Mutex;

use super::decoder::Decoder;
use super::encoder::{self, Persistence};
use super::head::RequestHead;
use super::reader::{self, HeadReader, ReadError};
use super::upload::{SharedSocket, SocketState, Upload};
use super::writer::MessageWriter;
use crate::message::{Body, Failure, Outcome, Peer, Request, Response};
use crate::wire::deadline::{Deadline, Stall};
use crate::wire::framing::Framing;
use crate::wire::send_state::SendState;
use crate::wire::socket::{self, End, Socket};
use crate::wire::write_buffer::WriteBuffer;
use crate::wire::{Accepted, Downstream, Incoming, Ingress, Sent};

/// For a client that may still be sending to read its answer.
const SHORT_LINGER: Duration = Duration::from_secs(2);

pub struct ClientConnection<'a> {
    shared: Arc<SharedSocket>,
    peer: Arc<Peer>,
    ingress: &'a Ingress,
    deadline: Deadline,
    is_http_11: bool,
    /// Whether another request may follow the present one.
    keeps_alive: bool,
    /// How long to go on reading before the close.
    linger: Option<Duration>,
}

impl<'a> ClientConnection<'a> {
    pub fn new(accepted: Accepted<'a>) -> Self {
        let Accepted {
            socket,
            peer,
            ingress,
            deadline,
        } = accepted;
        let shared = Arc::new(SharedSocket(Mutex::new(SocketState::new(socket))));
        Self {
            shared,
            peer,
            ingress,
            deadline,
            is_http_11: true,
            keeps_alive: true,
            linger: None,
        }
    }

    /// `None` when the connection has ended or has been idle for too long.
    pub async fn next_request(&mut self) -> Option<Incoming> {
        if !self.keeps_alive {
            return None;
        }
        let mut reader = HeadReader::default();
        let mut stall = Stall::default();
        poll_fn(|cx| self.poll_request(&mut reader, &mut stall, cx)).await
    }

    fn poll_request(
        &mut self,
        reader: &mut HeadReader,
        stall: &mut Stall,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Incoming>> {
        let max_size = self.ingress.settings.max_head_size;
        let read = reader.poll(
            &mut self.shared.0.lock().socket,
            max_size,
            RequestHead::parse,
            cx,
        );
        let head = match read {
            Poll::Ready(Ok((head, _))) => head,
            Poll::Ready(Err(ReadError::Malformed(flaw))) => RequestHead::unreadable(flaw),
            Poll::Ready(Err(ReadError::Cut)) => return Poll::Ready(None),
            Poll::Pending => {
                let has_begun = reader.has_begun();
                let until = stall.began(has_begun.into()) + self.ingress.head_timeout(has_begun);
                if !self.deadline.has_passed(until, cx) {
                    return Poll::Pending;
                }
                if !has_begun {
                    return Poll::Ready(None);
                }
                RequestHead::unreadable(Failure::ClientTimeout)
            }
        };
        Poll::Ready(Some(self.begin_request(head)))
    }

    fn begin_request(&mut self, head: RequestHead) -> Incoming {
        self.is_http_11 = head.is_http_11;
        self.keeps_alive = head.keeps_alive;
        let mut request = Request::with_host(
            self.peer.clone(),
            head.method,
            head.target,
            head.host,
            head.headers,
        );
        request.ctx.client = Some(self.shared.clone());

        let state = &mut *self.shared.0.lock();
        state.takes_interim = head.is_http_11;
        state.owes_continue = head.expects_continue;
        state.is_broken = head.flaw.is_some();
        state.decoder = Decoder::new(head.framing);
        state.has_reader = false;
        if head.flaw.is_none() && head.wants_websocket {
            let upload = Upload::new(self.shared.clone(), state.request_number, None);
            request.ctx.tunnel = Some(Box::new(Body::stream(upload, None)));
        } else if head.flaw.is_none() && !state.decoder.is_done() {
            request.body = self.body(state, head.framing);
        }
        let protocol = if head.is_http_11 {
            "HTTP/1.1"
        } else {
            "HTTP/1.0"
        };
        Incoming {
            request,
            flaw: head.flaw,
            protocol,
        }
    }

    fn body(&self, state: &mut SocketState, framing: Framing) -> Body {
        let has_arrived = framing
            .length()
            .is_some_and(|length| length <= state.socket.read_buffer.unread().len() as u64);
        if has_arrived
            && let Ok(Some(whole)) = reader::take_arrived(&mut state.socket, &mut state.decoder)
        {
            return whole.into();
        }
        state.has_reader = true;
        let upload = Upload::new(
            self.shared.clone(),
            state.request_number,
            Some(self.ingress.settings.stall_timeout),
        );
        Body::stream(upload, framing.length())
    }

    /// A client that closes its sending side looks just like one that has left.
    fn is_gone(&self, socket: &mut Socket, cx: &mut Context<'_>) -> bool {
        match socket.watch_for_end(cx) {
            Some(End::Closed) => !self.ingress.settings.allows_half_close,
            Some(End::Broken) => true,
            None => false,
        }
    }

    /// The head says so if the connection is known to end with this answer.
    fn write_head(&mut self, response: &Response, framing: Framing) -> WriteBuffer {
        let state = &mut *self.shared.0.lock();
        let mut write_buffer = std::mem::take(&mut state.interim);
        state.takes_interim = false;
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            self.keeps_alive = false;
            state.decoder = Decoder::new(Framing::Unstated);
            encoder::write_interim(&mut write_buffer, response.status, &response.headers);
            return write_buffer;
        }
        self.keeps_alive &= framing != Framing::Unstated && !self.ingress.is_draining();
        self.keeps_alive &= !state.is_broken && (state.has_reader || state.discard_body());
        let persistence = if self.keeps_alive {
            Persistence::KeepAlive
        } else {
            Persistence::Close
        };
        encoder::write_response(
            &mut write_buffer,
            response.status,
            &response.headers,
            framing,
            persistence,
        );
        write_buffer
    }

    fn end_request(&mut self, is_tunnel: bool, bytes_sent: u64) {
        let state = &mut *self.shared.0.lock();
        state.request_number += 1;
        let is_at_next_request = !is_tunnel && state.discard_body();
        self.keeps_alive &= is_at_next_request;
        if self.keeps_alive {
            return;
        }
        state.socket.notify_close();
        let may_be_sending = !is_at_next_request
            || !state.socket.read_buffer.is_empty()
            || self.ingress.is_draining();
        let stall_timeout = self.ingress.settings.stall_timeout;
        self.linger = match socket::time_to_read(bytes_sent) {
            _ if is_tunnel => Some(stall_timeout),
            Some(to_read) => Some(to_read.min(stall_timeout) + SHORT_LINGER),
            None => may_be_sending.then_some(SHORT_LINGER),
        };
    }

    pub async fn close(mut self) {
        let Some(linger) = self.linger else { return };
        let until = Instant::now() + linger;
        poll_fn(|cx| {
            if self.deadline.has_passed(until, cx) {
                return Poll::Ready(());
            }
            self.shared.0.lock().socket.poll_linger(cx)
        })
        .await;
    }
}

impl Downstream for ClientConnection<'_> {
    /// Passes on 1xx answers meanwhile.
    async fn unless_gone(&mut self, mut work: Pin<&mut impl Future<Output = Outcome>>) -> Outcome {
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                // Nothing is sent to a client that has gone, so nothing may follow either.
                self.keeps_alive &= !matches!(outcome, Err(Failure::ClientGone));
                return Poll::Ready(outcome);
            }
            let SocketState {
                socket, interim, ..
            } = &mut *self.shared.0.lock();
            let has_interim = interim.total_sent > 0 || interim.backlog() > 0;
            let has_failed = has_interim
                && matches!(
                    interim.poll_send(&mut socket.transport, cx),
                    Poll::Ready(Err(_))
                );
            if has_failed || self.is_gone(socket, cx) {
                self.keeps_alive = false;
                return Poll::Ready(Err(Failure::ClientGone));
            }
            Poll::Pending
        })
        .await
    }

    async fn send(&mut self, method: &Method, mut response: Response) -> Sent {
        let unknown = if self.is_http_11 {
            Framing::Chunked
        } else {
            Framing::Unstated
        };
        let framing = Framing::of_outgoing_response(&mut response, method, unknown);
        let write_buffer = self.write_head(&response, framing);
        // In a tunnel the upload sees the close, after the last bytes.
        let is_tunnel = response.status == StatusCode::SWITCHING_PROTOCOLS;
        // The body may stream for long, and the head has been copied.
        drop(response.headers);
        let mut writer = MessageWriter::new(write_buffer, response.body, framing);
        let mut stall = Stall::default();
        let failure = poll_fn(|cx| {
            let send_state = writer.run(
                |write_buffer, cx| {
                    write_buffer.poll_send(&mut self.shared.0.lock().socket.transport, cx)
                },
                cx,
            );
            match send_state {
                SendState::AwaitingBody
                    if !is_tunnel && self.is_gone(&mut self.shared.0.lock().socket, cx) =>
                {
                    Poll::Ready(Some(Failure::ClientGone))
                }
                SendState::AwaitingSocket => {
                    let until =
                        stall.began(writer.progress()) + self.ingress.settings.stall_timeout;
                    let is_late = self.deadline.has_passed(until, cx);
                    if is_late {
                        Poll::Ready(Some(Failure::ClientTimeout))
                    } else {
                        Poll::Pending
                    }
                }
                send_state => send_state.ending(),
            }
        })
        .await;
        if failure.is_none() {
            self.end_request(is_tunnel, writer.bytes);
        } else {
            self.keeps_alive = false;
            if framing == Framing::Unstated {
                self.shared.0.lock().socket.transport.reset_on_close();
            }
        }
        Sent {
            bytes: writer.bytes,
            failure,
            grpc_status: None,
        }
    }
}
