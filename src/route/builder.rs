//! From a route as it is written to one that serves.

use std::cell::RefCell;

use ahash::AHashMap;

use super::catalog;
use super::description::{self, Description};
use super::table::Route;
use super::target::{Targets, Unavailable};
use crate::config::{self, Call, Report, RouteSpec, Routes, Section};
use crate::filter::cors::Cors;
use crate::filter::respond::RESPOND;
use crate::filter::response_header::SET_STATUS;
use crate::filter::{self, BuildContext, BuiltFilter, LoadContext};
use crate::message::Filter;
use crate::predicate::{self, Predicate};

const UNQUOTED: &str = "write `Name=a, b`, in quotes if it stands between `[` and `]`";

pub struct Builder<'a> {
    pub defaults: &'a Routes,
    pub file: &'a LoadContext<'a>,
    pub targets: Targets<'a>,
    pub predicates: Predicates<'a>,
    pub cors: Option<Filter>,
    pub compression: Option<Filter>,
    /// By the address of their call, so that a default filter reads its accounts once.
    pub guards: RefCell<AHashMap<usize, Filter>>,
}

impl Builder<'_> {
    pub fn route(&self, spec: &RouteSpec) -> Option<Route> {
        Some(self.route_or_stand_in(spec)).filter(|route| !route.is_broken)
    }

    /// With a mistake in its predicates or its target, the route is broken.
    pub fn route_or_stand_in(&self, spec: &RouteSpec) -> Route {
        let built = self.predicates.build_each(spec);
        let has_all_predicates = built.iter().all(Option::is_some);
        let predicates: Vec<Box<dyn Predicate>> = built
            .into_iter()
            .map(|predicate| predicate.unwrap_or_else(|| Box::new(predicate::Unknown)))
            .collect();
        let variables = has_all_predicates.then(|| {
            predicates
                .iter()
                .flat_map(|predicate| predicate.variables())
                .collect()
        });
        let context = BuildContext::new(
            spec,
            variables,
            self.targets.runtime.meter(&spec.id),
            self.file,
        );
        let calls = self.filters_in_order(spec);
        let is_restricted = calls.iter().any(|(call, _)| filter::restricts(&call.name));
        let parts = calls
            .iter()
            .filter_map(|&(call, is_own)| Some((self.filter(call, &context)?, is_own)))
            .collect();
        let chains = filter::assemble(parts, &context);
        let target = spec
            .uri
            .as_ref()
            .and_then(|uri| self.targets.build(uri, &context, chains.is_guarded));
        let metadata = spec
            .metadata
            .as_ref()
            .map(|node| Section::of("metadata", node, self.file.report).lenient());
        let cors = metadata
            .and_then(|metadata| Cors::of_route(&metadata.section("cors").owned()))
            .or(self.cors.clone());
        let answers_itself = |call: &Call| {
            [RESPOND.name, SET_STATUS.name]
                .iter()
                .any(|name| config::same_name(name, &call.name))
        };
        let is_whole = has_all_predicates && target.is_some();
        let route = Route {
            is_settled_by_index: matches!(&predicates[..], [only] if only.is_settled_by_clue()),
            predicates,
            answers_preflights: cors.is_some(),
            is_guarded: chains.is_guarded,
            is_restricted,
            may_refuse: !chains.limiters.is_empty() || spec.filters.iter().any(answers_itself),
            is_broken: false,
            is_public: spec.is_public,
            filters: self
                .compression
                .clone()
                .into_iter()
                .chain(cors)
                .chain(chains.all)
                .collect(),
            own_filters: chains.own,
            target: target.unwrap_or_else(|| Box::new(Unavailable)),
            meter: context.meter,
            limiters: chains.limiters,
            description: Description::new(
                spec,
                calls
                    .iter()
                    .map(|(call, _)| description::shown(call))
                    .collect(),
            ),
        };
        if is_whole { route } else { route.into_broken() }
    }

    /// Each filter, and whether it is the route's own.
    fn filters_in_order<'a>(&'a self, spec: &'a RouteSpec) -> Vec<(&'a Call, bool)> {
        let interleaved = &self.defaults.interleaved_filters;
        let in_turns = (0..interleaved.len().max(spec.filters.len())).flat_map(|turn| {
            [
                interleaved.get(turn).map(|call| (call, false)),
                spec.filters.get(turn).map(|call| (call, true)),
            ]
        });
        self.defaults
            .leading_filters
            .iter()
            .map(|call| (call, false))
            .chain(in_turns.flatten())
            .collect()
    }

    fn filter(&self, call: &Call, context: &BuildContext) -> Option<BuiltFilter> {
        let Some(kind) = catalog::FILTERS
            .iter()
            .map(|row| &row.kind)
            .find(|kind| config::same_name(kind.name, &call.name))
        else {
            if !self
                .file
                .acknowledged
                .iter()
                .any(|name| config::same_name(name, &call.name))
            {
                let advice = advice(call, catalog::FILTERS.iter().map(|row| row.kind.name));
                let custom = "if it is a Java filter that checks callers, use Jwt, ApiKey, BasicAuth or ForwardAuth";
                let accept = format!(
                    "; then remove it, or add `acknowledge: [{}]`",
                    call.shown_name
                );
                let hint = advice.map_or_else(
                    || format!("{custom}{accept}"),
                    |text| {
                        if text.ends_with('?') {
                            text
                        } else {
                            text + &accept
                        }
                    },
                );
                let hint = if call.shown_name == call.name {
                    hint
                } else {
                    UNQUOTED.to_owned()
                };
                self.file
                    .report
                    .error(call.line, format!("unknown filter `{}`", call.shown_name))
                    .hint(hint);
            }
            return None;
        };
        let address = std::ptr::from_ref(call).addr();
        if let Some(guard) = self.guards.borrow().get(&address) {
            return Some(BuiltFilter::Guard(guard.clone()));
        }
        let part = call.with_arguments(kind.shortcut, self.file.report, |args| {
            (kind.build)(args, context)
        })?;
        if let BuiltFilter::Guard(guard) = &part {
            self.guards.borrow_mut().insert(address, guard.clone());
        }
        Some(part)
    }
}

fn advice<'a>(call: &Call, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let replacement = catalog::REPLACEMENTS
        .iter()
        .find(|(name, _)| config::same_name(name, &call.name));
    replacement
        .map(|(_, text)| (*text).to_owned())
        .or_else(|| Some(config::suggest(&call.name, known)).filter(|guess| guess.ends_with('?')))
}

pub struct Predicates<'a> {
    pub shared: predicate::Shared,
    pub report: &'a Report,
}

impl Predicates<'_> {
    /// `None` if any has a mistake.
    pub fn build(&self, spec: &RouteSpec) -> Option<Vec<Box<dyn Predicate>>> {
        self.build_each(spec).into_iter().collect()
    }

    fn build_each(&self, spec: &RouteSpec) -> Vec<Option<Box<dyn Predicate>>> {
        let build = |call: &Call| {
            let mut kinds = catalog::PREDICATES.iter().map(|row| &row.kind);
            let names = kinds.clone().map(|kind| kind.name);
            let Some(kind) = kinds.find(|kind| config::same_name(kind.name, &call.name)) else {
                let hint = advice(call, names.clone())
                    .unwrap_or_else(|| config::suggest(&call.name, names));
                self.report
                    .error(
                        call.line,
                        format!("unknown predicate `{}`", call.shown_name),
                    )
                    .hint(hint);
                return None;
            };
            call.with_arguments(kind.shortcut, self.report, |args| {
                (kind.build)(args, &self.shared)
            })
        };
        spec.predicates.iter().map(build).collect()
    }
}
