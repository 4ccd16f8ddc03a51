//! The target that sends a request to a backend.

use std::sync::Arc;

use http::header;

use super::{Service, forwarding};
use crate::config::Timeouts;
use crate::message::{BoxFuture, Failure, Outcome, Request, Router, Target};
use crate::wire;

pub struct Proxy {
    pub service: Arc<Service>,
    pub timeouts: Timeouts,
}

impl Target for Proxy {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let instance = self.service.pick(&request.ctx.tried).ok_or(Failure::NoInstance)?;
            request.ctx.tried.push(instance.origin.id);
            forwarding::add_headers(request);
            request.headers.entry(header::HOST).or_insert_with(|| instance.host_header.clone());
            wire::send(&instance.origin, request, self.timeouts).await
        })
    }
}
