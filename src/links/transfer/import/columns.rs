//! What each column is for: as the user says, or else by its name, or for the long URL by what it holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names;
use crate::links::error::{LinkError, Result};
use crate::sheet::{Row, column_key, is_url};

/// What an import adds to the rows that it hands back.
pub const RESULT_COLUMNS: [&str; 2] = ["shortUrl", "error"];
const IGNORE: &str = "ignore";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "camelCase")]
#[schema(as = ImportField)]
pub enum Field {
    LongUrl,
    ShortCode,
    /// Bitly's further links to the same target.
    CustomLinks,
    ShortUrl,
    Domain,
    Title,
    Tags,
    CreatedAt,
    ExpireTime,
    State,
    MaxVisits,
    VisitsUsed,
    ExternalId,
    RedirectStatus,
    ForwardQuery,
    Interstitial,
    Variants,
    Reusable,
    Clicks,
    IgnoreCase,
}

impl Field {
    fn name(self) -> String {
        let name = serde_json::json!(self);
        name.as_str().unwrap_or_default().to_owned()
    }
}

/// The columns that the user has named, each by its name or its number, with `None` for one to ignore.
pub struct Mapping(Vec<(String, Option<Field>)>);

impl Mapping {
    /// A column's name may hold commas, so only one after a field ends an entry.
    pub fn parse(mut text: &str) -> Result<Self> {
        let mut entries = Vec::new();
        while !text.trim().is_empty() {
            let equals = text.find('=').ok_or_else(|| {
                LinkError::invalid("`columns` must be like `Landing page=longUrl,Code=ignore`")
            })?;
            let end = text[equals..]
                .find(',')
                .map_or(text.len(), |at| equals + at);
            let (column, field) = text[..end].rsplit_once('=').unwrap_or_default();
            entries.push((column.trim().to_owned(), field_named(field)?));
            text = text.get(end + 1..).unwrap_or_default();
        }
        Ok(Self(entries))
    }

    /// How much a row looks like the header.
    pub fn known_columns(&self, cells: &[String]) -> usize {
        let keys: Vec<_> = cells.iter().map(|cell| column_key(cell)).collect();
        let is_there = |(name, _): &&(String, _)| {
            name.parse::<usize>().is_err() && keys.contains(&column_key(name))
        };
        let named = self.0.iter().filter(is_there).count();
        let mut found = BTreeMap::new();
        names::recognise(&keys, &mut found);
        if named > 0 || found.contains_key(&Field::LongUrl) {
            named + found.len()
        } else {
            0
        }
    }

    pub fn apply(&self, header: &[String], first_rows: &[Row]) -> Result<Columns> {
        let mut keys: Vec<_> = header.iter().map(|name| column_key(name)).collect();
        let earlier_result = keys
            .windows(2)
            .rposition(|pair| pair == RESULT_COLUMNS.map(column_key));
        let mut fields = BTreeMap::new();
        let mut settled: Vec<_> = earlier_result
            .into_iter()
            .flat_map(|at| [at, at + 1])
            .collect();
        let mut is_result = true;
        let mut ignored = Vec::new();
        for (column, field) in &self.0 {
            let position = position_of(column, header)?;
            settled.push(position);
            let Some(field) = *field else {
                ignored.push(position);
                continue;
            };
            is_result &= earlier_result != Some(position);
            if fields.insert(field, position).is_some() {
                let field = field.name();
                return Err(LinkError::invalid(format!(
                    "only one column can be `{field}`"
                )));
            }
        }
        // What has no name is not guessed at.
        for &position in &settled {
            keys[position].clear();
        }
        names::recognise(&keys, &mut fields);
        let is_free =
            |at: &usize| !settled.contains(at) && !fields.values().any(|taken| taken == at);
        let holds_urls = |&at: &usize| {
            let mut cells = first_rows.iter().filter_map(|row| row.cells.get(at));
            cells.any(|cell| is_url(cell))
        };
        let with_urls: Vec<_> = (0..header.len())
            .filter(is_free)
            .filter(holds_urls)
            .collect();
        // With no header, the separator may as well be part of the URL.
        let has_header = header.iter().any(|name| !name.is_empty());
        if let [only] = with_urls[..]
            && (has_header || header.len() == 1 || only > 0)
        {
            fields.entry(Field::LongUrl).or_insert(only);
        }
        Ok(Columns {
            header: header.to_vec(),
            fields,
            ignored,
            earlier_result: earlier_result.filter(|_| is_result),
        })
    }
}

