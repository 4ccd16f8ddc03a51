//! From a route as it is written to one that serves.

use std::cell::RefCell;
use std::sync::Arc;

use ahash::AHashMap;

use super::description::Description;
use super::target::{self, TargetContext, basic};
use super::{Catalog, Route, Runtime, unknown};
use crate::config::{Call, Report, RouteSpec, Routes, Section, suggest};
use crate::filter::authorize::Arrivals;
use crate::filter::cors::Cors;
use crate::filter::{self, BuildContext, BuiltFilter, LoadContext, Role, RouteFilter, Strangers};
use crate::links::Policy;
use crate::message::{Filter, Target};
use crate::predicate::{self, Predicate};

pub struct RouteBuilder<'a> {
    pub catalog: &'a Catalog,
    pub defaults: &'a Routes,
    pub file: &'a LoadContext<'a>,
    pub runtime: &'a Runtime,
    pub link_policy: &'a Arc<Policy>,
    pub predicates: PredicateBuilder<'a>,
    pub cors: Option<Filter>,
    pub compression: Option<Filter>,
    /// By the address of their call, so that a default filter reads its accounts once.
    pub default_guards: RefCell<AHashMap<usize, BuiltFilter>>,
}

/// A filter as a route has it.
#[derive(Clone, Copy)]
struct FilterCall<'a> {
    call: &'a Call,
    role: Role,
    is_default: bool,
}

impl RouteBuilder<'_> {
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
        let variables = predicates
            .iter()
            .flat_map(|predicate| predicate.variables());
        let context = BuildContext::new(
            spec,
            has_all_predicates.then(|| variables.collect()),
            self.predicates.depend_on_caller(spec),
            self.runtime.meter(&spec.id),
            self.file,
        );

        let calls = self.filters_in_order(spec);
        self.check_authorization_order(&calls);
        let mut filters = Vec::new();
        for call in &calls {
            if call.role == Role::Authorizes {
                // The rules of a default filter are for other routes too.
                let predicates = if call.is_default {
                    &[]
                } else {
                    &predicates[..]
                };
                context
                    .route_build_state()
                    .replace(Arrivals::of(predicates, &filters));
            }
            filters.extend(self.filter(*call, &context));
        }
        let is_guarded = turns_strangers_away(&filters);
        let chains = filter::assemble(filters, &context);
        let target = self.target(&context, is_guarded);
        let cors = self.cors_of(spec);

        let responds_itself = calls
            .iter()
            .any(|call| call.role == Role::Responds && !call.is_default);
        let is_whole = has_all_predicates && target.is_some();
        let route = Route {
            is_settled_by_index: matches!(&predicates[..], [only] if only.is_settled_by_clue()),
            predicates,
            answers_preflights: cors.is_some(),
            is_guarded,
            is_restricted: calls.iter().any(|call| call.role.is_guard()),
            may_refuse: responds_itself || !chains.limiters.is_empty(),
            is_broken: false,
            is_public: spec.is_public,
            is_redirect: super::target::api::is_redirect(spec),
            error_format: spec.error_format.clone(),
            filters: self
                .compression
                .iter()
                .cloned()
                .chain(cors)
                .chain(chains.all)
                .collect(),
            own_filters: chains.own,
            target: target.unwrap_or_else(|| Box::new(basic::Unavailable)),
            meter: context.meter,
            limiters: chains.limiters,
            description: Description::new(spec, calls.iter().map(|call| call.call), self.catalog),
        };
        if is_whole { route } else { route.into_broken() }
    }

    /// The leading defaults, and then Spring's defaults and the route's own by turns.
    fn filters_in_order<'a>(&'a self, spec: &'a RouteSpec) -> Vec<FilterCall<'a>> {
        let default = |call: &'a Call| FilterCall {
            call,
            role: self.catalog.role_of(&call.name),
            is_default: true,
        };
        let own = |call: &'a Call| FilterCall {
            is_default: false,
            ..default(call)
        };
        let interleaved = &self.defaults.interleaved_filters;
        let mut calls: Vec<_> = self.defaults.leading_filters.iter().map(default).collect();
        for turn in 0..interleaved.len().max(spec.filters.len()) {
            calls.extend(interleaved.get(turn).map(default));
            calls.extend(spec.filters.get(turn).map(own));
        }
        calls
    }

    /// Any script may set the principal, and a filter that is unknown has its own error.
    fn check_authorization_order(&self, calls: &[FilterCall]) {
        // The reference builds each filter alone.
        if self.file.report.survey.is_some() {
            return;
        }
        let may_authenticate = |call: &FilterCall| {
            let entry = self.catalog.filter(&call.call.name);
            call.role.authenticates() || entry.is_none_or(|entry| entry.is_from_file())
        };
        for FilterCall { call, role, .. } in calls.iter().take_while(|call| !may_authenticate(call))
        {
            let name = &call.name;
            if *role == Role::Authorizes && !self.file.is_acknowledged(name) {
                let message = format!(
                    "`{name}` has no authentication before it, so it never knows the caller"
                );
                self.file.report.error(call.line, message).hint(format!(
                    "put a filter such as Jwt first; if a `forward:` brings the caller, add `acknowledge: [{name}]`"
                ));
            }
        }
    }

    fn filter(&self, call: FilterCall, context: &BuildContext) -> Option<RouteFilter> {
        let built = if call.is_default {
            self.build_default_filter(call.call, context)
        } else {
            self.build_filter(call.call, context)
        };
        Some(RouteFilter {
            built: built?,
            role: call.role,
            is_default: call.is_default,
        })
    }

    fn build_default_filter(&self, call: &Call, context: &BuildContext) -> Option<BuiltFilter> {
        let address = std::ptr::from_ref(call).addr();
        if let Some(guard) = self.default_guards.borrow().get(&address) {
            return guard.shared();
        }
        let built = self.build_filter(call, context)?;
        if let Some(guard) = built.shared() {
            self.default_guards.borrow_mut().insert(address, guard);
        }
        Some(built)
    }

    fn build_filter(&self, call: &Call, context: &BuildContext) -> Option<BuiltFilter> {
        let report = self.file.report;
        let Some(entry) = self.catalog.filter(&call.name) else {
            if !self.file.is_acknowledged(&call.name) {
                unknown::report_filter(call, self.catalog, report);
            }
            return None;
        };
        let build =
            || call.with_arguments(entry.shortcut, report, |args| (entry.build)(args, context));
        if entry.role.is_guard() {
            report.with_reason(call.line, &entry.name, build)
        } else {
            build()
        }
    }

    fn target(&self, build: &BuildContext, is_authenticated: bool) -> Option<Box<dyn Target>> {
        let node = build.route.uri.as_ref()?;
        let mut args = Section::empty("", node.line, self.file.report);
        args.set("uri", node);
        let uri = args.required::<String>("uri")?;
        let (scheme, name) = target::split(&uri);
        let factory = match self.catalog.target(&scheme) {
            Some(factory) => factory,
            // The proxy can best say what is wrong with a mistyped URL.
            None if name.is_none() || scheme.starts_with("http") || scheme.starts_with("ws") => {
                &basic::PROXY
            }
            None => {
                let hint = if scheme.ends_with("lb") {
                    "use `lb://`; the Java filter that chose its instances does not carry over"
                        .to_owned()
                } else {
                    suggest(&scheme, self.catalog.schemes())
                };
                args.error("uri", format!("`{scheme}://` is not a kind of target"))
                    .hint(hint);
                self.file.report.group_latest(&scheme, &build.route.id);
                return None;
            }
        };
        let context = TargetContext {
            uri: &uri,
            build,
            is_authenticated,
            runtime: self.runtime,
            link_policy: self.link_policy,
        };
        self.file
            .report
            .with_reason(node.line, "uri", || (factory.build)(&args, &context))
    }

    /// The route's own rules, or else the global ones.
    fn cors_of(&self, spec: &RouteSpec) -> Option<Filter> {
        let own = spec.metadata.as_ref().and_then(|node| {
            let metadata = Section::of("metadata", node, self.file.report).lenient();
            Cors::of_route(&metadata.section("cors").owned())
        });
        own.or_else(|| self.cors.clone())
    }
}

