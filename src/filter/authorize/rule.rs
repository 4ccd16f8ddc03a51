//! One rule of `Authorize`: which requests it is for.

use std::fmt;

use http::Method;

use super::requirement::{Requirement, read_list};
use crate::config::{FromText, Node, Section, suggest, try_any};
use crate::filter::BuildContext;
use crate::message::{Failure, RegexBudget, Variable, path};
use crate::predicate::path::PathPattern;

/// One way in which a backend may understand a request.
pub struct Reading<'a> {
    method: &'a str,
    path: &'a str,
    /// Letter case and a trailing slash do not count.
    is_lenient: bool,
}

impl<'a> Reading<'a> {
    /// The exact reading, and then the lenient one.
    pub fn both(method: &'a str, path: &'a str) -> [Self; 2] {
        let without_slash = match path.rsplit_once('/') {
            Some((start, last))
                if !start.is_empty() && (last.is_empty() || last.starts_with(';')) =>
            {
                start
            }
            _ => path,
        };
        [(path, false), (without_slash, true)].map(|(path, is_lenient)| Self {
            method,
            path,
            is_lenient,
        })
    }
}

impl fmt::Display for Reading<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ", self.method)?;
        if !self.is_lenient {
            return out.write_str(self.path);
        }
        path::segments(self.path).try_for_each(|segment| write!(out, "/{}", path::fold(segment)))
    }
}

pub struct RulePath {
    pub exact: PathPattern,
    lenient: PathPattern,
}

impl FromText for RulePath {
    const EXPECTED: &str = PathPattern::EXPECTED;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        // Both would be taken literally, and the rule would guard nothing.
        for segment in text.split('/').filter(|segment| !segment.contains('{')) {
            if let Some(name) = segment.strip_prefix(':') {
                return Err(Some(format!("write a variable as `{{{name}}}`")));
            }
            if segment
                .split_once('?')
                .is_some_and(|(_, rest)| rest.contains('='))
            {
                return Err(Some("remove the query, which rules do not see".to_owned()));
            }
        }
        Ok(Self {
            exact: PathPattern::parse(text)?,
            lenient: PathPattern::lenient(text)?,
        })
    }
}

/// Those of HTTP, of WebDAV and of caches.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY PURGE BAN LINK UNLINK \
    PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH ACL MKCALENDAR MERGE CHECKOUT MKACTIVITY";

/// Any word can be a method, but the requests that a misspelt one was meant for would fall to a later rule.
struct KnownMethod(Method);

impl FromText for KnownMethod {
    const EXPECTED: &str = Method::EXPECTED;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let method = Method::parse(text)?;
        match method.as_str() {
            name if METHODS.split(' ').any(|known| known == name) => Ok(Self(method)),
            "*" | "ALL" | "ANY" => Err(Some("for any method, remove `methods`".to_owned())),
            name => Err(Some(suggest(name, METHODS.split(' ')))),
        }
    }
}

pub struct Rule {
    /// Empty for any.
    pub paths: Vec<RulePath>,
    /// Empty for any.
    pub methods: Vec<Method>,
    pub requirement: Requirement,
    pub line: u32,
    /// As it is written.
    pub shown: String,
}

impl Rule {
    pub fn read(section: &Section, node: &Node, context: &BuildContext) -> Option<Self> {
        let paths = read_list(section, "path");
        let methods = read_list::<KnownMethod>(section, "methods");
        let requirement = Requirement::read(section);
        let rule = Self {
            paths: paths?,
            methods: methods?.into_iter().map(|known| known.0).collect(),
            requirement: requirement?,
            line: node.line,
            shown: node.shown(),
        };
        context.check_variables(rule.route_variables(), section, "claims");
        Some(rule)
    }

    pub fn for_all(args: &Section, context: &BuildContext) -> Option<Self> {
        let requirement = Requirement::read(args)?;
        context.check_variables(requirement.variables(), args, "claims");
        Some(Self {
            paths: Vec::new(),
            methods: Vec::new(),
            requirement,
            line: args.line_of("roles"),
            shown: "the only one".to_owned(),
        })
    }

    /// The variables that it uses and that its own paths do not all capture.
    pub fn route_variables(&self) -> impl Iterator<Item = &str> {
        self.requirement.variables().filter(|name| {
            let captures = |path: &RulePath| path.exact.names().any(|own| own == name);
            self.paths.is_empty() || !self.paths.iter().all(captures)
        })
    }

    /// Backends answer HEAD with their code for GET, and some take a method in any letter case.
    pub fn takes_method(&self, method: &str) -> bool {
        let is_named = |own: &Method| {
            own.as_str().eq_ignore_ascii_case(method)
                || (own == Method::GET && method.eq_ignore_ascii_case("HEAD"))
        };
        self.methods.is_empty() || self.methods.iter().any(is_named)
    }

    /// After a match, `captures` holds what the path captured.
    pub fn matches(
        &self,
        reading: &Reading,
        budget: &RegexBudget,
        captures: &mut Vec<Variable>,
    ) -> Result<bool, Failure> {
        captures.clear();
        if !self.takes_method(reading.method) {
            return Ok(false);
        }
        if self.paths.is_empty() {
            return Ok(true);
        }
        try_any(&self.paths, |path| {
            let pattern = if reading.is_lenient {
                &path.lenient
            } else {
                &path.exact
            };
            captures.clear();
            pattern.matches(reading.path, true, budget, captures)
        })
    }
}
