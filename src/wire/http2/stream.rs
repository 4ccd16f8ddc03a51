//! One request of a client's HTTP/2 connection.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use parking_lot::Mutex;
use pingora::protocols::http::date::get_cached_date;

use super::body::{Receiver, Sender};
use crate::config::ListenSettings;
use crate::message::{
    Body, Chunk, ClientHandle, Failure, Headers, Judge, Outcome, PathAndQuery, Peer, Request, Response, Source, grpc,
    headers,
};
use crate::wire::deadline::StallTimer;
use crate::wire::flow::Flow;
use crate::wire::framing::{self, Framing};
use crate::wire::{Downstream, Incoming, Sent};

/// Some clients report a reset of their unfinished upload as an error, and lose the answer. So for this long the
/// upload is read and dropped.
const MAX_DISCARD_TIME: Duration = Duration::from_secs(2);
/// A cancel at the call's own deadline is ordinary, unless the deadline is too near to be meant.
const MIN_DEADLINE: Duration = Duration::from_millis(5);

pub struct Stream {
    respond: SendResponse<Bytes>,
    shared: Arc<Shared>,
    stall_timeout: Duration,
    is_grpc: bool,
    judge: Judge,
    started: Instant,
    pub(super) is_admitted: bool,
    /// The client cancelled it before its answer and before its deadline.
    pub(super) was_abandoned: bool,
    pub(super) bytes_sent: u64,
}

/// Between the stream and its request.
#[derive(Default)]
struct Shared(Mutex<State>);

#[derive(Default)]
struct State {
    interim: Vec<http::Response<()>>,
    may_be_silent: bool,
    /// The rest of a body that nothing reads any more.
    unwanted: Option<Receiver>,
}

impl ClientHandle for Shared {
    fn send_interim(&self, status: StatusCode, headers: Headers) {
        self.0.lock().interim.push(head_of(status, headers.to_map()));
    }

    fn allow_silence(&self) {
        self.0.lock().may_be_silent = true;
    }
}

impl Stream {
    pub(super) fn begin(
        head: Parts,
        upload: RecvStream,
        mut respond: SendResponse<Bytes>,
        peer: &Arc<Peer>,
        settings: &ListenSettings,
    ) -> (Self, Incoming) {
        let shared = Arc::<Shared>::default();
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        let target = PathAndQuery::of_request(&head.method, target);
        let host = host_of(&head);
        let framing = check(&head, &target, &host);
        let mut request = Request::with_host(
            peer.clone(),
            head.method,
            target.unwrap_or_else(|_| PathAndQuery::root()),
            host,
            end_to_end_headers(&head.headers),
        );
        request.ctx.is_grpc = headers::is_grpc(&request.headers);
        request.ctx.client = Some(shared.clone());
        let framing = framing.and_then(|()| Framing::of(&request.headers));
        if !upload.is_end_stream() {
            if head.headers.contains_key(header::EXPECT) {
                respond.send_informational(head_of(StatusCode::CONTINUE, HeaderMap::new())).ok();
            }
            let upload = Upload {
                receiver: Some(Receiver::new(upload)),
                shared: shared.clone(),
                stall_timer: StallTimer::new(settings.stall_timeout),
            };
            request.body = Body::stream(upload, framing.ok().and_then(Framing::length));
        }
        let stream = Self {
            respond,
            shared,
            stall_timeout: settings.stall_timeout,
            is_grpc: request.ctx.is_grpc,
            judge: Judge::of(&request),
            started: request.ctx.started,
            is_admitted: true,
            was_abandoned: false,
            bytes_sent: 0,
        };
        (stream, Incoming { request, flaw: framing.err(), protocol: "HTTP/2.0" })
    }

    /// Call it after the answer. A gRPC client expects the reset, and would never end its side.
    pub(super) async fn discard_upload(&mut self) {
        let unwanted = self.shared.0.lock().unwanted.take();
        if let Some(mut receiver) = unwanted.filter(|_| !self.is_grpc) {
            let read_all = async { while let Ok(Some(_)) = poll_fn(|cx| receiver.poll(cx)).await {} };
            Box::pin(tokio::time::timeout(MAX_DISCARD_TIME, read_all)).await.ok();
        }
    }

    fn send_interim(&mut self) {
        for head in std::mem::take(&mut self.shared.0.lock().interim) {
            self.respond.send_informational(head).ok();
        }
    }
}