/// An optional filter leaves that to the rules that follow it.
fn turns_strangers_away(filters: &[RouteFilter]) -> bool {
    let has_rules = filters.iter().any(|filter| filter.role == Role::Authorizes);
    let mut authenticators = filters.iter().filter(|filter| filter.role.authenticates());
    authenticators.any(|filter| has_rules || filter.built.strangers() != Strangers::Pass)
}

pub struct PredicateBuilder<'a> {
    pub catalog: &'a Catalog,
    pub context: predicate::PredicateContext,
    pub report: &'a Report,
}

impl PredicateBuilder<'_> {
    /// `None` if any has a mistake.
    pub fn build_all(&self, spec: &RouteSpec) -> Option<Vec<Box<dyn Predicate>>> {
        self.build_each(spec).into_iter().collect()
    }

    fn build_each(&self, spec: &RouteSpec) -> Vec<Option<Box<dyn Predicate>>> {
        spec.predicates
            .iter()
            .map(|call| self.build(call))
            .collect()
    }

    fn build(&self, call: &Call) -> Option<Box<dyn Predicate>> {
        let Some(factory) = self.catalog.predicate(&call.name) else {
            unknown::report_predicate(call, self.catalog, self.report);
            return None;
        };
        let built = self.report.with_reason(call.line, factory.name, || {
            call.with_arguments(factory.shortcut, self.report, |args| {
                (factory.build)(args, &self.context)
            })
        })?;
        Some(built.0)
    }

    fn depend_on_caller(&self, spec: &RouteSpec) -> bool {
        let mut factories = spec
            .predicates
            .iter()
            .filter_map(|call| self.catalog.predicate(&call.name));
        factories.any(|factory| factory.depends_on_caller)
    }
}
