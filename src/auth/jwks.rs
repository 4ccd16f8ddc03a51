//! The keys that sign tokens: fixed, or fetched from the issuer and kept fresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinHandle;

use crate::config::FromText;
use crate::message::memory::Purpose;
use crate::upstream::{Endpoint, HttpClient};

/// A key that the issuer has withdrawn is accepted for about this long.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// Tokens with made-up key ids cannot cause fetches more often.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_SIZE: usize = 1 << 20;
/// A token with no key id is tried against each.
const MAX_KEYS: usize = 100;

pub struct Key {
    pub id: Option<String>,
    pub algorithm: Option<Algorithm>,
    pub material: DecodingKey,
}

pub struct KeySet {
    pub keys: Vec<Key>,
    /// Changes when the keys do.
    pub version: blake3::Hash,
    fetched: Instant,
}

impl KeySet {
    pub fn fixed(material: DecodingKey) -> Self {
        Self {
            keys: vec![Key {
                id: None,
                algorithm: None,
                material,
            }],
            version: blake3::hash(b""),
            fetched: Instant::now(),
        }
    }
}

pub enum Location {
    Jwks(String),
    /// Its metadata says where the keys are.
    Issuer(String),
}

pub struct Remote {
    location: Location,
    pub client: ArcSwapOption<HttpClient>,
    current: ArcSwapOption<KeySet>,
    /// When the last fetch ended. Held during a fetch, so that requests share one.
    last_fetch: Arc<Mutex<Option<Instant>>>,
    is_failing: AtomicBool,
}

impl Remote {
    pub fn new(location: Location) -> Self {
        let (client, current, last_fetch, is_failing) = Default::default();
        Self {
            location,
            client,
            current,
            last_fetch,
            is_failing,
        }
    }

    /// Old keys stay in use while new ones are fetched, and while the issuer is down.
    /// `None` when the caller should wait for new ones, as after a long idle time.
    pub fn current(self: &Arc<Self>, now: Instant) -> Option<Arc<KeySet>> {
        let keys = self.current.load_full()?;
        let age = now - keys.fetched;
        if age > 2 * FRESH_FOR && !self.is_failing.load(Ordering::Relaxed) {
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
        last.is_none_or(|ended| ended.elapsed() >= BETWEEN_FETCHES)
            .then(|| {
                let remote = self.clone();
                tokio::spawn(async move {
                    remote.update().await;
                    *last = Some(Instant::now());
                })
            })
    }

    async fn update(&self) {
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, self.fetch())
            .await
            .context("no answer in time")
            .flatten();
        let was_failing = self.is_failing.swap(fetched.is_err(), Ordering::Relaxed);
        match fetched {
            Ok(keys) => self.current.store(Some(Arc::new(keys))),
            Err(error) if !was_failing => {
                log::warn!("cannot fetch the keys that sign tokens: {error:#}")
            }
            Err(_) => {}
        }
    }

    async fn fetch(&self) -> anyhow::Result<KeySet> {
        let document = match &self.location {
            Location::Jwks(url) => self.get(url).await?,
            Location::Issuer(issuer) => self.get(&self.discover(issuer).await?).await?,
        };
        // One key of a kind that is not known here must not spoil the rest.
        let read = |key: &Value| {
            let material =
                DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(key.clone()).ok()?).ok()?;
            let may_verify = |operations: &Value| {
                operations
                    .as_array()
                    .is_some_and(|all| all.contains(&"verify".into()))
            };
            let is_for_signing = key["use"].as_str().is_none_or(|purpose| purpose == "sig")
                && key.get("key_ops").is_none_or(may_verify)
                && material.family() != AlgorithmFamily::Hmac;
            let algorithm = key["alg"].as_str().map(str::parse).transpose().ok()?;
            is_for_signing.then(|| Key {
                id: key["kid"].as_str().map(str::to_owned),
                algorithm,
                material,
            })
        };
        // An empty list is an answer too: the issuer has withdrawn them all.
        let mut usable = document["keys"]
            .as_array()
            .context("the key set has no `keys`")?
            .iter()
            .filter_map(read);
        let keys: Vec<_> = usable.by_ref().take(MAX_KEYS).collect();
        let version = blake3::hash(document.to_string().as_bytes());
        if self
            .current
            .load()
            .as_ref()
            .is_none_or(|known| known.version != version)
        {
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

    /// OpenID Connect's place for the metadata, then that of RFC 8414.
    async fn discover(&self, issuer: &str) -> anyhow::Result<String> {
        let url = url::Url::parse(issuer)?;
        let oauth = format!(
            "{}/.well-known/oauth-authorization-server{}",
            url.origin().ascii_serialization(),
            url.path().trim_end_matches('/')
        );
        let metadata = match self
            .get(&format!(
                "{}/.well-known/openid-configuration",
                issuer.trim_end_matches('/')
            ))
            .await
        {
            Ok(metadata) => metadata,
            Err(error) => self.get(&oauth).await.map_err(|_| error)?,
        };
        ensure!(
            metadata["issuer"] == issuer,
            "the issuer calls itself {}, which is not the configured one",
            metadata["issuer"]
        );
        place_of_keys(&url, &metadata)
    }

    async fn get(&self, url: &str) -> anyhow::Result<Value> {
        let (endpoint, client) = Endpoint::parse(url)
            .ok()
            .zip(self.client.load_full())
            .context("the address is not an http or https URL")?;
        let failed = |failure: crate::message::Failure| {
            anyhow::anyhow!("{}: {}", endpoint.address, failure.reason())
        };
        let mut response = client
            .get(&endpoint, Default::default())
            .await
            .map_err(failed)?;
        if !response.status.is_success() {
            bail!("{} answered {}", endpoint.address, response.status);
        }
        let body = response
            .body
            .collect_for(Purpose::OwnCall, MAX_DOCUMENT_SIZE)
            .await
            .map_err(failed)?;
        serde_json::from_slice(&body)
            .with_context(|| format!("{} did not answer with JSON", endpoint.address))
    }
}

fn place_of_keys(issuer: &url::Url, metadata: &Value) -> anyhow::Result<String> {
    let place = metadata["jwks_uri"]
        .as_str()
        .context("the issuer's metadata has no jwks_uri")?;
    ensure!(
        issuer.scheme() != "https" || url::Url::parse(place)?.scheme() == "https",
        "the issuer uses https and its jwks_uri does not"
    );
    Ok(place.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn very_old_keys_serve_only_while_the_issuer_is_down() {
        // With no client, every fetch fails.
        let remote = Arc::new(Remote::new(Location::Jwks(String::new())));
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

    #[test]
    fn an_https_issuer_cannot_name_keys_on_http() -> anyhow::Result<()> {
        for (issuer, keys, is_taken) in [
            ("https", "https", true),
            ("https", "http", false),
            ("http", "http", true),
        ] {
            let metadata = serde_json::json!({"jwks_uri": format!("{keys}://id.test/keys")});
            assert_eq!(
                place_of_keys(&format!("{issuer}://id.test").parse()?, &metadata).is_ok(),
                is_taken
            );
        }
        Ok(())
    }
}
