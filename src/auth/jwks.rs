//! The keys that sign tokens: fixed, or fetched from the issuer and kept fresh.

use std::sync::Arc;

use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwapOption;
use jsonwebtoken::{Algorithm, Header};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinHandle;

use super::discovery;
use super::token::SigningKey;
use crate::telemetry::OutageLog;
use crate::upstream::HttpClient;

/// A key that the issuer has withdrawn is accepted for about this long.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// Tokens with made-up key ids cannot cause fetches more often.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// A token with no key id is tried against each.
const MAX_KEYS: usize = 100;

struct KeySetEntry {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    key: SigningKey,
}

impl KeySetEntry {
    /// `None` for a key that is not for verifying signatures, or is of a kind that is not known here.
    fn read(jwk: &Value) -> Option<Self> {
        let is_for_signatures = jwk["use"].as_str().is_none_or(|purpose| purpose == "sig");
        let may_verify = match jwk.get("key_ops") {
            Some(Value::Array(operations)) => operations.contains(&"verify".into()),
            Some(_) => false,
            None => true,
        };
        if !is_for_signatures || !may_verify {
            return None;
        }
        Some(Self {
            id: jwk["kid"].as_str().map(str::to_owned),
            algorithm: jwk["alg"].as_str().map(str::parse).transpose().ok()?,
            key: SigningKey::from_public_jwk(&serde_json::from_value(jwk.clone()).ok()?)?,
        })
    }

    fn may_have_signed(&self, header: &Header) -> bool {
        let has_other_id = self.id.is_some() && header.kid.is_some() && self.id != header.kid;
        !has_other_id && self.algorithm.is_none_or(|own| own == header.alg)
    }
}

pub struct KeySet {
    keys: Vec<KeySetEntry>,
    /// Changes when the keys do.
    pub version: blake3::Hash,
    fetched: Instant,
}

impl KeySet {
    pub fn fixed(key: SigningKey) -> Self {
        Self {
            keys: vec![KeySetEntry {
                id: None,
                algorithm: None,
                key,
            }],
            version: blake3::hash(b""),
            fetched: Instant::now(),
        }
    }

    pub fn has_key(&self, id: Option<&str>) -> bool {
        id.is_some() && self.keys.iter().any(|entry| entry.id.as_deref() == id)
    }

    /// The keys that a token with this header may have been signed with.
    pub fn candidates(&self, header: &Header) -> impl Iterator<Item = &SigningKey> {
        self.keys
            .iter()
            .filter(|entry| entry.may_have_signed(header))
            .map(|entry| &entry.key)
    }
}

pub enum KeySetLocation {
    Jwks(String),
    /// Its metadata says where the keys are.
    Issuer(String),
}

pub struct RemoteKeys {
    location: KeySetLocation,
    pub client: ArcSwapOption<HttpClient>,
    current: ArcSwapOption<KeySet>,
    /// When the last fetch ended. Held during a fetch, so that requests share one.
    last_fetch: Arc<Mutex<Option<Instant>>>,
    outage: OutageLog,
}

impl RemoteKeys {
    pub fn new(location: KeySetLocation) -> Self {
        Self {
            location,
            client: ArcSwapOption::empty(),
            current: ArcSwapOption::empty(),
            last_fetch: Arc::default(),
            outage: OutageLog::default(),
        }
    }

    /// Old keys stay in use while new ones are fetched, and while the issuer is down.
    /// `None` when the caller should wait for new ones, as after a long idle time.
    pub fn current(self: &Arc<Self>, now: Instant) -> Option<Arc<KeySet>> {
        let keys = self.current.load_full()?;
        let age = now - keys.fetched;
        if age > 2 * FRESH_FOR && !self.outage.is_failing() {
            return None;
        }
        if age > FRESH_FOR
            && let Ok(last) = self.last_fetch.clone().try_lock_owned()
        {
            self.update_if_due(last);
        }
        Some(keys)
    }

    pub async fn refreshed(self: &Arc<Self>) -> Option<Arc<KeySet>> {
        if let Some(update) = self.update_if_due(self.last_fetch.clone().lock_owned().await) {
            update.await.ok();
        }
        self.current.load_full()
    }

    /// In a task of its own, so that it ends and is counted even if the client leaves.
    fn update_if_due(
        self: &Arc<Self>,
        mut last: OwnedMutexGuard<Option<Instant>>,
    ) -> Option<JoinHandle<()>> {
        if last.is_some_and(|ended| ended.elapsed() < MIN_FETCH_INTERVAL) {
            return None;
        }
        let remote = self.clone();
        Some(tokio::spawn(async move {
            remote.update().await;
            *last = Some(Instant::now());
        }))
    }

    async fn update(&self) {
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.fetch())
            .await
            .context("no answer in time")
            .flatten();
        match fetched {
            Ok(keys) => {
                self.current.store(Some(Arc::new(keys)));
                self.outage
                    .succeeded("the keys that sign tokens have been fetched again");
            }
            Err(error) => self.outage.failed(format_args!(
                "cannot fetch the keys that sign tokens: {error:#}"
            )),
        }
    }

    async fn fetch(&self) -> anyhow::Result<KeySet> {
        let client = self.client.load_full();
        let client = client.context("there is no client to fetch them with")?;
        let url = match &self.location {
            KeySetLocation::Jwks(url) => url.clone(),
            KeySetLocation::Issuer(issuer) => {
                let metadata = discovery::metadata(&client, issuer).await?;
                let url = discovery::url_in(&metadata, "jwks_uri")?;
                url.context("the issuer's metadata has no jwks_uri")?.into()
            }
        };
        let document = discovery::get_json(&client, &url).await?;
        // An empty list is an answer too: the issuer has withdrawn them all.
        let mut usable = document["keys"]
            .as_array()
            .context("the key set has no `keys`")?
            .iter()
            .filter_map(KeySetEntry::read);
        let keys: Vec<_> = usable.by_ref().take(MAX_KEYS).collect();
        let version = blake3::hash(document.to_string().as_bytes());
        let known = self.current.load_full();
        if known.is_none_or(|known| known.version != version) {
            if keys.is_empty() {
                log::warn!(
                    "the issuer's key set has no public signing key, so every token is refused"
                );
            } else if usable.next().is_some() {
                log::warn!("only the first {MAX_KEYS} keys of the issuer's key set are used");
            }
        }
        Ok(KeySet {
            keys,
            version,
            fetched: Instant::now(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn very_old_keys_serve_only_while_the_issuer_is_down() {
        // With no client, every fetch fails.
        let remote = Arc::new(RemoteKeys::new(KeySetLocation::Jwks(String::new())));
        let keys = KeySet {
            keys: Vec::new(),
            version: blake3::hash(b""),
            fetched: Instant::now(),
        };
        let soon = keys.fetched + FRESH_FOR;
        let late = keys.fetched + 3 * FRESH_FOR;
        remote.current.store(Some(Arc::new(keys)));
        assert!(remote.current(soon).is_some() && remote.current(late).is_none());
        assert!(remote.refreshed().await.is_some() && remote.current(late).is_some());
    }
}
