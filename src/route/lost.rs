//! Routes and guards that are written down and would never run.

use ahash::AHashMap;

use super::{Catalog, Route};
use crate::config::{Call, Report, RouteSpec, Routes, Severity, Shortcut, same_name};
use crate::filter::Role;
use crate::predicate;

/// The arguments of a guard that narrow who passes.
const RESTRICTIONS: [&str; 5] = ["allow", "deny", "audiences", "issuer", "scopes"];

/// A profile or an import that has its own list must not switch a guard off by accident.
pub fn check_replaced(
    routes: &Routes,
    catalog: &Catalog,
    acknowledged: &[String],
    report: &Report,
) {
    let is_guard = |call: &Call| catalog.role_of(&call.name).is_guard();
    let defaults: Vec<_> = routes
        .leading_filters
        .iter()
        .chain(&routes.interleaved_filters)
        .collect();
    let compare = |list: &str, earlier: &Call, line: u32, running: &[&Call]| {
        if acknowledged.iter().any(|name| same_name(name, list)) {
            return;
        }
        let Some((severity, loss)) = loss_of(earlier, running, catalog) else {
            return;
        };
        let place = report.place(earlier.line, line);
        let message = format!(
            "these `{list}` replace an earlier list, so `{}` on {place} {loss}",
            earlier.shown_name
        );
        let mut problem = if severity == Severity::Error {
            report.error(line, message)
        } else {
            report.warning(line, message)
        };
        problem.hint(format!("repeat it here, or add `acknowledge: [{list}]`"));
    };
    for replaced in &routes.replaced_filters {
        compare(
            "default-filters",
            &replaced.earlier,
            replaced.line,
            &defaults,
        );
    }
    if routes.replaced_routes.is_empty() {
        return;
    }
    let by_id: AHashMap<_, _> = routes.specs.iter().map(|spec| (&spec.id, spec)).collect();
    let is_open = |spec: &RouteSpec| {
        !spec
            .filters
            .iter()
            .chain(defaults.iter().copied())
            .any(is_guard)
    };
    let has_open_route = routes.specs.iter().any(is_open);
    for replaced in &routes.replaced_routes {
        // The requests of a route that has gone may reach any other.
        let running: Vec<_> = match by_id.get(&replaced.earlier.id) {
            Some(successor) => successor
                .filters
                .iter()
                .chain(defaults.iter().copied())
                .collect(),
            None if has_open_route => Vec::new(),
            None => continue,
        };
        for guard in replaced
            .earlier
            .filters
            .iter()
            .filter(|call| is_guard(call))
        {
            report.in_route(&replaced.earlier.id, || {
                compare("routes", guard, replaced.line, &running)
            });
        }
    }
}

/// What becomes of a filter when those that are `running` take its place, and how grave that is.
fn loss_of(earlier: &Call, running: &[&Call], catalog: &Catalog) -> Option<(Severity, String)> {
    let guard = catalog
        .filter(&earlier.name)
        .filter(|entry| entry.role.is_guard());
    let successors: Vec<_> = running
        .iter()
        .filter(|call| same_name(&call.name, &earlier.name))
        .collect();
    if successors.is_empty() {
        // A script or a removed header may be what keeps clients from passing for someone else.
        let is_script = catalog
            .filter(&earlier.name)
            .is_some_and(|entry| entry.is_from_file());
        let removes_header = same_name(&earlier.name, "RemoveRequestHeader");
        let severity = if guard.is_some() || is_script || removes_header {
            Severity::Error
        } else {
            Severity::Warning
        };
        return Some((severity, "would not run".to_owned()));
    }
    let shortcut = guard?.shortcut;
    let has = |call: &Call, argument: &str| {
        let is_shortcut_list = matches!(shortcut, Shortcut::List { name, .. } if name == argument);
        (is_shortcut_list && call.has_shortcut_pieces()) || call.shown_argument(argument).is_some()
    };
    let is_lost = |argument: &&str| {
        has(earlier, argument) && !successors.iter().any(|call| has(call, argument))
    };
    if let Some(argument) = RESTRICTIONS.into_iter().find(is_lost) {
        return Some((Severity::Error, format!("would lose its `{argument}`")));
    }
    let is_optional = |call: &Call| {
        let value = call.shown_argument("optional");
        value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    };
    let has_rules = |call: &&Call| catalog.role_of(&call.name) == Role::Authorizes;
    if !is_optional(earlier)
        && successors.iter().all(|call| is_optional(call))
        && !running.iter().any(has_rules)
    {
        return Some((Severity::Error, "would become optional".to_owned()));
    }
    let exceptions = earlier.shown_argument("except");
    let has_others = |call: &&&Call| {
        call.shown_argument("except")
            .is_some_and(|own| Some(own) != exceptions)
    };
    successors
        .iter()
        .all(has_others)
        .then(|| (Severity::Warning, "would get another `except`".to_owned()))
}

/// Reports each route that an earlier one with a plain prefix, such as `/**`, hides from every request, if it is an included
/// route, whose author may not see the other, or a guard behind a route that has none. A shared route cannot make the
/// file wrong, so it gets a warning.
pub fn check_shadows<'a>(
    routes: &[Route],
    specs: impl Iterator<Item = &'a RouteSpec>,
    report: &Report,
) {
    let specs: AHashMap<_, _> = specs
        .map(|spec| ((spec.id.as_str(), spec.is_shared), spec))
        .collect();
    for (route, earlier) in shadows(routes) {
        let Some(spec) = specs.get(&(
            route.description.route_id.as_str(),
            route.description.is_shared,
        )) else {
            continue;
        };
        report.in_route(&spec.id, || {
            if !spec.is_included && !route.is_unguarded_by(earlier) {
                return;
            }
            let message = shadow_message(earlier);
            let mut problem = if spec.is_shared {
                report.warning(spec.line, message)
            } else {
                report.error(spec.line, message)
            };
            problem.hint(SHADOW_HINT);
        });
    }
}

const SHADOW_HINT: &str = "give this route a lower `order`, or the other a higher one";

fn shadow_message(earlier: &Route) -> String {
    format!(
        "no request can reach it, because `{}` comes first and takes all its paths",
        earlier.description.route_id
    )
}

/// Why one of the wanted routes would guard nothing, if that is so.
pub fn why_shadowed(routes: &[Route], is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let (route, earlier) = shadows(routes).into_iter().find(|(route, earlier)| {
        route.is_unguarded_by(earlier) && is_wanted(&route.description.route_id)
    })?;
    Some(format!(
        "route `{}`: {}; {SHADOW_HINT}",
        route.description.route_id,
        shadow_message(earlier)
    ))
}

impl Route {
    fn is_unguarded_by(&self, earlier: &Self) -> bool {
        self.is_restricted && !earlier.is_restricted && !self.is_broken
    }
}

/// Each route that is hidden, with one that hides it.
fn shadows(routes: &[Route]) -> Vec<(&Route, &Route)> {
    let mut prefixes: AHashMap<Vec<Option<&str>>, &Route> = AHashMap::new();
    let mut found = Vec::new();
    for route in routes {
        let shapes = predicate::path_shapes(&route.predicates);
        let hiders = shapes.iter().map(|shape| {
            (0..=shape.len()).find_map(|length| prefixes.get(&shape[..length]).copied())
        });
        if let Some(&[earlier, ..]) = hiders.collect::<Option<Vec<_>>>().as_deref() {
            found.push((route, earlier));
        } else if route.is_settled_by_index {
            for shape in shapes {
                prefixes.entry(shape).or_insert(route);
            }
        }
    }
    found
}
