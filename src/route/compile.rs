//! Compiles a file. Starting, checking and reloading all come through here, and none of it opens a socket.

use std::fmt;
use std::sync::Arc;

use super::builder::{PredicateBuilder, RouteBuilder};
use super::index::Index;
use super::located::Located;
use super::login::LoginRoute;
use super::runtime::StateSettings;
use super::target::api;
use super::{Catalog, Route, Runtime, Startup, Table, description, lost};
use crate::acme::AcmeSettings;
use crate::config::{
    self, Document, ListenSettings, Locator, NamedToken, Problem, Report, RouteSpec, Routes,
    Section, Settings, Severity, Survey,
};
use crate::filter::LoadContext;
use crate::filter::auth::Logins;
use crate::filter::compress::Compression;
use crate::filter::cors::Cors;
use crate::filter::limit::PlanNames;
use crate::filter::sentinel::SentinelRules;
use crate::links::Policy;
use crate::message::Filter;
use crate::predicate;
use crate::telemetry::TraceSettings;
use crate::upstream::{Dialer, ServiceResolver};
use crate::wire::ServerTls;

pub struct Compiled {
    pub table: Table,
    pub startup: Startup,
    pub runtime: Arc<Runtime>,
    pub warnings: Vec<Problem>,
    pub(crate) survey: Survey,
}

/// A file with at least one error, and all that was found in it.
#[derive(Debug)]
pub struct Rejected(pub Vec<Problem>);

impl fmt::Display for Rejected {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for problem in &self.0 {
            writeln!(out, "{problem}")?;
        }
        let errors = self
            .0
            .iter()
            .filter(|problem| problem.severity == Severity::Error)
            .count();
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
    catalog: &Catalog,
    runtime: Option<Arc<Runtime>>,
) -> Result<Compiled, Rejected> {
    let document = match bytes {
        Ok(bytes) => Document::parse(&bytes, profiles, &report),
        Err(error) => {
            report_unreadable(&error, &report);
            None
        }
    };
    let compiled = document.map(|document| compile(&document, &report, catalog.clone(), runtime));
    let problems = report.finish();
    let has_errors = problems
        .iter()
        .any(|problem| problem.severity == Severity::Error);
    match compiled {
        Some(compiled) if !has_errors => Ok(Compiled {
            warnings: problems,
            ..compiled
        }),
        _ => Err(Rejected(problems)),
    }
}

fn report_unreadable(error: &std::io::Error, report: &Report) {
    let mut problem = report.error(0, format!("cannot read the file: {error}"));
    if error.kind() == std::io::ErrorKind::NotFound {
        problem.hint("write one with `tidegate init`, or name yours with --config");
    }
}

