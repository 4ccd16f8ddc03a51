//! One HTTP/2 call to an upstream, with the upload and the download running at once.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Duration;

use h2::client::ResponseFuture;
use h2::{Reason, RecvStream};
use http::uri::{Scheme, Uri};
use http::{HeaderValue, StatusCode, header};

use super::body::{Receiver, Sender};
use super::pool::Connection;
use crate::message::{
    Body, BodyCopy, BodySource, Chunk, ClientHandle, Delivery, Failure, FailureCause, Headers,
    Outcome, Request, Resend, Response, grpc, may_resend,
};
use crate::wire::Dial;
use crate::wire::deadline::StallTimer;
use crate::wire::dial::UpstreamProtocol;
use crate::wire::framing::{self, Framing};
use crate::wire::send_state::SendState;

/// A request that an upstream turned away unread is sent again, if no more than this of its body has gone.
const MAX_RESENT_BODY: usize = 1 << 20;
/// An upstream that takes only a few calls on each connection turns most of them away more than once.
const MAX_ATTEMPTS: usize = 16;

/// Sends the request, which must have its `Host`. Unless the route `is_configured` for HTTP/2, any client could have asked
/// for it, so it is no fault of an upstream that has never spoken it to fail.
pub async fn send(dial: Dial<'_>, request: &mut Request, is_configured: bool) -> Outcome {
    let speaks_http2 = || dial.origin.speaks_http2.load(Ordering::Relaxed);
    let protocol = if is_configured || speaks_http2() {
        UpstreamProtocol::Http2
    } else {
        UpstreamProtocol::Http2Unconfirmed
    };
    send_until_taken(dial, request, protocol)
        .await
        .map_err(|failure| match failure {
            Failure::UpstreamBroke(_) | Failure::UpstreamTimeout
                if !is_configured && !speaks_http2() =>
            {
                Failure::NotGrpc
            }
            failure => failure,
        })
}

async fn send_until_taken(
    dial: Dial<'_>,
    request: &mut Request,
    protocol: UpstreamProtocol,
) -> Outcome {
    let refused = Failure::UpstreamBroke(FailureCause::StreamRefused);
    let copy = BodyCopy::record(&mut request.body, MAX_RESENT_BODY);
    for _ in 0..MAX_ATTEMPTS {
        let mut connection = Connection::to(dial, protocol).await?;
        if !dial.keeps_connection {
            connection.retire();
        }
        match call(&mut connection, dial, request).await {
            Ok(Some((head, upload))) => return into_response(head, upload, connection),
            // A connection that has died in silence looks like a slow upstream.
            Err(Failure::UpstreamTimeout) => {
                connection.retire();
                return Err(Failure::UpstreamTimeout);
            }
            Err(failure) => return Err(failure),
            Ok(None) => connection.retire(),
        }
        let body = copy
            .replay()
            .filter(|_| may_resend(&request.method, Delivery::NotTaken, Resend::NewConnection));
        request.body = body.ok_or(refused)?;
    }
    Err(refused)
}

