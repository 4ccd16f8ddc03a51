//! Mistakes in a file, collected so that one run shows them all.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use indexmap::IndexSet;

use super::budget::Budget;
use super::layout::Layout;
use super::names::canonical_name;
use super::{Files, Secrets, SharedRoutes, Survey};

/// A line number says which file it is in by its multiple of this.
const LINES_PER_FILE: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// A mistake in the file, or a warning about it.
#[derive(Clone, Debug, serde::Serialize, utoipa::ToSchema)]
pub struct Problem {
    pub(crate) severity: Severity,
    pub(crate) file: String,
    /// Zero for the file as a whole.
    pub(crate) line: u32,
    pub(crate) route: Option<String>,
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
}

impl Problem {
    pub(crate) fn as_error(&self) -> Self {
        Self {
            severity: Severity::Error,
            ..self.clone()
        }
    }

    /// Only where it is. The rest quotes a file that did not load, in which no secret is sure to be recognised.
    pub(crate) fn without_text(&self) -> Self {
        let message =
            "a token with full access, the log and `tidegate check` show what it is".to_owned();
        Self {
            route: None,
            message,
            hint: None,
            ..self.clone()
        }
    }

    /// Says how to fix it.
    pub fn hint(&mut self, hint: impl Into<String>) {
        self.hint = Some(hint.into());
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file)?;
        if self.line > 0 && self.file != SharedRoutes::NAME {
            write!(out, ":{}", self.line)?;
        }
        out.write_str(if self.severity == Severity::Error {
            ": error: "
        } else {
            ": warning: "
        })?;
        if let Some(route) = &self.route {
            write!(out, "route `{route}`: ")?;
        }
        out.write_str(&self.message)?;
        if let Some(hint) = &self.hint {
            write!(out, "\n    fix: {hint}")?;
        }
        Ok(())
    }
}

pub struct Report {
    pub files: Arc<Files>,
    pub secrets: RefCell<Secrets>,
    /// Those of the configuration that is serving.
    pub live_secrets: Arc<Secrets>,
    pub survey: Option<RefCell<Survey>>,
    pub(super) budget: Budget,
    pub(super) layout: Layout,
    /// The profiles from the command line.
    pub(super) asked_profiles: RefCell<Vec<String>>,
    /// The keys that were read in other programs' sections, by placeholders or by us, as `canonical_name` spells them.
    pub(super) referenced_keys: RefCell<BTreeSet<String>>,
    others: RefCell<Vec<String>>,
    route: RefCell<Option<String>>,
    problems: RefCell<Vec<Problem>>,
    /// The problems that share a cause, by that cause: the position of each, and what it is about.
    groups: RefCell<BTreeMap<String, Vec<(usize, String)>>>,
}