/// `None` if `Host` and `:authority` disagree.
fn host_of(head: &Parts) -> Option<HeaderValue> {
    let mut lines = head.headers.get_all(header::HOST).iter();
    let line = lines.next();
    let host = match head.uri.authority() {
        Some(authority) => authority.as_str().parse().ok()?,
        None => line?.clone(),
    };
    (line.is_none_or(|line| line == host) && lines.next().is_none()).then_some(host)
}

fn check(head: &Parts, target: &Result<PathAndQuery, Failure>, host: &Option<HeaderValue>) -> Result<(), Failure> {
    if !host.as_ref().is_some_and(|host| headers::is_sound_host(host.as_bytes())) {
        return Err(Failure::BadHost);
    }
    if head.headers.get_all(header::CONTENT_LENGTH).iter().nth(1).is_some() {
        return Err(Failure::AmbiguousFraming);
    }
    if head.method == Method::CONNECT {
        return Err(Failure::MethodNotAllowed);
    }
    target.as_ref().map(|_| ()).map_err(|failure| *failure)
}

fn end_to_end_headers(map: &HeaderMap) -> Headers {
    let is_kept = |name| ![header::HOST, header::EXPECT, header::COOKIE].contains(name);
    let mut headers: Headers = map.iter().filter(|(name, _)| is_kept(name)).collect();
    // HTTP/2 may split cookies into lines, which HTTP/1 servers do not expect.
    headers.append_joined(header::COOKIE, map.get_all(header::COOKIE), "; ");
    framing::remove_hop_by_hop(&mut headers);
    headers
}

fn head_of(status: StatusCode, headers: HeaderMap) -> http::Response<()> {
    let mut head = http::Response::new(());
    *head.status_mut() = status;
    *head.headers_mut() = headers;
    head
}

impl Downstream for Stream {
    /// Passes on 1xx answers meanwhile.
    async fn unless_gone(&mut self, mut work: Pin<&mut impl Future<Output = Outcome>>) -> Outcome {
        let outcome = poll_fn(|cx| {
            let outcome = work.as_mut().poll(cx);
            self.send_interim();
            match outcome {
                Poll::Pending => self.respond.poll_reset(cx).map(|_| Err(Failure::ClientGone)),
                outcome => outcome,
            }
        })
        .await;
        if matches!(outcome, Err(Failure::ClientGone)) {
            self.was_abandoned = !self.judge.deadline_has_passed() || self.started.elapsed() < MIN_DEADLINE;
        }
        outcome
    }

    async fn send(&mut self, method: &Method, mut response: Response) -> Sent {
        Framing::of_outgoing_response(&mut response, method, Framing::Unstated);
        let Response { status, headers, body } = response;
        let mut map = headers.to_map();
        map.entry(header::DATE).or_insert_with(get_cached_date);
        let stream = match self.respond.send_response(head_of(status, map), body.is_spent()) {
            Ok(stream) if !body.is_spent() => stream,
            sent => return Sent { bytes: 0, failure: sent.err().map(|_| Failure::ClientGone) },
        };
        let mut sender = Sender::new(stream, body);
        let mut stall_timer = StallTimer::new(self.stall_timeout);
        let failure = poll_fn(|cx| match sender.run(cx) {
            Flow::AwaitingSocket if stall_timer.has_expired(sender.bytes, cx) => {
                Poll::Ready(Some(Failure::ClientTimeout))
            }
            flow => flow.ending(),
        })
        .await;
        match failure {
            // A reset would reach a gRPC client as INTERNAL, whatever had happened.
            Some(failure) if self.is_grpc && failure.is_upstream_fault() => {
                sender.end_with(&grpc::status_fields(self.judge.attribute(failure)));
            }
            Some(_) => sender.reset(),
            None => {}
        }
        self.bytes_sent = sender.bytes;
        Sent { bytes: sender.bytes, failure }
    }
}

struct Upload {
    /// Handed back to the stream when this is dropped.
    receiver: Option<Receiver>,
    shared: Arc<Shared>,
    stall_timer: StallTimer,
}

impl Source for Upload {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let Some(receiver) = &mut self.receiver else { return Poll::Ready(Ok(None)) };
        let chunk = receiver.poll(cx).map_err(|_| Failure::ClientGone);
        if chunk.is_pending()
            && !self.shared.0.lock().may_be_silent
            && self.stall_timer.has_expired(receiver.pieces, cx)
        {
            return Poll::Ready(Err(Failure::ClientTimeout));
        }
        chunk
    }

    fn has_arrived(&self) -> bool {
        self.receiver.as_ref().is_none_or(Receiver::has_ended)
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.receiver.as_mut()?.trailers.take().and_then(framing::request_trailers)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.shared.0.lock().unwanted = self.receiver.take().filter(|receiver| !receiver.has_ended());
    }
}
