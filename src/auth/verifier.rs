//! Verifies JSON Web Tokens, and remembers the good ones until they expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::Header;
use quick_cache::sync::Cache;

use super::claims::caller_name;
use super::jwks::{KeySet, KeySetLocation, RemoteKeys};
use super::settings::{KeySource, VerifierSettings};
use super::token::{SigningKey, TokenError, TokenRules, verify_token};
use crate::message::{Failure, Principal};
use crate::upstream::{CallSettings, HttpClient};

/// In bytes.
const MAX_CACHE_SIZE: u64 = 32 << 20;
const EXPECTED_CACHED_TOKENS: usize = 1024;
/// A token that lives longer is verified again after this.
const MAX_CACHE_TIME: Duration = Duration::from_hours(24);

type Claims = serde_json::Map<String, serde_json::Value>;

fn verify_with_any(
    token: &[u8],
    header: &Header,
    keys: &KeySet,
    rules: &TokenRules,
) -> Result<Claims, TokenError> {
    let mut refusal = TokenError::BadSignature;
    for key in keys.candidates(header) {
        match verify_token(token, key, rules) {
            Ok(claims) => return Ok(claims),
            // These say only that it is another key's token.
            Err(TokenError::BadSignature | TokenError::WrongAlgorithm) => {}
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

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

    /// For [`Self::claims`], with the keys at this URL.
    pub fn of_key_set(url: &str, caller: CallSettings) -> Self {
        let verifier = Self::new(VerifierSettings {
            source: KeySource::Jwks(url.to_owned()),
            rules: TokenRules::default(),
            principal_claim: "sub".to_owned(),
        });
        verifier.fetch_with(caller);
        verifier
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
        let decoded = self.decode(token, &self.settings.rules, now).await;
        let (claims, keys) = decoded
            .ok_or(Failure::AuthUnavailable)?
            .map_err(|_| Failure::Unauthenticated)?;
        let verified = self.describe(claims, &keys, now);
        let verified = Arc::new(verified.ok_or(Failure::Unauthenticated)?);
        self.known.insert(token.into(), verified.clone());
        Ok(verified)
    }

    /// For a token that is seen once, and has rules of its own. `None` if there are no keys to be had.
    pub async fn claims(
        &self,
        token: &[u8],
        rules: &TokenRules,
    ) -> Option<Result<Claims, TokenError>> {
        let decoded = self.decode(token, rules, Instant::now()).await?;
        Some(decoded.map(|(claims, _)| claims))
    }

    /// The token's claims, with the keys that vouch for them.
    async fn decode(
        &self,
        token: &[u8],
        rules: &TokenRules,
        now: Instant,
    ) -> Option<Result<(Claims, Arc<KeySet>), TokenError>> {
        let header = match jsonwebtoken::decode_header(token) {
            Ok(header) => header,
            Err(error) => return Some(Err(error.into())),
        };
        let check = |keys: Arc<KeySet>| Ok((verify_with_any(token, &header, &keys, rules)?, keys));
        let keys = self.keys(now);
        let knows_key = keys
            .as_ref()
            .is_some_and(|set| set.has_key(header.kid.as_deref()));
        let decoded = keys.map(check);
        // The issuer may have a new key.
        if let Keys::Remote(remote) = &self.keys
            && !matches!(decoded, Some(Ok(_)))
            && !knows_key
        {
            return remote.refreshed().await.map(check);
        }
        decoded
    }

    fn describe(&self, claims: Claims, set: &KeySet, now: Instant) -> Option<Verified> {
        let settings = &self.settings;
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
