//! Which key a ban on a client takes.

use indexmap::IndexSet;

use super::{Lookup, MatchedBy};
use crate::api_error::{ApiError, Result};
use crate::broken_rule::BrokenRule;
use crate::filter::limit::PlacedLimiter;
use crate::message::{Key, KeySpec, parse_network};

const FIELD: &str = "key";

impl Lookup<'_> {
    pub fn matched_by(&self) -> MatchedBy {
        self.client.matched_by
    }

    /// The keys that it was found under, or may have been meant as.
    pub fn all_keys(&self) -> impl Iterator<Item = &Key> {
        self.client.keys.iter().chain(&self.client.doubted)
    }

    /// A key that will in fact be refused, everywhere or by the limiters named `limiter`.
    pub async fn key_to_ban(&self, text: &str, limiter: Option<&str>) -> Result<Key> {
        let key = match self.client.keys.first() {
            Some(key) => key.clone(),
            None => self.unseen_key(text)?,
        };
        if key == "route" || parse_network(&key).is_some_and(|all| all.prefix_len() == 0) {
            let message =
                format!("`{key}` stands for all callers, so a ban on it would shut everybody out");
            return Err(
                ApiError::bad_request(message).breaking(BrokenRule::new(FIELD, "bans_everybody"))
            );
        }
        match limiter {
            Some(name) => self.key_in_limiter(key, name).await,
            None if self.is_enforced(&key, None) => Ok(key),
            None => {
                let message = format!(
                    "no limiter that can refuse counts {key}, so a ban on it would do nothing"
                );
                Err(ApiError::bad_request(message)
                    .breaking(BrokenRule::new(FIELD, "ban_does_nothing")))
            }
        }
    }

    /// Whether a ban on the key, in the limiters with that name or with none everywhere, would refuse anyone.
    pub(super) fn is_enforced(&self, key: &str, name: Option<&str>) -> bool {
        let is_principal = key.starts_with("principal:") && !key.contains(',');
        let is_guarded = || self.scope.table.routes.iter().any(|route| route.is_guarded);
        let is_named = |limiter: &&PlacedLimiter| name.is_none_or(|name| limiter.name == name);
        let mut limiters = self.scope.limiters().filter(is_named);
        (name.is_none() && (parse_network(key).is_some() || (is_principal && is_guarded())))
            || limiters.any(|limiter| limiter.enforces_ban_on(key))
    }

    /// A client can be banned before it has come, by a key that something would count.
    fn unseen_key(&self, text: &str) -> Result<Key> {
        let keys = [KeySpec::shown(text), KeySpec::fingerprint(text)];
        let key = keys.into_iter().find(|key| self.is_enforced(key, None));
        // With the database down it may be a consumer's key, and a ban on its fingerprint would do nothing.
        key.filter(|_| !self.client.lacks_database)
            .ok_or_else(|| self.matches_nobody(FIELD))
    }

    async fn key_in_limiter(&self, key: Key, name: &str) -> Result<Key> {
        let refuse = |rule, message: String| {
            Err(ApiError::bad_request(message).breaking(BrokenRule::new("limiter", rule)))
        };
        let named: Vec<_> = (self.scope.limiters())
            .filter(|limiter| limiter.name == name)
            .collect();
        if named.is_empty() {
            return refuse("unknown_limiter", format!("there is no limiter `{name}`"));
        }
        let counts_it = |limiter: &&PlacedLimiter| {
            let is_principal = key.starts_with("principal:");
            limiter.enforces_ban_on(&key) && limiter.counts_principals() == is_principal
        };
        if named.iter().any(counts_it) {
            return Ok(key);
        }
        let limits = self.search().await.limits.into_iter();
        let own = limits.filter(|limit| limit.limiter == name && !limit.shared);
        let mut keys: IndexSet<_> = own.map(|limit| limit.key).collect();
        match keys.pop() {
            Some(only) if keys.is_empty() && self.is_enforced(&only, Some(name)) => Ok(only),
            _ => refuse(
                "not_counted",
                format!(
                    "the limiter `{name}` does not count this client under one key of its own; leave `limiter` out, or give a key that it counts"
                ),
            ),
        }
    }
}
