//! `ForwardAuth=http://auth/check` asks a service about each request. A 2xx lets it through.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{HeaderName, HeaderValue, Method, header};
use serde_json::{Map, Value};

use super::bearer::Place;
use super::remembered::Remembered;
use super::{Authentication, Authenticator, CallerUnknown, guard};
use crate::auth::claims::caller_name;
use crate::auth::{Admission, CrossSiteCheck};
use crate::config::{Section, Shortcut};
use crate::filter::header::Writable;
use crate::filter::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::message::headers::{self, X_FORWARDED_FOR, X_REQUEST_ID};
use crate::message::{
    Body, Failure, Headers, KeySource, KeySpec, Name, Principal, RenewedCookies, Request, Response,
    path,
};
use crate::telemetry::OutageLog;
use crate::upstream::{self, FixedUrl};

const MAX_RESPONSE_SIZE: usize = 64 << 10;

pub const FORWARD_AUTH: FilterFactory = FilterFactory {
    name: "ForwardAuth",
    summary: "[Asks a service](authentication.md#forwardauth) about each request.",
    example: "ForwardAuth=http://127.0.0.1:9000/check",
    role: Role::Authenticates,
    shortcut: Shortcut::InOrder(&["uri"]),
    build,
};

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let answer = AnswerReader::read(args);
    context.reserve_headers(answer.copied.iter());
    let timeout = args.or("timeout", Duration::from_secs(2));
    let cache = read_cache(&args.section("cache"), context);
    let has_cache = cache.is_some();
    args.describe_default("token", "the headers `Authorization` and `Cookie`");
    let places = Place::read_all(args).unwrap_or_else(|| {
        [header::AUTHORIZATION, header::COOKIE]
            .map(Place::Header)
            .into()
    });
    let forward_auth = context.fixed_url(args, "uri").map(|url| ForwardAuth {
        url,
        timeout,
        answer,
        cache,
        places,
        is_dry_run: context.is_dry_run(),
        outage: OutageLog::default(),
    });
    let built = guard(args, context, forward_auth)?;
    // A verdict is for one route, also where this is a default filter.
    Some(if has_cache {
        built.for_one_route()
    } else {
        built
    })
}

/// Many callers can share an address, which is also what `client` falls back on.
fn is_callers_own(source: &KeySource) -> bool {
    use KeySource::{Client, Ip, Path, Route};
    !matches!(source, Client | Ip | Route | Path)
}

fn read_cache(cache: &Section, context: &BuildContext) -> Option<(KeySpec, Remembered)> {
    let key = context.key(cache, "key");
    if !cache.is_present() {
        cache.optional::<Duration>("time-to-live");
        return None;
    }
    if !cache.has("key")
        || key
            .as_ref()
            .is_some_and(|key| !key.always_holds(is_callers_own))
    {
        cache
            .error(
                "key",
                "`key` must tell callers apart, or one's verdict would let others in",
            )
            .hint("name the credential, as in `key: header:Authorization`");
    }
    key.zip(Remembered::read(cache, context))
}

struct ForwardAuth {
    url: FixedUrl,
    timeout: Duration,
    answer: AnswerReader,
    cache: Option<(KeySpec, Remembered)>,
    /// With `optional`, a request that has nothing in these is anonymous.
    places: Vec<Place>,
    is_dry_run: bool,
    outage: OutageLog,
}

/// Why a request goes no further.
enum Denial {
    /// The service's own, for the client.
    Answer(Box<Response>),
    Failure(Failure),
}

/// What is taken from an answer that lets the caller in.
struct AnswerReader {
    /// From the service's response to the request.
    copied: Vec<HeaderName>,
    principal_header: Option<HeaderName>,
    /// From the service's response to the client.
    cookies: Vec<String>,
    /// The keys that lead to the claims in a JSON answer.
    claims_path: Option<String>,
    principal_claim: String,
}