fn compile(
    document: &Document,
    report: &Report,
    mut catalog: Catalog,
    runtime: Option<Arc<Runtime>>,
) -> Compiled {
    let root = document.root(report);
    let gateway = config::gateway_section(&root);
    let server = root.section("server");
    let ssl = config::with_server_bundle(server.section("ssl"), &root);
    let compression = Compression::read(&server.section("compression"));
    let Settings {
        listen,
        requests,
        admin,
        access_log_file,
    } = Settings::read(&root, &server, &gateway);
    let shortlinks = root.section("shortlinks");
    let tracing = TraceSettings::read(&root.section("tracing"));
    let state = StateSettings::read(&root, &shortlinks);
    let tokens = NamedToken::read_all(&root, admin.token.as_ref());
    let runtime = runtime.unwrap_or_else(|| Arc::new(Runtime::new(state.clone())));
    let takes_shared_routes = root.or("shared-routes", true);
    let startup = Startup {
        takes_shared_routes,
        listen,
        admin,
        access_log_file,
        tracing,
        state,
    };

    let httpclient = root
        .section("httpclient")
        .over(gateway.section("httpclient").lenient());
    let dialer = Arc::new(Dialer::read(
        &httpclient,
        &gateway,
        runtime.instances.hosts.clone(),
        runtime.outbound.clone(),
    ));
    let mut specs = Routes::read(document, &root, &gateway, dialer.timeouts);
    specs.specs.sort_by_key(|spec| spec.order);
    let resolver = ServiceResolver::read(&root, &requests, dialer.clone(), &runtime.instances);
    let mut file = LoadContext::read(
        &root,
        &gateway,
        &requests,
        &runtime.protection,
        &runtime.verifiers,
        &runtime.sessions,
        &runtime.filter_state,
        &resolver,
    );
    file.ids = runtime.outbound.grant(runtime.ids.clone());
    file.consumers = match &runtime.live {
        Some(running) => Some(running.consumers.clone()),
        None => runtime.outbound.grant(runtime.consumers.clone()),
    };
    catalog.read_settings(&file);
    super::scripts::add_scripts(&mut catalog, &root, &runtime.scripts);

    let locator = Locator::read(&gateway, &file.acknowledged, dialer.timeouts);
    let (mut located, mut located_specs) = locator
        .map(|locator| Located::new(locator, &resolver, &runtime))
        .unzip();
    let mut shared = RouteSpec::read_shared(
        dialer.timeouts,
        gateway.is_present() && !root.has("routes"),
        report,
    );
    if let Some(base_path) = config::base_path(&root) {
        let outside = shared.iter_mut().chain(located_specs.iter_mut().flatten());
        for spec in specs.specs.iter_mut().chain(outside) {
            spec.place_under(&base_path);
        }
    }
    let predicates = || PredicateBuilder {
        catalog: &catalog,
        context: predicate::PredicateContext::read(&root, &gateway),
        report,
    };
    let redirects = specs
        .specs
        .iter()
        .chain(&shared)
        .filter(|spec| api::is_redirect(spec));
    let mounts = redirects.filter_map(|spec| {
        spec.read_with(report, || Some(api::mounts(&predicates().build_all(spec)?)))
    });
    let link_policy = Arc::new(Policy::read(
        &shortlinks,
        mounts.flatten().collect(),
        runtime.links.local_address.clone(),
    ));

    let (tls, acme) = read_tls(ssl, &startup.listen, &runtime, &link_policy, &dialer);

    let cors_settings = gateway.section("globalcors");
    let global_cors = Cors::global(&cors_settings);
    let answers_any_preflight = cors_settings.or("add-to-simple-url-handler-mapping", false);
    let sentinel = file.state::<SentinelRules>();
    let builder = RouteBuilder {
        defaults: &specs,
        file: &file,
        catalog: &catalog,
        runtime: &runtime,
        link_policy: &link_policy,
        predicates: predicates(),
        cors: global_cors.clone().map(|cors| Filter::Around(cors)),
        compression,
        default_guards: Default::default(),
    };

    let mut routes: Vec<_> = specs
        .specs
        .iter()
        .filter_map(|spec| spec.read_with(report, || builder.route(spec)))
        .collect();
    let are_all_built = routes.len() == specs.specs.len();
    let is_locator_guarded = located
        .as_mut()
        .is_none_or(|located| located.check(&builder, &routes));
    let is_all_guarded = is_locator_guarded
        && routes
            .iter()
            .all(|route| route.is_guarded || route.is_public);
    add_outside_routes(
        &mut routes,
        shared.iter().chain(located_specs.iter().flatten()),
        &builder,
    );
    config::check_java(document, &root, &specs, &|name| {
        catalog.filter(name).is_some()
    });
    lost::check_replaced(&specs, &catalog, &file.acknowledged, report);
    lost::check_shadows(&routes, specs.specs.iter().chain(&shared), report);
    let mut index = Index::default();
    for (position, route) in (0..).zip(&routes) {
        index.add(position, &route.predicates);
    }
    if are_all_built && located.is_none() {
        let has_route = |id: &str| routes.iter().any(|route| route.description.route_id == id);
        sentinel.check_resources(has_route, report);
        check_forwards(&file, &index);
        file.state::<PlanNames>().check(report);
    }

    let logins = file.state::<Logins>();
    if !report.has_errors() {
        logins.check_relays(report);
    }
    let login = LoginRoute::new(&logins, builder.cors.clone(), &runtime);

    let identity_headers = file.identity_headers.take().into_iter().collect();
    let api_keys = file.api_keys.take();
    let accounts = file.accounts.take();
    let limiters = file.limiters.clone();
    limiters.fill(routes.iter().flat_map(|route| &route.limiters));
    let takes_consumer_keys = file.takes_consumer_keys.get();
    let plans = file.state::<PlanNames>().known();
    drop(file);
    let (services, in_use) = resolver.finish();
    config::check_foreign_sections(document, &root, &gateway, &in_use, is_all_guarded);
    let table = Table {
        has_route_error_formats: routes.iter().any(|route| route.error_format.is_some()),
        routes,
        services,
        link_policy,
        takes_consumer_keys,
        plans,
        tls: tls.map(Arc::new),
        acme: acme.map(Arc::new),
        identity_headers,
        login,
        unrouted_cors: global_cors.filter(|_| answers_any_preflight),
        api_keys,
        accounts,
        limiters,
        index,
        located,
        tokens,
        secrets: Arc::new(report.secrets.borrow().clone()),
        files: report.files.clone(),
        default_filters: specs
            .leading_filters
            .iter()
            .chain(&specs.interleaved_filters)
            .map(|call| description::shown(call, &catalog))
            .collect(),
        is_incomplete: report.files.is_incomplete(),
        is_spring: gateway.is_present(),
        settings: requests,
        unrouted: runtime.meter(""),
        catalog,
    };
    Compiled {
        table,
        startup,
        runtime,
        warnings: Vec::new(),
        survey: report
            .survey
            .as_ref()
            .map(|survey| survey.take())
            .unwrap_or_default(),
    }
}

