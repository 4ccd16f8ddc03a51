//! `RedirectTo` sends the client elsewhere. `SetRequestUri` and `RequestHeaderToRequestUri` send the request there.

use http::{HeaderName, StatusCode, header};

use super::cache::KnownHeaders;
use super::{BuildContext, BuiltFilter, FilterFactory, Place, Role};
use crate::config::{FromText, Shortcut};
use crate::message::{
    Around, BoxFuture, Failure, Filter, Next, Outcome, Request, Response, Template, headers,
};
use crate::predicate::{Predicate, host};
use crate::upstream::{Endpoint, HttpClient};

pub const REDIRECT_TO: FilterFactory = FilterFactory {
    name: "RedirectTo",
    summary: "Answers with a redirect.",
    example: "RedirectTo=302, https://example.com/new",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["status", "url", "includeRequestParams"]),
    build: |args, _| {
        let keeps_query = args.or("includeRequestParams", false);
        let (status, url): (StatusCode, _) = args.required("status").zip(args.required("url"))?;
        if !status.is_redirection() {
            args.error("status", "`status` must be a redirect, such as 302");
        }
        BuiltFilter::around(Redirect {
            status,
            url,
            keeps_query,
        })
    },
};

pub const SET_REQUEST_URI: FilterFactory = FilterFactory {
    name: "SetRequestUri",
    summary: "Sends the request to this whole URL, after the other filters.",
    example: "SetRequestUri=https://example.com/users/{id}",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["template"]),
    build: |args, context| {
        let text: String = args.required("template")?;
        context.check_variables(Template::new(&text).holes(), args, "template");
        let after_scheme = text
            .split_once("://")
            .filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
        let Some((_, rest)) = after_scheme else {
            args.error("template", "`template` must start with http:// or https://");
            return None;
        };
        let (origin, rest) =
            text.split_at(text.len() - rest.len() + rest.find(['/', '?']).unwrap_or(rest.len()));
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        last(
            Choice::Template([
                Template::new(origin),
                Template::for_path(path),
                Template::new(query),
            ]),
            context,
        )
    },
};

pub const REQUEST_HEADER_TO_REQUEST_URI: FilterFactory = FilterFactory {
    name: "RequestHeaderToRequestUri",
    summary: "Sends the request to the URL in a header. A host that matches no allowed pattern is a 403.",
    example: "RequestHeaderToRequestUri=X-Target, *.example.com",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "allowedHosts"]),
    build: |args, context| {
        let (name, hosts) = args
            .required("name")
            .zip(host::any_of(args, "allowedHosts"))?;
        context
            .route_state::<KnownHeaders>()
            .borrow_mut()
            .steering
            .push(HeaderName::clone(&name));
        last(Choice::Header(name, hosts), context)
    },
};

struct Redirect {
    status: StatusCode,
    url: http::HeaderValue,
    keeps_query: bool,
}

impl Around for Redirect {
    fn call<'a>(&'a self, request: &'a mut Request, _: Next<'a>) -> BoxFuture<'a, Outcome> {
        let mut response = Response::empty(self.status);
        let query = request.uri.query().filter(|_| self.keeps_query);
        response
            .headers
            .insert(header::LOCATION, headers::with_query(&self.url, query));
        Box::pin(async { Ok(response) })
    }
}

enum Choice {
    /// The origin, the path and the query, since each is escaped in its own way.
    Template([Template; 3]),
    Header(HeaderName, Box<dyn Predicate>),
}

struct Divert(Choice, HttpClient);

fn last(choice: Choice, context: &BuildContext) -> Option<BuiltFilter> {
    Some(BuiltFilter::placed(
        Place::Destination,
        Filter::around(Divert(choice, HttpClient::new(context.caller()))),
    ))
}

impl Divert {
    fn endpoint(&self, request: &Request) -> Result<Option<Endpoint>, Failure> {
        let ctx = &request.ctx;
        match &self.0 {
            Choice::Template([origin, path, query]) => {
                let url = [origin.component(ctx), path.path(ctx), query.component(ctx)].concat();
                Endpoint::parse(&url)
                    .map(Some)
                    .map_err(|_| Failure::BadPath)
            }
            Choice::Header(name, hosts) => {
                let Some(endpoint) = request
                    .headers
                    .get(name)
                    .and_then(|url| Endpoint::parse(url.to_str()?).ok())
                else {
                    return Ok(None);
                };
                let mut trial = Request::new(
                    ctx.peer.clone(),
                    http::Method::GET,
                    endpoint.target.clone(),
                    Default::default(),
                );
                trial.ctx.host = Some(headers::text_value(&endpoint.address.authority()));
                hosts
                    .test(&trial, &mut Vec::new())?
                    .then_some(Some(endpoint))
                    .ok_or(Failure::Forbidden)
            }
        }
    }
}

impl Around for Divert {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            match self.endpoint(request)? {
                Some(endpoint) => self.1.send(&endpoint, request).await,
                None => next.run(request).await,
            }
        })
    }
}
