//! `tidegate explain`: runs one request through the real matcher and filters, and calls nothing.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};

use super::FileArgs;
use super::output::say;
use crate::gateway::{self, ConfigFile, Gateway};
use crate::message::{Failure, Peer, Request, path};
use crate::route::{self, Route, Runtime, Table};
use crate::upstream::Rehearsal;

const MOST_LOSERS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct Explain {
    /// A whole URL, or a path on localhost
    #[arg(value_parser = parse_url)]
    url: Uri,
    #[arg(short = 'X', long = "request", value_name = "METHOD", default_value = "GET", value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    method: Method,
    /// A request header, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "LINE", value_parser = parse_header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The address that the request comes from
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    from: IpAddr,
    /// For the discovery locator: a service to take the registry to have [default: the path's first segment]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
}

fn parse_url(text: &str) -> Result<Uri, http::uri::InvalidUri> {
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'));
    format!(
        "{}{text}",
        if has_scheme {
            ""
        } else if text.starts_with('/') {
            "http://localhost"
        } else {
            "http://"
        }
    )
    .parse()
}

fn parse_header(line: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parse = |(name, value): (&str, &str)| name.trim().parse().ok().zip(value.trim().parse().ok());
    line.split_once(':').and_then(parse).ok_or("write it as 'Name: value'")
}

impl Explain {
    pub async fn run(self, file: FileArgs) -> anyhow::Result<()> {
        let mut file = ConfigFile::new(file.config, file.profiles);
        let assumed_service =
            self.service.clone().or_else(|| path::segments(self.url.path()).next().map(str::to_owned));
        let (rehearsal, (report, bytes)) =
            (Arc::new(Rehearsal { assumed_service, ..Rehearsal::default() }), file.read());
        let compiled =
            route::load(report, bytes, &file.profiles, Some(Arc::new(Runtime::rehearsing(rehearsal.clone()))))?;
        compiled.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        let secrets = compiled.secrets.clone();
        let gateway = Gateway::new(compiled, file);
        let (table, mut request) = (gateway.table(), self.request()?);
        gateway.identify(&table, &mut request);
        let route = gateway.route(&table, &mut request);
        let mut lines = if matches!(route, Ok(_) | Err(Failure::NoRoute)) {
            routing(&table, route.ok(), &request)
        } else {
            Vec::new()
        };
        let outcome = match route {
            Ok(route) => table.chain(route).run(&mut request).await,
            Err(failure) => Err(failure),
        };
        let hide = |text: String| {
            secrets
                .iter()
                .filter(|(_, value)| value.len() > 3)
                .fold(text, |text, (name, value)| text.replace(value, &format!("${{{name}}}")))
        };
        let shown = |head: &HeaderMap| -> Vec<_> {
            head.iter()
                .map(|(name, line)| hide(format!("  {name}: {}", String::from_utf8_lossy(line.as_bytes()))))
                .collect()
        };
        lines.append(&mut rehearsal.notes.lock());
        let calls = std::mem::take(&mut *rehearsal.calls.lock());
        for call in &calls {
            let (place, query) = call.url.split_at(call.url.find('?').unwrap_or(call.url.len()));
            lines.push(format!("\nSent: {} {place}{}", call.method, hide(query.to_owned())));
            lines.extend(shown(&call.headers));
        }
        let reason = outcome.as_ref().err().map(|failure| format!(" ({})", failure.reason())).unwrap_or_default();
        let response = gateway::finish(outcome, &mut request.ctx, &table.settings);
        let premise = if calls.is_empty() { "" } else { ", if each call gets an empty 200" };
        lines.push(format!("\nAnswer{premise}: {}{reason}", response.status));
        lines.extend(shown(&response.headers));
        say(lines.join("\n").trim_start())
    }

    fn request(self) -> anyhow::Result<Request> {
        let mut headers: HeaderMap = self.headers.into_iter().collect();
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        headers.entry(header::HOST).or_insert(authority.parse()?);
        let peer =
            Peer::new(SocketAddr::new(self.from, 50_000), matches!(self.url.scheme_str(), Some("https" | "wss")));
        let target = path::with_query(self.url.path(), self.url.query());
        Ok(Request::new(Arc::new(peer), self.method, target.parse()?, headers))
    }
}

/// Why each earlier route lost, and what the winner does.
fn routing(table: &Table, winner: Option<&Route>, request: &Request) -> Vec<String> {
    let losers: Vec<_> =
        table.routes.iter().take_while(|route| winner.is_none_or(|winner| !std::ptr::eq(*route, winner))).collect();
    let why = |route: &&Route| {
        format!("  {}: {} does not match", route.description.route_id, route.first_miss(request).unwrap_or("it"))
    };
    let mut lines: Vec<_> = losers
        .first()
        .map(|_| "Passed over:".to_owned())
        .into_iter()
        .chain(losers.iter().take(MOST_LOSERS_SHOWN).map(why))
        .collect();
    lines.extend(losers.get(MOST_LOSERS_SHOWN).map(|_| format!("  and {} more", losers.len() - MOST_LOSERS_SHOWN)));
    let Some(Route { description, .. }) = winner else { return [lines, vec!["No route matches.".to_owned()]].concat() };
    lines.push(format!("Route: {} -> {}", description.route_id, description.uri));
    lines
        .extend(request.ctx.variables.iter().map(|variable| format!("  {{{}}} = {}", variable.name, variable.escaped)));
    lines.extend(description.filters.iter().zip(1..).map(|(filter, number)| format!("  {number}. {filter}")));
    lines
}
