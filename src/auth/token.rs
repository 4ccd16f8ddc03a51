//! Verifies JSON Web Tokens, and remembers the good ones until they expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};

use super::jwks::{KeySet, Location, Remote};
use crate::config::{FromText, Secret, Section};
use crate::message::{Failure, Principal};
use crate::upstream::{Anywhere, Caller, Endpoint};

/// RFC 7518 asks for a secret as long as the hash.
const SHORTEST_SECRET: usize = 32;
const CACHE_BYTES: u64 = 32 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    Secret(Vec<u8>),
    PublicKey(Vec<u8>),
    Jwks(String),
    Issuer(String),
}

/// Routes with the same settings share their keys and their cache, across reloads too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VerifierSettings {
    source: Source,
    issuer: Option<String>,
    audiences: Vec<String>,
    algorithms: Option<Vec<Algorithm>>,
    leeway: Duration,
    principal_claim: String,
}

impl FromText for Algorithm {
    const EXPECTED: &str = "an algorithm such as RS256, ES256, EdDSA or HS256";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim().to_uppercase().replace("EDDSA", "EdDSA").parse().map_err(|_| None)
    }
}

fn public_key(pem: &[u8]) -> Option<DecodingKey> {
    let is_public = !String::from_utf8_lossy(pem).contains("PRIVATE KEY");
    [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem]
        .iter()
        .find_map(|read| read(pem).ok())
        .filter(|_| is_public)
}

type ReadSource = fn(&Section, &str) -> Option<Source>;

/// The arguments that say where keys come from.
const SOURCES: [(&str, ReadSource); 6] = [
    ("secret", |args, key| read_secret(args, key, |text| Some(text.into()))),
    ("base64-secret", |args, key| {
        read_secret(args, key, |text| BASE64_STANDARD_NO_PAD.decode(text.trim().trim_end_matches('=')).ok())
    }),
    ("public-key", |args, key| Some(read_public_key(args, key, args.optional::<String>(key)?.into_bytes()))),
    ("public-key-location", |args, key| Some(read_public_key(args, key, args.file(key)?))),
    ("jwk-set-uri", |args, key| read_url(args, key).map(Source::Jwks)),
    ("issuer-uri", |args, key| read_url(args, key).map(Source::Issuer)),
];

fn read_secret(args: &Section, key: &str, decode: fn(&str) -> Option<Vec<u8>>) -> Option<Source> {
    let bytes = decode(&args.optional::<Secret>(key)?.0).unwrap_or_default();
    if bytes.len() < SHORTEST_SECRET {
        args.error(
            key,
            format!("`{key}` must hold at least {SHORTEST_SECRET} bytes, or anyone with one token could guess it"),
        );
    }
    Some(Source::Secret(bytes))
}

fn read_public_key(args: &Section, key: &str, pem: Vec<u8>) -> Source {
    if public_key(&pem).is_none() {
        args.error(key, format!("`{key}` must be an RSA, EC or Ed25519 public key in PEM"));
    }
    Source::PublicKey(pem)
}

fn read_url(args: &Section, key: &str) -> Option<String> {
    args.optional::<Endpoint>(key).and_then(|_| args.optional(key))
}

