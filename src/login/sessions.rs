//! Starts, finds and ends sessions.
//!
//! A logout token has no cookie to find a session by. So each session is also listed under its user, and under the
//! provider's session that it came from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{Generation, SessionCache};
use super::claims::{self, Claims, LogoutScope};
use super::client::Client;
use super::grant::Grant;
use super::records::{Records, Result, new_record};
use super::session::{Millis, Name, Session, SessionKey, Stored, after, now, time_until};
use crate::message::Failure;
use crate::retained::Retained;
use crate::store::{Database, LoginRecord};

/// A further login ends the oldest.
const MAX_SESSIONS_OF_USER: usize = 1000;
const MAX_REPLACED: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_mins(1);
/// Longer than a logout token is accepted.
const LOGOUT_TOKEN_MEMORY: Duration = Duration::from_secs(2 * claims::MAX_LOGOUT_TOKEN_AGE as u64);

/// A session in a list, with the time at which it ends at the latest.
type Listed = (Name, Millis);

/// They outlive a reload.
pub struct Sessions {
    pub(super) records: Records,
    pub(super) cache: SessionCache,
    /// One request at a time refreshes a session.
    pub(super) refreshes: Retained<Name, tokio::sync::Mutex<()>>,
}

/// The name of a record that is found by a claim. Registrations of one client share it, as they do its logout URL.
fn name_by_claim(client: &Client, claims: &Claims, claim: &str, value: &str) -> Name {
    let issuer = claims::text(claims, "iss").unwrap_or_default();
    let identity = [issuer, &client.registration.client_id, claim, value].join("\n");
    let hash = blake3::derive_key("tidegate login claim", identity.as_bytes());
    std::array::from_fn(|at| hash[at])
}

pub(super) fn encrypted(key: &SessionKey, stored: &Stored) -> Result<LoginRecord> {
    key.encrypt(stored)
        .map(new_record)
        .ok_or(Failure::AuthUnavailable)
}

fn time_until_last(list: &[Listed]) -> Duration {
    time_until(list.iter().map(|(_, ends_at)| *ends_at).max().unwrap_or(0))
}

impl Sessions {
    /// Touches no file and no socket.
    pub fn new(database: Arc<Database>) -> Self {
        Self {
            records: Records::new(database),
            cache: SessionCache::default(),
            refreshes: Retained::default(),
        }
    }

    /// The session of a cookie, if this gateway has a copy that needs nothing done.
    pub fn recall(&self, client: &Client, cookie: &str, now: Instant) -> Option<Arc<Session>> {
        let key = SessionKey::of_cookie(client, cookie)?;
        self.cache
            .get(&key.name, now)
            .filter(|session| !session.needs_refresh(now))
    }

    /// The session of a cookie, with its token refreshed if that is due and the provider is up.
    pub async fn find(
        self: &Arc<Self>,
        client: &Arc<Client>,
        cookie: &str,
    ) -> Result<Option<Arc<Session>>> {
        let Some(key) = SessionKey::of_cookie(client, cookie) else {
            return Ok(None);
        };
        let session = match self.cache.get(&key.name, Instant::now()) {
            Some(copy) => Some(copy),
            None => self.load(client, &key).await?,
        };
        Ok(match session {
            Some(session) if session.needs_refresh(Instant::now()) => {
                self.refreshed(client, key, session).await
            }
            other => other,
        })
    }

    async fn load(
        self: &Arc<Self>,
        client: &Client,
        key: &SessionKey,
    ) -> Result<Option<Arc<Session>>> {
        let generation = self.cache.generation();
        let Some((_, stored)) = self.read(key).await? else {
            return Ok(None);
        };
        // A page's requests arrive together, and one write is enough for all.
        if let Some(copy) = self.cache.get(&key.name, Instant::now()) {
            return Ok(Some(copy));
        }
        let session = self.remember(client, key, &stored, generation);
        let ttl = stored.time_to_live(&client.registration);
        let sessions = self.clone();
        let name = key.name;
        // The answer does not depend on it, so the request does not wait for a store that is slow to write.
        tokio::spawn(async move { sessions.records.extend(&name, ttl).await });
        Ok(Some(session))
    }

    /// With its record's version.
    pub(super) async fn read(&self, key: &SessionKey) -> Result<Option<(i64, Stored)>> {
        let record = self.records.get(&key.name).await?;
        let found = record.and_then(|record| Some((record.version, key.decrypt(record.content)?)));
        Ok(found.filter(|(_, stored)| now() < stored.ends_at))
    }

    pub(super) fn remember(
        &self,
        client: &Client,
        key: &SessionKey,
        stored: &Stored,
        read_in: Generation,
    ) -> Arc<Session> {
        let session = Session::of(stored, &client.registration);
        self.cache.insert(key.name, session, read_in)
    }

