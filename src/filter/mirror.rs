//! `Mirror=lb://shadow, 10%`: copies a share of a route's requests to another target, and drops its responses.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use http::Method;
use smallvec::SmallVec;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{BuiltFilter, FilterFactory, Place, Role};
use crate::config::{Percent, Shortcut, Size};
use crate::message::memory::Purpose;
use crate::message::{Body, Chunk, Collector, Edit, Failure, Filter, Overflow, Request};
use crate::telemetry::RouteMeter;
use crate::upstream::Proxy;

/// An response up to this size is read to its end, which keeps the connection.
const MAX_RESPONSE_SIZE: usize = 256 << 10;

const DEFAULT_MAX_IN_FLIGHT: NonZeroU16 = NonZeroU16::new(100).unwrap();

pub const MIRROR: FilterFactory = FilterFactory {
    name: "Mirror",
    summary: "[Copies a share of the requests](upstreams.md#mirror) to another target.",
    example: "Mirror=http://127.0.0.1:9002, 10%",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["uri", "percent"]),
    build: |args, context| {
        let proxy = context.proxy(args, "uri");
        let methods = args.optional("methods");
        args.describe_default("methods", "all");
        let max_body_size = args.or("maxBodySize", Size(256 << 10)).0;
        let max_in_flight = args.or("maxInFlight", DEFAULT_MAX_IN_FLIGHT).get();
        let mirror = Mirror {
            id: rand::random(),
            share: args.or("percent", Percent(1.0)).0,
            methods,
            max_body_size,
            permits: Arc::new(Semaphore::new(max_in_flight.into())),
            timeout: args.or("timeout", Duration::from_secs(5)),
            meter: context.meter.clone(),
            proxy: proxy?,
        };
        // After the other filters, so that it sees what they let through, as the upstream does.
        Some(BuiltFilter::placed(
            Place::Mirror,
            Filter::edit(Arc::new(mirror)),
        ))
    },
};

struct Mirror {
    id: u64,
    proxy: Proxy,
    share: f64,
    methods: Option<Vec<Method>>,
    max_body_size: usize,
    permits: Arc<Semaphore>,
    timeout: Duration,
    meter: Arc<RouteMeter>,
}

/// The Mirror filters that have seen a request, so that each makes one copy however many attempts there are.
#[derive(Default)]
struct SeenBy(SmallVec<[Note; 1]>);

struct Note {
    mirror: u64,
    /// Set when an attempt has ended before the copy had the whole body.
    is_owed: Option<Arc<AtomicBool>>,
}

impl Edit for Arc<Mirror> {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let is_wanted = self
            .methods
            .as_ref()
            .is_none_or(|methods| methods.contains(&request.method));
        if !is_wanted || request.ctx.tunnel.is_some() {
            return Ok(());
        }
        let mut seen: SeenBy = request.ctx.state.remove().unwrap_or_default();
        let is_chosen = match seen.0.iter().rfind(|note| note.mirror == self.id) {
            Some(earlier) => earlier
                .is_owed
                .as_ref()
                .is_some_and(|is_owed| is_owed.load(Relaxed)),
            None => rand::random_bool(self.share),
        };
        let is_owed = if is_chosen { self.copy(request) } else { None };
        seen.0.push(Note {
            mirror: self.id,
            is_owed,
        });
        request.ctx.state.insert(seen);
        Ok(())
    }
}

impl Mirror {
    /// For a copy that must wait for the body, returns the flag that is set if the body is left unread.
    fn copy(self: &Arc<Self>, request: &mut Request) -> Option<Arc<AtomicBool>> {
        let length = request.body.length();
        if length.is_some_and(|length| length > self.max_body_size as u64) {
            self.count("body_too_large");
            return None;
        }
        let Ok(_permit) = self.permits.clone().try_acquire_owned() else {
            self.count("dropped");
            return None;
        };
        let copy = MirroredRequest {
            mirror: self.clone(),
            request: request.duplicate(),
            _permit,
        };
        if let Some(whole) = request.body.whole() {
            copy.send(whole);
            return None;
        }
        let is_owed = Arc::<AtomicBool>::default();
        let mut tee = Tee {
            length,
            copy: Some((
                copy,
                Collector::new(Purpose::Optional, self.max_body_size, length),
            )),
            is_owed: is_owed.clone(),
        };
        request
            .body
            .pipe(length, move |body, cx| tee.poll_chunk(body, cx));
        Some(is_owed)
    }

    fn count(&self, result: &str) {
        self.meter.mirrored.with(&[result]).inc();
    }
}

struct MirroredRequest {
    mirror: Arc<Mirror>,
    request: Request,
    _permit: OwnedSemaphorePermit,
}

impl MirroredRequest {
    fn send(mut self, body: Bytes) {
        self.request.body = body.into();
        let outbound = self.mirror.proxy.caller.dialer.outbound.clone();
        outbound.spawn(async move {
            let Self {
                mirror,
                mut request,
                _permit,
                ..
            } = self;
            let call = async {
                let mut response = mirror.proxy.send(&mut request).await.ok()?;
                response.body.discard(MAX_RESPONSE_SIZE).await;
                Some(response.status)
            };
            let status = tokio::time::timeout(mirror.timeout, call)
                .await
                .ok()
                .flatten();
            mirror.count(if status.is_some_and(|status| !status.is_server_error()) {
                "sent"
            } else {
                "failed"
            });
        });
    }
}

/// Keeps a body as it passes to the route's own upstream. The copy leaves once it is whole.
struct Tee {
    length: Option<u64>,
    /// With the body so far.
    copy: Option<(MirroredRequest, Collector)>,
    is_owed: Arc<AtomicBool>,
}

impl Tee {
    fn poll_chunk(&mut self, body: &mut Body, cx: &mut Context<'_>) -> Poll<Chunk> {
        let chunk = ready!(body.poll_chunk(cx))?;
        if let Some((copy, mut kept)) = self.copy.take() {
            let piece = chunk.as_deref().unwrap_or_default();
            let pushed = kept.push(piece);
            let is_whole = chunk.is_none() || self.length == Some(kept.as_bytes().len() as u64);
            match pushed {
                Err(Overflow::OverCap) => copy.mirror.count("body_too_large"),
                Err(Overflow::OverBudget) => copy.mirror.count("dropped"),
                Ok(()) if is_whole => copy.send(kept.finish()),
                Ok(()) => self.copy = Some((copy, kept)),
            }
        }
        Poll::Ready(Ok(chunk))
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        if let Some((copy, _)) = &self.copy {
            copy.mirror.count("body_unread");
            self.is_owed.store(true, Relaxed);
        }
    }
}
