//! Calls to upstreams over HTTP/2. A worker's calls to one origin share its connections.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use ahash::AHashMap;
use bytes::Bytes;
use h2::Reason;
use h2::client::SendRequest;
use http::uri::{Scheme, Uri};
use http::{HeaderMap, HeaderValue, header};

use super::body::{Receiver, Sender};
use super::{CONNECTION_WINDOW, MOST_STREAMS, STREAM_WINDOW};
use crate::message::{Body, Chunk, Delivery, Failure, Outcome, Replay, Request, Resend, Response, Source};
use crate::wire::Dial;
use crate::wire::deadline::{Deadline, Stall};
use crate::wire::dial::Protocol;
use crate::wire::framing::Framing;
use crate::wire::pump::Flow;

const MOST_IDLE_SWEEPS: u8 = 30;
/// A request that an upstream turned away unread is sent again, if no more than this of its body has gone.
const LARGEST_RESENT_BODY: usize = 64 << 10;
const MOST_SENDINGS: usize = 3;

#[derive(Clone)]
struct Link {
    requests: SendRequest<Bytes>,
    /// Each call under way holds a clone.
    calls: Arc<()>,
    idle_sweeps: u8,
}

thread_local! {
    static LINKS: RefCell<AHashMap<u64, Vec<Link>>> = RefCell::default();
}

impl Link {
    fn is_open(&mut self) -> bool {
        !matches!(self.requests.poll_ready(&mut Context::from_waker(std::task::Waker::noop())), Poll::Ready(Err(_)))
    }

    fn with_room(pool: u64) -> Option<Self> {
        LINKS.with_borrow_mut(|pools| {
            let links = pools.get_mut(&pool)?;
            links.retain_mut(Self::is_open);
            let has_room = |link: &&mut Self| {
                Arc::strong_count(&link.calls) <= link.requests.current_max_send_streams().min(MOST_STREAMS as usize)
            };
            let link = links.iter_mut().find(has_room)?;
            link.idle_sweeps = 0;
            Some(link.clone())
        })
    }

    async fn open(dial: Dial<'_>, protocol: Protocol) -> Result<Self, Failure> {
        let (pool, mut options) = (dial.pool(), h2::client::Builder::new());
        options.enable_push(false).initial_max_send_streams(MOST_STREAMS as usize).max_header_list_size(128 << 10);
        options
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buffer_size(STREAM_WINDOW as usize);
        let (requests, connection) =
            options.handshake(dial.connect(protocol).await?).await.map_err(|_| Failure::UpstreamBroke)?;
        tokio::spawn(connection);
        let link = Self { requests, calls: Arc::default(), idle_sweeps: 0 };
        LINKS.with_borrow_mut(|pools| pools.entry(pool).or_default().push(link.clone()));
        Ok(link)
    }

    /// Takes it out of the pool. Its other calls go on.
    fn retire(&self, pool: u64) {
        LINKS.with_borrow_mut(|pools| {
            pools.get_mut(&pool).map(|links| links.retain(|link| !Arc::ptr_eq(&link.calls, &self.calls)))
        });
    }
}

/// Closes this thread's connections that have been idle for too long. Call it once a second.
pub fn sweep() {
    LINKS.with_borrow_mut(|pools| {
        pools.retain(|_, links| {
            links.retain_mut(|link| {
                link.idle_sweeps = if Arc::strong_count(&link.calls) == 1 { link.idle_sweeps + 1 } else { 0 };
                link.idle_sweeps <= MOST_IDLE_SWEEPS && link.is_open()
            });
            !links.is_empty()
        });
    });
}

/// Sends the request, which must have its `Host`. Unless the route `is_set_up` for HTTP/2, any client could have asked
/// for it, so it is no fault of an upstream that has never spoken it to fail.
pub async fn send(dial: Dial<'_>, request: &mut Request, is_set_up: bool) -> Outcome {
    if is_set_up || dial.origin.has_spoken_http2.load(Ordering::Relaxed) {
        return send_until_taken(dial, request, Protocol::Http2).await;
    }
    let outcome = Box::pin(send_until_taken(dial, request, Protocol::Http2OnTrial)).await;
    dial.origin.has_spoken_http2.fetch_or(outcome.is_ok(), Ordering::Relaxed);
    outcome.map_err(|failure| {
        if matches!(failure, Failure::UpstreamBroke | Failure::UpstreamTimeout) { Failure::NotGrpc } else { failure }
    })
}

