//! The one place that decides what of a configuration may be shown.
//!
//! When a file is parsed, [`Secrets::mask`] walks its tree. It gives each text and key that holds a secret a masked form,
//! which is all that `shown` ever returns, and it remembers the secret's value. Text that does not come from the tree,
//! such as a finished error message or the request that `explain` builds, goes through a [`Redactor`] made from those
//! values.
//!
//! So with `token: ${app.word}` and `app.word: opensesame`, the walk finds the token by its key, and `app.word` is
//! masked because it has the same value.

mod in_text;
mod in_tree;

use std::borrow::Cow;
use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

pub use self::in_text::{is_secret_name, masked, shown_name};
pub use super::node::MASK;
use super::node::Node;

/// A shorter value is masked where it stands, but elsewhere the same letters are more likely a word.
const MIN_LENGTH_IN_TEXT: usize = 8;
const MIN_LENGTH_IN_REQUESTS: usize = 4;
/// Bounds the memory of a search. A longer value is still masked where it stands.
const MAX_LENGTH: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    /// It could be one, as could any header value that the file sends. It may also be a name that is used elsewhere.
    Possible,
    Certain,
}

#[derive(Clone)]
struct Known {
    certainty: Certainty,
    /// The variable that it came from, which is shown in its place.
    variable: Option<String>,
}

/// The secret values of one load.
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeMap<String, Known>,
    /// Masked keys are numbered, so that they stay apart.
    key_numbers: ahash::AHashMap<String, usize>,
}

impl Secrets {
    /// Changes only how the documents are shown.
    pub(super) fn mask<'a>(&mut self, documents: impl IntoIterator<Item = &'a mut Node>) {
        let mut documents: Vec<_> = documents.into_iter().collect();
        for document in &mut documents {
            in_tree::mask(document, self);
        }
        let copies = self.redactor(Certainty::Certain, MIN_LENGTH_IN_TEXT);
        for document in documents {
            document.for_each_text(&mut |_, text| {
                if let Cow::Owned(masked) = copies.redact(text.shown()) {
                    text.masked = Some(masked.into());
                }
            });
        }
    }

    /// Any value from the environment may be a secret.
    pub(super) fn add_variable(&mut self, name: &str, value: &str) {
        self.add(value, Certainty::Possible);
        if let Some(known) = self.values.get_mut(value.trim()) {
            known.variable = Some(name.to_owned());
        }
    }

    fn add(&mut self, value: &str, certainty: Certainty) {
        let value = value.trim();
        if (MIN_LENGTH_IN_REQUESTS..=MAX_LENGTH).contains(&value.len()) {
            let known = self.values.entry(value.to_owned()).or_insert(Known {
                certainty,
                variable: None,
            });
            known.certainty = known.certainty.max(certainty);
        }
    }

    fn masked_key(&mut self, key: &str) -> String {
        self.add(key, Certainty::Possible);
        let next = self.key_numbers.len() + 1;
        format!(
            "{MASK}{}",
            self.key_numbers.entry(key.to_owned()).or_insert(next)
        )
    }

    /// For messages. `live` are those of the configuration in use: a mistake can move one to where it is not recognised.
    pub(super) fn for_messages(&self, live: &Self) -> Redactor {
        let mut both = live.clone();
        both.values.extend(self.values.clone());
        both.redactor(Certainty::Possible, MIN_LENGTH_IN_TEXT)
    }

    /// For the values that placeholders have filled in.
    pub(super) fn for_settings(&self) -> Redactor {
        self.redactor(Certainty::Certain, MIN_LENGTH_IN_TEXT)
    }

    /// For what filters have made of a request.
    pub fn for_requests(&self) -> Redactor {
        self.redactor(Certainty::Possible, MIN_LENGTH_IN_REQUESTS)
    }

    fn redactor(&self, certainty: Certainty, min_length: usize) -> Redactor {
        let wanted = self
            .values
            .iter()
            .filter(|(value, known)| known.certainty >= certainty && value.len() >= min_length);
        let stand_in = |known: &Known| {
            known
                .variable
                .as_ref()
                .map_or(MASK.to_owned(), |name| format!("${{{name}}}"))
        };
        let (values, stand_ins): (Vec<_>, Vec<_>) = wanted
            .map(|(value, known)| (value, stand_in(known)))
            .unzip();
        let mut builder = AhoCorasick::builder();
        builder
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA));
        Redactor {
            search: builder.build(values).ok(),
            stand_ins,
        }
    }
}

/// Takes known secrets out of any text.
pub struct Redactor {
    /// `None` if there are too many to search for, and then nothing is shown.
    search: Option<AhoCorasick>,
    stand_ins: Vec<String>,
}

impl Redactor {
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.search {
            Some(search) if !search.is_match(text) => text.into(),
            Some(search) => search.replace_all(text, &self.stand_ins).into(),
            None => MASK.to_owned().into(),
        }
    }

    /// For a part of a URL or a header, in which a secret may be percent-encoded.
    pub fn redact_escaped(&self, text: &str) -> String {
        let decoded = |text: &str| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8_lossy()
                .into_owned()
        };
        let mut text = self.redact(text).into_owned();
        for plus in ["+", " "] {
            if let Cow::Owned(redacted) = self.redact(&decoded(&text.replace('+', plus))) {
                text = redacted;
            }
        }
        text
    }

    /// The value of a header or parameter that the gateway adds.
    pub fn redact_value(&self, name: &str, value: &str) -> String {
        let redacted = self.redact_escaped(value);
        if redacted == value && in_text::names_credential(name) {
            MASK.to_owned()
        } else {
            redacted
        }
    }
}
