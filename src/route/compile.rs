//! Compiles a file. Starting, checking and reloading all come through here, and none of it opens a socket.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::builder::{Arguments, Builder, Predicates};
use super::description;
use super::index::Index;
use super::located::Located;
use super::table::Table;
use super::target::{self, Targets};
use crate::config::{
    self, AdminSettings, Document, ListenSettings, Locator, Problem, Report, Routes, Settings, Severity,
};
use crate::filter::compress::Compression;
use crate::filter::cors::Cors;
use crate::filter::{FileContext, Verifiers};
use crate::limit::{LimitSettings, Protection};
use crate::links::{LinkService, Policy, StoreSettings};
use crate::predicate;
use crate::redis::RedisSettings;
use crate::retained::Retained;
use crate::telemetry::metrics::RouteMeter;
use crate::upstream::{Dialer, Instances, Rehearsal, ServiceBook};
use crate::wire::ServerTls;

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
    pub instances: Arc<Instances>,
    pub(super) rehearsal: Option<Arc<Rehearsal>>,
    verifiers: Verifiers,
    pub links: Arc<LinkService>,
    meters: Retained<String, RouteMeter>,
}

impl Runtime {
    fn new(limits: LimitSettings, redis: Option<RedisSettings>, store: StoreSettings) -> Self {
        let (instances, rehearsal, verifiers, meters) = Default::default();
        Self {
            protection: Protection::new(limits, redis),
            links: Arc::new(LinkService::new(store)),
            instances,
            rehearsal,
            verifiers,
            meters,
        }
    }

    /// One that reaches nothing outside the process, and writes down the calls that it would make.
    pub fn rehearsing(calls: Arc<Rehearsal>) -> Self {
        let report = Report::new("");
        let nothing = config::Section::empty("", 0, &report);
        Self {
            rehearsal: Some(calls),
            ..Self::new(LimitSettings::read(&nothing), None, StoreSettings::read(&nothing, &nothing))
        }
    }

    pub(super) fn meter(&self, route: &str) -> Arc<RouteMeter> {
        self.meters.get_or_insert_with(route.to_owned(), || RouteMeter::new(route))
    }
}

pub struct Compiled {
    pub table: Table,
    pub startup: Startup,
    pub runtime: Arc<Runtime>,
    pub warnings: Vec<Problem>,
    /// What placeholders took from the environment, by name.
    pub secrets: BTreeMap<String, String>,
    pub(super) arguments: BTreeMap<&'static str, Vec<String>>,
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
    report: Report,
    bytes: std::io::Result<Vec<u8>>,
    profiles: &[String],
    runtime: Option<Arc<Runtime>>,
) -> Result<Compiled, Rejected> {
    let bytes = bytes.map_err(|error| drop(report.error(0, format!("cannot read the file: {error}")))).ok();
    let document = bytes.and_then(|bytes| Document::parse(&bytes, profiles, &report));
    let compiled = document.map(|document| compile(&Arc::new(document), &report, runtime));
    conclude(compiled, report)
}

/// Compiles the table's file again, with the services that its locator knows of now. `None` if it has no locator.
pub fn relocate(table: &Table, report: Report, runtime: Arc<Runtime>) -> Option<Result<Compiled, Rejected>> {
    let located = table.located.as_ref()?;
    Some(conclude(Some(compile(&located.document, &report, Some(runtime))), report))
}

fn conclude(compiled: Option<Compiled>, report: Report) -> Result<Compiled, Rejected> {
    let problems = report.finish();
    match compiled {
        Some(compiled) if problems.iter().all(|problem| problem.severity == Severity::Warning) => {
            Ok(Compiled { warnings: problems, ..compiled })
        }
        _ => Err(Rejected(problems)),
    }
}