async fn send_until_taken(dial: Dial<'_>, request: &mut Request, protocol: Protocol) -> Outcome {
    let replay = Replay::record(request, LARGEST_RESENT_BODY);
    for _ in 0..MOST_SENDINGS {
        let mut link = match Link::with_room(dial.pool()) {
            Some(link) => link,
            None => Box::pin(Link::open(dial, protocol)).await?,
        };
        match call(&mut link, dial, request).await {
            Ok(Some(response)) => return Ok(response),
            // A connection that has died in silence looks like a slow upstream.
            Err(Failure::UpstreamTimeout) => {
                link.retire(dial.pool());
                return Err(Failure::UpstreamTimeout);
            }
            Err(failure) => return Err(failure),
            Ok(None) if replay.rewind_for(Resend::NewConnection, Delivery::NotTaken, request) => {
                link.retire(dial.pool())
            }
            Ok(None) => break,
        }
    }
    Err(Failure::UpstreamBroke)
}

fn take_head(dial: Dial<'_>, request: &mut Request) -> Option<http::Request<()>> {
    let mut lines = std::mem::take(&mut request.headers);
    let scheme = if dial.origin.tls_name.is_some() { Scheme::HTTPS } else { Scheme::HTTP };
    let uri = Uri::builder()
        .scheme(scheme)
        .authority(lines.remove(header::HOST)?.as_bytes())
        .path_and_query(request.uri.clone());
    Framing::state_request(&mut lines, &request.body, Framing::Unstated);
    lines.extend(request.ctx.is_grpc.then_some((header::TE, HeaderValue::from_static("trailers"))));
    let mut head = http::Request::new(());
    (*head.method_mut(), *head.uri_mut(), *head.headers_mut()) = (request.method.clone(), uri.build().ok()?, lines);
    Some(head)
}

/// `None` when the upstream has certainly not acted on the request.
async fn call(link: &mut Link, dial: Dial<'_>, request: &mut Request) -> Result<Option<Response>, Failure> {
    let (head, body) = (take_head(dial, request).ok_or(Failure::BadHost)?, std::mem::take(&mut request.body));
    let Ok((mut answer, stream)) = link.requests.send_request(head, body.is_ended()) else { return Ok(None) };
    let flow = if body.is_ended() { Flow::Finished } else { Flow::AwaitingSocket };
    let (mut upload, mut deadline, mut stall) =
        (Upload { sender: Sender::new(stream, body), flow }, Deadline::default(), Stall::default());
    let answer = poll_fn(|cx| {
        upload.run(cx)?;
        if let Poll::Ready(answer) = Pin::new(&mut answer).poll(cx) {
            return Poll::Ready(Ok(answer));
        }
        let progress = upload.sender.bytes + u64::from(upload.flow == Flow::Finished);
        let is_late = upload.flow != Flow::AwaitingBody
            && dial.timeouts.response.is_some_and(|timeout| deadline.has_passed(stall.began(progress) + timeout, cx));
        if is_late { Poll::Ready(Err(Failure::UpstreamTimeout)) } else { Poll::Pending }
    });
    let (mut head, stream) = match answer.await? {
        Ok(answer) => answer.into_parts(),
        Err(error)
            if error.is_remote()
                && error.reason()
                    == Some(if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM }) =>
        {
            return Ok(None);
        }
        Err(_) => return Err(Failure::UpstreamBroke),
    };
    let framing = Framing::take(&mut head.headers).map_err(|_| Failure::UpstreamBroke)?;
    let body = match stream.is_end_stream() {
        true => Body::default(),
        false => Body::stream(
            Download {
                receiver: Receiver::new(stream, Failure::UpstreamBroke, None),
                upload,
                _call: link.calls.clone(),
            },
            framing.length(),
        ),
    };
    Ok(Some(Response { status: head.status, headers: head.headers, body }))
}

struct Upload {
    sender: Sender,
    flow: Flow,
}

impl Upload {
    fn run(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.flow.upload(|| self.sender.run(cx))
    }
}

/// The response body. It owns the upload, which may not have finished.
struct Download {
    receiver: Receiver,
    upload: Upload,
    _call: Arc<()>,
}

impl Source for Download {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        self.upload.run(cx)?;
        self.receiver.poll_chunk(cx)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.upload.run(cx).ok();
    }

    fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.receiver.take_trailers()
    }
}
