//! A capture of a route's predicates.

use std::borrow::Cow;

use compact_str::CompactString;

use super::path;

/// What a `Path` or `Host` pattern captured.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub(crate) name: CompactString,
    /// The value as it may stand in a path. Only a `{*rest}` capture holds slashes.
    pub(crate) escaped: CompactString,
}

impl Variable {
    /// The value, with its percent-escapes decoded.
    pub fn text(&self) -> Cow<'_, str> {
        path::decode(&self.escaped)
    }
}
