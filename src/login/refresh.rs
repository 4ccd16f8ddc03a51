//! Refreshes a session's tokens once for the whole fleet. A refresh token may be good for one use, and a provider takes
//! a second use for theft.
//!
//! Fifty requests find the token due, on gateways A and B. On each, one request takes the turn and the others wait for
//! it. Both write `locked_until` into the session's record, over the version that they read, and only A's write
//! succeeds. A calls the provider and stores the new tokens. B reads the record until they are there. A extends its
//! lock while it waits for the provider. So if A dies, the lock soon runs out and B tries.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::client::Client;
use super::provider::LoginError;
use super::records::Result;
use super::session::{Session, SessionKey, Stored, after, now};
use super::sessions::{Sessions, encrypted};

const LOCK_TIME: Duration = Duration::from_secs(6);
const LOCK_EXTENSION_INTERVAL: Duration = Duration::from_secs(1);
/// A lock that has run out is taken only once it was seen unchanged for this long. Its holder may be alive, and have a
/// clock that is behind, or be about to find that the store is back.
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// After the provider was found down.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How long a request waits for a refresh, and how long if its token is still good or the provider was just down.
const LONG_WAIT: Duration = Duration::from_secs(10);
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
        let wait = if has_token || session.is_refresh_failing.load(Ordering::Relaxed) {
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
            _ => {
                if !has_token {
                    session.is_refresh_failing.store(true, Ordering::Relaxed);
                }
                let is_store_failing = self.records.is_failing();
                session
                    .is_store_failing
                    .store(is_store_failing, Ordering::Relaxed);
                Some(session)
            }
        }
    }

    /// Before the process stops, since a refresh that is cut off may have spent the only refresh token.
    pub async fn finish_refreshes(&self) {
        let refreshes = self.refreshes.all();
        if !refreshes.is_empty() {
            log::info!("finishing the token refreshes that are under way");
        }
        for turns in refreshes {
            drop(turns.lock().await);
        }
    }

    async fn refresh(&self, client: &Client, key: &SessionKey) -> Result<Option<Arc<Session>>> {
        let copy = self.cache.get(&key.name, Instant::now());
        if let Some(copy) = copy.filter(|copy| !copy.needs_refresh(Instant::now())) {
            return Ok(Some(copy));
        }
        // The lock as it was last read, and since when it has been so.
        let mut watched = (0, Instant::now());
        loop {
            let generation = self.cache.generation();
            let Some((version, mut stored)) = self.read(key).await? else {
                return Ok(None);
            };
            if stored.refresh_at.is_none_or(|due| now() < due) {
                return Ok(Some(self.remember(client, key, &stored, generation)));
            }
            if watched.0 != stored.locked_until {
                watched = (stored.locked_until, Instant::now());
            }
            let is_abandoned =
                now() >= stored.locked_until && watched.1.elapsed() >= TAKEOVER_DELAY;
            if stored.locked_until != 0 && !is_abandoned {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            stored.locked_until = after(LOCK_TIME);
            let Some(version) = self.write(client, key, version, &stored).await? else {
                continue;
            };
            let renewed = tokio::select! {
                renewed = renew(client, stored.clone()) => renewed,
                never = self.keep_lock(client, key, version, stored) => match never {},
            };
            let Some(renewed) = renewed else {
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

    /// The record keeps its version, so an extension that is lost or late does not disturb the write of the new tokens.
    async fn keep_lock(
        &self,
        client: &Client,
        key: &SessionKey,
        version: i64,
        mut stored: Stored,
    ) -> Infallible {
        loop {
            tokio::time::sleep(LOCK_EXTENSION_INTERVAL).await;
            stored.locked_until = after(LOCK_TIME);
            if let Ok(mut record) = encrypted(key, &stored) {
                record.version = version;
                let ttl = stored.time_to_live(&client.registration);
                self.records
                    .replace(&key.name, Some(version), &record, ttl)
                    .await
                    .ok();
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
