//! Checks one JSON Web Token against one key. jsonwebtoken does the cryptography, and this adds the refusals that it
//! leaves to its callers.

use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind, Validation};
use serde_json::{Map, Value};

/// A shared secret or a public key. It verifies only the algorithms of its own family.
pub struct SigningKey(DecodingKey);

impl SigningKey {
    /// `None` if the secret is empty.
    pub fn from_secret(secret: &[u8]) -> Option<Self> {
        DecodingKey::from_secret(secret).ok().map(Self)
    }

    /// An RSA, EC or Ed25519 key. `None` for a private one.
    pub fn from_public_pem(pem: &[u8]) -> Option<Self> {
        if String::from_utf8_lossy(pem).contains("PRIVATE KEY") {
            return None;
        }
        DecodingKey::from_rsa_pem(pem)
            .or_else(|_| DecodingKey::from_ec_pem(pem))
            .or_else(|_| DecodingKey::from_ed_pem(pem))
            .ok()
            .map(Self)
    }

    /// `None` for a shared secret, since anyone can read a published key.
    pub(super) fn from_public_jwk(jwk: &Jwk) -> Option<Self> {
        let key = DecodingKey::from_jwk(jwk).ok()?;
        if key.family() == AlgorithmFamily::Hmac {
            return None;
        }
        // Some Java issuers put a sign byte in front of the modulus, which aws-lc refuses.
        if let DecodingKeyKind::RsaModulusExponent { n, e } = key.kind()
            && let Some(unsigned) = n.strip_prefix(&[0])
        {
            return Some(Self(DecodingKey::from_rsa_raw_components(unsigned, e)));
        }
        Some(Self(key))
    }

    fn is_too_short_for(&self, algorithm: Algorithm) -> bool {
        self.0.family() == AlgorithmFamily::Hmac
            && self
                .0
                .try_get_as_bytes()
                .is_ok_and(|secret| secret.len() < min_secret_length(algorithm))
    }
}

/// RFC 7518, section 3.2: a shared secret is at least as long as the hash.
pub(super) fn min_secret_length(algorithm: Algorithm) -> usize {
    match algorithm {
        Algorithm::HS512 => 64,
        Algorithm::HS384 => 48,
        _ => 32,
    }
}

/// What a token must have besides a good signature.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TokenRules {
    /// `None` for any that fits the key.
    pub algorithms: Option<Vec<Algorithm>>,
    pub issuer: Option<String>,
    /// Empty for any.
    pub audiences: Vec<String>,
    /// How far the issuer's clock may be from ours.
    pub leeway: Duration,
    /// If not, a token with no `exp` passes. One that has expired never does.
    pub requires_expiry: bool,
    pub allows_short_secret: bool,
}

impl Default for TokenRules {
    fn default() -> Self {
        Self {
            algorithms: None,
            issuer: None,
            audiences: Vec::new(),
            leeway: Duration::from_mins(1),
            requires_expiry: true,
            allows_short_secret: false,
        }
    }
}

impl TokenRules {
    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        // The library takes it from the present time, and would overflow.
        validation.leeway = self
            .leeway
            .as_secs()
            .min(jsonwebtoken::get_current_timestamp());
        validation.validate_nbf = true;
        validation.validate_aud = !self.audiences.is_empty();
        // A claim that is left out passes its check, unless it is required.
        let mut required = Vec::new();
        if self.requires_expiry {
            required.push("exp");
        }
        if let Some(issuer) = &self.issuer {
            validation.set_issuer(&[issuer]);
            required.push("iss");
        }
        if validation.validate_aud {
            validation.set_audience(&self.audiences);
            required.push("aud");
        }
        validation.set_required_spec_claims(&required);
        validation
    }
}

/// Why a token is refused. Its text holds nothing from the token.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is malformed")]
    Malformed,
    #[error("the token's algorithm is not allowed, or does not fit the key")]
    WrongAlgorithm,
    #[error("the secret is shorter than the hash of the token's algorithm")]
    ShortSecret,
    #[error("the token's signature is wrong")]
    BadSignature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    NotYetValid,
    #[error("the token has no usable `{0}`")]
    MissingClaim(String),
    #[error("the token is from another issuer")]
    WrongIssuer,
    #[error("the token is meant for another audience")]
    WrongAudience,
}

impl From<jsonwebtoken::errors::Error> for TokenError {
    fn from(error: jsonwebtoken::errors::Error) -> Self {
        match error.into_kind() {
            ErrorKind::InvalidAlgorithm | ErrorKind::InvalidKeyFormat => Self::WrongAlgorithm,
            ErrorKind::InvalidSignature => Self::BadSignature,
            ErrorKind::ExpiredSignature => Self::Expired,
            ErrorKind::ImmatureSignature => Self::NotYetValid,
            ErrorKind::MissingRequiredClaim(name) => Self::MissingClaim(name),
            ErrorKind::InvalidIssuer => Self::WrongIssuer,
            ErrorKind::InvalidAudience => Self::WrongAudience,
            _ => Self::Malformed,
        }
    }
}

