//! The limiters. They differ in their algorithm, and share keys, headers, overrides and the rest.
//!
//! ```yaml
//! - TokenBucket=100/s, 200, header:X-Api-Key
//! - name: Quota
//!   args: {limit: 1000, period: day, key: header:X-Api-Key, overrides: {partner-key: unlimited}}
//! ```

mod draft;
mod overrides;
mod rule;
mod spring;
mod stack;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

pub use draft::{Draft, LimitContext, name_drafts};
pub use rule::{Condition, Rule, label};
pub use spring::REQUEST_RATE_LIMITER;
pub use stack::Stack;

use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{Rate, Section, Shortcut};
use crate::limit::algorithm::{Concurrency, LeakyBucket, Limit, Quota, SlidingWindow, TokenBucket};

/// How one algorithm's own arguments are read, for the limiter and again for each override.
pub struct Shape {
    read: fn(&Section) -> Option<Limit>,
    /// What an override takes from the limiter when it does not say. An override that is one value sets the first.
    inherited: &'static [&'static str],
}

impl Shape {
    fn build(&self, args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
        Some(BuiltFilter::limiter(
            Draft::read(self, args, context)?,
            None,
        ))
    }
}

pub const BUCKET: Shape = Shape {
    inherited: &["rate"],
    read: |args| {
        let rate = args.required::<Rate>("rate");
        let burst = args.optional::<NonZeroU32>("burst");
        let rate = rate?;
        Some(Arc::new(TokenBucket::new(
            rate,
            burst.map_or(rate.count.floor().max(1.0), |burst| burst.get().into()),
        )))
    },
};

pub const TOKEN_BUCKET: FilterFactory = FilterFactory {
    name: "TokenBucket",
    summary: "[Limits](limits.md) to a rate, with bursts.",
    example: "TokenBucket=100/s, 200, ip",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["rate", "burst", "key"]),
    build: |args, context| {
        let draft = Draft::read(&BUCKET, args, context);
        let cost = args.optional("cost").map_or(1, NonZeroU32::get);
        Some(BuiltFilter::limiter(
            draft?.costing(cost, args, "cost"),
            None,
        ))
    },
};

pub const RATE_LIMIT: FilterFactory = FilterFactory {
    name: "RateLimit",
    summary: "A [token bucket](limits.md) of `permits` for each `timeout` milliseconds.",
    example: "RateLimit=100, 1000",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["permits", "timeout", "key"]),
    build: |args, context| {
        let read = |args: &Section| {
            let count = args.optional("permits").map_or(10, NonZeroU32::get).into();
            let period = args.or("timeout", Duration::from_secs(1));
            Some(Arc::new(TokenBucket::new(
                Rate {
                    count,
                    period: at_least_a_millisecond(period, args, "timeout")?,
                },
                count,
            )) as Limit)
        };
        Shape {
            read,
            inherited: &["permits", "timeout"],
        }
        .build(args, context)
    },
};

pub const LEAKY_BUCKET: FilterFactory = FilterFactory {
    name: "LeakyBucket",
    summary: "[Paces](limits.md) requests evenly.",
    example: "LeakyBucket=10/s, 50",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["rate", "capacity", "key"]),
    build: |args, context| {
        let read = |args: &Section| {
            let rate = args.required::<Rate>("rate");
            let places = args.optional::<u32>("capacity");
            let rate = rate?;
            Some(Arc::new(LeakyBucket {
                rate,
                places: places.map_or((1e6 / rate.interval()).ceil(), f64::from),
            }) as Limit)
        };
        Shape {
            read,
            inherited: &["rate"],
        }
        .build(args, context)
    },
};

pub const SLIDING_WINDOW: FilterFactory = FilterFactory {
    name: "SlidingWindow",
    summary: "[Limits](limits.md) the requests in any window.",
    example: "SlidingWindow=100, 1m",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["limit", "window", "key"]),
    build: |args, context| {
        let read = |args: &Section| {
            let limit = amount(args, "limit");
            let window = stated_duration(args, "window");
            Some(Arc::new(SlidingWindow {
                limit: limit?,
                window: window?,
            }) as Limit)
        };
        Shape {
            read,
            inherited: &["limit", "window"],
        }
        .build(args, context)
    },
};

pub const QUOTA: FilterFactory = FilterFactory {
    name: "Quota",
    summary: "[Limits](limits.md) the requests in a calendar period.",
    example: "Quota=10000, day",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["limit", "period", "key"]),
    build: |args, context| {
        let read = |args: &Section| {
            let limit = amount(args, "limit");
            let period = args.required("period");
            let zone = args.or("timezone", jiff::tz::TimeZone::UTC);
            Some(Arc::new(Quota::new(limit?, period?, zone)) as Limit)
        };
        Shape {
            read,
            inherited: &["limit", "period", "timezone"],
        }
        .build(args, context)
    },
};

pub const CONCURRENCY_LIMIT: FilterFactory = FilterFactory {
    name: "ConcurrencyLimit",
    summary: "[Limits](limits.md) the requests in flight.",
    example: "ConcurrencyLimit=20",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["max", "key"]),
    build: |args, context| {
        Shape {
            read: |args| {
                Some(Arc::new(Concurrency {
                    max: amount(args, "max")?,
                }))
            },
            inherited: &["max"],
        }
        .build(args, context)
    },
};

fn amount(args: &Section, key: &str) -> Option<f64> {
    args.required(key)
        .map(|amount: NonZeroU32| amount.get().into())
}

/// A bare number is milliseconds, but `window: 60` more likely means seconds, so a small one must have its unit.
fn stated_duration(args: &Section, key: &str) -> Option<Duration> {
    let duration = args.required(key)?;
    if let Some(number) = args
        .node(key)?
        .text()?
        .value
        .parse::<u32>()
        .ok()
        .filter(|number| (1..1000).contains(number))
    {
        args.error(key, format!("`{key}` could be seconds or milliseconds"))
            .hint(format!("write `{number}s` or `{number}ms`"));
    }
    at_least_a_millisecond(duration, args, key)
}

fn at_least_a_millisecond(duration: Duration, args: &Section, key: &str) -> Option<Duration> {
    if duration < Duration::from_millis(1) {
        args.error(key, format!("`{key}` must be at least 1ms"));
        return None;
    }
    Some(duration)
}
