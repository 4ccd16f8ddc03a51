//! `AddRequestParameter=page, 1` and its family. The parameters that they do not name stay byte for byte.

use super::{BuiltFilter, FilterFactory, Role};
use crate::config::Shortcut;
use crate::message::{Edit, Failure, Request, Template, path};

pub const ADD_REQUEST_PARAMETER: FilterFactory = FilterFactory {
    name: "AddRequestParameter",
    summary: "Adds a query parameter.",
    example: "AddRequestParameter=user, {id}",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "value"]),
    build: |args, context| {
        let name = args.required("name");
        let value = context.template(args, "value", Template::for_query);
        BuiltFilter::edit(Parameter {
            name: name?,
            value: Some(value?),
            removes: false,
        })
    },
};

pub const REMOVE_REQUEST_PARAMETER: FilterFactory = FilterFactory {
    name: "RemoveRequestParameter",
    summary: "Removes every value of a query parameter.",
    example: "RemoveRequestParameter=debug",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name"]),
    build: |args, _| {
        BuiltFilter::edit(Parameter {
            name: args.required("name")?,
            value: None,
            removes: true,
        })
    },
};

pub const REWRITE_REQUEST_PARAMETER: FilterFactory = FilterFactory {
    name: "RewriteRequestParameter",
    summary: "Gives a query parameter that is present this one value.",
    example: "RewriteRequestParameter=campaign, spring",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "replacement"]),
    build: |args, context| {
        let name = args.required("name");
        let value = context.template(args, "replacement", Template::for_query);
        BuiltFilter::edit(Parameter {
            name: name?,
            value: Some(value?),
            removes: true,
        })
    },
};

struct Parameter {
    name: String,
    value: Option<Template>,
    /// It then acts only where the parameter is present.
    removes: bool,
}

impl Edit for Parameter {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        if self.removes && request.query(&self.name).next().is_none() {
            return Ok(());
        }
        let added = self.value.as_ref().map(|value| {
            format!(
                "{}={}",
                path::encode_strictly(&self.name),
                value.component(&request.ctx)
            )
        });
        let mut pairs = if self.removes {
            request.query_without(&self.name)
        } else {
            let query = request.uri.query().unwrap_or_default();
            query.split_terminator('&').collect()
        };
        pairs.extend(added.as_deref());
        request.set_query(&pairs.join("&"))
    }
}
