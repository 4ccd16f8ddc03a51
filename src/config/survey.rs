//! What the readers of a file asked for. The reference and the schema are made from it.

use std::collections::BTreeMap;

use indexmap::IndexMap;

/// By the title of a section: its keys, in the order in which they were asked for.
pub type Survey = BTreeMap<String, IndexMap<String, SurveyedKey>>;

#[derive(Default)]
pub struct SurveyedKey {
    /// What the value must be. A nested map has no such text.
    pub expected: Option<String>,
    pub when_absent: WhenAbsent,
}

#[derive(Default, Clone, PartialEq)]
pub enum WhenAbsent {
    /// The feature is off, or another key stands in.
    #[default]
    Unset,
    Mistake,
    /// The default, as a file would have it.
    Value(String),
    /// A default that depends on something else, such as "the route's id".
    Described(&'static str),
}
