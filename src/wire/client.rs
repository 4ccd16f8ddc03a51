//! A client's HTTP/1 connection: requests in, responses out.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use parking_lot::Mutex;
use pingora::http::RequestHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::authority::{RawTargetAuthority, is_http_family_scheme, raw_target_authority};
use pingora::protocols::http::v1::server::HttpSession;

use super::deadline::{Deadline, Stall};
use super::framing::{self, Framing, raw_head_has_length};
use super::pump::{Flow, Framer, Pump};
use super::socket::{Socket, write_now};
use super::upload::{Turn, TurnState, Upload};
use super::{Downstream, Drain, Incoming, Sent, Transport};
use crate::config::ListenSettings;
use crate::message::{Body, Failure, Outcome, Peer, Request, Response, headers};

/// While draining, a client that has just been answered gets this long to ask again and be told to close.
const IDLE_WHILE_DRAINING: Duration = Duration::from_millis(300);
const LONGEST_LINGER: Duration = Duration::from_secs(2);

pub struct Client<'a> {
    pub(super) socket: Socket,
    pub(super) peer: Arc<Peer>,
    pub(super) settings: &'a ListenSettings,
    pub(super) drain: &'a Drain,
    pub(super) deadline: Deadline,
    /// The stream for the next session and the pipelined bytes, unless the connection is to be closed.
    next: Option<(Stream, Option<BytesMut>)>,
    turn: Option<Arc<Turn>>,
    /// The client may still be sending.
    should_linger: bool,
}

impl<'a> Client<'a> {
    pub fn new(
        stream: Transport,
        address: std::net::SocketAddr,
        settings: &'a ListenSettings,
        drain: &'a Drain,
    ) -> Self {
        let peer = Arc::new(Peer::new(address, matches!(stream, Transport::Right(_))));
        let socket = Socket::new(stream);
        let next = Some((socket.for_session(), None));
        Self { socket, peer, settings, drain, deadline: Deadline::default(), next, turn: None, should_linger: false }
    }

    fn patience(&self, has_begun: bool) -> Duration {
        match (has_begun, self.drain.closes_idle()) {
            (true, _) => self.settings.header_timeout,
            (false, true) => IDLE_WHILE_DRAINING,
            (false, false) => self.settings.idle_timeout,
        }
    }

    /// Waits for the first bytes, which say whether the client speaks HTTP/2. `None` if none come.
    pub async fn speaks_http2(&mut self) -> Option<bool> {
        let since = Instant::now();
        poll_fn(|cx| {
            let (has_closed, until) = (self.socket.has_closed(cx), since + self.patience(false));
            let verdict = self.socket.starts_with(b"PRI ").map(|is_preface| is_preface && self.settings.takes_http2);
            if verdict.is_some() || has_closed || self.deadline.has_passed(until, cx) {
                Poll::Ready(verdict)
            } else {
                Poll::Pending
            }
        })
        .await
    }

    /// `None` when the connection has ended or has been idle for too long.
    pub async fn next_request(&mut self) -> Option<Incoming> {
        let (stream, pipelined) = self.next.take()?;
        self.socket.begin(self.settings.max_head_size, pipelined.as_ref().map_or(0, BytesMut::len));
        let mut session = HttpSession::new(stream);
        session.set_read_timeout(None);
        session.set_pipelining_enabled(true);
        session.set_close_on_response_before_downstream_finish(false);
        if let Some(pipelined) = pipelined {
            session.set_pipelined_prefix(pipelined);
        }
        let read = self.read_head(&mut session).await?;
        let taken = self.socket.end_head();
        let mut state =
            TurnState { session: None, is_http_11: true, owes_continue: false, has_reader: false, is_broken: false };
        let (mut request, framing) = match read {
            Ok(()) => self.take_head(&mut session, taken, &mut state),
            Err(flaw) => (
                Request::new(self.peer.clone(), Method::GET, PathAndQuery::from_static("/"), HeaderMap::new()),
                Err(flaw),
            ),
        };
        (state.session, state.is_broken) = (Some(session), framing.is_err());
        let protocol = if state.is_http_11 { "HTTP/1.1" } else { "HTTP/1.0" };
        let turn = self.turn.insert(Arc::new(Turn(Mutex::new(state))));
        if let Ok(framing @ (Framing::Chunked | Framing::Length(1..))) = framing {
            request.body = Body::stream(Upload::new(turn.clone(), Some(self.settings.stall_timeout)), framing.length());
        } else if let Some(tunnel) = &mut request.ctx.tunnel {
            **tunnel = Body::stream(Upload::new(turn.clone(), None), None);
        }
        request.ctx.interim = Some(turn.clone());
        Some(Incoming { request, flaw: framing.err(), protocol })
    }

