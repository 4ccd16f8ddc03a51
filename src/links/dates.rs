//! Dates and times as people, programs and spreadsheets write them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// How to read `01/02/2027`.
#[derive(Clone, Copy, PartialEq, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

#[derive(Debug, PartialEq)]
pub enum BadDate {
    Unreadable,
    Ambiguous,
}

/// A time with no offset is in `zone`, and a date with no time is the start of that day.
pub fn parse(text: &str, zone: &TimeZone, order: Option<DateOrder>) -> Result<Timestamp, BadDate> {
    let text = text.trim();
    let since_1970 = || match (text.parse().ok()?, text.len()) {
        (seconds, 9..=10) => Timestamp::from_second(seconds).ok(),
        (milliseconds, 12..=13) => Timestamp::from_millisecond(milliseconds).ok(),
        _ => None,
    };
    let iso_local = || {
        Some(
            text.parse::<DateTime>()
                .ok()?
                .to_zoned_datetime(zone.clone())
                .ok()?
                .timestamp(),
        )
    };
    match text.parse().ok().or_else(since_1970).or_else(iso_local) {
        Some(time) => Ok(time),
        None => parse_loosely(&text.to_lowercase(), zone, order),
    }
}

/// Also reads a spreadsheet's own numbers for dates, which count the days since 1899: 46418.5 is noon on 2027-01-31.
pub fn parse_cell(
    text: &str,
    zone: &TimeZone,
    order: Option<DateOrder>,
) -> Result<Timestamp, BadDate> {
    /// From 1954 to 2173.
    const PLAUSIBLE_DAYS: std::ops::Range<f64> = 20_000.0..100_000.0;
    let number = text.replace(',', ".").parse().ok();
    let Some(days) = number.filter(|days| PLAUSIBLE_DAYS.contains(days)) else {
        return parse(text, zone, order);
    };
    let since = jiff::SignedDuration::from_secs((days * 86_400.0_f64).round() as i64);
    let local = jiff::civil::date(1899, 12, 30).at(0, 0, 0, 0) + since;
    let time = local.to_zoned_datetime(zone.clone());
    Ok(time.map_err(|_| BadDate::Unreadable)?.timestamp())
}

#[derive(Default)]
struct Parts<'a> {
    numbers: Vec<&'a str>,
    month: Option<i8>,
    time: Vec<i8>,
    is_pm: Option<bool>,
    offset: Option<Offset>,
}

fn parse_loosely(
    text: &str,
    zone: &TimeZone,
    order: Option<DateOrder>,
) -> Result<Timestamp, BadDate> {
    let parts = split(text).ok_or(BadDate::Unreadable)?;
    let number = |text: &str| text.parse::<i16>().map_err(|_| BadDate::Unreadable);
    let (year, month, day) = match (&parts.numbers[..], parts.month) {
        (&[year, day], Some(month)) if year.len() == 4 => {
            (number(year)?, month.into(), number(day)?)
        }
        (&[day, year], Some(month)) => (number(year)?, month.into(), number(day)?),
        (&[year, month, day], None) if year.len() == 4 => {
            (number(year)?, number(month)?, number(day)?)
        }
        (&[first, second, year], None) => {
            let first = number(first)?;
            let second = number(second)?;
            // Dots between the numbers are the custom only where the day comes first.
            let is_dotted = text
                .split_whitespace()
                .next()
                .is_some_and(|date| date.contains('.'));
            let evident = if first > 12 || first == second || is_dotted {
                Some(DateOrder::Dmy)
            } else if second > 12 {
                Some(DateOrder::Mdy)
            } else {
                None
            };
            match order.or(evident) {
                Some(DateOrder::Dmy) => (number(year)?, second, first),
                Some(DateOrder::Mdy) => (number(year)?, first, second),
                None => return Err(BadDate::Ambiguous),
            }
        }
        _ => return Err(BadDate::Unreadable),
    };
    let [hour, minute, second] = [0, 1, 2].map(|at| parts.time.get(at).copied().unwrap_or(0));
    let hour = parts
        .is_pm
        .map_or(hour, |is_pm| hour % 12 + if is_pm { 12 } else { 0 });
    let build = || {
        let local = DateTime::new(
            if year < 100 { year + 2000 } else { year },
            month.try_into().ok()?,
            day.try_into().ok()?,
            hour,
            minute,
            second,
            0,
        )
        .ok()?;
        Some(
            local
                .to_zoned_datetime(parts.offset.map_or_else(|| zone.clone(), TimeZone::fixed))
                .ok()?
                .timestamp(),
        )
    };
    build().ok_or(BadDate::Unreadable)
}

