//! The names that a file may use: predicates, filters and targets, each with its factory.

use std::borrow::Cow;
use std::sync::Arc;

use super::target::TargetFactory;
use crate::config::{Section, Shortcut, same_name};
use crate::filter::{BuildContext, BuiltFilter, FilterFactory, LoadContext, LoadState, Role};
use crate::predicate::PredicateFactory;

/// The process has one. Each load works on a copy, to which the file may add filters of its own.
#[derive(Clone, Default)]
pub struct Catalog {
    pub predicates: Vec<PredicateFactory>,
    pub filters: Vec<FilterEntry>,
    pub targets: Vec<TargetFactory>,
    settings: Vec<fn(&LoadContext)>,
}

type BuildFilter = dyn Fn(&Section, &BuildContext) -> Option<BuiltFilter> + Send + Sync;

/// A [`FilterFactory`] whose name and code may come from the file.
#[derive(Clone)]
pub struct FilterEntry {
    pub name: Cow<'static, str>,
    pub summary: &'static str,
    pub example: &'static str,
    pub role: Role,
    pub shortcut: Shortcut,
    pub build: Arc<BuildFilter>,
}

impl FilterEntry {
    /// Whether the file has added it, as it does a script. The program's own names are static.
    pub(super) fn is_from_file(&self) -> bool {
        matches!(self.name, Cow::Owned(_))
    }
}

impl From<FilterFactory> for FilterEntry {
    fn from(factory: FilterFactory) -> Self {
        Self {
            name: factory.name.into(),
            summary: factory.summary,
            example: factory.example,
            role: factory.role,
            shortcut: factory.shortcut,
            build: Arc::new(factory.build),
        }
    }
}

/// Whoever adds a name checks first that it is free: of two entries with one name, only the first is found.
impl Catalog {
    pub fn add_predicate(&mut self, factory: PredicateFactory) {
        self.predicates.push(factory);
    }

    pub fn add_filter(&mut self, entry: impl Into<FilterEntry>) {
        self.filters.push(entry.into());
    }

    pub fn add_target(&mut self, factory: TargetFactory) {
        self.targets.push(factory);
    }

    /// Has every load read `T`, so that its keys are known and checked even if no route needs them.
    pub fn add_settings<T: LoadState>(&mut self) {
        self.settings.push(|file| {
            file.state::<T>();
        });
    }

    pub(super) fn read_settings(&self, file: &LoadContext) {
        for read in &self.settings {
            read(file);
        }
    }

    pub fn predicate(&self, name: &str) -> Option<&PredicateFactory> {
        self.predicates
            .iter()
            .find(|factory| same_name(factory.name, name))
    }

    pub fn filter(&self, name: &str) -> Option<&FilterEntry> {
        self.filters
            .iter()
            .find(|entry| same_name(&entry.name, name))
    }

    pub fn target(&self, scheme: &str) -> Option<&TargetFactory> {
        self.targets.iter().find(|factory| {
            factory
                .schemes
                .iter()
                .any(|known| known.eq_ignore_ascii_case(scheme))
        })
    }

    /// An unknown filter never runs, so it guards nothing.
    pub(super) fn role_of(&self, name: &str) -> Role {
        self.filter(name).map_or(Role::Ordinary, |entry| entry.role)
    }

    pub fn predicate_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.predicates.iter().map(|factory| factory.name)
    }

    pub fn filter_names(&self) -> impl Iterator<Item = &str> + Clone {
        self.filters.iter().map(|entry| &*entry.name)
    }

    pub fn schemes(&self) -> impl Iterator<Item = &str> + Clone {
        self.targets
            .iter()
            .flat_map(|factory| factory.schemes)
            .copied()
    }
}