    async fn read_head(&mut self, session: &mut HttpSession) -> Option<Result<(), Failure>> {
        let mut read = pin!(session.read_request());
        let mut stall = Stall::default();
        poll_fn(|cx| {
            let Poll::Ready(result) = read.as_mut().poll(cx) else {
                let has_begun = self.socket.head_bytes() > 0;
                let patience = self.patience(has_begun);
                let is_late = self.deadline.has_passed(stall.began(has_begun.into()) + patience, cx);
                return if is_late {
                    Poll::Ready(has_begun.then_some(Err(Failure::ClientTimeout)))
                } else {
                    Poll::Pending
                };
            };
            let cap = self.settings.max_head_size;
            Poll::Ready(match result {
                Ok(size) => size.map(|size| if size > cap { Err(Failure::HeadTooLarge) } else { Ok(()) }),
                Err(error) => match error.etype() {
                    pingora::ErrorType::ReadError if self.socket.head_bytes() >= cap => {
                        Some(Err(Failure::HeadTooLarge))
                    }
                    pingora::ErrorType::ReadError | pingora::ErrorType::ConnectionClosed => None,
                    _ if error.root_cause().downcast_ref() == Some(&httparse::Error::TooManyHeaders) => {
                        Some(Err(Failure::HeadTooLarge))
                    }
                    _ => Some(Err(Failure::MalformedRequest)),
                },
            })
        })
        .await
    }

    /// Moves the head out of the session and checks what Pingora lets through.
    fn take_head(
        &self,
        session: &mut HttpSession,
        taken: Option<HeaderMap>,
        state: &mut TurnState,
    ) -> (Request, Result<Framing, Failure>) {
        // The body reader starts lazily, from the head. Left until later, it would take the body for the next request.
        session.is_body_done();
        let mut stub = http::Request::new(()).into_parts().0;
        (stub.method, stub.version) = (session.req_header().method.clone(), session.req_header().version);
        let wants_websocket = stub.method == Method::GET
            && stub.version == Version::HTTP_11
            && framing::names_websocket(&session.req_header().headers)
            && session.is_body_done();
        if wants_websocket {
            framing::write_upgrade(&mut stub.headers);
        }
        let head = std::mem::replace(session.req_header_mut(), RequestHeader::from(stub));
        let target_host = check_target(&head);
        let mut head = http::request::Parts::from(head);
        if let Some(taken) = taken {
            let seen = std::mem::replace(&mut head.headers, taken);
            head.headers.extend(seen);
        }
        state.is_http_11 = head.version == Version::HTTP_11;
        let uri = head.uri.into_parts().path_and_query.unwrap_or_else(|| PathAndQuery::from_static("/"));
        let mut request = Request::new(self.peer.clone(), head.method, uri, head.headers);
        let framing = target_host.and_then(|target_host| {
            request.ctx.host = request.ctx.host.take().or(target_host);
            match &request.ctx.host {
                Some(host) if !is_sound_host(host.as_bytes()) => return Err(Failure::BadHost),
                None if state.is_http_11 => return Err(Failure::BadHost),
                _ => {}
            }
            if let Some(expectation) = request.headers.remove(header::EXPECT).filter(|_| state.is_http_11) {
                if !expectation.as_bytes().eq_ignore_ascii_case(b"100-continue") {
                    return Err(Failure::ExpectationFailed);
                }
                state.owes_continue = true;
            }
            match Framing::take(&mut request.headers)? {
                Framing::Chunked if raw_head_has_length(&session.get_headers_raw_bytes()) => {
                    Err(Failure::AmbiguousFraming)
                }
                framing => Ok(framing),
            }
        });
        if wants_websocket {
            framing::write_upgrade(&mut request.headers);
            request.ctx.tunnel = Some(Box::default());
        }
        (request, framing)
    }

