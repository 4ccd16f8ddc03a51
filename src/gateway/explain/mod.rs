//! Runs one request through the real matcher and filters, and calls nothing.
//!
//! The files are compiled anew, against state of their own. A running gateway lends that its limits, bans, breakers,
//! instances, consumers and links to read, so the request meets what a real one would, and uses nothing up.

mod mask;
mod question;
mod rivals;

use std::sync::Arc;

use http::header;
use serde::Serialize;
use utoipa::ToSchema;

use self::mask::Mask;
pub use self::question::Question;
use self::rivals::Share;
use super::{ConfigFile, ConfigLocation, Gateway};
use crate::api_error::{ApiError, Result};
use crate::config::{Files, Problem};
use crate::message::{Failure, Request, Response, path};
use crate::remote::RemoteSources;
use crate::route::{self, Rejected, Route, Runtime, Table};
use crate::upstream::{DryRun, Outbound};

const MAX_PASSED_OVER: usize = 50;

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The closest 50 of the routes that were tried before, each with the predicate that did not match.
    pub passed_over: Vec<(String, String)>,
    pub more_passed_over: usize,
    pub route: Option<Winner>,
    /// If a draw picks the route: those that it picks among. `route` is the result of one draw.
    pub shares: Vec<Share>,
    /// What was decided or assumed on the way.
    pub notes: Vec<String>,
    /// Each is taken to get an empty 200.
    pub calls: Vec<Call>,
    /// A running gateway gives null if it depends on a call, or on a filter that was skipped.
    pub status: Option<u16>,
    /// The status if each of those lets the request through.
    pub assumed_status: u16,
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
    /// By `files` alone. Also returns their warnings.
    pub async fn answer(
        &self,
        request: Request,
        source: ConfigLocation,
        files: Files,
    ) -> std::result::Result<(Explanation, Vec<Problem>), Rejected> {
        let dry_run = Arc::new(DryRun::new(self.assumed_service(&request)));
        let runtime = Runtime::for_dry_run(dry_run.clone());
        let (gateway, warnings) = compile(source, files, runtime)?;
        let port = gateway.startup.listen.address.port();
        let mut explanation = self.run(request, &gateway, port, &dry_run).await;
        explanation.status = Some(explanation.assumed_status);
        Ok((explanation, warnings))
    }

    fn assumed_service(&self, request: &Request) -> Option<String> {
        let first_segment = || path::segments(request.path()).next().map(str::to_owned);
        self.service.clone().or_else(first_segment)
    }

    async fn run(
        &self,
        mut request: Request,
        gateway: &Gateway,
        port: u16,
        dry_run: &Arc<DryRun>,
    ) -> Explanation {
        let table = gateway.table();
        question::send_to_own_port(&mut request, port, gateway.startup.listen.is_tls);
        let mask = Mask {
            redactor: &table.secrets.for_requests(),
            given_url: &self.url,
            given_headers: request.headers.clone(),
        };
        note_removed_headers(&table, &request, &Outbound::recording(dry_run.clone()));
        gateway.identify(&table, &mut request);
        // A bare path names no port, and is asked about for its route.
        let redirect = gateway
            .redirect_to_https(&table, &request)
            .filter(|_| self.url.contains("://"));
        if let Some(outcome) = redirect {
            let response = super::finish(outcome, &mut request, &table.settings);
            return Explanation::of_https_redirect(&response);
        }
        let route = gateway.route(&table, &mut request);
        let losers = rivals::passed_over(&table, route, &request);
        let passed_over: Vec<_> = losers
            .iter()
            .take(MAX_PASSED_OVER)
            .map(|loser| {
                let predicate = loser.first_miss(&request).unwrap_or("it");
                (loser.description.route_id.clone(), predicate.to_owned())
            })
            .collect();
        let shares = match route {
            Ok(_) | Err(Failure::NoRoute) => rivals::shares(&table, &request),
            Err(_) => Vec::new(),
        };
        let winner = route.ok().map(|route| Winner::new(route, &request));
        let outcome = match route {
            Ok(route) => table.chain(route).run(&mut request).await,
            Err(failure) => table.answer_unrouted(failure, &mut request),
        };

        let reason = outcome.as_ref().err().map(|failure| failure.reason());
        let mut response = super::finish(outcome, &mut request, &table.settings);
        let mut body = None;
        if reason.is_some() && super::answer::error_format(&request.ctx, &table.settings).is_some()
        {
            let bytes = response.body.collect(usize::MAX).await.unwrap_or_default();
            body = Some(mask.text(&String::from_utf8_lossy(&bytes)));
        }
        let calls = dry_run.take_calls();
        let status = response.status.as_u16();
        Explanation {
            more_passed_over: losers.len() - passed_over.len(),
            passed_over,
            route: winner,
            shares,
            notes: dry_run
                .take_notes()
                .iter()
                .map(|note| mask.text(note))
                .collect(),
            status: (calls.is_empty() && !dry_run.has_skipped()).then_some(status),
            assumed_status: status,
            calls: calls.iter().map(|call| mask.call(call)).collect(),
            reason,
            headers: mask.headers(&response.headers),
            body,
        }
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
            status: Some(response.status.as_u16()),
            assumed_status: response.status.as_u16(),
            headers: Vec::from_iter(location.map(|url| format!("location: {url}"))),
            ..Self::default()
        }
    }
}

