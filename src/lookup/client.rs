//! From what the operator typed to a client.
//!
//! An address, an API key, an account's name and a refused request's id each name a client for certain. Any other text
//! is taken for each key that it might be, such as a token's subject or a header's value. Those *guesses* count only
//! once a bucket, a ban or a refusal is found under them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use ipnet::IpNet;
use serde::Serialize;

use super::Scope;
use crate::api_error::{ApiError, Result};
use crate::bans::Bans;
use crate::broken_rule::BrokenRule;
use crate::limit::RefusedRequest;
use crate::message::{CallerFacts, Key, KeySpec, Principal, parse_network};

/// Enough for a token that a limiter counts by.
const MAX_TEXT_LENGTH: usize = 8192;
const DATABASE_TIMEOUT: Duration = Duration::from_secs(5);

/// What the text turned out to be.
#[derive(Clone, Copy, Default, PartialEq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum MatchedBy {
    Address,
    Network,
    ApiKey,
    Name,
    RequestId,
    /// The value of a header, query, cookie, variable or claim, or a key as it is shown.
    Key,
    #[default]
    Nobody,
}

#[derive(Default)]
pub struct Client {
    pub matched_by: MatchedBy,
    /// Keys, or parts of keys, that are this client's. The most telling is first.
    pub keys: IndexSet<Key>,
    pub guesses: IndexSet<Key>,
    /// The guesses that nothing was found under.
    pub doubted: Vec<Key>,
    /// The addresses that were typed.
    pub network: Option<IpNet>,
    /// What follows from the text alone.
    pub facts: CallerFacts,
    /// Its latest refusal under each limiter, address and principal, the latest first.
    pub requests: Vec<RefusedRequest>,
    /// The accounts of the principals among all that, as they are now.
    pub accounts: Vec<Arc<Principal>>,
    /// The names of those that come from a list in the configuration.
    listed: IndexSet<String>,
    /// Why the key that was typed, or every key of the consumer that was named, does not authenticate.
    pub key_problem: Option<&'static str>,
    /// The consumers could not be read.
    pub lacks_database: bool,
}

impl Client {
    pub async fn identify(text: &str, field: &'static str, scope: &Scope<'_>) -> Result<Self> {
        check_length(text, field)?;
        let mut client = Self::default();
        if let Some(network) = parse_network(text) {
            client.take_network(text, network);
        } else if let Some(holder) = client.holder_of(text, scope).await {
            client.take_principal(MatchedBy::ApiKey, holder);
            client.guesses.insert(KeySpec::fingerprint(text));
        } else if let Some(account) = client.account_named(text, scope).await {
            let is_disabled = scope.runtime.consumers.is_disabled(&account.name);
            let is_disabled = client.ask(scope, is_disabled).await == Some(true);
            client.key_problem = is_disabled.then_some("consumer_disabled");
            client.take_principal(MatchedBy::Name, account);
        } else if !client.take_request_id(text, scope).await {
            client.guess(text, scope);
        }
        if client.matched_by != MatchedBy::RequestId {
            client.find_requests(scope).await;
        }
        client.find_accounts(scope).await;
        Ok(client)
    }

    fn take_network(&mut self, text: &str, network: IpNet) {
        let key = Bans::key_for(text);
        self.matched_by = MatchedBy::Network;
        self.network = Some(network);
        if key == KeySpec::of_address(network.addr()) {
            self.matched_by = MatchedBy::Address;
            self.facts = CallerFacts::of_address(network.addr());
        }
        self.keys.insert(key);
    }

    fn take_principal(&mut self, matched_by: MatchedBy, principal: Arc<Principal>) {
        self.matched_by = matched_by;
        self.keys.extend(KeySpec::of_principal(&principal.name));
        self.facts = CallerFacts::of_principal(principal.clone());
        self.facts.is_listed = self.is_listed(&principal);
        self.accounts.push(principal);
    }

    pub fn is_listed(&self, account: &Principal) -> bool {
        self.listed.contains(&account.name)
    }

    async fn take_request_id(&mut self, id: &str, scope: &Scope<'_>) -> bool {
        let protection = &scope.runtime.protection;
        let redis = protection.limits.redis.as_deref();
        self.requests = protection.recent.with_id(id, redis).await;
        let Some(latest) = self.requests.first() else {
            return false;
        };
        self.matched_by = MatchedBy::RequestId;
        // Its address may be that of many, so it stands for the client only if nothing else does.
        let own_keys = latest.caller.own_keys();
        self.keys.extend(own_keys.into_iter().next());
        true
    }

    fn guess(&mut self, text: &str, scope: &Scope<'_>) {
        self.guesses.insert(KeySpec::shown(text));
        self.guesses.insert(KeySpec::fingerprint(text));
        self.guesses.extend(KeySpec::of_principal(text));
        for limiter in scope.table.limiters.all() {
            let meanings = limiter.key.meanings(text).into_iter();
            self.guesses
                .extend(meanings.filter(|key| limiter.key.can_give(key)));
        }
    }

    async fn holder_of(&mut self, key: &str, scope: &Scope<'_>) -> Option<Arc<Principal>> {
        if let Some(listed) = scope.table.key_holder(key) {
            self.listed.insert(listed.name.clone());
            return Some(listed);
        }
        let consumers = &scope.runtime.consumers;
        let holder = self.ask(scope, consumers.principal_with_key(key)).await;
        // Keys go on working without the database, so a leaked one must still be found.
        if self.lacks_database {
            return consumers.remembered_with_key(key);
        }
        let holder = holder?;
        self.key_problem = self.ask(scope, consumers.why_refused(key)).await;
        Some(holder)
    }

