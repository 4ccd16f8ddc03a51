//! Finds a file's columns, and reads a consumer and a key from each row. No message quotes a cell, which may be a key.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::auth;
use crate::consumers::error::{ConsumerError, Result};
use crate::consumers::fields;
use crate::consumers::key::Fingerprint;
use crate::consumers::views::NewConsumer;
use crate::links::dates::{self, BadDate, DateOrder};
use crate::sheet::{column_key, undo_defusing};
use crate::store::Consumer;

/// A shorter one is more likely a word such as `none`, which anyone could guess.
const MIN_KEY_LENGTH: usize = 8;
const MAX_KEY_LENGTH: usize = 512;
/// Starts the name of a column that holds one claim.
const CLAIM_COLUMN: &str = "claim:";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Name,
    Key,
    Digest,
    Plan,
    Claims,
    Enabled,
    ExpireTime,
}

/// Each field's own name, and then those that other programs give it. An earlier name wins.
const NAMES: [(Field, &[&str]); 7] = [
    (
        Field::Name,
        &[
            "consumer",
            "consumerName",
            "customer",
            "customerName",
            "username",
            "user",
            "client",
            "account",
            "name",
        ],
    ),
    (
        Field::Key,
        &["key", "apiKey", "keyValue", "token", "secret"],
    ),
    (Field::Digest, &["sha256", "keySha256", "keyHash", "hash"]),
    (Field::Plan, &["plan", "usagePlan", "usagePlanIds", "tier"]),
    (Field::Claims, &["claims"]),
    (Field::Enabled, &["enabled", "active", "status", "state"]),
    (
        Field::ExpireTime,
        &[
            "expireTime",
            "expiresAt",
            "expires",
            "expiry",
            "expiryDate",
            "expiration",
            "expirationDate",
            "validUntil",
        ],
    ),
];

pub struct ImportRow {
    pub consumer: Consumer,
    /// The row says whether it is enabled.
    pub has_state: bool,
    pub key: Option<Fingerprint>,
    pub expires_at: Option<Timestamp>,
}

pub struct RowReader {
    positions: BTreeMap<Field, usize>,
    claim_positions: Vec<(String, usize)>,
    timezone: TimeZone,
    date_order: Option<DateOrder>,
}

fn positions(header: &[String]) -> BTreeMap<Field, usize> {
    let keys: Vec<_> = header.iter().map(|name| column_key(name)).collect();
    let position = |name: &&str| {
        let wanted = column_key(name);
        keys.iter().position(|key| *key == wanted)
    };
    let mut found = BTreeMap::new();
    for (field, names) in NAMES {
        found.extend(names.iter().find_map(position).map(|at| (field, at)));
    }
    found
}

/// How many of these cells are names of columns.
pub fn known_columns(cells: &[String]) -> usize {
    positions(cells).len()
}

impl RowReader {
    pub fn new(
        header: &[String],
        timezone: TimeZone,
        date_order: Option<DateOrder>,
    ) -> Result<Self> {
        let positions = positions(header);
        let has = |field| positions.contains_key(&field);
        if !has(Field::Name) || !(has(Field::Key) || has(Field::Digest)) {
            return Err(ConsumerError::invalid(
                "the file needs a header with the columns `consumer` and `key`, or `sha256` for hashes of keys",
            ));
        }
        let mut claim_positions = Vec::new();
        for (position, name) in header.iter().enumerate() {
            if let Some((start, claim)) = name.split_at_checked(CLAIM_COLUMN.len())
                && start.eq_ignore_ascii_case(CLAIM_COLUMN)
            {
                claim_positions.push((claim.trim().to_owned(), position));
            }
        }
        Ok(Self {
            positions,
            claim_positions,
            timezone,
            date_order,
        })
    }

    /// The names of the columns that are not read.
    pub fn ignored(&self, header: &[String]) -> Vec<String> {
        let claims = self.claim_positions.iter().map(|(_, position)| position);
        let used: Vec<_> = self.positions.values().chain(claims).collect();
        let unused = header
            .iter()
            .enumerate()
            .filter(|(position, name)| !used.contains(&position) && !name.is_empty());
        unused.map(|(_, name)| name.clone()).collect()
    }

