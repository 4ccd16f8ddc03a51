//! What the limiters' arguments have in common.

use std::num::NonZeroU64;
use std::time::Duration;

use crate::config::{FromText, Section, Size};
use crate::limit::Amount;
use crate::limit::algorithm::Limit;

/// How one algorithm's own arguments are read, for the limiter and again for each override.
pub struct LimitReader {
    pub(super) read: fn(&Section) -> Option<Limit>,
    /// What an override takes from the limiter when it does not say. An override that is one value sets the first.
    pub(super) inherited: &'static [&'static str],
}

/// It may be of bytes or of a model's tokens, and so be large.
impl FromText for Amount {
    const EXPECTED: &str = "a whole number from 1 to 10^15, or a size such as 10GB";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let number = if text.trim_end().ends_with('B') {
            Size::parse(text)?.0 as f64
        } else {
            NonZeroU64::parse(text)?.get() as f64
        };
        Some(Self(number))
            .filter(|amount| (Self::ONE..=Self::MAX).contains(amount))
            .ok_or(None)
    }
}

/// A bare number is milliseconds, but `window: 60` more likely means seconds, so a small one must have its unit.
pub fn stated_duration(args: &Section, key: &str) -> Option<Duration> {
    let duration = args.required(key)?;
    let text = args.node(key)?.text()?;
    if let Ok(number @ 1..1000) = text.value.parse::<u32>() {
        args.error(key, format!("`{key}` could be seconds or milliseconds"))
            .hint(format!("write `{number}s` or `{number}ms`"));
    }
    at_least_a_millisecond(duration, args, key)
}

pub fn at_least_a_millisecond(duration: Duration, args: &Section, key: &str) -> Option<Duration> {
    if duration < Duration::from_millis(1) {
        args.error(key, format!("`{key}` must be at least 1ms"));
        return None;
    }
    Some(duration)
}