impl AnswerReader {
    fn read(args: &Section) -> Self {
        let mut copied: Vec<_> = args
            .or("response-headers", Vec::new())
            .into_iter()
            .map(|Writable(name)| name)
            .collect();
        let principal_header = args
            .optional::<Writable>("principal-header")
            .map(|name| name.0);
        if let Some(name) = &principal_header
            && !copied.contains(name)
        {
            copied.push(name.clone());
        }
        Self {
            copied,
            principal_header,
            cookies: args.or("response-cookies", Vec::new()),
            claims_path: args.optional("claims-path"),
            principal_claim: args.or("principal-claim-name", "sub".to_owned()),
        }
    }

    /// `None` if `claims-path` leads to no object, which is how some services refuse with a 200.
    fn claims_in(&self, lines: &Headers, body: &[u8]) -> Option<Map<String, Value>> {
        let Some(path) = &self.claims_path else {
            let is_json = !body.is_empty() && headers::media_type(lines).ends_with("json");
            let claims = is_json.then(|| serde_json::from_slice(body).ok());
            return Some(claims.flatten().unwrap_or_default());
        };
        let mut value: Value = serde_json::from_slice(body).ok()?;
        for key in path.split('.') {
            value = value.get_mut(key)?.take();
        }
        match value {
            Value::Object(claims) => Some(claims),
            _ => None,
        }
    }

    fn principal(&self, lines: &Headers, mut claims: Map<String, Value>) -> Principal {
        let text = |name: &HeaderName| {
            Some(String::from_utf8_lossy(lines.get(name)?.as_bytes()).into_owned())
        };
        let name = self.principal_header.as_ref().and_then(text);
        let name = name.or_else(|| caller_name(&claims, &[&self.principal_claim]));
        for header in &self.copied {
            claims.extend(text(header).map(|text| (header.to_string(), text.into())));
        }
        Principal {
            name: name.unwrap_or_default(),
            claims,
        }
    }

    fn copied_lines(&self, lines: &Headers) -> Vec<(HeaderName, HeaderValue)> {
        let mut copied = Vec::new();
        for name in &self.copied {
            copied.extend(
                lines
                    .get_all(name)
                    .map(|line| (name.clone(), line.to_owned())),
            );
        }
        copied
    }

    fn renewed_cookies(&self, lines: &Headers) -> Vec<HeaderValue> {
        let is_listed = |name: &[u8]| self.cookies.iter().any(|own| own.as_bytes() == name);
        lines
            .get_all(header::SET_COOKIE)
            .filter(|line| is_listed(headers::cookie_name(line.as_bytes())))
            .map(|line| line.to_owned())
            .collect()
    }
}

/// Some services believe these over the gateway's `X-Forwarded-` headers, and some read `_` as `-`.
fn is_misleading(name: Name) -> bool {
    name.starts_like("x-original-")
        || name.starts_like("x-rewrite-url")
        || (name.starts_like("x-forwarded-") && name.as_sent().contains(&b'_'))
}

/// The request's own headers, and those that tell what it asks for.
fn headers_for_service(request: &Request) -> Headers {
    let mut lines = request.headers.clone();
    let ctx = &request.ctx;
    lines.remove_matching(|name| {
        is_misleading(name)
            || headers::is_hop_by_hop(name)
            || name == header::CONTENT_LENGTH
            || name == header::HOST
            // The gateway reads the answer itself.
            || name == header::ACCEPT_ENCODING
    });
    upstream::describe_origin(&mut lines, ctx);
    let target = path::with_query(ctx.routed_path(), ctx.original_uri.query());
    for (name, text) in [
        ("x-forwarded-method", request.method.as_str()),
        ("x-forwarded-uri", &target),
        ("x-original-uri", &target),
    ] {
        lines.insert(name, headers::text_value(text));
    }
    lines.insert(
        X_FORWARDED_FOR,
        headers::text_value(&ctx.client_ip.to_string()),
    );
    lines.insert(X_REQUEST_ID, ctx.id.clone());
    lines
}

impl ForwardAuth {
    /// Logs the first failure of a run.
    fn fail(&self, cause: impl Display) -> Denial {
        self.outage
            .failed(format_args!("ForwardAuth cannot check callers: {cause}"));
        Denial::Failure(Failure::AuthUnavailable)
    }

