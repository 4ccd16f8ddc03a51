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

pub const SET_REQUEST_HOST_HEADER: Kind = Kind {
    name: "SetRequestHostHeader",
    shortcut: Shortcut::InOrder(&["host"]),
    build: |args, site| {
        let host = site.template(args, "host", Template::new)?;
        Part::edit(OnRequest(Change::Write(Mode::Replace, header::HOST, host.into())))
    },
};

pub const MAP_REQUEST_HEADER: Kind = Kind {
    name: "MapRequestHeader",
    shortcut: Shortcut::InOrder(&["fromHeader", "toHeader"]),
    build: |args, _| {
        let (from, Writable(to)) = args.required("fromHeader").zip(args.required("toHeader"))?;
        Part::edit(MapHeader { from, to })
    },
};

pub const ADD_REQUEST_HEADERS_IF_NOT_PRESENT: Kind = Kind {
    name: "AddRequestHeadersIfNotPresent",
    shortcut: Shortcut::List { name: "keyValues", flag: None },
    build: |args, site| {
        let lines: Vec<Line> = args.required("keyValues")?;
        site.check_variables(lines.iter().flat_map(|line| line.1.holes()), args, "keyValues");
        Part::edit(Defaults(lines))
    },
};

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

impl From<Template> for Text {
    fn from(template: Template) -> Self {
        template.constant().map(headers::text_value).map_or(Self::Filled(template), Self::Fixed)
    }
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
        Some(Self::Write(mode, name, template.into()))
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

struct MapHeader {
    from: HeaderName,
    to: HeaderName,
}

impl Edit for MapHeader {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        for line in request.header_lines(&self.from).cloned().collect::<Vec<_>>() {
            let mode = if self.to == header::HOST { Mode::Replace } else { Mode::Append };
            Change::Write(mode, self.to.clone(), Text::Fixed(line)).apply(&mut request.headers, &request.ctx);
        }
        Ok(())
    }
}

struct Line(HeaderName, Template);

impl FromText for Line {
    const EXPECTED: &str = "a header as Name:value";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (name, value) = text.split_once(':').ok_or(None)?;
        Ok(Self(Writable::parse(name)?.0, Template::new(value.trim())))
    }
}

struct Defaults(Vec<Line>);

impl Edit for Defaults {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let is_missing = |Line(name, _): &&Line| request.header_lines(name).all(HeaderValue::is_empty);
        let missing: Vec<_> = self.0.iter().filter(is_missing).collect();
        headers::remove_matching(&mut request.headers, |name| missing.iter().any(|line| line.0 == name));
        request.headers.extend(missing.iter().map(|Line(name, value)| (name.clone(), value.header(&request.ctx))));
        Ok(())
    }
}
