//! The limiters. They differ in their algorithm, and share keys, headers, overrides and the rest.
//!
//! ```yaml
//! - TokenBucket=100/s, 200, header:X-Api-Key
//! - name: Quota
//!   args: {limit: 1000, period: day, key: header:X-Api-Key, overrides: {partner-key: unlimited}}
//! ```
//!
//! This file has the filters' names. `algorithms`, `args`, `overrides` and the `spring` files read their arguments
//! into a [`Draft`], which becomes a [`Rule`] once it has its name. A `Rule` finds a request's bucket, in one of its
//! `tier`s, and acts on the decision. A `stack` runs the rules that stand next to each other on a route.
//! `plans` has the counts that overrides share, and `cost` the costs that a response tells.
//!
//! The rest only reads. `index` lists a table's limiters, a `selection` of their buckets is read by `inspect` into a
//! `state` each, and `preview` does that for Explain.

mod algorithms;
mod args;
mod cost;
mod draft;
mod index;
mod inspect;
mod overrides;
mod plans;
mod preview;
mod rule;
mod selection;
mod spring;
mod spring_context;
mod spring_headers;
mod stack;
mod state;
mod tier;

pub use algorithms::BUCKET;
pub use draft::{Draft, LimitContext, name_drafts};
pub use index::{KnownCallers, Limiters, PlacedLimiter};
pub use plans::{KnownPlans, PlanNames};
pub use preview::Preview;
pub use rule::{Condition, Rule};
pub use selection::{Evidence, Selection};
pub use spring::REQUEST_RATE_LIMITER;
pub use stack::enforcing;
pub use state::LimitState;
pub use tier::label;

use self::algorithms::{PERIOD, PERMITS, QUEUE, SLOTS, WINDOW};
use self::args::LimitReader;
use self::cost::Cost;
use super::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::config::{Section, Shortcut};

pub const TOKEN_BUCKET: FilterFactory = FilterFactory {
    name: "TokenBucket",
    summary: "[Limits](limits.md) to a rate, with bursts. Its [`cost`](cost.md) is a number, or comes from the response.",
    example: "TokenBucket=100/s, 200, ip",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["rate", "burst", "key"]),
    build: |args, context| build_with_cost(&BUCKET, args, context),
};

pub const RATE_LIMIT: FilterFactory = FilterFactory {
    name: "RateLimit",
    summary: "A [token bucket](limits.md) of `permits` for each `timeout` milliseconds.",
    example: "RateLimit=100, 1000",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["permits", "timeout", "key"]),
    build: |args, context| build(&PERMITS, args, context),
};

pub const LEAKY_BUCKET: FilterFactory = FilterFactory {
    name: "LeakyBucket",
    summary: "[Paces](limits.md) requests evenly.",
    example: "LeakyBucket=10/s, 50",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["rate", "capacity", "key"]),
    build: |args, context| build(&QUEUE, args, context),
};

pub const SLIDING_WINDOW: FilterFactory = FilterFactory {
    name: "SlidingWindow",
    summary: "[Limits](limits.md) the requests in any window. Its [`cost`](cost.md) is a number, or comes from the response.",
    example: "SlidingWindow=100, 1m",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["limit", "window", "key"]),
    build: |args, context| build_with_cost(&WINDOW, args, context),
};

pub const QUOTA: FilterFactory = FilterFactory {
    name: "Quota",
    summary: "[Limits](limits.md) the requests in a calendar period. Its [`cost`](cost.md) is a number, or comes from the response.",
    example: "Quota=10000, day",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["limit", "period", "key"]),
    build: |args, context| build_with_cost(&PERIOD, args, context),
};

pub const CONCURRENCY_LIMIT: FilterFactory = FilterFactory {
    name: "ConcurrencyLimit",
    summary: "[Limits](limits.md) the requests in flight.",
    example: "ConcurrencyLimit=20",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["max", "key"]),
    build: |args, context| build(&SLOTS, args, context),
};

fn build_with_cost(
    reader: &LimitReader,
    args: &Section,
    context: &BuildContext,
) -> Option<BuiltFilter> {
    let draft = Draft::read(reader, args, context);
    let cost = Cost::read(args);
    Some(BuiltFilter::limiter(
        draft?.costing(cost, args, "cost"),
        None,
    ))
}

fn build(reader: &LimitReader, args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let draft = Draft::read(reader, args, context)?;
    Some(BuiltFilter::limiter(draft, None))
}
