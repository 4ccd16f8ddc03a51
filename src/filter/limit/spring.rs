//! `RequestRateLimiter`: a token bucket with Spring's arguments and headers.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use http::{HeaderName, HeaderValue, StatusCode};

use super::rule::Absent;
use super::{Draft, Shape};
use crate::config::{Rate, Section, Shortcut};
use crate::filter::header::Writable;
use crate::filter::{BuildContext, BuiltFilter, FilterFactory, Role};
use crate::limit::algorithm::{Limit, TokenBucket};
use crate::message::KeySpec;

pub const REQUEST_RATE_LIMITER: FilterFactory = FilterFactory {
    name: "RequestRateLimiter",
    summary: "[Spring's limiter](limits.md#requestratelimiter).",
    example: "{name: RequestRateLimiter, args: {redis-rate-limiter: {replenishRate: 10, burstCapacity: 20}}}",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[]),
    build,
};

const SHAPE: Shape = Shape {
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

/// The settings for all of a file's RequestRateLimiters.
pub struct SpringContext {
    resolvers: BTreeMap<String, Option<KeySpec>>,
    deny_empty_key: bool,
    empty_key_status: StatusCode,
    headers: Option<SpringHeaders>,
}

/// The names for the tokens left, the rate, the burst and the cost.
#[derive(Clone)]
pub struct SpringHeaders([HeaderName; 4]);

impl SpringContext {
    pub fn read(root: &Section, gateway: &Section) -> Self {
        let resolvers = root.section("key-resolvers");
        let names = gateway.section("redis-rate-limiter");
        let globals = gateway
            .section("filter")
            .lenient()
            .section("request-rate-limiter")
            .owned();
        let name = |key, default| names.or(key, Writable(HeaderName::from_static(default))).0;
        let headers = SpringHeaders([
            name("remaining-header", "x-ratelimit-remaining"),
            name("replenish-rate-header", "x-ratelimit-replenish-rate"),
            name("burst-capacity-header", "x-ratelimit-burst-capacity"),
            name("requested-tokens-header", "x-ratelimit-requested-tokens"),
        ]);
        Self {
            resolvers: resolvers
                .named()
                .into_iter()
                .map(|(bean, node)| (bean.to_owned(), resolvers.convert(bean, node)))
                .collect(),
            deny_empty_key: globals.or("deny-empty-key", true),
            empty_key_status: globals.or("empty-key-status-code", StatusCode::FORBIDDEN),
            headers: names.or("include-headers", true).then_some(headers),
        }
    }

    /// The key that stands for the `key-resolver` bean. Spring uses an application's only bean without being told.
    fn key(&self, args: &Section) -> Option<KeySpec> {
        let Some(reference) = args.optional::<String>("key-resolver") else {
            return self
                .resolvers
                .values()
                .next()
                .filter(|_| self.resolvers.len() == 1 && !args.has("key"))?
                .clone();
        };
        let bean = bean_name(&reference);
        if !self.resolvers.contains_key(bean) {
            let hint = format!(
                "add this line at the top level, with the key that the bean returns: key-resolvers: {{{bean}: \"ip\"}}"
            );
            args.error(
                "key-resolver",
                format!("`{bean}` is a Java bean, so its key is not known"),
            )
            .hint(hint);
        }
        self.resolvers.get(bean)?.clone()
    }
}

fn bean_name(reference: &str) -> &str {
    reference
        .trim()
        .trim_start_matches(['#', '{', '@', ' '])
        .trim_end_matches(['}', ' '])
}

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let limits = context.load_state::<super::LimitContext>();
    let spring = &limits.spring;
    let key = spring
        .key(args)
        .inspect(|key| context.check_variables(key.variables(), args, "key-resolver"));
    let draft = Draft::read_with_key(
        &SHAPE,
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
    let mut draft = draft?.costing(cost, args, "redis-rate-limiter");
    (draft.absent, draft.status, draft.spring_headers) = (absent, status, spring.headers.clone());
    Some(BuiltFilter::limiter(draft, None))
}

impl SpringHeaders {
    /// Spring reports -1 tokens when it could not count.
    pub fn write(
        &self,
        headers: &mut Vec<(HeaderName, HeaderValue)>,
        limit: &Limit,
        cost: f64,
        remaining: Option<u64>,
        replace: bool,
    ) {
        if replace || !headers.iter().any(|(name, _)| *name == self.0[0]) {
            let rate = 1e6 / limit.parameters(0.0)[0];
            let values = [
                remaining.map_or(-1.0, |left| left as f64),
                rate,
                limit.capacity(),
                cost,
            ];
            headers.extend(
                self.0
                    .iter()
                    .cloned()
                    .zip(values.map(|value| HeaderValue::from(value.round() as i64))),
            );
        }
    }
}
