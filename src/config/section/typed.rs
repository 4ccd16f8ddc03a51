//! Reads a section's values by their types, and tells the reference each one's type and default.

use std::num::NonZeroU32;

use super::Section;
use crate::config::values::Mistake;
use crate::config::{Node, Report, SurveyedKey, Value, WhenAbsent};

impl Section<'_> {
    /// The value of `key`, unless it is absent or has a mistake.
    pub fn optional<T: Value>(&self, key: &str) -> Option<T> {
        self.tell_survey(key, |known| known.expected = Some(T::expected()));
        self.convert(key, self.node(key)?)
    }

    /// Reads a value that belongs to `key`.
    pub(crate) fn convert<T: Value>(&self, key: &str, node: &Node) -> Option<T> {
        let report_mistake = |mistake: Mistake| {
            let mut problem = self.error(key, format!("`{key}` {}", mistake.message));
            problem.line = Report::own_line(mistake.line);
            problem.hint = mistake.hint;
        };
        T::read(node).map_err(report_mistake).ok()
    }

    /// The value of `key`, or else `default`.
    pub fn or<T: Value>(&self, key: &str, default: T) -> T {
        self.tell_survey(key, |known| {
            let text = default.to_text().filter(|text| !text.is_empty());
            known.when_absent = text.map_or(WhenAbsent::Unset, WhenAbsent::Value);
        });
        self.optional(key).unwrap_or(default)
    }

    /// A whole number above zero, or else `default`.
    pub(crate) fn count_or(&self, key: &str, default: u32) -> u32 {
        let default = NonZeroU32::new(default).unwrap_or(NonZeroU32::MIN);
        self.or(key, default).get()
    }

    /// The value of `key`. Its absence is reported as a mistake.
    pub fn required<T: Value>(&self, key: &str) -> Option<T> {
        self.tell_survey(key, |known| {
            known.expected = Some(T::expected());
            known.when_absent = WhenAbsent::Mistake;
        });
        let node = self.node(key);
        if node.is_none() {
            self.error(key, format!("`{key}` is missing"))
                .hint(format!("add `{key}:` with {}", T::expected()));
        }
        self.convert(key, node?)
    }

    /// Of the sections with no title, only the whole file is surveyed.
    pub(super) fn tell_survey(&self, key: &str, note: impl FnOnce(&mut SurveyedKey)) {
        if let Some(survey) = self
            .report
            .survey
            .as_ref()
            .filter(|_| !self.title.is_empty() || self.line == 0)
        {
            let survey = &mut *survey.borrow_mut();
            let known = survey
                .entry(self.title.clone())
                .or_default()
                .entry(key.to_owned())
                .or_default();
            note(known);
        }
    }

    /// Tells the reference what `key` is by default, where that is no fixed value.
    pub(crate) fn describe_default(&self, key: &str, words: &'static str) {
        self.tell_survey(key, |known| {
            known.when_absent = WhenAbsent::Described(words)
        });
    }
}
