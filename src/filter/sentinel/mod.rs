//! Sentinel's gateway rules, as limiters that run before a route's own filters.
//!
//! `datasource` finds the documents, `flow_rule` and `api_group` read them, and `block_response` is what a refused
//! request gets. A rule names a route or an API group. A group's limiter is on every route, and counts only the
//! requests with one of the group's paths.

mod api_group;
mod block_response;
mod datasource;
mod flow_rule;

use std::sync::Arc;

use ahash::AHashMap;

use self::api_group::ApiGroup;
use self::block_response::BlockResponse;
use self::datasource::RuleKind;
use self::flow_rule::FlowRule;
use super::limit::{Condition, Draft};
use super::{BuiltFilter, FileSections, LoadState, Role, RouteFilter};
use crate::config::Report;
use crate::limit::BucketId;
use crate::message::Filter;

/// Starts the name of each of these limiters.
const NAME_PREFIX: &str = "sentinel-";

#[derive(Default)]
pub struct SentinelRules {
    /// Each with the name of its limiter.
    rules: Vec<(String, FlowRule)>,
    groups: AHashMap<String, Arc<ApiGroup>>,
    block_response: Option<BlockResponse>,
}

impl LoadState for SentinelRules {
    fn read(file: &FileSections) -> Self {
        let root = file.root;

        let spring = root.section("spring").lenient();
        let sentinel = spring.section("cloud").section("sentinel");
        let gateway = sentinel.section("scg");
        if !sentinel.or("enabled", true) || !gateway.or("enabled", true) {
            return Self::default();
        }
        let report = root.report();
        let transport = sentinel.section("transport");
        if transport.has("dashboard") {
            let message = "rules that are pushed from Sentinel's dashboard do not reach Tidegate";
            report
                .warning(transport.line_of("dashboard"), message)
                .hint("keep them in a `datasource`, and remove `dashboard`");
        }
        let is_shared = sentinel.or("shared", false);
        let mut read = Self {
            block_response: BlockResponse::read(&gateway.section("fallback")),
            ..Self::default()
        };
        let acknowledged = root.or("acknowledge", Vec::new());
        let mut counts = AHashMap::<String, usize>::new();
        for (kind, item) in datasource::items(&sentinel, root, &acknowledged) {
            match kind {
                RuleKind::Flow => {
                    let Some(rule) = FlowRule::read(&item, report) else {
                        continue;
                    };
                    let stem = format!("{}-{}", rule.resource, rule.tag);
                    let number = counts.entry(stem.clone()).or_default();
                    *number += 1;
                    let name = limiter_name(&stem, *number, is_shared);
                    read.rules.push((name, rule));
                }
                RuleKind::ApiGroup => {
                    if let Some((name, group)) = ApiGroup::read(&item, report) {
                        read.groups.insert(name, Arc::new(group));
                    }
                }
            }
        }
        read
    }
}

impl SentinelRules {
    /// The filters that go first on a route. A forwarded request has passed its groups' already.
    pub fn filters_for(&self, route_id: &str) -> Vec<RouteFilter> {
        let mut filters = Vec::new();
        // A rule with no `resourceMode` often names a group, and Sentinel finds it by that name too.
        for (name, rule) in &self.rules {
            let group = self.groups.get(&rule.resource);
            let is_for_route = rule.resource == route_id;
            let group = match group {
                Some(group) if rule.is_for_group || !is_for_route => Some(group.clone()),
                _ if is_for_route => None,
                _ => continue,
            };
            let is_default = group.is_some();
            let draft = Draft::conditional(
                name.clone(),
                rule.line,
                rule.limit.clone(),
                rule.key.clone(),
                condition(group, rule),
            );
            filters.push(RouteFilter {
                built: BuiltFilter::limiter(draft, None),
                role: Role::Ordinary,
                is_default,
            });
        }
        if let Some(filter) = &self.block_response
            && !filters.is_empty()
        {
            let responder = RouteFilter {
                built: BuiltFilter::ready(Filter::around(filter.clone())),
                role: Role::Ordinary,
                is_default: filters.iter().all(|filter| filter.is_default),
            };
            filters.insert(0, responder);
        }
        filters
    }

    /// Warns of each rule that limits nothing, unless its resource may be in a document that was not read.
    pub fn check_resources(&self, has_route: impl Fn(&str) -> bool, report: &Report) {
        let remote = report.files.remote.as_ref();
        if remote.is_some_and(|remote| remote.lacks_documents()) {
            return;
        }
        for (_, FlowRule { resource, line, .. }) in &self.rules {
            if !self.groups.contains_key(resource) && !has_route(resource) {
                let message = format!("no route or API group is named `{resource}`");
                report
                    .warning(*line, format!("{message}, so this rule limits nothing"))
                    .hint("a group that is defined in Java needs a `gw-api-group` data source");
            }
        }
    }
}

/// `sentinel-orders-1s@node`, and `sentinel-orders-1s#2@node` for a second rule with that stem.
fn limiter_name(stem: &str, number: usize, is_shared: bool) -> String {
    let mut name = format!("{NAME_PREFIX}{stem}");
    if number > 1 {
        name += &format!("#{number}");
    }
    if !is_shared {
        name += BucketId::PER_NODE_SUFFIX;
    }
    name
}

fn condition(group: Option<Arc<ApiGroup>>, rule: &FlowRule) -> Option<Condition> {
    let parameter = rule.parameter.clone();
    if group.is_none() && parameter.is_none() {
        return None;
    }
    Some(Arc::new(move |request| {
        if let Some(group) = &group
            && !group.matches(request)?
        {
            return Ok(false);
        }
        match &parameter {
            Some(parameter) => parameter.matches(request),
            None => Ok(true),
        }
    }))
}
