//! One HTTP/1.1 call to an upstream, with the upload and the download running at once.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use pingora::http::RequestHeader;
use pingora::protocols::Stream;
use pingora::protocols::http::v1::client::HttpSession;

use super::Dial;
use super::deadline::{Deadline, Stall};
use super::dial::Protocol;
use super::framing::{self, Framing};
use super::pool::{self, Connection};
use super::pump::{Flow, Framer, Pump};
use super::socket::{Socket, write_now};
use crate::message::{Body, Chunk, Failure, Interim, Outcome, Request, Response, Source};

/// For the final head together with any 1xx heads before it.
const LARGEST_HEADS: usize = 128 << 10;

/// Sends the request, which must have its `Host`. Its headers and body are taken only once there is a connection.
pub async fn send(dial: Dial<'_>, request: &mut Request) -> Outcome {
    let (origin, timeouts) = (dial.pool(), dial.timeouts);
    let pooled = pool::take(origin);
    let was_pooled = pooled.is_some();
    let link = match pooled {
        Some(link) => link,
        None => Box::pin(connect(dial)).await?,
    };
    let (mut headers, body) = (std::mem::take(&mut request.headers), std::mem::take(&mut request.body));
    Framing::state_request(&mut headers, &body, Framing::Chunked);
    let mut call = Call::start(origin, link, request, headers, body)?;
    let mut head = call.read_head(timeouts.response, request.ctx.interim.clone()).await;
    if let Some(transcript) =
        (was_pooled && matches!(head, Err(Failure::UpstreamBroke))).then(|| call.resendable(&request.method)).flatten()
    {
        // A write that has left may have been applied, so it must not look as if it had found no connection.
        let has_written = call.connection.socket.progress() > 0 && !request.method.is_safe();
        let link = Box::pin(connect(dial))
            .await
            .map_err(|failure| if has_written { Failure::UpstreamBroke } else { failure })?;
        call = Call::start(origin, link, request, HeaderMap::new(), Body::default())?;
        call.connection.socket.replace_outbox(transcript);
        head = call.read_head(timeouts.response, request.ctx.interim.clone()).await;
    }
    let (status, mut headers, framing) = head?;
    if status == StatusCode::SWITCHING_PROTOCOLS {
        let tunnel = request.ctx.tunnel.take().filter(|_| call.session.was_upgraded()).ok_or(Failure::UpstreamBroke)?;
        call.session.maybe_upgrade_body_writer();
        (call.upload, call.flow) = (Pump::new(*tunnel), Flow::AwaitingBody);
        framing::write_upgrade(&mut headers);
        return Ok(Response { status, headers, body: Body::stream(Download { first: None, call: Some(call) }, None) });
    }
    let mut download = Download { first: None, call: Some(call) };
    let first = poll_fn(|cx| Poll::Ready(download.poll_chunk(cx))).await;
    let body = match first {
        Poll::Ready(Err(failure)) => return Err(failure),
        Poll::Ready(Ok(chunk)) if download.call.is_none() => chunk.map(Body::from).unwrap_or_default(),
        Poll::Ready(Ok(first)) => Body::stream(Download { first, ..download }, framing.length()),
        Poll::Pending => Body::stream(download, framing.length()),
    };
    Ok(Response { status, headers, body })
}

async fn connect(dial: Dial<'_>) -> Result<(Connection, Stream), Failure> {
    let socket = Socket::new(dial.connect(Protocol::Http1).await?);
    let stream = socket.for_session();
    Ok((Connection { socket, deadline: Deadline::default() }, stream))
}

struct Call {
    origin: u64,
    connection: Connection,
    session: Box<HttpSession>,
    upload: Pump,
    flow: Flow,
}

