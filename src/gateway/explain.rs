//! Runs one request through the real matcher and filters, and calls nothing.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method, Uri, header};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Gateway, Source};
use crate::api_error::{ApiError, Result};
use crate::config::{Files, Problem};
use crate::message::{Failure, Headers, Name, Peer, Request, Value, path};
use crate::route::{self, Rejected, Route, Runtime};
use crate::upstream::DryRun;

const MAX_LOSERS_SHOWN: usize = 50;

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
        } else {
            ["http://", "http://localhost"][usize::from(self.url.starts_with('/'))]
        };
        let url: Uri = format!("{start}{}", self.url)
            .parse()
            .map_err(|error| ApiError::bad_request(format!("the URL is malformed: {error}")))?;
        let method = self
            .method
            .as_deref()
            .unwrap_or("GET")
            .to_uppercase()
            .parse::<Method>();
        let parse = |line: &String| -> Option<(HeaderName, HeaderValue)> {
            line.split_once(':')
                .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()))
        };
        let headers = self
            .headers
            .iter()
            .take(256)
            .map(parse)
            .collect::<Option<Headers>>();
        let mut headers =
            headers.ok_or_else(|| ApiError::bad_request("write each header as 'Name: value'"))?;
        let host = url.authority().map_or("", |authority| authority.as_str());
        headers.insert_if_absent(header::HOST, crate::message::headers::text_value(host));
        let from = SocketAddr::new(self.from.unwrap_or([127, 0, 0, 1].into()), 50_000);
        let peer = Arc::new(Peer::new(
            from,
            matches!(url.scheme_str(), Some("https" | "wss")),
        ));
        let (method, target) = method
            .ok()
            .zip(path::with_query(url.path(), url.query()).parse().ok())
            .ok_or_else(|| ApiError::bad_request("the method is malformed"))?;
        Ok(Request::new(peer, method, target, headers))
    }

    /// Compiles `files` against state of its own. Also returns their warnings.
    pub async fn answer(
        &self,
        mut request: Request,
        source: Source,
        files: Files,
    ) -> std::result::Result<(Explanation, Vec<Problem>), Rejected> {
        let assumed_service = self
            .service
            .clone()
            .or_else(|| path::segments(request.path()).next().map(str::to_owned));
        let (dry_run, (report, bytes)) = (
            Arc::new(DryRun {
                assumed_service,
                ..DryRun::default()
            }),
            source.read_from(files),
        );
        let mut compiled = route::load(
            report,
            bytes,
            &source.profiles,
            &source.catalog,
            Some(Arc::new(Runtime::rehearsing(dry_run.clone()))),
        )?;
        let warnings = std::mem::take(&mut compiled.warnings);
        let asked = request.headers.clone();
        let gateway = Gateway::new(compiled, super::ConfigFile::new(source));
        let table = gateway.table();
        // What the question says is no news of a real proxy.
        gateway
            .has_warned_of_proxy
            .store(true, std::sync::atomic::Ordering::Relaxed);
        gateway.identify(&table, &mut request);
        let route = gateway.route(&table, &mut request);
        let tried = if matches!(route, Ok(_) | Err(Failure::NoRoute)) {
            &table.routes[..]
        } else {
            &[]
        };
        let losers: Vec<_> = tried
            .iter()
            .take_while(|tried| !route.is_ok_and(|winner| std::ptr::eq(*tried, winner)))
            .collect();
        let why = |route: &&Route| {
            (
                route.description.route_id.clone(),
                route.first_miss(&request).unwrap_or("it").to_owned(),
            )
        };
        let passed_over: Vec<_> = losers.iter().take(MAX_LOSERS_SHOWN).map(why).collect();
        let winner = route.ok().map(|Route { description, .. }| Winner {
            id: description.route_id.clone(),
            uri: description.uri.clone(),
            variables: request
                .ctx
                .variables
                .iter()
                .map(|variable| (variable.name.to_string(), variable.escaped.to_string()))
                .collect(),
            filters: description.filters.clone(),
        });
        let outcome = match route {
            Ok(route) => table.chain(route).run(&mut request).await,
            Err(failure) => table.answer_unrouted(failure, &mut request),
        };
        let redactor = table.secrets.for_requests();
        let hide = |text: &str| redactor.redact_escaped(text);
        // The asker's own values come back unchanged, or a guess at a secret would be confirmed by its mask.
        let pair = |name: &str, separator: &str, value: &str, is_askers: bool| {
            let shown = if is_askers {
                value.to_owned()
            } else {
                redactor.redact_value(name, value)
            };
            format!("{name}{separator}{shown}")
        };
        let lines = |head: &Headers| -> Vec<_> {
            let line = |(name, value): (Name, Value)| {
                pair(
                    &name.to_lowercase(),
                    ": ",
                    &String::from_utf8_lossy(value.as_bytes()),
                    asked.get_all(name).any(|own| own == value),
                )
            };
            head.iter().map(line).collect()
        };
        let call = |call: crate::upstream::Rehearsed| {
            let parameter = |text: &str| {
                text.split_once('=').map_or_else(
                    || hide(text),
                    |(name, value)| pair(name, "=", value, self.url.contains(text)),
                )
            };
            let url = call.url.split_once('?').map(|(place, query)| {
                format!(
                    "{}?{}",
                    hide(place),
                    query
                        .split('&')
                        .map(parameter)
                        .collect::<Vec<_>>()
                        .join("&")
                )
            });
            Call {
                method: call.method.to_string(),
                url: url.unwrap_or_else(|| hide(&call.url)),
                headers: lines(&call.headers),
            }
        };
        let reason = outcome.as_ref().err().map(|failure| failure.reason());
        let response = super::finish(outcome, &mut request.ctx, &table.settings);
        let explanation = Explanation {
            more_passed_over: losers.len() - passed_over.len(),
            passed_over,
            route: winner,
            notes: dry_run.notes.lock().iter().map(|note| hide(note)).collect(),
            calls: dry_run.calls.lock().drain(..).map(call).collect(),
            status: response.status.as_u16(),
            reason,
            headers: lines(&response.headers),
        };
        Ok((explanation, warnings))
    }
}

impl Gateway {
    /// By the files as they were loaded, and the shared routes.
    pub async fn explain(&self, question: Question) -> Result<Explanation> {
        // It compiles every route, so one at a time.
        let request = question.request()?;
        let _turn = self.file.lock().await;
        let source = self.source.clone();
        let files = self.table().files.clone();
        let rehearse = move || {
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
        tokio::task::spawn_blocking(|| crate::telemetry::unrecorded(rehearse)).await?
    }
}
