//! The lists of routes and default filters, from wherever a configuration has them.

use super::node::{Content, Entry, Node, Text};
use super::replaced::Replaced;
use super::{Call, Document, RouteSpec, Section, Timeouts, replaced, weights};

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
        if list.is_none() && !has_others && !may_come_later && !document.has_wrong_remote {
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
            for call in specs.iter_mut().flat_map(|spec| &mut spec.filters) {
                call.translate_from_mvc();
            }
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

    pub fn default_filters(&self) -> impl Iterator<Item = &Call> {
        self.leading_filters.iter().chain(&self.interleaved_filters)
    }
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
