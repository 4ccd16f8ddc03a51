//! One login that is under way, which lives only in a cookie of its own, so that each tab can have one.
//!
//! The cookie holds a random number and the address to return to. `state`, `nonce` and the PKCE verifier are hashes of
//! it, each under another label. So any gateway can check them, and seeing one gives nobody the others.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use super::{browser, cookies};

pub const LIFETIME: Duration = Duration::from_mins(30);
/// A browser drops a cookie of over 4 KB.
pub const MAX_RETURN_LENGTH: usize = 2000;
const RANDOM_BYTES: usize = 32;
/// So much of `state` is in the cookie's name.
const NAME_LENGTH: usize = 8;

pub struct Attempt {
    pub cookie: String,
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

impl Attempt {
    /// `key` is the client's own, so an attempt with one provider is of no use with another.
    pub fn new(key: &[u8; 32], return_to: &str) -> Self {
        let random: [u8; RANDOM_BYTES] = rand::random();
        Self::of_cookie(
            key,
            &BASE64.encode([&random[..], return_to.as_bytes()].concat()),
        )
    }

    fn of_cookie(key: &[u8; 32], cookie: &str) -> Self {
        let derive = |label: &str| {
            let hash = blake3::keyed_hash(key, format!("{label} {cookie}").as_bytes());
            BASE64.encode(hash.as_bytes())
        };
        Self {
            cookie: cookie.to_owned(),
            state: derive("state"),
            nonce: derive("nonce"),
            verifier: derive("verifier"),
        }
    }

    /// The attempt of this browser that has that `state`.
    pub fn find(key: &[u8; 32], state: &str, jar: &cookies::Jar) -> Option<Self> {
        let attempt = Self::of_cookie(key, jar.get(&cookie_name(state))?);
        (attempt.state == state).then_some(attempt)
    }

    pub fn cookie_name(&self) -> String {
        cookie_name(&self.state)
    }

    pub fn return_to(&self) -> Option<String> {
        let bytes = BASE64.decode(&self.cookie).ok()?;
        let target = str::from_utf8(bytes.get(RANDOM_BYTES..)?).ok()?;
        browser::is_own_path(target).then(|| target.to_owned())
    }
}

fn cookie_name(state: &str) -> String {
    format!(
        "{}{}",
        cookies::ATTEMPT,
        state.get(..NAME_LENGTH).unwrap_or_default()
    )
}
