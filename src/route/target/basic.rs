//! `http://`, `lb://`, `forward:` and `no://op`

use http::StatusCode;

use super::TargetFactory;
use crate::config::{Node, Section};
use crate::filter::BuildContext;
use crate::message::{BoxFuture, Failure, Outcome, Request, Response, Router, Target};

pub const PROXY: TargetFactory = TargetFactory {
    schemes: &["http", "https", "ws", "wss", "lb"],
    summary: "Sends the request to a host, or to a [service](upstreams.md).",
    examples: &["http://127.0.0.1:9001", "lb://service"],
    build: |args, context| {
        warn_of_path(context.uri, args.line_of("uri"), context.build);
        let Some(uri) = without_login(context.build) else {
            return Some(Box::new(context.build.proxy(args, "uri")?));
        };
        let mut args = Section::empty("", uri.line, args.report());
        args.set("uri", &uri);
        Some(Box::new(context.build.proxy(&args, "uri")?))
    },
};

pub const FORWARD: TargetFactory = TargetFactory {
    schemes: &["forward"],
    summary: "Serves the request from the route that matches this path.",
    examples: &["forward:/path"],
    build: |args, context| Some(Box::new(context.build.forward(args, "uri")?)),
};

pub const NO_OP: TargetFactory = TargetFactory {
    schemes: &["no"],
    summary: "Calls nothing, and responds with an empty 200.",
    examples: &["no://op"],
    build: |_, _| Some(Box::new(NoOp)),
};

/// The `uri` of one of Spring's routes, if it has a `user:password@`, which Spring drops.
fn without_login(context: &BuildContext) -> Option<Node> {
    let node = context
        .route
        .uri
        .as_ref()
        .filter(|_| context.route.under_spring)?;
    let text = node.text()?;
    let (scheme, rest) = text.value.split_once("://")?;
    let (_, host) = rest.split(['/', '?', '#']).next()?.rsplit_once('@')?;
    context
        .file
        .report
        .warning(node.line, "the login in `uri` is not sent, as in Spring")
        .hint("remove it, and add `SetRequestHeader=Authorization, ...` if the upstream needs it");
    Some(Node::from_text(
        node.line,
        text.piece(&format!("{scheme}://{host}")),
    ))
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
