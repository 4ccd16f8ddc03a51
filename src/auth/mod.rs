//! Checking who a caller is.
//!
//! `token` checks one JSON Web Token against one key. `jwks` fetches an issuer's keys, `settings` reads which keys and
//! rules a file asks for, and `verifier` joins these and remembers the good tokens. `accounts` has the lists of
//! `ApiKey` and `BasicAuth`.

mod accounts;
mod jwks;
mod settings;
mod token;
mod verifier;

pub use accounts::Accounts;
pub use settings::VerifierSettings;
pub use token::{SigningKey, TokenError, TokenRules, verify_token};
pub use verifier::Verifier;
