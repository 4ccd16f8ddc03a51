//! Verifies JSON Web Tokens, and remembers the good ones until they expire.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use quick_cache::sync::Cache;
use serde_json::{Map, Value};

use super::jwks::{KeySet, Location, Remote};
use super::signature::min_secret_length;
use crate::config::{FromText, Secret, Section};
use crate::message::{Failure, Principal};
use crate::upstream::{Caller, Endpoint, HttpClient};

const CACHE_BYTES: u64 = 32 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Source {
    Secret(Vec<u8>),
    PublicKey(Vec<u8>),
    Jwks(String),
    Issuer(String),
}

impl Source {
    fn is_remote(&self) -> bool {
        matches!(self, Self::Jwks(_) | Self::Issuer(_))
    }
}

/// Routes with the same settings share their keys and their cache, across reloads too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VerifierSettings {
    source: Source,
    issuer: Option<String>,
    /// Empty for any.
    audiences: Vec<String>,
    algorithms: Option<Vec<Algorithm>>,
    leeway: Duration,
    principal_claim: String,
}

impl FromText for Algorithm {
    const EXPECTED: &str = "an algorithm such as RS256, ES256, EdDSA or HS256";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim()
            .to_uppercase()
            .replace("EDDSA", "EdDSA")
            .parse()
            .map_err(|_| None)
    }
}

fn public_key(pem: &[u8]) -> Option<DecodingKey> {
    let is_public = !String::from_utf8_lossy(pem).contains("PRIVATE KEY");
    [
        DecodingKey::from_rsa_pem,
        DecodingKey::from_ec_pem,
        DecodingKey::from_ed_pem,
    ]
    .iter()
    .find_map(|read| read(pem).ok())
    .filter(|_| is_public)
}

type ReadSource = fn(&Section, &str) -> Option<Source>;

/// The arguments that say where keys come from.
const SOURCES: [(&str, ReadSource); 6] = [
    ("secret", |args, key| {
        read_secret(args, key, |text| Some(text.into()))
    }),
    ("base64-secret", |args, key| {
        read_secret(args, key, |text| {
            BASE64_STANDARD_NO_PAD
                .decode(text.trim().trim_end_matches('='))
                .ok()
        })
    }),
    ("public-key", |args, key| {
        Some(read_public_key(
            args,
            key,
            args.optional::<String>(key)?.into_bytes(),
        ))
    }),
    ("public-key-location", |args, key| {
        Some(read_public_key(args, key, args.file(key)?))
    }),
    ("jwk-set-uri", |args, key| {
        read_url(args, key).map(Source::Jwks)
    }),
    ("issuer-uri", |args, key| {
        read_url(args, key).map(Source::Issuer)
    }),
];

fn read_secret(args: &Section, key: &str, decode: fn(&str) -> Option<Vec<u8>>) -> Option<Source> {
    let bytes = decode(&args.optional::<Secret>(key)?.0).unwrap_or_default();
    let min_length = min_secret_length(Algorithm::HS256);
    if bytes.len() < min_length {
        args.error(
            key,
            format!("`{key}` must hold at least {min_length} bytes, or anyone with one token could guess it"),
        );
    }
    Some(Source::Secret(bytes))
}

fn check_secret_length(args: &Section, secret: &[u8], algorithms: &[Algorithm]) {
    for &algorithm in algorithms {
        let min_length = min_secret_length(algorithm);
        if secret.len() < min_length {
            args.error(
                "jws-algorithms",
                format!("{algorithm:?} needs a secret of at least {min_length} bytes"),
            );
        }
    }
}

/// An issuer signs tokens for all its applications with the same keys, so only `aud` says which are meant for us.
fn read_audiences(args: &Section, is_required: bool) -> Vec<String> {
    let mut audiences: Vec<String> = args.or("audiences", Vec::new());
    if audiences.is_empty() && (is_required || args.has("audiences")) {
        args.error("audiences", "`audiences` is missing, so a token for any of the issuer's applications would pass")
            .hint("add `audiences: [NAME]` with this API's name in the tokens' `aud`, or `audiences: any`");
    }
    if audiences == ["any"] {
        audiences.clear();
    }
    audiences
}

fn read_public_key(args: &Section, key: &str, pem: Vec<u8>) -> Source {
    if public_key(&pem).is_none() {
        args.error(
            key,
            format!("`{key}` must be an RSA, EC or Ed25519 public key in PEM"),
        );
    }
    Source::PublicKey(pem)
}

fn read_url(args: &Section, key: &str) -> Option<String> {
    args.optional::<Endpoint>(key)
        .and_then(|_| args.optional(key))
}

/// Text holds scopes between spaces, and a list one in each item. A comma is part of a scope (RFC 6749, section 3.3).
fn scopes_in(claim: &Value) -> Vec<String> {
    match claim {
        Value::String(text) => text.split(' ').map(str::to_owned).collect(),
        Value::Array(items) => items
            .iter()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
        _ => Vec::new(),
    }
}

/// The first of `names` that the token has, or an empty name. `None` if it cannot be a name: a backend would trim
/// `" admin "` to another caller's, and would take `null` or `["admin"]` for text.
fn caller_name(claims: &Map<String, Value>, names: [&str; 3]) -> Option<String> {
    match names.iter().find_map(|name| claims.get(*name)) {
        None => Some(String::new()),
        Some(Value::Number(number)) => Some(number.to_string()),
        Some(Value::String(name)) => {
            let is_sound =
                !name.is_empty() && name.trim() == name && !name.contains(char::is_control);
            is_sound.then(|| name.clone())
        }
        Some(_) => None,
    }
}