    /// Returns the new cookie. `earlier` is the one that the browser has now.
    pub(super) async fn start(
        &self,
        client: &Client,
        user: String,
        grant: Grant,
        earlier: Option<&str>,
    ) -> Result<String> {
        // Another tab may still be using that session, so it ends only with this one.
        let mut replaces = Vec::new();
        if let Some(key) = earlier.and_then(|cookie| SessionKey::of_cookie(client, cookie))
            && let Some((_, stored)) = self.read(&key).await?
        {
            replaces.push(key.name);
            replaces.extend(stored.replaces.into_iter().take(MAX_REPLACED - 1));
        }
        let (key, cookie) = SessionKey::generate(client);
        let stored = Stored::new(user, grant, after(client.registration.lifetime), replaces);
        let generation = self.cache.generation();
        let ttl = stored.time_to_live(&client.registration);
        if !self
            .records
            .replace(&key.name, None, &encrypted(&key, &stored)?, ttl)
            .await?
        {
            return Err(Failure::AuthUnavailable);
        }
        let id_claims = &stored.grant.id_claims;
        for claim in ["sub", "sid"] {
            if let Some(value) = claims::text(id_claims, claim) {
                let list = name_by_claim(client, id_claims, claim, value);
                self.add_to_list(&list, (key.name, stored.ends_at)).await?;
            }
        }
        self.remember(client, &key, &stored, generation);
        Ok(cookie)
    }

    async fn add_to_list(&self, name: &Name, session: Listed) -> Result<()> {
        let mut surplus = Vec::new();
        let add = |list: &mut Vec<Listed>| {
            let now = now();
            list.retain(|(_, ends_at)| now < *ends_at);
            list.push(session);
            let oldest = list.drain(..list.len().saturating_sub(MAX_SESSIONS_OF_USER));
            surplus = oldest.map(|(name, _)| name).collect();
            time_until_last(list)
        };
        self.records.update_list(name, add).await?;
        self.end(&surplus).await
    }

    /// Ends the session of a cookie, and returns its ID token.
    pub(super) async fn end_by_cookie(
        &self,
        client: &Client,
        cookie: &str,
    ) -> Result<Option<String>> {
        let Some(key) = SessionKey::of_cookie(client, cookie) else {
            return Ok(None);
        };
        let Some((_, mut stored)) = self.read(&key).await? else {
            // It may have only just expired, and a copy or a write that is under way would outlive that.
            let has_copy = self.cache.get(&key.name, Instant::now()).is_some();
            if self.records.remove(&key.name).await? || has_copy {
                self.end(&[key.name]).await?;
            }
            return Ok(None);
        };
        // Its own goes last, so that a logout that fails half way can be repeated.
        stored.replaces.push(key.name);
        self.end(&stored.replaces).await?;
        Ok(Some(stored.grant.id_token))
    }

    /// Ends the sessions that a logout token names. One that is sent again ends none that have started since.
    pub(super) async fn end_by_token(
        &self,
        client: &Client,
        token: &Claims,
        scope: LogoutScope<'_>,
    ) -> Result<()> {
        let token_id = claims::text(token, "jti").unwrap_or_default();
        let seen = name_by_claim(client, token, "jti", token_id);
        if self.records.get(&seen).await?.is_some() {
            return Ok(());
        }
        let name = match scope {
            LogoutScope::Session(id) => name_by_claim(client, token, "sid", id),
            LogoutScope::User(subject) => name_by_claim(client, token, "sub", subject),
        };
        let listed: Vec<Listed> = self.records.list(&name).await?;
        let ended: Vec<Name> = listed.into_iter().map(|(name, _)| name).collect();
        self.end(&ended).await?;
        let strike_out = |list: &mut Vec<Listed>| {
            list.retain(|(name, _)| !ended.contains(name));
            time_until_last(list)
        };
        self.records.update_list(&name, strike_out).await?;
        self.records
            .replace(&seen, None, &new_record(vec![0]), LOGOUT_TOKEN_MEMORY)
            .await?;
        Ok(())
    }

    pub(super) async fn end(&self, names: &[Name]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        for name in names {
            self.records.remove(name).await?;
        }
        if self
            .cache
            .evict_everywhere(names, &self.records)
            .await
            .is_err()
        {
            log::warn!(
                "other gateways were not told of a logout, and will notice it within a minute"
            );
        }
        Ok(())
    }

    /// The background work, which starts with the first session. It never ends.
    pub async fn keep_up(&self) {
        self.cache.first_use().await;
        let sweep = async {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                self.cache.evict_stale(Instant::now());
            }
        };
        tokio::join!(
            self.cache.follow_logouts(&self.records),
            self.records.keep_tidy(),
            sweep
        );
    }
}
