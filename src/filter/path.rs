//! `StripPrefix=1`, `PrefixPath=/v1` and `SetPath=/users/{id}`

use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{Section, Shortcut};
use crate::message::{Edit, Failure, Request, Template};

pub const STRIP_PREFIX: FilterFactory = FilterFactory {
    name: "StripPrefix",
    summary: "Drops the first segments of the path.",
    example: "StripPrefix=1",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["parts"]),
    build: |args, _| BuiltFilter::edit(StripPrefix(args.or::<u32>("parts", 1) as usize)),
};

pub const PREFIX_PATH: FilterFactory = FilterFactory {
    name: "PrefixPath",
    summary: "Puts this in front of the path.",
    example: "PrefixPath=/v1",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["prefix"]),
    build: |args, context| {
        let prefix = path_template(args, "prefix", context)?;
        let HasPrefix(is_repeated) = context.route_build_state().replace(HasPrefix(true));
        if context.route.under_spring && is_repeated {
            args.report().warning(
                args.line_of("prefix"),
                "this PrefixPath does nothing: under Spring only a route's first one acts",
            );
            return None;
        }
        BuiltFilter::edit(PrefixPath(prefix))
    },
};

pub const SET_PATH: FilterFactory = FilterFactory {
    name: "SetPath",
    summary: "Replaces the path.",
    example: "SetPath=/users/{id}",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["template"]),
    build: |args, context| BuiltFilter::edit(SetPath(path_template(args, "template", context)?)),
};

fn path_template(args: &Section, key: &str, context: &BuildContext) -> Option<Template> {
    if args
        .optional::<String>(key)
        .is_some_and(|text| text.contains(['?', '#']) || text.contains("://"))
    {
        args.error(
            key,
            format!("`{key}` must be a path alone, with no host, query or fragment"),
        );
    }
    context.template(args, key, Template::for_path)
}

struct StripPrefix(usize);

impl Edit for StripPrefix {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let uri = request.uri.clone();
        let rest = uri
            .path()
            .match_indices('/')
            .nth(self.0)
            .map_or("/", |(at, _)| &uri.path()[at..]);
        request.set_path(rest)
    }
}

/// Spring applies only a route's first PrefixPath.
#[derive(Default)]
struct HasPrefix(bool);

struct PrefixPath(Template);

impl Edit for PrefixPath {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        request.set_path(&[&self.0.path(&request.ctx), request.path()].concat())
    }
}

struct SetPath(Template);

impl Edit for SetPath {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        request.set_path(&self.0.path(&request.ctx))
    }
}
