//! Routes as they are written, before the catalog gives their predicates and filters a meaning.

use std::sync::Arc;
use std::time::Duration;

use super::node::{Content, Entry, Node, Text};
use super::replaced::Replaced;
use super::{
    Call, Document, FromText, Report, Section, SharedRoutes, replaced, same_name, weights,
};
use crate::message::error_format::ErrorFormat;

pub struct Routes {
    /// In file order, without the disabled ones.
    pub specs: Vec<RouteSpec>,
    /// Top-level default filters, which run before a route's own.
    pub leading_filters: Vec<Call>,
    /// Default filters under `spring.cloud.gateway`, which take turns with a route's own.
    pub interleaved_filters: Vec<Call>,
    pub replaced_filters: Vec<Replaced<Call>>,
    pub replaced_routes: Vec<Replaced<RouteSpec>>,
}

pub struct RouteSpec {
    pub id: String,
    pub line: u32,
    /// `None` once it has been reported as missing.
    pub uri: Option<Node>,
    pub predicates: Vec<Call>,
    pub filters: Vec<Call>,
    pub order: i32,
    /// Routes with a lower priority are shed first.
    pub priority: i32,
    pub timeouts: Timeouts,
    pub metadata: Option<Node>,
    pub error_format: Option<Arc<ErrorFormat>>,
    /// The operator has said that anyone may call it.
    pub is_public: bool,
    pub under_spring: bool,
    pub is_included: bool,
    /// It was added through the API.
    pub is_shared: bool,
    /// It is a shared route with a mistake, so a part of it is missing here.
    pub is_broken: bool,
    /// Its upstream is called over HTTP/2.
    pub uses_http2: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    pub connect: Duration,
    /// From the end of the request to the head of the response.
    pub response: Option<Duration>,
}

impl Routes {
    /// The file's own routes, top-level or in `gateway`, and then the included ones.
    pub fn read(
        document: &Document,
        root: &Section,
        gateway: &Section,
        timeouts: Timeouts,
    ) -> Self {
        let report = root.report();
        let mapped = routes_map(gateway);
        let own = root.node("routes");
        let springs = mapped.as_ref().or(gateway.node("routes"));
        if own.is_some() && springs.is_some_and(|list| !list.items().is_empty()) {
            report
                .error(
                    gateway.line_of("routes"),
                    "these routes would not be served, because top-level `routes` replaces them",
                )
                .hint("put all in one list, or move the top-level ones to a file that `include: [FILE]` names");
        }
        let list = own.or(springs);
        let locator = gateway.section("discovery").lenient().section("locator");
        let has_others =
            root.has("include") || !document.route_lists.is_empty() || locator.or("enabled", false);
        let remote = report.files.remote.as_ref();
        let may_come_later = remote.is_some_and(|remote| remote.lacks_documents());
        if list.is_none() && !has_others && !may_come_later {
            report
                .error(root.line_of("routes"), "there are no `routes`")
                .hint("list them, or write `routes: []` to serve none");
        }
        let nodes = list.map(Node::items).unwrap_or_default();
        let mut specs: Vec<_> = nodes
            .iter()
            .filter_map(|node| RouteSpec::read(node, timeouts, own.is_none(), report))
            .collect();
        if own.is_none() && super::spring::is_mvc(root) {
            specs
                .iter_mut()
                .flat_map(|spec| &mut spec.filters)
                .for_each(Call::translate_from_mvc);
        }
        let mut replaced_routes = replaced::routes(document, root, true, &specs, timeouts);
        replaced_routes.extend(replaced::routes(document, gateway, false, &specs, timeouts));
        let included = document
            .included_routes()
            .iter()
            .filter_map(|node| RouteSpec::read(node, timeouts, false, report));
        specs.extend(included.map(|spec| RouteSpec {
            is_included: true,
            ..spec
        }));
        let remote = document.route_lists.iter().flat_map(Node::items);
        specs.extend(remote.filter_map(|node| RouteSpec::read(node, timeouts, true, report)));
        for spec in specs.iter_mut().filter(|spec| spec.under_spring) {
            for call in &mut spec.filters {
                report.in_route(&spec.id, || call.drop_named_pieces(report));
            }
        }
        weights::check(&specs, report);
        let mut lines = ahash::AHashMap::new();
        for spec in &specs {
            if let Some(first) = lines.insert(&spec.id, spec.line) {
                report
                    .error(
                        spec.line,
                        format!(
                            "the id `{}` is already used on {}",
                            spec.id,
                            report.place(first, spec.line)
                        ),
                    )
                    .hint("give each route its own id");
            }
        }
        let leading_filters = Call::read_list(root.node("default-filters"), report);
        let interleaved_filters = Call::read_list(gateway.node("default-filters"), report);
        let replaced_filters = [root, gateway]
            .into_iter()
            .flat_map(replaced::default_filters)
            .collect();
        Self {
            specs,
            leading_filters,
            interleaved_filters,
            replaced_filters,
            replaced_routes,
        }
    }
}

