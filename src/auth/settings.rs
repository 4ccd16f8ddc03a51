//! Which keys and rules a `Jwt` filter checks tokens by.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use jsonwebtoken::Algorithm;

use super::token::{SigningKey, TokenRules, min_secret_length};
use crate::config::{FromText, Secret, Section};
use crate::upstream::Endpoint;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum KeySource {
    Secret(Vec<u8>),
    PublicKey(Vec<u8>),
    Jwks(String),
    Issuer(String),
}

impl KeySource {
    fn is_remote(&self) -> bool {
        matches!(self, Self::Jwks(_) | Self::Issuer(_))
    }
}

/// Routes with the same settings share their keys and their cache, across reloads too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct VerifierSettings {
    pub(super) source: KeySource,
    pub(super) rules: TokenRules,
    pub(super) principal_claim: String,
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
        let issuer_uri = if let Some(KeySource::Issuer(url)) = sources.last() {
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
        if let Some(KeySource::Secret(secret)) = sources.last() {
            check_secret_length(args, secret, algorithms.as_deref().unwrap_or_default());
        }
        let strict = TokenRules::default();
        let rules = TokenRules {
            issuer: args.optional("issuer").or(issuer_uri),
            audiences: read_audiences(args, sources.last().is_some_and(KeySource::is_remote)),
            algorithms,
            leeway: args.or("clock-skew", strict.leeway),
            ..strict
        };
        Some(Self {
            rules,
            principal_claim: args.or("principal-claim-name", "sub".to_owned()),
            source: sources.pop()?,
        })
    }

    pub fn fetches_keys(&self) -> bool {
        self.source.is_remote()
    }
}

type ReadKeySource = fn(&Section, &str) -> Option<KeySource>;

/// The arguments that say where keys come from.
const SOURCES: [(&str, ReadKeySource); 6] = [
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
        read_url(args, key).map(KeySource::Jwks)
    }),
    ("issuer-uri", |args, key| {
        read_url(args, key).map(KeySource::Issuer)
    }),
];

fn read_secret(
    args: &Section,
    key: &str,
    decode: fn(&str) -> Option<Vec<u8>>,
) -> Option<KeySource> {
    let bytes = decode(&args.optional::<Secret>(key)?.0).unwrap_or_default();
    let min_length = min_secret_length(Algorithm::HS256);
    if bytes.len() < min_length {
        args.error(
            key,
            format!("`{key}` must hold at least {min_length} bytes, or anyone with one token could guess it"),
        );
    }
    Some(KeySource::Secret(bytes))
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
pub(super) fn read_audiences(args: &Section, is_required: bool) -> Vec<String> {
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

fn read_public_key(args: &Section, key: &str, pem: Vec<u8>) -> KeySource {
    if SigningKey::from_public_pem(&pem).is_none() {
        args.error(
            key,
            format!("`{key}` must be an RSA, EC or Ed25519 public key in PEM"),
        );
    }
    KeySource::PublicKey(pem)
}

fn read_url(args: &Section, key: &str) -> Option<String> {
    args.optional::<Endpoint>(key)
        .and_then(|_| args.optional(key))
}