    fn end_turn(&mut self, turn: &Turn) {
        let state = &mut *turn.0.lock();
        let is_in_step = state.discard_body();
        let session = state.session.take().filter(|_| is_in_step);
        self.next = session.and_then(|session| write_now(session.reuse())?).map(|reusable| reusable.into_parts());
        self.should_linger = !is_in_step || (self.next.is_none() && self.drain.is_on());
    }

    pub async fn close(mut self) {
        if self.should_linger {
            let until = Instant::now() + LONGEST_LINGER;
            poll_fn(
                |cx| if self.deadline.has_passed(until, cx) { Poll::Ready(()) } else { self.socket.poll_linger(cx) },
            )
            .await;
        }
    }
}

impl Downstream for Client<'_> {
    /// Passes on 1xx answers meanwhile.
    async fn unless_gone(&mut self, mut work: Pin<&mut impl Future<Output = Outcome>>) -> Outcome {
        poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending if matches!(self.socket.poll_send(cx), Poll::Ready(Err(_))) || self.socket.has_closed(cx) => {
                Poll::Ready(Err(Failure::ClientGone))
            }
            outcome => outcome,
        })
        .await
    }

    async fn send(&mut self, method: &Method, mut response: Response) -> Sent {
        let Some(turn) = self.turn.take() else { return Sent { bytes: 0, failure: Some(Failure::ClientGone) } };
        let framing = Framing::settle(&mut response, method, turn.0.lock().is_http_11);
        let Response { status, headers, body } = response;
        // In a tunnel the upload sees the close, after the last bytes.
        let is_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
        turn.0.lock().write_final_head(status, headers, self.drain.is_on());
        let (mut pump, mut stall) = (Pump::new(body), Stall::default());
        let failure = poll_fn(|cx| {
            let mut frame =
                |chunk: Option<&[u8]>| turn.0.lock().session.as_mut().is_some_and(|session| session.frame(chunk));
            match pump.run(&mut frame, &self.socket, cx) {
                Flow::AwaitingBody if !is_tunnel && self.socket.has_closed(cx) => {
                    Poll::Ready(Some(Failure::ClientGone))
                }
                Flow::AwaitingSocket
                    if self
                        .deadline
                        .has_passed(stall.began(self.socket.progress()) + self.settings.stall_timeout, cx) =>
                {
                    Poll::Ready(Some(Failure::ClientTimeout))
                }
                flow => flow.ending(),
            }
        })
        .await;
        match failure {
            None => {
                self.end_turn(&turn);
                if self.next.is_none() {
                    self.socket.notify_close();
                }
            }
            Some(_) if framing == Some(Framing::Unstated) => self.socket.reset_on_close(),
            Some(_) => {}
        }
        Sent { bytes: pump.bytes, failure }
    }
}

/// Refuses targets that Pingora would read as another path. Returns the host of one in absolute form.
fn check_target(head: &RequestHeader) -> Result<Option<HeaderValue>, Failure> {
    if head.method == Method::CONNECT {
        return Err(Failure::MethodNotAllowed);
    }
    match head.raw_path() {
        _ if !head.raw_path_is_utf8() => Err(Failure::BadPath),
        [b'/', ..] => Ok(None),
        target => match raw_target_authority(target) {
            RawTargetAuthority::Absolute { scheme, authority, .. } if is_http_family_scheme(scheme) => {
                Ok(HeaderValue::from_bytes(authority).ok())
            }
            _ => Err(Failure::BadPath),
        },
    }
}

/// A name or an address, and perhaps a port. Anything else could let one host pose as another.
pub(super) fn is_sound_host(host: &[u8]) -> bool {
    let (name, _) = headers::split_port(str::from_utf8(host).unwrap_or_default());
    match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'))
        }
    }
}
