//! What the operator is told of a client.

use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{DEFAULT_SPAN, Lookup, MatchedBy};
use crate::bans::Ban;
use crate::filter::limit::{Evidence, LimitState, PlacedLimiter, Selection};
use crate::limit::{Refusals, RefusedRequest};
use crate::message::{CallerFacts, Key, KeySpec};
use crate::protection::Protection;

const MAX_LISTED: usize = 500;
const MINUTE: Duration = Duration::from_mins(1);
const HOURS_KEPT: u32 = 24;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClientReport {
    pub matched_by: MatchedBy,
    /// What it is counted as. The first is the one that a ban takes.
    #[schema(value_type = Vec<String>)]
    keys: Vec<Key>,
    /// Why its key does not authenticate: `key_expired`, `key_revoked` or `consumer_disabled`.
    key_problem: Option<&'static str>,
    /// Whether one of these limits or bans refuses it now.
    pub refused: bool,
    /// Those that refuse come first, its own before those that all share, and then those that it has used.
    pub limits: Vec<LimitState>,
    /// How many more there are than the 500 that are listed.
    more_limits: usize,
    /// Limiters that count by something that is not known of this client.
    unread_limiters: Vec<UnreadLimiter>,
    /// At most 500.
    bans: Vec<ListedBan>,
    /// By minute, the oldest first.
    pub refusals: Vec<Refusals>,
    /// Its latest refused request for each limiter, address and principal.
    requests: Vec<ListedRequest>,
    /// What could not be asked, so that the rest may be incomplete.
    missing: Vec<Missing>,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Missing {
    Redis,
    Database,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct UnreadLimiter {
    id: String,
    /// Its `key`, such as `header:x-tenant`.
    counts_by: String,
}

#[derive(Serialize, ToSchema)]
pub struct ListedBan {
    #[serde(flatten)]
    pub ban: Ban,
    /// Null for a ban whose gateway did not say.
    since: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
struct ListedRequest {
    id: String,
    time: Timestamp,
    route: Option<String>,
    reason: String,
    limiter: Option<String>,
    #[schema(value_type = Option<String>)]
    address: Option<IpAddr>,
    /// As a key, such as `principal:ann`.
    principal: Option<String>,
}

impl ListedBan {
    pub fn new(ban: Ban, protection: &Protection) -> Self {
        Self {
            since: protection.fleet.banned_at(&ban),
            ban,
        }
    }
}

impl ListedRequest {
    fn new(request: &RefusedRequest) -> Self {
        let caller = &request.caller;
        Self {
            id: request.id.to_string(),
            time: request.time,
            route: caller.route.as_ref().map(CompactString::to_string),
            reason: caller.reason.to_string(),
            limiter: caller.limiter.as_ref().map(CompactString::to_string),
            address: caller.facts.address,
            principal: caller.facts.principal_key().map(Into::into),
        }
    }
}

impl Lookup<'_> {
    /// Reads everything anew, and changes nothing.
    pub async fn report(&self) -> ClientReport {
        let found = self.search().await;
        let mut limits = found.limits;
        let bans = self.listed_bans(&limits);
        let refusals = self.refusals(&limits).await;
        for limit in &mut limits {
            self.date(limit, &refusals);
        }
        // A bucket that all share may be on a route that this client never calls.
        limits.sort_by_key(|limit| {
            let refuses_all = limit.refuses() && limit.shared;
            (!limit.refuses(), refuses_all, !limit.is_in_use())
        });
        let more_limits = limits.len().saturating_sub(MAX_LISTED);
        limits.truncate(MAX_LISTED);

        ClientReport {
            matched_by: self.client.matched_by,
            keys: self.client.keys.iter().cloned().collect(),
            key_problem: self.client.key_problem,
            refused: !bans.is_empty() || limits.iter().any(LimitState::refuses),
            missing: self.missing(&limits),
            limits,
            more_limits,
            unread_limiters: list_unread(&found.unread),
            bans,
            refusals,
            requests: self
                .client
                .requests
                .iter()
                .map(ListedRequest::new)
                .collect(),
        }
    }

    /// Without those that refuse nobody, as when their limiter is gone.
    pub fn listed_bans(&self, limits: &[LimitState]) -> Vec<ListedBan> {
        let protection = &self.scope.runtime.protection;
        let bans = self.bans(limits).into_iter();
        let bans = bans
            .filter(|ban| self.is_enforced(&ban.key, ban.limiter.as_deref()))
            .take(MAX_LISTED);
        bans.map(|ban| ListedBan::new(ban, protection)).collect()
    }

    /// One for each limiter in order: the bucket that refuses, or else the most used. Text that a limiter could count,
    /// as a header's value or a key as it is shown, gets its bucket even if it has never been sent.
    pub async fn bucket_by_limiter(&self, report: &ClientReport, text: &str) -> Vec<LimitState> {
        let mut buckets = Vec::new();
        for limiter in self.scope.limiters() {
            let id = limiter.id();
            let own = report.limits.iter().filter(|limit| limit.id == id);
            match own.min_by_key(|limit| (!limit.refuses(), limit.remaining)) {
                Some(limit) => buckets.push(limit.clone()),
                None => buckets.extend(self.unused_bucket(limiter, text).await),
            }
        }
        buckets
    }

    async fn unused_bucket(&self, limiter: &PlacedLimiter, text: &str) -> Option<LimitState> {
        // Behind an authentication filter, other text is no client at all.
        let is_meant = |key: &&Key| *key == text || !limiter.counts_principals();
        let keys = self.client.keys.iter().chain(&self.client.doubted);
        let key = keys
            .filter(|key| limiter.key.can_give(key))
            .find(is_meant)?;
        let mut selection = Selection::default();
        let facts = CallerFacts::default();
        selection.add(limiter, key.clone(), &facts, Evidence::Certain);
        selection.read(&self.scope.runtime.protection).await.pop()
    }

    fn missing(&self, limits: &[LimitState]) -> Vec<Missing> {
        let redis = &self.scope.runtime.protection.limits.redis;
        let lacks_redis = !self.history.is_complete
            || redis.as_ref().is_some_and(|redis| !redis.is_up())
            || !limits.iter().all(LimitState::is_known);
        let mut missing = Vec::new();
        missing.extend(lacks_redis.then_some(Missing::Redis));
        missing.extend(self.client.lacks_database.then_some(Missing::Database));
        missing
    }

    async fn refusals(&self, limits: &[LimitState]) -> Vec<Refusals> {
        let is_in_scope = |name: &str| {
            self.scope.route.is_none_or(|route| route == name)
                || self.scope.limiters().any(|limiter| limiter.name == name)
        };
        let is_own = |row: &Refusals| {
            let is_of_limit =
                |limit: &LimitState| limit.key == row.key && limit.limiter == row.limiter;
            // The refusals of a bucket that all share are not this client's, unless that bucket is what was asked for.
            let is_its_bucket = !KeySpec::is_everyones(&row.key) && limits.iter().any(is_of_limit);
            (is_its_bucket || self.client.owns(&row.key)) && is_in_scope(&row.limiter)
        };
        let mut rows = self.history.rows.clone();
        rows.retain(is_own);
        if self.scope.span.is_some() || rows.is_empty() {
            return rows;
        }
        let mut start = self.history.start;
        for _ in 1..HOURS_KEPT {
            let hour = start - DEFAULT_SPAN..=start - MINUTE;
            start = *hour.start();
            let mut earlier = self.scope.runtime.protection.refusals(hour).await.rows;
            earlier.retain(is_own);
            if earlier.is_empty() {
                break;
            }
            rows.splice(0..0, earlier);
        }
        rows
    }

    /// Says since when a limit refuses: from the first of its latest run of refusals. A pause does not end the run if it
    /// is shorter than the limit's present wait, since the client could not have got through in it.
    fn date(&self, limit: &mut LimitState, refusals: &[Refusals]) {
        if !limit.refuses() {
            return;
        }
        let is_of_limit = |name: &str, label: &str, key: &Key| {
            *key == limit.key && limit.rule.has_label(name, label)
        };
        let rows = refusals.iter();
        let mut times: Vec<_> = rows
            .filter(|row| is_of_limit(&row.limiter, &row.limit, &row.key))
            .map(|row| row.minute)
            .collect();
        for request in &self.client.requests {
            let caller = &request.caller;
            if let (Some(name), Some(label), Some(key)) =
                (&caller.limiter, &caller.limit, &caller.key)
                && is_of_limit(name, label, key)
            {
                times.push(request.time);
            }
        }
        times.sort_unstable();
        let longest_pause = 2 * MINUTE + Duration::from_secs(limit.reset_seconds.unwrap_or(0));
        let mut since = Timestamp::now();
        for time in times.into_iter().rev() {
            if time + longest_pause < since {
                break;
            }
            since = time;
            limit.since = Some(time);
        }
    }
}

fn list_unread(limiters: &[&PlacedLimiter]) -> Vec<UnreadLimiter> {
    let by_id: IndexMap<_, _> = limiters
        .iter()
        .map(|limiter| (limiter.id(), limiter.key.to_string()))
        .collect();
    let listed = by_id.into_iter().take(MAX_LISTED);
    listed
        .map(|(id, counts_by)| UnreadLimiter { id, counts_by })
        .collect()
}
