//! `shortlink://redirect`, `shortlink://api` and `id://api`

use std::sync::Arc;

use super::preview::{LinkPreview, NotRun};
use super::{TargetContext, TargetFactory, split};
use crate::config::{Node, RouteSpec, Section, suggest};
use crate::links::{Mount, Redirect};
use crate::message::{Target, path};
use crate::predicate::{self, Predicate};
use crate::public_api::{IdApi, LinkApi};

pub const SHORT_LINKS: TargetFactory = TargetFactory {
    schemes: &["shortlink"],
    summary: "Redirects [short links](links.md), or lets clients create them.",
    examples: &["shortlink://redirect", "shortlink://api"],
    build: build_short_links,
};

pub const IDS: TargetFactory = TargetFactory {
    schemes: &["id"],
    summary: "Issues [IDs](ids.md).",
    examples: &["id://api"],
    build: |args, context| match context.name().unwrap_or_default() {
        "api" => Some(calling_out(IdApi(context.runtime.ids.clone()), context)),
        name => {
            args.error("uri", format!("`id://{name}` is not a target"))
                .hint("use `id://api`");
            None
        }
    },
};

fn build_short_links(args: &Section, context: &TargetContext) -> Option<Box<dyn Target>> {
    let service = context.runtime.links.clone();
    let policy = context.link_policy.clone();
    let route = context.build.route;
    match context.name().unwrap_or_default() {
        "redirect" => Some(
            preview_links(context)
                .unwrap_or_else(|| calling_out(Redirect::new(service, policy, &route.id), context)),
        ),
        "api" if route.is_public || context.is_authenticated => {
            Some(calling_out(LinkApi { service, policy }, context))
        }
        "api" => {
            let hint = "add an authentication filter, or if that is meant, `metadata: {public: true}` and a limiter";
            args.error("uri", "anyone who reaches this route can create links")
                .hint(hint);
            None
        }
        name => {
            args.error("uri", format!("`shortlink://{name}` is not a target"))
                .hint(suggest(name, ["redirect", "api"]));
            None
        }
    }
}

/// `None` unless a running gateway is explaining a request.
fn preview_links(context: &TargetContext) -> Option<Box<dyn Target>> {
    let service = context.runtime.live.as_ref()?.links.clone();
    let policy = context.link_policy.clone();
    let redirect = Redirect::new(service, policy, context.build.route_id());
    Some(Box::new(LinkPreview {
        redirect: Arc::new(redirect.previewing()),
        live: context.runtime.protection.live.clone()?,
    }))
}

/// These targets use the database. Where they may not, an empty 200 stands in for them.
pub(super) fn calling_out(
    target: impl Target + 'static,
    context: &TargetContext,
) -> Box<dyn Target> {
    match context.runtime.outbound.grant(target) {
        Some(target) => Box::new(target),
        None => Box::new(NotRun {
            uri: context.uri.to_owned(),
            outbound: context.runtime.outbound.clone(),
        }),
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
pub fn mounts(predicates: &[Box<dyn Predicate>]) -> Vec<Mount> {
    let host = predicates
        .iter()
        .find_map(|predicate| predicate.first_host());
    let mount = |shape: Vec<Option<&str>>| {
        let takes_slashes = shape.iter().all(Option::is_some);
        let leading = shape
            .into_iter()
            .map_while(|segment| segment.filter(|text| !text.is_empty()));
        let prefix = leading.fold("/".to_owned(), |prefix, segment| {
            format!("{prefix}{}/", path::encode_segment(segment))
        });
        Mount {
            host: host.clone(),
            prefix,
            takes_slashes,
        }
    };
    predicate::path_shapes(predicates)
        .into_iter()
        .map(mount)
        .collect()
}
