//! Compiles a file. Starting, checking and reloading all come through here, and none of it opens a socket.

use std::fmt;
use std::sync::Arc;

use super::catalog;
use super::index::Index;
use super::table::{Description, Route, Table};
use super::target::{self, Targets};
use crate::config::{
    self, AdminSettings, Call, Document, ListenSettings, Problem, Report, RouteSpec, Routes, Settings, Severity,
};
use crate::filter::{self, FileContext, Part, Site};
use crate::limit::{LimitSettings, Protection};
use crate::links::{LinkService, Policy, StoreSettings};
use crate::predicate::Predicate;
use crate::redis::RedisSettings;
use crate::retained::Retained;
use crate::telemetry::metrics::RouteMeter;
use crate::upstream::{Instances, Service};

/// The settings that take a restart to change.
#[derive(Clone, PartialEq)]
pub struct Startup {
    pub listen: ListenSettings,
    pub admin: AdminSettings,
    pub redis: Option<RedisSettings>,
    pub limits: LimitSettings,
    pub store: StoreSettings,
}

impl Startup {
    /// The sections in which `other` differs.
    pub fn changes(&self, other: &Self) -> Vec<&'static str> {
        let sections = [
            ("server", self.listen != other.listen),
            ("admin", self.admin != other.admin),
            ("redis", self.redis != other.redis),
            ("limits", self.limits != other.limits),
            ("database` or `shortlinks", self.store != other.store),
        ];
        sections.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }
}

/// The state that outlives a reload.
pub struct Runtime {
    pub protection: Arc<Protection>,
    pub instances: Instances,
    pub links: Arc<LinkService>,
    meters: Retained<String, RouteMeter>,
}

impl Runtime {
    fn new(startup: &Startup) -> Self {
        let protection = Protection::new(startup.limits, startup.redis.clone());
        Self {
            protection,
            instances: Instances::default(),
            links: Arc::new(LinkService::new(startup.store.clone())),
            meters: Retained::default(),
        }
    }

    fn meter(&self, route: &str) -> Arc<RouteMeter> {
        self.meters.get_or_insert_with(route.to_owned(), || RouteMeter::new(route))
    }
}

pub struct Compiled {
    pub table: Table,
    pub startup: Startup,
    pub runtime: Arc<Runtime>,
    pub warnings: Vec<Problem>,
}

/// A file with at least one error, and all that was found in it.
#[derive(Debug)]
pub struct Rejected(pub Vec<Problem>);

impl fmt::Display for Rejected {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
        let errors = self.0.iter().filter(|problem| problem.severity == Severity::Error).count();
        out.write_str(&count(errors, "error"))
    }
}

impl std::error::Error for Rejected {}

/// `1 route`, `2 routes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Compiles against `runtime`, or against a new one. Nothing that is running changes until the table is used.
pub fn load(
    name: &str,
    bytes: std::io::Result<Vec<u8>>,
    profiles: &[String],
    runtime: Option<Arc<Runtime>>,
) -> Result<Compiled, Rejected> {
    let report = Report::new(name);
    let bytes = bytes.map_err(|error| drop(report.error(0, format!("cannot read the file: {error}")))).ok();
    let document = bytes.and_then(|bytes| Document::parse(&bytes, profiles, &report));
    let compiled = document.map(|document| compile(&document, &report, runtime));
    let problems = report.finish();
    match compiled {
        Some(compiled) if problems.iter().all(|problem| problem.severity == Severity::Warning) => {
            Ok(Compiled { warnings: problems, ..compiled })
        }
        _ => Err(Rejected(problems)),
    }
}

