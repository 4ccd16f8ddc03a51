//! From a row's cells to the links that it stands for.

use jiff::Timestamp;

use super::ImportOptions;
use super::columns::{Columns, Field};
use super::sheet::Row;
use crate::config::FromText;
use crate::links::dates::{self, BadDate};
use crate::links::error::{LinkError, Result};
use crate::links::long_url::UrlChecker;
use crate::links::manage::draft::{self, NewLink};
use crate::links::transfer::export;
use crate::links::{CreateSource, Policy, codes};
use crate::store::{Link, LinkState};

pub struct RowReader<'a> {
    columns: Columns,
    checker: UrlChecker<'a>,
    options: &'a ImportOptions,
}

impl<'a> RowReader<'a> {
    pub fn new(columns: Columns, policy: &'a Policy, options: &'a ImportOptions) -> Self {
        Self {
            columns,
            checker: UrlChecker::new(policy),
            options,
        }
    }

    /// One link, and one more for each further code that leads to the same target.
    pub fn read(&self, row: &Row) -> Result<Vec<Link>> {
        if let Some(flaw) = row.flaw {
            return Err(LinkError::invalid(flaw));
        }
        let cell = |field| {
            row.cells
                .get(self.columns.position(field)?)
                .map(|cell| export::undo_defusing(cell))
                .filter(|cell| !cell.is_empty())
        };
        let text = |field| cell(field).map(str::to_owned);
        // Database dumps write an empty cell as a word.
        let typed = |field| cell(field).filter(|text| !matches!(*text, "NULL" | "\\N"));
        let date = |field| typed(field).map(|text| self.date(text)).transpose();
        let count = |field| typed(field).map(whole_number).transpose();
        let flag = |field| typed(field).map(yes_or_no).transpose();
        let mut places = self.places(&cell)?.into_iter();
        let (custom_code, domain) = places.next().unzip();
        let tags = cell(Field::Tags).unwrap_or_default().split(['|', ',']);
        let variants = cell(Field::Variants).map(serde_json::from_str).transpose();
        let new = NewLink {
            long_url: Some(
                text(Field::LongUrl)
                    .ok_or_else(|| LinkError::invalid("the row has no long URL"))?,
            ),
            custom_code,
            domain: domain.or_else(|| self.domain(cell(Field::Domain), None)),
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
        let alias = |(code, domain): (String, String)| {
            codes::check_custom(&code, true)?;
            let domain = draft::domain(Some(&domain), self.checker.policy)?;
            Ok(Link {
                code: code.into(),
                domain,
                earlier_clicks: 0,
                external_id: None,
                reuse_key: None,
                ..link.clone()
            })
        };
        let aliases: Vec<_> = places.map(alias).collect::<Result<_>>()?;
        Ok(std::iter::once(link).chain(aliases).collect())
    }

    /// Each distinct code and domain that the row names.
    fn places<'c>(
        &self,
        cell: &impl Fn(Field) -> Option<&'c str>,
    ) -> Result<Vec<(String, String)>> {
        let custom = cell(Field::CustomLinks)
            .unwrap_or_default()
            .split([',', ';', '|', ' '])
            .filter(|link| !link.is_empty());
        let mut places = Vec::new();
        for link in custom.chain(cell(Field::ShortUrl).or(cell(Field::ShortCode))) {
            let (host, path) = split_short_link(link);
            let is_main = Some(link) == cell(Field::ShortUrl);
            let code = cell(Field::ShortCode)
                .filter(|_| is_main)
                .map_or(path.rsplit('/').next().unwrap_or(path), |code| {
                    split_short_link(code).1
                });
            if code.is_empty() {
                return Err(LinkError::invalid("the short link has no code"));
            }
            let place = (
                code.to_owned(),
                self.domain(cell(Field::Domain), host).unwrap_or_default(),
            );
            if !places.contains(&place) {
                places.push(place);
            }
        }
        Ok(places)
    }

    /// A domain that a row states must be one of ours. The host of an old short link, such as `bit.ly`, need not be.
    fn domain(&self, stated: Option<&str>, host: Option<&str>) -> Option<String> {
        let stated = stated.filter(|name| !name.eq_ignore_ascii_case("default"));
        let ours = host.filter(|host| {
            self.checker
                .policy
                .domains
                .get(&host.to_lowercase())
                .is_some()
        });
        stated
            .or(ours)
            .or(self.options.domain.as_deref())
            .map(str::to_owned)
    }

    fn date(&self, text: &str) -> Result<Timestamp> {
        dates::parse(text, &self.checker.policy.timezone, self.options.date_order).map_err(|bad| {
            LinkError::invalid(match bad {
                BadDate::Ambiguous => {
                    format!("the date `{text}` could have the day or the month first; set `date-order` to dmy or mdy")
                }
                BadDate::Unreadable => format!("`{text:.60}` is not a date; write it like 2027-01-31 14:00"),
            })
        })
    }
}

/// The host, if there is one, and the path without its slashes: for `https://a.co/x`, `a.co/x`, `/x/` or `x`.
fn split_short_link(link: &str) -> (Option<&str>, &str) {
    let rest = link.split_once("://").map_or(link, |(_, rest)| rest);
    match rest.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || rest != link => {
            (Some(host), path.trim_matches('/'))
        }
        _ => (None, rest.trim_matches('/')),
    }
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
    number.ok_or_else(|| LinkError::invalid(format!("`{text:.60}` is not a whole number")))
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
