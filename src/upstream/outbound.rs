//! The way out of the process. Whatever reaches the network, Redis or the database for a request asks here first.
//!
//! A running gateway lets everything through. `explain` compiles the same file with a [`DryRun`], which writes calls
//! down in place of making them. No other code needs to know which of the two it is in.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::FutureExt;
use http::Method;
use parking_lot::Mutex;

use super::UpstreamState;
use super::service::Service;
use crate::message::{Headers, Request, Response};

/// The default is that of a running gateway.
#[derive(Clone, Default)]
pub struct Outbound(Option<Arc<DryRun>>);

impl Outbound {
    /// Lets nothing out, and tells `dry_run` what was tried.
    pub fn recording(dry_run: Arc<DryRun>) -> Self {
        Self(Some(dry_run))
    }

    pub fn is_dry_run(&self) -> bool {
        self.0.is_some()
    }

    /// Whether the caller may go on to call out. If not, `note` tells the user what was left undone.
    pub fn allows(&self, note: impl FnOnce() -> String) -> bool {
        self.note(note);
        if let Some(dry_run) = &self.0 {
            dry_run.has_skipped.store(true, Ordering::Relaxed);
        }
        self.0.is_none()
    }

    /// Hands over something that calls out by itself, such as a source of IDs. A dry run withholds it.
    pub fn grant<T>(&self, resource: T) -> Option<T> {
        self.0.is_none().then_some(resource)
    }

    /// Tells the user of a dry run what was decided. In a running gateway `note` is not called.
    pub fn note(&self, note: impl FnOnce() -> String) {
        if let Some(dry_run) = &self.0 {
            dry_run.notes.lock().push(note());
        }
    }

    /// Runs calls that no request waits for. In a dry run none of them waits, so they are recorded at once.
    pub fn spawn(&self, calls: impl Future<Output = ()> + Send + 'static) {
        if self.0.is_some() {
            calls.now_or_never();
        } else {
            tokio::spawn(calls);
        }
    }

    /// The service that a dry run takes the registry to have, since it does not ask.
    pub fn assumed_service(&self) -> Option<&str> {
        self.0.as_ref()?.assumed_service.as_deref()
    }

    /// In a dry run of a running gateway, that one's service.
    pub(super) fn live_service(&self, name: &str) -> Option<Arc<Service>> {
        self.0.as_ref()?.live.as_ref()?.services.service(name)
    }

    /// In a dry run, records the call and gives the response that stands in for the upstream's.
    pub(super) fn intercept(
        &self,
        origin: &impl Display,
        request: &mut Request,
    ) -> Option<Response> {
        let dry_run = self.0.as_ref()?;
        // Its body is in memory, so there is nothing to wait for.
        let body = request.body.collect(usize::MAX).now_or_never();
        dry_run.calls.lock().push(RecordedCall {
            method: request.method.clone(),
            url: format!("{origin}{}", request.uri),
            headers: request.headers.clone(),
            body: body.and_then(Result::ok).unwrap_or_default(),
        });
        let mut response = Response::empty(dry_run.response.status());
        response.headers = dry_run.response.headers().iter().collect();
        response.body = dry_run.response.body().clone().into();
        Some(response)
    }
}

/// What one request would have done.
#[derive(Default)]
pub struct DryRun {
    calls: Mutex<Vec<RecordedCall>>,
    notes: Mutex<Vec<String>>,
    has_skipped: AtomicBool,
    live: Option<Arc<UpstreamState>>,
    assumed_service: Option<String>,
    /// Stands in for every upstream's. By default it is an empty 200.
    response: http::Response<Bytes>,
}

impl DryRun {
    pub fn new(assumed_service: Option<String>) -> Self {
        Self {
            assumed_service,
            ..Self::default()
        }
    }

    /// It goes by the instances of a running gateway.
    pub fn following(self, live: Arc<UpstreamState>) -> Self {
        Self {
            live: Some(live),
            ..self
        }
    }

    pub fn responding(response: http::Response<Bytes>) -> Self {
        Self {
            response,
            ..Self::default()
        }
    }

    /// Whether something was left undone that may have a say in the answer.
    pub fn has_skipped(&self) -> bool {
        self.has_skipped.load(Ordering::Relaxed)
    }

    pub fn take_calls(&self) -> Vec<RecordedCall> {
        std::mem::take(&mut self.calls.lock())
    }

    /// What was decided or assumed on the way.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }
}

pub struct RecordedCall {
    pub method: Method,
    pub url: String,
    pub headers: Headers,
    pub body: Bytes,
}
