//! CORS, from `globalcors` or a route's `metadata.cors`. It runs before a route's filters, so refusals carry it too.

use std::sync::Arc;

use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};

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
pub struct Cors(Vec<(Option<PathPattern>, Policy)>);

struct Policy {
    origins: Vec<String>,
    patterns: Vec<OriginPattern>,
    methods: Vec<String>,
    headers: Vec<String>,
    exposed: Vec<String>,
    allows_credentials: bool,
    allows_private_network: bool,
    max_age: Option<u64>,
}

struct OriginPattern(WholeMatch);

impl FromText for OriginPattern {
    const EXPECTED: &str = "an origin pattern such as https://*.example.com:[80,8080]";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let text = text.trim().trim_end_matches('/').to_lowercase();
        let (host, ports) = text
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once(":["))
            .unwrap_or((&text, ""));
        let host: Vec<_> = host.split('*').map(fancy_regex::escape).collect();
        let ports = match ports {
            "" => String::new(),
            "*" => r"(:\d+)?".to_owned(),
            list => format!(":({})", list.replace(' ', "").replace(',', "|")),
        };
        WholeMatch::parse(&(host.join(".*") + &ports)).map(Self)
    }
}

impl Cors {
    pub fn global(section: &Section) -> Option<Arc<Self>> {
        let entries = section
            .section("cors-configurations")
            .named()
            .into_iter()
            .filter_map(|(key, node)| {
                let policy = Policy::read(&Section::of(
                    format!("globalcors {key}"),
                    node,
                    section.report(),
                ));
                let complain = |_| {
                    drop(section.report().error(
                        node.line,
                        format!("`{key}` must be a path pattern such as '[/api/**]'"),
                    ))
                };
                Some((
                    Some(
                        PathPattern::parse(key.trim_matches(['[', ']']))
                            .map_err(complain)
                            .ok()?,
                    ),
                    policy,
                ))
            });
        Some(Self(entries.collect()))
            .filter(|cors| !cors.0.is_empty())
            .map(Arc::new)
    }

    pub fn of_route(section: &Section) -> Option<Filter> {
        section
            .is_present()
            .then(|| Filter::around(Self(vec![(None, Policy::read(section))])))
    }

    /// Answers a preflight that no route takes. `None` for any other request.
    pub fn answer_unrouted(&self, request: &mut Request) -> Option<Outcome> {
        request.preflight_method()?;
        let judged = self.judge(request).transpose()?;
        Some(judged.and_then(|lines| mark(Ok(Response::empty(StatusCode::OK)), lines, request)))
    }

    fn policy_for(&self, request: &Request) -> Result<Option<&Policy>, Failure> {
        for (pattern, policy) in &self.0 {
            let Some(pattern) = pattern else {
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
    fn judge(&self, request: &Request) -> Result<Option<Vec<(HeaderName, HeaderValue)>>, Failure> {
        let Some(policy) = self.policy_for(request)? else {
            return if request.preflight_method().is_some() {
                Err(Failure::CorsDenied)
            } else {
                Ok(None)
            };
        };
        match request.headers.get(header::ORIGIN) {
            Some(origin) if request.preflight_method().is_some() || !is_own(origin, request) => {
                if !policy.knows(origin, request)? {
                    return Err(Failure::CorsDenied);
                }
                policy
                    .allow(origin, request)
                    .map(Some)
                    .ok_or(Failure::CorsDenied)
            }
            _ => Ok(Some(Vec::new())),
        }
    }
}

/// Whether `origin` is the site that the browser asked. Forwarding headers are only there if a trusted proxy sent them.
fn is_own(origin: Value, request: &Request) -> bool {
    let Some((scheme, authority)) = origin.to_str().and_then(|origin| origin.split_once("://"))
    else {
        return false;
    };
    let first = |name| {
        headers::items(&request.headers, name)
            .next()
            .and_then(|item| str::from_utf8(item).ok())
    };
    let forwarded = |wanted: &str| {
        let mut pairs = first(header::FORWARDED)?
            .split(';')
            .filter_map(|pair| pair.trim().split_once('='));
        pairs
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.trim_matches('"'))
    };
    let is_secure = request.ctx.peer.is_tls
        || first(headers::X_FORWARDED_PROTO).or(forwarded("proto")) == Some("https");
    let usual_port = if scheme == "https" { "443" } else { "80" };
    let (name, port) = headers::split_port(authority);
    let is_origin = |(own_name, own_port): (&str, Option<&str>)| {
        own_name.eq_ignore_ascii_case(name)
            && own_port.unwrap_or(usual_port) == port.unwrap_or(usual_port)
    };
    let outer = first(headers::X_FORWARDED_HOST)
        .or(forwarded("host"))
        .map(headers::split_port);
    let (outer_name, outer_port) = outer.unwrap_or(request.ctx.host_and_port());
    let outer = (outer_name, outer_port.or(first(headers::X_FORWARDED_PORT)));
    (is_origin(outer) || is_origin(request.ctx.host_and_port()))
        && (!is_secure || scheme == "https")
}

fn covers(list: &[String], wanted: &str) -> bool {
    list.iter()
        .any(|item| item == "*" || item.trim_end_matches('/').eq_ignore_ascii_case(wanted))
}

impl Policy {
    fn read(section: &Section) -> Self {
        let list = |key| section.or(key, Vec::<String>::new());
        // A comma inside `:[80,81]` does not end a pattern.
        let lone_pattern = section.is_text("allowedOriginPatterns")
            && list("allowedOriginPatterns").concat().contains(":[");
        let policy = Self {
            origins: list("allowedOrigins"),
            patterns: match lone_pattern {
                true => section
                    .optional("allowedOriginPatterns")
                    .into_iter()
                    .collect(),
                false => section.or("allowedOriginPatterns", Vec::new()),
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

    fn knows(&self, origin: Value, request: &Request) -> Result<bool, Failure> {
        let Some(name) = origin.to_str() else {
            return Ok(false);
        };
        let name = name.trim_end_matches('/').to_lowercase();
        let matches =
            |pattern: &OriginPattern| pattern.0.is_match(&name, &request.ctx.regex_budget);
        Ok(covers(&self.origins, &name) || try_any(&self.patterns, matches)?)
    }

    fn allow(&self, origin: Value, request: &Request) -> Option<Vec<(HeaderName, HeaderValue)>> {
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
            (
                header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
                if self.allows_credentials { "true" } else { "" }.to_owned(),
            ),
        ];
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
            let lines = match self.judge(request) {
                Ok(Some(lines)) => lines,
                Ok(None) => return next.run(request).await,
                Err(refusal) => return mark(Err(refusal), Vec::new(), request),
            };
            let outcome = match request.preflight_method() {
                Some(_) => Ok(Response::empty(StatusCode::OK)),
                None => next.run(request).await,
            };
            mark(outcome, lines, request)
        })
    }
}

/// Our `lines` take the place of the upstream's. The headers that it exposes stay, unless the settings name their own.
fn mark(
    mut outcome: Outcome,
    lines: Vec<(HeaderName, HeaderValue)>,
    request: &mut Request,
) -> Outcome {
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