/// The claims of a token that `key` has signed and that keeps the `rules`.
pub fn verify_token(
    token: &[u8],
    key: &SigningKey,
    rules: &TokenRules,
) -> Result<Map<String, Value>, TokenError> {
    let header = jsonwebtoken::decode_header(token)?;
    // RFC 7515, section 4.1.11: we know no extension, so none can be critical.
    if header.crit.is_some() {
        return Err(TokenError::Malformed);
    }
    if let Some(allowed) = &rules.algorithms
        && !allowed.contains(&header.alg)
    {
        return Err(TokenError::WrongAlgorithm);
    }
    if !rules.allows_short_secret && key.is_too_short_for(header.alg) {
        return Err(TokenError::ShortSecret);
    }
    let claims = jsonwebtoken::decode(token, &key.0, &rules.validation(header.alg))?.claims;
    if !has_valid_types(&claims) {
        return Err(TokenError::Malformed);
    }
    Ok(claims)
}

/// RFC 7519, section 4.1. The library takes a list of issuers, and skips some claims that it cannot read.
fn has_valid_types(claims: &Map<String, Value>) -> bool {
    let is_name = |subject: &Value| subject.is_string() || subject.is_number();
    claims.get("iss").is_none_or(Value::is_string)
        && claims.get("sub").is_none_or(is_name)
        && claims.get("nbf").is_none_or(Value::is_number)
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::rsa::{KeyPair, KeySize, PublicKeyComponents};
    use aws_lc_rs::signature::{KeyPair as _, RSA_PKCS1_SHA256};
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
    use jsonwebtoken::{EncodingKey, Header};
    use serde_json::json;

    use super::*;

    const SECRET: &[u8] = &[7; 32];
    const FAR: u64 = 4_102_444_800;

    fn check(
        secret: &[u8],
        header: &Header,
        claims: Value,
        rules: &TokenRules,
    ) -> Result<(), TokenError> {
        let key = EncodingKey::from_secret(secret).unwrap();
        let token = jsonwebtoken::encode(header, &claims, &key).unwrap();
        verify_token(
            token.as_bytes(),
            &SigningKey::from_secret(secret).unwrap(),
            rules,
        )?;
        Ok(())
    }

    #[test]
    fn a_token_needs_an_expiry_unless_the_rules_waive_it() {
        let mut rules = TokenRules::default();
        let missing = Err(TokenError::MissingClaim("exp".to_owned()));
        assert_eq!(
            check(SECRET, &Header::default(), json!({}), &rules),
            missing
        );
        rules.requires_expiry = false;
        assert_eq!(check(SECRET, &Header::default(), json!({}), &rules), Ok(()));
    }

    #[test]
    fn an_expiry_that_is_not_required_still_counts() {
        let rules = TokenRules {
            requires_expiry: false,
            ..TokenRules::default()
        };
        let with = |expiry| check(SECRET, &Header::default(), json!({"exp": expiry}), &rules);
        assert_eq!(with(json!(1)), Err(TokenError::Expired));
        assert_eq!(with(json!("1")), Err(TokenError::Malformed));
    }

    #[test]
    fn a_short_secret_is_refused_unless_the_rules_allow_it() {
        let mut rules = TokenRules::default();
        let header = Header::new(Algorithm::HS512);
        assert_eq!(
            check(b"abc", &header, json!({"exp": FAR}), &rules),
            Err(TokenError::ShortSecret)
        );
        rules.allows_short_secret = true;
        assert_eq!(check(b"abc", &header, json!({"exp": FAR}), &rules), Ok(()));
    }

    #[test]
    fn an_algorithm_that_is_not_listed_is_refused() {
        let rules = TokenRules {
            algorithms: Some(vec![Algorithm::HS384]),
            ..TokenRules::default()
        };
        assert_eq!(
            check(SECRET, &Header::default(), json!({"exp": FAR}), &rules),
            Err(TokenError::WrongAlgorithm)
        );
    }

    #[test]
    fn a_critical_extension_is_refused() {
        let header = Header {
            crit: Some(vec!["b64".to_owned()]),
            ..Header::default()
        };
        assert_eq!(
            check(SECRET, &header, json!({"exp": FAR}), &TokenRules::default()),
            Err(TokenError::Malformed)
        );
    }

    #[test]
    fn a_published_secret_is_no_key() {
        let jwk =
            serde_json::from_value(json!({"kty": "oct", "k": BASE64.encode(SECRET)})).unwrap();
        assert!(SigningKey::from_public_jwk(&jwk).is_none());
    }

    #[test]
    fn a_modulus_verifies_with_or_without_a_sign_byte() {
        let pair = KeyPair::generate(KeySize::Rsa2048).unwrap();
        let signed = [json!({"alg": "RS256"}), json!({"exp": FAR})]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; pair.public_modulus_len()];
        let random = aws_lc_rs::rand::SystemRandom::new();
        pair.sign(
            &RSA_PKCS1_SHA256,
            &random,
            signed.as_bytes(),
            &mut signature,
        )
        .unwrap();
        let token = format!("{signed}.{}", BASE64.encode(signature));
        let PublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
        for modulus in [[&[0], &n[..]].concat(), n] {
            let jwk = json!({"kty": "RSA", "n": BASE64.encode(modulus), "e": BASE64.encode(&e)});
            let key = SigningKey::from_public_jwk(&serde_json::from_value(jwk).unwrap()).unwrap();
            assert_eq!(
                verify_token(token.as_bytes(), &key, &TokenRules::default()).err(),
                None
            );
        }
    }
}