fn compile(document: &Arc<Document>, report: &Report, runtime: Option<Arc<Runtime>>) -> Compiled {
    let root = document.root(report);
    let gateway = config::gateway_section(&root);
    let server = root.section("server");
    let (ssl, compression) = (server.section("ssl"), Compression::read(&server.section("compression")));
    let Settings { listen, requests, admin } = Settings::read(&root, &server, &gateway);
    let tls = ServerTls::read(ssl, &listen).map(Arc::new);
    let shortlinks = root.section("shortlinks");
    let store = StoreSettings::read(&root, &shortlinks);
    let startup =
        Startup { listen, admin, redis: RedisSettings::read(&root), limits: LimitSettings::read(&root), store };
    let runtime =
        runtime.unwrap_or_else(|| Arc::new(Runtime::new(startup.limits, startup.redis.clone(), startup.store.clone())));
    let httpclient = root.section("httpclient").over(gateway.section("httpclient").lenient());
    let dialer = Arc::new(Dialer::read(&httpclient, &gateway, runtime.instances.clone(), runtime.rehearsal.clone()));
    let mut specs = Routes::read(&root, &gateway, dialer.timeouts);
    specs.specs.sort_by_key(|spec| spec.order);
    let book = ServiceBook::read(&root, &requests, dialer.clone());
    let file = FileContext::read(&root, &gateway, &requests, &runtime.protection, &runtime.verifiers, &book);
    let locator = Locator::read(&gateway, &file.acknowledged, dialer.timeouts);
    let (located, found) = locator.map(|locator| Located::new(locator, document, &book, &runtime)).unzip();
    let arguments = Arguments::default();
    let predicates = || Predicates { shared: predicate::Shared::read(&gateway), report, arguments: &arguments };
    let redirects = specs.specs.iter().filter(|spec| target::is_redirect(spec));
    let entrances =
        redirects.filter_map(|spec| report.in_route(&spec.id, || Some(target::entrances(&predicates().build(spec)?))));
    let link_policy =
        Arc::new(Policy::read(&shortlinks, entrances.flatten().collect(), runtime.links.local_address.clone()));
    let builder = Builder {
        defaults: &specs,
        file: &file,
        targets: Targets { runtime: &runtime, link_policy: &link_policy },
        predicates: predicates(),
        cors: Cors::global(&gateway.section("globalcors")),
        compression,
        guards: Default::default(),
    };
    let build = |spec: &config::RouteSpec| report.in_route(&spec.id, || builder.route(spec));
    let mut routes: Vec<_> = specs.specs.iter().filter_map(build).collect();
    let is_whole = routes.len() == specs.specs.len();
    let is_locator_guarded = located.as_ref().is_none_or(|located| located.check(&builder, &routes));
    // What a registry holds cannot make the file wrong, and the routes that are written out come first.
    let found = found.iter().flatten().filter(|found| specs.specs.iter().all(|spec| spec.id != found.id));
    let at = specs.specs.partition_point(|spec| spec.order <= 0).min(routes.len());
    routes.splice(at..at, found.filter_map(|spec| report.forgiving(|| build(spec))));
    let mut index = Index::default();
    routes.iter().zip(0..).for_each(|(route, position)| index.add(position, &route.predicates));
    if is_whole && located.is_none() {
        for (line, path) in file.forwards.take().into_iter().filter(|(_, path)| !index.has_path(path)) {
            report
                .warning(line, format!("no route matches `{path}`, so this forward answers 404"))
                .hint("add a route for it, with `Respond` for a fixed answer");
        }
    }
    let identity_headers = file.identity_headers.take().into_iter().collect();
    drop(file);
    let (services, in_use) = book.finish();
    let is_all_guarded = is_locator_guarded && routes.iter().all(|route| route.is_guarded || route.is_public);
    config::check_foreign_sections(document, &root, &gateway, &in_use, is_all_guarded || runtime.rehearsal.is_some());
    let table = Table {
        routes,
        services,
        link_policy,
        tls,
        identity_headers,
        index,
        located,
        default_filters: specs
            .leading_filters
            .iter()
            .chain(&specs.interleaved_filters)
            .map(description::shown)
            .collect(),
        is_spring: gateway.is_present(),
        settings: requests,
        unrouted: runtime.meter(""),
    };
    Compiled {
        table,
        startup,
        runtime,
        warnings: Vec::new(),
        secrets: report.secrets.take(),
        arguments: arguments.into_inner(),
    }
}