fn split(text: &str) -> Option<Parts<'_>> {
    let mut parts = Parts::default();
    // JavaScript ends with the zone's name in brackets.
    let words = text
        .split('(')
        .next()?
        .split(|c: char| c.is_whitespace() || c == ',')
        .filter(|word| !word.is_empty() && *word != "at");
    for mut word in words {
        if parts.time.is_empty() && word.contains(':') {
            let (clock, rest) = word.split_at(
                word.find(|c: char| !c.is_ascii_digit() && !":.".contains(c))
                    .unwrap_or(word.len()),
            );
            parts.time = clock
                .split('.')
                .next()?
                .split(':')
                .map(|number| number.parse().ok())
                .collect::<Option<_>>()?;
            word = rest;
        }
        let offset = ["utc", "gmt", "z"]
            .iter()
            .find_map(|name| word.strip_prefix(name))
            .or(word.starts_with(['+', '-']).then_some(word));
        match (word, offset) {
            ("am" | "pm" | "a.m." | "p.m.", _) => parts.is_pm = Some(word.starts_with('p')),
            (_, Some("")) => {
                parts.offset.get_or_insert(Offset::UTC);
            }
            (_, Some(offset)) => {
                parts.offset = Some(
                    jiff::fmt::temporal::DateTimeParser::new()
                        .parse_time_zone(offset)
                        .ok()?
                        .to_fixed_offset()
                        .ok()?,
                )
            }
            _ => split_date(word, &mut parts)?,
        }
    }
    Some(parts)
}

fn split_date<'a>(word: &'a str, parts: &mut Parts<'a>) -> Option<()> {
    for piece in word
        .split(['/', '-', '.', '年', '月', '日'])
        .filter(|piece| !piece.is_empty())
    {
        if piece.starts_with(|first: char| first.is_ascii_digit()) {
            parts.numbers.push(
                ["st", "nd", "rd", "th"]
                    .iter()
                    .find_map(|ending| piece.strip_suffix(ending))
                    .unwrap_or(piece),
            );
        } else if !WEEKDAYS.iter().any(|name| piece.starts_with(name)) {
            parts.month = Some(MONTHS.iter().position(|name| piece.starts_with(name))? as i8 + 1);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_moment() {
        let zone = TimeZone::get("Europe/Berlin").unwrap();
        let moment = "2027-01-31T13:02:00Z".parse().ok();
        for text in [
            "2027-01-31T13:02:00.000Z",
            "2027-01-31 14:02",
            "2027-01-31 13:02:00 +0000 UTC",
            "2027/1/31 14:02:00",
            "31.01.2027 14:02",
            "31/01/2027 14:02",
            "1/31/27 2:02 PM",
            "January 31st, 2027 at 2:02pm",
            "31-Jan-2027 14:02",
            "Sun, 31 Jan 2027 13:02:00 GMT",
            "Sun Jan 31 2027 08:02:00 GMT-0500 (Eastern Standard Time)",
            "2027年1月31日 14:02",
            "1801400520",
            "1801400520000",
        ] {
            assert_eq!(parse(text, &zone, None).ok(), moment, "{text}");
        }
    }

    #[test]
    fn what_could_be_two_dates_or_none_is_not_guessed() {
        assert_eq!(
            parse("01/02/2027", &TimeZone::UTC, None),
            Err(BadDate::Ambiguous)
        );
        assert_eq!(
            parse("01/02/2027", &TimeZone::UTC, Some(DateOrder::Mdy)).ok(),
            "2027-01-02T00:00Z".parse().ok()
        );
        for text in ["46000", "soon", "31/02/2027", "2027-01-31 14:02 EST", ""] {
            assert_eq!(
                parse(text, &TimeZone::UTC, None),
                Err(BadDate::Unreadable),
                "{text}"
            );
        }
    }
}
