//! `SetRequestUri` and `RequestHeaderToRequestUri` send the request to a URL of their own.

use http::HeaderName;

use super::cache::KnownHeaders;
use super::{BuildContext, BuiltFilter, FilterFactory, Place, Role};
use crate::config::{FromText, Shortcut};
use crate::message::{
    Around, BoxFuture, Failure, Filter, Next, Outcome, Request, Template, headers,
};
use crate::predicate::{Predicate, host};
use crate::upstream::{Endpoint, HttpClient};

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
        let after_origin = rest.find(['/', '?']).map_or("", |end| &rest[end..]);
        let (origin, rest) = text.split_at(text.len() - after_origin.len());
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let source = UrlSource::Template {
            origin: Template::new(origin),
            path: Template::for_path(path),
            query: Template::new(query),
        };
        divert(source, context)
    },
};

pub const REQUEST_HEADER_TO_REQUEST_URI: FilterFactory = FilterFactory {
    name: "RequestHeaderToRequestUri",
    summary: "Sends the request to the URL in a header. A host that matches no allowed pattern is a 403.",
    example: "RequestHeaderToRequestUri=X-Target, *.example.com",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "allowedHosts"]),
    build: |args, context| {
        let name = args.required::<HeaderName>("name");
        let hosts = host::any_of(args, "allowedHosts")?.0;
        let name = name?;
        context
            .route_build_state::<KnownHeaders>()
            .borrow_mut()
            .steering
            .push(name.clone());
        divert(UrlSource::Header(name, hosts), context)
    },
};

enum UrlSource {
    /// Each part is escaped in its own way.
    Template {
        origin: Template,
        path: Template,
        query: Template,
    },
    Header(HeaderName, Box<dyn Predicate>),
}

struct Divert {
    source: UrlSource,
    client: HttpClient,
}

fn divert(source: UrlSource, context: &BuildContext) -> Option<BuiltFilter> {
    let client = HttpClient::new(context.caller());
    let filter = Filter::around(Divert { source, client });
    Some(BuiltFilter::placed(Place::Destination, filter))
}

impl Divert {
    fn endpoint(&self, request: &Request) -> Result<Option<Endpoint>, Failure> {
        let ctx = &request.ctx;
        match &self.source {
            UrlSource::Template {
                origin,
                path,
                query,
            } => {
                let url = [origin.component(ctx), path.path(ctx), query.component(ctx)].concat();
                Endpoint::parse(&url)
                    .map(Some)
                    .map_err(|_| Failure::BadPath)
            }
            UrlSource::Header(name, hosts) => {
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
                if !hosts.test(&trial, &mut Vec::new())? {
                    return Err(Failure::Forbidden);
                }
                Ok(Some(endpoint))
            }
        }
    }
}

impl Around for Divert {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            match self.endpoint(request)? {
                Some(endpoint) => self.client.send(&endpoint, request).await,
                None => next.run(request).await,
            }
        })
    }
}
