//! Mistakes in a file, collected so that one run shows them all.

use std::cell::{RefCell, RefMut};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Problem {
    pub severity: Severity,
    pub file: String,
    /// Zero for the file as a whole.
    pub line: u32,
    pub route: Option<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl Problem {
    pub fn hint(&mut self, hint: impl Into<String>) {
        self.hint = Some(hint.into());
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file)?;
        if self.line > 0 {
            write!(out, ":{}", self.line)?;
        }
        out.write_str(if self.severity == Severity::Error { ": error: " } else { ": warning: " })?;
        if let Some(route) = &self.route {
            write!(out, "route `{route}`: ")?;
        }
        out.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(out, "\n    fix: {hint}"))
    }
}

pub struct Report {
    file: String,
    route: RefCell<Option<String>>,
    problems: RefCell<Vec<Problem>>,
}

impl Report {
    pub fn new(file: impl Into<String>) -> Self {
        Self { file: file.into(), route: RefCell::default(), problems: RefCell::default() }
    }

    pub fn error(&self, line: u32, message: impl Into<String>) -> RefMut<'_, Problem> {
        self.add(Severity::Error, line, message.into())
    }

    pub fn warning(&self, line: u32, message: impl Into<String>) -> RefMut<'_, Problem> {
        self.add(Severity::Warning, line, message.into())
    }

    fn add(&self, severity: Severity, line: u32, message: String) -> RefMut<'_, Problem> {
        let problem = Problem {
            severity,
            file: self.file.clone(),
            line,
            route: self.route.borrow().clone(),
            message,
            hint: None,
        };
        RefMut::map(self.problems.borrow_mut(), |problems| problems.push_mut(problem))
    }

    /// Names `route` in the problems that `work` finds.
    pub fn in_route<T>(&self, route: &str, work: impl FnOnce() -> T) -> T {
        self.route.replace(Some(route.to_owned()));
        let result = work();
        self.route.take();
        result
    }

    /// The problems in file order. One in a default filter or an anchor is listed once, not once a route.
    pub fn finish(self) -> Vec<Problem> {
        let mut problems = self.problems.into_inner();
        let mut seen = ahash::AHashSet::new();
        problems.retain(|problem| seen.insert((problem.line, problem.message.clone())));
        problems.sort_by_key(|problem| problem.line);
        problems
    }
}

/// "did you mean" when one of `known` is close to `found`, else the choices.
pub fn suggest<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let mut known: Vec<_> = known.into_iter().collect();
    known.sort_unstable();
    known.dedup();
    match closest(found, &known) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "remove it".to_owned(),
        None => format!("use one of: {}", known[..known.len().min(60)].join(", ")),
    }
}

pub(super) fn closest<'a>(found: &str, known: &[&'a str]) -> Option<&'a str> {
    let found = found.to_lowercase();
    let scored = known.iter().map(|name| (strsim::normalized_damerau_levenshtein(&found, &name.to_lowercase()), *name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}
