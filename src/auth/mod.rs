//! Checking who a caller is: tokens, their signing keys, and lists of accounts.

mod accounts;
mod jwks;
mod signature;
mod token;

pub use accounts::Accounts;
pub use token::{Verified, Verifier, VerifierSettings};
