//! A request's one draw picks a route of a `Weight` group before any other predicate is looked at.

use std::collections::{BTreeMap, BTreeSet};

use super::RouteSpec;
use super::call::Call;
use super::names::same_name;
use super::problem::Report;

/// Warns of a group whose routes match different requests: one that fits only some of them is often drawn for another.
pub fn check(specs: &[RouteSpec], report: &Report) {
    let mut first_routes = BTreeMap::new();
    for spec in specs {
        let Some((weight, group)) = spec.predicates.iter().find_map(group_of) else {
            continue;
        };
        let first = *first_routes.entry(group.clone()).or_insert(spec);
        if other_predicates(first) == other_predicates(spec) {
            continue;
        }
        let message = format!(
            "its predicates differ from those of `{}` in the Weight group `{group}`, so a request that fits only one of \
            them misses both whenever the other is drawn",
            first.id
        );
        report.in_route(&spec.id, || {
            report.warning(weight.line, message).hint(
                "give the routes of a group the same predicates, or add a later route for the rest",
            );
        });
    }
}

fn is_weight(call: &Call) -> bool {
    same_name(&call.name, "Weight")
}

fn group_of(call: &Call) -> Option<(&Call, String)> {
    if !is_weight(call) {
        return None;
    }
    let arguments = call.shown_arguments();
    let nested = arguments
        .get("weight")
        .and_then(|weight| weight.get("group"));
    let flat = ["_genkey_0", "group", "weight.group"].map(|key| arguments.get(key));
    let group = flat.into_iter().flatten().chain(nested).next()?;
    Some((
        call,
        group.as_str().map_or(group.to_string(), str::to_owned),
    ))
}

fn other_predicates(spec: &RouteSpec) -> BTreeSet<String> {
    let others = spec.predicates.iter().filter(|call| !is_weight(call));
    others.map(|call| call.shown.replace(' ', "")).collect()
}
