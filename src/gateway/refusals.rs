//! Keeps who a refused request came from, so that an operator can look it up.

use super::Gateway;
use crate::limit::RefusedCaller;
use crate::message::{CallerFacts, Failure, Request};
use crate::route::Route;

impl Gateway {
    /// Does nothing unless a limiter or a ban has refused the request. A fallback may have served it all the same.
    pub fn note_refusal(&self, route: Option<&Route>, request: &Request, failure: Option<Failure>) {
        let ctx = &request.ctx;
        if !ctx.was_refused() && failure != Some(Failure::Banned) {
            return;
        }
        let describe = || {
            let refusal = ctx.refusal.as_ref().filter(|refusal| !refusal.dry_run);
            let limiters = route.iter().flat_map(|route| &route.limiters);
            let cause = ctx.fallback_cause.or(failure);
            RefusedCaller {
                route: route.map(|route| route.description.route_id.as_str().into()),
                reason: cause.map_or("rate_limited", Failure::reason).into(),
                limiter: refusal.map(|refusal| refusal.label.name.as_str().into()),
                limit: refusal.map(|refusal| refusal.label.limit.as_str().into()),
                key: refusal.map(|refusal| refusal.key.clone()),
                facts: CallerFacts::of_request(
                    request,
                    limiters.flat_map(|limiter| limiter.key_specs()),
                ),
            }
        };
        self.runtime.protection.recent.record(ctx, describe);
    }
}