impl Report {
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self {
            files: Arc::default(),
            secrets: RefCell::default(),
            live_secrets: Arc::default(),
            survey: None,
            budget: Budget::default(),
            layout: Layout::of_file(file.into()),
            asked_profiles: RefCell::default(),
            referenced_keys: RefCell::default(),
            others: RefCell::default(),
            route: RefCell::default(),
            problems: RefCell::default(),
            groups: RefCell::default(),
        }
    }

    /// The report for a load of a file or a folder, and the bytes of its main file.
    pub fn open(path: &Path, files: Files) -> (Self, io::Result<Vec<u8>>) {
        let mut report = Self::of(path, Arc::new(files));
        if report.files.is_folder(path) {
            let Some(layout) = Layout::of_folder(path, &report.files) else {
                let cause = "this folder has no `application`, `bootstrap` or `gateway.yaml` file; \
                    in a project of several modules, name the gateway's";
                return (report, Err(io::Error::other(cause)));
            };
            report.layout = layout;
        }
        let bytes = report.files.read(report.path());
        (report, bytes)
    }

    pub fn of(file: impl Into<PathBuf>, files: Arc<Files>) -> Self {
        Self {
            files,
            ..Self::new(file)
        }
    }

    pub fn surveying() -> Self {
        Self {
            survey: Some(RefCell::default()),
            ..Self::new("")
        }
    }

    pub fn path(&self) -> &Path {
        &self.layout.main
    }

    /// One for the same files, whose problems go nowhere.
    pub(super) fn quiet_copy(&self) -> Self {
        Self::of(self.path(), self.files.clone())
    }

    /// One for a further file of the same load.
    pub(super) fn for_other(&self, name: &str) -> Self {
        Self {
            budget: self.budget.clone(),
            ..Self::new(name)
        }
    }

    /// `classpath:` is beside the main file, or in a project's resources. Any other path is from the working directory.
    pub fn locate(&self, location: &str) -> PathBuf {
        match location.strip_prefix("classpath:") {
            Some(name) => self.layout.classpath.join(name.trim_start_matches('/')),
            None => location.trim_start_matches("file:").into(),
        }
    }

    /// Takes over the problems of another file. Returns what to add to its line numbers.
    pub(super) fn include(&self, other: Self) -> u32 {
        self.problems
            .borrow_mut()
            .append(&mut other.problems.borrow_mut());
        let mut others = self.others.borrow_mut();
        let name = other.path().display().to_string();
        let position = others
            .iter()
            .position(|known| *known == name)
            .unwrap_or_else(|| {
                others.push(name);
                others.len() - 1
            });
        (position as u32 + 1).min(u32::MAX / LINES_PER_FILE - 8) * LINES_PER_FILE
    }

    /// The number of a line within its own file.
    pub fn own_line(line: u32) -> u32 {
        line % LINES_PER_FILE
    }

    /// Equal for the lines of one file.
    pub(super) fn file_number(line: u32) -> u32 {
        line / LINES_PER_FILE
    }

    /// `line 7`, or `line 7 of teams/a.yaml` if that is not the file of `seen_from`.
    pub fn place(&self, line: u32, seen_from: u32) -> String {
        if Self::file_number(line) == Self::file_number(seen_from) {
            return format!("line {}", Self::own_line(line));
        }
        format!("line {} of {}", Self::own_line(line), self.file_name(line))
    }

    pub fn file_name(&self, line: u32) -> String {
        let other = Self::file_number(line)
            .checked_sub(1)
            .and_then(|at| self.others.borrow().get(at as usize).cloned());
        other.unwrap_or_else(|| self.path().display().to_string())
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
            file: self.file_name(line),
            line: Self::own_line(line),
            route: self.route.borrow().clone(),
            message,
            hint: None,
        };
        RefMut::map(self.problems.borrow_mut(), |problems| {
            problems.push_mut(problem)
        })
    }

    pub(super) fn mark_referenced(&self, key: &str) {
        self.referenced_keys
            .borrow_mut()
            .insert(canonical_name(key));
    }

    /// Has the latest error listed as one with the others of its `cause`, which then only name their `subject`.
    pub(crate) fn group_latest(&self, cause: &str, subject: &str) {
        let position = self.problems.borrow().len().saturating_sub(1);
        let mut groups = self.groups.borrow_mut();
        let group = groups.entry(cause.to_owned()).or_default();
        group.push((position, subject.to_owned()));
    }

    /// Names `route` in the problems that `work` finds.
    pub fn in_route<T>(&self, route: &str, work: impl FnOnce() -> T) -> T {
        self.route.replace(Some(route.to_owned()));
        let result = work();
        self.route.take();
        result
    }

    /// Turns the errors that `work` finds into warnings, and says whether there were any.
    pub fn forgiving<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        let known = self.problems.borrow().len();
        let result = work();
        let found = &mut self.problems.borrow_mut()[known..];
        let had_errors = found
            .iter()
            .any(|problem| problem.severity == Severity::Error);
        for problem in found {
            problem.severity = Severity::Warning;
        }
        (result, had_errors)
    }

    /// Fails the load if `build` gives up without saying why, since a guard or a route would silently be missing.
    pub fn with_reason<T>(
        &self,
        line: u32,
        name: &str,
        build: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let known = self.problems.borrow().len();
        let built = build();
        let is_explained = || {
            let problems = self.problems.borrow();
            problems.len() > known
                || problems
                    .iter()
                    .any(|problem| problem.severity == Severity::Error)
        };
        if built.is_none() && !is_explained() {
            self.error(line, format!("`{name}` could not be built"));
        }
        built
    }

    pub(crate) fn has_errors(&self) -> bool {
        let problems = self.problems.borrow();
        problems
            .iter()
            .any(|problem| problem.severity == Severity::Error)
    }

    /// The problems in file order, without secrets. One in a default filter or an anchor is listed once, not once a route.
    pub fn finish(self) -> Vec<Problem> {
        let mut problems = merge_groups(self.problems.into_inner(), self.groups.into_inner());
        let mut seen = ahash::AHashSet::new();
        problems.retain(|problem| {
            seen.insert((problem.file.clone(), problem.line, problem.message.clone()))
        });
        problems.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        if !problems.is_empty() {
            let redactor = self.secrets.borrow().for_messages(&self.live_secrets);
            for problem in &mut problems {
                for text in [&mut problem.message].into_iter().chain(&mut problem.hint) {
                    *text = redactor.redact(text).into_owned();
                }
            }
        }
        problems
    }
}

/// Those that have become warnings stay apart, since each tells of a shared route that answers 503.
fn merge_groups(
    mut problems: Vec<Problem>,
    groups: BTreeMap<String, Vec<(usize, String)>>,
) -> Vec<Problem> {
    const MAX_NAMED: usize = 12;
    let mut merged = BTreeSet::new();
    for mut group in groups.into_values() {
        group.retain(|(position, _)| {
            let problem = problems.get(*position);
            problem.is_some_and(|problem| problem.severity == Severity::Error)
        });
        let Some(((first, first_subject), rest)) = group.split_first() else {
            continue;
        };
        merged.extend(rest.iter().map(|(position, _)| *position));
        let others = rest.iter().filter(|(_, subject)| subject != first_subject);
        let others: IndexSet<_> = others.map(|(_, subject)| format!("`{subject}`")).collect();
        if others.is_empty() {
            continue;
        }
        let named: Vec<_> = others.iter().take(MAX_NAMED).cloned().collect();
        let message = &mut problems[*first].message;
        *message += &format!("; the same goes for {}", named.join(", "));
        if others.len() > MAX_NAMED {
            *message += &format!(" and {} more", others.len() - MAX_NAMED);
        }
    }
    let numbered = problems.into_iter().enumerate();
    numbered
        .filter(|(position, _)| !merged.contains(position))
        .map(|(_, problem)| problem)
        .collect()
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

fn closest<'a>(found: &str, known: &[&'a str]) -> Option<&'a str> {
    let found = found.to_lowercase();
    let scored = known.iter().map(|name| {
        (
            strsim::normalized_damerau_levenshtein(&found, &name.to_lowercase()),
            *name,
        )
    });
    scored
        .filter(|(score, _)| *score >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
