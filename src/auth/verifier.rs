//! Verifies JSON Web Tokens, and remembers the good ones until they expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::Header;
use quick_cache::sync::Cache;

use super::claims::caller_name;
use super::jwks::{KeySet, KeySetLocation, RemoteKeys};
use super::settings::{KeySource, VerifierSettings};
use super::token::{SigningKey, verify_token};
use crate::message::{Failure, Principal};
use crate::upstream::{CallSettings, HttpClient};

/// In bytes.
const MAX_CACHE_SIZE: u64 = 32 << 20;
const EXPECTED_CACHED_TOKENS: usize = 1024;
/// A token that lives longer is verified again after this.
const MAX_CACHE_TIME: Duration = Duration::from_hours(24);

enum Keys {
    Fixed(Option<Arc<KeySet>>),
    Remote(Arc<RemoteKeys>),
}

pub struct Verifier {
    settings: VerifierSettings,
    keys: Keys,
    known: Cache<Box<[u8]>, Arc<Verified>, ByLength>,
}

pub struct Verified {
    pub principal: Arc<Principal>,
    until: Instant,
    keys_version: blake3::Hash,
}

#[derive(Clone)]
struct ByLength;

impl quick_cache::Weighter<Box<[u8]>, Arc<Verified>> for ByLength {
    /// Parsed claims take a few times the room of their text.
    fn weight(&self, token: &Box<[u8]>, _: &Arc<Verified>) -> u64 {
        512 + 4 * token.len() as u64
    }
}

impl Verifier {
    pub fn new(settings: VerifierSettings) -> Self {
        let fixed =
            |key: Option<SigningKey>| Keys::Fixed(key.map(|key| Arc::new(KeySet::fixed(key))));
        let remote = |location| Keys::Remote(Arc::new(RemoteKeys::new(location)));
        let keys = match &settings.source {
            KeySource::Secret(secret) => fixed(SigningKey::from_secret(secret)),
            KeySource::PublicKey(pem) => fixed(SigningKey::from_public_pem(pem)),
            KeySource::Jwks(url) => remote(KeySetLocation::Jwks(url.clone())),
            KeySource::Issuer(url) => remote(KeySetLocation::Issuer(url.clone())),
        };
        Self {
            settings,
            keys,
            known: Cache::with_weighter(EXPECTED_CACHED_TOKENS, MAX_CACHE_SIZE, ByLength),
        }
    }

    pub fn fetch_with(&self, caller: CallSettings) {
        if let Keys::Remote(remote) = &self.keys {
            remote.client.store(Some(Arc::new(HttpClient::new(caller))));
        }
    }

    fn keys(&self, now: Instant) -> Option<Arc<KeySet>> {
        match &self.keys {
            Keys::Fixed(keys) => keys.clone(),
            Keys::Remote(remote) => remote.current(now),
        }
    }

    /// A token that has passed before, and has outlived neither its time nor its key.
    pub fn recall(&self, token: &[u8], now: Instant) -> Option<Arc<Verified>> {
        let version = self.keys(now)?.version;
        self.known.get(token).filter(|known| {
            now < known.until && known.keys_version.as_bytes() == version.as_bytes()
        })
    }

    pub async fn verify(&self, token: &[u8], now: Instant) -> Result<Arc<Verified>, Failure> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Failure::Unauthenticated)?;
        let check = |keys: &KeySet| self.check(token, &header, keys, now);
        let mut keys = self.keys(now);
        let mut verified = keys.as_deref().and_then(check);
        // The issuer may have a new key.
        let knows_key = keys
            .as_ref()
            .is_some_and(|set| set.has_key(header.kid.as_deref()));
        if let Keys::Remote(remote) = &self.keys
            && verified.is_none()
            && !knows_key
        {
            keys = remote.refreshed().await;
            verified = keys.as_deref().and_then(check);
        }
        if keys.is_none() {
            return Err(Failure::AuthUnavailable);
        }
        let verified = Arc::new(verified.ok_or(Failure::Unauthenticated)?);
        self.known.insert(token.into(), verified.clone());
        Ok(verified)
    }

    fn check(&self, token: &[u8], header: &Header, set: &KeySet, now: Instant) -> Option<Verified> {
        let settings = &self.settings;
        let claims = set
            .candidates(header)
            .find_map(|key| verify_token(token, key, &settings.rules).ok())?;
        let expiry = claims.get("exp")?.as_f64()? + settings.rules.leeway.as_secs_f64();
        let seconds_left = expiry - jiff::Timestamp::now().as_duration().as_secs_f64();
        let cache_time =
            Duration::from_secs_f64(seconds_left.clamp(0.0, MAX_CACHE_TIME.as_secs_f64()));
        let name = caller_name(&claims, &[&settings.principal_claim, "client_id", "azp"])?;
        Some(Verified {
            until: now + cache_time,
            keys_version: set.version,
            principal: Arc::new(Principal { name, claims }),
        })
    }
}