impl Routes {
    pub fn default_filters(&self) -> impl Iterator<Item = &Call> {
        self.leading_filters.iter().chain(&self.interleaved_filters)
    }
}

impl RouteSpec {
    /// Makes it match only below Spring's base path. The upstream still gets the whole path.
    pub fn place_under(&mut self, base_path: &str) {
        let is_path = |call: &Call| same_name(&call.name, "Path");
        if !self.predicates.iter().any(is_path) {
            self.predicates.push(Call::any_path(self.line));
        }
        for call in self.predicates.iter_mut().filter(|call| is_path(call)) {
            call.prefix_patterns(base_path);
        }
    }

    /// Names the route in the problems that `work` finds. For a shared route they are only warnings.
    pub fn read_with<T>(&self, report: &Report, work: impl FnOnce() -> Option<T>) -> Option<T> {
        report.in_route(&self.id, || {
            if !self.is_shared {
                return work();
            }
            let (result, had_errors) = report.forgiving(work);
            result.filter(|_| !had_errors)
        })
    }

    /// Those that were added through the API. A mistake in one is a warning.
    pub fn read_shared(timeouts: Timeouts, under_spring: bool, report: &Report) -> Vec<Self> {
        let mut lists =
            super::parse_other(SharedRoutes::NAME, &report.files.shared_routes.json, report);
        report.secrets.borrow_mut().mask(&mut lists);
        let read = |node| {
            let (spec, is_broken) =
                report.forgiving(|| Self::read(node, timeouts, under_spring, report));
            Some(Self {
                is_shared: true,
                is_broken,
                ..spec?
            })
        };
        lists
            .iter()
            .flat_map(Node::items)
            .filter_map(read)
            .collect()
    }

    pub(super) fn read(
        node: &Node,
        timeouts: Timeouts,
        under_spring: bool,
        report: &Report,
    ) -> Option<Self> {
        let expanded = node
            .text()
            .and_then(|text| expand_one_line_route(node.line, text));
        let node = expanded.as_ref().unwrap_or(node);
        if node.entries().is_none() {
            report.error(
                node.line,
                "a route must be a map with `id`, `uri` and `predicates`",
            );
            return None;
        }
        let route = Section::of("", node, report);
        let id = read_id(&route);
        report.in_route(&id.clone(), move || {
            let metadata = route.section("metadata").lenient();
            let predicates = route.node("predicates");
            if predicates.is_none_or(|list| list.items().is_empty()) {
                route
                    .error("predicates", "`predicates` is missing")
                    .hint("add `predicates: [Path=/**]` to match every request");
            }
            let spec = Self {
                id,
                line: node.line,
                uri: route
                    .required::<String>("uri")
                    .and_then(|_| route.node("uri").cloned()),
                predicates: Call::read_list(predicates, report),
                filters: Call::read_list(route.node("filters"), report),
                order: route.or("order", 0),
                priority: route
                    .optional("priority")
                    .or_else(|| metadata.optional("priority"))
                    .map_or(0, |Priority(rank)| rank),
                timeouts: timeouts.overridden(&metadata),
                metadata: node
                    .entries()?
                    .iter()
                    .find(|entry| same_name(&entry.key, "metadata"))
                    .map(|entry| entry.value.clone()),
                error_format: super::read_error_format(&metadata.section("errors").owned()),
                is_public: metadata.or("public", false),
                under_spring,
                is_included: false,
                is_shared: false,
                is_broken: false,
                uses_http2: metadata.optional("http2"),
            };
            let enabled = route.or("enabled", true);
            drop(route);
            enabled.then_some(spec)
        })
    }
}

