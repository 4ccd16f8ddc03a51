//! A time limit on the rest of a route, and whose fault it is when it runs out.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::message::{Failure, Judge, Next, Outcome, Request, UploadTimer};

pub async fn run_within(
    limit: Duration,
    upload: Option<&UploadTimer>,
    request: &mut Request,
    next: Next<'_>,
) -> Outcome {
    let judge = Judge::of(request);
    // Limits within one another share the flag, since any of them may drop the call.
    let overdue = request.ctx.overdue.get_or_insert_default().clone();
    let outcome = {
        let mut rest = pin!(next.run(request));
        tokio::time::timeout(limit, &mut rest).await.unwrap_or_else(|_| {
            let failure = if upload.is_some_and(|upload| has_used_up(upload, limit)) {
                Failure::ClientTimeout
            } else {
                judge.attribute(Failure::UpstreamTimeout)
            };
            overdue.store(failure.is_upstream_fault(), Relaxed);
            Err(failure)
        })
    };
    overdue.store(false, Relaxed);
    outcome
}

/// A client that ends its upload at the last moment has left the upstream no time either.
fn has_used_up(upload: &UploadTimer, limit: Duration) -> bool {
    upload.is_waiting() || upload.waited(Instant::now()) > limit / 2
}