/// Text holds scopes between spaces, and a list one in each item. A comma is part of a scope (RFC 6749, section 3.3).
fn scopes_in(claim: &Value) -> Vec<String> {
    match claim {
        Value::String(text) => text.split(' ').map(str::to_owned).collect(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        _ => Vec::new(),
    }
}

impl VerifierSettings {
    pub fn has_source(args: &Section) -> bool {
        SOURCES.iter().any(|(key, _)| args.has(key))
    }

    /// The keys have the names that they have under `spring.security.oauth2.resourceserver.jwt`.
    pub fn read(args: &Section) -> Option<Self> {
        let mut sources: Vec<_> = SOURCES.iter().filter_map(|(key, read)| read(args, key)).collect();
        let issuer_uri = if let Some(Source::Issuer(url)) = sources.last() { Some(url.clone()) } else { None };
        // Beside another source, it only names the issuer.
        if issuer_uri.is_some() && sources.len() > 1 {
            sources.pop();
        }
        if sources.len() != 1 {
            args.error("secret", "it needs exactly one source of keys")
                .hint(format!("give one of `{}`", SOURCES.map(|(key, _)| key).join("`, `")));
        }
        Some(Self {
            issuer: args.optional("issuer").or(issuer_uri),
            audiences: args.or("audiences", Vec::new()),
            algorithms: args.optional("jws-algorithms"),
            leeway: args.or("clock-skew", Duration::from_mins(1)),
            principal_claim: args.or("principal-claim-name", "sub".to_owned()),
            source: sources.pop()?,
        })
    }

    pub fn fetches_keys(&self) -> bool {
        matches!(self.source, Source::Jwks(_) | Source::Issuer(_))
    }
}

enum Keys {
    Fixed(Option<Arc<KeySet>>),
    Remote(Arc<Remote>),
}

pub struct Verifier {
    settings: VerifierSettings,
    keys: Keys,
    known: Cache<Box<[u8]>, Arc<Verified>, ByLength>,
}

pub struct Verified {
    pub principal: Arc<Principal>,
    pub scopes: Vec<String>,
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
        super::signature::PROVIDER.install_default().ok();
        let fixed = |key: Option<DecodingKey>| Keys::Fixed(key.map(|key| Arc::new(KeySet::fixed(key))));
        let keys = match &settings.source {
            Source::Secret(secret) => fixed(DecodingKey::from_secret(secret).ok()),
            Source::PublicKey(pem) => fixed(public_key(pem)),
            Source::Jwks(url) => Keys::Remote(Arc::new(Remote::new(Location::Jwks(url.clone())))),
            Source::Issuer(url) => Keys::Remote(Arc::new(Remote::new(Location::Issuer(url.clone())))),
        };
        Self { settings, keys, known: Cache::with_weighter(1024, CACHE_BYTES, ByLength) }
    }

    pub fn fetch_with(&self, caller: Caller) {
        if let Keys::Remote(remote) = &self.keys {
            remote.client.store(Some(Arc::new(Anywhere::new(caller))));
        }
    }

    fn keys(&self, now: Instant) -> Option<Arc<KeySet>> {
        match &self.keys {
            Keys::Fixed(keys) => keys.clone(),
            Keys::Remote(remote) => remote.current(now),
        }
    }

    pub fn recall(&self, token: &[u8], now: Instant) -> Option<Arc<Verified>> {
        let version = self.keys(now)?.version;
        self.known.get(token).filter(|known| now < known.until && known.keys_version.as_bytes() == version.as_bytes())
    }

    pub async fn verify(&self, token: &[u8], now: Instant) -> Result<Arc<Verified>, Failure> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| Failure::Unauthenticated)?;
        let check = |keys: &KeySet| self.check(token, &header, keys, now);
        let mut keys = self.keys(now);
        let mut verified = keys.as_deref().and_then(check);
        let knows_key = keys.iter().flat_map(|set| &set.keys).any(|key| key.id.is_some() && key.id == header.kid);
        if let (Keys::Remote(remote), None, false) = (&self.keys, &verified, knows_key) {
            keys = remote.refreshed().await;
            verified = keys.as_deref().and_then(check);
        }
        keys.ok_or(Failure::AuthUnavailable)?;
        let verified = Arc::new(verified.ok_or(Failure::Unauthenticated)?);
        self.known.insert(token.into(), verified.clone());
        Ok(verified)
    }

    fn check(&self, token: &[u8], header: &jsonwebtoken::Header, set: &KeySet, now: Instant) -> Option<Verified> {
        let settings = &self.settings;
        if header.crit.is_some() || settings.algorithms.as_ref().is_some_and(|allowed| !allowed.contains(&header.alg)) {
            return None;
        }
        let mut rules = Validation::new(header.alg);
        (rules.leeway, rules.validate_nbf, rules.validate_aud) =
            (settings.leeway.as_secs(), true, !settings.audiences.is_empty());
        rules.aud = rules.validate_aud.then(|| settings.audiences.iter().cloned().collect());
        rules.iss = settings.issuer.clone().map(|issuer| [issuer].into());
        // A claim that is left out would pass its check.
        rules.required_spec_claims.extend(
            [rules.aud.as_ref().map(|_| "aud"), rules.iss.as_ref().map(|_| "iss")]
                .into_iter()
                .flatten()
                .map(str::to_owned),
        );
        let mut candidates = set.keys.iter().filter(|key| {
            key.id.as_ref().zip(header.kid.as_ref()).is_none_or(|(own, named)| own == named)
                && key.algorithm.is_none_or(|own| own == header.alg)
        });
        let claims = candidates
            .find_map(|key| jsonwebtoken::decode::<Map<String, Value>>(token, &key.material, &rules).ok())?
            .claims;
        let left = claims.get("exp")?.as_f64()? + settings.leeway.as_secs_f64()
            - jiff::Timestamp::now().as_duration().as_secs_f64();
        let scopes = claims.get("scope").or(claims.get("scp")).map(scopes_in).unwrap_or_default();
        let name = [&settings.principal_claim, "client_id", "azp"]
            .iter()
            .find_map(|name| claims.get(*name))
            .map(Principal::text_of);
        Some(Verified {
            scopes,
            until: now + Duration::from_secs_f64(left.clamp(0.0, 86_400.0)),
            keys_version: set.version,
            principal: Arc::new(Principal { name: name.unwrap_or_default().into_owned(), claims }),
        })
    }
}
