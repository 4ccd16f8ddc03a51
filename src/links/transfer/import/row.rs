//! From a row's cells to the links that it stands for.

use jiff::Timestamp;

use super::ImportOptions;
use super::columns::{Columns, Field};
use super::places::{Place, Places};
use crate::config::FromText;
use crate::links::dates::{self, BadDate};
use crate::links::error::{LinkError, Result};
use crate::links::long_url::UrlChecker;
use crate::links::manage::draft::{self, NewLink};
use crate::links::{CreateSource, Policy};
use crate::sheet::{self, Flaw, Row};
use crate::store::{Link, LinkState};

pub struct RowReader<'a> {
    columns: Columns,
    checker: UrlChecker<'a>,
    places: Places<'a>,
    options: &'a ImportOptions,
}

impl<'a> RowReader<'a> {
    pub fn new(columns: Columns, policy: &'a Policy, options: &'a ImportOptions) -> Self {
        Self {
            columns,
            checker: UrlChecker::new(policy),
            places: Places {
                policy,
                default_domain: options.domain.as_deref(),
            },
            options,
        }
    }

    /// One link, and one more for each further code that leads to the same target.
    pub fn read(&self, row: &Row) -> Result<Vec<Link>> {
        if let Some(flaw) = self.flaw_of(row) {
            return Err(malformed(flaw));
        }
        let cell = |field| {
            row.cells
                .get(self.columns.position(field)?)
                .map(|cell| sheet::undo_defusing(cell))
                .filter(|cell| !cell.is_empty())
        };
        let text = |field| cell(field).map(str::to_owned);
        // Database dumps write an empty cell as a word.
        let typed = |field| cell(field).filter(|text| !matches!(*text, "NULL" | "\\N"));
        let date = |field| typed(field).map(|text| self.date(text)).transpose();
        let count = |field| typed(field).map(whole_number).transpose();
        let flag = |field| typed(field).map(yes_or_no).transpose();
        let ignore_case = flag(Field::IgnoreCase)?.unwrap_or(self.options.ignore_case);
        let mut places = self.places.of(&cell, ignore_case)?.into_iter();
        let (custom_code, domain) = places
            .next()
            .map(|place| (place.code, place.domain))
            .unzip();
        let tags = cell(Field::Tags).unwrap_or_default().split(['|', ',']);
        let variants = cell(Field::Variants).map(serde_json::from_str).transpose();
        let new = NewLink {
            long_url: Some(text(Field::LongUrl).ok_or_else(|| {
                LinkError::invalid("the row has no long URL").breaking("longUrl", "no_long_url")
            })?),
            custom_code,
            domain: domain.unwrap_or_else(|| self.places.domain(cell(Field::Domain), None)),
            expire_time: date(Field::ExpireTime)?.map(|time| time.to_string().into()),
            max_visits: count(Field::MaxVisits)?,
            title: text(Field::Title),
            tags: Some(
                tags.chain(self.options.tag.as_deref())
                    .map(str::to_owned)
                    .collect(),
            ),
            external_id: text(Field::ExternalId),
            redirect_status: count(Field::RedirectStatus)?
                .map(|status| status.try_into().unwrap_or(0)),
            forward_query: flag(Field::ForwardQuery)?,
            interstitial: flag(Field::Interstitial)?,
            variants: variants.map_err(|error| {
                LinkError::invalid(format!("`variants` is not as expected: {error}"))
            })?,
            reuse: None,
        };
        let mut link = new.check(&self.checker, CreateSource::Import, self.options.reuse)?;
        if !link.code.is_empty() {
            let code = std::mem::take(&mut link.code);
            link.set_code(&code);
            link.options.ignore_case = ignore_case;
        }
        link.created_at = date(Field::CreatedAt)?.unwrap_or(link.created_at);
        link.state = cell(Field::State).map_or(LinkState::Enabled, state);
        link.earlier_clicks = count(Field::Clicks)?.unwrap_or(0).into();
        let clicks_as_visits = if link.options.max_visits.is_some() {
            link.earlier_clicks as u32
        } else {
            0
        };
        link.visits_used = count(Field::VisitsUsed)?.unwrap_or(clicks_as_visits);
        if (link.reuse_key.is_some() || flag(Field::Reusable)? == Some(true))
            && link.external_id.is_none()
        {
            link.reuse_key = Some(draft::reuse_key(&link));
        }
        let alias = |Place { code, domain }| {
            let mut alias = Link {
                domain: draft::domain(domain.as_deref(), self.checker.policy)?,
                earlier_clicks: 0,
                external_id: None,
                reuse_key: None,
                ..link.clone()
            };
            alias.set_code(&code);
            Ok(alias)
        };
        let aliases: Vec<_> = places.map(alias).collect::<Result<_>>()?;
        Ok(std::iter::once(link).chain(aliases).collect())
    }