fn field_named(name: &str) -> Result<Option<Field>> {
    let key = column_key(name);
    if key == IGNORE {
        return Ok(None);
    }
    names::field_called(&key).map(Some).ok_or_else(|| {
        let known: Vec<_> = names::fields().map(Field::name).collect();
        LinkError::invalid(format!(
            "a column cannot be `{name:.60}`; it can be {} or ignore",
            known.join(", ")
        ))
    })
}

/// A number is always a column's place, counted from 1.
fn position_of(column: &str, header: &[String]) -> Result<usize> {
    let key = column_key(column);
    let is_alike = |name: &String| !key.is_empty() && column_key(name) == key;
    let position = match column.parse::<usize>() {
        Ok(number) => number.checked_sub(1).filter(|&at| at < header.len()),
        Err(_) => {
            let exact = header.iter().position(|name| name == column);
            exact.or_else(|| header.iter().position(is_alike))
        }
    };
    position.ok_or_else(|| {
        LinkError::invalid(format!(
            "the file has no column `{column:.60}`; its {} are: {:.500}",
            header.len(),
            header.join(", ")
        ))
    })
}

#[derive(Clone)]
pub struct Columns {
    pub header: Vec<String>,
    fields: BTreeMap<Field, usize>,
    /// At the user's word.
    ignored: Vec<usize>,
    /// Where the [`RESULT_COLUMNS`] start, if the file is what an earlier import handed back.
    pub earlier_result: Option<usize>,
}

impl Columns {
    pub fn check(&self) -> Result<()> {
        if self.fields.contains_key(&Field::LongUrl) {
            return Ok(());
        }
        Err(LinkError::invalid(
            "no column of long URLs was found. The file needs a header with a column such as `longUrl` or `url`, \
             or only one URL a line, or `columns` must name one, as in `2=longUrl`",
        ))
    }

    pub fn position(&self, field: Field) -> Option<usize> {
        self.fields.get(&field).copied()
    }

    pub fn field_at(&self, position: usize) -> Option<Field> {
        let mut fields = self.fields.iter();
        fields.find_map(|(&field, &at)| (at == position).then_some(field))
    }

    pub fn is_result(&self, position: usize) -> bool {
        self.earlier_result
            .is_some_and(|first| (first..first + RESULT_COLUMNS.len()).contains(&position))
    }

    /// A cell from here on has no column. A result has such cells after its own, where a spreadsheet adds blank names.
    pub fn overflow_start(&self) -> usize {
        let last_named = self.header.iter().rposition(|name| !name.is_empty());
        match (self.earlier_result, last_named) {
            (Some(_), Some(last)) => last + 1,
            _ => self.header.len(),
        }
    }

    /// A column with no name gets that of its field, so that the result can be imported in turn.
    pub fn result_name(&self, position: usize) -> &str {
        match &*self.header[position] {
            "" if self.position(Field::LongUrl) == Some(position) => "longUrl",
            name => name,
        }
    }

    pub fn describe(&self) -> BTreeMap<String, String> {
        let entry =
            |(field, &at): (&Field, &usize)| (self.result_name(at).to_owned(), field.name());
        let ignored = |&at: &usize| (self.header[at].clone(), IGNORE.to_owned());
        let used = self.fields.iter().map(entry);
        self.ignored.iter().map(ignored).chain(used).collect()
    }
}
