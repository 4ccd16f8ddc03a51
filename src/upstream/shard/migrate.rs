//! A write to a key that is moving goes to both of its shards.

use std::sync::Arc;

use super::{RequestKind, Shards};
use crate::message::{Delivery, Failure, FailureCause, Outcome, Request};
use crate::upstream::call::CallSettings;

/// Enough of the response from the shard that a write is moving to is read to keep the connection.
const MAX_DISCARDED_RESPONSE_SIZE: usize = 1 << 20;

impl Shards {
    /// The old shard decides the response. The client gets it once both have the write, so that its writes keep their order.
    pub(super) async fn write_to_both(
        self: &Arc<Self>,
        old: usize,
        new: usize,
        caller: &CallSettings,
        request: &mut Request,
    ) -> Outcome {
        let permit = self
            .state
            .writes
            .clone()
            .try_acquire_owned()
            .map_err(|_| Failure::Overloaded)?;
        let body = request
            .body
            .collect(self.spec.max_migrated_body_size)
            .await?;
        let mut first = request.duplicate();
        let mut second = request.duplicate();
        first.body = body.clone().into();
        second.body = body.into();
        let shards = self.clone();
        let caller = caller.clone();
        // A task of its own, so that a client that leaves cannot stop it between the two.
        let writing = tokio::spawn(async move {
            let outcome = shards.shards[old].primary.call(&caller, &mut first).await;
            let is_refused = outcome
                .as_ref()
                .is_ok_and(|response| response.status.is_client_error());
            if !is_refused && Delivery::after(&outcome) != Delivery::NotTaken {
                let copy = shards.shards[new].primary.call(&caller, &mut second).await;
                shards.counter(new, RequestKind::Migrated).inc();
                shards.compare(&outcome, &copy, new, &second);
                if let Some(mut copy) = copy.ok().filter(|copy| copy.body.is_streaming()) {
                    let rest = async move {
                        copy.body.discard(MAX_DISCARDED_RESPONSE_SIZE).await;
                        drop(permit);
                    };
                    tokio::spawn(tokio::time::timeout(caller.timeouts.connect, rest));
                }
            }
            (outcome, first.ctx)
        });
        let (outcome, ctx) = writing
            .await
            .map_err(|_| Failure::UpstreamBroke(FailureCause::Internal))?;
        request.ctx.tried.extend(ctx.tried);
        request.ctx.attempts.extend(ctx.attempts);
        outcome
    }

    fn compare(&self, original: &Outcome, copy: &Outcome, to: usize, request: &Request) {
        let [old, new] = [original, copy].map(|outcome| {
            outcome
                .as_ref()
                .map(|response| response.status)
                .map_err(|failure| failure.reason())
        });
        // When neither answered, nobody knows which of them applied it.
        let agrees = old.is_ok() && old == new;
        let to = self.name_of(to);
        let result = if agrees { "agreed" } else { "disagreed" };
        self.state.migrated.with(&[to, result]).inc();
        if !agrees {
            let [old, new] = [old, new].map(|ending| {
                ending.map_or_else(str::to_owned, |status| status.as_str().to_owned())
            });
            let id = request.ctx.id.to_str().unwrap_or_default();
            log::warn!(
                "service {}: request {id} got {old} from its shard, but {new} from {to}",
                self.name
            );
        }
    }
}
