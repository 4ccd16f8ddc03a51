//! `Method=GET,POST`, `Header=X-Version, v\d+`, `Query=debug` and `Cookie=tier, gold`

use http::{HeaderName, Method};

use super::{BuiltPredicate, Clue, Predicate, PredicateFactory};
use crate::config::{Section, Shortcut, WholeMatch};
use crate::message::{Failure, Request, Variable};

pub const METHOD: PredicateFactory = PredicateFactory {
    name: "Method",
    summary: "The method is one of these.",
    example: "Method=GET,POST",
    depends_on_caller: false,
    shortcut: Shortcut::List {
        name: "methods",
        flag: None,
    },
    build: |args, _| BuiltPredicate::of(Methods(args.required("methods")?)),
};

pub const HEADER: PredicateFactory = PredicateFactory {
    name: "Header",
    summary: "The header is present, and one of its values matches.",
    example: r"Header=X-Version, v\d+",
    depends_on_caller: true,
    shortcut: Shortcut::InOrder(&["header", "regexp"]),
    build: |args, _| HasValue::build(args.required("header").map(Field::Header), args),
};

pub const QUERY: PredicateFactory = PredicateFactory {
    name: "Query",
    summary: "The parameter is present, and one of its values matches.",
    example: "Query=debug",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&["param", "regexp"]),
    build: |args, _| HasValue::build(args.required("param").map(Field::Query), args),
};

pub const COOKIE: PredicateFactory = PredicateFactory {
    name: "Cookie",
    summary: "The cookie is present, and one of its values matches.",
    example: "Cookie=tier, gold|silver",
    depends_on_caller: true,
    shortcut: Shortcut::InOrder(&["name", "regexp"]),
    build: |args, _| HasValue::build(args.required("name").map(Field::Cookie), args),
};

pub const CLOUD_FOUNDRY_ROUTE_SERVICE: PredicateFactory = PredicateFactory {
    name: "CloudFoundryRouteService",
    summary: "Cloud Foundry's three route service headers are present.",
    example: "CloudFoundryRouteService=",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&[]),
    build: |_, _| BuiltPredicate::of(CloudFoundry),
};

struct CloudFoundry;

impl Predicate for CloudFoundry {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        let names = [
            "x-cf-forwarded-url",
            "x-cf-proxy-signature",
            "x-cf-proxy-metadata",
        ];
        Ok(names.iter().all(|name| request.headers.contains_key(*name)))
    }
}

struct Methods(Vec<Method>);

impl Predicate for Methods {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        Ok(self.0.contains(&request.method))
    }
}

#[derive(Clone, PartialEq)]
pub enum Field {
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

impl Field {
    fn is_present(&self, request: &Request) -> bool {
        match self {
            Self::Header(name) => request.header_lines(name).any(|line| {
                let line = String::from_utf8_lossy(line.as_bytes());
                header_items(&line).next().is_some()
            }),
            Self::Cookie(name) => request.cookies(name).next().is_some(),
            Self::Query(name) => request.query(name).next().is_some(),
        }
    }

    /// Whether `accept` is true of some value. A header line counts both whole and as its items, and a parameter with
    /// no `=` has no value.
    pub fn any_value(&self, request: &Request, mut accept: impl FnMut(&str) -> bool) -> bool {
        match self {
            Self::Header(name) => request.header_lines(name).any(|line| {
                let line = String::from_utf8_lossy(line.as_bytes());
                (!line.is_empty() && accept(&line))
                    || (line.contains([',', '"']) && header_items(&line).any(&mut accept))
            }),
            Self::Cookie(name) => request
                .cookies(name)
                .any(|value| accept(&String::from_utf8_lossy(value))),
            Self::Query(name) => {
                let pairs = request.uri.query().unwrap_or_default().split('&');
                pairs
                    .filter(|pair| pair.contains('='))
                    .flat_map(|pair| form_urlencoded::parse(pair.as_bytes()))
                    .any(|(key, value)| key == **name && accept(&value))
            }
        }
    }
}

/// The items of a header line that are not empty, without their quotes: `a, "b,c"` has `a` and `b,c`.
fn header_items(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    let is_separator = move |character: char| {
        if character == '"' && !is_escaped {
            is_quoted = !is_quoted;
        }
        is_escaped = is_quoted && !is_escaped && character == '\\';
        character == ',' && !is_quoted
    };
    line.split(is_separator)
        .map(|item| unquote(item.trim()))
        .filter(|item| !item.is_empty())
}

fn unquote(item: &str) -> &str {
    item.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .unwrap_or(item)
}

struct HasValue {
    field: Field,
    pattern: Option<WholeMatch>,
}

impl HasValue {
    fn build(field: Option<Field>, args: &Section) -> Option<BuiltPredicate> {
        let pattern = args.optional("regexp");
        BuiltPredicate::of(Self {
            field: field?,
            pattern,
        })
    }
}

impl Predicate for HasValue {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        let Some(pattern) = &self.pattern else {
            return Ok(self.field.is_present(request));
        };
        let mut result = Ok(false);
        self.field.any_value(request, |value| {
            result = pattern.is_match(value, &request.ctx.regex_budget);
            result != Ok(false)
        });
        result
    }

    fn clue(&self) -> Option<Clue<'_>> {
        if let Some(WholeMatch::Literal(text)) = &self.pattern {
            Some(Clue::Equals(&self.field, text))
        } else {
            None
        }
    }
}