fn compile(
    source: ConfigLocation,
    files: Files,
    runtime: Runtime,
) -> std::result::Result<(Gateway, Vec<Problem>), Rejected> {
    let (report, bytes) = source.read_from(files);
    let runtime = Some(Arc::new(runtime));
    let mut compiled = route::load(report, bytes, &source.profiles, &source.catalog, runtime)?;
    let warnings = std::mem::take(&mut compiled.warnings);
    let file = ConfigFile::new(source, RemoteSources::unfollowed());
    let gateway = Gateway::new(compiled, file);
    // What the question says is no news of a real proxy.
    gateway
        .has_warned_of_proxy
        .store(true, std::sync::atomic::Ordering::Relaxed);
    Ok((gateway, warnings))
}

fn note_removed_headers(table: &Table, request: &Request, outbound: &Outbound) {
    for reserved in &table.identity_headers {
        if request
            .headers
            .names()
            .any(|name| name.is_like(reserved.as_str()))
        {
            outbound.note(|| {
                format!(
                    "The request's `{reserved}` is removed, since a filter names the caller in it."
                )
            });
        }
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

impl Gateway {
    /// By the files as they were loaded, the shared routes, and the state of this moment.
    pub async fn explain(&self, question: Question) -> Result<Explanation> {
        let request = question.request()?;
        // It compiles every route, so one at a time.
        let _turn = self.file.lock().await;
        let source = self.source.clone();
        let files = self.table().files.clone();
        let address = self.runtime.links.local_address.get();
        let port = address.unwrap_or(&self.startup.listen.address).port();
        // Here it is known whether the registry has the service that the path names.
        let has_route = self.table().find(&mut request.duplicate()).is_ok();
        let is_assumed = has_route || question.service.is_some();
        let service = question.assumed_service(&request).filter(|_| is_assumed);
        let dry_run = Arc::new(DryRun::new(service).following(self.runtime.instances.clone()));
        let runtime_with = self.runtime.lend_for_dry_run();
        let explain = move || {
            let executor = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build()?;
            executor.block_on(async {
                let files = files.with(files.shared_routes.clone());
                let (gateway, _) = compile(source, files, runtime_with(dry_run.clone()))
                    .map_err(|rejected| ApiError::conflict(rejected.to_string()))?;
                Ok(question.run(request, &gateway, port, &dry_run).await)
            })
        };
        tokio::task::spawn_blocking(|| crate::telemetry::unrecorded(explain)).await?
    }
}
