//! Checking who a caller is.
//!
//! `token` checks one JSON Web Token against one key. `jwks` fetches an issuer's keys, `settings` reads which keys and
//! rules a file asks for, and `verifier` joins these and remembers the good tokens. `accounts` has the lists of
//! `ApiKey` and `BasicAuth`. `introspection` asks an issuer about an opaque token, and `verdicts` remembers what such
//! services said. `claims` reads a caller from either kind of token, and `cross_site` protects those known by a cookie.
//! `discovery` fetches what an issuer publishes.

mod accounts;
pub mod claims;
mod cross_site;
pub mod discovery;
mod introspection;
mod jwks;
mod settings;
mod token;
mod verdicts;
mod verifier;

pub use accounts::{Accounts, is_hash, sha256};
pub use cross_site::{CrossSiteCheck, ForwardedOrigin, TrustedByCors, is_same_origin};
pub use introspection::Introspection;
pub use settings::VerifierSettings;
pub use token::{SigningKey, TokenError, TokenRules, verify_token};
pub use verdicts::{Admission, VerdictCache};
pub use verifier::Verifier;