/// Limits and metrics are kept by id, so a made-up one must be the same on every load and node.
fn read_id(route: &Section) -> String {
    route.optional::<String>("id").unwrap_or_else(|| {
        let identity = ["uri", "predicates"]
            .map(|key| route.node(key).map(Node::as_written).unwrap_or_default())
            .concat();
        format!("route-{}", &blake3::hash(identity.as_bytes()).to_hex()[..8])
    })
}

/// The servlet variant's `routes-map`, whose keys are the ids, after its `routes`.
fn routes_map(gateway: &Section) -> Option<Node> {
    let route = |(id, node): (&str, &Node)| {
        let mut node = node.clone();
        let value = id.to_owned();
        if let Content::Map(entries) = &mut node.content {
            let value = Node::from_text(
                node.line,
                Text {
                    value,
                    ..Text::default()
                },
            );
            entries.insert(0, Entry::new("id", node.line, value));
        }
        node
    };
    let listed = gateway
        .node("routes")
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .cloned();
    gateway.has("routes-map").then(|| {
        let all = listed.chain(gateway.section("routes-map").named().into_iter().map(route));
        Node {
            line: gateway.line_of("routes-map"),
            content: Content::List(all.collect()),
        }
    })
}

/// Spring's `id=uri, Predicate=argument, ...`.
fn expand_one_line_route(line: u32, text: &Text) -> Option<Node> {
    let (id, _) = text.value.split_once('=')?;
    let mut pieces = text
        .split_commas(id.len() + 1)
        .map(|piece| Node::from_text(line, piece));
    let entry = |key: &str, value| Entry::new(key, line, value);
    let entries = vec![
        entry("id", Node::from_text(line, text.piece(id.trim()))),
        entry("uri", pieces.next()?),
        entry(
            "predicates",
            Node {
                line,
                content: Content::List(pieces.collect()),
            },
        ),
    ];
    Some(Node {
        line,
        content: Content::Map(entries),
    })
}

impl Timeouts {
    pub fn read(httpclient: &Section) -> Self {
        Self {
            connect: Duration::from_secs(5),
            response: Some(Duration::from_secs(60)),
        }
        .overridden(httpclient)
    }

    fn overridden(self, section: &Section) -> Self {
        let connect = section.or("connect-timeout", self.connect);
        if connect.is_zero() {
            section.error("connect-timeout", "`connect-timeout` must be above zero");
        }
        Self {
            connect,
            response: section
                .optional("response-timeout")
                .map_or(self.response, |ResponseTimeout(limit)| limit),
        }
    }
}

struct ResponseTimeout(Option<Duration>);

impl FromText for ResponseTimeout {
    const EXPECTED: &str = "a duration such as 5s or 5000, or -1 for none";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        match text.trim().strip_prefix('-') {
            Some(negative) => Duration::parse(negative).map(|_| Self(None)),
            None => Duration::parse(text)
                .map(|limit| Self(Some(limit).filter(|limit| !limit.is_zero()))),
        }
    }
}

struct Priority(i32);

impl FromText for Priority {
    const EXPECTED: &str = "low, normal, high or a whole number";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        i32::parse(text)
            .or_else(|_| super::choice(text, &[("low", -1), ("normal", 0), ("high", 1)]))
            .map(Self)
    }
}
