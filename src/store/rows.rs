//! A link as it is stored.

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteRow;
use sqlx::{FromRow, Row};

/// In the order that [`Link::from_row`] reads them.
pub(super) const COLUMNS: &str = "id, code, domain, url, state, created_at, expires_at, visits_used, earlier_clicks, external_id, reuse_key, options";

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub id: i64,
    pub code: CompactString,
    /// Empty for the default one.
    pub domain: CompactString,
    pub url: String,
    pub state: State,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub visits_used: u32,
    pub earlier_clicks: i64,
    pub external_id: Option<String>,
    pub reuse_key: Option<Vec<u8>>,
    pub options: Options,
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[repr(i32)]
pub enum State {
    #[default]
    Enabled = 0,
    Disabled = 1,
    Review = 2,
    Deleted = 3,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    #[serde(default)]
    pub name: CompactString,
    #[serde(rename = "longUrl", alias = "url")]
    pub url: String,
    #[serde(default = "one")]
    pub weight: u32,
}

fn one() -> u32 {
    1
}

pub(super) fn url_hash(url: &str) -> i64 {
    let [a, b, c, d, e, f, ..] = *blake3::hash(url.as_bytes()).as_bytes();
    i64::from_le_bytes([a, b, c, d, e, f, 0, 0]) >> 1
}

pub(super) fn time(milliseconds: i64) -> sqlx::Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds).map_err(|error| sqlx::Error::Decode(error.into()))
}

impl FromRow<'_, SqliteRow> for Link {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.try_get(0)?,
            code: row.try_get::<&str, _>(1)?.into(),
            domain: row.try_get::<&str, _>(2)?.into(),
            url: row.try_get(3)?,
            state: row.try_get(4)?,
            created_at: time(row.try_get(5)?)?,
            expires_at: row.try_get::<Option<i64>, _>(6)?.map(time).transpose()?,
            visits_used: row.try_get(7)?,
            earlier_clicks: row.try_get(8)?,
            external_id: row.try_get(9)?,
            reuse_key: row.try_get(10)?,
            options: serde_json::from_str(row.try_get(11)?).map_err(|error| sqlx::Error::Decode(error.into()))?,
        })
    }
}
