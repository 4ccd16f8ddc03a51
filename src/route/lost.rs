//! Routes and guards that are written down and would never run.

use ahash::AHashMap;

use super::Route;
use crate::config::{Report, RouteSpec, Routes, same_name};
use crate::filter;
use crate::predicate::Clue;

const ACKNOWLEDGEMENT: &str = "default-filters";

/// A profile or an import that has its own `default-filters` must not switch authentication off by accident.
pub fn check_default_filters(routes: &Routes, acknowledged: &[String], report: &Report) {
    if acknowledged.iter().any(|name| same_name(name, ACKNOWLEDGEMENT)) {
        return;
    }
    for (call, line) in &routes.lost_filters {
        let place = report.place(call.line, *line);
        let message = format!(
            "these `default-filters` replace an earlier list, so `{}` on {place} would not run",
            call.shown_name
        );
        let mut problem =
            if filter::restricts(&call.name) { report.error(*line, message) } else { report.warning(*line, message) };
        problem.hint(format!("repeat it here, or add `acknowledge: [{ACKNOWLEDGEMENT}]`"));
    }
}

/// Reports each route that an earlier one with a plain prefix, such as `/**`, hides from every request. That is an error
/// for an included route, whose author may not see the other, and a warning for a guard behind a route that has none.
pub fn check_shadows<'a>(routes: &[Route], specs: impl Iterator<Item = &'a RouteSpec>, report: &Report) {
    let specs: AHashMap<_, _> = specs.map(|spec| ((spec.id.as_str(), spec.is_shared), spec)).collect();
    for (route, earlier) in shadows(routes) {
        let Some(spec) = specs.get(&(route.description.route_id.as_str(), route.description.is_shared)) else {
            continue;
        };
        report.in_route(&spec.id, || {
            let mut problem = match spec.is_included {
                true => report.error(spec.line, shadow_message(earlier)),
                false if route.is_unguarded_by(earlier) => report.warning(spec.line, shadow_message(earlier)),
                false => return,
            };
            problem.hint(SHADOW_HINT);
        });
    }
}

const SHADOW_HINT: &str = "give this route a lower `order`, or the other a higher one";

fn shadow_message(earlier: &Route) -> String {
    format!("no request can reach it, because `{}` comes first and takes all its paths", earlier.description.route_id)
}

/// Why one of the wanted routes would guard nothing, if that is so.
pub fn why_shadowed(routes: &[Route], is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let (route, earlier) = shadows(routes)
        .into_iter()
        .find(|(route, earlier)| route.is_unguarded_by(earlier) && is_wanted(&route.description.route_id))?;
    Some(format!("route `{}`: {}; {SHADOW_HINT}", route.description.route_id, shadow_message(earlier)))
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
        let shapes = route.predicates.iter().find_map(|predicate| match predicate.clue()? {
            Clue::Paths(shapes) => Some(shapes),
            _ => None,
        });
        let shapes = shapes.unwrap_or_else(|| vec![Vec::new()]);
        let hiders =
            shapes.iter().map(|shape| (0..=shape.len()).find_map(|length| prefixes.get(&shape[..length]).copied()));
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
