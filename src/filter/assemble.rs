//! Joins a route's filters into its chains.

use std::sync::Arc;

use super::limit::{self, Rule, Stack};
use super::sentinel::SentinelRules;
use super::{BuildContext, RouteFilter, Stage};
use crate::message::{Edit, Failure, Filter, Request};

pub struct Chains {
    pub all: Vec<Filter>,
    /// Without the default filters.
    pub own: Vec<Filter>,
    pub limiters: Vec<Arc<Rule>>,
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
    for filter in filters {
        let is_default = filter.is_default;
        let steps = steps_of(filter, context);
        if !is_default {
            own.extend_from_slice(&steps);
        }
        all.extend(steps);
    }
    Chains {
        limiters: all.iter().filter_map(Step::limiter).collect(),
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
    steps
}

/// Limiters that stand together become one filter.
fn chain(steps: &[Step], context: &BuildContext) -> Vec<Filter> {
    let are_limiters = |a: &Step, b: &Step| matches!((a, b), (Step::Limiter(_), Step::Limiter(_)));
    let to_filter = |group: &[Step]| match group {
        [Step::Filter(filter)] => filter.clone(),
        limiters => {
            let rules = limiters.iter().filter_map(Step::limiter).collect();
            Filter::around(Stack::new(rules, context.file.protection.clone()))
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
