//! `Method=GET,POST`, `Header=X-Version, v\d+` and `Query=debug`

use http::{HeaderName, Method};

use super::{Clue, Kind, Predicate};
use crate::config::{Section, Shortcut, WholeMatch};
use crate::message::{Request, Variable};

pub const METHOD: Kind = Kind {
    name: "Method",
    shortcut: Shortcut::List { name: "methods", flag: None },
    build: |args| Some(Box::new(Methods(args.required("methods")?))),
};

pub const HEADER: Kind = Kind {
    name: "Header",
    shortcut: Shortcut::InOrder(&["header", "regexp"]),
    build: |args| HasValue::build(args.required("header").map(Field::Header), args),
};

pub const QUERY: Kind = Kind {
    name: "Query",
    shortcut: Shortcut::InOrder(&["param", "regexp"]),
    build: |args| HasValue::build(args.required("param").map(Field::Query), args),
};

struct Methods(Vec<Method>);

impl Predicate for Methods {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> bool {
        self.0.contains(&request.method)
    }
}

#[derive(Clone, PartialEq)]
pub enum Field {
    Header(HeaderName),
    Query(String),
}

impl Field {
    /// Whether `accept` is true of some value. A header line counts both whole and as its comma-separated items.
    pub fn any_value(&self, request: &Request, mut accept: impl FnMut(&str) -> bool) -> bool {
        match self {
            Self::Header(name) => request.header_lines(name).any(|line| {
                let line = String::from_utf8_lossy(line.as_bytes());
                accept(&line) || (line.contains(',') && line.split(',').any(|item| accept(item.trim())))
            }),
            Self::Query(name) => request.query(name).any(|value| accept(&value)),
        }
    }
}

struct HasValue {
    field: Field,
    pattern: Option<WholeMatch>,
}

impl HasValue {
    fn build(field: Option<Field>, args: &Section) -> Option<Box<dyn Predicate>> {
        let pattern = args.optional("regexp");
        Some(Box::new(Self { field: field?, pattern }))
    }
}

impl Predicate for HasValue {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> bool {
        self.field.any_value(request, |value| self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(value)))
    }

    fn clue(&self) -> Option<Clue<'_>> {
        if let Some(WholeMatch::Literal(text)) = &self.pattern { Some(Clue::Equals(&self.field, text)) } else { None }
    }
}