    /// A row that came back in a result and was not mended is as bad as before, though its bytes are now sound.
    fn flaw_of(&self, row: &Row) -> Option<Flaw> {
        if row.flaw.is_some() || self.columns.earlier_result.is_none() {
            return row.flaw;
        }
        let mut overflow = row.cells.iter().skip(self.columns.overflow_start());
        if overflow.any(|cell| !cell.is_empty()) {
            return Some(Flaw::TooManyCells);
        }
        let is_garbled = row.cells.iter().any(|cell| cell.contains('\u{fffd}'));
        is_garbled.then_some(Flaw::NotUnicode)
    }

    fn date(&self, text: &str) -> Result<Timestamp> {
        let zone = &self.checker.policy.timezone;
        dates::parse_cell(text, zone, self.options.date_order).map_err(|bad| match bad {
            BadDate::Ambiguous => bad_cell(
                text,
                "ambiguous_date",
                "could have the day or the month first; set `date-order` to dmy or mdy",
            ),
            BadDate::Unreadable => bad_cell(
                text,
                "not_a_date",
                "is not a date; write it like 2027-01-31 14:00",
            ),
        })
    }
}

fn malformed(flaw: Flaw) -> LinkError {
    let rule = match flaw {
        Flaw::UnclosedQuote => "unclosed_quote",
        Flaw::TooLong => "row_too_long",
        Flaw::NotUnicode => "row_not_unicode",
        Flaw::TooManyCells => "too_many_cells",
    };
    LinkError::invalid(flaw.to_string()).breaking("row", rule)
}

fn bad_cell(text: &str, rule: &'static str, words: &str) -> LinkError {
    let text = format!("{text:.60}");
    LinkError::invalid(format!("`{text}` {words}"))
        .breaking("row", rule)
        .with("text", text)
}

/// Takes `1,234`, `1.234`, `1 234`, `1.234E+03` and `1234.0` alike, since a count has no fraction.
fn whole_number(text: &str) -> Result<u32> {
    let is_separator = |character: char| character.is_whitespace() || ",.'’_".contains(character);
    let whole = [".0", ".00", ",0", ",00"]
        .iter()
        .find_map(|zeros| text.strip_suffix(zeros))
        .unwrap_or(text);
    let is_grouped = whole
        .split(is_separator)
        .skip(1)
        .all(|group| group.len() == 3);
    let with_exponent = || {
        let number = text
            .replace(',', ".")
            .parse::<f64>()
            .ok()
            .filter(|_| text.contains(['e', 'E']))?;
        number.to_string().parse().ok()
    };
    let number = whole
        .replace(is_separator, "")
        .parse()
        .ok()
        .filter(|_| is_grouped)
        .or_else(with_exponent);
    number.ok_or_else(|| bad_cell(text, "not_a_count", "is not a whole number"))
}

fn yes_or_no(text: &str) -> Result<bool> {
    match &*text.to_lowercase() {
        "1" | "y" => Ok(true),
        "0" | "n" => Ok(false),
        word => bool::parse(word)
            .map_err(|_| LinkError::invalid(format!("`{text:.60}` is not true or false"))),
    }
}

/// Archived and hidden links still redirect where they come from, so only the words for "off" count.
fn state(text: &str) -> LinkState {
    match &*text.to_lowercase() {
        "review" => LinkState::Review,
        "disabled" | "inactive" | "deleted" | "blocked" => LinkState::Disabled,
        word if yes_or_no(word).is_ok_and(|is_enabled| !is_enabled) => LinkState::Disabled,
        _ => LinkState::Enabled,
    }
}
