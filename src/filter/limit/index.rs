//! Every limiter of a route table, for those who ask what applies to a caller.

use std::sync::{Arc, OnceLock};

use compact_str::CompactString;

use super::{LimitState, Rule, Selection};
use crate::auth::Accounts;
use crate::message::{CallerFacts, Principal};
use crate::protection::Protection;

/// A limiter, and where it stands.
#[derive(Clone)]
pub struct PlacedLimiter {
    pub rule: Arc<Rule>,
    pub route: CompactString,
    pub follows_authentication: bool,
    pub callers: KnownCallers,
}

/// Whom a route's `ApiKey` and `BasicAuth` filters let in.
#[derive(Clone, Default)]
pub struct KnownCallers {
    pub lists: Vec<Arc<Accounts>>,
    pub has_consumers: bool,
}

impl std::ops::Deref for PlacedLimiter {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.rule
    }
}

impl PlacedLimiter {
    pub fn counts_principals(&self) -> bool {
        self.follows_authentication && self.key.prefers_principal()
    }

    /// Whether a ban on this key, or on this part of a key, would make it refuse anyone.
    pub fn enforces_ban_on(&self, key: &str) -> bool {
        !self.dry_run && self.key.can_include(key)
    }
}

pub struct Limiters {
    /// Set once the routes are built, some of which hold this.
    all: OnceLock<Vec<PlacedLimiter>>,
    protection: Arc<Protection>,
}

impl Limiters {
    pub fn new(protection: Arc<Protection>) -> Self {
        Self {
            all: OnceLock::new(),
            protection,
        }
    }

    pub fn fill<'a>(&self, limiters: impl Iterator<Item = &'a PlacedLimiter>) {
        self.all.get_or_init(|| limiters.cloned().collect());
    }

    pub fn all(&self) -> &[PlacedLimiter] {
        self.all.get().map_or(&[], Vec::as_slice)
    }

    /// The limits and quotas that count a principal or one of its claims, with what is left. It changes nothing.
    pub async fn of_principal(&self, principal: Arc<Principal>) -> Vec<LimitState> {
        let facts = CallerFacts::of_principal(principal);
        let mut selection = Selection::default();
        for limiter in self.all() {
            if !limiter.key.is_shared_by_all() {
                selection.add_caller(limiter, &facts);
            }
        }
        selection.read(&self.protection).await
    }
}
