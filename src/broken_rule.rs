//! Which field of an API call was refused and why, in a form that the dashboard can put in the user's language.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct BrokenRule {
    /// As the API names it, such as `maxVisits`.
    pub field: &'static str,
    /// A stable name, such as `out_of_range`. The dashboard's text for it is `rule.out_of_range`.
    pub rule: &'static str,
    /// What that text leaves open, such as `max`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<&'static str, String>,
}

impl BrokenRule {
    pub fn new(field: &'static str, rule: &'static str) -> Self {
        Self {
            field,
            rule,
            values: BTreeMap::new(),
        }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.values.insert(name, value.to_string());
        self
    }
}
