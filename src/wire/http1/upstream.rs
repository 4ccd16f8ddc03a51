//! One HTTP/1.1 call to an upstream, with the upload and the download running at once.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;

use super::decoder::Decoder;
use super::encoder;
use super::head::ResponseHead;
use super::pool::{self, Connection};
use super::reader::{self, HeadReader, ReadError};
use super::writer::MessageWriter;
use crate::message::{
    Body, BodyCopy, BodySource, Chunk, Delivery, Failure, FailureCause, Headers, Outcome, Request,
    Resend, Response, may_resend,
};
use crate::wire::Dial;
use crate::wire::deadline::{Deadline, Stall, StallTimer};
use crate::wire::dial::UpstreamProtocol;
use crate::wire::framing::{self, Framing};
use crate::wire::send_state::SendState;
use crate::wire::socket::Socket;
use crate::wire::write_buffer::WriteBuffer;

/// For the final head together with any 1xx heads before it.
const MAX_HEADS: usize = 128 << 10;
/// A request whose pooled connection closes under it is sent again, if no more than this of its body has gone.
const MAX_RESENT_BODY: usize = 64 << 10;
/// How long an upstream may keep a tunnel open in silence once the client has closed its side.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_mins(1);

/// Sends the request, which must have its `Host`. Its body is taken only once there is a connection.
pub async fn send(dial: Dial<'_>, request: &mut Request) -> Outcome {
    let pool = dial.pool() ^ request.ctx.private_pool().unwrap_or(0);
    let Some(pooled) = pool::take(pool) else {
        return Box::pin(send_on_new_connection(dial, pool, request)).await;
    };
    let is_resendable = may_resend(&request.method, Delivery::Unanswered, Resend::NewConnection);
    let copy = (is_resendable || !request.body.is_streaming())
        .then(|| BodyCopy::record(&mut request.body, MAX_RESENT_BODY));
    let mut call = Call::start(pooled, request);
    let failure = match call.read_head(dial, request).await {
        Ok(head) => return call.into_response(head, dial, request),
        Err(failure) => failure,
    };
    let delivery = call.delivery();
    drop(call);
    if !failure.is_break() || !may_resend(&request.method, delivery, Resend::NewConnection) {
        return Err(failure);
    }
    request.body = copy.and_then(|copy| copy.replay()).ok_or(failure)?;
    request.ctx.attempts.resend(failure);
    match Box::pin(send_on_new_connection(dial, pool, request)).await {
        // It may have been applied, so it must not look as if it had found no connection.
        Err(second)
            if second.found_no_connection()
                && !may_resend(&request.method, delivery, Resend::OtherInstance) =>
        {
            Err(failure)
        }
        outcome => outcome,
    }
}

async fn send_on_new_connection(dial: Dial<'_>, pool: u64, request: &mut Request) -> Outcome {
    let socket = Socket::new(dial.connect(UpstreamProtocol::Http1).await?);
    let owner = request
        .ctx
        .private_pool()
        .map(|_| Arc::downgrade(&request.ctx.peer));
    let mut call = Call::start(
        Box::new(Connection {
            socket,
            deadline: Deadline::default(),
            pool,
            owner,
        }),
        request,
    );
    let head = call.read_head(dial, request).await?;
    call.into_response(head, dial, request)
}

fn head_failure(error: ReadError, socket: &Socket) -> Failure {
    Failure::UpstreamBroke(match error {
        ReadError::Malformed(_) => FailureCause::BadResponse,
        ReadError::Cut if socket.is_broken() => FailureCause::ConnectionReset,
        ReadError::Cut => FailureCause::ConnectionClosed,
    })
}

fn body_failure(error: ReadError) -> Failure {
    Failure::UpstreamBroke(match error {
        ReadError::Malformed(_) => FailureCause::BadResponse,
        ReadError::Cut => FailureCause::BodyCut,
    })
}

struct Call {
    connection: Box<Connection>,
    upload: MessageWriter,
    send_state: SendState,
    /// The upstream has sent something.
    is_answered: bool,
}

impl Call {
    fn start(connection: Box<Connection>, request: &mut Request) -> Self {
        let framing = Framing::of_outgoing_request(request, Framing::Chunked);
        let mut write_buffer = WriteBuffer::default();
        encoder::write_request(
            &mut write_buffer,
            &request.method,
            &request.uri,
            &request.headers,
            framing,
        );
        let upload = MessageWriter::new(write_buffer, std::mem::take(&mut request.body), framing);
        Self {
            connection,
            upload,
            send_state: SendState::AwaitingSocket,
            is_answered: false,
        }
    }

    fn upload(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        let transport = &mut self.connection.socket.transport;
        self.send_state.upload(|| {
            self.upload
                .run(|write_buffer, cx| write_buffer.poll_send(transport, cx), cx)
        })
    }

    fn delivery(&self) -> Delivery {
        if self.is_answered {
            Delivery::Taken
        } else if self.upload.progress() > 0 {
            Delivery::Unanswered
        } else {
            Delivery::NotTaken
        }
    }

