//! What a request costs: a number, or something that only its response tells.
//!
//! ```yaml
//! - name: Quota
//!   args: {limit: 5000000, period: month, cost: {from: llm-tokens, reserve: 2000}}
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `metered` | the filter: reserves, runs the route, and settles when the response ends |
//! | `bill` | what a request has reserved, and what it must pay |
//! | `meter` | reads the cost from a response as it passes |
//! | `llm` | the estimate and the usage of a language model's call |
//! | `finder`, `events`, `members` | values in JSON that is never whole; server-sent events; an object's members |

mod bill;
mod events;
mod finder;
mod llm;
mod members;
mod meter;
mod metered;

use std::num::NonZeroU32;

use http::HeaderName;

pub use self::bill::StatedCosts;
use self::finder::Paths;
pub use self::metered::Metered;
use crate::config::{FromText, Section, Size, same_name, suggest};

#[derive(Clone)]
pub enum Cost {
    /// No `cost` is given, so it is none of the usage report's business.
    Implied(u32),
    Stated(u32),
    Measured(Measure),
}

#[derive(Clone)]
pub struct Measure {
    source: Source,
    reserve: Option<NonZeroU32>,
    max_request_size: usize,
}

#[derive(Clone)]
enum Source {
    LlmTokens,
    Bytes,
    Header(HeaderName),
    Json(Paths),
}

impl FromText for Source {
    const EXPECTED: &str = "llm-tokens, bytes, header:NAME or json:PATH";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        let is = |known| same_name(known, kind.trim());
        match name.trim() {
            "" if is("llm-tokens") => Ok(Self::LlmTokens),
            "" if is("bytes") => Ok(Self::Bytes),
            name if is("header") => name.parse().map(Self::Header).map_err(|_| None),
            path if is("json") => Paths::parse(&[path])
                .map(Self::Json)
                .ok_or_else(|| Some("write a path such as `json:meta.items[0].cost`".to_owned())),
            _ => Err(Some(suggest(
                text,
                ["llm-tokens", "bytes", "header:NAME", "json:PATH"],
            ))),
        }
    }
}

impl FromText for Cost {
    const EXPECTED: &str =
        "a whole number from 1 to 4294967295, or llm-tokens, bytes, header:NAME or json:PATH";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if !text.trim_start().starts_with(char::is_alphabetic) {
            return NonZeroU32::parse(text).map(|cost| Self::Stated(cost.get()));
        }
        Ok(Self::Measured(Measure {
            source: Source::parse(text)?,
            reserve: None,
            max_request_size: Self::MAX_REQUEST_SIZE.0,
        }))
    }
}

impl Cost {
    pub const ONE: Self = Self::Implied(1);
    const MAX_REQUEST_SIZE: Size = Size(32 << 20);

    pub fn read(args: &Section) -> Self {
        if args.is_text("cost") {
            return args.or("cost", Self::ONE);
        }
        args.describe_default("cost", "1; it takes a number, or the keys below");
        let cost = args.section("cost");
        let source = if args.has("cost") {
            cost.required("from")
        } else {
            cost.optional("from")
        };
        let reserve = cost.optional("reserve");
        cost.describe_default("reserve", "an estimate for `llm-tokens`, and else 1");
        let max_request_size = cost.or("max-request-size", Self::MAX_REQUEST_SIZE).0;
        source.map_or(Self::ONE, |source| {
            Self::Measured(Measure {
                source,
                reserve,
                max_request_size,
            })
        })
    }

    /// What must be left for a request to pass. For an estimate, it is the least that it can be.
    pub fn up_front(&self) -> u32 {
        match self {
            Self::Implied(cost) | Self::Stated(cost) => *cost,
            Self::Measured(measure) => measure.reserve.map_or(1, NonZeroU32::get),
        }
    }

    pub fn lacks_reserve(&self) -> bool {
        matches!(self, Self::Measured(measure) if measure.reserve.is_none())
    }

    /// Its label in the metric.
    fn unit(&self) -> &'static str {
        match self {
            Self::Implied(_) | Self::Stated(_) => "number",
            Self::Measured(measure) => match measure.source {
                Source::LlmTokens => "llm-tokens",
                Source::Bytes => "bytes",
                Source::Header(_) => "header",
                Source::Json(_) => "json",
            },
        }
    }
}

/// A number that is not negative, with or without quotes, rounded up.
fn parse_amount(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text).ok()?.trim().trim_matches('"');
    let number = text.parse::<f64>().ok()?;
    let is_amount = number.is_finite() && number >= 0.0;
    is_amount.then(|| number.ceil().min(crate::limit::Amount::MAX.0) as u64)
}
