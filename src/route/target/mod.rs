//! What a route's `uri` means. `basic` has the proxy and its relatives, `api` the links and IDs, and `usage` a caller's own report.

pub mod api;
pub mod basic;
mod preview;
pub mod usage;

use std::sync::Arc;

use super::Runtime;
use crate::config::Section;
use crate::filter::BuildContext;
use crate::links::Policy;
use crate::message::Target;

/// A kind of target: the schemes that name it in a route's `uri`, and how to make one.
#[derive(Clone, Copy)]
pub struct TargetFactory {
    /// What stands before the colon.
    pub schemes: &'static [&'static str],
    /// One sentence of Markdown, for `tidegate reference`.
    pub summary: &'static str,
    /// Valid `uri`s, for the reference and the schema.
    pub examples: &'static [&'static str],
    /// Makes the target, or reports a mistake and returns `None`. The section's one key is `uri`.
    pub build: fn(&Section, &TargetContext) -> Option<Box<dyn Target>>,
}

/// What a target can know about the route that it is built for.
pub struct TargetContext<'a> {
    /// The whole `uri`.
    pub uri: &'a str,
    /// What the route's filters were built with.
    pub build: &'a BuildContext<'a>,
    /// Whether a filter authenticates the route's callers.
    pub is_authenticated: bool,
    pub(super) runtime: &'a Runtime,
    pub(super) link_policy: &'a Arc<Policy>,
}

impl TargetContext<'_> {
    /// The `name` in `scheme://name/path`.
    pub fn name(&self) -> Option<&str> {
        split(self.uri).1
    }
}

/// The scheme in lower case, and the name after `//` if there is one.
pub(super) fn split(uri: &str) -> (String, Option<&str>) {
    let (scheme, rest) = uri.trim().split_once(':').unwrap_or_default();
    (
        scheme.to_ascii_lowercase(),
        rest.strip_prefix("//")
            .and_then(|rest| rest.split('/').next()),
    )
}
