//! Durations, rates, sizes and percentages, as people write them.

use std::fmt;
use std::time::Duration;

use super::{FromText, choice};

/// Keeps sums of times far from overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);

/// Splits `1.5 s` into its number and its unit.
fn split_number(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c))
            .unwrap_or(text.len()),
    );
    (number, unit.trim())
}

fn unit_of_time(unit: &str) -> Option<Duration> {
    Some(match &*unit.to_lowercase() {
        "ns" => Duration::from_nanos(1),
        "us" | "µs" => Duration::from_micros(1),
        "ms" | "millis" | "milliseconds" => Duration::from_millis(1),
        "s" | "sec" | "secs" | "second" | "seconds" => Duration::from_secs(1),
        "m" | "min" | "mins" | "minute" | "minutes" => Duration::from_mins(1),
        "h" | "hr" | "hour" | "hours" => Duration::from_hours(1),
        "d" | "day" | "days" => Duration::from_hours(24),
        _ => return None,
    })
}

impl FromText for Duration {
    const EXPECTED: &str = "a duration such as 5s, 250ms or 5000 (milliseconds)";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (number, unit) = split_number(text);
        let simple = || {
            let unit = unit_of_time(if unit.is_empty() { "ms" } else { unit })?;
            Self::try_from_secs_f64(f64::parse(number).ok()? * unit.as_secs_f64()).ok()
        };
        let iso_or_compound =
            || Self::try_from(text.trim().parse::<jiff::SignedDuration>().ok()?).ok();
        simple()
            .or_else(iso_or_compound)
            .filter(|duration| *duration <= MAX_DURATION)
            .ok_or(None)
    }

    fn to_text(&self) -> Option<String> {
        let duration = jiff::SignedDuration::try_from(*self).ok()?;
        Some(format!("{duration:#}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: f64,
    pub period: Duration,
}

impl Rate {
    pub fn per_second(count: f64) -> Self {
        Self {
            count,
            period: Duration::from_secs(1),
        }
    }

    /// The microseconds from one token to the next.
    pub fn interval(self) -> f64 {
        self.period.as_secs_f64() * 1e6 / self.count
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self {
            count: self.count * factor,
            ..self
        }
    }
}

impl FromText for Rate {
    const EXPECTED: &str = "a rate such as 100/s, 600/min, 5/h or 10000/day";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let Some((count, period)) = text.split_once('/').or_else(|| text.split_once(" per "))
        else {
            return Err(f64::parse(text)
                .ok()
                .map(|count| format!("add the period, as in `{count}/s`")));
        };
        // `100/60` could be seconds or milliseconds, so a period needs its unit.
        let period = match split_number(period) {
            (_, "") => None,
            ("", unit) => unit_of_time(unit),
            _ => Duration::parse(period).ok(),
        };
        let rate = Self {
            count: f64::parse(count)?,
            period: period.ok_or(None)?,
        };
        let is_sound = rate.count <= f64::from(u32::MAX)
            && (1e-3..=MAX_DURATION.as_micros() as f64).contains(&rate.interval());
        if is_sound {
            Ok(rate)
        } else {
            Err(Some(
                "the number and the period must be above zero".to_owned(),
            ))
        }
    }

    fn to_text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match ["s", "min", "h", "day"]
            .into_iter()
            .find(|unit| unit_of_time(unit) == Some(self.period))
        {
            Some(unit) => write!(out, "{}/{unit}", self.count),
            None => write!(out, "{}/{:?}", self.count, self.period),
        }
    }
}

/// Bytes. Units are powers of 1024, as in Spring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub usize);

impl FromText for Size {
    const EXPECTED: &str = "a size such as 512KB or 5MB";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (number, unit) = split_number(text);
        let prefix = unit
            .trim_end_matches(['b', 'B'])
            .trim_end_matches(['i', 'I']);
        let power =
            choice(prefix, &[("", 0), ("k", 1), ("m", 2), ("g", 3), ("t", 4)]).map_err(|_| None)?;
        Ok(Self((f64::parse(number)? * 1024_f64.powi(power)) as usize))
    }

    fn to_text(&self) -> Option<String> {
        let units = [(1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB"), (1, "B")];
        let (size, unit) = units
            .into_iter()
            .find(|(size, _)| self.0.is_multiple_of(*size))?;
        Some(format!("{}{unit}", self.0 / size))
    }
}

/// A share from 0 to 1, written as `50` or `50%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percent(pub f64);

impl FromText for Percent {
    const EXPECTED: &str = "a percentage from 1 to 100";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let number = f64::parse(text.trim().trim_end_matches('%'))?;
        if number > 0.0 && number < 1.0 && !text.contains('%') {
            return Err(Some(format!(
                "write `{}%`, or `{number}%` if that is meant",
                number * 100.0
            )));
        }
        (number > 0.0 && number <= 100.0)
            .then_some(Self(number / 100.0))
            .ok_or(None)
    }

    fn to_text(&self) -> Option<String> {
        Some(format!("{}%", self.0 * 100.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_every_usual_spelling() {
        for text in [
            "90000",
            "90s",
            "90 S",
            "1.5m",
            "PT1M30S",
            "1m30s",
            "90_000ms",
            "90 seconds",
        ] {
            assert_eq!(Duration::parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
        for text in ["", "s", "-5s", "5 parsecs", "1e30", "99999999d"] {
            assert!(Duration::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rates_need_a_positive_number_and_a_period() {
        for text in [
            "10/s",
            "600/min",
            "600 / Minute",
            "100/10s",
            "36000 per hour",
            "1/100ms",
        ] {
            assert_eq!(
                Rate::parse(text).map(Rate::interval),
                Ok(100_000.0),
                "{text}"
            );
        }
        for text in [
            "10", "0/s", "10/0s", "10/60", "-1/s", "1,000/s", "10/month", "NaN/s",
        ] {
            assert!(Rate::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for text in ["2097152", "2MB", "2 MiB", "2048kb", "2m"] {
            assert_eq!(Size::parse(text), Ok(Size(2 << 20)), "{text}");
        }
    }
}
