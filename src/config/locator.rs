//! Spring's `discovery.locator`: the pattern from which each service of a registry gets a route.

use std::collections::BTreeMap;

use super::expression::{Scope, Term, evaluate};
use super::{Call, Node, Report, RouteSpec, Section, Text, Timeouts, same_name};

/// Acknowledging this accepts the loss of the locator, so it stays off.
const WHOLE_SECTION: &str = "spring.cloud.gateway.discovery";
const MAX_NAME_LENGTH: usize = 255;
const SAMPLE: &str = "any-service";

type Metadata = BTreeMap<String, String>;

pub struct Locator {
    pub line: u32,
    id_prefix: String,
    is_lower_case: bool,
    include: Node,
    url: Node,
    predicates: Vec<Call>,
    filters: Vec<Call>,
    timeouts: Timeouts,
}

impl Locator {
    pub fn read(gateway: &Section, acknowledged: &[String], timeouts: Timeouts) -> Option<Self> {
        let locator = gateway.section("discovery").lenient().section("locator");
        let line = locator.line_of("enabled");
        let report = gateway.report();
        if !locator.or("enabled", false) {
            return None;
        }
        if acknowledged
            .iter()
            .any(|name| same_name(name, WHOLE_SECTION))
        {
            let message = format!(
                "the locator makes no routes, because `{WHOLE_SECTION}` is acknowledged as lost"
            );
            report
                .warning(line, message)
                .hint("take that out of `acknowledge` to turn it on");
            return None;
        }
        let locator = locator.owned();
        let node = |key, default: &str| match locator.node(key) {
            Some(node) => node.clone(),
            None => Node::from_string(line, default.to_owned()),
        };
        let strip = if locator.has("predicates") {
            r"RewritePath='/'+serviceId+'/?(?<remaining>.*)', '/$\{remaining}'"
        } else {
            "StripPrefix=1"
        };
        Some(Self {
            line,
            id_prefix: locator.or(
                "route-id-prefix",
                "ReactiveCompositeDiscoveryClient_".to_owned(),
            ),
            is_lower_case: locator.or("lower-case-service-id", false),
            include: node("include-expression", "true"),
            url: node("url-expression", "'lb://'+serviceId"),
            predicates: Call::read_list(
                Some(&node("predicates", "Path='/'+serviceId+'/**'")),
                report,
            ),
            filters: Call::read_list(Some(&node("filters", strip)), report),
            timeouts,
        })
    }

    /// Only such a name gets a route, so that none can be a pattern or add to a URL.
    pub fn is_plain_name(name: &str) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        name.len() <= MAX_NAME_LENGTH
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(is_plain)
    }

    /// The route of a service, if it has instances and all of them are included.
    pub fn route(&self, service: &str, instances: &[Metadata]) -> Option<RouteSpec> {
        let is_included = |metadata| {
            let scope = Scope {
                service_id: service,
                metadata,
                quote: |text| Some(text.to_owned()),
            };
            let term = self
                .include
                .text()
                .and_then(|text| evaluate(&text.value, &scope).ok());
            term == Some(Term::Bool(true)) || term == Some(Term::Text("true".to_owned()))
        };
        let first = instances.first()?;
        if !Self::is_plain_name(service) || !instances.iter().all(is_included) {
            return None;
        }
        let mut is_whole = true;
        let route = self.fill(service, first, &mut |_, _| is_whole = false);
        is_whole.then_some(route)
    }

    /// A route for a made-up service, which shows the pattern's mistakes before any service is known.
    pub fn sample(&self, report: &Report) -> RouteSpec {
        let metadata = Metadata::new();
        let mut report_error = |line, error: Option<String>| {
            if let Some(error) = error {
                let hint =
                    "each value here is an expression, such as `\"'/api/' + serviceId + '/**'\"`";
                report
                    .error(
                        line,
                        format!("the locator has an expression that cannot be read: {error}"),
                    )
                    .hint(hint);
            }
        };
        let scope = Scope {
            service_id: SAMPLE,
            metadata: &metadata,
            quote: as_path,
        };
        if let Err(error) = evaluate(self.include.text().map_or("", |text| &text.value), &scope) {
            report_error(self.include.line, Some(error));
        }
        let uri = Node::from_string(self.line, "no://op".to_owned());
        RouteSpec {
            uri: Some(uri),
            ..self.fill(SAMPLE, &metadata, &mut report_error)
        }
    }

    /// `fail` gets the line of each value that is null, or that cannot be read and why. Its call is left out.
    fn fill(
        &self,
        service: &str,
        metadata: &Metadata,
        fail: &mut impl FnMut(u32, Option<String>),
    ) -> RouteSpec {
        let mut fill_text = |service_id: &str, is_regex: bool, line: u32, text: &mut Text| {
            let scope = Scope {
                service_id,
                metadata,
                quote: if is_regex { as_regex } else { as_path },
            };
            text.value = match evaluate(&text.value, &scope) {
                Ok(Term::Text(value)) => value,
                Ok(Term::Bool(flag)) => flag.to_string(),
                unfilled => {
                    fail(line, unfilled.err());
                    return false;
                }
            };
            true
        };
        let mut uri = self.url.clone();
        uri.for_each_text(&mut |line, text| _ = fill_text(service, false, line, text));
        let shown = if self.is_lower_case {
            service.to_lowercase()
        } else {
            service.to_owned()
        };
        let mut fill_calls = |calls: &[Call]| {
            let fill = |call: &Call| {
                call.filled(&mut |is_regex, line, text| fill_text(&shown, is_regex, line, text))
            };
            calls.iter().filter_map(fill).collect()
        };
        let predicates = fill_calls(&self.predicates);
        let filters = fill_calls(&self.filters);
        RouteSpec {
            id: format!("{}{service}", self.id_prefix),
            line: self.line,
            uri: Some(uri),
            predicates,
            filters,
            order: 0,
            priority: 0,
            timeouts: self.timeouts,
            metadata: None,
            error_format: None,
            is_public: false,
            under_spring: true,
            is_included: false,
            is_shared: false,
            is_broken: false,
            uses_http2: None,
        }
    }
}

/// Plain names with slashes between them, which mean nothing more in a pattern.
fn as_path(text: &str) -> Option<String> {
    text.split('/')
        .all(|segment| segment.is_empty() || Locator::is_plain_name(segment))
        .then(|| text.to_owned())
}

fn as_regex(text: &str) -> Option<String> {
    as_path(text).map(|text| text.replace('.', r"\."))
}
