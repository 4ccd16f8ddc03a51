//! Reports the code that the configuration has neither replaced nor acknowledged.

use super::findings::{Finding, Purpose, Scan};
use crate::config::document::Document;
use crate::config::names::same_name;
use crate::config::problem::Severity;
use crate::config::routes::Routes;
use crate::config::section::Section;

/// In `acknowledge`, it stands for all of a project's code.
const ALL_CODE: &str = "java";

struct Advice {
    severity: Severity,
    /// Follows the name.
    message: String,
    remedy: String,
}

/// What the configuration has, to hold the code against.
struct Replacements<'a> {
    root: &'a Section<'a>,
    routes: &'a Routes,
    is_filter: &'a dyn Fn(&str) -> bool,
}

/// `is_filter` says whether a name is that of a built-in filter or a script.
pub fn check_java(
    document: &Document,
    root: &Section,
    routes: &Routes,
    is_filter: &dyn Fn(&str) -> bool,
) {
    let report = root.report();
    let acknowledged: Vec<String> = root.or("acknowledge", Vec::new());
    let is_acknowledged = |name: &str| acknowledged.iter().any(|known| same_name(known, name));
    if is_acknowledged(ALL_CODE) {
        return;
    }
    let scan = report
        .files
        .java
        .get_or_init(|| Scan::around(document.files()));
    if let Some(cause) = &scan.failure {
        report
            .error(0, format!("the project's code was not searched to its end: {cause}"))
            .hint(format!("look for its filters and security chains yourself; then add `acknowledge: [{ALL_CODE}]`"));
    }
    let replacements = Replacements {
        root,
        routes,
        is_filter,
    };
    let working_folder = std::env::current_dir().unwrap_or_default();
    for finding in &scan.findings {
        let name = name_in_file(finding);
        if is_acknowledged(name) || is_acknowledged(&finding.name) {
            continue;
        }
        let Some(advice) = replacements.advice(finding) else {
            continue;
        };
        let mut problem = report.warning(0, format!("`{}` {}", finding.name, advice.message));
        let file = finding.file.strip_prefix(&working_folder);
        problem.file = file.unwrap_or(&finding.file).display().to_string();
        problem.line = finding.line;
        problem.severity = advice.severity;
        problem.hint(format!(
            "{}, and then add `acknowledge: [{name}]`",
            advice.remedy
        ));
    }
}

/// Spring names a factory's filter for its class, without the ending.
fn name_in_file(finding: &Finding) -> &str {
    let endings = ["GatewayFilterFactory", "RoutePredicateFactory"];
    let shortened = endings
        .iter()
        .find_map(|end| finding.name.strip_suffix(end));
    shortened.unwrap_or(&finding.name)
}

impl Advice {
    fn warning(message: &str, remedy: impl Into<String>) -> Option<Self> {
        Some(Self {
            severity: Severity::Warning,
            message: message.to_owned(),
            remedy: remedy.into(),
        })
    }

    fn error(message: &str, remedy: impl Into<String>) -> Option<Self> {
        Some(Self {
            severity: Severity::Error,
            ..Self::warning(message, remedy)?
        })
    }
}

impl Replacements<'_> {
    /// `None` if it has been replaced.
    fn advice(&self, finding: &Finding) -> Option<Advice> {
        let name = name_in_file(finding);
        match finding.purpose {
            Purpose::GlobalFilter => self.for_global(
                name,
                "is a filter that runs on every request, and would be lost",
                "such as Jwt, ForwardAuth or RemoveRequestHeader",
            ),
            Purpose::SecurityChain => self.for_global(
                name,
                "is a security chain, and its rules would be lost",
                "such as Login for `oauth2Login`, Jwt, BasicAuth or ForwardAuth, and then Authorize with a rule for each `pathMatchers`",
            ),
            Purpose::DefaultSecurity => Advice::error(
                "turns on Spring Security, which asks for a login on every request, and that would be lost",
                "protect the routes with Login, Jwt, BasicAuth or ForwardAuth",
            ),
            Purpose::FilterFactory => self.for_factory(name),
            Purpose::PredicateFactory => Advice::warning(
                "makes a route predicate in code",
                "match by Path, Header, Query or Cookie in its place",
            ),
            Purpose::KeyResolver if self.has_entry("key-resolvers", name) => None,
            Purpose::KeyResolver => Advice::warning(
                "picks the key of a rate limit in code",
                format!(
                    "write `key-resolvers: {{{name}: ip}}` with its key, and `key-resolver: \"#{{@{name}}}\"` in the limiter; or give the limiter a `key`"
                ),
            ),
            Purpose::Routes => Advice::warning(
                "builds routes in code, which would not be served",
                "write them under `routes`",
            ),
            Purpose::FilteredRoutes => Advice::error(
                "builds routes with filters in code, so their requests would go to other routes",
                "write them under `routes`, with their guards",
            ),
            Purpose::RouteStore => Advice::warning(
                "loads routes from a store of its own, which would not be served",
                "import them from Nacos or Consul, or add them as shared routes",
            ),
            Purpose::Endpoints => Advice::warning(
                "answers requests in the gateway itself",
                "move it to a service, or write a route with `Respond` or a script",
            ),
            Purpose::ErrorHandler if self.root.has("errors") => None,
            Purpose::ErrorHandler => Advice::warning(
                "shapes the gateway's error responses",
                "give their body under `errors`",
            ),
            Purpose::Cors => Advice::warning(
                "sets CORS rules in code",
                "write them under `spring.cloud.gateway.globalcors`",
            ),
            Purpose::Sentinel => Advice::warning(
                "applies Sentinel's rules",
                "see that all of them are in a `spring.cloud.sentinel.datasource`, and none in code",
            ),
        }
    }

    /// Spring runs it on every route with no mention in the file, so a script replaces it only as a default filter.
    fn for_global(&self, name: &str, message: &str, examples: &str) -> Option<Advice> {
        let mut defaults = self.routes.default_filters();
        if (self.is_filter)(name) && defaults.any(|call| same_name(&call.name, name)) {
            return None;
        }
        if self.has_entry("scripts", name) {
            return Advice::error(
                "ran on every request, and the script of that name is not a default filter",
                format!("add `{name}` to `default-filters`; or put it on each route that needs it"),
            );
        }
        Advice::error(
            message,
            format!(
                "write a script `{name}` and list it in `default-filters`; or do its work with filters {examples}"
            ),
        )
    }

    /// A route that names an unknown filter is an error by itself.
    fn for_factory(&self, name: &str) -> Option<Advice> {
        if self.has_entry("scripts", name) {
            return None;
        }
        let own = self.routes.specs.iter().flat_map(|spec| &spec.filters);
        let mut calls = own.chain(self.routes.default_filters());
        if (self.is_filter)(name) && calls.any(|call| same_name(&call.name, name)) {
            return Advice::error(
                &format!(
                    "makes the filter `{name}`, and the built-in one of that name would run in its place"
                ),
                "see that the built-in one does the same",
            );
        }
        Advice::warning(
            &format!("makes the filter `{name}` in code"),
            format!("write a script `{name}`; or use built-in filters in its place"),
        )
    }

    fn has_entry(&self, section: &str, name: &str) -> bool {
        let entries = self.root.section(section).named();
        entries.iter().any(|(key, _)| same_name(key, name))
    }
}
