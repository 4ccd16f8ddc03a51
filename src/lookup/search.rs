//! From a client to its buckets, bans and refusals.

use ahash::AHashSet;
use indexmap::IndexSet;

use super::client::overlap;
use super::{Lookup, MatchedBy};
use crate::bans::Ban;
use crate::filter::limit::{Evidence, LimitState, PlacedLimiter, Selection};
use crate::limit::RefusedRequest;
use crate::message::{CallerFacts, Key, KeySpec, parse_network};

pub struct Found<'a> {
    pub limits: Vec<LimitState>,
    /// They count by something that is not known of the client.
    pub unread: Vec<&'a PlacedLimiter>,
}

impl<'a> Lookup<'a> {
    /// Keeps the guesses that something is found under, and learns from them what the client sends.
    pub(super) async fn confirm_guesses(&mut self) {
        if !self.client.has_guesses() {
            return;
        }
        let found = self.search().await;
        let in_use = found.limits.iter().filter(|limit| limit.is_in_use());
        let mut seen = IndexSet::<Key>::new();
        let mut facts = self.client.facts.clone();
        for limit in in_use {
            seen.insert(limit.key.clone());
            facts.learn(&limit.rule.key, &limit.key, |part| self.client.owns(part));
        }
        seen.extend(self.bans(&[]).into_iter().map(|ban| ban.key));
        for request in &self.client.requests {
            seen.extend(request.caller.own_keys());
        }
        let refused = self.history.rows.iter().map(|row| &row.key);
        seen.extend(refused.filter(|key| self.client.owns(key)).cloned());
        // These are nobody's secret, and need not have been used.
        let of_everyone = found.limits.iter().filter(|limit| limit.key == "route");
        seen.extend(of_everyone.map(|limit| limit.key.clone()));

        let client = &mut self.client;
        client.facts = facts;
        let is_seen = |guess: &Key| {
            let has_it = |key: &Key| key == guess || key.split(',').any(|part| part == guess);
            seen.iter().any(has_it)
        };
        let guesses = std::mem::take(&mut client.guesses);
        let (confirmed, doubted): (Vec<_>, Vec<_>) = guesses.into_iter().partition(is_seen);
        client.keys.extend(confirmed);
        client.doubted = doubted;
        if client.matched_by == MatchedBy::Nobody
            && let Some(first) = client.keys.first()
        {
            let is_name = first.starts_with("principal:") && !first.contains(',');
            client.matched_by = if is_name {
                MatchedBy::Name
            } else {
                MatchedBy::Key
            };
        }
    }

    pub(super) async fn search(&self) -> Found<'a> {
        let client = &self.client;
        let mut selection = Selection::default();
        let mut unread = Vec::new();
        let mut open_ended = Vec::new();
        if client.matched_by == MatchedBy::Nobody && !client.has_guesses() {
            let limits = Vec::new();
            return Found { limits, unread };
        }
        for limiter in self.scope.limiters() {
            let mut is_settled = selection.add_caller(limiter, &client.facts);
            if !is_settled {
                open_ended.push(limiter);
            }
            for request in &client.requests {
                is_settled |= self.select_request(&mut selection, limiter, request);
            }
            for key in client.keys.union(&client.guesses) {
                if limiter.key.can_give(key) {
                    selection.add(limiter, key.clone(), &client.facts, Evidence::IfUsed);
                }
            }
            if !is_settled {
                unread.push(limiter);
            }
        }
        self.select_refused(&mut selection);
        self.select_in_memory(&mut selection, &open_ended);

        let limits = selection.read(&self.scope.runtime.protection).await;
        let read: AHashSet<_> = limits.iter().map(|limit| limit.id.as_str()).collect();
        unread.retain(|limiter| !read.contains(limiter.id().as_str()));
        Found { limits, unread }
    }

    /// Returns whether the request settles which bucket the client has in this limiter.
    fn select_request(
        &self,
        selection: &mut Selection<'a>,
        limiter: &'a PlacedLimiter,
        request: &RefusedRequest,
    ) -> bool {
        let caller = &request.caller;
        let mut facts = if caller.route.as_ref() == Some(&limiter.route) {
            caller.facts.clone()
        } else {
            caller.facts.on_another_route()
        };
        let account = facts
            .principal_key()
            .and_then(|key| self.client.account_of(&key));
        facts.principal = account.cloned();
        facts.is_listed = account.is_some_and(|account| self.client.is_listed(account));
        if let (Some(name), Some(limit), Some(key)) = (&caller.limiter, &caller.limit, &caller.key)
            && limiter.has_label(name, limit)
        {
            let evidence = Evidence::Refused(limit.clone());
            selection.add(limiter, key.clone(), &facts, evidence);
        }
        selection.add_caller(limiter, &facts)
    }

    fn select_refused(&self, selection: &mut Selection<'a>) {
        let own = self.history.rows.iter().rev();
        let own = own.filter(|row| self.client.owns(&row.key));
        let labels: IndexSet<_> = own
            .map(|row| (&row.limiter, &row.limit, &row.key))
            .collect();
        for limiter in self.scope.limiters() {
            for &(name, limit, key) in &labels {
                if limiter.has_label(name, limit) {
                    let evidence = Evidence::Refused(limit.clone());
                    selection.add(limiter, key.clone(), &self.client.facts, evidence);
                }
            }
        }
    }

    /// A key of several parts cannot be worked out from one of them, nor the keys in a network from the network.
    fn select_in_memory(&self, selection: &mut Selection<'a>, unsettled: &[&'a PlacedLimiter]) {
        let is_network = self.client.matched_by == MatchedBy::Network;
        if !unsettled
            .iter()
            .any(|limiter| is_network || limiter.key.is_combined())
        {
            return;
        }
        let limits = &self.scope.runtime.protection.limits;
        for bucket in limits.buckets_where(|key| self.client.owns(key)) {
            for limiter in unsettled.iter().filter(|limiter| limiter.keeps(&bucket)) {
                let facts = CallerFacts::default();
                selection.add(limiter, bucket.key.clone(), &facts, Evidence::IfUsed);
            }
        }
    }

    /// The bans on the client's own keys, on those of its `limits`, and on the networks that it is in.
    pub(super) fn bans(&self, limits: &[LimitState]) -> Vec<Ban> {
        let client = &self.client;
        let mut networks: Vec<_> = client.addresses().into_iter().map(Into::into).collect();
        networks.extend(client.network);
        let mut keys: AHashSet<Key> = AHashSet::new();
        for request in &client.requests {
            keys.extend(request.caller.own_keys());
        }
        let applies = |ban: &Ban| {
            let covers = |banned| networks.iter().any(|own| overlap(banned, *own));
            let is_of_limit = |limit: &LimitState| {
                limit.key == ban.key
                    && ban
                        .limiter
                        .as_ref()
                        .is_none_or(|name| *name == limit.limiter)
            };
            client.owns(&ban.key)
                || (keys.contains(&ban.key) && !KeySpec::is_everyones(&ban.key))
                || parse_network(&ban.key).is_some_and(covers)
                || limits.iter().any(is_of_limit)
        };
        self.scope.runtime.protection.bans.list_where(applies)
    }
}
