//! How a filter is described to the catalog.

use super::{BuildContext, BuiltFilter};
use crate::config::{Section, Shortcut};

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

/// What a filter means for access to its route. The last four make it a guard.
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
    /// It decides what the caller may do, as `Authorize` does, so a filter that authenticates must come before it.
    Authorizes,
}

impl Role {
    pub(crate) fn authenticates(self) -> bool {
        matches!(self, Self::Authenticates | Self::ChecksCredentials)
    }

    pub(crate) fn is_guard(self) -> bool {
        matches!(self, Self::Restricts | Self::Authorizes) || self.authenticates()
    }
}