fn head_of(dial: Dial<'_>, request: &mut Request) -> Option<http::Request<()>> {
    Framing::of_outgoing_request(request, Framing::Unstated);
    let mut map = request.headers.to_map();
    let scheme = if dial.origin.tls_name.is_some() {
        Scheme::HTTPS
    } else {
        Scheme::HTTP
    };
    let uri = Uri::builder()
        .scheme(scheme)
        .authority(map.remove(header::HOST)?.as_bytes());
    if request.ctx.is_grpc {
        map.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    let mut head = http::Request::new(());
    *head.method_mut() = request.method.clone();
    *head.uri_mut() = uri.path_and_query(request.uri.to_strict()?).build().ok()?;
    *head.headers_mut() = map;
    Some(head)
}

/// A gRPC stream's first message may come at any time before the call's own deadline.
fn response_timeout(dial: Dial<'_>, request: &Request) -> Option<Duration> {
    let deadline = grpc::timeout(&request.headers).filter(|_| request.ctx.is_grpc);
    dial.timeouts
        .response
        .map(|timeout| timeout.max(deadline.unwrap_or_default()))
}

/// `None` when the upstream has certainly not acted on the request.
async fn call(
    connection: &mut Connection,
    dial: Dial<'_>,
    request: &mut Request,
) -> Result<Option<(http::Response<RecvStream>, Upload)>, Failure> {
    let head = head_of(dial, request).ok_or(Failure::BadHost)?;
    let body = std::mem::take(&mut request.body);
    let Ok((mut answer, stream)) = connection.requests.send_request(head, body.is_spent()) else {
        return Ok(None);
    };
    let send_state = if body.is_spent() {
        SendState::Finished
    } else {
        SendState::AwaitingSocket
    };
    let mut upload = Upload {
        sender: Sender::new(stream, body),
        send_state,
    };
    let mut timer = response_timeout(dial, request).map(StallTimer::new);
    let client = request.ctx.client.as_deref();
    let grpc_client = client.filter(|_| request.ctx.is_grpc);
    let answer = poll_fn(|cx| {
        if connection.speaks_http2() {
            note_http2(dial, grpc_client);
        }
        upload.run(cx)?;
        if let Poll::Ready(answer) = poll_final_head(&mut answer, client, cx) {
            return Poll::Ready(Ok(answer));
        }
        // A slow client is not the upstream's fault, and a long upload is not a slow answer.
        let progress = upload.sender.bytes + u64::from(upload.send_state == SendState::Finished);
        if upload.send_state != SendState::AwaitingBody
            && timer
                .as_mut()
                .is_some_and(|timer| timer.has_expired(progress, cx))
        {
            return Poll::Ready(Err(Failure::UpstreamTimeout));
        }
        Poll::Pending
    });
    match answer.await? {
        Ok(head) => {
            note_http2(dial, grpc_client);
            Ok(Some((head, upload)))
        }
        Err(error) if was_refused(&error) => Ok(None),
        Err(error) => Err(failure_of(&error)),
    }
}

/// Only now is a call known to be gRPC, whose client may rightly be silent for long.
fn note_http2(dial: Dial<'_>, grpc_client: Option<&dyn ClientHandle>) {
    if !dial.origin.speaks_http2.load(Ordering::Relaxed) {
        dial.origin.speaks_http2.store(true, Ordering::Relaxed);
    }
    if let Some(client) = grpc_client {
        client.allow_silence();
    }
}

/// Passes 1xx heads on to the client meanwhile.
fn poll_final_head(
    answer: &mut ResponseFuture,
    client: Option<&dyn ClientHandle>,
    cx: &mut Context<'_>,
) -> Poll<Result<http::Response<RecvStream>, h2::Error>> {
    while let Poll::Ready(Some(Ok(head))) = answer.poll_informational(cx) {
        if let Some(client) = client.filter(|_| head.status() > StatusCode::SWITCHING_PROTOCOLS) {
            client.send_interim(head.status(), head.headers().iter().collect());
        }
    }
    Pin::new(answer).poll(cx)
}

/// By RFC 9113, section 8.7.
fn was_refused(error: &h2::Error) -> bool {
    let harmless = if error.is_go_away() {
        Reason::NO_ERROR
    } else {
        Reason::REFUSED_STREAM
    };
    error.is_remote() && error.reason() == Some(harmless)
}

fn failure_of(error: &h2::Error) -> Failure {
    if let Some(reason) = error.reason()
        && error.is_reset()
        && error.is_remote()
    {
        return Failure::UpstreamReset(reason.into());
    }
    Failure::UpstreamBroke(match error.get_io().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::ConnectionReset) => FailureCause::ConnectionReset,
        Some(_) => FailureCause::ConnectionClosed,
        None if error.is_remote() => FailureCause::ConnectionClosed,
        None if error.is_library() => FailureCause::BadResponse,
        None => FailureCause::Internal,
    })
}

/// Once the head has come, a connection that ends has cut the body.
fn body_failure_of(error: &h2::Error) -> Failure {
    let failure = failure_of(error);
    match failure.cause() {
        Some(FailureCause::ConnectionReset | FailureCause::ConnectionClosed) => {
            Failure::UpstreamBroke(FailureCause::BodyCut)
        }
        _ => failure,
    }
}

fn into_response(
    head: http::Response<RecvStream>,
    upload: Upload,
    connection: Connection,
) -> Outcome {
    let (head, stream) = head.into_parts();
    let mut headers: Headers = head.headers.iter().collect();
    let length = Framing::of(&headers)
        .map_err(|_| Failure::UpstreamBroke(FailureCause::BadResponse))?
        .length();
    framing::remove_hop_by_hop(&mut headers);
    let mut body = Body::default();
    if !stream.is_end_stream() {
        body = Body::stream(
            Download {
                receiver: Receiver::new(stream, body_failure_of),
                upload,
            },
            length,
        );
        body.hold(connection.into_call_guard());
    }
    Ok(Response {
        status: head.status,
        headers,
        body,
    })
}

struct Upload {
    sender: Sender,
    send_state: SendState,
}

impl Upload {
    fn run(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.send_state
            .upload(|| self.sender.run(cx))
            .inspect_err(|_| self.sender.reset())
    }
}

/// The response body. It owns the upload, which may not have finished.
struct Download {
    receiver: Receiver,
    upload: Upload,
}

impl BodySource for Download {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        self.upload.run(cx)?;
        self.receiver.poll(cx)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.upload.run(cx).ok();
        self.receiver.gather(cx);
    }

    fn has_arrived(&self) -> bool {
        self.receiver.has_ended()
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.receiver
            .trailers
            .take()
            .and_then(framing::response_trailers)
    }
}
