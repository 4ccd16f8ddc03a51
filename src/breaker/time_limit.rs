//! A time limit on the rest of a route, and whose fault it is when it runs out.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::timeout;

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
        let mut outcome = timeout(limit, &mut rest).await;
        // The time that the client took is given back to the upstream, once.
        let given_back = upload
            .filter(|upload| !upload.is_waiting())
            .map(UploadTimer::finished_waits)
            .unwrap_or_default();
        if outcome.is_err() && !given_back.is_zero() {
            outcome = timeout(given_back, &mut rest).await;
        }
        outcome.unwrap_or_else(|_| {
            let is_clients_fault = upload.is_some_and(|upload| {
                upload.is_waiting() || upload.finished_waits() > given_back + limit / 10
            });
            let failure = if is_clients_fault {
                Failure::ClientTimeout
            } else {
                judge.attribute(Failure::UpstreamTimeout)
            };
            overdue.store(failure.is_upstream_fault(), Relaxed);
            Err(failure)
        })
    };
    overdue.store(false, Relaxed);
    request.ctx.attempts.end(&outcome);
    outcome
}
