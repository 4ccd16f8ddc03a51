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
    Body, BodySource, Chunk, ClientHandle, Failure, Headers, Judge, Outcome, PathAndQuery, Peer,
    Request, Response, grpc, headers,
};
use crate::wire::deadline::StallTimer;
use crate::wire::framing::{self, Framing};
use crate::wire::send_state::SendState;
use crate::wire::{Downstream, Incoming, Sent};

/// Some clients report a reset of their unfinished upload as an error, and lose the answer. So for this long the
/// upload is read and dropped.
const MAX_DISCARD_TIME: Duration = Duration::from_secs(2);
/// A cancel at the call's own deadline is ordinary, unless the deadline is too near to be meant.
const MIN_DEADLINE: Duration = Duration::from_millis(5);

pub struct ClientStream {
    respond: SendResponse<Bytes>,
    shared: Arc<SharedStream>,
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
struct SharedStream(Mutex<StreamState>);

#[derive(Default)]
struct StreamState {
    interim: Vec<http::Response<()>>,
    may_be_silent: bool,
    upload: Option<Receiver>,
}

impl ClientHandle for SharedStream {
    fn send_interim(&self, status: StatusCode, headers: Headers) {
        self.0
            .lock()
            .interim
            .push(head_of(status, headers.to_map()));
    }

    fn allow_silence(&self) {
        self.0.lock().may_be_silent = true;
    }
}

impl ClientStream {
    pub(super) fn begin(
        head: Parts,
        upload: RecvStream,
        mut respond: SendResponse<Bytes>,
        peer: &Arc<Peer>,
        settings: &ListenSettings,
    ) -> (Self, Incoming) {
        let shared = Arc::<SharedStream>::default();
        let target = head
            .uri
            .path_and_query()
            .map_or("", |target| target.as_str());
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
                respond
                    .send_informational(head_of(StatusCode::CONTINUE, HeaderMap::new()))
                    .ok();
            }
            shared.0.lock().upload = Some(Receiver::new(upload, |_| Failure::ClientGone));
            let upload = Upload {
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
        let incoming = Incoming {
            request,
            flaw: framing.err(),
            protocol: "HTTP/2.0",
        };
        (stream, incoming)
    }

    /// Call it after the answer. A gRPC client expects the reset, and would never end its side.
    pub(super) async fn discard_upload(&mut self) {
        let unwanted = self.shared.0.lock().upload.take();
        if let Some(mut receiver) =
            unwanted.filter(|receiver| !receiver.has_ended() && !self.is_grpc)
        {
            let read_all =
                async { while let Ok(Some(_)) = poll_fn(|cx| receiver.poll(cx)).await {} };
            Box::pin(tokio::time::timeout(MAX_DISCARD_TIME, read_all))
                .await
                .ok();
        }
    }

    /// The work that must go on whatever the exchange is waiting for.
    fn poll_background(&mut self, cx: &mut Context<'_>) {
        let state = &mut *self.shared.0.lock();
        for head in state.interim.drain(..) {
            self.respond.send_informational(head).ok();
        }
        if let Some(upload) = &mut state.upload {
            upload.gather(cx);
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

/// Refuses what could not be passed on safely.
fn check(
    head: &Parts,
    target: &Result<PathAndQuery, Failure>,
    host: &Option<HeaderValue>,
) -> Result<(), Failure> {
    if !host
        .as_ref()
        .is_some_and(|host| headers::is_sound_host(host.as_bytes()))
    {
        return Err(Failure::BadHost);
    }
    let lengths = head.headers.get_all(header::CONTENT_LENGTH);
    if lengths.iter().count() > 1 {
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

impl Downstream for ClientStream {
    /// Passes on 1xx answers meanwhile.
    async fn unless_gone(&mut self, mut work: Pin<&mut impl Future<Output = Outcome>>) -> Outcome {
        let outcome = poll_fn(|cx| {
            let outcome = work.as_mut().poll(cx);
            self.poll_background(cx);
            match outcome {
                Poll::Pending => self
                    .respond
                    .poll_reset(cx)
                    .map(|_| Err(Failure::ClientGone)),
                outcome => outcome,
            }
        })
        .await;
        if matches!(outcome, Err(Failure::ClientGone)) {
            self.was_abandoned =
                !self.judge.deadline_has_passed() || self.started.elapsed() < MIN_DEADLINE;
        }
        outcome
    }

    async fn send(&mut self, method: &Method, mut response: Response) -> Sent {
        Framing::of_outgoing_response(&mut response, method, Framing::Unstated);
        let Response {
            status,
            headers,
            body,
        } = response;
        let status_in_head = self.is_grpc.then(|| grpc::status(&headers)).flatten();
        let mut map = headers.to_map();
        // The body may stream for long, and the head has been copied.
        drop(headers);
        map.entry(header::DATE).or_insert_with(get_cached_date);
        let stream = match self
            .respond
            .send_response(head_of(status, map), body.is_spent())
        {
            Ok(stream) if !body.is_spent() => stream,
            sent => {
                return Sent {
                    bytes: 0,
                    failure: sent.err().map(|_| Failure::ClientGone),
                    grpc_status: status_in_head,
                };
            }
        };
        let mut sender = Sender::new(stream, body);
        let mut stall_timer = StallTimer::new(self.stall_timeout);
        let failure = poll_fn(|cx| {
            let send_state = sender.run(cx);
            self.poll_background(cx);
            if send_state == SendState::AwaitingSocket && stall_timer.has_expired(sender.bytes, cx)
            {
                return Poll::Ready(Some(Failure::ClientTimeout));
            }
            send_state.ending()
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
        Sent {
            bytes: sender.bytes,
            failure,
            grpc_status: sender
                .grpc_status
                .filter(|_| self.is_grpc)
                .or(status_in_head),
        }
    }
}

struct Upload {
    shared: Arc<SharedStream>,
    stall_timer: StallTimer,
}

impl BodySource for Upload {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let StreamState {
            upload: Some(upload),
            may_be_silent,
            ..
        } = &mut *self.shared.0.lock()
        else {
            return Poll::Ready(Err(Failure::ClientGone));
        };
        let chunk = upload.poll(cx);
        if chunk.is_pending() && !*may_be_silent && self.stall_timer.has_expired(upload.pieces, cx)
        {
            return Poll::Ready(Err(Failure::ClientTimeout));
        }
        chunk
    }

    fn has_arrived(&self) -> bool {
        let state = self.shared.0.lock();
        state.upload.as_ref().is_none_or(Receiver::has_ended)
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        let trailers = self.shared.0.lock().upload.as_mut()?.trailers.take()?;
        framing::request_trailers(trailers)
    }
}