    pub fn read(&self, cells: &[String]) -> Result<ImportRow> {
        let cell = |field| {
            let text = cells.get(*self.positions.get(&field)?)?;
            Some(undo_defusing(text)).filter(|text| !text.is_empty())
        };
        let mut claims: Map<String, Value> =
            serde_json::from_str(cell(Field::Claims).unwrap_or("{}"))
                .map_err(|_| ConsumerError::invalid("`claims` must be a JSON object"))?;
        for (claim, position) in &self.claim_positions {
            if let Some(text) = cells.get(*position).filter(|text| !text.is_empty()) {
                claims.insert(claim.clone(), undo_defusing(text).into());
            }
        }
        let name =
            cell(Field::Name).ok_or_else(|| ConsumerError::invalid("the row names no consumer"))?;
        let enabled = cell(Field::Enabled).map(is_enabled).transpose()?;
        let consumer = fields::consumer(NewConsumer {
            name: name.to_owned(),
            plan: cell(Field::Plan).map(str::to_owned),
            claims: Some(claims),
            enabled,
        })?;
        let key = match (cell(Field::Key), cell(Field::Digest)) {
            (Some(text), _) => Some(key(text)?),
            (None, Some(digits)) => Some(digest(without_scheme(digits).unwrap_or(digits))?),
            (None, None) => None,
        };
        Ok(ImportRow {
            consumer,
            has_state: enabled.is_some(),
            key,
            expires_at: cell(Field::ExpireTime).map_or(Ok(None), |text| self.expiry(text))?,
        })
    }

    fn expiry(&self, text: &str) -> Result<Option<Timestamp>> {
        if ["never", "none", "null"].contains(&text.to_lowercase().as_str()) {
            return Ok(None);
        }
        match dates::parse(text, &self.timezone, self.date_order) {
            Ok(time) => Ok(Some(time)),
            Err(BadDate::Ambiguous) => Err(ConsumerError::invalid(
                "the expiry could have its day or its month first; set `date-order` to dmy or mdy",
            )),
            Err(_) => Err(ConsumerError::invalid(
                "the expiry is not a date, such as 2027-01-31",
            )),
        }
    }
}

fn is_enabled(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" | "on" | "enabled" | "active" => Ok(true),
        "false" | "no" | "n" | "0" | "off" | "disabled" | "inactive" => Ok(false),
        _ => Err(ConsumerError::invalid("`enabled` must be true or false")),
    }
}

fn without_scheme(text: &str) -> Option<&str> {
    let (scheme, digits) = text.split_once(':')?;
    scheme.eq_ignore_ascii_case("sha256").then_some(digits)
}

fn digest(digits: &str) -> Result<Fingerprint> {
    hex::decode_to_array(digits)
        .map(Fingerprint::from_digest)
        .map_err(|_| ConsumerError::invalid("a key's hash must be SHA-256, as 64 hex digits"))
}

/// Whatever is stored lets its sender in, so what only stands in for a key is refused.
fn key(text: &str) -> Result<Fingerprint> {
    if let Some(digits) = without_scheme(text) {
        return digest(digits);
    }
    let is_visible = text.bytes().all(|byte| byte.is_ascii_graphic());
    let flaw = if !(MIN_KEY_LENGTH..=MAX_KEY_LENGTH).contains(&text.len()) || !is_visible {
        "a key must have 8 to 512 ASCII characters, and no spaces"
    } else if text.contains("***") || text.contains("...") {
        "the key is masked; export the whole keys"
    } else if text.to_lowercase().contains("e+") && text.parse::<f64>().is_ok() {
        "a spreadsheet has rounded the key to a number; format the column as text, and fill it again"
    } else if auth::is_hash(text) {
        "the key looks like a hash, and only SHA-256 can be imported; if it is the key itself, give its `sha256:`"
    } else {
        return Ok(Fingerprint::of(text));
    };
    Err(ConsumerError::invalid(flaw))
}