/// `server.ssl`. A short domain that a file's certificate covers is not ordered.
fn read_tls(
    ssl: Section,
    listen: &ListenSettings,
    runtime: &Runtime,
    links: &Policy,
    dialer: &Dialer,
) -> (Option<ServerTls>, Option<AcmeSettings>) {
    let section = ssl.section("acme");
    let managed = section
        .is_present()
        .then(|| runtime.certificates.clone() as _);
    let tls = ServerTls::read(ssl, listen, managed);
    let Some(server) = tls.as_ref().filter(|_| section.is_present()) else {
        section.lenient();
        return (tls, None);
    };
    let short_domains = links
        .secure_domains()
        .filter(|name| !server.has_file_for(name));
    let acme = AcmeSettings::read(&section, listen, short_domains.collect(), dialer);
    (tls, Some(acme))
}

fn check_forwards(file: &LoadContext, index: &Index) {
    for (line, path) in file.forwards.borrow().iter() {
        if !index.has_path(path) {
            let message = format!("no route matches `{path}`, so this forward answers 404");
            file.report
                .warning(*line, message)
                .hint("add a route for it, with `Respond` for a fixed answer");
        }
    }
}

/// What the database or a registry holds cannot make the file wrong. Within one `order`, the file's routes come first.
fn add_outside_routes<'a>(
    routes: &mut Vec<Route>,
    specs: impl Iterator<Item = &'a RouteSpec>,
    builder: &RouteBuilder,
) {
    let report = builder.file.report;
    let own = routes.len();
    let mut ids: ahash::AHashSet<_> = routes
        .iter()
        .map(|route| route.description.route_id.clone())
        .collect();
    for spec in specs {
        let is_taken = !ids.insert(spec.id.clone());
        if is_taken && !spec.is_shared {
            continue;
        }
        let build = || {
            if is_taken {
                report
                    .error(spec.line, "the file has a route with this id")
                    .hint("delete one of them");
            }
            builder.route_or_stand_in(spec)
        };
        let (route, had_errors) = report.in_route(&spec.id, || report.forgiving(build));
        routes.push(if had_errors || spec.is_broken {
            route.into_broken()
        } else {
            route
        });
    }
    if routes.len() > own {
        routes.sort_by_key(|route| route.description.order);
    }
}
