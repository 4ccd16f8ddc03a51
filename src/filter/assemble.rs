//! Joins a route's filters into its chains.

use std::sync::Arc;

use super::banned::RefuseBanned;
use super::limit::{self, KnownCallers, PlacedLimiter, Preview, Rule};
use super::sentinel::SentinelRules;
use super::{BuildContext, RouteFilter, Stage};
use crate::message::{Edit, Failure, Filter, Request};

pub struct Chains {
    pub all: Vec<Filter>,
    /// Without the default filters.
    pub own: Vec<Filter>,
    pub limiters: Vec<PlacedLimiter>,
}

#[derive(Clone)]
enum Step {
    Filter(Filter),
    Limiter(Arc<Rule>),
}

pub fn assemble(mut filters: Vec<RouteFilter>, context: &BuildContext) -> Chains {
    let sentinel = context.load_state::<SentinelRules>();
    filters.splice(0..0, sentinel.filters_for(&context.route.id));
    filters.sort_by_key(|filter| filter.built.place());
    let drafts = filters
        .iter_mut()
        .filter_map(|filter| match &mut filter.built.0 {
            Stage::Limiter(draft, _) => Some(&mut **draft),
            _ => None,
        });
    limit::name_drafts(drafts.collect(), &context.route.id);

    let mut all = Vec::new();
    let mut own = Vec::new();
    let mut limiters = Vec::new();
    let mut follows_authentication = false;
    let callers = context.route_build_state::<KnownCallers>();
    for filter in filters {
        let is_default = filter.is_default;
        follows_authentication |= filter.role.authenticates();
        let steps = steps_of(filter, context);
        let placed = |rule| PlacedLimiter {
            rule,
            route: context.route.id.as_str().into(),
            follows_authentication,
            callers: callers.borrow().clone(),
        };
        limiters.extend(steps.iter().filter_map(Step::limiter).map(placed));
        if !is_default {
            own.extend_from_slice(&steps);
        }
        all.extend(steps);
    }
    Chains {
        limiters,
        all: chain(&all, context),
        own: chain(&own, context),
    }
}

fn steps_of(filter: RouteFilter, context: &BuildContext) -> Vec<Step> {
    let mut steps = Vec::new();
    if filter.role.is_guard() && !matches!(filter.built.0, Stage::Guard(_)) {
        steps.push(Step::Filter(Filter::edit(MarkPrivate)));
    }
    let last = match filter.built.0 {
        Stage::Ready(filter) | Stage::Placed(_, filter) => Some(filter),
        Stage::Guard(guard) => Some(guard.filter),
        Stage::Cache(settings) => settings.finish(context),
        Stage::Limiter(draft, then) => {
            steps.push(Step::Limiter(Arc::new(draft.finish(context))));
            then
        }
    };
    steps.extend(last.map(Step::Filter));
    if filter.role.authenticates() {
        let bans = context.file.protection.bans.clone();
        steps.push(Step::Filter(Filter::edit(RefuseBanned(bans))));
    }
    steps
}

/// Limiters that stand together become one filter, except those whose cost comes from the response.
fn chain(steps: &[Step], context: &BuildContext) -> Vec<Filter> {
    let are_limiters = |a: &Step, b: &Step| match (a, b) {
        (Step::Limiter(a), Step::Limiter(b)) => !a.is_measured() && !b.is_measured(),
        _ => false,
    };
    let to_filter = |group: &[Step]| match group {
        [Step::Filter(filter)] => filter.clone(),
        limiters => {
            let rules = limiters.iter().filter_map(Step::limiter).collect();
            let protection = context.file.protection;
            match protection.live.clone() {
                None => limit::enforcing(rules, protection.clone()),
                Some(live) => Filter::around(Preview {
                    rules,
                    live,
                    outbound: context.file.dialer.outbound.clone(),
                }),
            }
        }
    };
    steps.chunk_by(are_limiters).map(to_filter).collect()
}

impl Step {
    fn limiter(&self) -> Option<Arc<Rule>> {
        match self {
            Self::Limiter(rule) => Some(rule.clone()),
            Self::Filter(_) => None,
        }
    }
}

/// A cache in front of the gateway would skip a guard, so it may not keep what has passed one.
struct MarkPrivate;

impl Edit for MarkPrivate {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        request.ctx.is_private = true;
        Ok(())
    }
}
