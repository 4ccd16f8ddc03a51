//! The filter interface. A route is a list of filters in front of a target.

use std::sync::Arc;

pub use futures_util::future::BoxFuture;

use super::{Context, Failure, Request, Response};

/// A response, or why the gateway will write one of its own errors.
pub type Outcome = Result<Response, Failure>;

#[derive(Clone)]
pub enum Filter {
    Edit(Arc<dyn Edit>),
    Around(Arc<dyn Around>),
}

impl Filter {
    pub fn edit(edit: impl Edit + 'static) -> Self {
        Self::Edit(Arc::new(edit))
    }

    pub fn around(around: impl Around + 'static) -> Self {
        Self::Around(Arc::new(around))
    }
}

/// A filter that changes a head and never waits.
pub trait Edit: Send + Sync {
    /// Runs before the rest of the route. A failure ends the request.
    fn request(&self, _request: &mut Request) -> Result<(), Failure> {
        Ok(())
    }

    /// Runs on responses, in reverse order. The gateway's own failures skip it.
    fn response(&self, _ctx: &Context, _response: &mut Response) {}
}

/// A filter that wraps the rest of the chain, which it may run any number of times.
/// Its future is dropped when the client leaves, so what it holds must be released on drop.
pub trait Around: Send + Sync {
    /// Calls `next.run(request).await`, or responds itself.
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome>;
}

/// The end of a chain. It may take the request's headers and body.
pub trait Target: Send + Sync {
    /// Responds to a request that has passed all filters.
    fn call<'a>(
        &'a self,
        request: &'a mut Request,
        router: &'a dyn Router,
    ) -> BoxFuture<'a, Outcome>;
}

/// The route table that a request began with.
pub trait Router: Send + Sync {
    /// Serves the request from the route that matches `path`.
    fn forward<'a>(&'a self, path: &'a str, request: &'a mut Request) -> BoxFuture<'a, Outcome>;
}

/// The rest of a chain.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    pub(crate) filters: &'a [Filter],
    pub(crate) target: &'a dyn Target,
    pub(crate) router: &'a dyn Router,
}

impl Next<'_> {
    /// Runs the remaining filters and the target, which may take the headers and the body of the request.
    pub async fn run(self, request: &mut Request) -> Outcome {
        let mut edits = 0;
        let pending = loop {
            match self.filters.get(edits) {
                Some(Filter::Edit(edit)) => edit.request(request)?,
                Some(Filter::Around(around)) => {
                    break around.call(
                        request,
                        Next {
                            filters: &self.filters[edits + 1..],
                            ..self
                        },
                    );
                }
                None => break self.target.call(request, self.router),
            }
            edits += 1;
        };
        let mut response = pending.await?;
        for filter in self.filters[..edits].iter().rev() {
            if let Filter::Edit(edit) = filter {
                edit.response(&request.ctx, &mut response);
            }
        }
        Ok(response)
    }
}
