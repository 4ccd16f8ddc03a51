//! `RedirectTo=301, https://example.com/docs/{rest}` sends the client elsewhere.

use http::{HeaderValue, StatusCode, header};

use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::message::{
    Around, BoxFuture, Context, Failure, Next, Outcome, Request, Response, Template, TemplatePart,
    headers, path,
};

pub const REDIRECT_TO: FilterFactory = FilterFactory {
    name: "RedirectTo",
    summary: "Answers with a redirect. Variables in the URL are filled in, and escaped.",
    example: "RedirectTo=302, https://example.com/new",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["status", "url", "includeRequestParams"]),
    build: |args, context| {
        let keeps_query = args.or("includeRequestParams", false);
        let status = args.required::<StatusCode>("status");
        let url: HeaderValue = args.required("url")?;
        let text = String::from_utf8_lossy(url.as_bytes());
        let template = Template::new(&text);
        context.check_variables(template.holes(), args, "url");
        let status = status?;
        if !status.is_redirection() {
            args.error("status", "`status` must be a redirect, such as 302");
        }
        let location = match template.constant() {
            Some(_) => Location::Fixed(url.clone()),
            None => Location::of(&text),
        };
        BuiltFilter::around(Redirect {
            status,
            location,
            keeps_query,
        })
    },
};

enum Location {
    Fixed(HeaderValue),
    /// Each part is escaped in its own way.
    Template {
        /// Empty in a relative URL.
        origin: Template,
        path: Template,
        /// With the fragment.
        query: Template,
    },
}

impl Location {
    fn of(url: &str) -> Self {
        let (url, query) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
        let (origin, path) = url.split_at(origin_length(url));
        Self::Template {
            origin: Template::new(origin),
            path: Template::new(path),
            query: Template::new(query),
        }
    }

    fn fill(&self, ctx: &Context) -> Result<HeaderValue, Failure> {
        match self {
            Self::Fixed(url) => Ok(url.clone()),
            Self::Template {
                origin,
                path,
                query,
            } => {
                let path = fill_path(path, ctx)?;
                let url = format!("{}{path}{}", origin.component(ctx), query.component(ctx));
                Ok(headers::text_value(&url))
            }
        }
    }
}

/// In `https://example.com{rest}` the variable begins the path.
fn origin_length(url: &str) -> usize {
    let host_start = match url.split_once("//") {
        Some((scheme, _)) if !scheme.contains('/') => scheme.len() + 2,
        _ => return 0,
    };
    let host = url[host_start..].split('/').next().unwrap_or_default();
    let last_variable = host.rfind('{').filter(|&at| at > 0 && host.ends_with('}'));
    host_start + last_variable.unwrap_or(host.len())
}

/// A `{*rest}` brings its own slash. Two at the start of a relative URL would name another site.
fn fill_path(template: &Template, ctx: &Context) -> Result<String, Failure> {
    let mut filled = String::new();
    for part in template.parts() {
        let text = match part {
            TemplatePart::Text(text) => text.into(),
            TemplatePart::Hole(name) => match ctx.variable(name) {
                Some(variable) if path::has_dot_segment(&variable.escaped) => {
                    return Err(Failure::BadPath);
                }
                Some(variable) => path::encode_captured(&variable.escaped),
                None => continue,
            },
        };
        let is_after_slash = filled.ends_with('/');
        filled += if is_after_slash {
            text.trim_start_matches('/')
        } else {
            &text
        };
    }
    Ok(filled)
}

struct Redirect {
    status: StatusCode,
    location: Location,
    keeps_query: bool,
}

impl Around for Redirect {
    fn call<'a>(&'a self, request: &'a mut Request, _: Next<'a>) -> BoxFuture<'a, Outcome> {
        let query = request.uri.query().filter(|_| self.keeps_query);
        let outcome = self.location.fill(&request.ctx).map(|url| {
            let mut response = Response::empty(self.status);
            let url = headers::with_query(&url, query);
            response.headers.insert(header::LOCATION, url);
            response
        });
        Box::pin(async { outcome })
    }
}
