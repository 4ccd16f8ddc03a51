//! One route as it is written, before the catalog gives its predicates and filters a meaning.

use std::sync::Arc;
use std::time::Duration;

use super::node::{Content, Entry, Node, Text};
use super::{Call, FromText, Report, Section, SharedRoutes, same_name};
use crate::message::error_format::ErrorFormat;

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
