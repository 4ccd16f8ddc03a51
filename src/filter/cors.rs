//! CORS, from `globalcors` or a route's `metadata.cors`. It runs before a route's filters, so refusals carry it too.

use std::sync::Arc;

use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};

use crate::auth::{TrustedByCors, is_same_origin};
use crate::config::{FromText, Section, WholeMatch, try_any};
use crate::message::{
    Around, BoxFuture, Failure, Filter, Name, Next, Outcome, Request, Response, Value, headers,
};
use crate::predicate::path::PathPattern;

const VARY: HeaderValue = HeaderValue::from_static(
    "Origin, Access-Control-Request-Method, Access-Control-Request-Headers",
);

const ALLOW_PRIVATE_NETWORK: HeaderName =
    HeaderName::from_static("access-control-allow-private-network");

/// The first entry whose pattern matches applies.
pub struct Cors(Vec<Entry>);

struct Entry {
    /// `None` for all paths of a route.
    paths: Option<PathPattern>,
    policy: CorsPolicy,
}

type HeaderLines = Vec<(HeaderName, HeaderValue)>;

struct CorsPolicy {
    origins: Vec<String>,
    patterns: Vec<OriginPattern>,
    methods: Vec<String>,
    headers: Vec<String>,
    exposed: Vec<String>,
    allows_credentials: bool,
    allows_private_network: bool,
    max_age: Option<u64>,
}

struct OriginPattern {
    regex: WholeMatch,
    /// Such as `*` or `https://*`.
    takes_any_host: bool,
}

impl FromText for OriginPattern {
    const EXPECTED: &str = "an origin pattern such as https://*.example.com:[80,8080]";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let text = text.trim().trim_end_matches('/').to_lowercase();
        let (host, ports) = text
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once(":["))
            .unwrap_or((&text, ""));
        let name = host.split_once("://").map_or(host, |(_, name)| name);
        let takes_any_host =
            !name.contains(char::is_alphanumeric) || name.ends_with('*') && !name.ends_with(":*");
        let host: Vec<_> = host.split('*').map(fancy_regex::escape).collect();
        let ports = match ports {
            "" => String::new(),
            "*" => r"(:\d+)?".to_owned(),
            list => format!(":({})", list.replace(' ', "").replace(',', "|")),
        };
        Ok(Self {
            regex: WholeMatch::parse(&(host.join(".*") + &ports))?,
            takes_any_host,
        })
    }
}

impl Cors {
    pub fn global(section: &Section) -> Option<Arc<Self>> {
        let report = section.report();
        let mut entries = Vec::new();
        for (key, node) in section.section("cors-configurations").named() {
            let policy = CorsPolicy::read(&Section::of(format!("globalcors {key}"), node, report));
            let Ok(paths) = PathPattern::parse(key.trim_matches(['[', ']'])) else {
                report.error(
                    node.line,
                    format!("`{key}` must be a path pattern such as '[/api/**]'"),
                );
                continue;
            };
            entries.push(Entry {
                paths: Some(paths),
                policy,
            });
        }
        if entries.is_empty() {
            return None;
        }
        Some(Arc::new(Self(entries)))
    }

    pub fn of_route(section: &Section) -> Option<Filter> {
        if !section.is_present() {
            return None;
        }
        let entry = Entry {
            paths: None,
            policy: CorsPolicy::read(section),
        };
        Some(Filter::around(Self(vec![entry])))
    }

    /// Answers a preflight that no route takes. `None` for any other request.
    pub fn answer_unrouted(&self, request: &mut Request) -> Option<Outcome> {
        request.preflight_method()?;
        let allowed = self.allowing_headers(request).transpose()?;
        Some(
            allowed
                .and_then(|lines| add_headers(Ok(Response::empty(StatusCode::OK)), lines, request)),
        )
    }

    fn policy_for(&self, request: &Request) -> Result<Option<&CorsPolicy>, Failure> {
        for Entry { paths, policy } in &self.0 {
            let Some(pattern) = paths else {
                return Ok(Some(policy));
            };
            if pattern.matches(
                request.path(),
                true,
                &request.ctx.regex_budget,
                &mut Vec::new(),
            )? {
                return Ok(Some(policy));
            }
        }
        Ok(None)
    }

    /// The headers that allow the request. `None` if it is none of CORS's business.
    fn allowing_headers(&self, request: &mut Request) -> Result<Option<HeaderLines>, Failure> {
        let Some(policy) = self.policy_for(request)? else {
            return if request.preflight_method().is_some() {
                Err(Failure::CorsDenied)
            } else {
                Ok(None)
            };
        };
        match request.headers.get(header::ORIGIN) {
            Some(origin)
                if request.preflight_method().is_some() || !is_same_origin(origin, request) =>
            {
                let is_named = policy.names_origin(origin, request)?;
                if !is_named && !policy.takes_any(origin, request)? {
                    return Err(Failure::CorsDenied);
                }
                let lines = policy
                    .headers_for(origin, request)
                    .ok_or(Failure::CorsDenied)?;
                if is_named && policy.allows_credentials {
                    request.ctx.state.insert(TrustedByCors);
                }
                Ok(Some(lines))
            }
            _ => Ok(Some(Vec::new())),
        }
    }
}

fn any_matches<'a>(
    patterns: impl Iterator<Item = &'a OriginPattern>,
    origin: &str,
    request: &Request,
) -> Result<bool, Failure> {
    try_any(patterns, |pattern| {
        let origin = origin.trim_end_matches('/').to_lowercase();
        pattern.regex.is_match(&origin, &request.ctx.regex_budget)
    })
}

