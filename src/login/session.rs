//! A session as the store has it, and as requests use it.
//!
//! The cookie is 32 random bytes, and is never stored. The name of the session's record and the key that encrypts it
//! are both hashes of the cookie. So a dump of the store gives neither a token nor a cookie, and there is no key to
//! configure, to share or to rotate.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use http::HeaderValue;
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::grant::Grant;
use super::registration::Registration;
use crate::message::{Failure, Principal, headers};

/// 32 bytes in Base64.
const COOKIE_LENGTH: usize = 43;
/// A token is refreshed this long before it expires, or in the last quarter of a shorter life.
const REFRESH_MARGIN: Duration = Duration::from_secs(30);
const MAX_TOKEN_LIFETIME: Duration = Duration::from_hours(365 * 24);
/// A gateway that hears nothing of a logout uses its copy for at most this long.
const MAX_COPY_AGE: Duration = Duration::from_mins(1);

/// Of a record in the store.
pub type Name = [u8; 16];
/// Milliseconds since 1970.
pub type Millis = i64;

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

pub fn after(duration: Duration) -> Millis {
    now() + duration.as_millis() as Millis
}

pub fn time_until(time: Millis) -> Duration {
    Duration::from_millis(time.saturating_sub(now()).max(0) as u64)
}

/// What a cookie opens.
#[derive(Clone)]
pub struct SessionKey {
    pub name: Name,
    secret: [u8; 32],
}

impl SessionKey {
    /// A new one, with its cookie.
    pub fn generate(client: &Client) -> (Self, String) {
        let cookie = BASE64.encode(rand::random::<[u8; 32]>());
        (Self::derive(client, &cookie), cookie)
    }

    /// `None` if it cannot be one of ours.
    pub fn of_cookie(client: &Client, cookie: &str) -> Option<Self> {
        (cookie.len() == COOKIE_LENGTH).then(|| Self::derive(client, cookie))
    }

    fn derive(client: &Client, cookie: &str) -> Self {
        let mut hash = [0; 48];
        blake3::Hasher::new_keyed(&client.key)
            .update(cookie.as_bytes())
            .finalize_xof()
            .fill(&mut hash);
        Self {
            name: std::array::from_fn(|at| hash[at]),
            secret: std::array::from_fn(|at| hash[16 + at]),
        }
    }

    fn cipher(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, &self.secret).ok()
    }

    pub fn encrypt(&self, stored: &Stored) -> Option<Vec<u8>> {
        let mut content = serde_json::to_vec(stored).ok()?;
        let nonce = self
            .cipher()?
            .seal_in_place_append_tag(Aad::empty(), &mut content)
            .ok()?;
        content.extend_from_slice(nonce.as_ref());
        Some(content)
    }

    pub fn decrypt(&self, mut content: Vec<u8>) -> Option<Stored> {
        let (text, nonce) = content.split_last_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let json = self
            .cipher()?
            .open_in_place(nonce, Aad::empty(), text)
            .ok()?;
        serde_json::from_slice(json).ok()
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Stored {
    pub user: String,
    pub grant: Grant,
    pub token_expires_at: Millis,
    /// `None` with no refresh token.
    pub refresh_at: Option<Millis>,
    /// Until then, some gateway is refreshing it. 0 if none has begun to.
    pub locked_until: Millis,
    /// The last refresh found the provider down.
    pub is_refresh_failing: bool,
    pub ends_at: Millis,
    /// Earlier sessions of the same browser, which end with this one.
    pub replaces: Vec<Name>,
}

impl Stored {
    /// For a grant that has just arrived.
    pub fn new(user: String, grant: Grant, ends_at: Millis, replaces: Vec<Name>) -> Self {
        let lifetime = grant.lifetime.min(MAX_TOKEN_LIFETIME);
        let margin = REFRESH_MARGIN.min(lifetime / 4);
        Self {
            user,
            token_expires_at: after(lifetime),
            refresh_at: grant
                .refresh_token
                .as_ref()
                .map(|_| after(lifetime - margin)),
            locked_until: 0,
            is_refresh_failing: false,
            grant,
            ends_at,
            replaces,
        }
    }

    /// How long the store keeps it from now. Requests that are served from a copy do not reach the store, so that time
    /// is added.
    pub fn time_to_live(&self, registration: &Registration) -> Duration {
        (registration.idle_timeout + copy_age(registration)).min(time_until(self.ends_at))
    }
}

fn copy_age(registration: &Registration) -> Duration {
    MAX_COPY_AGE.min(registration.idle_timeout / 4)
}

/// A gateway's copy of a session.
pub struct Session {
    pub principal: Arc<Principal>,
    /// The id of the registration that it came from.
    pub registration: String,
    authorization: HeaderValue,
    token_expires_at: Instant,
    refresh_at: Option<Instant>,
    /// The provider was just down, or has kept a request waiting in vain.
    pub(super) is_refresh_failing: AtomicBool,
    /// The last wait for a refresh was in vain because of the store.
    pub(super) is_store_failing: AtomicBool,
    /// From then on, the store must be asked again.
    pub(super) stale_at: Instant,
    /// About how many bytes it takes.
    pub(super) size: usize,
}

impl Session {
    pub(super) fn of(stored: &Stored, registration: &Registration) -> Self {
        let now = Instant::now();
        let instant = |time| now + time_until(time);
        // A request compares these with the time at which it arrived, which may be before now.
        let past = now.checked_sub(MAX_COPY_AGE).unwrap_or(now);
        let deadline = |time| {
            if time > self::now() {
                instant(time)
            } else {
                past
            }
        };
        let claims = stored.grant.claims();
        // Parsed claims take a few times the room of their text.
        let claims_size = 4 * serde_json::to_vec(&claims).map_or(0, |json| json.len());
        Self {
            size: 512 + stored.grant.access_token.len() + claims_size,
            principal: Arc::new(Principal {
                name: stored.user.clone(),
                claims,
            }),
            registration: registration.id.clone(),
            authorization: headers::text_value(&format!("Bearer {}", stored.grant.access_token)),
            token_expires_at: deadline(stored.token_expires_at),
            refresh_at: stored.refresh_at.map(deadline),
            is_refresh_failing: AtomicBool::new(stored.is_refresh_failing),
            is_store_failing: AtomicBool::new(false),
            stale_at: instant(stored.ends_at).min(now + copy_age(registration)),
        }
    }

    /// The access token as an `Authorization` value, unless it has expired.
    pub fn authorization(&self, now: Instant) -> Option<&HeaderValue> {
        (now < self.token_expires_at).then_some(&self.authorization)
    }

    pub fn has_refresh_token(&self) -> bool {
        self.refresh_at.is_some()
    }

    /// Why its token has not been refreshed.
    pub fn refresh_failure(&self) -> Failure {
        if self.is_store_failing.load(Ordering::Relaxed) {
            Failure::AuthUnavailable
        } else {
            Failure::ProviderUnavailable
        }
    }

    pub(super) fn needs_refresh(&self, now: Instant) -> bool {
        self.refresh_at.is_some_and(|due| due <= now)
    }
}
