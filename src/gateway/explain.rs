//! Runs one request through the real matcher and filters, and calls nothing.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, Uri, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ConfigFile, ConfigLocation, Gateway};
use crate::api_error::{ApiError, Result};
use crate::config::{Files, Problem, Redactor};
use crate::message::{Failure, Headers, Peer, Request, Response, path};
use crate::remote::RemoteSources;
use crate::route::{self, Rejected, Route, Runtime, Table};
use crate::upstream::{DryRun, Outbound, RecordedCall};

const MAX_PASSED_OVER: usize = 50;
const MAX_HEADERS: usize = 256;
/// The port that the request is taken to come from.
const CLIENT_PORT: u16 = 50_000;

#[derive(clap::Args, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// A whole URL, or a path on localhost
    #[schema(examples("/hello"))]
    url: String,
    /// GET by default
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<String>,
    /// A request header, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "LINE")]
    #[serde(default)]
    headers: Vec<String>,
    /// The address that the request comes from, 127.0.0.1 by default
    #[arg(long, value_name = "IP")]
    #[schema(value_type = Option<String>)]
    from: Option<IpAddr>,
    /// For the discovery locator: a service to take the registry to have, by default the path's first segment
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The first 50 of the routes that were tried before, each with the predicate that did not match.
    pub passed_over: Vec<(String, String)>,
    pub more_passed_over: usize,
    pub route: Option<Winner>,
    /// What was decided or assumed on the way.
    pub notes: Vec<String>,
    /// Each is taken to get an empty 200.
    pub calls: Vec<Call>,
    pub status: u16,
    /// Why the gateway would answer itself.
    pub reason: Option<&'static str>,
    pub headers: Vec<String>,
    /// Only for an error that `errors` gives its shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Winner {
    pub id: String,
    pub uri: String,
    pub variables: Vec<(String, String)>,
    pub filters: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Call {
    pub method: String,
    pub url: String,
    pub headers: Vec<String>,
}

impl Question {
    pub fn request(&self) -> Result<Request> {
        let has_scheme = self
            .url
            .split_once("://")
            .is_some_and(|(scheme, _)| !scheme.contains('/'));
        let start = if has_scheme {
            ""
        } else if self.url.starts_with('/') {
            "http://localhost"
        } else {
            "http://"
        };
        let url: Uri = format!("{start}{}", self.url)
            .parse()
            .map_err(|error| ApiError::bad_request(format!("the URL is malformed: {error}")))?;

        let mut headers = self
            .parse_headers()
            .ok_or_else(|| ApiError::bad_request("write each header as 'Name: value'"))?;
        let host = url.authority().map_or("", |authority| authority.as_str());
        headers.insert_if_absent(header::HOST, crate::message::headers::text_value(host));
        let from = SocketAddr::new(self.from.unwrap_or(Ipv4Addr::LOCALHOST.into()), CLIENT_PORT);
        let is_tls = matches!(url.scheme_str(), Some("https" | "wss"));
        let method = self.method.as_deref().unwrap_or("GET").to_uppercase();
        let method: Method = method
            .parse()
            .map_err(|_| ApiError::bad_request("the method is malformed"))?;
        let target = path::with_query(url.path(), url.query())
            .parse()
            .map_err(|_| ApiError::bad_request("the URL is malformed"))?;
        Ok(Request::new(
            Arc::new(Peer::new(from, is_tls)),
            method,
            target,
            headers,
        ))
    }

    fn parse_headers(&self) -> Option<Headers> {
        let parse = |line: &String| -> Option<(HeaderName, HeaderValue)> {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
        };
        self.headers.iter().take(MAX_HEADERS).map(parse).collect()
    }

    /// Compiles `files` against state of its own. Also returns their warnings.
    pub async fn answer(
        &self,
        mut request: Request,
        source: ConfigLocation,
        files: Files,
    ) -> std::result::Result<(Explanation, Vec<Problem>), Rejected> {
        let assumed_service = self
            .service
            .clone()
            .or_else(|| path::segments(request.path()).next().map(str::to_owned));
        let dry_run = Arc::new(DryRun::new(assumed_service));
        let (report, bytes) = source.read_from(files);
        let mut compiled = route::load(
            report,
            bytes,
            &source.profiles,
            &source.catalog,
            Some(Arc::new(Runtime::for_dry_run(dry_run.clone()))),
        )?;
        let warnings = std::mem::take(&mut compiled.warnings);
        let given_headers = request.headers.clone();
        let gateway = Gateway::new(
            compiled,
            ConfigFile::new(source, RemoteSources::unfollowed()),
        );
        let table = gateway.table();
        // What the question says is no news of a real proxy.
        gateway
            .has_warned_of_proxy
            .store(true, std::sync::atomic::Ordering::Relaxed);
        let outbound = Outbound::recording(dry_run.clone());
        for reserved in &table.identity_headers {
            if request
                .headers
                .names()
                .any(|name| name.is_like(reserved.as_str()))
            {
                outbound.note(|| format!(
                    "The request's `{reserved}` is removed, since a filter names the caller in it."
                ));
            }
        }
        gateway.identify(&table, &mut request);
        // A bare path names no port, and is asked about for its route.
        let redirect = gateway
            .redirect_to_https(&table, &request)
            .filter(|_| self.url.contains("://"));
        if let Some(outcome) = redirect {
            let response = super::finish(outcome, &mut request, &table.settings);
            return Ok((Explanation::of_https_redirect(&response), warnings));
        }
        let route = gateway.route(&table, &mut request);
        let losers = routes_tried_before(&table, route);
        let passed_over: Vec<_> = losers
            .iter()
            .take(MAX_PASSED_OVER)
            .map(|loser| {
                let predicate = loser.first_miss(&request).unwrap_or("it");
                (loser.description.route_id.clone(), predicate.to_owned())
            })
            .collect();
        let winner = route.ok().map(|route| Winner::new(route, &request));
        let outcome = match route {
            Ok(route) => table.chain(route).run(&mut request).await,
            Err(failure) => table.answer_unrouted(failure, &mut request),
        };
        let mask = Mask {
            redactor: &table.secrets.for_requests(),
            given_url: &self.url,
            given_headers,
        };
        let reason = outcome.as_ref().err().map(|failure| failure.reason());
        let mut response = super::finish(outcome, &mut request, &table.settings);
        let mut body = None;
        if reason.is_some() && super::answer::error_format(&request.ctx, &table.settings).is_some()
        {
            let bytes = response.body.collect(usize::MAX).await.unwrap_or_default();
            body = Some(mask.text(&String::from_utf8_lossy(&bytes)));
        }
        let explanation = Explanation {
            more_passed_over: losers.len() - passed_over.len(),
            passed_over,
            route: winner,
            notes: dry_run
                .take_notes()
                .iter()
                .map(|note| mask.text(note))
                .collect(),
            calls: dry_run
                .take_calls()
                .iter()
                .map(|call| mask.call(call))
                .collect(),
            status: response.status.as_u16(),
            reason,
            headers: mask.headers(&response.headers),
            body,
        };
        Ok((explanation, warnings))
    }
}

