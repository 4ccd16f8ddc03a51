//! The filters that rework a response's head: its status, and the headers that it already has.

use http::{HeaderName, StatusCode, header};

use super::header::Writable;
use super::rewrite::Rewrite;
use super::{BuiltFilter, FileSections, FilterFactory, LoadState, Role};
use crate::config::{FromText, Shortcut, WholeMatch, choice, choice_name};
use crate::message::{
    Around, BoxFuture, Context, Edit, Failure, Headers, Next, Outcome, Request, Response, Value,
    headers, path,
};

pub const REWRITE_RESPONSE_HEADER: FilterFactory = FilterFactory {
    name: "RewriteResponseHeader",
    summary: "Replaces every match in each value of a response header.",
    example: "RewriteResponseHeader=X-Url, password=[^&]+, password=***",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "regexp", "replacement"]),
    build: |args, _| {
        let name = args.required("name");
        let rewrite = Rewrite::read(args)?;
        let Writable(name) = name?;
        rewrite_lines(name, move |line, _, ctx| {
            rewrite.apply(line, &ctx.regex_budget)
        })
    },
};

pub const DEDUPE_RESPONSE_HEADER: FilterFactory = FilterFactory {
    name: "DedupeResponseHeader",
    summary: "Keeps the first, the last or the distinct lines of response headers.",
    example: "DedupeResponseHeader=Vary Link, RETAIN_UNIQUE",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["name", "strategy"]),
    build: |args, _| {
        let retain = args.or("strategy", Retain::First);
        let Names(names) = args.required("name")?;
        on_response(move |_, response| {
            for name in &names {
                retain.apply(&mut response.headers, name);
            }
        })
    },
};

pub const REWRITE_LOCATION_RESPONSE_HEADER: FilterFactory = FilterFactory {
    name: "RewriteLocationResponseHeader",
    summary: "Points an upstream's redirect at the gateway's host, and may drop a leading `/v2`.",
    example: "RewriteLocationResponseHeader=AS_IN_REQUEST, Location",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[
        "stripVersion",
        "locationHeaderName",
        "hostValue",
        "protocols",
    ]),
    build: |args, _| {
        let location = Location {
            strip: args.or("stripVersion", Strip::AsInRequest),
            host: args.optional("hostValue"),
            protocols: args
                .optional("protocols")
                .or_else(|| WholeMatch::parse("https?|ftps?").ok())?,
        };
        args.describe_default("hostValue", "the client's `Host`");
        args.describe_default("protocols", "HTTP and FTP, with or without TLS");
        let Writable(name) = args.or("locationHeaderName", Writable(header::LOCATION));
        rewrite_lines(name, move |line, path, ctx| {
            location.rewrite(line, path, ctx)
        })
    },
};

/// Where `SetStatus` puts the status that it replaces.
pub struct OriginalStatusHeader(Option<HeaderName>);

impl LoadState for OriginalStatusHeader {
    fn read(file: &FileSections) -> Self {
        let section = file.gateway.section("set-status");
        let name = section.optional("original-status-header-name");
        Self(name.map(|Writable(name)| name))
    }
}

pub const SET_STATUS: FilterFactory = FilterFactory {
    name: "SetStatus",
    summary: "Changes the status of the answer. The upstream is still called.",
    example: "SetStatus=ACCEPTED",
    role: Role::Responds,
    shortcut: Shortcut::InOrder(&["status"]),
    build: |args, context| {
        let status: StatusCode = args.required("status")?;
        let original = context.load_state::<OriginalStatusHeader>().0.clone();
        on_response(move |_, response| {
            let former = std::mem::replace(&mut response.status, status);
            if let Some(name) = &original {
                response
                    .headers
                    .append_text(name, &["[", former.as_str(), "]"]);
            }
        })
    },
};

pub(super) fn on_response(
    edit: impl Fn(&Context, &mut Response) + Send + Sync + 'static,
) -> Option<BuiltFilter> {
    struct OnResponse<F>(F);
    impl<F: Fn(&Context, &mut Response) + Send + Sync> Edit for OnResponse<F> {
        fn response(&self, ctx: &Context, response: &mut Response) {
            self.0(ctx, response);
        }
    }
    BuiltFilter::edit(OnResponse(edit))
}

/// `None` leaves a line as it is.
type Rewritten = Result<Option<String>, Failure>;

/// `rewrite` gets a line, and the request's path as it reached this filter.
fn rewrite_lines(
    name: HeaderName,
    rewrite: impl Fn(&str, &str, &Context) -> Rewritten + Send + Sync + 'static,
) -> Option<BuiltFilter> {
    BuiltFilter::around(RewriteLines { name, rewrite })
}

