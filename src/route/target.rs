//! What a route's `uri` means.

use std::sync::Arc;

use http::StatusCode;

use super::Runtime;
use crate::config::{Node, RouteSpec, Section, suggest};
use crate::filter::BuildContext;
use crate::ids::IdApi;
use crate::links::{Entrance, Policy, PublicApi, Redirect};
use crate::message::{BoxFuture, Failure, Outcome, Request, Response, Router, Target, path};
use crate::predicate::{Clue, Predicate};

const SCHEMES: [&str; 9] = [
    "http",
    "https",
    "ws",
    "wss",
    "lb",
    "forward",
    "no",
    "shortlink",
    "id",
];

pub struct Targets<'a> {
    pub runtime: &'a Runtime,
    pub link_policy: &'a Arc<Policy>,
}

/// The scheme in lower case, and the name after `//` if there is one.
fn split(uri: &str) -> (String, Option<&str>) {
    let (scheme, rest) = uri.trim().split_once(':').unwrap_or_default();
    (
        scheme.to_ascii_lowercase(),
        rest.strip_prefix("//")
            .and_then(|rest| rest.split('/').next()),
    )
}

impl Targets<'_> {
    pub fn build(
        &self,
        uri: &Node,
        context: &BuildContext,
        is_guarded: bool,
    ) -> Option<Box<dyn Target>> {
        let mut route = Section::empty("", uri.line, context.file.report);
        route.set("uri", uri);
        let text = route.required::<String>("uri")?;
        let refuse = |message: String, hint: String| {
            route.error("uri", message).hint(hint);
            None
        };
        let links = self.runtime.links.clone();
        let policy = self.link_policy.clone();
        let (scheme, name) = split(&text);
        let is_open = context.route.is_public || is_guarded;
        match (&*scheme, name) {
            ("no", _) => Some(Box::new(NoOp)),
            ("forward", _) => Some(Box::new(context.forward(&route, "uri")?)),
            ("shortlink", Some("redirect" | "api")) | ("id", Some("api"))
                if self.runtime.dry_run.is_some() =>
            {
                Some(Box::new(NoOp))
            }
            ("id", Some("api")) => Some(Box::new(IdApi(self.runtime.ids.clone()))),
            ("id", Some(name)) => refuse(
                format!("`id://{name}` is not a target"),
                "use `id://api`".to_owned(),
            ),
            ("shortlink", Some("redirect")) => {
                Some(Box::new(Redirect::new(links, policy, &context.route.id)))
            }
            ("shortlink", Some("api")) if is_open => Some(Box::new(PublicApi {
                service: links,
                policy,
            })),
            ("shortlink", Some("api")) => {
                let hint = "add an authentication filter, or if that is meant, `metadata: {public: true}` and a limiter";
                refuse(
                    "anyone who reaches this route can create links".to_owned(),
                    hint.to_owned(),
                )
            }
            ("shortlink", Some(name)) => refuse(
                format!("`shortlink://{name}` is not a target"),
                suggest(name, ["redirect", "api"]),
            ),
            (_, Some(_))
                if scheme != "lb" && !scheme.starts_with("http") && !scheme.starts_with("ws") =>
            {
                let hint = if scheme.ends_with("lb") {
                    "use `lb://`".to_owned()
                } else {
                    suggest(&scheme, SCHEMES)
                };
                refuse(format!("`{scheme}://` is not a kind of target"), hint)
            }
            _ => {
                warn_of_path(&text, uri.line, context);
                Some(Box::new(context.proxy(&route, "uri")?))
            }
        }
    }
}

/// Spring drops it too, but whoever wrote it may believe that the rest of the upstream is out of reach.
fn warn_of_path(uri: &str, line: u32, context: &BuildContext) {
    let after_host = uri
        .split_once("://")
        .and_then(|(_, rest)| rest.split_once('/'));
    if after_host.is_some_and(|(_, path)| !path.trim().is_empty()) {
        let mut warning = context.file.report.warning(
            line,
            "the path in `uri` is not used: requests keep their own",
        );
        warning.hint("remove it, and add `PrefixPath` or `SetPath` if the upstream needs it");
    }
}

pub fn is_redirect(spec: &RouteSpec) -> bool {
    let uri = spec
        .uri
        .as_ref()
        .and_then(Node::text)
        .map(|text| split(&text.value));
    uri.is_some_and(|(scheme, name)| scheme == "shortlink" && name == Some("redirect"))
}

/// Where a redirect route takes its codes. Short URLs start with the first.
pub fn entrances(predicates: &[Box<dyn Predicate>]) -> Vec<Entrance> {
    let shapes = predicates.iter().find_map(|predicate| {
        if let Clue::Paths(shapes) = predicate.clue()? {
            Some(shapes)
        } else {
            None
        }
    });
    let host = predicates
        .iter()
        .find_map(|predicate| predicate.first_host());
    let entrance = |shape: Vec<Option<&str>>| {
        let leading = shape
            .into_iter()
            .map_while(|segment| segment.filter(|text| !text.is_empty()));
        let prefix = leading.fold("/".to_owned(), |prefix, segment| {
            format!("{prefix}{}/", path::encode_segment(segment))
        });
        Entrance {
            host: host.clone(),
            prefix,
        }
    };
    shapes
        .unwrap_or_else(|| vec![Vec::new()])
        .into_iter()
        .map(entrance)
        .collect()
}

/// `no://op` calls nothing.
struct NoOp;

impl Target for NoOp {
    fn call<'a>(&'a self, _: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async { Ok(Response::empty(StatusCode::OK)) })
    }
}

/// The target of a route that does not compile.
pub struct Unavailable;

impl Target for Unavailable {
    fn call<'a>(&'a self, _: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async { Err(Failure::RouteUnavailable) })
    }
}
