//! What makes a row the same row in a later import.
//!
//! A row's *fingerprint* is a keyed hash of the import's tag, the target, the domain, and every other cell with its
//! column's name. The link's code is made from it, and the link keeps it. So the same row always asks for the same code
//! and finds its own link there. That takes no table and no lock: two imports that race meet at the key of `links`.
//!
//! The second of two identical rows has "2" in its hash, and so a link of its own. Neither the order of rows and
//! columns counts, nor what the columns are used for, nor how a spreadsheet spells a number or a date.
//!
//! A row that brings its own code is known by that, and its fingerprint holds only the target.

use std::borrow::Cow;
use std::hash::Hasher;

use ahash::AHashMap;
use jiff::tz::TimeZone;
use siphasher::sip::SipHasher13;
use unicode_normalization::UnicodeNormalization;

use super::columns::{Columns, Field};
use crate::links::dates::{self, DateOrder};
use crate::sheet::{Row, column_key, undo_defusing};
use crate::store::Link;

/// No longer text is a number or a date.
const MAX_VALUE_LENGTH: usize = 40;

pub struct Identities {
    /// Keyed, and given the tag.
    tagged: SipHasher13,
    untagged: SipHasher13,
    /// Those that count, each with a hasher that has been given its name.
    columns: Vec<(usize, SipHasher13)>,
    /// Only there is a number such as 46418 known to be a date.
    date_columns: [Option<usize>; 2],
    /// How often each row has been seen.
    repeats: AHashMap<u64, u32>,
    /// In an earlier result, the fingerprints that rows have so far.
    taken: Option<AHashMap<u64, Taken>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Taken {
    /// The row came with that link's short URL.
    Kept,
    Given,
}

/// Fingerprints are stored, so only bytes are hashed, and nothing whose form a platform or a compiler chooses.
fn with_text(mut hasher: SipHasher13, text: &str) -> SipHasher13 {
    hasher.write(text.as_bytes());
    hasher.write(&[0xff]);
    hasher
}

impl Identities {
    pub fn new(secret: &[u8], columns: &Columns, tag: Option<&str>) -> Self {
        let derived = blake3::derive_key("tidegate imported rows", secret);
        let key = SipHasher13::new_with_key(&std::array::from_fn(|at| derived[at]));
        let counts = |(position, _): &(usize, &String)| {
            columns.position(Field::LongUrl) != Some(*position) && !columns.is_result(*position)
        };
        let named =
            |(position, name): (usize, &String)| (position, with_text(key, &column_key(name)));
        Self {
            tagged: with_text(key, tag.unwrap_or_default()),
            untagged: key,
            columns: columns
                .header
                .iter()
                .enumerate()
                .filter(counts)
                .map(named)
                .collect(),
            date_columns: [Field::CreatedAt, Field::ExpireTime]
                .map(|field| columns.position(field)),
            repeats: AHashMap::new(),
            taken: columns.earlier_result.map(|_| AHashMap::new()),
        }
    }

    /// Keeps the link beside a row of an earlier result from the rows that are identical to it.
    /// Returns `false` if one of them already has it.
    pub fn keep(&mut self, link: &Link) -> bool {
        let (Some(taken), Some(fingerprint)) = (&mut self.taken, link.fingerprint()) else {
            return true;
        };
        *taken.entry(fingerprint).or_insert(Taken::Kept) == Taken::Kept
    }

    pub fn fingerprint(&mut self, row: &Row, link: &Link) -> u64 {
        if !link.code.is_empty() {
            return with_text(self.untagged, &link.url).finish();
        }
        let mut cells = 0_u64;
        for (position, column) in &self.columns {
            if let Some(cell) = row.cells.get(*position).filter(|cell| !cell.is_empty()) {
                let text = plain_text(undo_defusing(cell));
                let value = plain_value(&text, self.date_columns.contains(&Some(*position)));
                let hash = with_text(*column, value.as_deref().unwrap_or(&text)).finish();
                cells = cells.wrapping_add(hash);
            }
        }
        let mut hasher = with_text(with_text(self.tagged, &link.url), &link.domain);
        hasher.write(&cells.to_le_bytes());
        let repeat = self.repeats.entry(hasher.finish()).or_default();
        loop {
            *repeat += 1;
            let mut numbered = hasher;
            numbered.write(&repeat.to_le_bytes());
            let fingerprint = numbered.finish();
            let is_free = |taken: &mut AHashMap<u64, Taken>| {
                *taken.entry(fingerprint).or_insert(Taken::Given) == Taken::Given
            };
            if self.taken.as_mut().is_none_or(is_free) {
                return fingerprint;
            }
        }
    }
}

/// One form for accents, full-width digits, line breaks and spaces.
fn plain_text(cell: &str) -> Cow<'_, str> {
    let is_printable = |byte: u8| byte == b' ' || byte.is_ascii_graphic();
    if cell.bytes().all(is_printable) && !cell.contains("  ") {
        return cell.into();
    }
    let normal: String = cell.nfkc().collect();
    Vec::from_iter(normal.split_whitespace()).join(" ").into()
}

/// One spelling for what a spreadsheet may write in several. `None` for other text.
fn plain_value(text: &str, is_date: bool) -> Option<String> {
    if text.len() > MAX_VALUE_LENGTH {
        None
    } else if is_date {
        date(text)
    } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        Some(text.to_ascii_lowercase())
    } else {
        let runs = text.split(|character: char| !character.is_ascii_digit());
        let may_be_date = || runs.filter(|digits| !digits.is_empty()).count() > 1;
        number(text).or_else(|| may_be_date().then(|| date(text))?)
    }
}

/// `+0049`, `49.00` and `$49` are all 49. A separator before exactly three digits is taken to group them.
fn number(cell: &str) -> Option<String> {
    let text = cell.trim_matches(['$', '€', '£', '¥', ' ']);
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => ("-", digits),
        None => ("", text.trim_start_matches('+')),
    };
    if !digits.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    if digits.contains("E+") {
        let value: f64 = digits.replace(',', ".").parse().ok()?;
        return Some(format!("{sign}{value}"));
    }
    let (whole, fraction) = match digits.rsplit_once(['.', ',']) {
        Some((whole, fraction)) if fraction.len() != 3 => (whole, fraction),
        _ => (digits, ""),
    };
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let groups = || whole.split(['.', ',', ' ', '\'']);
    let is_grouped = groups().skip(1).all(|group| group.len() == 3);
    if !is_grouped || !groups().all(is_digits) || !is_digits(fraction) {
        return None;
    }
    let whole: String = groups().collect();
    let mut plain = [sign, whole.trim_start_matches('0')].concat();
    let fraction = fraction.trim_end_matches('0');
    if !fraction.is_empty() {
        plain.extend([".", fraction]);
    }
    Some(plain)
}

/// Day and month are sorted, since `01/02/2027` does not say which is which.
fn date(cell: &str) -> Option<String> {
    let parse = |order| dates::parse_cell(cell, &TimeZone::UTC, order);
    let moment = match parse(None) {
        Err(dates::BadDate::Ambiguous) => parse(Some(DateOrder::Dmy)),
        parsed => parsed,
    };
    let time = TimeZone::UTC.to_datetime(moment.ok()?);
    let (low, high) = (time.month().min(time.day()), time.month().max(time.day()));
    let (year, hour, minute) = (time.year(), time.hour(), time.minute());
    Some(format!("{year}-{low}-{high} {hour}:{minute}"))
}