impl Call {
    fn start(
        origin: u64,
        link: (Connection, Stream),
        request: &Request,
        headers: HeaderMap,
        body: Body,
    ) -> Result<Self, Failure> {
        let (connection, stream) = link;
        connection.socket.begin(LARGEST_HEADS, 0);
        let mut session = Box::new(HttpSession::new(stream));
        let mut head = http::Request::new(()).into_parts().0;
        (head.method, head.uri, head.headers) = (request.method.clone(), request.uri.clone().into(), headers);
        write_now(session.write_request_header(Box::new(RequestHeader::from(head)))).ok_or(Failure::BadPath)?;
        Ok(Self { origin, connection, session, upload: Pump::new(body), flow: Flow::AwaitingSocket })
    }

    fn upload(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.flow.upload(|| self.upload.run(&mut |chunk| self.session.frame(chunk), &self.connection.socket, cx))
    }

    async fn read_head(
        &mut self,
        timeout: Option<Duration>,
        interim: Option<Arc<dyn Interim>>,
    ) -> Result<(StatusCode, HeaderMap, Framing), Failure> {
        let mut stall = Stall::default();
        poll_fn(|cx| {
            self.upload(cx)?;
            if self.flow == Flow::Yielded {
                return Poll::Pending;
            }
            while let Poll::Ready(read) = { pin!(self.session.read_response()).poll(cx) } {
                let head = read.ok().and(self.session.resp_header()).ok_or(Failure::UpstreamBroke)?;
                let (status, mut headers) = (head.status, head.headers.clone());
                let framing = Framing::take(&mut headers).map_err(|_| Failure::UpstreamBroke)?;
                match (status.as_u16(), &interim) {
                    (101, _) if !framing::names_websocket(&head.headers) => {
                        return Poll::Ready(Err(Failure::UpstreamBroke));
                    }
                    (102..=199, Some(client)) => client.send(status, headers),
                    (100 | 102..=199, _) => {}
                    _ => {
                        self.connection.socket.end_head();
                        return Poll::Ready(Ok((status, headers, framing)));
                    }
                }
            }
            // A slow client is not the upstream's fault, and a long upload is not a slow answer.
            let is_late = self.flow != Flow::AwaitingBody
                && timeout.is_some_and(|timeout| {
                    let since = stall.began(self.connection.socket.progress());
                    self.connection.deadline.has_passed(since + timeout, cx)
                });
            if is_late { Poll::Ready(Err(Failure::UpstreamTimeout)) } else { Poll::Pending }
        })
        .await
    }

    /// The request's bytes, if the connection closed under it and sending it again can do no harm.
    fn resendable(&self, method: &Method) -> Option<Vec<u8>> {
        let socket = &self.connection.socket;
        let is_safe = method.is_idempotent() || socket.progress() == 0;
        (is_safe && socket.head_bytes() == 0 && self.upload.has_framed_end()).then(|| socket.take_transcript())?
    }

    fn release(mut self) {
        self.session.respect_keepalive();
        // Pingora would hand back a connection whose request was cut short.
        if self.flow == Flow::Finished
            && !self.session.was_upgraded()
            && let Some(Some(stream)) = write_now(async { Ok(self.session.reuse().await) })
        {
            pool::put(self.origin, self.connection, stream);
        }
    }
}

/// The response body. It owns the call, since the upload may not have finished.
struct Download {
    first: Option<Bytes>,
    call: Option<Call>,
}

impl Source for Download {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let mut chunk = self.first.take();
        while let (None, Some(call)) = (&chunk, &mut self.call) {
            call.upload(cx)?;
            let read = ready!(pin!(call.session.read_body_ref()).poll(cx)).map_err(|_| Failure::UpstreamBroke)?;
            // Chunk framing alone reads as an empty piece.
            chunk = read.filter(|piece| !piece.is_empty()).map(Bytes::copy_from_slice);
            if let Some(call) = self.call.take_if(|call| call.session.is_body_done()) {
                call.release();
            }
        }
        Poll::Ready(Ok(chunk))
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        if let Some(call) = &mut self.call {
            call.upload(cx).ok();
        }
    }
}
