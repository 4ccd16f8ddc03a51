//! `AddRequestHeader=X-Tenant, {tenant}` and its family, and `PreserveHostHeader`.

use http::{HeaderName, HeaderValue, header};
use smallvec::SmallVec;

use super::cache::KnownHeaders;
use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{FromText, Section, Shortcut};
use crate::message::{
    AsName, Context, Edit, Failure, Headers, Request, Response, Template, Value, headers,
};

const NAME_AND_VALUE: Shortcut = Shortcut::InOrder(&["name", "value"]);

pub const ADD_REQUEST_HEADER: FilterFactory = FilterFactory {
    name: "AddRequestHeader",
    summary: "Adds a request header.",
    example: "AddRequestHeader=X-User, {id}",
    role: Role::Ordinary,
    shortcut: NAME_AND_VALUE,
    build: |args, context| write_request(Mode::Append, args, context),
};

pub const SET_REQUEST_HEADER: FilterFactory = FilterFactory {
    name: "SetRequestHeader",
    summary: "Replaces a request header.",
    example: "SetRequestHeader=X-Env, prod",
    role: Role::Ordinary,
    shortcut: NAME_AND_VALUE,
    build: |args, context| write_request(Mode::Replace, args, context),
};

pub const REMOVE_REQUEST_HEADER: FilterFactory = FilterFactory {
    name: "RemoveRequestHeader",
    summary: "Removes a request header.",
    example: "RemoveRequestHeader=Cookie",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name"]),
    build: |args, _| BuiltFilter::edit(OnRequest(Change::Remove(args.required("name")?))),
};

pub const ADD_RESPONSE_HEADER: FilterFactory = FilterFactory {
    name: "AddResponseHeader",
    summary: "Adds a response header; with `override` false, only if it is absent or blank.",
    example: "AddResponseHeader=X-Served-By, edge",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "value", "override"]),
    build: |args, context| {
        let mode = if args.or("override", true) {
            Mode::Append
        } else {
            Mode::IfBlank
        };
        BuiltFilter::edit(OnResponse(Change::write(mode, args, context)?))
    },
};

pub const SET_RESPONSE_HEADER: FilterFactory = FilterFactory {
    name: "SetResponseHeader",
    summary: "Replaces a response header.",
    example: "SetResponseHeader=Cache-Control, no-store",
    role: Role::Ordinary,
    shortcut: NAME_AND_VALUE,
    build: |args, context| {
        BuiltFilter::edit(OnResponse(Change::write(Mode::Replace, args, context)?))
    },
};

pub const REMOVE_RESPONSE_HEADER: FilterFactory = FilterFactory {
    name: "RemoveResponseHeader",
    summary: "Removes a response header.",
    example: "RemoveResponseHeader=Server",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name"]),
    build: |args, _| BuiltFilter::edit(OnResponse(Change::Remove(args.required("name")?))),
};

pub const PRESERVE_HOST_HEADER: FilterFactory = FilterFactory {
    name: "PreserveHostHeader",
    summary: "Sends the client's `Host`.",
    example: "PreserveHostHeader",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[]),
    build: |_, _| BuiltFilter::edit(PreserveHost),
};

pub const SET_REQUEST_HOST_HEADER: FilterFactory = FilterFactory {
    name: "SetRequestHostHeader",
    summary: "Sends this `Host`.",
    example: "SetRequestHostHeader=api.internal",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["host"]),
    build: |args, context| {
        let host = context.template(args, "host", Template::new)?;
        BuiltFilter::edit(OnRequest(Change::Write(
            Mode::Replace,
            CasedName("Host".to_owned()),
            host.into(),
        )))
    },
};

pub const MAP_REQUEST_HEADER: FilterFactory = FilterFactory {
    name: "MapRequestHeader",
    summary: "Adds the values of one request header to another.",
    example: "MapRequestHeader=X-Old, X-New",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["fromHeader", "toHeader"]),
    build: |args, _| {
        let (from, to) = args.required("fromHeader").zip(args.required("toHeader"))?;
        BuiltFilter::edit(MapHeader { from, to })
    },
};

pub const ADD_REQUEST_HEADERS_IF_NOT_PRESENT: FilterFactory = FilterFactory {
    name: "AddRequestHeadersIfNotPresent",
    summary: "Adds each request header that is absent or blank.",
    example: "AddRequestHeadersIfNotPresent=X-Color:blue, X-Size:large",
    role: Role::Ordinary,
    shortcut: Shortcut::List {
        name: "keyValues",
        flag: None,
    },
    build: |args, context| {
        let lines: Vec<DefaultHeader> = args.required("keyValues")?;
        context.check_variables(
            lines.iter().flat_map(|line| line.value.holes()),
            args,
            "keyValues",
        );
        let constants = lines
            .iter()
            .filter_map(|DefaultHeader { name, value, .. }| {
                Some((name.clone(), headers::text_value(value.constant()?)))
            });
        context
            .route_build_state::<KnownHeaders>()
            .borrow_mut()
            .constant
            .extend(constants);
        BuiltFilter::edit(AddIfAbsent(lines))
    },
};

