//! What stands in for the targets that use the database, in a dry run.

use std::sync::Arc;

use http::StatusCode;

use crate::links::Redirect;
use crate::message::{BoxFuture, Failure, Outcome, Request, Response, Router, Target};
use crate::protection::LiveState;
use crate::upstream::Outbound;

/// Answers with an empty 200, and says that the real answer is not known.
pub struct NotRun {
    pub uri: String,
    pub outbound: Outbound,
}

impl Target for NotRun {
    fn call<'a>(&'a self, _: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        let uri = &self.uri;
        self.outbound
            .allows(|| format!("{uri} would use the database, so it is not run here."));
        Box::pin(async { Ok(Response::empty(StatusCode::OK)) })
    }
}

/// Looks the link up in the running gateway, and counts no visit.
pub struct LinkPreview {
    pub redirect: Arc<Redirect>,
    pub live: LiveState,
}

/// A redirect forwards nothing.
struct NoRoutes;

impl Router for NoRoutes {
    fn forward<'a>(&'a self, _: &'a str, _: &'a mut Request) -> BoxFuture<'a, Outcome> {
        Box::pin(async { Err(Failure::NoRoute) })
    }
}

impl Target for LinkPreview {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        let redirect = self.redirect.clone();
        let mut copy = request.duplicate();
        let visit = async move {
            let outcome = redirect.call(&mut copy, &NoRoutes).await;
            (outcome, copy.ctx.answer_headers)
        };
        Box::pin(async move {
            let visited = self.live.read(visit).await;
            let (outcome, headers) = visited.ok_or(Failure::DatabaseUnavailable)?;
            request.ctx.answer_headers.extend(headers);
            outcome
        })
    }
}
