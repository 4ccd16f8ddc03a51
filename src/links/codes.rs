//! Making codes, and the rules for those that people choose.

use std::sync::atomic::{AtomicU64, Ordering};

use compact_str::CompactString;
use siphasher::sip::SipHasher13;

use super::error::{LinkError, Result};
use crate::config::{FromText, choice};
use crate::message::path;
use crate::store::Link;

const ALPHABET: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const LENGTH: u32 = 7;
const SNOWFLAKE_LENGTH: u32 = 11;
const SPACE: u64 = 62_u64.pow(LENGTH);
/// Two halves of this many bits just cover [`SPACE`].
const HALF_BITS: u32 = 21;
const RESERVED: [&str; 4] = ["admin", "api", "static", "assets"];
const MAX_IMPORTED_LENGTH: usize = 1000;
/// Of what follows a code in a sentence.
const MAX_PUNCTUATION: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum CodeStyle {
    Sequence,
    Hash,
    Snowflake,
}

impl FromText for CodeStyle {
    const EXPECTED: &str = "sequence, hash or snowflake";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("sequence", Self::Sequence),
                ("hash", Self::Hash),
                ("snowflake", Self::Snowflake),
            ],
        )
    }
}

/// Sequence codes are the positions of a walk through all codes, in an order that the key decides.
///
/// A process starts its walk at a random place. A position kept in the database would go back with a restore, and the
/// codes of the links that were lost, which may be in print, would lead to other targets.
pub struct CodeMaker {
    key: SipHasher13,
    position: AtomicU64,
}

impl CodeMaker {
    pub fn new(key: SipHasher13) -> Self {
        Self {
            key,
            position: rand::random_range(0..SPACE).into(),
        }
    }

    /// After a collision, the link gets another id and is no longer `first_try`. A Snowflake code with no ID left
    /// for it is a sequence code.
    pub fn make(
        &self,
        style: CodeStyle,
        link: &Link,
        first_try: bool,
        snowflake: Option<i64>,
    ) -> CompactString {
        let salt = || {
            if first_try {
                0
            } else {
                self.key.hash(&link.id.to_le_bytes())
            }
        };
        let (number, length) = match (style, snowflake) {
            (CodeStyle::Hash, _) => (
                SipHasher13::new_with_keys(0, salt()).hash(link.url.as_bytes()),
                LENGTH,
            ),
            (CodeStyle::Snowflake, Some(id)) => (id as u64, SNOWFLAKE_LENGTH),
            _ => (
                permute(
                    self.position.fetch_add(1, Ordering::Relaxed) % SPACE,
                    &self.key,
                ),
                LENGTH,
            ),
        };
        spell(number, length)
    }

    /// The code of an imported row, which is the same whenever the row is imported. `collisions` counts those before it
    /// that other links hold.
    pub fn for_row(&self, fingerprint: u64, collisions: u32) -> CompactString {
        let input = u128::from(fingerprint) << 32 | u128::from(collisions);
        spell(self.key.hash(&input.to_le_bytes()), LENGTH)
    }

    /// For when a code was taken: the walk has met an earlier one, whose next codes are taken too.
    pub fn move_elsewhere(&self) {
        self.position
            .store(rand::random_range(0..SPACE), Ordering::Relaxed);
    }
}

fn spell(number: u64, length: u32) -> CompactString {
    (0..length)
        .rev()
        .map(|place| char::from(ALPHABET[(number / 62_u64.pow(place) % 62) as usize]))
        .collect()
}

/// A Feistel network, run again until it lands inside the space. Distinct positions give distinct numbers, and without
/// the key one number says nothing about the next.
fn permute(position: u64, key: &SipHasher13) -> u64 {
    let mask = (1 << HALF_BITS) - 1;
    let round = |(left, right): (u64, u64), number: u64| {
        (
            right,
            left ^ key.hash(&(number << 32 | right).to_le_bytes()) & mask,
        )
    };
    let (left, right) = (0..10).fold((position >> HALF_BITS, position & mask), round);
    let mixed = left << HALF_BITS | right;
    if mixed < SPACE {
        mixed
    } else {
        permute(mixed, key)
    }
}

fn is_code_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// Whether it has only the characters of generated and custom codes.
pub fn is_plain(code: &str) -> bool {
    !code.is_empty() && code.chars().all(is_code_character)
}

/// The code, and then ever less of what it may have picked up from a sentence, such as a full stop or a bracket.
pub fn without_punctuation(code: &str) -> impl Iterator<Item = &str> {
    let is_punctuation = |character: char| !character.is_alphanumeric();
    std::iter::successors(Some(code), move |code| code.strip_suffix(is_punctuation))
        .filter(|code| !code.is_empty())
        .take(MAX_PUNCTUATION + 1)
}

pub fn check_custom(code: &str) -> Result<()> {
    if !is_plain(code) || !(3..=20).contains(&code.len()) {
        return Err(LinkError::invalid(
            "a custom code must be 3 to 20 of letters, digits, `_` and `-`",
        ));
    }
    if RESERVED.iter().any(|word| word.eq_ignore_ascii_case(code)) {
        return Err(LinkError::invalid(format!("the code `{code}` is reserved")));
    }
    Ok(())
}

/// Another shortener's code, as a request for it will arrive. It is refused only if none could.
pub fn foreign(given: &str, ignore_case: bool) -> Result<String> {
    let segments: Vec<_> = given.split('/').filter(|part| !part.is_empty()).collect();
    let code = segments.join("/");
    let rule = if code.is_empty() {
        "the short link has no code"
    } else if code.len() > MAX_IMPORTED_LENGTH {
        "a code must be at most 1,000 bytes"
    } else if code.contains(|character: char| character.is_control() || character == '\u{fffd}') {
        "the code has a control character, or one that is not UTF-8"
    } else if !is_plain(&code) && path::has_dot_segment(&in_url(&code)) {
        "no browser can ask for a code with `.` or `..` between its slashes"
    } else if ignore_case {
        return Ok(code.to_lowercase());
    } else {
        return Ok(code);
    };
    Err(LinkError::invalid(rule))
}

/// The code as it stands in a short URL.
pub fn in_url(code: &str) -> String {
    let segments: Vec<_> = code.split('/').map(path::encode_segment).collect();
    segments.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_codes_are_distinct_unordered_and_depend_on_the_key() {
        let maker = |key| CodeMaker {
            key: SipHasher13::new_with_keys(key, 0),
            position: (SPACE - 100).into(),
        };
        let make =
            |maker: &CodeMaker| maker.make(CodeStyle::Sequence, &Link::default(), true, None);
        let first = maker(1);
        let codes: Vec<_> = (0..50_000).map(|_| make(&first)).collect();
        assert_eq!(
            codes.iter().collect::<ahash::AHashSet<_>>().len(),
            codes.len()
        );
        assert!(
            (24_000..26_000).contains(&codes.windows(2).filter(|pair| pair[0] < pair[1]).count())
        );
        assert!(
            codes.iter().all(|code| code.len() == 7 && is_plain(code))
                && make(&maker(2)) != codes[0]
        );
    }
}