/// A header that a filter may write. Framing is the gateway's alone, or two hops could disagree on where a body ends.
pub struct Writable(pub HeaderName);

impl FromText for Writable {
    const EXPECTED: &str = "the name of an end-to-end header";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let name = HeaderName::parse(text)?;
        if name == header::CONTENT_LENGTH
            || (headers::is_hop_by_hop((&name).into()) && name != header::PROXY_AUTHORIZATION)
        {
            return Err(Some(
                "remove this filter: the gateway writes that header for each connection".to_owned(),
            ));
        }
        Ok(Self(name))
    }

    fn to_text(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

/// A [`Writable`] name in the case that the file has, which some backends insist on.
struct CasedName(String);

impl FromText for CasedName {
    const EXPECTED: &str = Writable::EXPECTED;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        Writable::parse(text).map(|_| Self(text.trim().to_owned()))
    }
}

impl AsName for CasedName {
    fn name_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl CasedName {
    /// A request has only one.
    fn is_host(&self) -> bool {
        self.0.eq_ignore_ascii_case("host")
    }
}

/// A header value, built at load unless it has variables.
enum HeaderText {
    Fixed(HeaderValue),
    Filled(Template),
}

impl From<Template> for HeaderText {
    fn from(template: Template) -> Self {
        match template.constant() {
            Some(text) => Self::Fixed(headers::text_value(text)),
            None => Self::Filled(template),
        }
    }
}

#[derive(Clone, Copy)]
enum Mode {
    Append,
    Replace,
    IfBlank,
}

enum Change {
    Write(Mode, CasedName, HeaderText),
    Remove(HeaderName),
}

impl Change {
    fn write(mode: Mode, args: &Section, context: &BuildContext) -> Option<Self> {
        let name = args.required::<CasedName>("name");
        let template = context.template(args, "value", Template::new)?;
        let mode = if name.as_ref()?.is_host() {
            Mode::Replace
        } else {
            mode
        };
        Some(Self::Write(mode, name?, template.into()))
    }

    fn apply(&self, headers: &mut Headers, ctx: &Context) {
        match self {
            Self::Remove(name) => {
                headers.remove(name);
            }
            Self::Write(mode, name, HeaderText::Fixed(value)) => mode.write(headers, name, value),
            Self::Write(mode, name, HeaderText::Filled(template)) => {
                mode.write(headers, name, &template.header(ctx))
            }
        }
    }
}

impl Mode {
    fn write(self, headers: &mut Headers, name: &CasedName, value: &HeaderValue) {
        match self {
            Self::IfBlank if !headers.get_all(name).all(Value::is_empty) => {}
            Self::Append | Self::IfBlank => headers.append(name, value),
            Self::Replace => headers.insert(name, value),
        }
    }
}

fn write_request(mode: Mode, args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let change = Change::write(mode, args, context)?;
    if let Change::Write(_, CasedName(name), HeaderText::Fixed(value)) = &change {
        context
            .route_build_state::<KnownHeaders>()
            .borrow_mut()
            .constant
            .push((name.parse().ok()?, value.clone()));
    }
    BuiltFilter::edit(OnRequest(change))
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
            request.headers.insert_if_absent("Host", host);
        }
        Ok(())
    }
}

struct MapHeader {
    from: HeaderName,
    to: CasedName,
}

impl Edit for MapHeader {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let mode = if self.to.is_host() {
            Mode::Replace
        } else {
            Mode::Append
        };
        let mut lines: Vec<_> = request
            .header_lines(&self.from)
            .map(Value::to_owned)
            .collect();
        // The client's `Host` comes first, and one that a filter has set takes its place.
        if self.from == header::HOST && lines.len() > 1 {
            lines.remove(0);
        }
        for line in lines {
            mode.write(&mut request.headers, &self.to, &line);
        }
        Ok(())
    }
}

struct DefaultHeader {
    name: HeaderName,
    cased_name: CasedName,
    value: Template,
}

impl FromText for DefaultHeader {
    const EXPECTED: &str = "a header as Name:value";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (name, value) = text.split_once(':').ok_or(None)?;
        Ok(Self {
            name: Writable::parse(name)?.0,
            cased_name: CasedName::parse(name)?,
            value: Template::new(value.trim()),
        })
    }
}

struct AddIfAbsent(Vec<DefaultHeader>);

impl Edit for AddIfAbsent {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let is_missing =
            |line: &&DefaultHeader| request.header_lines(&line.name).all(Value::is_empty);
        let missing: SmallVec<[_; 4]> = self.0.iter().filter(is_missing).collect();
        request.headers.extend(
            missing
                .iter()
                .map(|line| (&line.cased_name, line.value.header(&request.ctx))),
        );
        Ok(())
    }
}