/// RFC 7519, section 4.1. The library takes a list of issuers, and skips some claims that it cannot read.
fn has_sound_types(claims: &Map<String, Value>) -> bool {
    claims.get("iss").is_none_or(Value::is_string)
        && claims
            .get("sub")
            .is_none_or(|subject| subject.is_string() || subject.is_number())
        && claims.get("nbf").is_none_or(Value::is_number)
}

impl VerifierSettings {
    pub fn has_source(args: &Section) -> bool {
        SOURCES.iter().any(|(key, _)| args.has(key))
    }

    /// The keys have the names that they have under `spring.security.oauth2.resourceserver.jwt`.
    pub fn read(args: &Section) -> Option<Self> {
        let mut sources: Vec<_> = SOURCES
            .iter()
            .filter_map(|(key, read)| read(args, key))
            .collect();
        let issuer_uri = if let Some(Source::Issuer(url)) = sources.last() {
            Some(url.clone())
        } else {
            None
        };
        // Beside another source, it only names the issuer.
        if issuer_uri.is_some() && sources.len() > 1 {
            sources.pop();
        }
        if sources.len() != 1 {
            args.error("secret", "it needs exactly one source of keys")
                .hint(format!(
                    "give one of `{}`",
                    SOURCES.map(|(key, _)| key).join("`, `")
                ));
        }
        let algorithms: Option<Vec<Algorithm>> = args.optional("jws-algorithms");
        if let Some(Source::Secret(secret)) = sources.last() {
            check_secret_length(args, secret, algorithms.as_deref().unwrap_or_default());
        }
        Some(Self {
            issuer: args.optional("issuer").or(issuer_uri),
            audiences: read_audiences(args, sources.last().is_some_and(Source::is_remote)),
            algorithms,
            leeway: args.or("clock-skew", Duration::from_mins(1)),
            principal_claim: args.or("principal-claim-name", "sub".to_owned()),
            source: sources.pop()?,
        })
    }

    pub fn fetches_keys(&self) -> bool {
        self.source.is_remote()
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
        let fixed =
            |key: Option<DecodingKey>| Keys::Fixed(key.map(|key| Arc::new(KeySet::fixed(key))));
        let keys = match &settings.source {
            Source::Secret(secret) => fixed(DecodingKey::from_secret(secret).ok()),
            Source::PublicKey(pem) => fixed(public_key(pem)),
            Source::Jwks(url) => Keys::Remote(Arc::new(Remote::new(Location::Jwks(url.clone())))),
            Source::Issuer(url) => {
                Keys::Remote(Arc::new(Remote::new(Location::Issuer(url.clone()))))
            }
        };
        Self {
            settings,
            keys,
            known: Cache::with_weighter(1024, CACHE_BYTES, ByLength),
        }
    }

    pub fn fetch_with(&self, caller: Caller) {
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
        let knows_key = keys
            .iter()
            .flat_map(|set| &set.keys)
            .any(|key| key.id.is_some() && key.id == header.kid);
        if let (Keys::Remote(remote), None, false) = (&self.keys, &verified, knows_key) {
            keys = remote.refreshed().await;
            verified = keys.as_deref().and_then(check);
        }
        keys.ok_or(Failure::AuthUnavailable)?;
        let verified = Arc::new(verified.ok_or(Failure::Unauthenticated)?);
        self.known.insert(token.into(), verified.clone());
        Ok(verified)
    }

    fn check(
        &self,
        token: &[u8],
        header: &jsonwebtoken::Header,
        set: &KeySet,
        now: Instant,
    ) -> Option<Verified> {
        let settings = &self.settings;
        if header.crit.is_some()
            || settings
                .algorithms
                .as_ref()
                .is_some_and(|allowed| !allowed.contains(&header.alg))
        {
            return None;
        }
        let mut rules = Validation::new(header.alg);
        (rules.leeway, rules.validate_nbf, rules.validate_aud) = (
            settings.leeway.as_secs(),
            true,
            !settings.audiences.is_empty(),
        );
        rules.aud = rules
            .validate_aud
            .then(|| settings.audiences.iter().cloned().collect());
        rules.iss = settings.issuer.clone().map(|issuer| [issuer].into());
        // A claim that is left out would pass its check.
        rules.required_spec_claims.extend(
            [
                rules.aud.as_ref().map(|_| "aud"),
                rules.iss.as_ref().map(|_| "iss"),
            ]
            .into_iter()
            .flatten()
            .map(str::to_owned),
        );
        let mut candidates = set.keys.iter().filter(|key| {
            key.id
                .as_ref()
                .zip(header.kid.as_ref())
                .is_none_or(|(own, named)| own == named)
                && key.algorithm.is_none_or(|own| own == header.alg)
        });
        let claims = candidates
            .find_map(|key| {
                jsonwebtoken::decode::<Map<String, Value>>(token, &key.material, &rules).ok()
            })?
            .claims;
        if !has_sound_types(&claims) {
            return None;
        }
        let left = claims.get("exp")?.as_f64()? + settings.leeway.as_secs_f64()
            - jiff::Timestamp::now().as_duration().as_secs_f64();
        let scopes = claims
            .get("scope")
            .or(claims.get("scp"))
            .map(scopes_in)
            .unwrap_or_default();
        let name = caller_name(&claims, [&settings.principal_claim, "client_id", "azp"])?;
        Some(Verified {
            scopes,
            until: now + Duration::from_secs_f64(left.clamp(0.0, 86_400.0)),
            keys_version: set.version,
            principal: Arc::new(Principal { name, claims }),
        })
    }
}