    /// The operator cannot name the method or the site that a request comes from, and a service may go by both.
    fn cache_key(&self, request: &Request) -> Option<(&Remembered, blake3::Hash)> {
        let (spec, remembered) = self.cache.as_ref()?;
        if CrossSiteCheck::default().check(request).is_err() {
            return None;
        }
        let key = remembered.key(&[
            spec.find(request)?.as_bytes(),
            request.method.as_str().as_bytes(),
            request.ctx.host_name().as_bytes(),
        ]);
        Some((remembered, key))
    }

    /// Cookies go to the request that asked, and never into the cache.
    async fn ask(
        &self,
        request: &mut Request,
        time_to_live: Duration,
    ) -> Result<Admission, Denial> {
        let until = Instant::now() + time_to_live;
        let call = self
            .url
            .call(Method::GET, headers_for_service(request), Body::default());
        let mut response = call.await.map_err(|failure| self.fail(failure))?;
        let body = response
            .body
            .collect(MAX_RESPONSE_SIZE)
            .await
            .map_err(|_| self.fail("the answer is cut short, or is over 64 KB"))?;
        if response.status.is_server_error() {
            return Err(self.fail(format_args!("the service answers {}", response.status)));
        }
        self.outage.succeeded("ForwardAuth gets answers again");
        if !response.status.is_success() {
            response.body = body.into();
            return Err(Denial::Answer(Box::new(response)));
        }
        let cookies = self.answer.renewed_cookies(&response.headers);
        if !cookies.is_empty() {
            let state = &mut request.ctx.state;
            let earlier = state.remove::<RenewedCookies>().map(|earlier| earlier.0);
            state.insert(RenewedCookies(
                [earlier.unwrap_or_default(), cookies].concat(),
            ));
        }
        let claims = self.answer.claims_in(&response.headers, &body);
        let claims = claims.or_else(|| self.is_dry_run.then(Map::new));
        let claims = claims.ok_or(Denial::Failure(Failure::Unauthenticated))?;
        let headers = self.answer.copied_lines(&response.headers);
        Ok(Admission {
            principal: Arc::new(self.answer.principal(&response.headers, claims)),
            size: body.len() + headers.iter().map(|(_, line)| line.len()).sum::<usize>(),
            headers,
            until,
        })
    }

    async fn admission(&self, request: &mut Request) -> Result<Arc<Admission>, Denial> {
        let key = self.cache_key(request);
        if let Some((remembered, key)) = &key
            && let Some(known) = remembered.cache.get(key, request.ctx.started)
        {
            return Ok(known);
        }
        let call = async {
            match key {
                Some((remembered, key)) => {
                    let ask = self.ask(request, remembered.time_to_live);
                    Box::pin(remembered.cache.get_or_ask(key, ask)).await
                }
                None => self.ask(request, Duration::ZERO).await.map(Arc::new),
            }
        };
        let answer = tokio::time::timeout(self.timeout, call).await;
        answer.map_err(|_| self.fail("the service does not answer within `timeout`"))?
    }

    /// `Authorization` may be among them, which clients are otherwise free to send.
    fn remove_copied(&self, request: &mut Request) {
        for name in &self.answer.copied {
            request.headers.remove(name);
        }
    }
}

impl Authenticator for ForwardAuth {
    fn has_credential(&self, request: &Request) -> bool {
        self.places.iter().any(|place| place.is_filled(request))
    }

    fn pass_anonymous(&self, request: &mut Request) {
        self.remove_copied(request);
    }

    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        let admission = match self.admission(request).await {
            Ok(admission) => admission,
            Err(Denial::Answer(response)) => return Ok(Authentication::Refused(*response)),
            Err(Denial::Failure(failure)) => return Err(failure),
        };
        self.remove_copied(request);
        for (name, line) in &admission.headers {
            request.headers.append(name, line);
        }
        if self.is_dry_run {
            request.ctx.state.insert(CallerUnknown);
        }
        Ok(Authentication::Identified(admission.principal.clone()))
    }
}
