//! Refreshes a session's tokens once for the whole fleet. A refresh token may be good for one use, and a provider takes
//! a second use for theft.
//!
//! Fifty requests find the token due, on gateways A and B. On each, one request takes the turn and the others wait for
//! it. Both write `locked_until` into the session's record, over the version that they read, and only A's write
//! succeeds. A calls the provider and stores the new tokens. B reads the record until they are there. If A dies, its
//! lock runs out and B tries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::Client;
use super::provider::{CALL_TIMEOUT, LoginError};
use super::records::Result;
use super::session::{Session, SessionKey, Stored, after, now};
use super::sessions::{Sessions, encrypted};

/// A refresh makes up to five calls, and is then stored.
const LOCK_TIME: Duration = Duration::from_secs(6 * CALL_TIMEOUT.as_secs());
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After the provider was found down.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How long a request waits for a refresh, and how long if its token is still good or the provider was just down.
const LONG_WAIT: Duration = Duration::from_secs(15);
const SHORT_WAIT: Duration = Duration::from_secs(1);
const MAX_WRITE_ATTEMPTS: u32 = 20;
const WRITE_INTERVAL: Duration = Duration::from_millis(500);

impl Sessions {
    /// `None` if the session has ended. If it cannot be refreshed in time, it goes on as it is.
    pub(super) async fn refreshed(
        self: &Arc<Self>,
        client: &Arc<Client>,
        key: SessionKey,
        session: Arc<Session>,
    ) -> Option<Arc<Session>> {
        let has_token = session.authorization(Instant::now()).is_some();
        let wait = if has_token || session.is_refresh_failing {
            SHORT_WAIT
        } else {
            LONG_WAIT
        };
        let turns = self
            .refreshes
            .get_or_insert_with(key.name, Default::default);
        let sessions = self.clone();
        let client = client.clone();
        let in_turn = async move {
            let turn = turns.lock_owned().await;
            // In a task of its own, since a client that leaves must not take the only new refresh token with it.
            let refresh = tokio::spawn(async move {
                let outcome = sessions.refresh(&client, &key).await;
                drop(turn);
                outcome
            });
            refresh.await
        };
        match tokio::time::timeout(wait, in_turn).await {
            Ok(Ok(Ok(outcome))) => outcome,
            _ => Some(session),
        }
    }

    async fn refresh(&self, client: &Client, key: &SessionKey) -> Result<Option<Arc<Session>>> {
        let copy = self.cache.get(&key.name, Instant::now());
        if let Some(copy) = copy.filter(|copy| !copy.needs_refresh(Instant::now())) {
            return Ok(Some(copy));
        }
        loop {
            let generation = self.cache.generation();
            let Some((version, mut stored)) = self.read(key).await? else {
                return Ok(None);
            };
            if stored.refresh_at.is_none_or(|due| now() < due) {
                return Ok(Some(self.remember(client, key, &stored, generation)));
            }
            if now() < stored.locked_until {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            stored.locked_until = after(LOCK_TIME);
            let Some(version) = self.write(client, key, version, &stored).await? else {
                continue;
            };
            let Some(renewed) = renew(client, stored).await else {
                self.end(&[key.name]).await.ok();
                return Ok(None);
            };
            let generation = self.cache.generation();
            // After a logout there is no such version, so this cannot bring the session back.
            if self.write(client, key, version, &renewed).await?.is_some() {
                return Ok(Some(self.remember(client, key, &renewed, generation)));
            }
        }
    }

    /// The new version, or `None` if another writer came first. It keeps trying while the store fails: giving up would
    /// leave a lock that nobody holds, or lose the new tokens.
    async fn write(
        &self,
        client: &Client,
        key: &SessionKey,
        version: i64,
        stored: &Stored,
    ) -> Result<Option<i64>> {
        let record = encrypted(key, stored)?;
        let ttl = stored.time_to_live(&client.registration);
        let mut attempts = 1;
        loop {
            match self
                .records
                .replace(&key.name, Some(version), &record, ttl)
                .await
            {
                Err(_) if attempts < MAX_WRITE_ATTEMPTS => tokio::time::sleep(WRITE_INTERVAL).await,
                outcome => return Ok(outcome?.then_some(record.version)),
            }
            attempts += 1;
        }
    }
}

/// `None` if the provider has ended the session.
async fn renew(client: &Client, stored: Stored) -> Option<Stored> {
    match client.refresh(&stored.grant).await {
        Ok(grant) => Some(Stored::new(
            stored.user,
            grant,
            stored.ends_at,
            stored.replaces,
        )),
        Err(LoginError::Refused(why)) => {
            log::info!(
                "a session has ended at its refresh ({}): {why}",
                client.registration.id
            );
            None
        }
        // A wrong client secret is the operator's to mend, and should sign nobody out.
        Err(error) => {
            client.warn("cannot refresh a token", error);
            Some(Stored {
                refresh_at: Some(after(RETRY_INTERVAL)),
                locked_until: 0,
                is_refresh_failing: true,
                ..stored
            })
        }
    }
}
