//! The text of a key: `tg_`, 24 random bytes and a signature of 6, in hex.
//!
//! The signature lets nobody in. It tells a gateway that a key which it does not know may have been issued a moment ago,
//! and is worth a look at the database. Nobody without the database's secret can make one, so guesses cause no look.

use compact_str::{CompactString, format_compact};
use jiff::Timestamp;

use crate::store::{ConsumerKey, KeyDigest, Store};

const START: &str = "tg_";
const RANDOM_BYTES: usize = 24;
const SIGNATURE_BYTES: usize = 6;
/// Of a key, one character in this many may be kept to tell it from others.
const CHARACTERS_PER_SHOWN: usize = 6;
const MAX_SHOWN: usize = 9;

pub struct KeySigner([u8; 32]);

impl KeySigner {
    pub fn of(store: &Store) -> Self {
        Self(blake3::derive_key("tidegate API keys", &store.secret))
    }

    pub fn issue(&self) -> String {
        let random = rand::random::<[u8; RANDOM_BYTES]>();
        format!(
            "{START}{}{}",
            hex::encode(random),
            hex::encode(self.sign(&random))
        )
    }

    /// Whether it is a key that [`Self::issue`] gave, in that very spelling.
    pub fn has_issued(&self, key: &[u8]) -> bool {
        let Some(digits) = key.strip_prefix(START.as_bytes()) else {
            return false;
        };
        let mut bytes = [0; RANDOM_BYTES + SIGNATURE_BYTES];
        let is_hex = digits
            .iter()
            .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        if !is_hex || hex::decode_to_slice(digits, &mut bytes).is_err() {
            return false;
        }
        let (random, signature) = bytes.split_at(RANDOM_BYTES);
        signature == self.sign(random)
    }

    fn sign(&self, random: &[u8]) -> [u8; SIGNATURE_BYTES] {
        let hash = blake3::keyed_hash(&self.0, random);
        std::array::from_fn(|at| hash.as_bytes()[at])
    }
}

/// What is stored of a key's text.
#[derive(Clone)]
pub struct Fingerprint {
    pub digest: KeyDigest,
    prefix: CompactString,
}

impl Fingerprint {
    pub fn of(key: &str) -> Self {
        let shown = (key.len() / CHARACTERS_PER_SHOWN).min(MAX_SHOWN);
        Self {
            digest: crate::auth::sha256(key.as_bytes()),
            prefix: key.chars().take(shown).collect(),
        }
    }

    pub fn from_digest(digest: KeyDigest) -> Self {
        Self {
            digest,
            prefix: CompactString::default(),
        }
    }

    pub fn into_row(self, consumer_id: i64, expires_at: Option<Timestamp>) -> ConsumerKey {
        ConsumerKey {
            digest: self.digest,
            consumer_id,
            id: format_compact!("{:016x}", rand::random::<u64>()),
            prefix: self.prefix,
            created_at: super::now(),
            expires_at,
            last_used_at: None,
            revoked_at: None,
        }
    }
}