/// It may be there to hide something, so a response that it cannot rewrite is not sent.
struct RewriteLines<F> {
    name: HeaderName,
    rewrite: F,
}

impl<F: Fn(&str, &str, &Context) -> Rewritten + Send + Sync> Around for RewriteLines<F> {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let uri = request.uri.clone();
            let mut response = next.run(request).await?;
            let mut lines = Vec::new();
            for line in response.headers.get_all(&self.name) {
                let text = String::from_utf8_lossy(line.as_bytes());
                let rewritten = (self.rewrite)(&text, uri.path(), &request.ctx);
                let rewritten =
                    rewritten.map_err(|_| Failure::RegexLimit(StatusCode::BAD_GATEWAY))?;
                lines.push(
                    rewritten.map_or_else(|| line.to_owned(), |text| headers::text_value(&text)),
                );
            }
            response.headers.remove(&self.name);
            response
                .headers
                .extend(lines.iter().map(|line| (&self.name, line)));
            Ok(response)
        })
    }
}

struct Names(Vec<HeaderName>);

impl FromText for Names {
    const EXPECTED: &str = "header names with spaces between them";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.split_whitespace()
            .map(HeaderName::parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Retain {
    First,
    Last,
    Unique,
}

const STRATEGIES: &[(&str, Retain)] = &[
    ("RETAIN_FIRST", Retain::First),
    ("RETAIN_LAST", Retain::Last),
    ("RETAIN_UNIQUE", Retain::Unique),
];

impl FromText for Retain {
    const EXPECTED: &str = "RETAIN_FIRST, RETAIN_LAST or RETAIN_UNIQUE";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, STRATEGIES)
    }

    fn to_text(&self) -> Option<String> {
        choice_name(self, STRATEGIES)
    }
}

impl Retain {
    fn apply(self, all: &mut Headers, name: &HeaderName) {
        if all.get_all(name).nth(1).is_none() {
            return;
        }
        let mut lines: Vec<_> = all.get_all(name).map(Value::to_owned).collect();
        all.remove(name);
        let mut seen = ahash::AHashSet::new();
        match self {
            Self::First => lines.truncate(1),
            Self::Last => lines = lines.split_off(lines.len() - 1),
            Self::Unique => lines.retain(|line| seen.insert(line.clone())),
        }
        all.extend(lines.into_iter().map(|line| (name.clone(), line)));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Strip {
    Never,
    AsInRequest,
    Always,
}

const STRIP_MODES: &[(&str, Strip)] = &[
    ("NEVER_STRIP", Strip::Never),
    ("AS_IN_REQUEST", Strip::AsInRequest),
    ("ALWAYS_STRIP", Strip::Always),
];

impl FromText for Strip {
    const EXPECTED: &str = "NEVER_STRIP, AS_IN_REQUEST or ALWAYS_STRIP";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, STRIP_MODES)
    }

    fn to_text(&self) -> Option<String> {
        choice_name(self, STRIP_MODES)
    }
}

struct Location {
    strip: Strip,
    host: Option<String>,
    protocols: WholeMatch,
}

/// What follows a leading `/v2`.
fn after_version(path: &str) -> Option<&str> {
    let version = path.strip_prefix("/v")?;
    let rest = version.trim_start_matches(|sign: char| sign.is_ascii_digit());
    (rest.len() < version.len() && rest.starts_with('/')).then_some(rest)
}

impl Location {
    fn rewrite(&self, line: &str, request_path: &str, ctx: &Context) -> Rewritten {
        match line.split_once("://") {
            Some((scheme, rest)) if self.protocols.is_match(scheme, &ctx.regex_budget)? => {
                Ok(self.relocate(scheme, rest, request_path, ctx))
            }
            _ => Ok(None),
        }
    }

    fn relocate(
        &self,
        scheme: &str,
        rest: &str,
        request_path: &str,
        ctx: &Context,
    ) -> Option<String> {
        let path =
            Some(&rest[rest.find(['/', '?', '#'])?..]).filter(|path| path.starts_with('/'))?;
        let host = self
            .host
            .as_deref()
            .or_else(|| ctx.host.as_ref()?.to_str().ok())?;
        let strips = match self.strip {
            Strip::Never => false,
            Strip::AsInRequest => after_version(&path::decode(request_path)).is_none(),
            Strip::Always => true,
        };
        Some(format!(
            "{scheme}://{host}{}",
            after_version(path).filter(|_| strips).unwrap_or(path)
        ))
    }
}
