//! Keeps a request so that it can be sent again, without holding up its first sending.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Method, uri::PathAndQuery};
use parking_lot::Mutex;

use super::{Body, Chunk, Delivery, Failure, Principal, Request, Resend, Source, Variable, headers, may_resend};

/// A request as it was when it reached a filter.
pub struct Replay {
    start: Attempt,
    tape: Option<Arc<Mutex<Tape>>>,
}

/// All that one attempt may change and the next must not inherit. The rest of the context is the record of the whole
/// request: the instances tried, the copies made and the limits met.
#[derive(Clone)]
struct Attempt {
    method: Method,
    uri: PathAndQuery,
    headers: HeaderMap,
    variables: Vec<Variable>,
    principal: Option<Arc<Principal>>,
    forwards: u8,
    forwarded_uri: Option<PathAndQuery>,
    fallback_cause: Option<Failure>,
}

impl Attempt {
    fn of(request: &Request) -> Self {
        Self {
            method: request.method.clone(),
            uri: request.uri.clone(),
            headers: request.headers.clone(),
            variables: request.ctx.variables.clone(),
            principal: request.ctx.principal.clone(),
            forwards: request.ctx.forwards,
            forwarded_uri: request.ctx.forwarded_uri.clone(),
            fallback_cause: request.ctx.fallback_cause,
        }
    }

    fn restore(self, request: &mut Request) {
        request.method = self.method;
        request.uri = self.uri;
        request.headers = self.headers;
        request.ctx.variables = self.variables;
        request.ctx.principal = self.principal;
        request.ctx.forwards = self.forwards;
        request.ctx.forwarded_uri = self.forwarded_uri;
        request.ctx.fallback_cause = self.fallback_cause;
    }
}

/// The part of a body that has been read so far, and the rest of it.
struct Tape {
    /// `None` once the body has outgrown the cap or broken.
    recorded: Option<Vec<u8>>,
    rest: Body,
    trailers: Option<HeaderMap>,
    length: Option<u64>,
    cap: usize,
}

impl Replay {
    /// Starts recording. A body longer than `cap` bytes still streams through, but cannot be replayed.
    pub fn record(request: &mut Request, cap: usize) -> Self {
        let tape = (!request.body.is_ended()).then(|| {
            let rest = std::mem::take(&mut request.body);
            let tape = Tape { recorded: Some(Vec::new()), length: rest.length(), rest, trailers: None, cap };
            let tape = Arc::new(Mutex::new(tape));
            request.body = Player::body(&tape);
            tape
        });
        Self { start: Attempt::of(request), tape }
    }

    /// Whether all of the body that has been read is still there.
    pub fn has_body(&self) -> bool {
        self.tape.as_ref().is_none_or(|tape| tape.lock().recorded.is_some())
    }

    /// Puts the request back as it was. Changes nothing and returns `false` when its body is lost.
    pub fn rewind(&self, request: &mut Request) -> bool {
        if !self.has_body() {
            return false;
        }
        self.start.clone().restore(request);
        request.body = self.tape.as_ref().map(Player::body).unwrap_or_default();
        true
    }

    /// Rewinds the request if it may be sent again, and returns whether it did.
    pub fn rewind_for(&self, resend: Resend, delivery: Delivery, request: &mut Request) -> bool {
        may_resend(&self.start.method, delivery, resend) && self.rewind(request)
    }
}

struct Player {
    tape: Arc<Mutex<Tape>>,
    position: usize,
}

impl Player {
    fn body(tape: &Arc<Mutex<Tape>>) -> Body {
        Body::stream(Self { tape: tape.clone(), position: 0 }, tape.lock().length)
    }
}

impl Source for Player {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let tape = &mut *self.tape.lock();
        if let Some(unplayed) = tape.recorded.as_ref().map(|all| &all[self.position..]).filter(|rest| !rest.is_empty())
        {
            self.position += unplayed.len();
            return Poll::Ready(Ok(Some(Bytes::copy_from_slice(unplayed))));
        }
        let chunk = ready!(tape.rest.poll_chunk(cx));
        match (&chunk, &mut tape.recorded) {
            (Ok(None), _) => {}
            (Ok(Some(bytes)), Some(recorded)) if recorded.len() + bytes.len() <= tape.cap => {
                recorded.extend_from_slice(bytes);
                self.position = recorded.len();
            }
            _ => tape.recorded = None,
        }
        Poll::Ready(chunk)
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.tape.lock().rest.poll_background(cx);
    }

    /// Every HTTP/2 call is recorded, so all request trailers pass here. No filter has seen them, and an upstream
    /// may take them for headers, so only checksums go on.
    fn take_trailers(&mut self) -> Option<HeaderMap> {
        let tape = &mut *self.tape.lock();
        if let Some(mut trailers) = tape.rest.take_trailers() {
            headers::remove_matching(&mut trailers, |name| !headers::is_checksum(name));
            tape.trailers = Some(trailers).filter(|trailers| !trailers.is_empty());
        }
        tape.trailers.clone()
    }
}
