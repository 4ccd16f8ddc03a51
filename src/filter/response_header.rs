//! The filters that rework an answer's head: its status, and the headers that it already has.

use std::sync::LazyLock;

use fancy_regex::Regex;
use http::{HeaderName, StatusCode, header};

use super::header::Writable;
use super::rewrite::Rewrite;
use super::{Kind, Part};
use crate::config::{FromText, Shortcut, WholeMatch, choice};
use crate::message::{Context, Edit, Headers, Response, Value, headers};

pub const REWRITE_RESPONSE_HEADER: Kind = Kind {
    name: "RewriteResponseHeader",
    shortcut: Shortcut::InOrder(&["name", "regexp", "replacement"]),
    build: |args, _| {
        let (Writable(name), rewrite) = args.required("name").zip(Rewrite::read(args))?;
        on_answer(move |_, response| rewrite_lines(&mut response.headers, &name, |line| rewrite.apply(line)))
    },
};

pub const DEDUPE_RESPONSE_HEADER: Kind = Kind {
    name: "DedupeResponseHeader",
    shortcut: Shortcut::InOrder(&["name", "strategy"]),
    build: |args, _| {
        let retain = args.or("strategy", Retain::First);
        let Names(names) = args.required("name")?;
        on_answer(move |_, response| names.iter().for_each(|name| retain.apply(&mut response.headers, name)))
    },
};

pub const REWRITE_LOCATION_RESPONSE_HEADER: Kind = Kind {
    name: "RewriteLocationResponseHeader",
    shortcut: Shortcut::InOrder(&["stripVersion", "locationHeaderName", "hostValue", "protocols"]),
    build: |args, _| {
        let location = Location {
            strip: args.or("stripVersion", Strip::AsInRequest),
            host: args.optional("hostValue"),
            protocols: args.optional("protocols").or_else(|| WholeMatch::parse("https?|ftps?").ok())?,
        };
        let Writable(name) = args.or("locationHeaderName", Writable(header::LOCATION));
        on_answer(move |ctx, response| rewrite_lines(&mut response.headers, &name, |line| location.rewrite(line, ctx)))
    },
};

pub const SET_STATUS: Kind = Kind {
    name: "SetStatus",
    shortcut: Shortcut::InOrder(&["status"]),
    build: |args, site| {
        let (status, original): (StatusCode, _) = (args.required("status")?, site.file.original_status_header.clone());
        on_answer(move |_, response| {
            let former = std::mem::replace(&mut response.status, status);
            response
                .headers
                .extend(original.clone().map(|name| (name, headers::text_value(&format!("[{}]", former.as_u16())))));
        })
    },
};

pub(super) fn on_answer(edit: impl Fn(&Context, &mut Response) + Send + Sync + 'static) -> Option<Part> {
    struct OnAnswer<F>(F);
    impl<F: Fn(&Context, &mut Response) + Send + Sync> Edit for OnAnswer<F> {
        fn response(&self, ctx: &Context, response: &mut Response) {
            self.0(ctx, response);
        }
    }
    Part::edit(OnAnswer(edit))
}

fn rewrite_lines(all: &mut Headers, name: &HeaderName, rewrite: impl Fn(&str) -> Option<String>) {
    let rewritten = |line: Value| match rewrite(&String::from_utf8_lossy(line.as_bytes())) {
        Some(text) => headers::text_value(&text),
        None => line.to_owned(),
    };
    let lines: Vec<_> = all.get_all(name).map(rewritten).collect();
    all.remove(name);
    all.extend(lines.iter().map(|line| (name, line)));
}

struct Names(Vec<HeaderName>);

impl FromText for Names {
    const EXPECTED: &str = "header names with spaces between them";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.split_whitespace().map(HeaderName::parse).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Copy)]
enum Retain {
    First,
    Last,
    Unique,
}

impl FromText for Retain {
    const EXPECTED: &str = "RETAIN_FIRST, RETAIN_LAST or RETAIN_UNIQUE";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &[("RETAIN_FIRST", Self::First), ("RETAIN_LAST", Self::Last), ("RETAIN_UNIQUE", Self::Unique)])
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
            Self::Last => drop(lines.drain(..lines.len() - 1)),
            Self::Unique => lines.retain(|line| seen.insert(line.clone())),
        }
        all.extend(lines.into_iter().map(|line| (name.clone(), line)));
    }
}

#[derive(Clone, Copy)]
enum Strip {
    Never,
    AsInRequest,
    Always,
}

impl FromText for Strip {
    const EXPECTED: &str = "NEVER_STRIP, AS_IN_REQUEST or ALWAYS_STRIP";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[("NEVER_STRIP", Self::Never), ("AS_IN_REQUEST", Self::AsInRequest), ("ALWAYS_STRIP", Self::Always)],
        )
    }
}

struct Location {
    strip: Strip,
    host: Option<String>,
    protocols: WholeMatch,
}

/// What follows a leading `/v2`.
fn after_version(path: &str) -> Option<&str> {
    static VERSION: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("^/v[0-9]+/").ok());
    Some(&path[VERSION.as_ref()?.find(path).ok()??.end() - 1..])
}

impl Location {
    fn rewrite(&self, line: &str, ctx: &Context) -> Option<String> {
        let (scheme, rest) = line.split_once("://").filter(|(scheme, _)| self.protocols.is_match(scheme))?;
        let path = Some(&rest[rest.find(['/', '?', '#'])?..]).filter(|path| path.starts_with('/'))?;
        let host = self.host.as_deref().or_else(|| ctx.host.as_ref()?.to_str().ok())?;
        let strips = match self.strip {
            Strip::Never => false,
            Strip::AsInRequest => after_version(ctx.original_uri.path()).is_none(),
            Strip::Always => true,
        };
        Some(format!("{scheme}://{host}{}", after_version(path).filter(|_| strips).unwrap_or(path)))
    }
}
