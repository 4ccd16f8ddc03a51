//! `AddRequestHeader=X-Tenant, {tenant}` and its family, and `PreserveHostHeader`.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{Kind, Part, Site};
use crate::config::{FromText, Section, Shortcut};
use crate::message::{Context, Edit, Failure, Request, Response, Template, headers};

const NAME_AND_VALUE: Shortcut = Shortcut::InOrder(&["name", "value"]);

pub const ADD_REQUEST_HEADER: Kind = Kind {
    name: "AddRequestHeader",
    shortcut: NAME_AND_VALUE,
    build: |args, site| Part::edit(OnRequest(Change::write(Mode::Append, args, site)?)),
};

pub const SET_REQUEST_HEADER: Kind = Kind {
    name: "SetRequestHeader",
    shortcut: NAME_AND_VALUE,
    build: |args, site| Part::edit(OnRequest(Change::write(Mode::Replace, args, site)?)),
};

pub const REMOVE_REQUEST_HEADER: Kind = Kind {
    name: "RemoveRequestHeader",
    shortcut: Shortcut::InOrder(&["name"]),
    build: |args, _| Part::edit(OnRequest(Change::Remove(args.required("name")?))),
};

pub const ADD_RESPONSE_HEADER: Kind = Kind {
    name: "AddResponseHeader",
    shortcut: Shortcut::InOrder(&["name", "value", "override"]),
    build: |args, site| {
        let mode = if args.or("override", true) { Mode::Append } else { Mode::IfBlank };
        Part::edit(OnResponse(Change::write(mode, args, site)?))
    },
};

pub const SET_RESPONSE_HEADER: Kind = Kind {
    name: "SetResponseHeader",
    shortcut: NAME_AND_VALUE,
    build: |args, site| Part::edit(OnResponse(Change::write(Mode::Replace, args, site)?)),
};

pub const REMOVE_RESPONSE_HEADER: Kind = Kind {
    name: "RemoveResponseHeader",
    shortcut: Shortcut::InOrder(&["name"]),
    build: |args, _| Part::edit(OnResponse(Change::Remove(args.required("name")?))),
};

pub const PRESERVE_HOST_HEADER: Kind =
    Kind { name: "PreserveHostHeader", shortcut: Shortcut::InOrder(&[]), build: |_, _| Part::edit(PreserveHost) };

/// A header that a filter may write. Framing is the gateway's alone, or two hops could disagree on where a body ends.
pub struct Writable(pub HeaderName);

impl FromText for Writable {
    const EXPECTED: &str = "the name of an end-to-end header";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let name = HeaderName::parse(text)?;
        if name == header::CONTENT_LENGTH || (headers::is_hop_by_hop(&name) && name != header::PROXY_AUTHORIZATION) {
            return Err(Some("remove this filter: the gateway writes that header for each connection".to_owned()));
        }
        Ok(Self(name))
    }
}

/// A header value, built at load unless it has variables.
enum Text {
    Fixed(HeaderValue),
    Filled(Template),
}

#[derive(Clone, Copy)]
enum Mode {
    Append,
    Replace,
    IfBlank,
}

enum Change {
    Write(Mode, HeaderName, Text),
    Remove(HeaderName),
}

impl Change {
    fn write(mode: Mode, args: &Section, site: &Site) -> Option<Self> {
        let (name, template) = (args.required::<Writable>("name"), site.template(args, "value", Template::new));
        let (name, template) = (name?.0, template?);
        let mode = if name == header::HOST { Mode::Replace } else { mode };
        let text = template.constant().map(headers::text_value).map_or(Text::Filled(template), Text::Fixed);
        Some(Self::Write(mode, name, text))
    }

    fn apply(&self, headers: &mut HeaderMap, ctx: &Context) {
        let (mode, name, value) = match self {
            Self::Remove(name) => return drop(headers.remove(name)),
            Self::Write(mode, name, Text::Fixed(value)) => (mode, name, value.clone()),
            Self::Write(mode, name, Text::Filled(template)) => (mode, name, template.header(ctx)),
        };
        match mode {
            Mode::Append => drop(headers.append(name, value)),
            Mode::IfBlank if headers.get(name).is_some_and(|present| !present.is_empty()) => {}
            Mode::Replace | Mode::IfBlank => drop(headers.insert(name, value)),
        }
    }
}

struct OnRequest(Change);

impl Edit for OnRequest {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        self.0.apply(&mut request.headers, &request.ctx);
        Ok(())
    }
}

struct OnResponse(Change);

impl Edit for OnResponse {
    fn response(&self, ctx: &Context, response: &mut Response) {
        self.0.apply(&mut response.headers, ctx);
    }
}

struct PreserveHost;

impl Edit for PreserveHost {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        if let Some(host) = &request.ctx.host {
            request.headers.entry(header::HOST).or_insert_with(|| host.clone());
        }
        Ok(())
    }
}