fn covers(list: &[String], wanted: &str) -> bool {
    list.iter()
        .any(|item| item == "*" || item.trim_end_matches('/').eq_ignore_ascii_case(wanted))
}

impl CorsPolicy {
    fn read(section: &Section) -> Self {
        let list = |key| section.or(key, Vec::<String>::new());
        // A comma inside `:[80,81]` does not end a pattern.
        let lone_pattern = section.is_text("allowedOriginPatterns")
            && list("allowedOriginPatterns").concat().contains(":[");
        let policy = Self {
            origins: list("allowedOrigins"),
            patterns: if lone_pattern {
                Vec::from_iter(section.optional("allowedOriginPatterns"))
            } else {
                section.or("allowedOriginPatterns", Vec::new())
            },
            methods: section.or("allowedMethods", vec!["GET".to_owned(), "HEAD".to_owned()]),
            headers: list("allowedHeaders"),
            exposed: list("exposedHeaders"),
            allows_credentials: section.or("allowCredentials", false),
            allows_private_network: section.or("allowPrivateNetwork", false),
            max_age: section.optional::<u32>("maxAge").map(u64::from),
        };
        if policy.allows_credentials && covers(&policy.origins, "*") {
            section
                .error(
                    "allowedOrigins",
                    "browsers refuse the origin `*` with credentials",
                )
                .hint("list the origins");
        }
        if policy.allows_private_network && covers(&policy.origins, "*") {
            section
                .error(
                    "allowedOrigins",
                    "the origin `*` would open the private network to every site",
                )
                .hint("list the origins");
        }
        policy
    }

    /// Whether it is listed, or matches a pattern that names a host.
    fn names_origin(&self, origin: Value, request: &Request) -> Result<bool, Failure> {
        let Some(name) = origin.to_str() else {
            return Ok(false);
        };
        let name = name.trim_end_matches('/');
        let is_listed = |listed: &String| listed.trim_end_matches('/').eq_ignore_ascii_case(name);
        let patterns = self.patterns.iter().filter(|own| !own.takes_any_host);
        Ok(self.origins.iter().any(is_listed) || any_matches(patterns, name, request)?)
    }

    /// Whether it passes as every other site would.
    fn takes_any(&self, origin: Value, request: &Request) -> Result<bool, Failure> {
        let Some(name) = origin.to_str() else {
            return Ok(false);
        };
        let patterns = self.patterns.iter().filter(|own| own.takes_any_host);
        Ok(covers(&self.origins, "*") || any_matches(patterns, name, request)?)
    }

    fn headers_for(&self, origin: Value, request: &Request) -> Option<HeaderLines> {
        let asked = request.preflight_method();
        let method: &Method = asked.as_ref().unwrap_or(&request.method);
        if !covers(&self.methods, method.as_str()) {
            return None;
        }
        let shown = if covers(&self.origins, "*") {
            "*"
        } else {
            origin.to_str()?
        };
        let mut lines = vec![
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, shown.to_owned()),
            (
                header::ACCESS_CONTROL_EXPOSE_HEADERS,
                self.exposed.join(", "),
            ),
        ];
        if self.allows_credentials {
            lines.push((header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true".to_owned()));
        }
        if asked.is_some() {
            let wanted = headers::items(&request.headers, &header::ACCESS_CONTROL_REQUEST_HEADERS)
                .filter_map(|name| str::from_utf8(name).ok());
            let (allowed, denied): (Vec<_>, Vec<_>) = wanted
                .filter(|name| !name.is_empty())
                .partition(|name| covers(&self.headers, name));
            if allowed.is_empty() && !denied.is_empty() {
                return None;
            }
            let methods = if covers(&self.methods, "*") {
                method.to_string()
            } else {
                self.methods.join(",").to_uppercase()
            };
            let asks_for_private_network = request
                .headers
                .get("access-control-request-private-network")
                .is_some_and(|asked| asked == "true");
            if self.allows_private_network && asks_for_private_network {
                lines.push((ALLOW_PRIVATE_NETWORK, "true".to_owned()));
            }
            lines.extend([
                (header::ACCESS_CONTROL_ALLOW_METHODS, methods),
                (header::ACCESS_CONTROL_ALLOW_HEADERS, allowed.join(", ")),
                (
                    header::ACCESS_CONTROL_MAX_AGE,
                    self.max_age.map(|age| age.to_string()).unwrap_or_default(),
                ),
            ]);
        }
        Some(
            lines
                .into_iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(name, text)| (name, headers::text_value(&text)))
                .collect(),
        )
    }
}

impl Around for Cors {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let lines = match self.allowing_headers(request) {
                Ok(Some(lines)) => lines,
                Ok(None) => return next.run(request).await,
                Err(refusal) => return add_headers(Err(refusal), Vec::new(), request),
            };
            let outcome = match request.preflight_method() {
                Some(_) => Ok(Response::empty(StatusCode::OK)),
                None => next.run(request).await,
            };
            add_headers(outcome, lines, request)
        })
    }
}

/// Our `lines` take the place of the upstream's. The headers that it exposes stay, unless the settings name their own.
fn add_headers(mut outcome: Outcome, lines: HeaderLines, request: &mut Request) -> Outcome {
    request.ctx.answer_headers.extend(lines);
    match &mut outcome {
        Ok(response) => {
            let is_ours = |name: Name| {
                name.starts_with("access-control-") && name != header::ACCESS_CONTROL_EXPOSE_HEADERS
            };
            response.headers.remove_matching(is_ours);
            response.headers.append(header::VARY, VARY);
        }
        Err(_) => request.ctx.answer_headers.push((header::VARY, VARY)),
    }
    outcome
}