impl Explanation {
    fn of_https_redirect(response: &Response) -> Self {
        let location = response
            .headers
            .get(header::LOCATION)
            .and_then(|url| url.to_str());
        Self {
            notes: vec!["`server.redirect-to-https` answers before any route is tried.".to_owned()],
            status: response.status.as_u16(),
            headers: Vec::from_iter(location.map(|url| format!("location: {url}"))),
            ..Self::default()
        }
    }
}

fn routes_tried_before<'t>(
    table: &'t Table,
    found: std::result::Result<&Route, Failure>,
) -> Vec<&'t Route> {
    let routes = table.routes.iter();
    match found {
        Ok(winner) => {
            // The login's own route is not among them, and comes first.
            let position = routes.clone().position(|route| std::ptr::eq(route, winner));
            routes.take(position.unwrap_or(0)).collect()
        }
        Err(Failure::NoRoute) => routes.collect(),
        Err(_) => Vec::new(),
    }
}

impl Winner {
    fn new(route: &Route, request: &Request) -> Self {
        let variables = request.ctx.variables.iter();
        Self {
            id: route.description.route_id.clone(),
            uri: route.description.uri.clone(),
            variables: variables
                .map(|variable| (variable.name.to_string(), variable.escaped.to_string()))
                .collect(),
            filters: route.description.filters.clone(),
        }
    }
}

/// Hides the file's secrets. What the user gave comes back unchanged, or a guess at a secret would be confirmed by
/// its mask.
struct Mask<'a> {
    redactor: &'a Redactor,
    given_url: &'a str,
    given_headers: Headers,
}

impl Mask<'_> {
    fn text(&self, text: &str) -> String {
        self.redactor.redact_escaped(text)
    }

    fn call(&self, call: &RecordedCall) -> Call {
        Call {
            method: call.method.to_string(),
            url: self.url(&call.url),
            headers: self.headers(&call.headers),
        }
    }

    fn url(&self, url: &str) -> String {
        let Some((before_query, query)) = url.split_once('?') else {
            return self.text(url);
        };
        let parameters: Vec<_> = query.split('&').map(|pair| self.parameter(pair)).collect();
        format!("{}?{}", self.text(before_query), parameters.join("&"))
    }

    fn parameter(&self, pair: &str) -> String {
        match pair.split_once('=') {
            Some(_) if self.given_url.contains(pair) => pair.to_owned(),
            Some((name, value)) => format!("{name}={}", self.redactor.redact_value(name, value)),
            None => self.text(pair),
        }
    }

    fn headers(&self, headers: &Headers) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, value) in headers.iter() {
            let is_given = self.given_headers.get_all(name).any(|given| given == value);
            let name = name.to_lowercase();
            let mut text = String::from_utf8_lossy(value.as_bytes()).into_owned();
            if !is_given {
                text = self.redactor.redact_value(&name, &text);
            }
            lines.push(format!("{name}: {text}"));
        }
        lines
    }
}

impl Gateway {
    /// By the files as they were loaded, and the shared routes.
    pub async fn explain(&self, question: Question) -> Result<Explanation> {
        let request = question.request()?;
        // It compiles every route, so one at a time.
        let _turn = self.file.lock().await;
        let source = self.source.clone();
        let files = self.table().files.clone();
        let dry_run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()?;
            let answer = runtime.block_on(question.answer(
                request,
                source,
                files.with(files.shared_routes.clone()),
            ));
            answer
                .map(|(explanation, _)| explanation)
                .map_err(|rejected| ApiError::conflict(rejected.to_string()))
        };
        tokio::task::spawn_blocking(|| crate::telemetry::unrecorded(dry_run)).await?
    }
}
