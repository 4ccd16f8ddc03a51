//! A client's HTTP/2 connection. All its streams run in the connection's task.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::SendResponse;
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, StatusCode, header};
use pingora::protocols::http::date::get_cached_date;

use super::body::{Receiver, Sender};
use super::{CONNECTION_WINDOW, MOST_STREAMS, STREAM_WINDOW};
use crate::config::ListenSettings;
use crate::message::{Body, Failure, Outcome, Peer, Request, Response, headers};
use crate::wire::client::{Client, is_sound_host};
use crate::wire::deadline::{Deadline, Stall};
use crate::wire::framing::Framing;
use crate::wire::pump::Flow;
use crate::wire::{Downstream, Incoming, Sent};

/// For an idle client to take note that the connection is closing.
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Stream {
    respond: SendResponse<Bytes>,
    stall_timeout: Duration,
    /// How many of the connection's streams were reset before their answer.
    abandoned: Arc<AtomicU64>,
}

pub async fn serve<F: Future<Output = ()>>(client: Client<'_>, exchange: impl Fn(Stream, Incoming) -> F) {
    let Client { socket, peer, settings, drain, mut deadline, .. } = client;
    let mut options = pingora::protocols::http::v2::server::default_h2_options();
    options.max_concurrent_streams(MOST_STREAMS).max_header_list_size(settings.max_head_size as u32);
    options
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(STREAM_WINDOW as usize);
    let Ok(Ok(mut connection)) =
        tokio::time::timeout(settings.header_timeout, options.handshake::<_, Bytes>(socket.direct())).await
    else {
        return;
    };
    let (mut exchanges, mut idle, mut events, mut is_closing) = (FuturesUnordered::new(), Stall::default(), 0, false);
    let abandoned = Arc::new(AtomicU64::new(0));
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(())) = exchanges.poll_next_unpin(cx) {
                events += 1;
            }
            // A reset frees its stream at once while the upstream works on, which would lift the cap on streams.
            if abandoned.load(Ordering::Relaxed) > u64::from(MOST_STREAMS) + events / 2 {
                connection.abrupt_shutdown(h2::Reason::ENHANCE_YOUR_CALM);
                let _ = connection.poll_closed(cx);
                return Poll::Ready(());
            }
            let patience = if is_closing { FAREWELL } else { settings.idle_timeout };
            let is_idle = exchanges.is_empty() && deadline.has_passed(idle.began(events) + patience, cx);
            if is_idle && is_closing {
                return Poll::Ready(());
            } else if !is_closing && (is_idle || drain.is_on()) {
                connection.graceful_shutdown();
                (is_closing, events) = (true, events + 1);
                continue;
            }
            let before = exchanges.len();
            while let Poll::Ready(accepted) = connection.poll_accept(cx) {
                let Some(Ok((request, mut respond))) = accepted else { return Poll::Ready(()) };
                let incoming = take_head(request, &mut respond, &peer, settings);
                exchanges.push(exchange(
                    Stream { respond, stall_timeout: settings.stall_timeout, abandoned: abandoned.clone() },
                    incoming,
                ));
            }
            if exchanges.len() == before {
                return Poll::Pending;
            }
        }
    })
    .await;
    // Those that are left now see that their client has gone.
    drop(connection);
    exchanges.count().await;
}

fn take_head(
    request: http::Request<RecvStream>,
    respond: &mut SendResponse<Bytes>,
    peer: &Arc<Peer>,
    settings: &ListenSettings,
) -> Incoming {
    let (head, stream) = request.into_parts();
    let (uri, host_lines) = (head.uri.into_parts(), head.headers.get_all(header::HOST).iter().count());
    let target = uri.path_and_query.filter(|target| target.as_str().starts_with('/'));
    let has_path = target.is_some();
    let mut request =
        Request::new(peer.clone(), head.method, target.unwrap_or(PathAndQuery::from_static("/")), head.headers);
    let authority = uri.authority.and_then(|authority| HeaderValue::from_str(authority.as_str()).ok());
    let (Request { headers: lines, ctx, .. }, is_ended) = (&mut request, stream.is_end_stream());
    let hosts_agree =
        host_lines < 2 && ctx.host.as_ref().zip(authority.as_ref()).is_none_or(|(line, authority)| line == authority);
    ctx.host = authority.or(ctx.host.take());
    ctx.is_grpc = headers::is_grpc(lines);
    // HTTP/2 may split cookies into lines, which HTTP/1 servers do not expect.
    if lines.get_all(header::COOKIE).iter().nth(1).is_some() {
        let crumbs: Vec<_> = lines.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let joined = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])).ok();
        lines.extend(joined.map(|line| (Some(header::COOKIE), line)));
    }
    if lines.remove(header::EXPECT).is_some() && !is_ended {
        respond.send_informational(head_of(StatusCode::CONTINUE, Default::default())).ok();
    }
    let framing = match () {
        () if !hosts_agree || !ctx.host.as_ref().is_some_and(|host| is_sound_host(host.as_bytes())) => {
            Err(Failure::BadHost)
        }
        () if lines.get_all(header::CONTENT_LENGTH).iter().nth(1).is_some() => Err(Failure::AmbiguousFraming),
        () if request.method == Method::CONNECT => Err(Failure::MethodNotAllowed),
        () if !has_path => Err(Failure::BadPath),
        () => Framing::take(&mut request.headers),
    };
    if let (Ok(framing), false) = (framing, is_ended) {
        // A gRPC stream may rightly be silent for long.
        let patience = Some(settings.stall_timeout).filter(|_| !request.ctx.is_grpc);
        request.body = Body::stream(Receiver::new(stream, Failure::ClientGone, patience), framing.length());
    }
    Incoming { request, flaw: framing.err(), protocol: "HTTP/2.0" }
}

fn head_of(status: StatusCode, headers: http::HeaderMap) -> http::Response<()> {
    let mut head = http::Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (status, headers);
    head
}

impl Downstream for Stream {
    async fn unless_gone(&mut self, mut work: Pin<&mut impl Future<Output = Outcome>>) -> Outcome {
        let outcome = poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending => self.respond.poll_reset(cx).map(|_| Err(Failure::ClientGone)),
            outcome => outcome,
        })
        .await;
        if matches!(outcome, Err(Failure::ClientGone)) {
            self.abandoned.fetch_add(1, Ordering::Relaxed);
        }
        outcome
    }

    async fn send(&mut self, method: &Method, mut response: Response) -> Sent {
        Framing::settle(&mut response, method, false);
        let Response { status, mut headers, body } = response;
        headers.insert(header::DATE, get_cached_date());
        let stream = match self.respond.send_response(head_of(status, headers), body.is_ended()) {
            Ok(stream) if !body.is_ended() => stream,
            sent => return Sent { bytes: 0, failure: sent.err().map(|_| Failure::ClientGone) },
        };
        let (mut sender, mut deadline, mut stall) = (Sender::new(stream, body), Deadline::default(), Stall::default());
        let failure = poll_fn(|cx| match sender.run(cx) {
            Flow::AwaitingSocket if deadline.has_passed(stall.began(sender.bytes) + self.stall_timeout, cx) => {
                Poll::Ready(Some(Failure::ClientTimeout))
            }
            flow => flow.ending(),
        })
        .await;
        Sent { bytes: sender.bytes, failure }
    }
}
