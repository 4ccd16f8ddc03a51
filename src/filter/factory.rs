//! How a filter is described to the catalog, and what its factory makes.

use super::BuildContext;
use super::cache::CacheSettings;
use super::limit::Draft;
use crate::config::{Section, Shortcut};
use crate::message::{Around, Edit, Filter};

/// A kind of filter: its name in the file, what the reference says of it, and how to make one from its arguments.
#[derive(Clone, Copy)]
pub struct FilterFactory {
    /// As routes write it. Case, `-` and `_` do not count.
    pub name: &'static str,
    /// One sentence of Markdown, for `tidegate reference` and the schema.
    pub summary: &'static str,
    /// A valid use, as a shortcut or as `{name: .., args: {..}}`. It is built to learn which arguments there are.
    pub example: &'static str,
    /// Whether it decides who may call a route.
    pub role: Role,
    /// The arguments that the pieces of `Name=a, b` stand for.
    pub shortcut: Shortcut,
    /// Makes the filter, or reports a mistake and returns `None`. It runs for `tidegate check` too, so it opens no socket.
    ///
    /// Read every argument before giving up on one: an argument that was not read is reported as unknown.
    pub build: fn(&Section, &BuildContext) -> Option<BuiltFilter>,
}

/// What a filter means for access to its route. The last three make it a guard.
///
/// A guard cannot be dropped by a profile or hidden behind an open route without an error, a path with an escaped slash
/// cannot get around it, and the responses that pass it are marked private.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It has no say in access.
    Ordinary,
    /// It sets the status itself, so a route may use it to close a path.
    Responds,
    /// It refuses some callers without learning who they are, as `IpFilter` does.
    Restricts,
    /// It establishes who the caller is, as `ForwardAuth` does.
    Authenticates,
    /// It authenticates by secrets among its own arguments, as `ApiKey` does, so route listings show only its name.
    ChecksCredentials,
}

impl Role {
    pub(crate) fn authenticates(self) -> bool {
        matches!(self, Self::Authenticates | Self::ChecksCredentials)
    }

    pub(crate) fn is_guard(self) -> bool {
        self == Self::Restricts || self.authenticates()
    }
}

/// What a [`FilterFactory`] makes.
pub struct BuiltFilter(pub(super) Stage);

pub(super) enum Stage {
    Ready(Filter),
    Guard(Filter),
    Placed(Place, Filter),
    Cache(CacheSettings),
    Limiter(Box<Draft>, Option<Filter>),
}

/// The filters that run after all others, in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Mirror,
    Cache,
    Destination,
}

impl BuiltFilter {
    /// A filter that changes a head and never waits. It is always `Some`, to be the last line of `build`.
    pub fn edit(edit: impl Edit + 'static) -> Option<Self> {
        Some(Self::ready(Filter::edit(edit)))
    }

    /// A filter that wraps the rest of the route. It is always `Some`, to be the last line of `build`.
    pub fn around(around: impl Around + 'static) -> Option<Self> {
        Some(Self::ready(Filter::around(around)))
    }

    pub(crate) fn ready(filter: Filter) -> Self {
        Self(Stage::Ready(filter))
    }

    /// A guard that marks responses as private itself, and is the same on every route. As a default filter it is built once.
    pub(crate) fn guard(filter: Filter) -> Self {
        Self(Stage::Guard(filter))
    }

    /// It runs after the others, wherever it is written.
    pub(super) fn placed(place: Place, filter: Filter) -> Self {
        Self(Stage::Placed(place, filter))
    }

    /// A cache's key depends on the route's other filters, so it is made once all are known.
    pub(super) fn cache(settings: CacheSettings) -> Self {
        Self(Stage::Cache(settings))
    }

    /// Limiters get their names, and their place in the chain, once all of a route's are known. `then` runs after it.
    pub(super) fn limiter(draft: Draft, then: Option<Filter>) -> Self {
        Self(Stage::Limiter(Box::new(draft), then))
    }

    pub(crate) fn as_guard(&self) -> Option<&Filter> {
        match &self.0 {
            Stage::Guard(filter) => Some(filter),
            _ => None,
        }
    }

    pub(super) fn place(&self) -> Option<Place> {
        match &self.0 {
            Stage::Placed(place, _) => Some(*place),
            Stage::Cache(_) => Some(Place::Cache),
            _ => None,
        }
    }
}