fn compile(document: &Document, report: &Report, runtime: Option<Arc<Runtime>>) -> Compiled {
    let root = document.root(report);
    let gateway = config::gateway_section(&root);
    let Settings { listen, requests, admin } = Settings::read(&root);
    let shortlinks = root.section("shortlinks");
    let store = StoreSettings::read(&root, &shortlinks);
    let startup =
        Startup { listen, admin, redis: RedisSettings::read(&root), limits: LimitSettings::read(&root), store };
    let runtime = runtime.unwrap_or_else(|| Arc::new(Runtime::new(&startup)));
    let services = Service::read_all(&root, &runtime.instances);
    let mut specs = Routes::read(&root, &gateway);
    specs.specs.sort_by_key(|spec| spec.order);
    let file = FileContext::read(&root, &gateway, &requests, &runtime.protection);
    let redirects = specs.specs.iter().filter(|spec| target::is_redirect(spec));
    let entrances =
        redirects.filter_map(|spec| report.in_route(&spec.id, || Some(target::entrances(&predicates(spec, report)?))));
    let link_policy =
        Arc::new(Policy::read(&shortlinks, entrances.flatten().collect(), runtime.links.local_address.clone()));
    let targets = Targets { services: &services, runtime: &runtime, link_policy: &link_policy };
    let compiler = Compiler { defaults: &specs, file: &file, targets };
    let routes: Vec<_> =
        specs.specs.iter().filter_map(|spec| report.in_route(&spec.id, || compiler.route(spec))).collect();
    let mut index = Index::default();
    routes.iter().zip(0..).for_each(|(route, position)| index.add(position, &route.predicates));
    if routes.len() == specs.specs.len() {
        for (line, path) in file.forwards.take().into_iter().filter(|(_, path)| !index.has_path(path)) {
            report
                .warning(line, format!("no route matches `{path}`, so this forward answers 404"))
                .hint("add a route for it, with `Respond` for a fixed answer");
        }
    }
    drop(file);
    config::check_foreign_sections(&root, &gateway);
    let table = Table { routes, services, link_policy, settings: requests, unrouted: runtime.meter(""), index };
    Compiled { table, startup, runtime, warnings: Vec::new() }
}

struct Compiler<'a> {
    defaults: &'a Routes,
    file: &'a FileContext<'a>,
    targets: Targets<'a>,
}

impl Compiler<'_> {
    fn route(&self, spec: &RouteSpec) -> Option<Route> {
        let predicates = predicates(spec, self.file.report);
        let variables = predicates.as_ref().map(|all| all.iter().flat_map(|predicate| predicate.variables()).collect());
        let site = Site::new(spec, variables, self.targets.runtime.meter(&spec.id), self.file);
        let calls = self.filters_in_order(spec);
        let parts: Vec<_> =
            calls.iter().filter_map(|&(call, is_own)| Some((self.filter(call, &site)?, is_own))).collect();
        let chains = filter::assemble(parts, &site);
        let target = self.targets.build(spec.uri.as_ref()?, &site);
        let description = Description {
            route_id: spec.id.clone(),
            uri: spec.uri.as_ref()?.shown(),
            order: spec.order,
            predicate: spec.predicates.iter().map(|call| call.shown.as_str()).collect::<Vec<_>>().join(" && "),
            filters: calls.iter().map(|(call, _)| call.shown.clone()).collect(),
            metadata: spec.metadata.as_ref().map(config::Node::to_json),
        };
        Some(Route {
            is_settled_by_index: matches!(predicates.as_deref(), Some([only]) if only.is_settled_by_clue()),
            predicates: predicates?,
            filters: chains.all.into_iter().collect(),
            own_filters: chains.own,
            target: target?,
            meter: site.meter,
            limiters: chains.limiters,
            description,
        })
    }

    /// Each filter, and whether it is the route's own.
    fn filters_in_order<'a>(&'a self, spec: &'a RouteSpec) -> Vec<(&'a Call, bool)> {
        let interleaved = &self.defaults.interleaved_filters;
        let in_turns = (0..interleaved.len().max(spec.filters.len())).flat_map(|turn| {
            [interleaved.get(turn).map(|call| (call, false)), spec.filters.get(turn).map(|call| (call, true))]
        });
        self.defaults.leading_filters.iter().map(|call| (call, false)).chain(in_turns.flatten()).collect()
    }

    fn filter(&self, call: &Call, site: &Site) -> Option<Part> {
        let Some(kind) = catalog::FILTERS.iter().find(|kind| config::same_name(kind.name, &call.name)) else {
            if !self.file.acknowledged.iter().any(|name| config::same_name(name, &call.name)) {
                let hint = config::suggest(&call.name, catalog::FILTERS.iter().map(|kind| kind.name));
                self.file.report.error(call.line, format!("unknown filter `{}`", call.name)).hint(hint);
            }
            return None;
        };
        call.with_arguments(kind.shortcut, self.file.report, |args| (kind.build)(args, site))
    }
}

/// `None` if any has a mistake.
fn predicates(spec: &RouteSpec, report: &Report) -> Option<Vec<Box<dyn Predicate>>> {
    let build = |call: &Call| {
        let kind = catalog::PREDICATES.iter().find(|kind| config::same_name(kind.name, &call.name));
        if kind.is_none() {
            let hint = config::suggest(&call.name, catalog::PREDICATES.iter().map(|kind| kind.name));
            report.error(call.line, format!("unknown predicate `{}`", call.name)).hint(hint);
        }
        call.with_arguments(kind?.shortcut, report, kind?.build)
    };
    spec.predicates.iter().map(build).collect::<Vec<_>>().into_iter().collect()
}
