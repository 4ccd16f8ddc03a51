//! Regular expressions, with lookaround and backreferences as in Java.
//!
//! Those two need backtracking, and the client picks the text. So a search may give up, which is neither a match nor
//! a miss: it fails the request.
//!
//! The engine takes a limit when it compiles, and does not say how many steps a search took. So a search is tried
//! under each of `STEP_LIMITS` in turn, and every try but the first is charged to the request in full. A search that
//! needs 5,000 steps fails under 500 and 3,000, ends under 18,000, and costs 21,000. A pattern that needs no
//! backtracking always ends in the first try.

mod java;

use std::sync::OnceLock;

use fancy_regex::{Captures, Regex, RegexBuilder};
use http::StatusCode;

use super::FromText;
use crate::message::{Failure, RegexBudget};

const STEP_LIMITS: [u32; 4] = [500, 3_000, 18_000, 100_000];
/// One step may scan the rest of the text, so it is charged once more for each so many bytes.
const BYTES_PER_CHARGE: usize = 2048;
const GAVE_UP: Failure = Failure::RegexLimit(StatusCode::BAD_REQUEST);

#[derive(Clone, Debug)]
pub struct Pattern {
    first: Regex,
    /// Under the further limits. Each is compiled when a search first needs it.
    further: [OnceLock<Option<Box<Regex>>>; STEP_LIMITS.len() - 1],
}

fn compile(source: &str, step_limit: u32) -> fancy_regex::Result<Regex> {
    RegexBuilder::new(source)
        .backtrack_limit(step_limit as usize)
        .build()
}

impl FromText for Pattern {
    const EXPECTED: &str = "a regular expression";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        Self::from_translated(&java::translate(text))
    }
}

impl Pattern {
    fn from_translated(source: &str) -> Result<Self, Option<String>> {
        let first = compile(source, STEP_LIMITS[0]).map_err(|error| Some(error.to_string()))?;
        Ok(Self {
            first,
            further: Default::default(),
        })
    }

    pub fn is_match(&self, text: &str, budget: &RegexBudget) -> Result<bool, Failure> {
        self.search(text, budget, |regex| regex.is_match(text))
    }

    /// The first match that begins at `start` or later.
    pub fn captures<'t>(
        &self,
        text: &'t str,
        start: usize,
        budget: &RegexBudget,
    ) -> Result<Option<Captures<'t, str>>, Failure> {
        self.search(text, budget, |regex| regex.captures_from_pos(text, start))
    }

    pub fn group_number(&self, name: &str) -> Option<usize> {
        self.first
            .capture_names()
            .position(|known| known == Some(name))
    }

    /// With the whole match, which is group 0.
    pub fn group_count(&self) -> usize {
        self.first.captures_len()
    }

    fn search<T>(
        &self,
        text: &str,
        budget: &RegexBudget,
        search: impl Fn(&Regex) -> fancy_regex::Result<T>,
    ) -> Result<T, Failure> {
        if let Ok(found) = search(&self.first) {
            return Ok(found);
        }
        let weight = u32::try_from(1 + text.len() / BYTES_PER_CHARGE).unwrap_or(u32::MAX);
        for (regex, &limit) in self.further.iter().zip(&STEP_LIMITS[1..]) {
            if !budget.spend(limit.saturating_mul(weight)) {
                break;
            }
            let regex =
                regex.get_or_init(|| compile(self.first.as_str(), limit).ok().map(Box::new));
            if let Ok(found) = search(regex.as_deref().ok_or(GAVE_UP)?) {
                return Ok(found);
            }
        }
        Err(GAVE_UP)
    }
}

/// A regular expression that must match all of a text.
#[derive(Clone, Debug)]
pub enum WholeMatch {
    Literal(String),
    Regex(Box<Pattern>),
}

impl WholeMatch {
    pub fn is_match(&self, text: &str, budget: &RegexBudget) -> Result<bool, Failure> {
        match self {
            Self::Literal(literal) => Ok(literal == text),
            Self::Regex(pattern) => pattern.is_match(text, budget),
        }
    }
}

impl FromText for WholeMatch {
    const EXPECTED: &str = Pattern::EXPECTED;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if fancy_regex::escape(text) == text {
            return Ok(Self::Literal(text.to_owned()));
        }
        let source = java::translate(text);
        // Parsed alone first, so that a stray `)` cannot close the group that anchors it.
        fancy_regex::Expr::parse_tree(&source).map_err(|error| Some(error.to_string()))?;
        let pattern = Pattern::from_translated(&format!("^(?:{source})$"))?;
        Ok(Self::Regex(Box::new(pattern)))
    }
}

/// Like `Iterator::any`, for a test that may give up.
pub fn try_any<T>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Result<bool, Failure>,
) -> Result<bool, Failure> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}
