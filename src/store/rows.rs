//! A link as it is stored.

use std::collections::BTreeMap;

use compact_str::{CompactString, format_compact};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::sql::{Row, Value, bound};
use super::{Error, Result};

/// In the order of [`Link::from_row`] and [`Link::to_row`].
pub(super) const COLUMNS: &str = "id, links.code, domain, url, state, created_at, expires_at, visits_used, earlier_clicks, \
                                  external_id, reuse_key, options, version, url_hash";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Link {
    pub id: i64,
    /// In its stored form. People know it as [`Self::shown_code`].
    pub code: CompactString,
    /// Empty for the default one.
    pub domain: CompactString,
    pub url: String,
    pub state: LinkState,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub visits_used: u32,
    pub earlier_clicks: i64,
    pub external_id: Option<String>,
    pub reuse_key: Option<Vec<u8>>,
    pub options: LinkOptions,
    pub version: i64,
}

/// What a link's counts are kept under: its id, and its code, which says on which shard they are.
#[derive(Clone, Serialize, Deserialize)]
pub struct LinkRef {
    pub id: i64,
    pub code: CompactString,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = State)]
pub enum LinkState {
    #[default]
    Enabled = 0,
    Disabled = 1,
    Review = 2,
    Deleted = 3,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(as = Options)]
pub struct LinkOptions {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub title: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_visits: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect_status: Option<u16>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forward_query: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub interstitial: bool,
    /// The code works in any letter case, as it did at the shortener that issued it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_case: bool,
    /// A code that is too long to be stored as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub full_code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub import: Option<ImportMark>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
    /// The variants that an edit added or gave another URL, each with the number of that edit.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub restarted_variants: BTreeMap<String, i64>,
    /// It was made with `reuse`, so others who shortened its URL may have been given it too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    #[serde(default)]
    #[schema(value_type = String)]
    pub name: CompactString,
    #[serde(rename = "longUrl", alias = "url")]
    pub url: String,
    #[serde(default = "one")]
    pub weight: u32,
}

/// The id of the import that made a link, and the fingerprint of its row.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ImportMark(pub i64, pub u64);

fn one() -> u32 {
    1
}

pub(super) fn url_hash(url: &str) -> i64 {
    let [a, b, c, d, e, f, ..] = *blake3::hash(url.as_bytes()).as_bytes();
    i64::from_le_bytes([a, b, c, d, e, f, 0, 0]) >> 1
}

pub(super) fn time(milliseconds: i64) -> Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds).map_err(|error| Error::Decode(error.into()))
}

/// What a link is called in caches and in the log of changes.
pub fn link_name(domain: &str, code: &str) -> CompactString {
    if domain.is_empty() {
        code.into()
    } else {
        format_compact!("{domain}/{code}")
    }
}

impl LinkState {
    fn from_number(number: i64) -> Result<Self> {
        match number {
            0 => Ok(Self::Enabled),
            1 => Ok(Self::Disabled),
            2 => Ok(Self::Review),
            3 => Ok(Self::Deleted),
            _ => Err(Error::Decode("unknown state".into())),
        }
    }
}

impl LinkOptions {
    /// What a variant's counts are kept under, so that a new page does not inherit those of the old one.
    /// No name has a line break.
    pub fn variant_key(&self, name: &str) -> CompactString {
        match self.restarted_variants.get(name) {
            Some(edit) => format_compact!("{name}\n{edit}"),
            None => name.into(),
        }
    }

    pub fn variant_name(key: &str) -> &str {
        key.split_once('\n').map_or(key, |(name, _)| name)
    }

    /// What reports call the counts under a key, which may be those of a page that the variant had before.
    pub fn variant_label(&self, key: &str) -> CompactString {
        let (name, edit) = key.split_once('\n').unwrap_or((key, "0"));
        if self.variant_key(name) == key {
            name.into()
        } else {
            format_compact!("{name} (earlier, {edit})")
        }
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl LinkRef {
    pub(super) fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            code: row.get::<&str>(1)?.into(),
        })
    }
}

impl Link {
    /// Whether it is the link that this short URL leads to.
    pub fn is_at(&self, domain: &str, code: &str) -> bool {
        self.code == code && self.domain == domain && self.state != LinkState::Deleted
    }

    /// Whether both were imported from the same row.
    pub fn is_same_row(&self, other: &Self) -> bool {
        self.fingerprint().is_some() && self.fingerprint() == other.fingerprint()
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.options.import.map(|ImportMark(_, row)| row)
    }

    pub fn name(&self) -> CompactString {
        link_name(&self.domain, &self.code)
    }

    /// The `version` of the API. With the id in it, a new link under a deleted one's code does not pass for that one.
    pub fn revision(&self) -> String {
        format!("{}.{}", self.id, self.version)
    }

    /// What stays after a deletion, so that the code is not given to another link by accident.
    pub fn deleted(&self) -> Self {
        Self {
            id: self.id,
            code: self.code.clone(),
            domain: self.domain.clone(),
            state: LinkState::Deleted,
            options: LinkOptions {
                ignore_case: self.options.ignore_case,
                ..LinkOptions::default()
            },
            ..Self::default()
        }
    }

    pub fn reference(&self) -> LinkRef {
        LinkRef {
            id: self.id,
            code: self.code.clone(),
        }
    }

    /// What no other link may have: its external id, or else its reuse key.
    pub fn claim(&self) -> Option<Vec<u8>> {
        let of_id =
            |id: &String| blake3::derive_key("tidegate external ids", id.as_bytes())[..16].to_vec();
        self.external_id
            .as_ref()
            .map(of_id)
            .or_else(|| self.reuse_key.clone())
    }

    pub(super) fn from_row(row: &Row) -> Result<Self> {
        let LinkRef { id, code } = LinkRef::from_row(row)?;

        Ok(Self {
            id,
            code,
            domain: row.get::<&str>(2)?.into(),
            url: row.get(3)?,
            state: LinkState::from_number(row.get(4)?)?,
            created_at: time(row.get(5)?)?,
            expires_at: row.get::<Option<i64>>(6)?.map(time).transpose()?,
            visits_used: row.get::<i64>(7)? as u32,
            earlier_clicks: row.get(8)?,
            external_id: row.get(9)?,
            reuse_key: row.get(10)?,
            options: serde_json::from_str(row.get(11)?)
                .map_err(|error| Error::Decode(error.into()))?,
            version: row.get(12)?,
        })
    }

    pub(super) fn to_row<'a>(&'a self, options: &'a str) -> [Value<'a>; 14] {
        bound![
            self.id,
            &self.code,
            &self.domain,
            &self.url,
            self.state as i64,
            self.created_at.as_millisecond(),
            self.expires_at.map(|time| time.as_millisecond()),
            self.visits_used,
            self.earlier_clicks,
            self.external_id.as_deref(),
            self.reuse_key.as_deref(),
            options,
            self.version,
            url_hash(&self.url),
        ]
    }
}

/// The code in a name that [`link_name`] made.
pub fn code_in_name(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or_default()
}
