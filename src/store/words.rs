//! What a search by words looks for in a link.
//!
//! Words are runs of letters and digits. Chinese and Japanese have no spaces, so `iPhone冬季促销` is one such word.
//! It has two *pieces*: `iphone`, which is found whole, and `冬季促销`, of which any part is found.

use super::Link;

const MAX_WORD_LENGTH: usize = 100;
/// More would hardly narrow a search further.
const MAX_QUERY_TERMS: usize = 6;

/// The distinct runs of letters and digits, in lower case.
pub(super) fn words(text: &str) -> Vec<String> {
    let mut words: Vec<_> = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    for word in &mut words {
        word.truncate(word.floor_char_boundary(MAX_WORD_LENGTH));
    }
    words.sort_unstable();
    words.dedup();
    words
}

fn text_of(link: &Link) -> String {
    let (_scheme, url) = link.url.split_once(':').unwrap_or_default();
    [url, &link.options.title].join(" ")
}

pub(super) fn words_of(link: &Link) -> Vec<String> {
    words(&text_of(link))
}

/// A text in which SQLite's `ascii` tokenizer finds just [`words_of`] the link. Most need no splitting here.
pub(super) fn words_as_text(link: &Link) -> String {
    let text = text_of(link);
    let mut runs = text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    if text.is_ascii() && runs.all(|run| run.len() <= MAX_WORD_LENGTH) {
        return text;
    }
    words(&text).join(" ")
}

/// Whether it is of a script whose words no spaces mark: Thai, Lao, Han, kana or Hangul.
fn is_unspaced(character: char) -> bool {
    matches!(character,
        '\u{e00}'..='\u{eff}'
        | '\u{3005}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7ff}'
        | '\u{f900}'..='\u{faff}'
        | '\u{ff66}'..='\u{ff9f}'
        | '\u{20000}'..='\u{3ffff}')
}

/// In lower case.
fn pieces(text: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    for word in text.split(|c: char| !c.is_alphanumeric()) {
        let characters: Vec<_> = word.chars().collect();
        for piece in characters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            pieces.push(String::from_iter(piece).to_lowercase());
        }
    }
    pieces
}

/// It is stored, and is never zero.
fn term(text: &str) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(text.as_bytes()) >> 33) as i64 | 1
}

/// A term for each `length` characters in a row, or for the whole of a shorter piece.
fn terms_of_parts(piece: &str, length: usize) -> Vec<i64> {
    let characters: Vec<_> = piece.chars().collect();
    characters
        .windows(length.min(characters.len()))
        .map(|part| term(&String::from_iter(part)))
        .collect()
}

/// What the index of titles keeps. A title that is all words with spaces needs nothing there.
pub fn title_terms(title: &str) -> Vec<i64> {
    let mut terms = Vec::new();
    if !title.contains(is_unspaced) {
        return terms;
    }
    for piece in pieces(title) {
        if piece.starts_with(is_unspaced) {
            terms.extend(terms_of_parts(&piece, 1));
            terms.extend(terms_of_parts(&piece, 2));
        } else {
            terms.push(term(&piece));
        }
    }
    terms
}

pub struct WordQuery {
    /// The longest first, since it is likely the rarest.
    pub words: Vec<String>,
    /// The pieces that may be any part of a title.
    pub parts: Vec<String>,
}

impl WordQuery {
    pub fn new(text: &str) -> Self {
        let mut words = words(text);
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        let mut parts = pieces(text);
        parts.retain(|piece| piece.starts_with(is_unspaced));
        Self { words, parts }
    }

    /// Some of the [`title_terms`] of every title that it matches.
    pub fn title_terms(&self) -> Vec<i64> {
        let mut terms: Vec<_> = if self.parts.is_empty() {
            self.words.iter().map(|word| term(word)).collect()
        } else {
            let of_part = |part: &String| terms_of_parts(part, 2);
            self.parts.iter().flat_map(of_part).collect()
        };
        terms.sort_unstable();
        terms.dedup();
        terms.truncate(MAX_QUERY_TERMS);
        terms
    }

    /// Whether it matches a link by the pieces of its title.
    pub fn matches_title(&self, link: &Link) -> bool {
        let title = link.options.title.to_lowercase();
        if self.parts.is_empty() {
            let pieces = pieces(&title);
            return title.contains(is_unspaced)
                && self.words.iter().all(|word| pieces.contains(word));
        }
        self.words
            .iter()
            .all(|word| title.contains(word.as_str()) || words_of(link).contains(word))
    }
}
