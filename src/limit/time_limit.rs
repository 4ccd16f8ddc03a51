//! A time limit on the rest of a route, and whose fault it is when it runs out.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use http::HeaderMap;
use parking_lot::Mutex;

use crate::message::{Body, Chunk, Failure, Next, Outcome, Request, Source};

pub async fn run_within(limit: Duration, request: &mut Request, next: Next<'_>) -> Outcome {
    let waits = request.body.is_streaming().then(|| Watched::wrap(&mut request.body));
    // Limits within one another share the flag, since any of them may drop the call.
    let overdue = request.ctx.overdue.get_or_insert_default().clone();
    let outcome = {
        let mut rest = pin!(next.run(request));
        tokio::time::timeout(limit, &mut rest).await.unwrap_or_else(|_| {
            let is_clients_fault = waits.is_some_and(|waits| waits.lock().explain(limit));
            overdue.store(!is_clients_fault, Relaxed);
            Err(if is_clients_fault { Failure::ClientTimeout } else { Failure::UpstreamTimeout })
        })
    };
    overdue.store(false, Relaxed);
    outcome
}

/// The time spent waiting for the client's body.
#[derive(Default)]
struct Waits {
    since: Option<Instant>,
    earlier: Duration,
}

impl Waits {
    /// A client that ends its upload at the last moment has left the upstream no time either.
    fn explain(&self, limit: Duration) -> bool {
        self.since.is_some() || self.earlier > limit / 2
    }
}

struct Watched {
    body: Body,
    waits: Arc<Mutex<Waits>>,
}

impl Watched {
    fn wrap(body: &mut Body) -> Arc<Mutex<Waits>> {
        let (length, waits) = (body.length(), Arc::<Mutex<Waits>>::default());
        *body = Body::stream(Self { body: std::mem::take(body), waits: waits.clone() }, length);
        waits
    }
}

impl Source for Watched {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Chunk> {
        let (chunk, mut waits) = (self.body.poll_chunk(cx), self.waits.lock());
        if chunk.is_pending() {
            waits.since.get_or_insert_with(Instant::now);
        } else if let Some(since) = waits.since.take() {
            waits.earlier += since.elapsed();
        }
        chunk
    }

    fn poll_background(&mut self, cx: &mut Context<'_>) {
        self.body.poll_background(cx);
    }

    fn take_trailers(&mut self) -> Option<HeaderMap> {
        self.body.take_trailers()
    }
}
