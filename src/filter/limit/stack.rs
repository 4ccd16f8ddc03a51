//! Limiters that stand next to each other on a route, run as one filter.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::Rule;
use super::cost::{Cost, Metered, StatedCosts};
use crate::limit::algorithm::AlgorithmKind;
use crate::limit::{BucketId, Limits, Micros, Ticket};
use crate::message::memory::{Buffer, Purpose};
use crate::message::{Around, BoxFuture, Failure, Filter, Next, Outcome, Request};
use crate::protection::Protection;

/// How much of its body a request reads while it waits in a leaky bucket.
const MAX_READ_AHEAD: u64 = 16 << 20;

struct Stack {
    rules: Vec<Arc<Rule>>,
    has_stated_cost: bool,
    protection: Arc<Protection>,
}

/// What a request has taken. It all goes back when this is dropped.
struct Taken<L: Borrow<Arc<Limits>>> {
    limits: L,
    tickets: SmallVec<[(BucketId, Ticket); 1]>,
}

impl<L: Borrow<Arc<Limits>>> Drop for Taken<L> {
    fn drop(&mut self) {
        for (id, ticket) in &self.tickets {
            self.limits.borrow().give_back(id, ticket);
        }
    }
}

/// The filter for these limiters. One whose cost comes from the response must be alone.
pub fn enforcing(rules: Vec<Arc<Rule>>, protection: Arc<Protection>) -> Filter {
    if let [rule] = &rules[..]
        && let Cost::Measured(measure) = &rule.pricing
    {
        return Filter::around(Metered {
            rule: rule.clone(),
            measure: measure.clone(),
            protection,
        });
    }
    let is_stated = |rule: &Arc<Rule>| matches!(rule.pricing, Cost::Stated(_));
    Filter::around(Stack {
        has_stated_cost: rules.iter().any(is_stated),
        rules,
        protection,
    })
}

/// Whether a limiter further on has turned the request away. `was_refused` is what the context said before.
pub(super) fn is_refused_later(outcome: &Outcome, was_refused: bool, request: &Request) -> bool {
    outcome.as_ref().is_err_and(|failure| failure.is_refusal())
        || (!was_refused && request.ctx.was_refused())
}

impl Stack {
    /// The rules in order, except that one that is sure to refuse goes first. A flood then takes nothing from
    /// the others, and so has nothing to give back through Redis.
    fn in_turn(&self, request: &Request) -> impl Iterator<Item = &Arc<Rule>> + use<'_> {
        let first = self
            .rules
            .iter()
            .skip(1)
            .position(|rule| rule.is_sure_to_refuse(request, &self.protection))
            .map_or(0, |at| at + 1);
        let (before, rest) = self.rules.split_at(first);
        rest[..1].iter().chain(before).chain(&rest[1..])
    }
}

impl Around for Stack {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let limits = &self.protection.limits;
            let mut taken = Taken {
                limits,
                tickets: SmallVec::new(),
            };
            let mut delay = Micros::ZERO;
            for rule in self.in_turn(request) {
                let admitted = rule.admit(request, &self.protection, rule.cost, |id, _, ticket| {
                    if !rule.dry_run {
                        delay = delay.max(ticket.delay);
                    }
                    taken.tickets.push((id, ticket));
                });
                if let Err(failure) = admitted.await {
                    drop(taken);
                    return rule.refuse(failure, request, next).await;
                }
            }
            if delay.is_positive() {
                Box::pin(wait_in_queue(request, delay.to_duration())).await?;
            }
            // From here on, a client that leaves has still used its tokens. Only slots always go back.
            let spent: SmallVec<[_; 1]> = taken
                .tickets
                .drain_filter(|(id, _)| id.kind != AlgorithmKind::Concurrency)
                .collect();
            let was_refused = request.ctx.was_refused();
            let mut stated = self
                .has_stated_cost
                .then(|| StatedCosts::new(&self.rules, &mut request.ctx));
            let mut outcome = next.run(request).await;
            if is_refused_later(&outcome, was_refused, request) {
                if let Some(stated) = &mut stated {
                    stated.cancel();
                }
                for (id, ticket) in &spent {
                    limits.give_back(id, ticket);
                }
            }
            if let Ok(response) = &mut outcome
                && !taken.tickets.is_empty()
            {
                response.body.hold(Taken {
                    limits: limits.clone(),
                    tickets: std::mem::take(&mut taken.tickets),
                });
            }
            outcome
        })
    }
}

/// A client's close comes after the body that it has sent, so only reading that shows whether it has left.
async fn wait_in_queue(request: &mut Request, delay: Duration) -> Result<(), Failure> {
    if !request.body.is_streaming() {
        tokio::time::sleep(delay).await;
        return Ok(());
    }
    let body = &mut request.body;
    let max_length = body.length().unwrap_or(u64::MAX).min(MAX_READ_AHEAD);
    let mut start = Buffer::new(Purpose::Optional);
    let mut overflow = None;
    let mut turn = std::pin::pin!(tokio::time::sleep(delay));
    while body.is_streaming() && overflow.is_none() {
        let chunk = tokio::select! {
            biased;
            () = &mut turn => break,
            chunk = poll_fn(|cx| body.poll_chunk(cx)) => chunk?,
        };
        overflow = chunk.filter(|chunk| {
            (start.len() + chunk.len()) as u64 > max_length || !start.push(chunk, max_length)
        });
    }
    body.put_back_all([start.freeze()].into_iter().chain(overflow).collect());
    turn.await;
    Ok(())
}
