//! Signature checks for `jsonwebtoken`, on ring, which TLS already brings in.

use jsonwebtoken::crypto::{CryptoProvider, JwtVerifier, KeyUtils};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind, signature};
use ring::hmac;
use ring::signature::{
    self as kinds, RsaParameters, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};

pub static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: |algorithm, key| Ok(Box::new(Check(*algorithm, key.clone()))),
    key_utils: KeyUtils::new_unimplemented(),
};

/// RFC 7518, section 3.2: a shared secret is at least as long as the hash.
pub fn min_secret_length(algorithm: Algorithm) -> usize {
    match algorithm {
        Algorithm::HS512 => 64,
        Algorithm::HS384 => 48,
        _ => 32,
    }
}

struct Check(Algorithm, DecodingKey);

enum Method {
    Hmac(hmac::Algorithm),
    Rsa(&'static RsaParameters),
    Curve(&'static dyn VerificationAlgorithm),
}

impl Check {
    fn passes(&self, message: &[u8], signature: &[u8]) -> bool {
        let Self(algorithm, key) = self;
        let method = match algorithm {
            // Or a public key could be used as a shared secret.
            _ if !key.family().algorithms().contains(algorithm) => return false,
            Algorithm::HS256 => Method::Hmac(hmac::HMAC_SHA256),
            Algorithm::HS384 => Method::Hmac(hmac::HMAC_SHA384),
            Algorithm::HS512 => Method::Hmac(hmac::HMAC_SHA512),
            Algorithm::RS256 => Method::Rsa(&kinds::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => Method::Rsa(&kinds::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => Method::Rsa(&kinds::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => Method::Rsa(&kinds::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => Method::Rsa(&kinds::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => Method::Rsa(&kinds::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => Method::Curve(&kinds::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => Method::Curve(&kinds::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => Method::Curve(&kinds::ED25519),
            _ => return false,
        };
        match (method, key.kind()) {
            (Method::Hmac(_), DecodingKeyKind::SecretOrDer(secret))
                if secret.len() < min_secret_length(*algorithm) =>
            {
                return false;
            }
            (Method::Hmac(kind), DecodingKeyKind::SecretOrDer(secret)) => {
                hmac::verify(&hmac::Key::new(kind, secret), message, signature)
            }
            (Method::Rsa(kind), DecodingKeyKind::SecretOrDer(der)) => {
                UnparsedPublicKey::new(kind, der).verify(message, signature)
            }
            (Method::Curve(kind), DecodingKeyKind::SecretOrDer(point)) => {
                UnparsedPublicKey::new(kind, point).verify(message, signature)
            }
            (Method::Rsa(kind), DecodingKeyKind::RsaModulusExponent { n, e }) => {
                // Some Java issuers put a sign byte in front.
                RsaPublicKeyComponents {
                    n: n.strip_prefix(&[0]).unwrap_or(n),
                    e,
                }
                .verify(kind, message, signature)
            }
            _ => return false,
        }
        .is_ok()
    }
}

impl signature::Verifier<Vec<u8>> for Check {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> Result<(), signature::Error> {
        self.passes(message, signature)
            .then_some(())
            .ok_or_else(signature::Error::new)
    }
}

impl JwtVerifier for Check {
    fn algorithm(&self) -> Algorithm {
        self.0
    }
}
