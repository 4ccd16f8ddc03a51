//! What a file says for all of its `RequestRateLimiter`s.

use std::collections::BTreeMap;

use http::StatusCode;

use super::spring_headers::SpringHeaders;
use crate::config::Section;
use crate::message::KeySpec;

pub struct SpringContext {
    resolvers: BTreeMap<String, Option<KeySpec>>,
    pub deny_empty_key: bool,
    pub empty_key_status: StatusCode,
    pub headers: Option<SpringHeaders>,
}

impl SpringContext {
    pub fn read(root: &Section, gateway: &Section) -> Self {
        let resolvers = root.section("key-resolvers");
        let names = gateway.section("redis-rate-limiter");
        let globals = gateway
            .section("filter")
            .lenient()
            .section("request-rate-limiter")
            .owned();

        Self {
            resolvers: resolvers
                .named()
                .into_iter()
                .map(|(bean, node)| (bean.to_owned(), resolvers.convert(bean, node)))
                .collect(),
            deny_empty_key: globals.or("deny-empty-key", true),
            empty_key_status: globals.or("empty-key-status-code", StatusCode::FORBIDDEN),
            headers: SpringHeaders::read(&names),
        }
    }

    /// The key that stands for the `key-resolver` bean. Spring uses an application's only bean without being told.
    pub fn key(&self, args: &Section) -> Option<KeySpec> {
        let Some(reference) = args.optional::<String>("key-resolver") else {
            let is_implied = self.resolvers.len() == 1 && !args.has("key");
            if !is_implied {
                return None;
            }
            return self.resolvers.values().next()?.clone();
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

pub fn bean_name(reference: &str) -> &str {
    reference
        .trim()
        .trim_start_matches(['#', '{', '@', ' '])
        .trim_end_matches(['}', ' '])
}