    /// A consumer comes first, since a route with a list of its own looks the name up in that again.
    async fn account_named(&mut self, text: &str, scope: &Scope<'_>) -> Option<Arc<Principal>> {
        let name = text.strip_prefix("principal:").unwrap_or(text);
        // PostgreSQL fails on a NUL, and no name has one.
        if name.contains(char::is_control) {
            return None;
        }
        let consumers = &scope.runtime.consumers;
        let mut consumer = self.ask(scope, consumers.principal_named(name)).await;
        if self.lacks_database {
            consumer = consumers.remembered_named(name);
        }
        if consumer.is_some() {
            return consumer;
        }
        let listed = scope.table.account_named(name)?;
        self.listed.insert(listed.name.clone());
        Some(listed)
    }

    /// Asks about consumers, if a route takes their keys and the database has not just failed.
    async fn ask<T, E>(
        &mut self,
        scope: &Scope<'_>,
        question: impl Future<Output = std::result::Result<Option<T>, E>>,
    ) -> Option<T> {
        if self.lacks_database || !scope.table.takes_consumer_keys {
            return None;
        }
        let answer = tokio::time::timeout(DATABASE_TIMEOUT, question).await;
        let answer = answer.ok().and_then(|answer| answer.ok());
        self.lacks_database = answer.is_none();
        answer?
    }

    async fn find_requests(&mut self, scope: &Scope<'_>) {
        let protection = &scope.runtime.protection;
        let redis = protection.limits.redis.as_deref();
        let keys: Vec<_> = self.keys.union(&self.guesses).cloned().collect();
        self.requests = protection.recent.of_keys(&keys, redis).await;
    }

    /// A plan may have changed since a request was refused.
    async fn find_accounts(&mut self, scope: &Scope<'_>) {
        let callers = self.requests.iter().map(|request| &request.caller);
        let keys: IndexSet<_> = callers
            .filter_map(|caller| caller.facts.principal_key())
            .collect();
        for key in keys {
            if self.account_of(&key).is_none() {
                let account = self.account_named(&key, scope).await;
                self.accounts.extend(account);
            }
        }
    }

    pub fn account_of(&self, key: &Key) -> Option<&Arc<Principal>> {
        self.accounts
            .iter()
            .find(|account| KeySpec::of_principal(&account.name).as_ref() == Some(key))
    }

    pub fn has_guesses(&self) -> bool {
        !self.guesses.is_empty()
    }

    /// Whether the key, or a part of it, is this client's or is guessed to be.
    pub fn owns(&self, key: &str) -> bool {
        let is_own = |piece: &str| {
            let is_inside = |network: IpNet| {
                self.matched_by == MatchedBy::Network
                    && parse_network(piece).is_some_and(|part| overlap(network, part))
            };
            self.keys.contains(piece)
                || self.guesses.contains(piece)
                || self.network.is_some_and(is_inside)
        };
        is_own(key) || key.split(',').any(is_own)
    }

    /// Where it was refused.
    pub fn addresses(&self) -> IndexSet<IpAddr> {
        let requests = self.requests.iter();
        requests
            .filter_map(|request| request.caller.facts.address)
            .collect()
    }
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// What is inside text that was copied with its quotes, its header's name or `Bearer`. It takes off one of those.
pub fn unwrap_pasted(text: &str) -> Option<&str> {
    let quoted = |mark: char| text.strip_prefix(mark)?.strip_suffix(mark);
    let after_label = || {
        let (label, rest) = text.split_once(' ')?;
        let is_header = |name: &str| name.parse::<http::HeaderName>().is_ok();
        let is_label =
            label.eq_ignore_ascii_case("bearer") || label.strip_suffix(':').is_some_and(is_header);
        is_label.then_some(rest)
    };
    let inside = quoted('"').or_else(|| quoted('\'')).or_else(after_label)?;
    Some(inside.trim()).filter(|inside| !inside.is_empty())
}

fn check_length(text: &str, field: &'static str) -> Result<()> {
    if text.is_empty() {
        let message =
            format!("`{field}` is blank; give an address, an API key, a name or a request id");
        return Err(ApiError::bad_request(message).breaking(BrokenRule::new(field, "blank_client")));
    }
    ApiError::check_length(field, text, MAX_TEXT_LENGTH)
}

/// For text that names nobody.
pub fn refuse_mistyped_network(text: &str, field: &'static str) -> Result<()> {
    if !looks_like_network(text) {
        return Ok(());
    }
    let message = format!(
        "`{field}` is not an address or a network; write one, with no port, as 203.0.113.7, 203.0.113.0/24 or 2001:db8::/48"
    );
    Err(ApiError::bad_request(message).breaking(BrokenRule::new(field, "bad_network")))
}

fn looks_like_network(text: &str) -> bool {
    let text = text.split_once("://").map_or(text, |(_, rest)| rest);
    let is_made_of = |others: &str, is_digit: fn(&char) -> bool| {
        text.chars()
            .all(|each| is_digit(&each) || each.is_whitespace() || others.contains(each))
    };
    let dots = text.matches(['.', '。']).count();
    let is_like_ipv4 = text.starts_with(|first: char| first.is_ascii_digit())
        && (dots >= 2 || (dots == 1 && text.contains(['*', '/'])))
        && is_made_of(".。*xX/\\:,，;-_", char::is_ascii_digit);
    // Six pairs of digits are more likely a device's address.
    let is_mac = text.len() == 17 && text.split(':').all(|pair| pair.len() == 2);
    let is_like_ipv6 = text.matches(':').count() >= 2
        && !is_mac
        && is_made_of(".*x/:,;-[]", char::is_ascii_hexdigit);
    is_like_ipv4 || is_like_ipv6
}
