//! `RequestRateLimiter`: a token bucket with Spring's arguments and headers.

use std::num::NonZeroU32;
use std::sync::Arc;

use http::StatusCode;

use super::args::LimitReader;
use super::cost::Cost;
use super::draft::{Draft, LimitContext};
use super::rule::Absent;
use super::spring_context::bean_name;
use crate::config::{Rate, Section, Shortcut};

use crate::filter::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::limit::algorithm::TokenBucket;

pub const REQUEST_RATE_LIMITER: FilterFactory = FilterFactory {
    name: "RequestRateLimiter",
    summary: "[Spring's limiter](limits.md#requestratelimiter).",
    example: "{name: RequestRateLimiter, args: {redis-rate-limiter: {replenishRate: 10, burstCapacity: 20}}}",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[]),
    build,
};

const READER: LimitReader = LimitReader {
    inherited: &[
        "redis-rate-limiter.replenishRate",
        "redis-rate-limiter.burstCapacity",
    ],
    read: |args| {
        let bucket = args.section("redis-rate-limiter");
        let rate = bucket.required::<NonZeroU32>("replenishRate");
        let burst = bucket.or("burstCapacity", 1_u32);
        bucket.optional::<NonZeroU32>("requestedTokens");
        Some(Arc::new(TokenBucket::new(
            Rate::per_second(rate?.get().into()),
            burst.into(),
        )))
    },
};

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let limits = context.load_state::<LimitContext>();
    let spring = &limits.spring;
    let key = spring
        .key(args)
        .inspect(|key| context.check_variables(key.variables(), args, "key-resolver"));
    let draft = Draft::read_with_key(
        &READER,
        key.map(|key| context.resolve_client(key)),
        args,
        context,
    );
    if let Some(bean) = args
        .optional::<String>("rate-limiter")
        .filter(|bean| bean_name(bean) != "redisRateLimiter")
    {
        args.error("rate-limiter", format!("`{bean}` is a Java bean"))
            .hint("remove it, and state the limit under `redis-rate-limiter`");
    }
    args.optional::<bool>("throw-on-limit");
    let refusal = Absent::Refuse(args.or("empty-key-status", spring.empty_key_status));
    let absent = if args.or("deny-empty-key", spring.deny_empty_key) {
        refusal
    } else {
        Absent::Pass
    };
    let status = args.or("status-code", StatusCode::TOO_MANY_REQUESTS);
    let cost = args
        .section("redis-rate-limiter")
        .lenient()
        .or("requestedTokens", 1);
    let mut draft = draft?.costing(Cost::Implied(cost), args, "redis-rate-limiter");
    draft.absent = absent;
    draft.status = status;
    draft.spring_headers = spring.headers.clone();
    Some(BuiltFilter::limiter(draft, None))
}
