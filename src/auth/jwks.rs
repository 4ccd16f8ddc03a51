//! The keys that sign tokens: fixed, or fetched from the issuer and kept fresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde_json::Value;
use tokio::sync::Mutex;

use crate::config::FromText;
use crate::upstream::{Anywhere, Endpoint};

/// A key that the issuer has withdrawn is accepted for about this long.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// Tokens with made-up key ids cannot cause fetches more often.
const BETWEEN_FETCHES: Duration = Duration::from_secs(1);
const LONGEST_FETCH: Duration = Duration::from_secs(5);
const LARGEST_DOCUMENT: usize = 1 << 20;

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
            keys: vec![Key { id: None, algorithm: None, material }],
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
    pub client: ArcSwapOption<Anywhere>,
    current: ArcSwapOption<KeySet>,
    /// When the last fetch ended, and whether it failed. Held during a fetch, so that requests share one.
    last_fetch: Arc<Mutex<Option<(Instant, bool)>>>,
}

impl Remote {
    pub fn new(location: Location) -> Self {
        Self { location, client: ArcSwapOption::empty(), current: ArcSwapOption::empty(), last_fetch: Arc::default() }
    }

    /// Old keys stay in use while new ones are fetched, and while the issuer is down.
    pub fn current(self: &Arc<Self>, now: Instant) -> Option<Arc<KeySet>> {
        let keys = self.current.load_full()?;
        if now - keys.fetched > FRESH_FOR
            && let Ok(mut last) = self.last_fetch.clone().try_lock_owned()
            && is_due(*last)
        {
            let remote = self.clone();
            tokio::spawn(async move { remote.update(&mut last).await });
        }
        Some(keys)
    }

    pub async fn refreshed(&self) -> Option<Arc<KeySet>> {
        let mut last = self.last_fetch.lock().await;
        if is_due(*last) {
            self.update(&mut last).await;
        }
        self.current.load_full()
    }

    async fn update(&self, last: &mut Option<(Instant, bool)>) {
        let fetched = tokio::time::timeout(LONGEST_FETCH, self.fetch()).await.context("no answer in time").flatten();
        let was_failing = last.replace((Instant::now(), fetched.is_err())).is_some_and(|(_, failed)| failed);
        match fetched {
            Ok(keys) => self.current.store(Some(Arc::new(keys))),
            Err(error) if !was_failing => log::warn!("cannot fetch the keys that sign tokens: {error:#}"),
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
            let material = DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(key.clone()).ok()?).ok()?;
            let is_for_signing = key["use"].as_str().is_none_or(|purpose| purpose == "sig")
                && material.family() != AlgorithmFamily::Hmac;
            let algorithm = key["alg"].as_str().map(str::parse).transpose().ok()?;
            is_for_signing.then(|| Key { id: key["kid"].as_str().map(str::to_owned), algorithm, material })
        };
        let keys: Vec<_> = document["keys"].as_array().into_iter().flatten().filter_map(read).collect();
        ensure!(!keys.is_empty(), "the key set has no public signing key");
        Ok(KeySet { keys, version: blake3::hash(document.to_string().as_bytes()), fetched: Instant::now() })
    }

    /// OpenID Connect's place for the metadata, then that of RFC 8414.
    async fn discover(&self, issuer: &str) -> anyhow::Result<String> {
        let url = url::Url::parse(issuer)?;
        let oauth = format!(
            "{}/.well-known/oauth-authorization-server{}",
            url.origin().ascii_serialization(),
            url.path().trim_end_matches('/')
        );
        let metadata =
            match self.get(&format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'))).await {
                Ok(metadata) => metadata,
                Err(error) => self.get(&oauth).await.map_err(|_| error)?,
            };
        ensure!(
            metadata["issuer"] == issuer,
            "the issuer calls itself {}, which is not the configured one",
            metadata["issuer"]
        );
        Ok(metadata["jwks_uri"].as_str().context("the issuer's metadata has no jwks_uri")?.to_owned())
    }

    async fn get(&self, url: &str) -> anyhow::Result<Value> {
        let (endpoint, client) = Endpoint::parse(url)
            .ok()
            .zip(self.client.load_full())
            .context("the address is not an http or https URL")?;
        let failed = |failure: crate::message::Failure| anyhow::anyhow!("{}: {}", endpoint.address, failure.reason());
        let mut response = client.get(&endpoint, Default::default()).await.map_err(failed)?;
        if !response.status.is_success() {
            bail!("{} answered {}", endpoint.address, response.status);
        }
        let body = response.body.collect(LARGEST_DOCUMENT).await.map_err(failed)?;
        serde_json::from_slice(&body).with_context(|| format!("{} did not answer with JSON", endpoint.address))
    }
}

fn is_due(last_fetch: Option<(Instant, bool)>) -> bool {
    last_fetch.is_none_or(|(ended, _)| ended.elapsed() >= BETWEEN_FETCHES)
}
