//! Reports the rules of `Authorize` that cannot do what they say.

use super::rule::{Rule, RulePath};
use crate::config::Report;
use crate::filter::{RouteFilter, Strangers};
use crate::predicate::{Clue, Predicate};

/// The requests that can reach the filter.
#[derive(Default)]
pub struct Arrivals {
    /// The leading segments of each `Path` pattern of the route. Empty where any path may come.
    paths: Vec<Vec<Option<String>>>,
    are_all_authenticated: bool,
}

impl Arrivals {
    /// `earlier` are the filters before it.
    pub fn of(predicates: &[Box<dyn Predicate>], earlier: &[RouteFilter]) -> Self {
        let mut shapes = Vec::new();
        for clue in predicates.iter().filter_map(|predicate| predicate.clue()) {
            if let Clue::Paths(paths) = clue {
                shapes = paths;
            }
        }
        let owned = |shape: Vec<Option<&str>>| {
            let segments = shape.into_iter();
            segments.map(|text| text.map(str::to_owned)).collect()
        };
        let refuses_strangers =
            |filter: &RouteFilter| filter.built.strangers() == Strangers::Refused;
        Self {
            paths: shapes.into_iter().map(owned).collect(),
            are_all_authenticated: earlier.iter().any(refuses_strangers),
        }
    }

    fn may_bring(&self, path: &RulePath) -> bool {
        let shape = path.exact.shape();
        let agrees = |route: &Vec<Option<String>>| {
            route.iter().zip(&shape).all(|pair| match pair {
                (Some(own), Some(other)) => own == other || own.is_empty() || other.is_empty(),
                _ => true,
            })
        };
        self.paths.is_empty() || self.paths.iter().any(agrees)
    }
}

pub fn check(rules: &[Rule], arrivals: &Arrivals, report: &Report) {
    for (position, rule) in rules.iter().enumerate() {
        let start = format!("Authorize rule {} can never match", position + 1);
        if let Some(earlier) = hidden_by(rule, &rules[..position]) {
            let number = earlier + 1;
            report
                .error(
                    rule.line,
                    format!("{start}, since rule {number} takes its requests first"),
                )
                .hint(format!("move it above rule {number}, or remove it"));
        } else if !rule.paths.is_empty() && !rule.paths.iter().any(|path| arrivals.may_bring(path))
        {
            // Only a warning, since several routes may share one list by a YAML anchor.
            report
                .warning(
                    rule.line,
                    format!("{start}, since this route takes no such path"),
                )
                .hint(
                    "write the path as the client sends it, before StripPrefix or any other change",
                );
        } else if rule.requirement.allows_anyone() && arrivals.are_all_authenticated {
            let message = format!(
                "Authorize rule {} allows anyone, but a filter before it refuses callers with no credential",
                position + 1
            );
            report
                .warning(rule.line, message)
                .hint("give that filter `optional: true`, or write `allow: authenticated`");
        }
    }
}

/// The first of the `earlier` rules that between them take every request of `rule`.
fn hidden_by(rule: &Rule, earlier: &[Rule]) -> Option<usize> {
    let mut first = None;
    for path in each_or_any(&rule.paths) {
        for method in each_or_any(&rule.methods) {
            let takes_method = |other: &Rule| match method {
                Some(method) => other.takes_method(method.as_str()),
                None => other.methods.is_empty(),
            };
            let position = earlier
                .iter()
                .position(|other| takes_method(other) && takes_path(other, path))?;
            first = Some(position.min(first.unwrap_or(position)));
        }
    }
    first
}

/// `None` stands for any, which is what an empty list means.
fn each_or_any<T>(list: &[T]) -> impl Iterator<Item = Option<&T>> {
    list.iter().map(Some).chain(list.is_empty().then_some(None))
}

fn takes_path(rule: &Rule, path: Option<&RulePath>) -> bool {
    let covers = |own: &RulePath| match path {
        Some(path) => own.exact.covers(&path.exact),
        None => own.exact.takes_all(),
    };
    rule.paths.is_empty() || rule.paths.iter().any(covers)
}
