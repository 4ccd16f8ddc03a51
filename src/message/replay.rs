//! Keeps a request so that it can be sent again, without holding up its first sending.

use std::sync::Arc;

use http::Method;

use super::{
    BodyCopy, Delivery, Failure, Headers, PathAndQuery, Principal, Request, Resend, Variable,
    may_resend,
};

/// A request as it was when it reached a filter.
pub struct Replay {
    start: Attempt,
    body: BodyCopy,
}

/// All that one attempt may change and the next must not inherit. The rest of the context is the record of the whole
/// request: the instances tried, the copies made and the limits met.
#[derive(Clone)]
struct Attempt {
    method: Method,
    uri: PathAndQuery,
    headers: Headers,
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

impl Replay {
    /// Starts recording. A body that is not kept still streams through, but cannot be replayed.
    pub fn record(request: &mut Request, cap: usize) -> Self {
        Self {
            start: Attempt::of(request),
            body: BodyCopy::record(&mut request.body, cap),
        }
    }

    /// Whether all of the body that has been read is still there.
    pub fn has_body(&self) -> bool {
        self.body.is_intact()
    }

    /// Puts the request back as it was. Changes nothing and returns `false` when its body is lost.
    pub fn rewind(&self, request: &mut Request) -> bool {
        let Some(body) = self.body.replay() else {
            return false;
        };
        self.start.clone().restore(request);
        request.body = body;
        true
    }

    /// Rewinds the request if it may be sent again, and returns whether it did.
    pub fn rewind_for(&self, resend: Resend, delivery: Delivery, request: &mut Request) -> bool {
        may_resend(&self.start.method, delivery, resend) && self.rewind(request)
    }
}