    /// Passes 1xx heads on to the client meanwhile.
    async fn read_head(
        &mut self,
        dial: Dial<'_>,
        request: &mut Request,
    ) -> Result<ResponseHead, Failure> {
        let Request { method, ctx, .. } = request;
        let method = &*method;
        let client = &ctx.client;
        let parse = |input: &[u8], max_size| ResponseHead::parse(input, max_size, method);
        let mut reader = HeadReader::default();
        let mut room = MAX_HEADS;
        let mut stall = Stall::default();
        poll_fn(|cx| {
            self.upload(cx)?;
            if self.send_state == SendState::Yielded {
                return Poll::Pending;
            }
            while let Poll::Ready(read) = reader.poll(&mut self.connection.socket, room, parse, cx)
            {
                self.is_answered |= read.is_ok() || !self.connection.socket.read_buffer.is_empty();
                let (head, size) =
                    read.map_err(|error| head_failure(error, &self.connection.socket))?;
                room -= size;
                match (head.status.as_u16(), client) {
                    (102..=199, Some(client)) => client.send_interim(head.status, head.headers),
                    (100 | 102..=199, _) => {}
                    _ => return Poll::Ready(Ok(head)),
                }
            }
            // A slow client is not the upstream's fault, and a long upload is not a slow answer.
            if let Some(timeout) = dial.timeouts.response
                && self.send_state != SendState::AwaitingBody
                && self
                    .connection
                    .deadline
                    .has_passed(stall.began(self.upload.progress()) + timeout, cx)
            {
                return Poll::Ready(Err(Failure::UpstreamTimeout));
            }
            Poll::Pending
        })
        .await
    }

    fn into_response(
        mut self,
        head: ResponseHead,
        dial: Dial<'_>,
        request: &mut Request,
    ) -> Outcome {
        let ResponseHead {
            status,
            mut headers,
            framing,
            keeps_alive,
        } = head;
        let keeps_alive = keeps_alive && dial.keeps_connection;
        let mut decoder = Decoder::new(framing);
        if status == StatusCode::SWITCHING_PROTOCOLS {
            let from_client = request
                .ctx
                .tunnel
                .take()
                .filter(|_| self.send_state == SendState::Finished);
            self.upload = MessageWriter::new(
                WriteBuffer::default(),
                *from_client.ok_or(Failure::UpstreamBroke(FailureCause::BadResponse))?,
                Framing::Unstated,
            );
            self.send_state = SendState::AwaitingBody;
            framing::write_upgrade(&mut headers);
            let tunnel = Tunnel {
                call: self,
                decoder,
                pieces: 0,
                half_closed: None,
            };
            return Ok(Response {
                status,
                headers,
                body: Body::stream(tunnel, None),
            });
        }
        let first = reader::take_arrived(&mut self.connection.socket, &mut decoder)
            .map_err(body_failure)?;
        let trailers = decoder.take_trailers().and_then(framing::response_trailers);
        if decoder.is_done() && trailers.is_none() {
            self.release(keeps_alive);
            return Ok(Response {
                status,
                headers,
                body: first.map(Body::from).unwrap_or_default(),
            });
        }
        let download = Download {
            call: Some(self),
            decoder,
            keeps_alive,
            first,
            trailers,
        };
        Ok(Response {
            status,
            headers,
            body: Body::stream(download, framing.length()),
        })
    }

    /// A connection whose request was cut short, or whose response ran over, is not used again.
    fn release(self, keeps_alive: bool) {
        if keeps_alive
            && self.send_state == SendState::Finished
            && self.connection.socket.read_buffer.is_empty()
        {
            pool::put(self.connection);
        }
    }
}

/// The response body. It owns the call, since the upload may not have finished.
struct Download {
    /// `None` once the whole body has been read.
    call: Option<Call>,
    decoder: Decoder,
    keeps_alive: bool,
    /// What came with the head.
    first: Option<Bytes>,
    trailers: Option<Headers>,
}

impl BodySource for Download {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        if self.first.is_some() {
            return Poll::Ready(Ok(self.first.take()));
        }
        let Some(call) = &mut self.call else {
            return Poll::Ready(Ok(None));
        };
        call.upload(cx)?;
        let read = ready!(reader::poll_body(
            &mut call.connection.socket,
            &mut self.decoder,
            cx
        ));
        let piece = read.map_err(body_failure)?;
        if let Some(call) = self.call.take_if(|_| self.decoder.is_done()) {
            call.release(self.keeps_alive);
        }
        if let Some(trailers) = self.decoder.take_trailers() {
            self.trailers = framing::response_trailers(trailers);
        }
        Poll::Ready(Ok(piece))
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        if let Some(call) = &mut self.call {
            call.upload(cx).ok();
        }
    }

    fn has_arrived(&self) -> bool {
        self.decoder.is_done()
    }

    fn take_trailers(&mut self) -> Option<Headers> {
        self.trailers.take()
    }
}

/// What the upstream sends after a 101. The client's close is passed on after its last bytes, and the tunnel ends
/// when the upstream closes too.
struct Tunnel {
    call: Call,
    decoder: Decoder,
    pieces: u64,
    half_closed: Option<StallTimer>,
}

impl Tunnel {
    fn upload(&mut self, cx: &mut Context<'_>) -> Result<(), Failure> {
        self.call.upload(cx)?;
        if self.call.send_state == SendState::Finished
            && self.half_closed.is_none()
            && self.call.connection.socket.poll_shutdown(cx).is_ready()
        {
            self.half_closed = Some(StallTimer::new(HALF_CLOSED_TIMEOUT));
        }
        Ok(())
    }
}

impl BodySource for Tunnel {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        self.upload(cx)?;
        let chunk = reader::poll_body(&mut self.call.connection.socket, &mut self.decoder, cx);
        if chunk.is_ready() {
            self.pieces += 1;
        } else if self
            .half_closed
            .as_mut()
            .is_some_and(|timer| timer.has_expired(self.pieces, cx))
        {
            return Poll::Ready(Ok(None));
        }
        chunk.map_err(body_failure)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.upload(cx).ok();
    }
}
